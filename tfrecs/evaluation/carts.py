"""The cart protocol: a few items of a basket are given, and the rest is wanted."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfrecs.data.histories import Histories, number_baskets, row_starts
from tfrecs.data.ids import UNKNOWN
from tfrecs.data.interactions import Interactions
from tfrecs.ranking.requests import Requests


def cart_requests(
    corpus: Any, test: Interactions, given: int, seed: int
) -> tuple[Requests, pd.DataFrame]:
    """A stranger's cart for each basket of more than `given` items, and what is wanted:
    columns list, person (a row of `test.users`) and code (a row of `test.items`)."""
    rows = np.flatnonzero(test._positive)
    times = test._column("time", "cart=")[rows]
    order, numbers = number_baskets(test._users[rows], len(test.users), times)
    owners = np.zeros(len(numbers), np.int32)
    owners[numbers] = test._users[rows[order]]
    shape = numbers.max(initial=-1) + 1, len(test.items)
    baskets = Histories.from_rows(numbers, test._items[rows[order]], shape, numbers)
    large = baskets.lengths > given
    if not large.any():
        raise ValueError(
            f"No test basket has more than {given} items. Pass a smaller cart=. A basket "
            "is a user's rows with equal times."
        )
    baskets = baskets.reshuffled(seed)
    baskets = baskets.select(np.repeat(large, baskets.lengths))
    in_cart, basket = baskets.latest(given), baskets.rows()
    lists, count = (np.cumsum(large) - 1)[basket], int(large.sum())
    wanted = {"list": lists, "person": owners[basket], "code": baskets.columns}
    items = corpus.item_ids.rows(test.items)[baskets.columns]

    def matrix(marked: np.ndarray) -> Histories:
        ones = np.ones(marked.sum(), np.float32)
        starts = row_starts(lists[marked], count)
        return Histories(starts, items[marked], len(corpus.item_ids), ones)

    nobody, nothing = np.full(count, UNKNOWN, np.int32), matrix(np.zeros_like(in_cart))
    requests = Requests(nobody, nothing, matrix(in_cart & (items != UNKNOWN)))
    return requests, pd.DataFrame(wanted)[~in_cart].reset_index(drop=True)
