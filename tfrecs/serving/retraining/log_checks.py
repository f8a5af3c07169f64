"""The gate's checks of a whole log, which is to replace the live version's rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfrecs.data.activity import find_outlier_users
from tfrecs.data.corpus import Corpus
from tfrecs.data.events import Events
from tfrecs.data.graph import SIDES
from tfrecs.data.id_checks import describe_respelt_ids
from tfrecs.data.ids import Ids
from tfrecs.data.interactions import Interactions
from tfrecs.serving.retraining import data_checks

MIN_SIZE_RATIO = 0.5  # Of the live version's rows, and of its users.
MAX_MISSING_ROW_SHARE = 0.1
MAX_LATER_ROW_SHARE = 0.1


@dataclass(frozen=True)
class LogComparison:
    """The result of `check_log`.

    Attributes:
        failures: A sentence for each check that failed.
        is_later: Marks the live version's events that follow the log's last.
    """

    failures: list[str]
    is_later: np.ndarray


def check_log(
    live: Corpus, log: Interactions, listed_items: Ids | None
) -> LogComparison:
    """Compare a log with the live version's rows.

    Args:
        listed_items: The ids of the log's item table, which count as known.
    """
    corpus, log_events = live.add_ids(log)
    stored, events, is_dated = data_checks.convert_to_seconds(live.events, log_events)
    is_later = np.zeros(len(stored), bool)
    is_covered = np.ones(len(stored), bool)
    is_new = np.zeros(len(events), bool)
    if stored.times is not None and events.times is not None:
        is_later = stored.times > events.times.max()
        is_covered = ~is_later & (stored.times >= events.times.min())
        is_new = events.times > stored.times.max()
    # Removing a bot from the log is no loss of data.
    is_typical = ~find_outlier_users(np.bincount(stored.users))[stored.users]
    typical = stored.select(is_typical)
    failures = [
        _check_size(typical, events),
        _check_times(live.events, log_events),
        _check_end(typical, events, is_dated),
        _check_coverage(stored.select(is_covered & is_typical), events, corpus),
    ]
    if listed_items is not None:
        failures.append(
            describe_respelt_ids(Ids(log.items), listed_items.values, "item")
        )
    addition_failures = _check_later_rows(
        corpus, live, log_events, is_new, listed_items
    )
    if not addition_failures:
        failures.append(_check_user_share(stored, events, corpus))
    return LogComparison([*filter(None, failures), *addition_failures], is_later)


def _check_size(stored: Events, events: Events) -> str | None:
    user_count = len(pd.unique(events.users))
    live_user_count = len(pd.unique(stored.users))
    ratio = min(len(events) / len(stored), user_count / live_user_count)
    if ratio >= MIN_SIZE_RATIO:
        return None
    return (
        f"The log has {len(events):,} rows and {user_count:,} users, against "
        f"{len(stored):,} and {live_user_count:,} in the live version."
    )


def _check_times(stored: Events, events: Events) -> str | None:
    if stored.times is None or events.times is not None:
        return None
    return "The log has no time column, and the live version's rows have one."


def _check_end(stored: Events, events: Events, is_dated: bool) -> str | None:
    if stored.times is None or events.times is None:
        return None
    later_share = np.mean(stored.times > events.times.max())
    if later_share <= MAX_LATER_ROW_SHARE:
        return None
    return (
        f"The log ends at {data_checks.format_time(events.times.max(), is_dated)}, and "
        f"{later_share:.0%} of the live version's rows are later."
    )


def _check_coverage(covered: Events, events: Events, corpus: Corpus) -> str | None:
    """Pairs are compared without their times, which a new export may write otherwise."""
    if not len(covered):
        return "The log's times do not overlap those of the live version."
    shape = len(corpus.user_ids), len(corpus.item_ids)
    covered_keys, keys = (
        pd.Index(np.ravel_multi_index((part.users, part.items), shape))
        for part in (covered, events)
    )
    is_missing = ~covered_keys.isin(keys)
    missing_share = is_missing.mean()
    if covered.times is not None and events.times is not None:
        # Where users repeat items, a missing month leaves most pairs in the log.
        row_count = np.count_nonzero(events.times <= covered.times.max())
        missing_share = max(missing_share, 1 - row_count / len(covered))
    if missing_share <= MAX_MISSING_ROW_SHARE:
        return None
    message = (
        f"The log lacks {missing_share:.0%} of the live version's rows in the period that "
        "it covers"
    )
    if not is_missing.any():
        return f"{message}."
    index = is_missing.argmax()
    return (
        f"{message}, such as user {corpus.user_ids.texts[covered.users[index]]!r} "
        f"with item {corpus.item_ids.texts[covered.items[index]]!r}."
    )


def _check_user_share(stored: Events, events: Events, corpus: Corpus) -> str | None:
    stored_counts = np.bincount(stored.users, minlength=len(corpus.user_ids))
    log_counts = np.bincount(events.users, minlength=len(corpus.user_ids))
    added_counts = np.maximum(log_counts - stored_counts, 0)
    return data_checks.describe_dominant_user(
        corpus.user_ids, added_counts, int(stored_counts.max())
    )


def _check_later_rows(
    corpus: Corpus,
    live: Corpus,
    events: Events,
    is_new: np.ndarray,
    listed_items: Ids | None,
) -> list[str]:
    """Check the rows that follow the live version's as a feed for the log's others."""
    if is_new.all() or not is_new.any():
        return []
    earlier = events.select(~is_new)
    is_known = data_checks.mark_known_ids(corpus, live, listed_items)
    for side in SIDES:
        is_known[side][data_checks.get_indices(earlier, side)] = True
    return data_checks.NewEventChecks(
        corpus, earlier, events.select(is_new), is_known
    ).run()
