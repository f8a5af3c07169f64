"""Default fits on logs, beside RecTools' SASRec and eSASRec, LightFM and simple rules.

python3.12 -m venv rectools
rectools/bin/pip install torch==2.13.0 "rectools[torch,lightfm]==0.19.0"
python -m benchmarks.logs DATA_FOLDER --peers rectools/bin/python --plot logs.png
"""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import tfrecs
from benchmarks import quality, race, tasks
from benchmarks.timing import timed
from tfrecs.data.corpus import Corpus

Points = Iterator[tuple[float, Any]]  # Seconds of training, and a model or its lists.
# Blocks, lengths and losses are those of RecTools' published runs, at a width of 64.
SHORT = {
    "n_blocks": 1,
    "session_max_len": 50,
    "loss": "sampled_softmax",
    "n_negatives": 256,
}
LONG = {"n_blocks": 2, "session_max_len": 200, "loss": "softmax"}
SAMPLED = {"loss": "sampled_softmax", "n_negatives": 256}
LIGHTFM = {"no_components": 64, "loss": "warp", "item_alpha": 1e-6, "random_state": 0}

PUBLISHED = {
    "ml-1m-order": {"SASRec+": 0.186},
    "beauty": {"WEARec": 0.061, "eSASRec": 0.052},
}


def own(name: str, task: tasks.Task, options: Any, **settings: Any) -> Points:
    seconds, model = timed(quality.fitted, task, name, 0, settings)
    if not isinstance(model, str):
        yield seconds, model


def peer(task: tasks.Task, options: Any, limit: float, **settings: Any) -> Points:
    corpus = Corpus.of(task.train).described("item", task.items)
    events, users, items = corpus.events, corpus.user_ids, corpus.item_ids
    asked = users.rows(task.test.users)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scipy.sparse.save_npz(folder / "features.npz", corpus.features("item"))
        np.savez(
            folder / "job.npz",
            users=events.users,
            items=events.items,
            times=np.unique(events.times, return_inverse=True)[1],
            asked=asked[asked >= 0],
            unseen=not corpus.timeline.repeats,
            allowed=[] if task.new is None else items.rows(task.new),
        )
        told = json.dumps({"limit": limit * options.patience, **settings})
        command = [
            options.peers,
            "-m",
            "benchmarks.peers.rectools_models",
            folder,
            told,
        ]
        for at, seconds in enumerate(subprocess.check_output(command).split()):
            rows = pd.read_csv(folder / f"{at}.csv")
            lists = {"user": users.values[rows["user_id"]], "rank": rows["rank"]}
            yield (
                float(seconds),
                pd.DataFrame(lists | {"item": items.values[rows["item_id"]]}),
            )


def text_neighbours(task: tasks.Task, options: Any) -> Points:
    """Ranks the new items by their TF-IDF cosines with a user's items, summed."""

    def lists() -> pd.DataFrame:
        table = pd.read_csv(task.items, index_col="item").fillna("").astype(str)
        vectors = TfidfVectorizer().fit_transform(table.agg(" ".join, axis=1))
        corpus, users = Corpus.of(task.train), task.test.users
        old, new = (
            vectors[table.index.get_indexer(ids)]
            for ids in (task.train.items, task.new)
        )
        profiles = corpus.histories.matrix()[corpus.user_ids.rows(users)] @ old
        top = np.argsort(-(profiles @ new.T).toarray(), 1)[:, :10]
        ranks = np.tile(np.arange(1, 11), len(users))
        return pd.DataFrame(
            {"user": users.repeat(10), "item": task.new[top.ravel()], "rank": ranks}
        )

    yield timed(lists)


def on_log(shape: dict[str, Any], limit: float) -> dict[str, Callable[..., Points]]:
    transformer = partial(peer, limit=limit, n_factors=64, n_heads=1, **shape)
    return {
        "tfrecs": partial(own, "auto"),
        "tfrecs, with items": partial(own, "auto", items=True),
        "SASRec, stopped early": partial(transformer, model="SASRec"),
        "eSASRec, stopped early": partial(transformer, model="eSASRec", **SAMPLED),
        "LightFM, with items": partial(peer, limit=30, model="LightFM", **LIGHTFM),
        **{name: partial(own, name) for name in quality.RULE_NAMED},
    }


RACES = {
    "ml-1m-order": on_log(LONG, 400),
    "beauty": on_log(SHORT, 200),
    "shop": on_log(LONG, 200),
    "beauty-new-items": {
        name: run for name, run in on_log(SHORT, 0).items() if name.endswith("items")
    }
    | {"TF-IDF neighbours": text_neighbours},
}


def curve(run: Callable[..., Points], task: tasks.Task, options: Any) -> pd.DataFrame:
    protocol = {"exclude_seen": not Corpus.of(task.train).timeline.repeats}
    rows = []
    for seconds, made in run(task, options):
        given = (
            {"train": task.train}
            if isinstance(made, pd.DataFrame)
            else {"allow": task.new}
        )
        found = tfrecs.evaluate(
            made, task.test, unknown_users="skip", **protocol, **given
        )
        rows.append(
            {"seconds": seconds, "NDCG@10": found["ndcg@10"], "HR@10": found["hr@10"]}
        )
    return pd.DataFrame(rows)


def curves(data: str, names: list[str], options: Any) -> Iterator[pd.DataFrame]:
    task = tasks.load(options.data, data)
    return (curve(RACES[data][name], task, options) for name in names)


if __name__ == "__main__":
    race.main(__doc__, RACES, curves, PUBLISHED)
