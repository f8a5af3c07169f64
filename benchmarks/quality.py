"""Default settings on each data set, by its protocol, as the mean of several seeds.

python -m benchmarks.quality DATA_FOLDER [GROUP ...] [--seeds 3]
"""

from __future__ import annotations

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import pandas as pd

import tfrecs
from benchmarks import tasks
from tfrecs.data.corpus import Corpus
from tfrecs.evaluation import als, rivals
from tfrecs.evaluation.rules import RULES
from tfrecs.layers import BoughtTogether, Repeats, Sales

Case = tuple[str, str, dict[str, Any]]
MATRIX = ("MF", "GMF", "MLP", "NeuMF", "DMF", "CFNetRL", "CFNetML", "CFNet")
TIMED = ("ml-latest-small", "ml-latest-small-by-time")
UNTIMED = "ml-latest-small-untimed"
LOGS = (
    "shop",
    "shop-june",
    "tafeng",
    "beauty",
    "beauty-by-date",
    "ml-latest-small",
    "sports",
    "ml-1m-order",
)
DEPARTURES: tuple[dict[str, Any], ...] = (
    {},
    {"normalize": False},
    {"item_tower": "history"},
    {"item_tower": "both"},
    {"item_bias": False},
    {"dropout": 0.3},
)
GROUPS: dict[str, list[Case]] = {
    **{
        data: [(data, model, {}) for model in ("Popularity", *MATRIX)]
        for data in tasks.SAMPLED
    },
    "recency": [
        (data, model, options)
        for data in TIMED
        for model, options in [
            ("Popularity", {}),
            ("ALS", {}),
            ("EASE", {}),
            ("CFNet", {"recency": False}),
            ("CFNet", {}),
        ]
    ],
    "departures": [("lastfm", "CFNetRL", options) for options in DEPARTURES],
    "graph": [
        (data, model, {})
        for data in tasks.CLICK
        for model in ("Popularity", "NI", "KNI")
    ],
    "encoders": [
        ("kg-book", "KNI", {"encoder": encoder}) for encoder in ("gcn", "gat")
    ],
    "attention": [
        ("kg-lastfm", model, {"attention": attention, "encoder": encoder})
        for model in ("NI", "KNI")
        for attention in ("mean", "bi", "tanh", "product")
        for encoder in ("embedding", "gcn", "gat")
    ],
    "cold": [("kg-lastfm-cold", model, {}) for model in ("NI", "KNI")],
    "paper-fast": [
        ("ml-1m", model, {"preset": "paper-fast"}) for model in ("NeuMF", "CFNet")
    ],
    "paper": [
        (data, model, {"preset": "paper"})
        for data, model in [("kg-book", "KNI"), ("lastfm", "CFNet"), ("ml-1m", "NeuMF")]
    ],
    "logs": [(data, "auto", {}) for data in LOGS],
    "rules": [
        (data, rule.name, {})
        for data in ("shop", "shop-june", "tafeng")
        for rule in RULES
    ],
    "terms": [
        (data, "SeqCFNet", {"without": term.label})
        for data, term in [
            ("shop", Repeats),
            ("shop", Sales),
            ("shop", BoughtTogether),
            ("tafeng", Repeats),
        ]
    ],
    "items": [
        (data, "auto", {"items": True})
        for data in (
            "beauty",
            "beauty-new-items",
            "beauty-by-date",
            "sports",
            "shop",
            TIMED[0],
        )
    ],
    "untimed": [
        *(("kg-lastfm-unlabelled", name, {}) for name in ("MF", "NI", "KNI")),
        *((UNTIMED, name, {}) for name in ("MF", "NI", "KNI", "auto")),
        (UNTIMED, "auto", {"items": True}),
    ],
    "sparse": [("sparse-films", model, {}) for model in ("Popularity", "NI", "KNI")],
    "users": [("ml-1m-new-users", "MF", options) for options in ({}, {"users": True})],
    "gowalla": [("gowalla", model, {}) for model in ("MF", "CFNetRL")],
}
RULE_NAMED = {rule.name: rule for rule in RULES}
load = functools.lru_cache(1)(tasks.load)


def fitted(task: tasks.Task, name: str, seed: int, options: dict[str, Any]) -> Any:
    if name == "ALS":
        return als.tuned_als(task.train, seed)
    if rule := RULE_NAMED.get(name):
        corpus = Corpus.of(task.train)
        unseen = not corpus.timeline.repeats
        return rule.obstacle(corpus) or rivals.tuned(rule, task.train, unseen, seed)
    options = dict(options)
    without = options.pop("without", None)
    model = task.build(name, seed=seed, **options)
    for term in model.head.terms:
        if term.label == without:
            term.switch.assign(0.0)
    model.fit(task.train, verbose=0)
    return model


def measure(root: Path, case: Case, seeds: int) -> str:
    data, name, options = case
    runs = []
    for seed in range(1 if name in RULE_NAMED else seeds):
        task = load(root, data, seed if data.startswith(("kg", "sparse")) else 0)
        start = time.perf_counter()
        model = fitted(task, name, seed, options)
        seconds = time.perf_counter() - start
        if isinstance(model, str):
            return f"{data} {name}: left out, as {model}"
        runs.append({**task.score(model), "seconds": seconds})
    figures = ", ".join(
        f"{key} {mean:.4f}" for key, mean in pd.DataFrame(runs).mean().items()
    )
    return f"{data} {name} {options or ''}: {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "groups", nargs="*", default=list(GROUPS), help=" ".join(GROUPS)
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", help="only these models")
    options = parser.parse_args()
    warm = tfrecs.datasets.synthetic(50)  # TensorFlow's start-up is not a fit's time.
    tfrecs.MF(warm).fit(warm, epochs=1, verbose=0)
    for case in (case for group in options.groups for case in GROUPS[group]):
        if case[1] in (options.models or case):
            print(measure(options.data, case, options.seeds), flush=True)


if __name__ == "__main__":
    main()
