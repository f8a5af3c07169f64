"""Reads stretches of sparse rows inside a TensorFlow graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.data.histories import Histories

_LEAST_COUNT = 0.5  # A light event's entry stays above 0.


def on_host(array: Any) -> tf.Tensor:
    """An eager tensor, which a traced function captures instead of copying it in."""
    with tf.init_scope(), tf.device("CPU:0"):
        return tf.convert_to_tensor(array)


def variable(values: Any) -> tf.Variable:
    """Data as a variable, which an export keeps out of its graph file."""
    with tf.init_scope():
        # A function that calls tf.Variable while it is traced is traced again.
        return ResourceVariable(values, trainable=False)


def cell_keys(rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """One number for each pair."""
    return tf.cast(rows, tf.int64) * 2**32 + tf.cast(columns, tf.int64)


def cells_of(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows and columns that these `cell_keys` stand for."""
    return tf.cast(keys // 2**32, tf.int32), tf.cast(keys % 2**32, tf.int32)


def distinct_cells(rows: tf.Tensor, columns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each pair once, in order."""
    return cells_of(tf.sort(tf.unique(cell_keys(rows, columns))[0]))


def marked(rows: tf.Tensor, columns: tf.Tensor, count: Any, width: int) -> tf.Tensor:
    """A [count, width] mask of these cells, which may repeat."""
    cells = tf.cast(rows, tf.int64) * width + tf.cast(columns, tf.int64)
    mask = tf.raw_ops.SparseToDense(
        sparse_indices=cells[:, None],
        output_shape=[tf.cast(count, tf.int64) * width],
        sparse_values=True,
        default_value=False,
        validate_indices=False,
    )
    return tf.reshape(mask, [count, width])


def stretches(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For stretches laid end to end, each element's stretch and its place in it."""
    splits, places = tf.raw_ops.RaggedRange(
        starts=0, limits=lengths, deltas=1, Tsplits=tf.int32
    )
    # The owner rises by one wherever a stretch ends; `tf.repeat` is much slower.
    rises = tf.scatter_nd(splits[1:, None], tf.ones_like(lengths), [splits[-1] + 1])
    return tf.cumsum(rises[:-1]), places


def scaled(fractions: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """floor(fraction × count), kept below the count whatever the rounding."""
    places = tf.cast(
        tf.cast(fractions, tf.float64) * tf.cast(counts, tf.float64), tf.int32
    )
    return tf.maximum(tf.minimum(places, counts - 1), 0)


def position_in(sorted_keys: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each key first stands in a sorted vector, and whether it is there."""
    at = tf.searchsorted(sorted_keys, keys)
    return at, tf.gather(tf.pad(sorted_keys, [[0, 1]], constant_values=-1), at) == keys


class Entries(NamedTuple):
    """Entries of a batch of sparse rows, grouped by row. Each field is [entries].

    Attributes:
        rows: The place of the entry's row in the batch.
        columns: The item of a user's entry, or the user of an item's.
        ages: How many entries of the row, or baskets of them, are newer.
        values: The entry's value: 1, a rating, a count or a weight.
    """

    rows: tf.Tensor
    columns: tf.Tensor
    ages: tf.Tensor
    values: tf.Tensor

    def where(self, keep: tf.Tensor) -> Entries:
        at = tf.reshape(tf.where(keep), [-1])
        return Entries(*(tf.gather(field, at) for field in self))

    def nothing(self) -> Entries:
        return Entries(*(field[:0] for field in self))

    def then(self, more: Entries) -> Entries:
        """Both lists end to end."""
        return Entries(*(tf.concat(both, 0) for both in zip(self, more, strict=True)))

    def totals(self, count: tf.Tensor | int) -> tf.Tensor:
        """The sum of the values in each of `count` rows."""
        return tf.math.unsorted_segment_sum(self.values, self.rows, count)

    def lengths(self, count: tf.Tensor | int) -> tf.Tensor:
        """The number of entries in each of `count` rows."""
        return tf.math.unsorted_segment_sum(tf.ones_like(self.rows), self.rows, count)

    def renumbered(self, count: tf.Tensor | int) -> Entries:
        """The entries with their ages counted afresh, after some were removed."""
        ends = tf.cumsum(self.lengths(count))
        ages = tf.gather(ends, self.rows) - 1 - tf.range(tf.size(self.rows))
        return self._replace(ages=ages)

    def closed_up(self) -> Entries:
        """The same with no age left empty, where equal ages stay equal."""
        _, baskets = tf.unique(cell_keys(self.rows, self.ages))
        count = tf.maximum(tf.reduce_max(self.rows), 0) + 1
        latest = tf.math.unsorted_segment_max(baskets, self.rows, count)
        return self._replace(ages=tf.gather(latest, self.rows) - baskets)

    def followed_by(self, later: Entries, count: tf.Tensor | int) -> Entries:
        """Each row's entries, and after them its entries in `later`."""
        steps = tf.math.unsorted_segment_max(later.ages + 1, later.rows, count)
        aged = self.ages + tf.gather(tf.maximum(steps, 0), self.rows)
        before = tf.gather(tf.cumsum(later.lengths(count), exclusive=True), self.rows)
        after = tf.gather(tf.cumsum(self.lengths(count)), later.rows)
        places = tf.concat([n + tf.range(tf.size(n)) for n in (before, after)], 0)
        both = self._replace(ages=aged).then(later)
        return Entries(*(tf.scatter_nd(places[:, None], f, tf.shape(f)) for f in both))

    def distinct(self, kind: str | None = "binary") -> Entries:
        """Each item of a row where it last occurs. Its value is 1 for the kind
        `binary`, 1 + log(Σ values) for `count`, and otherwise the last one."""
        keys, pair = tf.unique(cell_keys(self.rows, self.columns))
        places, values = tf.range(tf.size(pair)), self.values
        last = tf.math.unsorted_segment_max(places, pair, tf.size(keys))
        if kind == "count":
            totals = tf.math.unsorted_segment_sum(values, pair, tf.size(keys))
            values = 1 + tf.math.log(tf.maximum(tf.gather(totals, pair), _LEAST_COUNT))
        elif kind == "binary":
            values = tf.ones_like(values)
        entries = self._replace(values=values)
        return entries.where(tf.gather(last, pair) == places).closed_up()


class Pairs(NamedTuple):
    """User and item rows, [pairs] each, that a tower must not see."""

    users: tf.Tensor
    items: tf.Tensor

    def contain(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Whether each of the given pairs, in any shape, is one of these."""
        asked = cell_keys(users, items)
        own, _ = tf.unique(cell_keys(*self))
        _, at = tf.unique(tf.concat([own, tf.reshape(asked, [-1])], 0))
        return tf.reshape(at[tf.size(own) :] < tf.size(own), tf.shape(asked))


class SparseRows:
    """Compressed sparse rows as tensors or variables: starts, columns and values."""

    def __init__(self, starts: Any, columns: Any, values: Any = None) -> None:
        self.starts, self.columns, self.values = starts, columns, values

    @classmethod
    def of(cls, histories: Histories, values: np.ndarray | None = None) -> SparseRows:
        # One spare column lets an empty last row be read without a bounds check.
        return cls(
            on_host(histories.starts),
            on_host(np.append(histories.columns, np.int32(0))),
            None if values is None else on_host(values),
        )

    def bounds(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The start and the length of each row."""
        starts = tf.gather(self.starts, rows)
        return starts, tf.gather(self.starts, rows + 1) - starts

    def entries(
        self, rows: tf.Tensor, most: int | None = None, seed: tf.Tensor | None = None
    ) -> Entries:
        """Whole rows, or a random stretch of `most` entries from each longer one."""
        starts, lengths = self.bounds(rows)
        taken = lengths if most is None else tf.minimum(lengths, most)
        owners, places = stretches(taken)
        row_lengths = tf.gather(lengths, owners)
        if most is not None:
            offsets = scaled(tf.random.stateless_uniform(tf.shape(rows), seed), lengths)
            places = (places + tf.gather(offsets, owners)) % row_lengths
        at = tf.gather(starts, owners) + places
        values = (
            tf.ones(tf.shape(at)) if self.values is None else tf.gather(self.values, at)
        )
        return Entries(
            owners, tf.gather(self.columns, at), row_lengths - 1 - places, values
        )

    def sample(
        self, rows: tf.Tensor, size: int, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Up to `size` distinct columns of each row, and their mask: [rows, size].

        A longer row is cut into `size` stretches and gives one column from each: a
        random one with a seed, the last without. The cost ignores the row's length.
        """
        starts, lengths = self.bounds(rows)
        slots = tf.range(size + 1, dtype=tf.int64)
        spans = tf.cast(tf.maximum(lengths, size), tf.int64)[:, None]
        edges = tf.cast(slots * spans // size, tf.int32)
        places = edges[:, 1:] - 1
        if seed is not None:
            draws = tf.random.stateless_uniform(tf.shape(places), seed)
            places -= scaled(draws, edges[:, 1:] - edges[:, :-1])
        present = places < lengths[:, None]
        at = tf.where(present, starts[:, None] + places, 0)
        return tf.gather(self.columns, at), present


def usual_rating(histories: Histories) -> float:
    """The entry of an interaction that has no rating."""
    if histories.ratings is None or np.isnan(histories.ratings).all():
        return 1.0
    return float(np.nanmean(histories.ratings))


def entry_values(histories: Histories, kind: str) -> np.ndarray | None:
    """The matrix entries for `entries=`: None for ones, ratings, or log counts."""
    if kind == "count":
        return 1 + np.log(np.maximum(histories.counts, _LEAST_COUNT))
    if kind == "rating" and histories.ratings is not None:
        return np.nan_to_num(histories.ratings, nan=usual_rating(histories))
    return None


class Sources:
    """A corpus as tensors, each made when it is first read.

    Args:
        keep: What makes an array a tensor or, for an export, a `variable`.
    """

    def __init__(self, corpus: Corpus, keep: Callable[..., Any] = on_host) -> None:
        self.keep = keep
        self.reset(corpus)

    def reset(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._made: dict[Hashable, Any] = {}

    @property
    def store(self) -> Corpus:
        """Custom towers in models saved by 0.2.0 size their tables by this name."""
        return self.corpus

    def cached(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            with tf.init_scope(), tf.device("CPU:0"):
                self._made[key] = make()
        return self._made[key]

    def matrix(self, side: Side, entries: str = "binary") -> SparseRows:
        """The interaction matrix by rows (`user`) or by columns (`item`)."""

        def make() -> SparseRows:
            histories = self.corpus.histories
            histories = histories if side == "user" else histories.transposed
            return SparseRows.of(histories, entry_values(histories, entries))

        return self.cached((side, entries), make)

    def values_at(self, users: tf.Tensor, items: tf.Tensor, entries: str) -> tf.Tensor:
        """The matrix entries of these pairs, or 1 for a pair that it lacks."""
        histories = self.corpus.histories
        values = entry_values(histories, entries)
        if values is None:
            return tf.ones(tf.shape(items))

        def by_key() -> tuple[tf.Tensor, tf.Tensor]:
            order = np.argsort(keys := histories.keys())
            return on_host(keys[order]), on_host(
                np.append(values[order], 1).astype("f")
            )

        keys, known = self.cached(("values", entries), by_key)
        asked = tf.cast(users, tf.int64) * histories.width + tf.cast(items, tf.int64)
        at, found = position_in(keys, asked)
        return tf.where(found, tf.gather(known, at), 1.0)

    def graph(self, facts: bool) -> SparseRows:
        """Each node's neighbours, with or without the facts about items that users have."""
        graph = self.corpus.graph
        return self.cached(
            ("graph", facts),
            lambda: SparseRows.of(graph.adjacency if facts else graph.without_facts()),
        )
