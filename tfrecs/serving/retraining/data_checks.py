"""The gate's checks of the data, which run before any training.

Each compares new rows with the stored ones, and returns a sentence if it finds evidence
that they are broken. The expected values come from the latest stored rows, so they
follow each log's own rates of new users, new items and repeats.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.stats

from tfrecs.data.corpus import Corpus
from tfrecs.data.events import Events
from tfrecs.data.feeds import Feed
from tfrecs.data.graph import SIDES, Side
from tfrecs.data.id_checks import describe_respelt_ids
from tfrecs.data.ids import UNKNOWN, Ids
from tfrecs.data.parsing import convert_to_dates, on_one_clock
from tfrecs.serving.retraining.affinity import compute_affinities

DAY_SECONDS = 86_400.0
MIN_STORED_ROWS = 200  # Fewer give no usable rates.
MIN_REFERENCE_ROWS = 500
MIN_AFFECTED_USERS = 3
CONFIDENCE = 0.995  # Of the one-sided tests over users.

# The known share, relative to the expected one, below which ids are refused. A campaign
# can bring many new users, but not many new items.
MIN_KNOWN_RATIOS = {"user": 1 / 3, "item": 3 / 4}
MIN_EXPECTED_KNOWN_IDS = {"user": 15, "item": 10}
MAX_KNOWN_P_VALUE = 1e-4

MAX_ROW_COUNT_RATIO = 10
MIN_DISTINCT_RATIO = 0.1
MIN_EXPECTED_DISTINCT_IDS = 50

MAX_USER_SHARE = 0.1
MAX_USER_RECORD_RATIO = 3
MIN_DOMINANT_USER_ROWS = 100

MAX_OUT_OF_RANGE_SHARE = 0.1
MIN_GAP_SECONDS = 90 * DAY_SECONDS
MAX_CLOCK_SKEW_SECONDS = 2 * DAY_SECONDS

MIN_AFFINITY_RATIO = 0.5
MIN_AFFINITY_USERS = 8
MIN_EXPECTED_AFFINITY = 0.05


def convert_to_seconds(stored: Events, new: Events) -> tuple[Events, Events, bool]:
    """Return both with float times on one scale, and whether those are epoch seconds.

    Neither has times if one has none, or if they cannot be compared.
    """
    untimed = replace(stored, times=None), replace(new, times=None), False
    if stored.times is None or new.times is None:
        return untimed
    try:
        columns = on_one_clock([stored.times, new.times])
    except ValueError:
        return untimed
    dates = convert_to_dates(columns)
    if dates is not None:
        columns = [times.view(np.int64) / 1e9 for times in dates]
    stored = replace(stored, times=columns[0].astype(float))
    return stored, replace(new, times=columns[1].astype(float)), dates is not None


def format_time(value: float, is_dated: bool) -> str:
    if is_dated:
        return f"{pd.Timestamp(value, unit='s'):%Y-%m-%d %H:%M}"
    return f"{value:.12g}"


def get_indices(events: Events, side: Side) -> np.ndarray:
    return events.users if side == "user" else events.items


def describe_dominant_user(
    user_ids: Ids, row_counts: np.ndarray, record_count: int
) -> str | None:
    """Describe a user with a large share of the new rows, far above `record_count`."""
    index = row_counts.argmax()
    row_count = row_counts[index]
    max_row_count = max(
        MIN_DOMINANT_USER_ROWS,
        MAX_USER_SHARE * row_counts.sum(),
        MAX_USER_RECORD_RATIO * record_count,
    )
    if row_count <= max_row_count:
        return None
    return (
        f"One user, {user_ids.texts[index]!r}, has {row_count:,} of the "
        f"{row_counts.sum():,} new rows. No earlier user had over {record_count:,} in "
        "such a period."
    )


def mark_known_ids(
    corpus: Corpus, live: Corpus, listed_items: Ids | None
) -> dict[Side, np.ndarray]:
    """Mark the ids of `corpus`, which extends `live`, that `live` or a table has."""
    is_known = {
        side: np.arange(len(corpus.ids(side))) < len(live.ids(side)) for side in SIDES
    }
    if listed_items is not None:
        is_known["item"] |= listed_items.rows(corpus.item_ids.values) != UNKNOWN
    return is_known


def check_feed(live: Corpus, feed: Feed, listed_items: Ids | None = None) -> list[str]:
    """Return a sentence for each check that a feed fails.

    Args:
        listed_items: The ids of the feed's item table, which count as known.
    """
    if feed.conflict is not None:
        return [feed.conflict]
    if not len(feed.events):
        return []
    lacks_times = live.events.times is not None and feed.events.times is None
    if lacks_times and live.timeline.repeats:
        return [
            "The feed has no time column, so a later feed could not tell its rows from "
            "repeats. Add the time column."
        ]
    is_known = mark_known_ids(feed.corpus, live, listed_items)
    min_interactions = live.read_options.min_interactions if live.read_options else None
    checks = NewEventChecks(
        feed.corpus, live.events, feed.events, is_known, min_interactions
    )
    return checks.run()


class NewEventChecks:
    """The checks of events that are added to stored ones.

    Args:
        corpus: Holds the ids that both sets of events index.
        stored, new: The earlier events, and the added ones.
        is_known: For each side, marks the ids that the live version or a table has.
        min_interactions: The log's filter. It removed rare ids, so those do not count
            as unknown.
    """

    def __init__(
        self,
        corpus: Corpus,
        stored: Events,
        new: Events,
        is_known: Mapping[Side, np.ndarray],
        min_interactions: int | None = None,
    ) -> None:
        self._corpus = corpus
        self._is_known = is_known
        self._min_interactions = min_interactions or 1
        self._stored, self._new, self._is_dated = convert_to_seconds(stored, new)
        self._has_order = stored.times is not None
        if stored.times is None:
            order = np.random.default_rng(0).permutation(len(stored))
        else:
            order = np.argsort(stored.times, kind="stable")
        # The latest stored rows stand for a clean feed, and the rest for its live model.
        row_count = min(max(len(new), MIN_REFERENCE_ROWS), len(stored) // 4)
        self._earlier = stored.select(order[: len(stored) - row_count])
        self._reference = stored.select(order[len(stored) - row_count :])
        # Later rows of a long feed are further from the stored ones than the reference is.
        self._sample = new
        if new.times is not None:
            self._sample = new.select(np.argsort(new.times, kind="stable")[:row_count])

    def run(self) -> list[str]:
        """Return a sentence for each check that fails."""
        failures = [self._check_spelling(side) for side in SIDES]
        if len(self._stored) >= MIN_STORED_ROWS:
            for index, side in enumerate(SIDES):
                failures[index] = failures[index] or self._check_unknown_ids(side)
            failures += [
                self._check_time_range(),
                self._check_user_share() or self._check_distinct_ids("user"),
                self._check_distinct_ids("item"),
                self._check_row_count(),
                self._check_ratings(),
                self._check_affinity(),
            ]
        return [failure for failure in failures if failure is not None]

    def _affects_many_users(self, mask: np.ndarray) -> bool:
        user_count = len(np.unique(self._new.users))
        min_count = max(MAX_OUT_OF_RANGE_SHARE * user_count, MIN_AFFECTED_USERS)
        return len(np.unique(self._new.users[mask])) >= min(min_count, user_count)

    def _check_spelling(self, side: Side) -> str | None:
        ids = self._corpus.ids(side).values
        new_ids = ids[np.unique(get_indices(self._new, side))]
        return describe_respelt_ids(Ids(ids[self._is_known[side]]), new_ids, side)

    def _check_unknown_ids(self, side: Side) -> str | None:
        if side == "user" and not self._has_order:
            return None  # Without times, the log does not show its rate of new users.
        indices = get_indices(self._sample, side)
        is_known = self._is_known[side][indices]
        is_counted = is_known | (
            np.bincount(indices)[indices] >= self._min_interactions
        )
        users = self._sample.users[is_counted]
        if len(np.unique(users)) < MIN_AFFECTED_USERS:
            return None
        was_known = np.isin(
            get_indices(self._reference, side), get_indices(self._earlier, side)
        )
        # Means over users, so that no single user moves them.
        shares = pd.Series(is_known[is_counted]).groupby(users).mean()
        share = shares.mean()
        expected = pd.Series(was_known).groupby(self._reference.users).mean().mean()
        id_count = len(np.unique(indices[is_counted]))
        if expected * id_count < MIN_EXPECTED_KNOWN_IDS[side]:
            return None
        p_value = scipy.stats.binom.cdf(share * id_count, id_count, min(expected, 0.95))
        upper_bound = (
            share + scipy.stats.t.ppf(CONFIDENCE, len(shares) - 1) * shares.sem()
        )
        if (
            upper_bound >= MIN_KNOWN_RATIOS[side] * expected
            or p_value > MAX_KNOWN_P_VALUE
        ):
            return None
        texts = self._corpus.ids(side).texts
        return (
            f"{1 - share:.0%} of the new rows' {side}s are unknown, against "
            f"{1 - expected:.0%} in the latest earlier rows. Their ids look like "
            f"{texts[indices[~is_known][0]]!r}, and the known ones like "
            f"{texts[get_indices(self._reference, side)[-1]]!r}."
        )

    def _check_time_range(self) -> str | None:
        if self._stored.times is None or self._new.times is None:
            return None
        times = self._new.times
        start = self._stored.times.min()
        end = self._stored.times.max()
        max_gap = max(end - start, MIN_GAP_SECONDS if self._is_dated else 0)
        later_times = np.unique(np.append(times[times > end], end))
        gap_starts = later_times[:-1][np.diff(later_times) > max_gap]
        max_time = gap_starts.min(initial=np.inf)
        present = time.time() + MAX_CLOCK_SKEW_SECONDS
        if self._is_dated and np.median(self._stored.times) < present:
            max_time = min(max_time, present)
        is_outside = (times < start) | (times > max_time)
        if not self._affects_many_users(is_outside):
            return None
        example, first, last = (
            format_time(value, self._is_dated)
            for value in (times[is_outside][0], start, end)
        )
        return (
            f"{is_outside.sum():,} of the {len(times):,} new rows have times such as "
            f"{example}, which do not continue the earlier rows, from {first} to {last}."
        )

    @cached_property
    def _window_indices(self) -> np.ndarray | None:
        """Each stored row's time window. A window is as long as the new rows' period."""
        if self._stored.times is None or self._new.times is None:
            return None
        ages = self._stored.times.max() - self._stored.times
        min_length = DAY_SECONDS if self._is_dated else max(ages.max() / 365, 1e-9)
        return (ages // max(np.ptp(self._new.times), min_length)).astype(np.int64)

    def _check_user_share(self) -> str | None:
        row_counts = np.bincount(self._new.users)
        if row_counts.max() <= MIN_DOMINANT_USER_ROWS:
            return None
        keys = self._stored.users.astype(np.int64)
        windows = self._window_indices
        if windows is not None:
            keys = keys * (windows.max() + 1) + windows
        record_count = pd.Series(keys).value_counts().max()
        return describe_dominant_user(self._corpus.user_ids, row_counts, record_count)

    def _check_row_count(self) -> str | None:
        windows = self._window_indices
        if windows is None or not windows.any():
            return None
        record_count = int(np.bincount(windows).max())
        if len(self._new) <= max(
            MAX_ROW_COUNT_RATIO * record_count, MIN_REFERENCE_ROWS
        ):
            return None
        return (
            f"There are {len(self._new):,} new rows, and no earlier period of that length "
            f"had over {record_count:,}."
        )

    def _check_distinct_ids(self, side: Side) -> str | None:
        id_count = len(np.unique(get_indices(self._new, side)))
        expected = len(np.unique(get_indices(self._reference, side)[-len(self._new) :]))
        is_comparable = self._has_order or side == "item"
        if not is_comparable or expected < MIN_EXPECTED_DISTINCT_IDS:
            return None
        if id_count >= MIN_DISTINCT_RATIO * expected:
            return None
        return (
            f"The {len(self._new):,} new rows have only {id_count:,} distinct {side}(s), "
            f"against at least {expected:,} in as many earlier rows."
        )

    def _check_ratings(self) -> str | None:
        stored = self._stored.liked().ratings
        if stored is None or self._new.ratings is None:
            return None
        stored = stored[~np.isnan(stored)]
        if len(stored) < MIN_STORED_ROWS:
            return None
        ratings = self._new.ratings.astype(np.float32)
        low = np.float32(stored.min())
        high = np.float32(stored.max())
        is_outside = self._new.positive & ((ratings < low) | (ratings > high))
        if is_outside.mean() <= MAX_OUT_OF_RANGE_SHARE:
            return None
        if not self._affects_many_users(is_outside):
            return None
        return (
            f"{is_outside.sum():,} of the {len(ratings):,} new rows have ratings such as "
            f"{ratings[is_outside][0]:g}, and the earlier positives range from {low:g} to "
            f"{high:g}. If the log was read with --min-rating, pass it."
        )

    def _check_affinity(self) -> str | None:
        affinities = compute_affinities(self._stored, self._sample)
        if len(affinities) < MIN_AFFINITY_USERS:
            return None
        reference = compute_affinities(self._earlier, self._reference)
        if (
            len(reference) < MIN_AFFINITY_USERS
            or reference.mean() < MIN_EXPECTED_AFFINITY
        ):
            return None
        test = scipy.stats.ttest_ind(
            affinities,
            MIN_AFFINITY_RATIO * reference,
            equal_var=False,
            alternative="less",
        )
        if not test.pvalue < 1 - CONFIDENCE:
            return None
        return (
            "The new rows' items are unrelated to their users' histories (AUC "
            f"{0.5 + affinities.mean():.2f}, against {0.5 + reference.mean():.2f} in the "
            "latest earlier rows). The user and item columns may be misaligned."
        )
