"""What sold when. The clock counts sales, so no unit of time or stray date matters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

PERIODS = 64
HALF_LIVES = (1.0, 4.0, 16.0)  # In periods.
_LIST, _LEADERS = 20, 4096


def decay(half_life: float) -> np.ndarray:
    """What each period weighs in the mean before each other, [PERIODS, PERIODS + 1].

    The last column is the present, which follows them all.
    """
    ages = np.arange(PERIODS + 1) - np.arange(PERIODS)[:, None]
    weights = np.where(ages > 0, 0.5 ** (np.abs(ages) / half_life), 0)
    return (weights / np.maximum(weights.sum(0), 1e-9)).astype(np.float32)


@dataclass(eq=False)
class SalesCounts:
    """A log cut into consecutive periods of equal activity. See `data.activity`.

    Attributes:
        periods: The period of each basket, [baskets].
        counts: The distinct users of each item in each period, [items, PERIODS].
    """

    periods: np.ndarray
    counts: scipy.sparse.csr_array

    @staticmethod
    def assign_periods(times: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each basket's period, such that the periods have equal total weights.

        Equal times share a period, and the latest time is in the last period.
        """
        order = np.argsort(times, kind="stable")
        order = order[weights[order] > 0]
        sorted_times = times[order]
        cumulative_weights = np.cumsum(weights[order], dtype=float)
        quantiles = np.arange(1, PERIODS) * cumulative_weights[-1] / PERIODS
        edges = sorted_times[np.searchsorted(cumulative_weights, quantiles, "right")]
        edges = np.unique(edges[edges > sorted_times[0]])
        periods = np.searchsorted(edges, times, "right") + PERIODS - 1 - len(edges)
        return periods.astype(np.int32)

    @classmethod
    def of(
        cls, periods: np.ndarray, items: np.ndarray, when: np.ndarray, width: int
    ) -> SalesCounts:
        cells = np.ones(len(items), np.float32), (items, when)
        return cls(periods, scipy.sparse.csr_array(cells, (width, PERIODS)))

    def recent(self, half_life: float) -> np.ndarray:
        """Each item's share of the present sales, [items]."""
        counts = self.counts @ decay(half_life)[:, -1]
        return counts / counts.sum()

    @cached_property
    def half_life(self) -> float:
        """The one whose best sellers best foretold each next period of the later half.
        It is infinite unless forgetting wins by more than chance."""
        leaders = np.argsort(-self.counts.sum(1), kind="stable")[:_LEADERS]
        counts, later = self.counts[leaders].toarray(), slice(PERIODS // 2, PERIODS)
        length = min(_LIST, math.ceil(np.count_nonzero(counts.any(1)) / 5))

        def hits(half_life: float) -> float:
            before = counts @ decay(half_life)[:, later]
            best = np.argsort(-before, 0, kind="stable")[:length]
            return float(np.take_along_axis(counts[:, later], best, 0).sum())

        best, steady = max(HALF_LIVES, key=hits), hits(math.inf)
        clear = hits(best) - steady > max(2 * math.sqrt(steady), 0.02 * steady)
        return best if clear else math.inf

    @property
    def has_trends(self) -> bool:
        return math.isfinite(self.half_life)
