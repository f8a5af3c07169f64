"""Histories packed end to end, with every basket a target."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from tfrecs.pipelines.block_stream import ItemSampler
from tfrecs.pipelines.sampler import Sampler, subseed
from tfrecs.pipelines.sparse import (
    Entries,
    Sources,
    on_host,
    position_in,
    scaled,
    stretches,
)
from tfrecs.pipelines.timeline import Evidence, TimelineRows

# How far back a query reads single entries, which bounds what a heavy user costs.
LOOKBACK_BASKETS, LOOKBACK_ENTRIES = 128, 2048
_EARLIER_SAMPLE = 64
_LARGEST_CART, _CARTS_WITH_HISTORY = 6, 0.3


@dataclass(frozen=True)
class VisitShape:
    """How histories are packed.

    Attributes:
        visits: The baskets that are predicted in a step.
        window: The baskets in a row.
        items: The sampled items that a step's queries share.
        ahead: The weight of the basket after the next as a further target.
    """

    visits: int = 2048
    window: int = 32
    items: int = 1024
    ahead: float = 0.0


class Windows(NamedTuple):
    """Rows of slots, each with one basket, oldest first.

    Attributes:
        segments: Equal for a row's slots of one user, and -1 if empty, [rows, slots].
        baskets: The entries, whose `rows` number the slots across all rows.
        earlier: For each row, a sample of what its first user had before it. The values
            add up to the number of such entries.
    """

    segments: tf.Tensor
    baskets: Entries
    earlier: Entries


class Visits(NamedTuple):
    """N queries for a next basket and, with carts, N more for the rest of that basket.

    Attributes:
        users: The user of each visit, [N].
        windows: The basket before each visit.
        evidence: The carts and, if asked for, the history of each query.
        remembers: Whether a cart's query may read the history, [N] or [0].
        targets: What each query should find. The values are weights in the loss.
        baskets: The basket that each query predicts, [queries].
        items, item_weights: The shared items, and how many each stands for, [C].
        seen: Marks the shared items that a query's user has had, [queries, C], unless
            they may come again.
    """

    users: tf.Tensor
    windows: Windows
    evidence: Evidence
    remembers: tf.Tensor
    targets: Entries
    baskets: tf.Tensor
    items: tf.Tensor
    item_weights: tf.Tensor
    seen: tuple[tf.Tensor, ...]


class VisitSampler(Sampler):
    """Cuts the ring of all baskets into rows, from a new offset in each epoch.

    Args:
        repeats: Whether a user's earlier items may come again.
        carts, histories: Whether to make cart queries, and to list queries' histories.
    """

    def __init__(
        self,
        sources: Sources,
        shape: VisitShape,
        *,
        repeats: bool,
        carts: bool,
        histories: bool,
    ) -> None:
        timeline = sources.corpus.timeline
        rows = math.ceil(len(timeline) / shape.window)
        super().__init__(rows, math.ceil(shape.visits / shape.window))
        self._shape, self._total = shape, len(timeline)
        self._repeats, self._carts, self._histories = repeats, carts, histories
        self._timeline, self._owners = (
            TimelineRows.of(sources),
            on_host(timeline.owners),
        )
        counts = timeline.baskets.column_lengths
        self._items = ItemSampler(counts, shape.items, untouched=False, power=0.75)

    def placed(self, slots: tf.Tensor, epoch_seed: tf.Tensor) -> tf.Tensor:
        """Each row's first basket."""
        window = self._shape.window
        offset = tf.random.stateless_uniform([], epoch_seed, 0, window, tf.int64)
        return tf.cast(slots * window + offset, tf.int32)

    def batch(self, slots: tf.Tensor, live: tf.Tensor, seed: tf.Tensor) -> Visits:
        timeline, window = self._timeline, self._shape.window
        count = self.size * window
        baskets = tf.reshape(slots[:, None] + tf.range(window), [count]) % self._total
        users = tf.gather(self._owners, baskets)
        firsts = tf.gather(timeline.starts, users)
        returning = baskets > firsts
        fresh = tf.reshape(~returning, [self.size, window])
        segments = tf.cumsum(tf.cast(fresh, tf.int32), 1)
        windows = Windows(
            tf.where(fresh, -1, segments),
            timeline.between(tf.maximum(baskets - 1, firsts), baskets),
            self._earlier(firsts[::window], baskets[::window], subseed(seed, 0)),
        )
        own = timeline.between(baskets, baskets + 1)
        own = own.where(tf.gather(live, own.rows // window))
        targets = _weighted(own.where(tf.gather(returning, own.rows)), count)
        if self._shape.ahead:
            targets = targets.then(self._ahead(users, baskets, targets))
        items, item_weights = self._items.draw(subseed(seed, 1))
        seen = [] if self._repeats else [self._seen(firsts, baskets, items)]
        cart, remembers = own.nothing(), tf.zeros([0], tf.bool)
        since = tf.maximum(firsts, baskets - LOOKBACK_BASKETS)
        if self._carts:
            cart, rest = self._split(own, count, subseed(seed, 2))
            targets = targets.then(_weighted(rest, 2 * count))
            draws = tf.random.stateless_uniform([count], subseed(seed, 3))
            remembers = returning & (draws < _CARTS_WITH_HISTORY)
            since = tf.concat([since, tf.where(remembers, since, baskets)], 0)
            baskets = tf.tile(baskets, [2])
            seen = [tf.concat([each, each & remembers[:, None]], 0) for each in seen]
        history = own.nothing()
        if self._histories:
            history = timeline.between(since, baskets, LOOKBACK_ENTRIES)
        return Visits(
            users,
            windows,
            Evidence(history, cart, tf.size(baskets)),
            remembers,
            targets,
            baskets,
            items,
            item_weights,
            tuple(seen),
        )

    def _earlier(self, firsts: Any, baskets: Any, seed: tf.Tensor) -> Entries:
        """A random entry from each of equal stretches, or all where they are few."""
        timeline = self._timeline
        low = tf.gather(timeline.basket_starts, firsts)
        lengths = (
            tf.gather(timeline.basket_starts, tf.maximum(baskets - 1, firsts)) - low
        )
        taken = tf.minimum(lengths, _EARLIER_SAMPLE)
        rows, places = stretches(taken)
        lengths, taken = tf.gather(lengths, rows), tf.gather(taken, rows)
        jitter = tf.random.stateless_uniform(tf.shape(rows), seed, dtype=tf.float64)
        fractions = (tf.cast(places, tf.float64) + jitter) / tf.cast(taken, tf.float64)
        at = tf.gather(low, rows) + scaled(fractions, lengths)
        stands_for = tf.cast(lengths / taken, tf.float32)
        return Entries(rows, tf.gather(timeline.items, at), 0 * rows, stands_for)

    def _ahead(self, users: Any, baskets: Any, targets: Entries) -> Entries:
        ends = tf.gather(self._timeline.starts, users + 1)
        asked = targets.lengths(tf.size(users)) > 0
        last = tf.where(asked, tf.minimum(baskets + 2, ends), baskets + 1)
        later = _weighted(self._timeline.between(baskets + 1, last), tf.size(users))
        return later._replace(values=self._shape.ahead * later.values)

    def _seen(self, firsts: Any, baskets: Any, items: tf.Tensor) -> tf.Tensor:
        """Each user's history is read once, however many of the visits are theirs."""
        row_of = tf.range(tf.size(firsts)) // self._shape.window
        _, places = tf.unique(
            tf.cast(firsts, tf.int64) * self.size + tf.cast(row_of, tf.int64)
        )
        count = tf.reduce_max(places) + 1
        first, end = (
            tf.math.unsorted_segment_max(each, places, count)
            for each in (firsts, baskets)
        )
        past = self._timeline.between(first, end, LOOKBACK_ENTRIES)
        columns, found = position_in(items, past.columns)
        past = past._replace(columns=columns).where(found)
        width = self._items.size
        oldest = tf.math.unsorted_segment_max(
            past.ages, past.rows * width + past.columns, count * width
        )
        oldest = tf.gather(tf.reshape(oldest, [count, width]), places)
        return oldest >= (tf.gather(end, places) - baskets)[:, None]

    def _split(
        self, own: Entries, count: int, seed: tf.Tensor
    ) -> tuple[Entries, Entries]:
        """A few items of each basket as a cart, and the rest, as rows from `count` on."""
        own = own.where(tf.gather(own.lengths(count), own.rows) > 1)
        lengths, own = own.lengths(count), own.renumbered(count)
        draws = tf.random.stateless_uniform([2, count], seed)
        sizes = 1 + scaled(draws[0], tf.minimum(lengths - 1, _LARGEST_CART))
        turned = own.ages + tf.gather(scaled(draws[1], lengths), own.rows)
        given = turned % tf.gather(lengths, own.rows) < tf.gather(sizes, own.rows)
        own = own._replace(rows=own.rows + count, ages=0 * own.ages)
        return own.where(given), own.where(~given)


def _weighted(targets: Entries, count: Any) -> Entries:
    """A basket of n items weighs √n, so that large ones do not drown the rest."""
    sizes = tf.cast(tf.gather(targets.lengths(count), targets.rows), tf.float32)
    return targets._replace(values=targets.values * tf.math.rsqrt(sizes))
