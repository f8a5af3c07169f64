"""Chooses the rows that measure a model most like real use."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrecs.data import splits
from tfrecs.data.interactions import Interactions
from tfrecs.io import values

_ENOUGH_USERS = 100  # Or half of all users, where that is fewer.


class HoldOut(NamedTuple):
    train: Interactions
    test: Interactions
    description: str


def hold_out(
    data: Interactions, how: str = "auto", *, cutoff: Any = None, seed: int = 0
) -> HoldOut:
    """Splits by `time`, before each user's `last` basket, or at `random`.

    `auto` splits by time, which lets no model learn from the future, if enough users
    can then be measured. Where too few users have a second basket, or there are no
    times, `last` holds out one random item of each.
    """
    if cutoff is not None and how not in ("auto", "time"):
        raise ValueError(
            f"cutoff= splits by time, not by {how!r}. Leave one of them out."
        )
    if how == "random":
        return HoldOut(
            *data.split_random(seed=seed), "Held out a random fifth of the pairs."
        )
    if how == "time" or cutoff is not None:
        split_times = data._column("time", "A split by time")
        return _by_time(data, splits.after(data._users, split_times, cutoff, 0.2))
    times, why = data._extras.get("time"), "there are no times"
    if times is not None:
        enough, why = min(_ENOUGH_USERS, len(data.users) / 2), ""
        if how == "auto":
            held = splits.mark_latest(data._users, times, 0.2)
            if splits.counts_from_each_start(data._users, times):
                why = ", as the times count each user's own steps"
            elif (users := _measurable_users(data, held)) < enough:
                why = f", as a split in time would measure only {users:,} user(s)"
            else:
                return _by_time(data, held)
        held = splits.last_baskets(data._users, times, data._positive, 1)
        if _measurable_users(data, held) >= max(enough / 5, 1):
            return HoldOut(
                *data._split(held), f"Held out each user's last basket{why}."
            )
        why = "too few users come back for a new item"
    told = f"Held out one random item of each user, as {why}."
    return HoldOut(*data.split_one(seed=seed), told)


def _measurable_users(data: Interactions, held: np.ndarray) -> int:
    """How many users have a training row, and a held-out item that is new to them."""
    pairs, earlier = data._pairs, data._positive & ~held
    known = np.bincount(data._users[earlier], minlength=len(data.users)) > 0
    later = data._positive & held & known[data._users]
    fresh = ~pd.Index(pairs[later]).isin(pairs[earlier])
    return len(pd.unique(data._users[later][fresh]))


def _by_time(data: Interactions, held: np.ndarray) -> HoldOut:
    train, test = data._split(held)
    first = test._extras["time"].min(keepdims=True)
    date = first if first.dtype.kind == "M" else values.epoch_dates(first)
    moment = first[0] if np.isnat(date[0]) else f"{pd.Timestamp(date[0])} UTC"
    return HoldOut(
        train,
        test,
        f"Split in time: held out the {len(test):,} rows from {moment} on. "
        f"{_measurable_users(data, held):,} user(s) have a new item there and a row before.",
    )
