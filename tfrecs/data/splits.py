"""Rules that mark rows as held out."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tfrecs import checks
from tfrecs.data import activity, parsing


def mark_latest(
    users: np.ndarray, times: np.ndarray, test_fraction: float
) -> np.ndarray:
    """Mark the rows from the time that starts the latest `test_fraction` of the log.

    Outlier users do not move that time, and equal times never fall on both sides of it.
    """
    checks.fraction("test_fraction", test_fraction)
    is_outlier = activity.find_outlier_users(np.bincount(users))
    typical_times = times[~is_outlier[users]]
    row_count = len(typical_times)
    index = min(round(row_count * (1 - test_fraction)), row_count - 1)
    is_latest = times >= np.partition(typical_times, index)[index]
    return times > times.min() if is_latest.all() else is_latest


def after(
    users: np.ndarray, times: np.ndarray, cutoff: Any, test_fraction: float
) -> np.ndarray:
    """Mark the rows from `cutoff` on or, if it is None, the latest `test_fraction`."""
    if cutoff is None:
        return mark_latest(users, times, test_fraction)
    small_floats = times.dtype.kind == "f" and times.min() < 1
    if isinstance(cutoff, float) and 0 < cutoff < 1 and not small_floats:
        # No time lies there, so it is a fraction.
        return mark_latest(users, times, cutoff)
    try:
        moment = parsing.times(pd.Series([cutoff]))
    except ValueError:
        raise ValueError(
            f"The cutoff {cutoff!r} is not clearly a time. Write it as YYYY-MM-DD, or "
            "as a number on the time column's scale."
        ) from None
    times, moment = parsing.on_one_clock([times, moment])
    return times >= moment[0]


def last_baskets(
    users: np.ndarray, times: np.ndarray, positive: np.ndarray, n: int
) -> np.ndarray:
    """Marks each user's rows from their n-th last basket on, but not their first."""
    times = times.view(np.int64) if times.dtype.kind == "M" else times
    owners, moments = users[positive], times[positive]
    firsts = np.full(users.max() + 1, times.max())
    np.minimum.at(firsts, owners, moments)
    starts, open_rows = firsts.copy(), moments > firsts[owners]
    for _ in range(n):
        owners, moments = owners[open_rows], moments[open_rows]
        if not len(owners):
            break
        starts[owners] = firsts[owners]
        np.maximum.at(starts, owners, moments)
        open_rows = moments < starts[owners]
    return (times >= starts[users]) & (starts > firsts)[users]


def counts_from_each_start(users: np.ndarray, times: np.ndarray) -> bool:
    """Whether the times are positions, such as visit 0, 1 and 2, and not one clock."""
    if times.dtype.kind == "M" or times.min() > 1:
        return False
    return 2 * len(pd.unique(users[times <= 1])) > len(pd.unique(users))


def random_groups(groups: np.ndarray, test_fraction: float, seed: int) -> np.ndarray:
    """Marks every row of a random share of the groups, which are numbered from 0."""
    checks.fraction("test_fraction", test_fraction)
    places = np.random.default_rng(seed).permutation(groups.max() + 1)
    return places[groups] < round(len(places) * test_fraction)
