"""Lists from any other system, made to answer as a model's ranker does."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tfrecs.data.corpus import Corpus
from tfrecs.data.histories import row_starts
from tfrecs.data.ids import UNKNOWN, Ids
from tfrecs.evaluation.metrics import require_numbers
from tfrecs.io import roles, values
from tfrecs.ranking.batches import Lists


class OutsideLists:
    """A frame of user, item and either a rank, where lower is better, or a score.

    Attributes:
        item_ids: The corpus's items, then those that only the lists have.
        repeats: Whether a list offers something that its user has had.
    """

    def __init__(self, frame: pd.DataFrame, corpus: Corpus | None) -> None:
        found = roles.find_roles(frame, {"user": None, "item": None})
        (users, self._user_ids), (items, ids) = (
            Ids.factorize(frame.iloc[:, found[side]]) for side in roles.IDS
        )
        self.item_ids = ids if corpus is None else corpus.item_ids.extended(ids)
        rows = pd.DataFrame({"user": users, "item": items, "value": _values(frame)})
        rows = rows[(users != UNKNOWN) & (items != UNKNOWN)]
        rows = rows.assign(
            item=self.item_ids.rows(ids.values)[rows["item"]], seen=False
        )
        rows = rows.sort_values(
            ["user", "value"], ascending=[True, False], kind="stable"
        )
        self._rows = rows = rows.drop_duplicates(["user", "item"]).reset_index(
            drop=True
        )
        if corpus is not None:
            owners = corpus.user_ids.rows(self._user_ids.values)[rows["user"]]
            rows["seen"] = corpus.seen.contains(owners, rows["item"].to_numpy())
        self.repeats = bool(rows["seen"].any())

    def of(self, users: pd.Index, exclude_seen: bool) -> Lists:
        """The lists of these raw ids; a user who has none gets an empty one."""
        rows = self._rows[~self._rows["seen"]] if exclude_seen else self._rows
        queries = Ids(users).rows(self._user_ids.values)[rows["user"]]
        order = np.flatnonzero(queries != UNKNOWN)
        order = order[np.argsort(queries[order], kind="stable")]
        queries = queries[order].astype(np.int64)
        ranks = np.arange(len(order)) - row_starts(queries, len(users))[queries] + 1
        items, scores = (rows[name].to_numpy()[order] for name in ("item", "value"))
        return Lists(queries, items, scores, ranks)


def _values(frame: pd.DataFrame) -> np.ndarray:
    """Higher is better."""
    for pattern, sign in (("rank|position", -1), ("score|prediction", 1)):
        for at in roles.named(list(frame.columns), [pattern]):
            return require_numbers(
                sign * values.numbers(frame.iloc[:, at]).astype(float)
            )
    roles.ask(
        frame, "The lists have no order.", "a frame with a rank or a score column"
    )
