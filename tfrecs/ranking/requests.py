"""Fresh events and carts, in the forms that `recommend` takes, as rows of items."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrecs.data.corpus import Corpus
from tfrecs.data.histories import Histories, number_baskets, row_starts
from tfrecs.data.ids import UNKNOWN, Ids, as_index, joined
from tfrecs.data.interactions import Interactions


class Requests(NamedTuple):
    """For each query a user's row or -1, fresh events, a cart, and items to be like.

    A row of `history` may repeat an item. Its `baskets` are None if it has no times.
    """

    users: np.ndarray
    history: Histories
    cart: Histories
    like: Histories | None = None


class _Given(NamedTuple):
    """Raw items end to end, in so many `lists`; None for one list that is for all."""

    owners: np.ndarray
    items: pd.Index
    lists: int | None = None
    keys: pd.Index | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None


def _given(lists: Any) -> _Given:
    if isinstance(lists, pd.DataFrame):
        lists = Interactions(lists)
    if isinstance(lists, Interactions):
        kept = lists._positive
        times, weights = (
            lists._extras[role][kept] if role in lists._extras else None
            for role in ("time", "weight")
        )
        items = lists.items[lists._items[kept]]
        return _Given(
            lists._users[kept], items, len(lists.users), lists.users, times, weights
        )
    keys = as_index(list(lists)) if isinstance(lists, Mapping) else None
    if pd.api.types.is_list_like(lists) and not hasattr(lists, "numpy"):
        lists = list(lists if keys is None else lists.values())
        if keys is not None or any(map(_is_list, lists)):
            lists = [list(each) if _is_list(each) else [each] for each in lists]
            owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
            return _Given(owners, as_index(list(chain(*lists))), len(lists), keys)
    items = as_index([] if lists is None else lists)
    return _Given(np.zeros(len(items), int), items)


def _is_list(value: Any) -> bool:
    return bool(pd.api.types.is_list_like(value))


def read_requests(
    corpus: Corpus, users: Any, history: Any, basket: Any, like: Any = None
) -> tuple[pd.Index, Requests, pd.Index]:
    """The label of each query, the requests, and the items that are unknown."""
    given = {"history": _given(history), "basket": _given(basket)}
    given |= {} if like is None else {"like": _given(like)}
    named = None if users is None else as_index(users)
    if named is None and (
        keys := [g.keys for g in given.values() if g.keys is not None]
    ):
        named = Ids.factorize(joined(keys))[1].values
    counts = [each.lists for each in given.values() if each.lists is not None]
    if named is None:
        labels = pd.RangeIndex(counts[0]) if counts else pd.Index([None], dtype=object)
        rows = np.full(len(labels), UNKNOWN, np.int32)
    else:
        labels, rows = named, corpus.user_ids.rows(named)
    lists, unknown = [], []
    for name, each in given.items():
        if each.keys is None and each.lists not in (None, len(labels)):
            raise ValueError(
                f"{name}= has {each.lists} lists for {len(labels)} queries. Pass one list "
                "for all, one for each, or a dict by user."
            )
        items = corpus.item_ids.rows(each.items)
        unknown.append(each.items[items == UNKNOWN].astype(object))
        lists.append(_for_queries(corpus, each, items, labels))
    return labels, Requests(rows, *lists), unknown[0].append(unknown[1:])


def _for_queries(
    corpus: Corpus, given: _Given, items: np.ndarray, labels: pd.Index
) -> Histories:
    """Each query's own list, without the unknown items."""
    count = 1 if given.lists is None else given.lists
    order, baskets = np.flatnonzero(items != UNKNOWN), None
    if given.times is None:
        order = order[np.argsort(given.owners[order], kind="stable")]
    else:
        order = order[np.argsort(items[order], kind="stable")]
        by_time, baskets = number_baskets(
            given.owners[order], count, given.times[order]
        )
        order = order[by_time]
    weights = np.ones(len(order), np.float32)
    if given.weights is not None:
        weights = corpus.events.relative(given.weights[order])
    # One more list, an empty one, is for the users that a dict leaves out.
    starts = row_starts(given.owners[order], count + 1)
    lists = Histories(
        starts, items[order], len(corpus.item_ids), weights, baskets=baskets
    )
    if given.keys is not None:
        chosen = Ids(given.keys).rows(labels) % (count + 1)
    else:
        chosen = np.arange(len(labels)) * (given.lists is not None)
    lengths = lists.lengths[chosen]
    ends = np.cumsum(lengths)
    at = np.arange(lengths.sum()) + np.repeat(starts[chosen] - ends + lengths, lengths)
    return replace(lists.select(at), starts=np.append(0, ends).astype(np.int32))
