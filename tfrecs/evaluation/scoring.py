"""From ranked lists and the pairs that were wanted to an `Evaluation`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfrecs import checks
from tfrecs.data.interactions import Interactions
from tfrecs.evaluation.metrics import list_metrics, ranks_after_ties
from tfrecs.ranking.batches import Lists


class NothingToEvaluate(ValueError):
    pass


class Evaluation(dict[str, float]):
    """Metrics and counts by name, such as `ndcg@10` and `unknown_users`.

    Attributes:
        per_user: The ranking metrics of each user, or of each cart, by raw user id.
        per_pair: Each held-out pair with its rank, which is infinite for a miss.
    """

    per_user = pd.DataFrame()
    per_pair = pd.DataFrame()


def finished(
    result: Evaluation, test: Interactions, held: pd.DataFrame, counts: dict[str, int]
) -> Evaluation:
    if not result:
        raise NothingToEvaluate(
            "No test row is left to evaluate: each is a training pair or belongs to a "
            "skipped user. Evaluate on rows that the model was not built with."
        )
    if len(held):
        result.per_user.index = test.users[result.per_user.index].rename("user")
        pairs = {"user": test.users[held["person"]], "item": test.items[held["code"]]}
        result.per_pair = pd.DataFrame({**pairs, "rank": held["rank"]})
    result |= {"users": result.per_user.index.nunique(), **counts}
    return result


def list_lengths(held: pd.DataFrame, cutoffs: list[int]) -> np.ndarray:
    """With k others beside the held-out items, every tie at the cut-off is in sight."""
    return min(max(cutoffs), checks.MAX_ROWS) + np.bincount(held["list"])


def score_lists(
    result: Evaluation, top: Lists, held: pd.DataFrame, cutoffs: list[int], width: int
) -> None:
    lists = held["list"].to_numpy()
    found = pd.Index(top.queries * width + top.items)
    places = found.get_indexer(
        np.where(held["item"] < 0, -1, lists * width + held["item"])
    )
    hit = np.zeros(len(found) + 1, bool)
    hit[places] = True
    ranks = ranks_after_ties(top.queries, top.values, hit[:-1])
    ranks = np.append(ranks, np.inf)[places]
    held["rank"] = np.where(ranks <= max(cutoffs), ranks, np.inf)
    tables = [list_metrics(lists, ranks, np.bincount(lists), k) for k in cutoffs]
    kinds = {kind: held[kind] for kind in ("repeated", "cold") if kind in held}
    kinds |= {"new": ~held["repeated"]} if "repeated" in held else {}
    for kind, part in kinds.items():
        wanted = np.bincount(lists[part], minlength=lists.max() + 1)
        for k in cutoffs if part.any() else ():
            table = list_metrics(lists[part], ranks[part], np.maximum(wanted, 1), k)
            table = table.loc[wanted > 0, [f"ndcg@{k}", f"recall@{k}"]]
            tables.append(table.add_prefix(f"{kind}_"))
    people = held.groupby("list")["person"].first().to_numpy()
    result.per_user = pd.concat(tables, axis=1).set_axis(people)
    _summarise(result, top.items, top.ranks, cutoffs, width)


def rank_listed(
    result: Evaluation,
    ranker: Any,
    held: pd.DataFrame,
    others: pd.DataFrame,
    cutoffs: list[int],
) -> None:
    count = len(held)
    lists = np.append(np.arange(count), others["list"])
    items = np.append(held["item"], others["item"]).astype(np.int32)
    logits = ranker.logits(held["user"].to_numpy()[lists], items)
    ranks = ranks_after_ties(lists, logits, np.arange(len(lists)) < count)
    held["rank"] = own = np.where(held["item"] < 0, np.inf, ranks[:count])
    tables = [list_metrics(lists[:count], own, np.ones(count, int), k) for k in cutoffs]
    result.per_user = pd.concat(tables, axis=1).groupby(held["person"]).mean()
    _summarise(
        result,
        items[items >= 0],
        ranks[items >= 0],
        cutoffs,
        len(ranker.corpus.item_ids),
    )


def _summarise(
    result: Evaluation,
    items: np.ndarray,
    ranks: np.ndarray,
    cutoffs: list[int],
    catalogue: int,
) -> None:
    result |= result.per_user.mean().to_dict()
    for k in cutoffs:
        result[f"coverage@{k}"] = len(np.unique(items[ranks <= k])) / catalogue
