import functools
import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# On tiny data, idle threads, oneDNN's kernel for each shape and the graph optimiser cost
# more than the work. CI's second environment runs with TensorFlow's defaults.
if "TFRECS_STOCK_TENSORFLOW" not in os.environ:
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_ENABLE_ONEDNN_OPTS="0")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.python.util import tf_stack

import tfrecs
from tfrecs.names import MODELS

gc.set_threshold(100_000)  # Tracing makes many objects that last.
# Every traced op would copy pytest's deep stack, only to quote it in a graph's errors.
tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)

HISTORY_MODELS = ("DMF", "CFNetRL", "CFNetML", "CFNet")
ITEMS = 120
STOCK = "TFRECS_STOCK_TENSORFLOW" in os.environ
CASES = Path(__file__).parent / "cases"
SCRATCH = tempfile.TemporaryDirectory()


def optimise_graphs(on):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})


def pytest_configure():
    optimise_graphs(STOCK)
    tf.debugging.disable_traceback_filtering()


@functools.cache
def shop():
    """The training and test parts that most tests share."""
    return tfrecs.datasets.synthetic(users=200, items=ITEMS).split_last()


def build(name, train=None, **options):
    graph = [tfrecs.datasets.synthetic_graph(ITEMS)] if name == "KNI" else []
    return getattr(tfrecs, name)(train or shop()[0], *graph, **options)


@functools.cache
def trained(name):
    """A model after its default fit. Tests must not change it."""
    model = build(name)
    model.fit(shop()[0], verbose=0)
    return model


@functools.cache
def exported(name):
    """That model's version folder. CI keeps it, to replay it on older TensorFlows."""
    folder = Path(os.environ.get("TFRECS_KEEP_EXPORTS", SCRATCH.name))
    model = trained(name)
    optimise_graphs(True)  # An export stores the setting.
    try:
        return tfrecs.export(model, folder / name)
    finally:
        optimise_graphs(STOCK)


def served_list(model, user):
    """What `serving_default` answers, without the seconds that an export takes."""
    from tfrecs.serving.signatures import Signatures

    outputs = Signatures(model.ranker().ranker).serving_default([str(user)], [10])
    items = outputs["items"][0, : outputs["count"][0]].numpy()
    return [item.decode() for item in items]


def exhaustive(*values):
    """A slow case whose parts other cases cover. It runs with `-m exhaustive`."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def each_model(names=MODELS, usually=MODELS):
    """Runs a test for each model, on the worker that has trained it already. Those that
    are not among `usually` are exhaustive cases."""
    cases = []
    for name in names:
        rare = [] if name in usually else [pytest.mark.exhaustive]
        cases.append(pytest.param(name, marks=[pytest.mark.xdist_group(name), *rare]))
    return pytest.mark.parametrize("name", cases)


def table(*rows, columns="user item"):
    return tfrecs.Interactions(pd.DataFrame(rows, columns=columns.split()))


def read(folder, text, name="rows.csv", **options):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tfrecs.read(path, **options)


def terms_batch(rows, k):
    """The inputs of the `recommend` signature, from pairs of a user and terms."""
    users, lists = zip(*rows, strict=True)
    width = max(1, *map(len, lists))
    return {
        "user": users,
        "terms": [[*terms] + [""] * (width - len(terms)) for terms in lists],
        "terms_length": list(map(len, lists)),
        "k": [k] * len(rows),
    }


def assert_answers(outputs, row, expected):
    count = outputs["count"][row]
    assert list(outputs["items"][row, :count]) == list(expected.item)
    np.testing.assert_allclose(
        outputs["scores"][row, :count], expected.score, atol=1e-5
    )
    assert (outputs["items"][row, count:] == "").all()
    assert (outputs["scores"][row, count:] == 0).all()


def python(code, *arguments, env=None, cwd=None):
    """Runs code in a new process and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.fixture(autouse=True)
def free_graphs():
    """TensorFlow slows down with every function that is still alive."""
    yield
    gc.collect()
    gc.freeze()  # The next collection need not visit the survivors again.


@pytest.fixture
def train():
    return shop()[0]


@pytest.fixture
def test():
    return shop()[1]
