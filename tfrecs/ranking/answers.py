"""Raw ids in and frames out, around the ranker."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.graph import Side
from tfrecs.data.ids import UNKNOWN, as_index
from tfrecs.layers.matching import Repeats
from tfrecs.ranking import explain
from tfrecs.ranking.batches import BatchRanker, Lists
from tfrecs.ranking.filters import Filters
from tfrecs.ranking.requests import read_requests


class Answers:
    """One call's answer. Unknown ids never raise; they give one warning at the end."""

    def __init__(self, ranker: BatchRanker, titles: bool = False) -> None:
        self._ranker, self._corpus, self._titles = ranker, ranker.corpus, titles
        table = self._corpus.tables.get("item")
        if titles and (table is None or table.titles is None):
            raise ValueError(
                "The model has no titles. Give it an item table with a column of them, "
                "as items= or through set_items."
            )
        self._unknown: list[str] = []

    def _rows(self, side: Side, ids: pd.Index, consequence: str) -> np.ndarray:
        rows = self._corpus.ids(side).rows(ids)
        if len(missing := ids[rows == UNKNOWN].unique()):
            self._unknown.append(
                f"{len(missing):,} unknown {side}(s), such as {missing[0]!r}, {consequence}."
            )
        return rows

    def _warn(self) -> None:
        if self._unknown:
            warnings.warn(" ".join(self._unknown), stacklevel=4)

    def _frame(self, name: str, asked: pd.Index, lists: Lists) -> pd.DataFrame:
        items = self._corpus.item_ids.values.take(lists.items)
        columns = {name: asked.take(lists.queries), "item": items}
        frame = pd.DataFrame({**columns, "score": lists.scores, "rank": lists.ranks})
        return self._titled(frame, lists.items)

    def _titled(self, frame: pd.DataFrame, items: np.ndarray) -> pd.DataFrame:
        if self._titles:
            titles = np.where(items >= 0, self._corpus.titles[items], "")
            frame["title"] = pd.array(titles, "string")
        return frame

    def recommendations(self, users: pd.Index, lists: Lists) -> pd.DataFrame:
        return self._frame("user", users, lists)

    def score(self, users: Any, items: Any) -> np.ndarray:
        users, items = as_index(users), as_index(items)
        if len(users) != len(items) and 1 not in (len(users), len(items)):
            raise ValueError(
                f"score takes pairs, but got {len(users)} users and {len(items)} items. "
                "Pass as many of each, or a single one."
            )
        rows = np.broadcast_arrays(
            self._rows("user", users, "got popularity"),
            self._rows("item", items, "got the score 0"),
        )
        self._warn()
        return scipy.special.expit(self._ranker.logits(*rows))

    def _allowed(self, filters: Filters) -> np.ndarray | None:
        if not any(each is not None for each in filters):
            return None
        allowed = filters.mask(self._ranker.ranker)
        if filters.allow is not None:
            self._rows("item", as_index(filters.allow), "cannot be ranked")
        return allowed

    def recommend(
        self,
        users: Any,
        k: int,
        lists: tuple[Any, Any, Any] = (None, None, None),
        filters: Filters = Filters(),  # noqa: B008
        exclude_seen: bool | None = None,
    ) -> pd.DataFrame:
        """`lists` has the history, the basket and the items to be like."""
        k, plain = checks.positive_int("k", k), all(each is None for each in lists)
        if users is None and plain:
            raise ValueError("Pass either users or history= or basket=, or several.")
        allowed = self._allowed(filters)
        if plain:
            asked = as_index(users)
            rows = self._rows("user", asked, "got popular items")
            self._warn()
            return self.recommendations(
                asked, self._ranker.for_users(rows, k, allowed, exclude_seen)
            )
        asked, requests, unknown = read_requests(self._corpus, users, *lists)
        if users is not None:
            self._rows("user", asked, "have no stored history")
        self._rows("item", unknown, "were skipped")
        self._warn()
        frame = self.recommendations(
            asked, self._ranker.for_requests(requests, k, allowed, exclude_seen)
        )
        frame.attrs["unknown_items"] = len(unknown)
        return frame

    def similar_items(self, items: Any, k: int, filters: Filters) -> pd.DataFrame:
        asked, allowed = as_index(items), self._allowed(filters)
        rows = self._rows("item", asked, "got popular items")
        lists = self._ranker.similar(rows, checks.positive_int("k", k), allowed)
        self._warn()
        return self._frame("query", asked, lists)

    def explain(self, user: Any, item: Any, k: int | None) -> pd.DataFrame:
        (user_row,) = self._rows("user", as_index([user]), "has no history")
        (item_row,) = self._rows("item", as_index([item]), "has no score")
        self._warn()
        ranker = self._ranker.ranker
        graphs = [branch.graph is not None for branch in ranker.frozen.branches]
        method = explain.by_neighbours if graphs == [True] else explain.by_history
        frame = method(ranker, user_row, item_row)
        if ranker.frozen.reads_events:
            frame = explain.with_terms(ranker, user_row, item_row, frame)
        frame = frame.sort_values(
            "contribution", ascending=False, kind="stable", ignore_index=True
        )
        named = (
            frame["item"]
            if "item" in frame
            else frame["user_side"].where(frame["user_side_kind"] == "item")
        )
        frame = self._titled(frame, self._corpus.item_ids.rows(named))
        return frame if k is None else frame.head(checks.positive_int("k", k))

    def vectors(self, side: Side) -> pd.DataFrame:
        frozen, ids = self._ranker.ranker.frozen, self._corpus.ids(side).values
        if not frozen.scorer.bilinear:
            raise ValueError(
                "This model's score is not an inner product, as it has an MLP or attention "
                "over pairs, so no vectors order items as it does. Use MF, GMF, DMF, "
                'CFNetRL, or NI or KNI with attention="mean", and rerank with this one.'
            )
        if frozen.head.active(Repeats):
            raise ValueError(
                "This model's score is not an inner product, as it adds a term for what "
                "each user has bought before. With repeats=False it has vectors."
            )
        new = self._corpus.newcomers("user")  # Their bias is what sells now.
        if side == "user":
            rows = tf.range(len(ids))
            parts = [branch.share * branch.users(rows) for branch in frozen.branches]
            parts = [part * np.where(new, frozen.trust, 1)[:, None] for part in parts]
            biases = [new, ~new]
        else:
            parts = [branch.items() for branch in frozen.branches]
            biases = [frozen.popularity.numpy(), frozen.bias.numpy()]
        columns = np.column_stack([*parts, *biases[int(not new.any()) :]])
        return pd.DataFrame(columns.astype(np.float32), ids.rename(side))
