"""The table of who interacted with what."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tfrecs import checks
from tfrecs.data import parsing, splits
from tfrecs.data.columns import NO_ID, RETURNED, SOURCE, Numbered, Spelling, parse
from tfrecs.data.events import Events
from tfrecs.data.histories import Histories
from tfrecs.data.ids import UNKNOWN, Ids, joined, numbered
from tfrecs.data.read_options import ReadOptions
from tfrecs.io import tables
from tfrecs.io.roles import (
    Column,
    Weight,
    check_verdicts,
    find_roles,
    find_weight,
    split_weight,
)


class Interactions:
    """Rows of user and item, with a time, a rating, a label and a weight where given.

    Every row is an interaction unless its label is 0. A repeated pair keeps all its
    rows here and is one entry of the interaction matrix. A user's rows with equal
    times are one basket, and where there are times the order of rows means nothing.

    Args:
        frame: A pandas, polars or Arrow table, or a SciPy matrix of users × items.
        user, item, time, rating, label: A column's name or position. None looks for
            it, and False goes without the column.
        quantity: The same. Rows with a quantity below 0 are returns, and are dropped.
        weight: How much each row means: a column of numbers, a dict from event types
            to numbers, or both as `(column, dict)`. Rows that weigh 0 are dropped.
        dayfirst: Whether a date such as 01/02/2024 starts with the day. It is needed
            only when no date in the column settles it.

    Attributes:
        roles: The column that each role was read from.
        dropped: How many rows were left out, by reason.
        read_options: How the rows were read and filtered. A model stores them.

    Example:
        >>> frame = pd.DataFrame({"who": [1, 1, 2], "sku": ["a", "b", "a"]})
        >>> Interactions(frame, user="who").roles
        {'user': 'who', 'item': 'sku'}
    """

    roles: dict[str, Hashable]
    dropped: dict[str, int]
    read_options: ReadOptions
    _extras: dict[str, np.ndarray]
    _low_rated: Interactions | None = None  # Filtered out, but still seen.

    def __init__(
        self,
        frame: Any,
        user: Column = None,
        item: Column = None,
        time: Column = None,
        rating: Column = None,
        label: Column = None,
        *,
        quantity: Column = None,
        weight: Weight = None,
        dayfirst: bool | None = None,
    ) -> None:
        table = tables.in_memory(frame)
        if table is None:
            raise TypeError(
                "Interactions takes a pandas, polars or Arrow table or a SciPy matrix, "
                f"not {type(frame).__name__}. For a file, call tfrecs.read(path)."
            )
        wanted = dict(
            user=user,
            item=item,
            time=time,
            rating=rating,
            label=label,
            quantity=quantity,
        )
        weight, event_weights = split_weight(weight)
        positions = find_roles(table, wanted)
        positions |= find_weight(table, weight, event_weights, positions)
        check_verdicts(table, positions, wanted, {})
        table = table.iloc[:, list(positions.values())]
        table = table.set_axis(range(1, len(table) + 1))
        self._parse(table, list(positions), Spelling(dayfirst, event_weights))
        disabled: dict[str, Any] = {
            role: False
            for role, column in {**wanted, "weight": weight}.items()
            if column is False
        }
        self.read_options = replace(self.read_options, **disabled)
        self._require_rows()
        self._warn_of_dropped_rows()

    def _parse(self, frame: pd.DataFrame, roles: list[str], spelling: Spelling) -> None:
        self.roles = dict(zip(roles, frame.columns, strict=True))
        users, items, self._extras, self.dropped = parse(frame, roles, spelling)
        self._number(users, items, all_used=not self.dropped)
        dayfirst = spelling.dayfirst
        if dayfirst is None and "time" in roles:
            dayfirst = parsing.infer_dayfirst(frame.iloc[:, roles.index("time")])
        event_weights = spelling.event_weights if "weight" in roles else None
        options = ReadOptions(event_weights=event_weights, dayfirst=dayfirst)
        columns = {role: name for role, name in self.roles.items() if role != SOURCE}
        self.read_options = options.record_columns(columns)

    def _number(self, users: Numbered, items: Numbered, all_used: bool = False) -> None:
        """Keeps only the ids that occur, so that rows left out leave no trace. With times
        they are sorted, so that the order of the rows leaves none either."""

        def renumbered(rows: np.ndarray, ids: Ids) -> Numbered:
            if "time" not in self._extras:
                codes, kept = (rows, slice(None)) if all_used else numbered(rows)
                return codes, Ids(ids.values[kept])
            order, places = ids.order(), np.zeros(len(ids), np.int32)
            if not all_used:
                order = order[np.bincount(rows, minlength=len(ids))[order] > 0]
            places[order] = np.arange(len(order))
            return places.take(rows), Ids(ids.values[order])

        with ThreadPoolExecutor() as pool:
            sides = pool.map(lambda side: renumbered(*side), (users, items))
        (self._users, self._user_ids), (self._items, self._item_ids) = sides

    def _count(self, reason: str, rows: int | np.integer) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(rows)

    def _require_rows(self) -> None:
        if not len(self):
            left_out = f" Rows left out: {self.dropped}." if self.dropped else ""
            raise ValueError(
                "The table is empty: it needs at least one row with a user and an "
                f"item.{left_out}"
            )

    def _warn_of_dropped_rows(self) -> None:
        if self.dropped:
            warnings.warn(" ".join(self._dropped_lines()), stacklevel=3)

    def _dropped_lines(self) -> list[str]:
        hints = {RETURNED: " (quantity=False keeps them)"}
        return [
            f"Dropped {count:,} row(s): {reason}{hints.get(reason, '')}."
            for reason, count in self.dropped.items()
        ]

    def _with_rows(
        self, users: Numbered, items: Numbered, extras: dict[str, np.ndarray]
    ) -> Interactions:
        data = type(self).__new__(type(self))
        data.roles, data.dropped, data._extras = dict(self.roles), {}, extras
        data.read_options = self.read_options
        # Joined to integers, another table's NA turns out to be a gap.
        if (missing := (users[0] == UNKNOWN) | (items[0] == UNKNOWN)).any():
            data._extras = {role: each[~missing] for role, each in extras.items()}
            users, items = ((rows[~missing], ids) for rows, ids in (users, items))
            data._count(NO_ID, np.count_nonzero(missing))
        data._number(users, items)
        return data

    def _take(self, keep: np.ndarray, reason: str | None = None) -> Interactions:
        """The marked rows. With a `reason`, the others count as dropped."""
        taken = self._with_rows(
            (self._users[keep], self._user_ids),
            (self._items[keep], self._item_ids),
            {role: column[keep] for role, column in self._extras.items()},
        )
        if reason:
            taken.dropped = dict(self.dropped)
            taken._count(reason, len(self) - len(taken))
        return taken

    def _add_low_rated(self, parts: Sequence[Interactions | None]) -> None:
        if present := [part for part in parts if part]:
            self._low_rated = Interactions.concat(present)

    @classmethod
    def concat(cls, parts: Sequence[Interactions]) -> Interactions:
        """The rows of several tables, in order."""
        dropped = [count for part in parts for count in part.dropped.items()]
        parts = [part for part in parts if len(part)] or parts[:1]
        roles = [list(part._extras) for part in parts]
        if any(found != roles[0] for found in roles):
            raise ValueError(
                f"The tables have different columns beside user and item: {roles}. "
                "Add what is missing, or leave it out of all (such as time=False)."
            )

        def join(sides: list[Numbered]) -> Numbered:
            distinct = [own.values for _, own in sides]
            places, ids = Ids.factorize(joined(distinct))
            starts = np.cumsum([0, *map(len, distinct)])
            rows = [
                places[start + codes]
                for start, (codes, _) in zip(starts, sides, strict=False)
            ]
            return np.concatenate(rows), ids

        extras = {role: [part._extras[role] for part in parts] for role in roles[0]}
        if "time" in extras:
            extras["time"] = parsing.on_one_clock(extras["time"])
        data = parts[0]._with_rows(
            join([(part._users, part._user_ids) for part in parts]),
            join([(part._items, part._item_ids) for part in parts]),
            {role: np.concatenate(columns) for role, columns in extras.items()},
        )
        for reason, count in dropped:
            data._count(reason, count)
        data._add_low_rated([part._low_rated for part in parts])
        return data

    def __len__(self) -> int:
        return len(self._users)

    def __repr__(self) -> str:
        return (
            f"Interactions({len(self):,} rows, {len(self.users):,} users, "
            f"{len(self.items):,} items; columns {', '.join(self.columns)})"
        )

    def describe(self) -> str:
        """The size, which column became what, and each count of dropped rows."""
        roles = (
            f"{role} from {'column ' * isinstance(name, int)}{name!r}"
            for role, name in self.roles.items()
        )
        untimed = "" if "time" in self._extras else "; no times"
        return "\n".join(
            [
                f"{len(self):,} rows, {len(self.users):,} users, {len(self.items):,} items: "
                f"{', '.join(roles)}{untimed}.",
                *self._dropped_lines(),
            ]
        )

    @property
    def users(self) -> pd.Index:
        """The distinct user ids: sorted if there are times, else as they first appear."""
        return self._user_ids.values

    @property
    def items(self) -> pd.Index:
        """The distinct item ids, in the same kind of order as `users`."""
        return self._item_ids.values

    @property
    def columns(self) -> list[str]:
        return ["user", "item", *self._extras]

    def to_frame(self) -> pd.DataFrame:
        """Columns user, item and, where given, time, rating, label and weight."""
        ids = {"user": self.users[self._users], "item": self.items[self._items]}
        return pd.DataFrame(ids | self._extras)

    @property
    def _positive(self) -> np.ndarray:
        labels = self._extras.get("label")
        return np.ones(len(self), bool) if labels is None else labels == 1

    @property
    def _pairs(self) -> np.ndarray:
        return self._users.astype(np.int64) * len(self.items) + self._items

    def _column(self, role: str, purpose: str) -> np.ndarray:
        if role not in self._extras:
            raise ValueError(
                f"{purpose} needs a {role} column, and the data has only "
                f"{self.columns}. Name it with {role}= when you read the data."
            )
        return self._extras[role]

    @cached_property
    def _histories(self) -> Histories:
        return self._histories_in(self._user_ids, self._item_ids)

    def _histories_in(self, user_ids: Ids, item_ids: Ids) -> Histories:
        """The positive rows as a sparse matrix, numbered by the given ids."""
        return self._events_in(user_ids, item_ids).matrix(
            (len(user_ids), len(item_ids))
        )

    def _events_in(self, user_ids: Ids, item_ids: Ids) -> Events:
        """The rows that are positive or rated, and whose ids are among these."""
        users, items = self._users, self._items
        if user_ids is not self._user_ids:
            users = user_ids.rows(self.users)[users]
        if item_ids is not self._item_ids:
            items = item_ids.rows(self.items)[items]
        times, ratings, weights = map(self._extras.get, ("time", "rating", "weight"))
        events = Events(users, items, self._positive, times, ratings, weights=weights)
        seen = (
            events.positive if ratings is None else events.positive | ~np.isnan(ratings)
        )
        keep = seen & (users != UNKNOWN) & (items != UNKNOWN)
        return events if keep.all() else events.select(keep)

    def filter(
        self, *, min_rating: float | None = None, min_interactions: int | None = None
    ) -> Interactions:
        """Keeps rows rated `min_rating` or more, then the users and items that have
        `min_interactions` distinct interactions among what is kept (the k-core).

        An item that was rated lower still counts as seen, so it is not offered back.
        """
        data = self
        if min_rating is not None:
            data = data.apply_min_rating(min_rating)
        if min_interactions is not None and len(data):
            least = checks.positive_int("min_interactions", min_interactions)
            users, items = data._histories.core(least)
            active = users[data._users] & items[data._items]
            low_rated = data._low_rated
            data = data._take(active, "below min_interactions")
            data.read_options = replace(data.read_options, min_interactions=least)
            if low_rated is not None:
                kept = data._user_ids.rows(low_rated.users) != UNKNOWN
                data._add_low_rated([low_rated._take(kept[low_rated._users])])
        data._require_rows()
        return data

    def apply_min_rating(self, min_rating: float) -> Interactions:
        """As `filter(min_rating=)`, except that the result may have no rows."""
        is_liked = self._column("rating", "min_rating") >= min_rating
        data = self._take(is_liked, "below min_rating")
        data._add_low_rated([self._low_rated, self._take(~is_liked)])
        threshold = max(float(min_rating), self.read_options.min_rating or -np.inf)
        data.read_options = replace(self.read_options, min_rating=threshold)
        return data

    def split_last(self, n: int = 1, *, seed: int = 0) -> Split:
        """Holds out each user's latest `n` baskets, whole; every user keeps their first.

        Without times it holds out the items of each user's last rows. If no user has
        two baskets, `seed` picks `n` items from each one.
        """
        n = checks.positive_int("n", n)
        if "time" in self._extras:
            held = splits.last_baskets(
                self._users, self._extras["time"], self._positive, n
            )
            if held.any():
                return self._split(held)
        return self._split_items(self._histories.reshuffled(seed), n)

    def split_one(self, *, seed: int = 0) -> Split:
        """Holds out one item of each user, with all its rows: a random one of their last
        basket or, without times, of all that they have."""
        histories = self._histories
        timed = "time" in self._extras
        return self._split_items(
            histories.reshuffled(seed) if timed else histories.shuffled(seed), 1
        )

    def _split_items(self, histories: Histories, n: int) -> Split:
        held = histories.select(histories.latest(n))
        return self._split(held.contains(self._users, self._items))

    def split_by_time(self, cutoff: Any = None, *, test_fraction: float = 0.2) -> Split:
        """Holds out the rows at or after `cutoff`, or else the latest `test_fraction`.

        `cutoff` is a date, or a number on the time column's own scale.
        """
        times = self._column("time", "split_by_time")
        return self._split(splits.after(self._users, times, cutoff, test_fraction))

    def split_random(self, test_fraction: float = 0.2, *, seed: int = 0) -> Split:
        """Holds out a random share of the pairs; the rows of a pair stay together."""
        pairs, _ = pd.factorize(self._pairs, sort="time" in self._extras)
        return self._split(splits.random_groups(pairs, test_fraction, seed))

    def _split(self, held: np.ndarray) -> Split:
        if held.all() or not held.any():
            raise ValueError(
                f"The split leaves the {'training' if held.any() else 'test'} part "
                "empty. split_last needs a user with two items; the other splits need "
                "a cutoff or fraction with rows on both sides."
            )
        train, test = self._take(~held), self._take(held)
        if (low := self._low_rated) is not None:
            later = np.zeros(len(low), bool)
            if "time" in low._extras:
                firsts = pd.Series(test._extras["time"]).groupby(test._users).min()
                owners = test._user_ids.rows(low.users)[low._users]
                later = low._extras["time"] >= firsts.reindex(owners).to_numpy()
            train._add_low_rated([low._take(~later)])
            test._add_low_rated([low._take(later)])
        return train, test


Split = tuple[Interactions, Interactions]  # The training part, then the test part.


def require_interactions(data: Any) -> None:
    if not isinstance(data, Interactions):
        raise TypeError(
            f"Expected Interactions, not {type(data).__name__}. Wrap a DataFrame "
            "in tfrecs.Interactions(frame), or load a file with tfrecs.read(path)."
        )
