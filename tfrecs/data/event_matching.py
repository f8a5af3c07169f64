"""Matches a feed against stored events, so that each event is stored once.

An event is identified by its user, item, time and weight (its event type). Identical
rows are counted: a feed with three copies of a row that is stored twice adds one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfrecs.data.events import Events
from tfrecs.data.parsing import convert_to_dates, on_one_clock

# A day, an hour, a minute and a second, in milliseconds.
_TIME_RESOLUTIONS = (86_400_000, 3_600_000, 60_000, 1000)
_MAX_ZONE_OFFSET = 14 * 3_600_000
# A feed with this much more of repeated rows than the log is overlapping exports.
_MAX_EXCESS_DUPLICATE_SHARE = 0.2
# The evidence that a feed repeats stored events at other times.
_MIN_SHIFTED_ROWS = 10
_MIN_SHIFTED_USERS = 5


@dataclass(frozen=True)
class EventMatch:
    """The result of `match_events`.

    Attributes:
        is_new: Marks the feed's events to store, shape `[feed_count]`.
        superseded: Indices of the stored events that new ones correct.
        conflict: Why the feed cannot be matched, if it cannot. `is_new` then marks
            every event that was not recognized.
    """

    is_new: np.ndarray
    superseded: np.ndarray
    conflict: str | None = None


def hash_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a uint64 key for each row of the columns."""
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def count_earlier_copies(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, how many equal keys precede it."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()


def match_events(
    stored: Events,
    feed: Events,
    *,
    has_repeats: bool,
    has_event_types: bool,
    reorders: bool = False,
) -> EventMatch:
    """Find the events of `feed` that `stored` lacks.

    Args:
        stored, feed: Events with the same user and item indices, and comparable times.
        has_repeats: Whether users repeat items. If so, a stored pair in a feed without
            times is ambiguous.
        has_event_types: Whether weights stand for event types and not for amounts.
        reorders: Whether, in a timed log without repeats, a row with no time replaces
            its stored event and so becomes the user's latest. Otherwise it is skipped.
    """
    no_indices = np.zeros(0, int)
    if not len(feed) or not len(stored):
        return EventMatch(np.ones(len(feed), bool), no_indices)
    is_distinct = ~_find_overlap_copies(stored, feed)
    matcher = _Matcher(stored, feed, is_distinct)
    duplicates = matcher.match_duplicates()
    lacks_times = stored.times is not None and feed.times is None
    if lacks_times and has_repeats and len(duplicates):
        conflict = (
            f"The new rows have no time column, and {len(duplicates):,} of them have a "
            "stored user and item. Each may be a repeat or a row that is already stored. "
            "Add the time column."
        )
        return EventMatch(is_distinct, no_indices, conflict)
    is_new = matcher.feed_unmatched.copy()
    superseded = matcher.match_corrections(has_event_types)
    if lacks_times and reorders:
        return EventMatch(is_distinct, np.append(duplicates, superseded))
    return EventMatch(is_new, superseded, matcher.find_clock_conflict())


def _find_overlap_copies(stored: Events, feed: Events) -> np.ndarray:
    """Mark the feed's repeated rows, unless the stored log has such rows as often."""

    def find_copies(events: Events) -> np.ndarray:
        columns = [v for name, v in events.columns().items() if name in feed.columns()]
        return pd.Index(hash_rows(columns)).duplicated()

    is_copy = find_copies(feed)
    if not is_copy.any():
        return is_copy
    if stored.counts is None:
        stored_share = find_copies(stored).mean()
    else:
        stored_share = 1 - len(stored) / stored.counts.sum()
    if stored_share and is_copy.mean() <= stored_share + _MAX_EXCESS_DUPLICATE_SHARE:
        return np.zeros(len(feed), bool)
    return is_copy


def _convert_times(stored: np.ndarray, feed: np.ndarray) -> list[np.ndarray]:
    """Return int64 milliseconds for dates and epoch times, and otherwise floats."""
    columns = on_one_clock([stored, feed])
    dates = convert_to_dates(columns)
    if dates is None:
        return [times.astype(float) for times in columns]
    # Rounding removes the error of fractional epoch seconds.
    return [(times.view(np.int64) + 500_000) // 1_000_000 for times in dates]


def _join_multisets(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pair the n-th copy of a key in `left` with the n-th in `right`; return indices."""
    order = np.argsort(left, kind="stable")
    sorted_keys = left[order]
    positions = np.searchsorted(sorted_keys, right) + count_earlier_copies(right)
    is_matched = positions < np.searchsorted(sorted_keys, right, "right")
    return order[positions[is_matched]], np.flatnonzero(is_matched)


class _Matcher:
    """Pairs feed events with stored ones in passes, from the strictest key down."""

    def __init__(self, stored: Events, feed: Events, is_distinct: np.ndarray) -> None:
        indices = np.flatnonzero(np.isin(stored.users, feed.users))
        if stored.counts is not None:
            indices = np.repeat(
                indices, np.maximum(stored.counts[indices], 1).astype(int)
            )
        self._stored_indices = indices
        self._stored = self._get_fields(stored.select(indices))
        self._feed = self._get_fields(feed)
        self._stored_unmatched = np.ones(len(indices), bool)
        self.feed_unmatched = is_distinct.copy()
        self._time_fields: list[str] = []
        if stored.times is not None and feed.times is not None:
            self._add_times(*_convert_times(stored.times, feed.times))

    @staticmethod
    def _get_fields(events: Events) -> dict[str, np.ndarray]:
        fields = {"user": events.users, "item": events.items}
        fields = {name: values.astype(np.int64) for name, values in fields.items()}
        fields["positive"] = events.positive
        optional = {
            "rating": events.ratings,
            "weight": events.weights,
            "untimed": events.untimed,
        }
        for name, values in optional.items():
            if values is not None:
                fields[name] = values.astype(np.float32)
        return fields

    def _add_times(self, stored_times: np.ndarray, feed_times: np.ndarray) -> None:
        """Add the exact time and, if one side is truncated, the time at its resolution."""
        self._time_range = stored_times.min(), stored_times.max()
        own_times = stored_times[self._stored_indices]
        self._stored["time"] = own_times
        self._feed["time"] = feed_times
        self._time_fields = ["time"]
        if feed_times.dtype.kind == "f":
            return
        for resolution in _TIME_RESOLUTIONS:
            is_feed_truncated = not (feed_times % resolution).any()
            # A median, since earlier feeds may have added finer times.
            if is_feed_truncated or not np.median(stored_times % resolution):
                if is_feed_truncated:
                    own_times = own_times - own_times % resolution
                self._stored["coarse_time"] = own_times
                self._feed["coarse_time"] = feed_times - feed_times % resolution
                self._time_fields.append("coarse_time")
                return

    def _hash_fields(self, names: Sequence[str]) -> list[np.ndarray]:
        """Return stored and feed keys of the pair and those fields that both have."""
        shared = [name for name in names if name in self._stored and name in self._feed]
        return [
            hash_rows([fields[name] for name in ("user", "item", *shared)])
            for fields in (self._stored, self._feed)
        ]

    def _match(
        self,
        names: Sequence[str],
        stored_mask: np.ndarray | bool = True,
        feed_mask: np.ndarray | bool = True,
        compares_times: bool = True,
    ) -> np.ndarray:
        """Pair unmatched events with equal times and fields; return stored indices."""
        matches = [self._stored_indices[:0]]
        time_fields = self._time_fields if compares_times else []
        for time_field in time_fields or [""]:
            stored_rows = np.flatnonzero(self._stored_unmatched & stored_mask)
            feed_rows = np.flatnonzero(self.feed_unmatched & feed_mask)
            if not len(stored_rows) or not len(feed_rows):
                break
            stored_keys, feed_keys = self._hash_fields([time_field, *names])
            left, right = _join_multisets(
                stored_keys[stored_rows], feed_keys[feed_rows]
            )
            self._stored_unmatched[stored_rows[left]] = False
            self.feed_unmatched[feed_rows[right]] = False
            matches.append(self._stored_indices[stored_rows[left]])
        return np.concatenate(matches)

    def _is_rated(self) -> np.ndarray:
        missing = np.full(len(self.feed_unmatched), np.nan)
        return ~np.isnan(self._feed.get("rating", missing))

    def match_duplicates(self) -> np.ndarray:
        """Match the events that are stored, up to a missing value; return those indices."""
        matches = [self._match(["positive", "rating", "weight"])]
        # Without times, a positive row is not the low rating that preceded it.
        label = [] if self._time_fields else ["positive"]
        matches.append(self._match([*label, "weight"], feed_mask=~self._is_rated()))
        if "weight" in self._stored:
            lacks_weight = np.isnan(self._stored["weight"])
            matches.append(self._match(["positive", "rating"], lacks_weight))
        return np.concatenate(matches)

    def match_corrections(self, has_event_types: bool) -> np.ndarray:
        """Match the events that correct a rating, an amount or a missing time.

        Returns:
            The indices of the stored events.
        """
        superseded = self._match(["weight"], feed_mask=self._is_rated())
        if self._time_fields and "untimed" in self._stored:
            is_untimed = self._stored["untimed"] == 1
            retimed = self._match(["weight"], is_untimed, compares_times=False)
            superseded = np.append(superseded, retimed)
        if "weight" not in self._feed or has_event_types:
            return superseded
        # At one time two weights are two events, unless the weight is the rating.
        is_amount = self._feed["weight"] == self._feed.get("rating", np.nan)
        is_amount |= not self._time_fields
        return np.append(superseded, self._match([], feed_mask=is_amount))

    def find_clock_conflict(self) -> str | None:
        """Describe unmatched events that repeat stored ones on another clock."""
        if not self._time_fields or self.feed_unmatched.sum() < _MIN_SHIFTED_ROWS:
            return None
        stored_keys, feed_keys = self._hash_fields(["rating", "weight"])
        stored = pd.DataFrame(
            {
                "key": stored_keys,
                "user": self._stored["user"],
                "time": self._stored["time"],
            }
        )
        feed = pd.DataFrame(
            {"key": feed_keys, "user": self._feed["user"], "time": self._feed["time"]}
        )
        feed = feed[self.feed_unmatched]
        if feed["time"].dtype.kind == "f":
            return _find_scale_conflict(stored, feed, *self._time_range)
        return _find_zone_conflict(
            stored[self._stored_unmatched], feed, self._time_range[1]
        )


def _is_enough_evidence(rows: pd.DataFrame) -> bool:
    return (
        len(rows) >= _MIN_SHIFTED_ROWS and rows["user"].nunique() >= _MIN_SHIFTED_USERS
    )


def _find_zone_conflict(
    stored: pd.DataFrame, feed: pd.DataFrame, end_time: int
) -> str | None:
    """Detect that most rows within the stored period are stored rows, hours apart."""
    stored = stored[["key", "time"]].assign(stored_time=stored["time"])
    nearest = pd.merge_asof(
        feed.sort_values("time"),
        stored.sort_values("time"),
        on="time",
        by="key",
        direction="nearest",
        tolerance=_MAX_ZONE_OFFSET,
    ).dropna()
    if nearest.empty:
        return None
    offsets = nearest["time"] - nearest["stored_time"]
    offset = offsets.mode().iloc[0]
    shifted = nearest[offsets == offset]
    overlap_count = np.count_nonzero(feed["time"] - offset <= end_time)
    if not _is_enough_evidence(shifted) or 2 * len(shifted) < overlap_count:
        return None
    return (
        f"{len(shifted):,} of the new rows equal stored rows, with times that differ by "
        f"{offset / 3_600_000:+g} hours. Write the times in the stored rows' time zone."
    )


def _find_scale_conflict(
    stored: pd.DataFrame, feed: pd.DataFrame, start_time: float, end_time: float
) -> str | None:
    """Detect rows that do not follow the stored period, and rarely have a new pair."""
    follows = feed["time"].between(end_time, 2 * end_time - start_time, "right")
    feed = feed[~follows]
    is_single = ~stored["key"].duplicated(keep=False)
    new_pair_rates = is_single.groupby(stored["user"]).mean()
    expected_count = feed["user"].map(new_pair_rates).fillna(1).sum()
    is_stored = feed["key"].isin(stored["key"])
    if expected_count < _MIN_SHIFTED_ROWS or not _is_enough_evidence(feed[is_stored]):
        return None
    if 2 * np.count_nonzero(~is_stored) >= expected_count:
        return None
    return (
        f"{is_stored.sum():,} of the new rows equal stored rows, except for their times, "
        f"which range from {feed['time'].min():g} to {feed['time'].max():g}. The stored "
        f"times range from {start_time:g} to {end_time:g}. Write both in one unit."
    )
