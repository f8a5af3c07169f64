"""How cost grows with the data.

python -m benchmarks.scale steps | growth | reading | large [MODEL ...]
"""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow.csv
import tensorflow as tf

import tfrecs
from benchmarks import generated, tasks
from benchmarks.memory import peak_gib
from benchmarks.timing import step_milliseconds, timed
from tfrecs.evaluation import als
from tfrecs.models import catalog

LARGE = (20_000_000, 1_000_000, 200_000)
_TEST_USERS = 5_000


def alone(call: Callable[..., Any], *arguments: Any) -> Any:
    """Runs in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(call, *arguments).result()


def _step(name: str, size: int, options: dict[str, Any]) -> float:
    data = generated.skewed(10 * size, size, size)
    model = catalog.build(name, data, generated.graph(size), **options)
    return step_milliseconds(model, data)


def steps(names: list[str]) -> None:
    for name, options in [
        ("MF", {}),
        ("CFNet", {}),
        ("CFNet", {"item_tower": "both"}),
        ("CFNet", {"item_tower": "history"}),
        ("KNI", {}),
    ]:
        small, large = (
            alone(_step, name, size, options) for size in (10_000, 1_000_000)
        )
        print(
            name,
            options or "",
            f"{small:.1f} ms, {large:.1f} ms: {large / small:.2f} x",
            flush=True,
        )
    square = tf.ones([2048, 2048])
    peak = 2 * 2048**3 / min(timed(tf.matmul, square, square)[0] for _ in range(9))
    data = generated.skewed(1_000_000, 6144, 3700)
    for model in (tfrecs.MF(data), tfrecs.CFNetRL(data)):
        # A step has three products of 512 users by the catalogue by the width.
        operations = 3 * 2 * 512 * 3700 * model.branches[0].user.width
        reached = operations / step_milliseconds(model, data) * 1e3
        print(f"{model.name}: {reached / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s")


def _one_epoch(name: str, scale: int) -> tuple[float, float]:
    tfrecs.MF(tfrecs.datasets.synthetic(9))
    idle = psutil.Process().memory_info().rss / 2**30
    rows = generated.log(200_000 * scale, 10_000 * scale, 10_000 * scale)
    data = tfrecs.Interactions(rows)
    model = catalog.build(name, data, generated.graph(10_000 * scale))
    return timed(model.fit, data, epochs=1, verbose=0)[0], peak_gib() - idle


def growth(names: list[str]) -> None:
    for name in names or ("MF", "CFNet", "SeqCFNet", "KNI"):
        small, large = (alone(_one_epoch, name, scale) for scale in (1, 10))
        print(
            name,
            "an epoch {:.1f} s, {:.2f} GiB; ten times the data {:.1f} s, {:.2f} GiB".format(
                *small, *large
            ),
            flush=True,
        )


def reading(names: list[str]) -> None:
    def with_pandas(path: Path) -> None:
        frame = pd.read_csv(path)
        pd.factorize(frame["user"]), pd.factorize(frame["item"])

    rows = generated.skewed_rows(10_000_000, 500_000, 100_000)
    rows["rating"], rows["timestamp"] = (
        rows["item"] % 5 + 1,
        1_600_000_000 + np.arange(len(rows)),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        for kind in ("numbers", "text"):
            if kind == "text":
                rows["user"], rows["item"] = (
                    "u" + rows["user"].astype(str),
                    "i" + rows["item"].astype(str),
                )
            plain = pyarrow.csv.WriteOptions(
                quoting_style="none", quoting_header="none"
            )
            pyarrow.csv.write_csv(pyarrow.Table.from_pandas(rows), path, plain)
            turns = [
                [timed(read, path)[0] for read in (tasks.read, with_pandas)]
                for _ in range(5)
            ]
            ours, theirs = np.median(turns, axis=0)
            print(
                f"Ids as {kind}: tfrecs {ours:.2f} s, pandas {theirs:.2f} s", flush=True
            )


def _write_shards(folder: Path) -> None:
    """The last visits of 5,000 users are the test."""
    rows = generated.log(*LARGE)
    asked = rows[rows["user"] % (LARGE[1] // _TEST_USERS) == 0]
    times = asked.groupby("user")["time"]
    last = times.transform("max")
    test = asked[(asked["time"] == last) & (times.transform("min") < last)]
    test.to_parquet(folder / "test.parquet", index=False)
    rows = rows.drop(test.index)
    (folder / "train").mkdir()
    for shard in range(10):
        rows[shard::10].to_parquet(folder / f"train/{shard}.parquet", index=False)


def _whole_job(name: str, folder: Path) -> str:
    reading_time, train = timed(tasks.read, folder / "train")
    if name == "ALS":
        training, factors = timed(als.fit_als, train, 20.0, 0)
        told, model = f"peak {peak_gib():.1f} GiB, ", als.from_factors(train, *factors)
    else:
        table = generated.table(LARGE[2]) if name in ("SeqCFNet", "KNI") else None
        building, model = timed(catalog.build, name, train, items=table)
        training = building + timed(model.fit, train, verbose=2)[0]
        exporting, version = timed(tfrecs.export, model, folder / name)
        count = tfrecs.serving.Export(version).ask(user=7)["count"]
        told = f"export {exporting:.0f} s, {count} items, peak {peak_gib():.1f} GiB, "
    found = tfrecs.evaluate(
        model, tasks.read(folder / "test.parquet"), exclude_seen=True
    )
    return (
        f"{name}: read {reading_time:.0f} s, fit {training:.0f} s, {told}"
        f"NDCG@10 of new items {found['ndcg@10']:.4f}"
    )


def large(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        alone(_write_shards, Path(folder))
        for name in names or ("Popularity", "ALS", "MF", "SeqCFNet"):
            print(alone(_whole_job, name, Path(folder)), flush=True)


if __name__ == "__main__":
    {job.__name__: job for job in (steps, growth, reading, large)}[sys.argv[1]](
        sys.argv[2:]
    )
