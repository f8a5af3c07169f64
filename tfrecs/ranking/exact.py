"""The search that reads every item's vector."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.ranking.attribute_filter import Cells
from tfrecs.ranking.likeness import WEIGHT, Likeness
from tfrecs.ranking.logits import FrozenModel, Query
from tfrecs.ranking.retrieval import EXACT_LIMIT, Retrieval
from tfrecs.ranking.top import BANNED, Top, best, without

_CELLS_AT_ONCE, _FEWEST_ROWS, _MOST_ROWS = 1 << 22, 16, 512


class Search(NamedTuple):
    """A request, ready to be scored. `liked` marks the rows that have a direction."""

    k: tf.Tensor
    query: Query | None
    liked: tf.Tensor
    directions: tf.Tensor | None
    banned: Cells
    allowed: tf.Tensor | None

    @property
    def personal(self) -> tf.Tensor:
        return tf.zeros_like(self.liked) if self.query is None else self.query.known


def made_once(make: Callable[[Any], Any]) -> Any:
    """A cached property that is made eagerly, also while a function is being traced."""

    def eagerly(self: Any) -> Any:
        with tf.init_scope():
            return make(self)

    return cached_property(eagerly)


class ExactSearch:
    """It can be asked for `rows_at_once` rows in bounded memory."""

    def __init__(self, frozen: FrozenModel) -> None:
        self.frozen = frozen
        self.rows_at_once = int(
            np.clip(_CELLS_AT_ONCE // frozen.size, _FEWEST_ROWS, _MOST_ROWS)
        )

    @made_once
    def likeness(self) -> Likeness:
        return Likeness(self.frozen)

    @made_once
    def retrieval(self) -> Retrieval | None:
        """A first pass, if the full score is too costly for the catalogue."""
        if self.frozen.scorer.bilinear or self.frozen.size <= EXACT_LIMIT:
            return None
        return Retrieval(self.frozen, self.frozen.sources.corpus.histories)

    def _top(self, search: Search, values: tf.Tensor, items: Any = None) -> Top:
        alike = search.liked & ~search.personal & (search.directions is not None)
        top = best(values, search.k, search.personal | search.liked, items)
        return top._replace(cosines=alike)

    def _with_likeness(
        self, search: Search, logits: tf.Tensor, cosines: Callable[[], tf.Tensor]
    ) -> tf.Tensor:
        if search.directions is None:
            return logits

        def blended() -> tf.Tensor:
            found = cosines()
            both = logits + WEIGHT * (found - 1)
            found = tf.where(search.personal[:, None], both, found)
            return tf.where(search.liked[:, None], found, logits)

        return tf.cond(tf.reduce_any(search.liked), blended, lambda: logits)

    def listed(self, search: Search, items: tf.Tensor, added: Any = None) -> Top:
        """The best of each row's own items, [B, n], with any logits `added` to them."""
        query, safe = search.query, tf.maximum(items, 0)
        logits = self.frozen.listed(query, safe)
        logits = logits if added is None else logits + added
        values = self._with_likeness(
            search, logits, lambda: self.likeness.listed(search.directions, safe)
        )
        return self._top(search, tf.where(items < 0, BANNED, values), items)

    def top(self, search: Search) -> Top:
        frozen, query, k, allowed = self.frozen, search.query, search.k, search.allowed
        stage = None if query is None else self.retrieval
        logits = tf.broadcast_to(frozen.popularity, [tf.size(k), frozen.size])
        if query is not None:
            logits = stage.logits(query) if stage else frozen.catalogue(query)
        logits = self._with_likeness(
            search, logits, lambda: self.likeness.catalogue(search.directions)
        )
        if allowed is not None:
            logits = tf.where(allowed, logits, BANNED)
        logits = without(tf.ensure_shape(logits, [None, frozen.size]), *search.banned)
        if stage is None:
            return self._top(search, logits)
        # A longer list gets more candidates, and a short allow list all its items.
        wanted = tf.maximum(stage.candidates, 4 * tf.minimum(k, frozen.size))
        if allowed is not None:
            counts = tf.reduce_sum(tf.cast(allowed, tf.int32), 1)
            wanted = tf.maximum(wanted, tf.where(counts <= EXACT_LIMIT, counts, 0))
        found = best(logits, wanted, search.personal)
        real = tf.range(tf.shape(found.items)[1]) < found.count[:, None]
        return self.listed(search, tf.where(real, found.items, -1))
