"""Reads users' baskets inside a TensorFlow graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfrecs.data.timeline import Timeline
from tfrecs.pipelines.sparse import Entries, Sources, stretches


class Evidence(NamedTuple):
    """What is known of a batch of queries.

    Attributes:
        history: Their earlier items, with repeats. An age counts baskets.
        cart: The distinct items in their carts.
        count: How many queries there are.
    """

    history: Entries
    cart: Entries
    count: tf.Tensor


class TimelineRows:
    """A `Timeline` as tensors or as variables."""

    def __init__(self, timeline: Timeline, store: Callable[..., Any]) -> None:
        baskets = timeline.baskets
        self.starts, self.basket_starts = store(timeline.starts), store(baskets.starts)
        self.items, self.weights = store(baskets.columns), store(baskets.counts)
        self._baskets = store(baskets.rows())

    @classmethod
    def of(cls, sources: Sources) -> TimelineRows:
        return sources.cached(
            "timeline", lambda: cls(sources.corpus.timeline, sources.keep)
        )

    def between(
        self, first: tf.Tensor, end: tf.Tensor, most: int | None = None
    ) -> Entries:
        """The entries of baskets `first` up to `end`, [n] each, or the latest `most`."""
        low, high = (tf.gather(self.basket_starts, each) for each in (first, end))
        low = low if most is None else tf.maximum(low, high - most)
        rows, places = stretches(high - low)
        at = tf.gather(low, rows) + places
        ages = tf.gather(end, rows) - 1 - tf.gather(self._baskets, at)
        return Entries(
            rows, tf.gather(self.items, at), ages, tf.gather(self.weights, at)
        )

    def past(self, users: tf.Tensor, most: int | None = None) -> Entries:
        """All that each user did; nothing for the row -1."""
        end = tf.gather(self.starts, users + 1)
        return self.between(tf.gather(self.starts, tf.maximum(users, 0)), end, most)
