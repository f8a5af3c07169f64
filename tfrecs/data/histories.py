"""Sparse rows that remember their order: users' items, or a graph's neighbours."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse


@dataclass(eq=False)
class Histories:
    """Compressed sparse rows. Each row holds distinct columns, oldest first.

    Attributes:
        starts: Where each row begins, [rows + 1].
        columns: The column of each entry, [entries].
        width: The number of columns.
        counts: How many table rows each entry stands for, or their weight, [entries].
        ratings: Each entry's latest rating, [entries], if the data has ratings.
        timed: Whether the order within a row comes from times.
        baskets: Rising numbers, equal for a row's entries of one time, [entries], if
            the times are at hand. Within a basket the order is random.
    """

    starts: np.ndarray
    columns: np.ndarray
    width: int
    counts: np.ndarray
    ratings: np.ndarray | None = None
    timed: bool = False
    baskets: np.ndarray | None = None

    @classmethod
    def from_rows(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        shape: tuple[int, int],
        times: np.ndarray | None = None,
        ratings: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> Histories:
        """Groups pairs by row. A repeated pair sits where it last occurred."""
        order = _grouped(rows, shape[0], times)
        starts, baskets = row_starts(rows, shape[0]), None
        if times is not None:
            baskets = _baskets(times[order], starts)
            if ratings is not None:  # Of one item's ratings in a basket, the highest.
                ranks = pd.factorize(ratings, sort=True)[0] + 1
                order = order[_sorted_within(baskets, lambda at: ranks[order[at]])]
            order = order[
                _sorted_within(
                    baskets, lambda at: lots(rows[order[at]], columns[order[at]], 0)
                )
            ]
        columns = columns[order]
        counts = np.ones(len(rows), np.float32) if counts is None else counts[order]
        # Sorting within each row brings the repeats of a pair together.
        parts = (np.arange(len(rows), dtype=np.int32), columns, starts)
        places = scipy.sparse.csr_array(parts, shape).sorted_indices()
        fresh = np.diff(places.indices, prepend=np.int32(-1)) != 0
        fresh[starts[starts < len(rows)]] = True
        if not fresh.all():
            firsts = np.flatnonzero(fresh)
            last = np.maximum.reduceat(places.data, firsts)
            counts[last] = np.add.reduceat(counts[places.data], firsts)
            last.sort()
            order, columns, counts = order[last], columns[last], counts[last]
            starts = np.searchsorted(firsts, starts).astype(np.int32)
            baskets = None if baskets is None else baskets[last]
        if ratings is not None:
            ratings = ratings[order].astype(np.float32)
        timed = times is not None and len(times) > 0 and times.min() < times.max()
        return cls(
            starts,
            columns.astype(np.int32),
            shape[1],
            counts,
            ratings,
            bool(timed),
            baskets,
        )

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def column_lengths(self) -> np.ndarray:
        return np.bincount(self.columns, minlength=self.width).astype(np.int32)

    @cached_property
    def used_shape(self) -> tuple[int, int]:
        """How many rows and columns have an entry, or 1. Ids that only a table names
        must not change what is learnt of the others."""
        used = map(np.count_nonzero, (self.lengths, self.column_lengths))
        rows, columns = (max(int(count), 1) for count in used)
        return rows, columns

    @cached_property
    def reach(self) -> int:
        """The number of columns up to the last that has an entry."""
        return int(self.columns.max(initial=0)) + 1

    def relative_counts(self, prior: float) -> np.ndarray:
        """Each column's entries and the prior, against those of a usual used column."""
        usual = len(self) / self.used_shape[1] + prior
        return ((self.column_lengths + prior) / usual).astype(np.float32)

    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), self.lengths)

    def row(self, row: int) -> np.ndarray:
        return self.columns[self.starts[row] : self.starts[row + 1]]

    def keys(self) -> np.ndarray:
        """One number for each entry: row × width + column."""
        return self.rows().astype(np.int64) * self.width + self.columns

    def contains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether each pair is an entry. One that lies outside the matrix is not."""
        inside = (rows >= 0) & (columns >= 0) & (columns < self.width)
        keys = np.where(inside, rows.astype(np.int64) * self.width + columns, -1)
        asked, own = pd.Index(keys.ravel()), pd.Index(self.keys())
        if len(asked) < len(own):  # Only the shorter side is hashed.
            own = own[own.isin(asked)]
        return np.reshape(asked.isin(own), keys.shape)

    def without(self, other: Histories) -> Histories:
        """The entries that the other matrix lacks."""
        return self.select(~other.contains(self.rows(), self.columns))

    def latest(self, n: int | np.ndarray) -> np.ndarray:
        """Marks the last `n` entries of each row, but never a row's first."""
        first_held = self.starts[:-1] + np.maximum(self.lengths - n, 1)
        return np.arange(len(self)) >= np.repeat(first_held, self.lengths)

    def whole_baskets(self, marked: np.ndarray) -> np.ndarray:
        """Marks all of each marked entry's basket, unless that is its row's first."""
        if self.baskets is None:
            return marked
        chosen = np.zeros(self.baskets[-1] + 1, bool)
        chosen[self.baskets[marked]] = True
        chosen[self.baskets[self.starts[:-1][self.lengths > 0]]] = False
        return chosen[self.baskets]

    def select(self, entries: np.ndarray) -> Histories:
        """The entries that a mask marks, or that positions grouped by row name."""
        return Histories(
            row_starts(self.rows()[entries], self.shape[0]),
            self.columns[entries],
            self.width,
            self.counts[entries],
            None if self.ratings is None else self.ratings[entries],
            self.timed,
            None if self.baskets is None else self.baskets[entries],
        )

    def reshuffled(self, seed: int) -> Histories:
        """The same entries in another random order within each basket."""
        if self.baskets is None:
            return self
        rows, columns = self.rows(), self.columns
        return self.select(
            _sorted_within(self.baskets, lambda at: lots(rows[at], columns[at], seed))
        )

    def shuffled(self, seed: int) -> Histories:
        """The same entries in a random order within each row."""
        places = np.random.default_rng(seed).permutation(len(self))
        order = places[_grouped(self.rows()[places], self.shape[0])]
        return replace(self.select(order), baskets=None)

    @cached_property
    def transposed(self) -> Histories:
        """The columns as rows, each in a fixed random order, so that any stretch of
        one is a fair sample of it."""
        places = np.random.default_rng(0).permutation(len(self)).astype(np.int32)
        order = places[_grouped(self.columns[places], self.width)]
        return Histories(
            row_starts(self.columns, self.width),
            self.rows()[order],
            self.shape[0],
            self.counts[order],
            None if self.ratings is None else self.ratings[order],
        )

    def resized(self, shape: tuple[int, int]) -> Histories:
        """The same entries in a matrix with more rows or columns."""
        if shape == self.shape:
            return self
        starts = np.pad(self.starts, (0, shape[0] - self.shape[0]), "edge")
        return replace(self, starts=starts, width=shape[1])

    def matrix(self) -> scipy.sparse.csr_array:
        """Ones at the entries, [rows, width]."""
        ones = np.ones(len(self), np.float32)
        parts = (ones, self.columns, self.starts)
        return scipy.sparse.csr_array(parts, self.shape, copy=True)

    def core(self, least: int) -> tuple[np.ndarray, np.ndarray]:
        """Marks the rows and columns that keep `least` entries among each other."""
        rows, columns = self.rows(), self.columns
        while True:
            full_rows = np.bincount(rows, minlength=self.shape[0]) >= least
            full_columns = np.bincount(columns, minlength=self.width) >= least
            keep = full_rows[rows] & full_columns[columns]
            if keep.all():
                return full_rows, full_columns
            rows, columns = rows[keep], columns[keep]


