"""Versions, verification, and what an export holds."""

import itertools
import json
import shlex
import shutil
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tfrecs
from tests import rest
from tests.conftest import build, each_model, exhaustive, exported, table, trained
from tests.native import NativeModel
from tfrecs import layers
from tfrecs.serving import commands, verification, versions, warmup
from tfrecs.serving.signatures import INPUTS, MAX_K

TRACES = itertools.count(1)


@pytest.fixture
def model():
    return trained("Popularity")


def folders(base):
    return sorted(path.name for path in base.iterdir() if path.is_dir())


def test_versions_only_go_up(model, tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "007").mkdir()
    version = tfrecs.export(model, tmp_path, metrics={"hr@10": np.float32(0.5)})
    assert folders(tmp_path) == ["007", "1", "8"]
    description = tfrecs.serving.Export(tmp_path).description
    assert description["model"] == "Popularity" and description["metrics"] == {
        "hr@10": 0.5
    }
    assert description["counts"]["users"] == 200
    assert description["versions"]["tensorflow"] == tf.__version__
    assert (
        "pad_variable_length_inputs: true"
        in (version / "batching_params.pbtxt").read_text()
    )


def test_exports_at_once_get_a_version_each(tmp_path):
    def publish(number):
        folder = tmp_path / f".partial-{number}"
        folder.mkdir()
        (folder / "saved_model.pb").write_text(str(number))
        return versions.publish(folder, tmp_path)

    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(publish, range(40)))
    assert [(v / "saved_model.pb").read_text() for v in published] == list(
        map(str, range(40))
    )


def test_no_version_is_visible_before_it_is_verified(model, tmp_path, monkeypatch):
    def killed(folder, ranker):
        assert not any(name.isdecimal() for name in folders(tmp_path))
        raise KeyboardInterrupt

    monkeypatch.setattr(verification, "verify", killed)
    with pytest.raises(KeyboardInterrupt):
        tfrecs.export(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_served_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"untrained.*fit"):
        tfrecs.export(build("MF"), tmp_path / "out")
    with pytest.raises(ValueError, match="UTF-8"):
        tfrecs.export(tfrecs.Popularity(table(("u", b"\xff"))), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: tf.math.digamma(x), "Digamma"),
        (tf.function(lambda x: x + 1, jit_compile=True), "XLA"),
        (
            lambda x: x * next(TRACES),
            "does not answer as the model does",
        ),
    ],
)
def test_verification_catches_a_faulty_layer(change, message, train, tmp_path):
    class Faulty(layers.Dot):
        def grid(self, users, items):
            return change(super().grid(users, items))

    model = tfrecs.Recommender(
        train, layers.Branch(layers.IdTower(4, spread=1), layers.IdTower(4), Faulty())
    )
    model.trained = True
    with pytest.raises(verification.ExportError, match=message):
        tfrecs.export(model, tmp_path)
    assert folders(tmp_path) == []


@each_model(["Popularity"])
def test_the_warm_up_has_the_servers_wire_format_and_runs(name):
    version = exported(name)
    record = next(iter(tf.data.TFRecordDataset(str(version / warmup.WARMUP)))).numpy()
    assert record[0] == 6 << 3 | 2  # PredictionLog.predict_log
    assert b"\x1a\x0fserving_default" in record  # ModelSpec.signature_name
    requests, served = list(warmup.read(version)), NativeModel(version)
    assert [signature for signature, _ in requests] == list(INPUTS)
    for signature, inputs in requests:
        texts = {
            k: np.char.decode(v.astype("S")).astype(object) if v.dtype == object else v
            for k, v in inputs.items()
        }
        assert served.run(signature, **texts)["known"][0]


def test_printed_commands_keep_ids_and_paths_as_text(tmp_path, capsys):
    user = "o'brien\"; $(touch x) `y`"
    base = tmp_path / 'my "shop" $HOME'
    version = tfrecs.export(
        tfrecs.Popularity(table((user, "a"), ("v", "b"))), base, verbose=True
    )
    docker, curl, server, _ = (
        shlex.split(line) for line in capsys.readouterr().out.splitlines()[2::2]
    )
    assert f"--model_config_file={base}/models.config" in server
    assert f"{base}:/models/my__shop___HOME:ro" in docker
    assert r'my \"shop\" $HOME"' in (base / "models.config").read_text()
    assert (
        rest.predict(NativeModel(version), curl[2])["predictions"][0]["items"][0] == "b"
    )


