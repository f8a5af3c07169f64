"""A log's rows as arrays, with users and items as row numbers."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from tfrecs.data.histories import Histories, lots
from tfrecs.data.parsing import on_one_clock

HEAVIEST = 20.0  # Times the median weight, so that one bulk order cannot decide a fit.


@dataclass(frozen=True, eq=False)
class Events:
    """Each field is [events]. Where there are times, the order means nothing.

    Attributes:
        positive: False for a row that was rated but not liked, which is only seen.
        counts: How many table rows each event stands for; None where all are one.
        weights: How much each event means, if the user said.
        untimed: 1 where `joined` assigned the time, since the row had none.
    """

    users: np.ndarray
    items: np.ndarray
    positive: np.ndarray
    times: np.ndarray | None = None
    ratings: np.ndarray | None = None
    counts: np.ndarray | None = None
    weights: np.ndarray | None = None
    untimed: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.users)

    def columns(self) -> dict[str, np.ndarray]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in found.items() if column is not None}

    def select(self, which: np.ndarray) -> Events:
        return Events(**{name: each[which] for name, each in self.columns().items()})

    def liked(self) -> Events:
        return self if self.positive.all() else self.select(self.positive)

    def relative(self, weights: np.ndarray) -> np.ndarray:
        """Weights against these events' median; 1 where either has none."""
        if self.weights is None or np.isnan(self.weights).all():
            return np.ones(len(weights), np.float32)
        relative = np.nan_to_num(weights / np.nanmedian(self.weights), nan=1)
        return np.clip(relative, 1 / HEAVIEST, HEAVIEST).astype(np.float32)

    def amounts(self) -> Any:
        """The counts times the relative weights; None if there are neither."""
        if self.weights is None:
            return self.counts
        return self.relative(self.weights) * (1 if self.counts is None else self.counts)

    def matrix(self, shape: tuple[int, int]) -> Histories:
        """The distinct pairs of the positive events."""
        liked = self.liked()
        return Histories.from_rows(
            liked.users, liked.items, shape, liked.times, liked.ratings, liked.amounts()
        )

    def digest(self) -> int:
        """Equal for equal events in any order."""
        hashes = pd.util.hash_pandas_object(pd.DataFrame(self.columns()), index=False)
        return int(hashes.to_numpy().sum())

    def joined(self, new: Events) -> Events:
        """These events and `new`, placed by their times. If either has none, the new
        ones count as later."""
        old: Any = self
        if not len(new):
            return self
        if old.times is not None and new.times is not None:
            before, after = on_one_clock([old.times, new.times])
            old, new = replace(old, times=before), replace(new, times=after)
        elif old.times is not None:
            steps = pd.Series(new.users).groupby(new.users).cumcount().to_numpy() + 1
            untimed = np.ones(len(new), np.float32)
            new = replace(new, times=old.times.max() + steps, untimed=untimed)
        elif new.times is not None:
            order = np.lexsort([lots(new.users, new.items, 0), new.times])
            new = replace(new.select(order), times=None)
        gaps = {"ratings": np.nan, "counts": 1, "weights": np.nan, "untimed": 0}
        parts = [(part.columns(), len(part)) for part in (old, new)]
        return Events(
            **{
                name: np.concatenate(
                    [
                        c[name] if name in c else np.full(n, gaps[name], "f")
                        for c, n in parts
                    ]
                )
                for name in parts[0][0] | parts[1][0]
            }
        )
