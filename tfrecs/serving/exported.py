"""An export on disk, run in a graph session as the server runs it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tfrecs.data.attribute_schema import match_columns
from tfrecs.data.ids import as_index, id_text
from tfrecs.ranking.filters import Filters, describe_unknown_column
from tfrecs.serving import versions
from tfrecs.serving.signatures import INPUTS, MAX_K, REFUSED


class Export:
    """Calls an export's signatures, on the CPU.

    `tf.saved_model.load` rebuilds Python objects and so hides faults, such as an
    untracked variable, that the server trips on. A session sees only the graph.

    Args:
        path: A version folder, or its parent for the highest version.
        once: For a request or two. It skips optimising the graph, which takes longer.
    """

    def __init__(self, path: str | os.PathLike[str], *, once: bool = False) -> None:
        self.folder = versions.version_folder(path)
        on_cpu = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        on_cpu.graph_options.rewrite_options.disable_meta_optimizer = once
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=on_cpu)
        loader = SavedModelLoader(str(self.folder))
        if once:
            _only_inline(loader.saved_model.meta_graphs[0])
        self.graph = loader.load(self._session, ["serve"])
        self._definitions = {
            name: definition
            for name, definition in sorted(self.graph.signature_def.items())
            if not name.startswith("__")
        }

    @property
    def description(self) -> dict[str, Any]:
        """The model, its settings, counts, metrics and library versions."""
        return versions.description(self.folder)

    @property
    def signatures(self) -> dict[str, dict[str, dict[str, str]]]:
        """The type and shape of each signature's inputs and outputs."""

        def describe(tensors: Any) -> dict[str, str]:
            return {
                name: f"{tf.as_dtype(info.dtype).name} "
                + ("[batch]" if len(info.tensor_shape.dim) == 1 else "[batch, n]")
                for name, info in sorted(tensors.items())
            }

        return {
            name: {"inputs": describe(each.inputs), "outputs": describe(each.outputs)}
            for name, each in self._definitions.items()
        }

    def run(
        self, signature: str = "serving_default", /, **inputs: Any
    ) -> dict[str, np.ndarray]:
        """The outputs for whole input tensors; strings come back as `str`."""
        if signature not in self._definitions:
            raise ValueError(
                f"There is no signature {signature!r}: {list(self._definitions)}. "
                "An older export gets it when it is exported again."
            )
        definition = self._definitions[signature]
        if set(inputs) != set(definition.inputs):
            raise ValueError(
                f"{signature} takes {sorted(definition.inputs)}, but got {sorted(inputs)}."
            )
        outputs = self._session.run(
            {name: info.name for name, info in definition.outputs.items()},
            {definition.inputs[name].name: value for name, value in inputs.items()},
        )
        if "items" in outputs:
            outputs["items"] = np.vectorize(bytes.decode, otypes=[object])(
                outputs["items"]
            )
        return dict(outputs)

    def ask(self, k: int = 10, **request: Any) -> dict[str, Any]:
        """One request, as plain values, to the signature that takes these inputs.

        It also takes the arguments of `model.recommend`, with `user` for one user.

        Example:
            >>> Export("saved_models/shop").ask(basket=["a"], without={"in_stock": False})
        """
        request = {name: value for name, value in request.items() if value is not None}
        self._check_filter_columns(request)
        fitting = (s for s, names in INPUTS.items() if set(request) == _named(names))
        if (signature := next(fitting, None)) is None:
            signature, request = "recommend", _as_terms(request)
        row: dict[str, Any] = {"k": min(k, MAX_K)}
        for name, value in request.items():
            if name in ("user", "item"):
                row[name] = id_text(value)
            else:
                texts = list(map(id_text, value))
                row |= {name: texts or [""], f"{name}_length": len(texts)}
        outputs = self.run(
            signature, **{name: [row[name]] for name in INPUTS[signature]}
        )
        answer = {name: column.tolist()[0] for name, column in outputs.items()}
        if "count" not in answer:
            return answer
        if answer["count"] == REFUSED:
            raise ValueError(
                f"The request is past the limits {self.description['limits']}."
            )
        lists = {
            name: answer.pop(name)[: answer["count"]] for name in ("items", "scores")
        }
        return lists | dict(sorted(answer.items()))

    def _check_filter_columns(self, request: dict[str, Any]) -> None:
        """An export of 0.3.0 ignores an unknown column, so it is checked here."""
        filters = Filters(where=request.get("where"), without=request.get("without"))
        names = filters.get_column_names()
        if not names:
            return
        known_names = self.description.get("rules", [])
        for name in names:
            if not match_columns([name], known_names):
                raise ValueError(describe_unknown_column(name, known_names))

    def close(self) -> None:
        self._session.close()


def all_nodes(graph: Any) -> list[Any]:
    """Of a meta graph, with those inside its functions."""
    functions = graph.graph_def.library.function
    return [*graph.graph_def.node, *(node for f in functions for node in f.node_def)]


def _only_inline(graph: Any) -> None:
    """A call optimises its function by settings of its own, whatever the session's."""
    settings = tf.compat.v1.ConfigProto()
    rewrites = settings.graph_options.rewrite_options
    rewrites.optimizers.append("function")
    rewrites.meta_optimizer_iterations, rewrites.disable_tfg_optimizer = (
        rewrites.ONE,
        True,
    )
    for node in all_nodes(graph):
        if node.op.endswith("PartitionedCall"):
            node.attr["config_proto"].s = settings.SerializeToString()


def _named(inputs: tuple[str, ...]) -> set[str]:
    return {name for name in inputs if name != "k" and not name.endswith("_length")}


def _as_terms(request: dict[str, Any]) -> dict[str, Any]:
    """The inputs of the `recommend` signature."""
    prefixes = {n: n for n in ("history", "basket", "like")} | {"exclude": "deny"}
    prefixes |= {} if "user" in request else {"item": "like"}
    if not request or set(request) - {
        *prefixes,
        *Filters._fields,
        "user",
        "exclude_seen",
    }:
        raise ValueError(
            f"No signature takes {sorted(request)}. Give a user, a history, a basket or items "
            "to be like, with any filters; or a user with only candidates or an item."
        )
    terms = [
        f"{prefix}:{id_text(item)}"
        for name, prefix in prefixes.items()
        for item in as_index(request.get(name, []))
    ]
    if "exclude_seen" in request:
        terms.append("seen:drop" if request["exclude_seen"] else "seen:keep")
    terms += Filters(*map(request.get, Filters._fields)).terms()
    return {"user": request.get("user", ""), "terms": terms}