def test_commands_for_cmd_exe_have_double_quotes_and_the_request_in_a_file(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(commands, "os", SimpleNamespace(name="nt"))
    user, base = 'a" & b', tmp_path / "my shop"
    base.mkdir()
    commands.write(base, user)
    docker, curl, server, _ = (base / "commands.txt").read_text().splitlines()[1::2]
    assert f' -v "{base}:/models/my_shop:ro" ' in docker
    assert curl.startswith(f'curl -d "@{base / "request.json"}" http')
    assert server.endswith(f' "--model_config_file={base / "models.config"}"')
    request = json.loads((base / "request.json").read_text())
    assert request == {"instances": [{"user": user, "k": 10}]}


@each_model(["Popularity"])
def test_the_first_command_is_local_and_serves_any_batch(name, train):
    served = NativeModel(exported(name))
    lines = exported(name).with_name("commands.txt").read_text().splitlines()
    first, _, _, batching = map(shlex.split, lines[1::2])
    ports = [after for flag, after in itertools.pairwise(first) if flag == "-p"]
    assert ports == ["127.0.0.1:8501:8501"] and "every interface" in lines[4]
    body = json.dumps({"instances": [{"user": train.users[0], "k": 3}] * 129})
    assert len(rest.predict(served, body, first)["predictions"]) == 129
    with pytest.raises(ValueError, match="maximum input batch size"):
        rest.predict(served, body, batching)
    empty, full = (
        {"history": [items], "history_length": [len(items)], "k": [3]}
        for items in ([], ["tea-001"])
    )
    assert served.run("recommend_from_history", **empty)["count"] == 3
    with pytest.raises(ValueError, match="empty tensor"):
        rest.batched(served, "recommend_from_history", [empty, full])
    assert "128 rows" in lines[6] and "[]" in lines[6]


@each_model(["Popularity"])
def test_the_expected_answers_come_from_the_cpu(name, monkeypatch):
    def spy(ranker):
        devices.append(context.context().device_name)
        return expected(ranker)

    version, devices, expected = exported(name), [], verification._expected
    monkeypatch.setattr(verification, "_expected", spy)
    verification.verify(version, trained(name).ranker().ranker)
    assert devices[0].endswith("CPU:0")


def large_shop():
    data = tfrecs.datasets.synthetic(users=2500, items=12_000).to_frame()
    every = tfrecs.datasets.synthetic_items(12_000).item
    filler = pd.DataFrame(
        {"user": np.resize(data.user.unique(), len(every)), "item": every}
    )
    return tfrecs.Interactions(pd.concat([data[["user", "item"]], filler]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MLP", {"width": 8}),
        exhaustive("CFNet", {"width": 16}),
        exhaustive("NI", {"attention": "product", "neighbours": 3}),
    ],
)
def test_a_large_catalogue_is_retrieved_then_reranked(name, options, tmp_path):
    data = large_shop()
    model = build(name, data, **options)
    model.fit(data, epochs=4, verbose=0)
    version = tfrecs.export(model, tmp_path)
    retrieval = json.loads((version / "assets.extra/tfrecs.json").read_text())[
        "retrieval"
    ]
    assert retrieval["candidates"] < 12_000 / 2
    users = list(data.users[:30])
    found = model.recommend(users)
    served = NativeModel(version)
    outputs = served.run(user=[*users, users[0]], k=[10] * 30 + [10**6])
    np.testing.assert_allclose(
        outputs["scores"][:30, :10].ravel(), found.score, atol=1e-5
    )
    assert outputs["count"][-1] == MAX_K
    overlaps = []
    for user in users:
        exact = pd.Series(model.score(user, data.items), data.items).drop(
            model.history_of(user)
        )
        overlaps.append(
            found.item[found.user == user].isin(exact.nlargest(10).index).mean()
        )
    assert np.mean(overlaps) >= 0.97
    graph = served.meta.graph_def
    nodes = [
        *graph.node,
        *(node for f in graph.library.function for node in f.node_def),
    ]
    assert (
        max(node.attr["value"].ByteSize() for node in nodes if node.op == "Const")
        < 12_000
    )


@each_model(["CFNetRL"])
def test_each_table_is_stored_once(name):
    model = trained(name)
    reader = tf.train.load_checkpoint(str(exported(name) / "variables/variables"))
    shapes = [
        shape
        for shape in reader.get_variable_to_shape_map().values()
        if len(shape) == 2
    ]
    users, items = model.corpus.histories.shape
    # The users' vectors, the items', and the table that reads a history.
    assert sorted(rows for rows, _ in shapes if rows > 50) == [items, items, users]


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"),
    reason="tensorflow_model_server is not on PATH",
)
def test_the_real_server(train, tmp_path):
    model = trained("CFNet")
    tfrecs.export(model, tmp_path / "shop")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = shlex.split((tmp_path / "shop/commands.txt").read_text().splitlines()[5])
    command += [
        f"--rest_api_port={port}",
        "--port=0",
        f"--grpc_socket_path={tmp_path}/grpc",
    ]
    body = json.dumps({"instances": [{"user": train.users[0], "k": 10}]}).encode()
    opener, reply = urllib.request.build_opener(urllib.request.ProxyHandler({})), None
    with subprocess.Popen(command) as server:
        try:
            for _ in range(60):
                try:
                    reply = json.load(
                        opener.open(
                            f"http://127.0.0.1:{port}/v1/models/shop:predict", body, 10
                        )
                    )
                    break
                except OSError:
                    time.sleep(1)
        finally:
            server.kill()
    assert reply["predictions"][0]["items"] == list(
        model.recommend(train.users[0]).item
    )
