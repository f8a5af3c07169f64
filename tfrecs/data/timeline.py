"""Each user's baskets in order, with repeats, and what can be counted from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from tfrecs.data import activity, splits
from tfrecs.data.events import Events
from tfrecs.data.histories import Histories, number_baskets, row_starts
from tfrecs.data.sales import SalesCounts

FEWEST_REPEATS = 0.05  # A smaller share is usually rows that were logged twice.
NEIGHBOURS = 256
_LARGEST_BASKET, _CELLS_AT_ONCE = 256, 1 << 23


@dataclass(eq=False)
class Timeline:
    """Baskets, grouped by user and oldest first.

    Attributes:
        starts: Each user's first basket, [users + 1].
        baskets: Baskets × items. Within a basket the order is fixed and random, and
            `counts` holds the weights.
        times: Each basket's time, [baskets]. None if the log has no order; each item is
            then a basket of its own, and a user's come in a random order.
        limits_users: Whether the statistics limit each user's influence.
    """

    starts: np.ndarray
    baskets: Histories
    times: np.ndarray | None
    limits_users: bool = True

    @classmethod
    def of(
        cls, events: Events, histories: Histories, limits_users: bool = True
    ) -> Timeline:
        """From the events, and the matrix of their distinct pairs."""
        events, (users, items) = events.liked(), histories.shape
        if events.times is not None and len(events):
            order, numbers = number_baskets(events.users, users, events.times)
            firsts = order[np.flatnonzero(np.diff(numbers, prepend=-1))]
            starts = row_starts(events.users[firsts], users)
            if np.diff(starts).max() > 1:
                baskets = Histories.from_rows(
                    numbers,
                    events.items[order],
                    (len(firsts), items),
                    times=numbers,
                    counts=None if events.weights is None else events.amounts()[order],
                )
                if events.weights is None:
                    baskets.counts[:] = 1
                return cls(starts, baskets, events.times[firsts], limits_users)
        rows = histories.shuffled(0)
        weights = np.ones_like(rows.counts) if events.weights is None else rows.counts
        each = np.arange(len(rows) + 1, dtype=np.int32)
        return cls(
            rows.starts,
            Histories(each, rows.columns, items, weights),
            None,
            limits_users,
        )

    def __len__(self) -> int:
        return self.baskets.shape[0]

    @cached_property
    def owners(self) -> np.ndarray:
        """The user of each basket."""
        users = np.arange(len(self.starts) - 1, dtype=np.int32)
        return np.repeat(users, np.diff(self.starts))

    def row(self, user: int) -> np.ndarray:
        """A user's items, oldest first."""
        low, high = self.baskets.starts[self.starts[user : user + 2]]
        return self.baskets.columns[low:high]

    @cached_property
    def entry_counts(self) -> np.ndarray:
        """The entries in each user's baskets, shape `[user_count]`."""
        return np.diff(self.baskets.starts[self.starts])

    @cached_property
    def is_typical(self) -> np.ndarray:
        """Marks the users who count in the log's statistics, shape `[user_count]`."""
        if not self.limits_users:
            return np.ones(len(self.entry_counts), bool)
        return ~activity.find_outlier_users(self.entry_counts)

    def _get_typical_basket_sizes(self) -> np.ndarray:
        return self.baskets.lengths[self.is_typical[self.owners]]

    @cached_property
    def basket_size(self) -> int:
        """The median size of a basket."""
        return int(np.median(self._get_typical_basket_sizes())) if len(self) else 1

    @cached_property
    def has_carts(self) -> bool:
        """Whether enough baskets hold several items to learn what goes together."""
        sizes = self._get_typical_basket_sizes()
        return bool(np.count_nonzero(sizes > 1) > 0.05 * len(sizes))

    @cached_property
    def returning_share(self) -> float:
        """The share of the entries that follow their user's first basket."""
        if self.times is None:
            return 0.0
        first_baskets = self.starts[:-1][self.is_typical & (self.entry_counts > 0)]
        entry_count = self.entry_counts[self.is_typical].sum()
        return float(1 - self.baskets.lengths[first_baskets].sum() / entry_count)

    @cached_property
    def repeat_share(self) -> float:
        """Of those entries, the share whose user had the item before."""
        if not self.returning_share:
            return 0.0
        entry_count = self.entry_counts[self.is_typical].sum()
        item_counts = np.diff(self._grouped(self.baskets.starts[self.starts]).indptr)
        repeat_count = entry_count - item_counts[self.is_typical].sum()
        return float(repeat_count / (self.returning_share * entry_count))

    @property
    def repeats(self) -> bool:
        """Whether people come back for the same items."""
        return self.repeat_share >= FEWEST_REPEATS

    def _grouped(self, starts: np.ndarray) -> scipy.sparse.csr_array:
        """The distinct items in each stretch of entries."""
        parts = np.ones(len(self.baskets), "f"), self.baskets.columns, starts
        shape = len(starts) - 1, self.baskets.width
        matrix = scipy.sparse.csr_array(parts, shape, copy=True)
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def sales(self) -> SalesCounts | None:
        """How many users had each item in each period, if all times are on one clock."""
        if self.times is None or splits.counts_from_each_start(self.owners, self.times):
            return None
        weights = self.baskets.lengths
        if self.limits_users:
            user_weights = activity.compute_row_weights(self.entry_counts)
            weights = weights * user_weights[self.owners]
        periods = SalesCounts.assign_periods(self.times, weights)
        # A group is one user's baskets in one period, so a user counts once in it.
        starts_group = np.diff(periods, prepend=-1) | np.diff(self.owners, prepend=-1)
        first_baskets = np.flatnonzero(starts_group)
        groups = self._grouped(self.baskets.starts[np.append(first_baskets, len(self))])
        is_typical = self.is_typical[self.owners[first_baskets]]
        groups = groups[is_typical]
        entry_periods = np.repeat(
            periods[first_baskets[is_typical]], np.diff(groups.indptr)
        )
        return SalesCounts.of(
            periods, groups.indices, entry_periods, self.baskets.width
        )

    @cached_property
    def together(self) -> Histories:
        """For each item, those most often in its baskets by cosine; `counts` holds the
        number of baskets that have both."""
        matrix = self.baskets.matrix()[self.baskets.lengths <= _LARGEST_BASKET]
        by_item, width = matrix.T.tocsr(), matrix.shape[1]
        scales = np.maximum(self.baskets.column_lengths, 1) ** -0.5
        cells = np.cumsum(by_item @ np.diff(matrix.indptr)) // _CELLS_AT_ONCE
        parts = []
        for items in np.split(np.arange(width), np.flatnonzero(np.diff(cells)) + 1):
            both = (by_item[items] @ matrix).tocoo()
            # A pair seen once is gone when training leaves its own basket out.
            keep = (both.data > 1) & (both.col != items[both.row])
            rows, others, counts = (
                items[both.row[keep]],
                both.col[keep],
                both.data[keep],
            )
            # Positive floats sort as their bits do, and one key sorts faster than two.
            bits = (counts * scales[others]).astype(np.float32).view(np.int32)
            order = np.argsort((rows << 32) - bits, kind="stable")
            best = order[
                np.arange(len(rows)) - np.searchsorted(rows, rows) < NEIGHBOURS
            ]
            parts.append((rows[best], others[best].astype(np.int32), counts[best]))
        rows, others, counts = map(np.concatenate, zip(*parts, strict=True))
        return Histories(row_starts(rows, width), others, width, counts)

    def last_baskets(self, users: np.ndarray) -> Histories:
        """The last basket of each of these users, as a matrix of all users."""
        chosen = np.zeros(len(self), bool)
        chosen[self.starts[users + 1] - 1] = True
        held = self.baskets.select(np.repeat(chosen, self.baskets.lengths))
        return replace(held, starts=held.starts[self.starts], baskets=None)
