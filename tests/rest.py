"""TensorFlow Serving's documented JSON and batching rules, applied to a loaded model."""

import json
import re
from pathlib import Path

import numpy as np
import tensorflow as tf


def _tensors(model, request):
    assert ("instances" in request) != ("inputs" in request)
    signature = request.get("signature_name", "serving_default")
    columns = request.get("inputs")
    if columns is None:
        rows = request["instances"]
        assert rows and all(set(row) == set(rows[0]) for row in rows)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
    arrays = {}
    for name, info in model.meta.signature_def[signature].inputs.items():
        arrays[name] = np.array(columns[name], object)
        wanted = str if info.dtype == tf.string.as_datatype_enum else int
        # A ragged list leaves lists as cells, so this also checks it is rectangular.
        assert all(type(cell) is wanted for cell in arrays[name].flat), name
    assert set(columns) == set(arrays)
    return signature, arrays


def _require_batchable(command, rows):
    """With batching on, the server refuses more rows than its `max_batch_size`."""
    flags = dict(word.partition("=")[::2] for word in command)
    if "--enable_batching" in flags:
        outside, inside, _ = command[command.index("-v") + 1].split(":")
        file = flags["--batching_parameters_file"].replace(inside, outside, 1)
        most = re.search(r"max_batch_size { value: (\d+) }", Path(file).read_text())
        if rows > int(most[1]):
            raise ValueError("Task size is larger than maximum input batch size")


def predict(model, body, command=()):
    """The reply to a REST body, through strict JSON, of a server that `command` started."""
    request = json.loads(body)
    signature, arrays = _tensors(model, request)
    _require_batchable(command, len(next(iter(arrays.values()))))
    outputs = {name: v.tolist() for name, v in model.run(signature, **arrays).items()}
    assert len(outputs) > 1, "a lone output would lose its name"
    reply = {"outputs": outputs}
    if "instances" in request:
        rows = zip(*outputs.values(), strict=True)
        reply = {"predictions": [dict(zip(outputs, row, strict=True)) for row in rows]}
    return json.loads(json.dumps(reply, allow_nan=False))


def batched(model, signature, requests):
    """Each request's outputs after joining them as the server's batcher does: narrow
    lists are filled with their own first element, and a row is repeated at the end."""

    def joined(name):
        arrays = [np.array(request[name], object) for request in requests]
        if arrays[0].ndim == 2:
            width = max(array.shape[1] for array in arrays)
            if width and not all(array.size for array in arrays):
                raise ValueError("Got empty tensor in batch of non-empty tensors")
            arrays = [
                np.hstack([a, np.full((len(a), width - a.shape[1]), a.flat[0], object)])
                for a in arrays
            ]
        return np.concatenate([*arrays, arrays[-1][:1]])

    outputs = model.run(signature, **{name: joined(name) for name in requests[0]})
    ends = np.cumsum([len(next(iter(request.values()))) for request in requests])
    assert all(len(column) == ends[-1] + 1 for column in outputs.values())
    pieces = {name: np.split(column, ends) for name, column in outputs.items()}
    return [{name: pieces[name][at] for name in pieces} for at in range(len(requests))]
