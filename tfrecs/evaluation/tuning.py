"""`tune`: a search over settings, on validation rows and within a time budget."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import pandas as pd

from tfrecs import checks
from tfrecs.data.holdout import hold_out
from tfrecs.data.interactions import Interactions
from tfrecs.data.items import ItemTable, UserTable
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.evaluation.protocols import evaluate
from tfrecs.models import catalog
from tfrecs.training.recipe import TrainingDiverged

# A list is a set of choices; a tuple is a range, searched on a log scale.
Space = Mapping[str, Sequence[Any]]


@dataclass
class Tuning:
    """The best `settings`, every trial, and the `model` trained with those settings."""

    settings: dict[str, Any]
    trials: pd.DataFrame
    model: Any


class _OutOfTime(Exception):
    pass


class _Deadline(keras.callbacks.Callback):
    def __init__(self, moment: float) -> None:
        super().__init__()
        self._moment = moment

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() > self._moment:
            raise _OutOfTime


def _around(model: Any) -> Space:
    if not model.branches:
        raise ValueError("This model has no settings to tune. Choose a learnt one.")
    recipe, width = model.recipe, model.branches[0].user.width
    rate = recipe.stages[0].learning_rate
    penalties = {
        "l2": (recipe.l2 / 4, recipe.l2 * 3),
        "negatives": (recipe.negatives / 8, recipe.negatives * 4),
    }
    return {
        **({"dropout": (0.05, 0.6)} if recipe.in_visits else penalties),
        "learning_rate": (rate / 3, rate * 3),
        "width": [width // 2, width, width * 2],
    }


def _suggest(trial: Any, name: str, values: Sequence[Any]) -> Any:
    if not isinstance(values, tuple):
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high = values
    whole = isinstance(low, int) and isinstance(high, int)
    return (trial.suggest_int if whole else trial.suggest_float)(
        name, low, high, log=low > 0
    )


def tune(
    model: Any,
    train: Interactions,
    *,
    seconds: float = 120,
    trials: int | None = None,
    space: Space | None = None,
    items: Any = None,
    users: Any = None,
    knowledge: KnowledgeGraph | None = None,
    validation: Interactions | None = None,
    k: int = 10,
    seed: int = 0,
    **fixed: Any,
) -> Tuning:
    """Searches settings with Optuna for the best whole-catalogue NDCG on validation.

    The first trial is the defaults, and it always finishes. The budget keeps as much
    time as that trial took for the last fit, which is on all of `train`.

    Args:
        model: A model's name or class.
        seconds, trials: The search ends with whichever runs out first.
        space: Choices as lists and ranges as tuples, by option. By default l2,
            negatives, learning_rate and width, around the model's own values. SeqCFNet
            has dropout in place of the first two.
        items, users, knowledge: The tables and the graph, for every trial.
        validation: By default each user's last basket or, without times, a random item.
        **fixed: Options that every trial gets.
    """
    try:
        import optuna
    except ImportError:
        raise ImportError("tune needs Optuna. Install it: pip install optuna") from None
    if not seconds > 0:
        raise ValueError(f"seconds must be positive, but it is {seconds!r}.")
    most = math.inf if trials is None else checks.positive_int("trials", trials)
    start, rest = time.monotonic(), train
    if validation is None:
        rest, validation, _ = hold_out(train, "last", seed=seed)

    fixed |= {"items": ItemTable.of(items), "users": UserTable.of(users)}

    def build(rows: Interactions, settings: dict[str, Any]) -> Any:
        return catalog.build(model, rows, knowledge, seed=seed, **fixed, **settings)

    def figure(candidate: Any, deadline: float) -> float:
        candidate.fit(rest, verbose=0, callbacks=[_Deadline(deadline)])
        return evaluate(candidate, validation, k)[f"ndcg@{k}"]

    defaults = build(rest, {})
    if space is None:
        space = {name: v for name, v in _around(defaults).items() if name not in fixed}
    tried: list[tuple[dict[str, Any], float]] = [({}, figure(defaults, math.inf))]
    deadline = start + seconds - (time.monotonic() - start)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    while len(tried) < most and time.monotonic() < deadline:
        trial = study.ask()
        settings = {
            name: _suggest(trial, name, values) for name, values in space.items()
        }
        try:
            value = figure(build(rest, settings), deadline)
        except TrainingDiverged:
            value = 0.0
        except _OutOfTime:
            break
        study.tell(trial, value)
        tried.append((settings, value))
    settings, _ = max(tried, key=lambda each: each[1])
    best = build(train, settings)
    best.fit(train, verbose=0)
    return Tuning(
        settings, pd.DataFrame([{**s, f"ndcg@{k}": v} for s, v in tried]), best
    )
