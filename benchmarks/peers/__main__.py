"""Runs one contestant: FOLDER MODULE FUNCTION SECONDS. Scoring is off the clock."""

from __future__ import annotations

import importlib
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.memory import peak_gib
from benchmarks.peers import Job


def main() -> None:
    folder, module, function, limit = sys.argv[1:]
    contestant = getattr(
        importlib.import_module(f"benchmarks.peers.{module}"), function
    )
    arrays = dict(np.load(Path(folder) / "job.npz"))
    users, items = arrays.pop("probe")
    job = Job(Path(folder), **{**arrays, "shape": tuple(map(int, arrays["shape"]))})
    seconds, logits, start = [0.0], [], time.perf_counter()
    for predict in contestant(job):
        seconds.append(seconds[-1] + time.perf_counter() - start)
        peak = peak_gib()
        chunks = np.array_split(np.arange(len(users)), len(users) // 4096 + 1)
        logits.append(np.concatenate([predict(users[c], items[c]) for c in chunks]))
        if seconds[-1] > float(limit):
            break
        start = time.perf_counter()
    catalogue, waits = np.arange(job.shape[1]), []
    for user in range(9):
        start = time.perf_counter()
        np.argpartition(-predict(np.full_like(catalogue, user), catalogue), 10)
        waits.append(time.perf_counter() - start)
    np.savez(
        job.folder / "result.npz",
        seconds=seconds[1:],
        logits=logits,
        peak=peak,
        latency=np.median(waits),
    )


main()
