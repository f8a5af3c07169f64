"""A trained model's metrics beside those of the simple baselines."""

from __future__ import annotations

from typing import Any

import pandas as pd

from tfrecs.data.holdout import HoldOut
from tfrecs.data.interactions import Interactions
from tfrecs.evaluation import rivals
from tfrecs.evaluation.protocols import evaluate
from tfrecs.evaluation.rules import BestSellers, BuyAgain, Neighbours
from tfrecs.evaluation.scoring import Evaluation
from tfrecs.models import Popularity, Recommender

# Item neighbours score every pair of a test user and an item.
_MAX_NEIGHBOUR_PAIRS = 10**9


def format_metrics(results: dict[str, Evaluation]) -> str:
    """Return a table with a row for each result, and the first one's counts below it."""
    first = next(iter(results.values()))
    counts = {name: value for name, value in first.items() if isinstance(value, int)}
    table = pd.DataFrame(results).drop(index=list(counts), errors="ignore").T
    footer = ", ".join(
        f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()
    )
    return f"{table.to_string(float_format='{:.4f}'.format)}\n({footer})"


def evaluate_with_popularity(
    model: Recommender, test: Interactions, k: int, **options: Any
) -> dict[str, Evaluation]:
    """Evaluate the model and popularity on the same relevant items."""
    if options.get("cart") is None and options.get("exclude_seen") is None:
        options["exclude_seen"] = not model.repeats
    models = {model.name: model, "Popularity": Popularity.like(model)}
    return {name: evaluate(models[name], test, k, **options) for name in models}


def evaluate_baselines(
    model: Recommender, split: HoldOut, k: int, exclude_seen: bool
) -> dict[str, Evaluation]:
    """Evaluate the baselines that apply to a model's training rows, `split.train`.

    Each is tuned on validation rows. EASE and ALS are left to `compare`, since they can
    take longer than the model.
    """
    corpus = model.corpus
    baselines: dict[str, Any] = {"Popularity": Popularity.like(model)}
    is_applicable = {
        BestSellers: True,
        BuyAgain: not exclude_seen,
        Neighbours: len(split.test.users) * len(corpus.item_ids)
        <= _MAX_NEIGHBOUR_PAIRS,
    }
    for baseline_class in filter(is_applicable.get, is_applicable):
        if baseline_class.obstacle(corpus) is None:
            baseline = rivals.tuned(
                baseline_class, split.train, exclude_seen, model.seed
            )
            baselines[baseline_class.name] = baseline
    return {
        name: evaluate(baseline, split.test, k, exclude_seen=exclude_seen)
        for name, baseline in baselines.items()
    }