def row_starts(rows: np.ndarray, count: int) -> np.ndarray:
    return np.append(0, np.bincount(rows, minlength=count).cumsum()).astype(np.int32)


def number_baskets(
    rows: np.ndarray, count: int, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The order by row and time, and in that order each entry's basket, from 0."""
    order = _grouped(rows, count, times)
    return order, _baskets(times[order], row_starts(rows, count)) - 1


def _baskets(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Numbers the runs of equal times within rows."""
    fresh = np.ones(len(times) + 1, bool)
    fresh[1:-1] = times[1:] != times[:-1]
    fresh[starts] = True
    return np.cumsum(fresh[:-1], dtype=np.int32)


def lots(rows: np.ndarray, columns: np.ndarray, seed: int) -> np.ndarray:
    """A random number below 2³² for each pair, which no other in its row has.

    It depends on the pair alone, so the order of the table's rows cannot show in it.
    """
    salts = np.random.default_rng(seed).integers(2**32, size=rows.max() + 1, dtype="u4")
    mixed = salts[rows] + columns.astype(np.uint32)
    for odd in (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D):  # Each step can be undone.
        mixed = (mixed ^ (mixed >> 15)) * np.uint32(odd)
    return mixed ^ (mixed >> 16)


def _sorted_within(
    baskets: np.ndarray, key: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The stable order by basket, then by `key(positions)`, which is below 2³²."""
    order = np.arange(len(baskets), dtype=np.int32)
    tied = order[np.bincount(baskets)[baskets] > 1]
    if len(tied):
        keys = (baskets[tied].astype(np.int64) << 32) + key(tied)
        order[tied] = tied[np.argsort(keys, kind="stable")]
    return order


def _grouped(
    rows: np.ndarray, count: int, times: np.ndarray | None = None
) -> np.ndarray:
    """The stable order by row, then time. SciPy's counting sort takes linear time."""
    steps = np.arange(len(rows) + 1, dtype=np.int32)
    order = steps[:-1]
    if times is not None:
        order = np.argsort(times, kind="stable").astype(np.int32)
        rows = rows[order]
    return scipy.sparse.csc_array((order, rows, steps), (count, len(rows))).tocsr().data
