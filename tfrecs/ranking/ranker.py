"""The one ranker behind `recommend`, `evaluate` and the exported signatures."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.data.histories import Histories
from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.pipelines.sparse import (
    Entries,
    SparseRows,
    distinct_cells,
    usual_rating,
    variable,
)
from tfrecs.ranking.attribute_filter import AttributeFilter, Cells
from tfrecs.ranking.exact import ExactSearch, Search, made_once
from tfrecs.ranking.indexed import IndexedSearch
from tfrecs.ranking.logits import FrozenModel
from tfrecs.ranking.top import BANNED, Top, best


class Request(NamedTuple):
    """A batch of B rows. What is None costs nothing, and is not in the graph.

    Attributes:
        k: [B].
        users: [B], with -1 for nobody.
        history: Fresh events, which follow the stored ones.
        cart, like: The items in the cart, and those to be like. Neither is offered.
        deny: What is not offered either.
        allowed: Marks what may be, as [B or 1, items or 1].
        exclude_seen: For all rows, or [B].
    """

    k: tf.Tensor
    users: tf.Tensor | None = None
    history: Entries | None = None
    cart: Entries | None = None
    like: Entries | None = None
    deny: Cells | None = None
    allowed: tf.Tensor | None = None
    exclude_seen: Any = None


class Ranker:
    """TensorFlow functions of row numbers, where -1 is unknown or padding.

    None of them fails on any value, and each row of a batch is answered on its own.
    """

    def __init__(self, branches: Sequence[Branch], head: Head) -> None:
        self.corpus, self.frozen = head.sources.corpus, FrozenModel(branches, head)
        self.repeats, self.exact = self.frozen.repeats, ExactSearch(self.frozen)

    @property
    def index(self) -> IndexedSearch | None:
        return self._index if IndexedSearch.suits(self.exact) else None

    @made_once
    def _index(self) -> IndexedSearch:
        ranker = weakref.proxy(
            self
        )  # So that the tables go as soon as the ranker does.

        def alike(k: tf.Tensor, items: tf.Tensor) -> Search:
            like = ranker.unordered(tf.range(len(k)), items, len(k))
            return ranker._prepared(Request(k, like=like))

        return IndexedSearch(
            self.exact, lambda *row: ranker._prepared(Request(*row)), alike
        )

    @made_once
    def attribute_filter(self) -> AttributeFilter:
        return AttributeFilter(self.corpus)

    def fresh(self, rows: tf.Tensor, items: tf.Tensor, count: tf.Tensor) -> Entries:
        """Lists of items, oldest first, as events. They have no times, so a model that
        reads baskets gets them in baskets of the usual size."""
        frozen, ones = self.frozen, tf.ones(tf.shape(rows))
        usual = usual_rating(self.corpus.histories) if frozen.entries == "rating" else 1
        events = Entries(rows, items, rows, usual * ones).renumbered(count)
        size = self.corpus.timeline.basket_size if frozen.reads_events else 1
        return events._replace(ages=events.ages // size)

    def unordered(self, rows: tf.Tensor, items: tf.Tensor, count: tf.Tensor) -> Entries:
        """Lists as sets, so that the order in which a cart was filled cannot matter."""
        rows, items = distinct_cells(rows, items)
        return self.fresh(rows, items, count)._replace(ages=0 * rows)

    def answer(self, request: Request) -> Top:
        """The best items. A row that only names items to be like gets their cosines."""
        return (self.index or self.exact).top(self._prepared(request))

    def _prepared(self, request: Request) -> Search:
        k, users, history, cart, like, deny, allowed, unseen = request
        count, query, directions = tf.size(k), None, None
        unseen = not self.repeats if unseen is None else unseen
        banned = [(k[:0], k[:0]), *(each[:2] for each in (cart, like, deny) if each)]
        banned += [] if users is None else self._seen(users, unseen)
        if history is not None:
            dropped = tf.gather(tf.broadcast_to(unseen, [count]), history.rows)
            banned.append(history.where(dropped)[:2])
            query = self.frozen.asked(count, history, cart, users)
        elif users is not None:
            query = self.frozen.users(users)
        liked = tf.zeros([count], tf.bool) if like is None else like.lengths(count) > 0
        if like is not None and self.frozen.branches:
            directions = self.exact.likeness.direction(like, count)
        rows, items = (tf.concat(side, 0) for side in zip(*banned, strict=True))
        return Search(k, query, liked, directions, (rows, items), allowed)

    def _seen(self, users: tf.Tensor, exclude_seen: Any) -> list[Cells]:
        """What stored users must not get. Where people come back for the same items,
        that is still what they rated and did not like."""
        corpus = self.corpus

        def cells(name: str, matrix: Callable[[], Histories], wanted: Any) -> Cells:
            def make() -> SparseRows:
                rows = matrix()  # Row 0 is nobody's.
                starts = np.append(np.int32(0), rows.starts)
                return SparseRows(variable(starts), variable(rows.columns))

            asked = tf.where(wanted, users + 1, 0)
            return self.frozen.sources.cached(name, make).entries(asked)[:2]

        banned = []
        if exclude_seen is not False:
            banned.append(cells("seen", lambda: corpus.seen, exclude_seen))
        if self.repeats and corpus.seen is not corpus.histories:
            banned.append(
                cells("disliked", lambda: corpus.seen.without(corpus.histories), True)
            )
        return banned

    def rank(self, users: tf.Tensor, candidates: tf.Tensor) -> Top:
        """Each user's distinct, known candidates [B, n], best first."""
        # Sorting brings repeats together and breaks ties as the catalogue does.
        padded = tf.pad(candidates, [[0, 0], [1, 1]], constant_values=-1)
        ordered = -tf.math.top_k(-padded, tf.shape(padded)[1]).values
        items, fresh = ordered[:, 1:], ordered[:, 1:] != ordered[:, :-1]
        query = self.frozen.users(users)
        logits = tf.where(fresh, self.frozen.listed(query, items), BANNED)
        every = tf.fill(tf.shape(users), tf.shape(candidates)[1])
        return best(logits, every, query.known, items)

    def pairs(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """The logit of each pair, [B]."""
        distinct, owners = tf.unique(users)
        query = self.frozen.users(distinct)
        return self.frozen.listed(query, items[:, None], owners)[:, 0]
