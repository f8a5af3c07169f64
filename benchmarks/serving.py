"""Exports beside TensorFlow Recommenders' BruteForce, and `recommend` beside `implicit`.

TF_USE_LEGACY_KERAS=1 python -m benchmarks.serving DATA_FOLDER JOB [MODEL ...]

The jobs are `usual` and `million` (latency), `memory`, `overlap` and `all_users`.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

import tfrecs
from benchmarks import generated, tasks
from benchmarks.memory import peak_gib
from benchmarks.scale import alone
from benchmarks.timing import percentiles, timed
from tfrecs.models import catalog
from tfrecs.ranking import index

Call = Callable[[np.ndarray], Any]  # Of user ids.
EXCLUDED, _TURNS = 30, 11
TERMS = {
    "no terms": [],
    "in stock": ["without:in_stock=false"],
    "one maker": ["where:maker_id=7"],
    "a cart": ["basket:1", "basket:700", "history:5"],
}


def latencies(calls: dict[str, Call]) -> pd.DataFrame:
    """Milliseconds for one user, and for 64. The calls take turns, as the machine's
    speed drifts."""
    waits = {name: ([], []) for name in calls}
    for turn, (name, call) in itertools.product(range(_TURNS), calls.items()):
        users = (31 * np.arange(turn * 64, turn * 64 + 64)).astype(str)
        waits[name][1].append(timed(call, users)[0] * 1e3)
        waits[name][0].extend(timed(call, one)[0] * 1e3 for one in users[:, None])
    rows = {  # The first turn only warms up.
        name: [*np.percentile(one[64:], [50, 99]), np.median(batch[1:])]
        for name, (one, batch) in waits.items()
    }
    return pd.DataFrame(rows, ["p50", "p99", "64 users"]).T


def with_terms(served: Any, terms: list[str], users: np.ndarray) -> Any:
    lists = {"terms": [terms or [""]] * len(users), "terms_length": [len(terms)]}
    return served.run("recommend", user=users, k=[10], **lists)


def brute_force(model: Any, folder: Path) -> Call:
    """TensorFlow Recommenders' search of the same vectors, with a few exclusions."""
    from tfrecs import bridge

    searcher = bridge.brute_force(model)
    specs = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, EXCLUDED], tf.string)

    @tf.function(input_signature=specs)
    def top(user, exclude):
        scores, items = searcher.query_with_exclusions(user, exclude, 10)
        return {"scores": scores, "items": items}

    top(["0"], [["0"] * EXCLUDED])
    module = tf.Module()
    module.index = searcher
    tf.saved_model.save(module, str(folder), top)
    served, exclude = tfrecs.serving.Export(folder), np.arange(EXCLUDED).astype(str)
    return lambda u: served.run(user=u, exclude=np.tile(exclude, (len(u), 1)))


def overlap(model: Any) -> str:
    """Of the lists with the exact top 10, for users whom the calibration did not see."""
    ranker = model.ranker()
    if ranker.ranker.index is None:
        return "no index"
    users = np.flatnonzero(model.corpus.histories.lengths).astype(np.int32)
    users = np.random.default_rng(0).permutation(users)[index.TYPICAL_QUERIES :][:2000]
    told, found = ranker.ranker.index.describe(), ranker.for_users(users, 10)
    fewest, index.FEWEST_ITEMS = index.FEWEST_ITEMS, sys.maxsize
    exact = type(ranker)(ranker.ranker).for_users(users, 10)
    index.FEWEST_ITEMS = fewest
    same = np.isin(*(each.queries * 2**32 + each.items for each in (exact, found)))
    return f"overlap {same.mean():.4f}, {told}"


def latency(folder: Path, names: list[str], rows: int, users: int, items: int) -> None:
    data, calls = tfrecs.Interactions(generated.log(rows, users, items)), {}
    for name in names or ("MF", "SeqCFNet"):
        model = catalog.build(
            name, data, generated.graph(items) if name == "KNI" else None
        )
        model.fit(data, epochs=2 if name in ("SeqCFNet", "KNI") else 6, verbose=0)
        model.set_items(generated.table(items))
        seconds, version = timed(tfrecs.export, model, folder / name)
        loading, served = timed(tfrecs.serving.Export, version)
        size = sum(file.stat().st_size for file in version.rglob("*")) / 2**20
        print(f"{name}: {size:.0f} MiB, export {seconds:.0f} s, load {loading:.1f} s")
        print(f"  {overlap(model)}", flush=True)
        calls[name] = lambda users, served=served: served.run(user=users, k=[10])
        for label, terms in TERMS.items():
            calls[f"{name}, {label}"] = partial(with_terms, served, terms)
        if name == "MF":
            calls["BruteForce"] = brute_force(model, folder / "brute")
    print(latencies(calls).round(1).to_string())


def _one_large_request(version: Path) -> str:
    served = tfrecs.serving.Export(version)
    served.ask(user=0)
    idle = peak_gib()
    seconds, outputs = timed(served.run, user=np.arange(30_000).astype(str), k=[10])
    answered = np.count_nonzero(outputs["count"] == 10)
    return f"{answered:,} lists in {seconds:.1f} s, {idle:.2f} to {peak_gib():.2f} GiB"


def memory(root: Path, folder: Path, names: list[str]) -> None:
    data = tfrecs.Interactions(generated.log(600_000, 30_000, 37_000))
    for name in names or ("MF", "SeqCFNet"):
        model = catalog.build(name, data)
        model.fit(data, epochs=1, verbose=0)
        print(name, alone(_one_large_request, tfrecs.export(model, folder / name)))


def learnt_overlap(root: Path, folder: Path, names: list[str]) -> None:
    """These catalogues are too small for an index to pay, so it is forced."""
    for data, name in (("gowalla", "MF"), ("beauty", "SeqCFNet")):
        task = tasks.load(root, data)
        model = task.build(name)
        model.fit(task.train, verbose=0)
        index.FEWEST_ITEMS, index.LARGEST_SHARE = 0, 1
        print(data, name, overlap(model), flush=True)


def all_users(root: Path, folder: Path, names: list[str]) -> None:
    train = tasks.load(root, "ml-1m").train
    model, matrix = tfrecs.MF(train), scipy.sparse.csr_matrix(train._histories.matrix())
    model.fit(train, epochs=6, verbose=0)
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(128, iterations=3)
        als.fit(matrix, show_progress=False)
    rows = np.arange(len(train.users))
    calls = {
        "tfrecs": lambda _: model.recommend(train.users),
        "implicit": lambda _: als.recommend(rows, matrix),
    }
    for name, call in calls.items():
        first = timed(call, 0)[0] * 1e3
        print(
            f"Top 10 for all of ml-1m, {name}: {percentiles(call, 9)[0]:.0f} ms, "
            f"first call {first:.0f} ms"
        )


JOBS = {
    "usual": lambda root, *given: latency(*given, 1_000_000, 40_000, 100_000),
    "million": lambda root, *given: latency(*given, 5_000_000, 150_000, 1_000_000),
    "memory": memory,
    "overlap": learnt_overlap,
    "all_users": all_users,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        JOBS[sys.argv[2]](Path(sys.argv[1]), Path(scratch), sys.argv[3:])
