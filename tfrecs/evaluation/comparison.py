"""`compare`: several models and the baselines on one split."""

from __future__ import annotations

import importlib.util
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.holdout import hold_out
from tfrecs.data.interactions import Interactions
from tfrecs.data.items import ItemTable, UserTable
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.evaluation import als, report, rivals
from tfrecs.evaluation.protocols import evaluate
from tfrecs.evaluation.rules import RULES
from tfrecs.evaluation.scoring import Evaluation
from tfrecs.models import catalog, choice
from tfrecs.names import model_name

BASELINES = ("Popularity", "ALS", *(rule.name for rule in RULES))
DEFAULT_MODELS = ("MF", "NeuMF", "CFNet")


def margin(values: pd.Series) -> float:
    """Half the width of the 95% confidence interval of a mean over users."""
    return 1.96 * float(values.sem())


@dataclass
class Comparison:
    """What `compare` found. Printing it gives the table and the verdict.

    Attributes:
        models: The trained models by name.
        results: Their evaluations.
        seconds: How long each took to train.
        curves: Each one's training history.
        exclude_seen: Whether the users' training items were left out for all.
    """

    train: Interactions
    test: Interactions
    k: int
    models: dict[str, Any]
    results: dict[str, Evaluation]
    seconds: dict[str, float]
    curves: dict[str, dict[str, list[float]]]
    notes: list[str]
    exclude_seen: bool = True

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, best first, with the ends of each 95% interval."""
        rows = {}
        for name, result in self.results.items():
            row: dict[str, float] = {}
            for metric in (f"{kind}@{self.k}" for kind in ("ndcg", "hr", "recall")):
                mean, half = result[metric], margin(result.per_user[metric])
                row |= {
                    metric: mean,
                    f"{metric} low": max(mean - half, 0),
                    f"{metric} high": min(mean + half, 1),
                }
            more = (
                f"{kind}@{self.k}"
                for kind in (
                    "repeated_ndcg",
                    "new_ndcg",
                    "cold_ndcg",
                    "cold_share",
                    "coverage",
                )
            )
            row |= {metric: result[metric] for metric in more if metric in result}
            rows[name] = {**row, "seconds": self.seconds[name]}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
        # A baseline with no table never offers an item that nobody has.
        table = table.fillna({name: 0.0 for name in table if name.startswith("cold_")})
        return table.sort_values(f"ndcg@{self.k}", ascending=False, kind="stable")

    @property
    def summary(self) -> pd.DataFrame:
        """The table as text, each interval beside its figure."""
        table, shown = self.table, {}
        for name in (name for name in table if " " not in name):
            shown[name] = table[name].map(
                "{:.1f}".format if name == "seconds" else "{:.3f}".format
            )
            if f"{name} low" in table:
                low, high = (
                    table[f"{name} {end}"].map("{:.3f}".format)
                    for end in ("low", "high")
                )
                shown[name] += " (" + low + " to " + high + ")"
        return pd.DataFrame(shown)

    @property
    def verdict(self) -> str:
        """Whether the best model beats the best baseline, user by user."""
        metric, order = f"ndcg@{self.k}", list(self.table.index)
        baseline = next(name for name in order if name in BASELINES)
        model = next((name for name in order if name not in BASELINES), None)
        if model is None:
            return f"{baseline} is the best baseline; no model was trained."
        gains = (
            self.results[model].per_user[metric]
            - self.results[baseline].per_user[metric]
        )
        gap = f"{abs(gains.mean()):.3f} ± {np.nan_to_num(margin(gains)):.3f} {metric}"
        clear = abs(gains.mean()) > margin(gains)
        if gains.mean() <= 0:
            noise = "" if clear else ", which is within noise"
            return f"A baseline wins: {baseline} is ahead of {model} by {gap}{noise}."
        if not clear:
            return f"{model} leads the baseline {baseline} by {gap}, which is within noise."
        return f"{model} beats the best baseline, {baseline}, by {gap}."

    def __repr__(self) -> str:
        return "\n".join(
            [self.summary.to_string(index_names=False), "", self.verdict, *self.notes]
        )

    def to_html(self, path: str | os.PathLike[str], titles: Any = None) -> Path:
        """Writes a report that needs no other file.

        Args:
            titles: A dict or Series from item to title, or an item table or its file.
                By default, those of `items=`.
        """
        return report.write(self, path, titles)


def compare(
    data: Interactions,
    models: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    test: Interactions | None = None,
    cutoff: Any = None,
    items: Any = None,
    users: Any = None,
    knowledge: KnowledgeGraph | None = None,
    k: int = 10,
    exclude_seen: bool | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> Comparison:
    """Trains the models and the baselines on one split.

    The baselines are popularity, recent best sellers, "buy it again", item neighbours,
    EASE and, if `implicit` is installed, ALS, each tuned on validation.

    Args:
        data: Split at one point in time if enough users are on both sides of it, and
            otherwise before each user's last basket, unless `test` is given.
        models: Names or classes, or a dict from a label to a function of
            `(train, seed=)` that returns a model. By default MF, NeuMF and CFNet, and
            SeqCFNet where users come back at later times.
        cutoff: The date, or the time, from which rows are held out.
        items, users: Tables for every model. New items are then measured apart.
        knowledge: The graph for KNI.
        exclude_seen: Whether to leave out what users have had. By default it is left
            out unless people come back for the same items. All are measured alike.

    Example:
        >>> print(tfrecs.compare(data, ["auto", "MF"]))
    """
    checks.positive_int("k", k)
    if models is None:
        models = [*DEFAULT_MODELS, *["SeqCFNet"] * choice.has_order(data)]
    if not isinstance(models, Mapping):
        listed: Any = (
            [models] if isinstance(models, str) or callable(models) else models
        )
        models = {
            model_name(m) if isinstance(m, str) else m.__name__: m for m in listed
        }
    train, notes = data, []
    if test is None:
        train, test, told = hold_out(data, cutoff=cutoff, seed=seed)
        notes.append(told)
    elif cutoff is not None:
        raise ValueError("Pass either test= or cutoff=, not both.")
    corpus = Corpus.of(train)
    unseen = not corpus.timeline.repeats if exclude_seen is None else exclude_seen
    if not unseen:
        notes.append(
            "Items that a user has had count too: all are measured with exclude_seen=False."
        )
    found = Comparison(train, test, k, {}, {}, {}, {}, notes, unseen)

    def fitted(name: str, model: Any) -> Any:
        found.curves[name] = model.fit(train, verbose=0).history
        return model

    tables = {"items": ItemTable.of(items), "users": UserTable.of(users)}
    # Building them all first reports a wrong option before any training.
    jobs = {
        name: partial(
            fitted, name, catalog.build(model, train, knowledge, seed=seed, **tables)
        )
        for name, model in {"Popularity": "Popularity", **models}.items()
    }
    for rule in RULES:
        if obstacle := rule.obstacle(corpus):
            notes.append(f"{rule.name} was left out: {obstacle}.")
        else:
            jobs.setdefault(rule.name, partial(rivals.tuned, rule, train, unseen, seed))
    if importlib.util.find_spec("implicit"):
        jobs["ALS"] = partial(als.tuned_als, train, seed, unseen)
    else:
        notes.append("ALS was left out: install the implicit package to have it.")
    for name, job in jobs.items():
        start = time.perf_counter()
        found.models[name] = job()
        found.seconds[name] = time.perf_counter() - start
        found.results[name] = evaluate(found.models[name], test, k, exclude_seen=unseen)
        if found.results[name].per_user.empty:
            raise ValueError(
                "The test part has no interaction to rank. Split it otherwise."
            )
        if verbose:
            print(f"Trained {name} in {found.seconds[name]:.1f} s", flush=True)
    counts = found.results["Popularity"]
    found.notes.append(
        f"{counts['users']:,} users were evaluated; {counts['unknown_users']:,} users and "
        f"{counts['unknown_items']:,} items occur only in the test part."
    )
    return found
