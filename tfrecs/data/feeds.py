"""Prepares new rows for a trained model: same reading rules, and each event once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tfrecs.data.corpus import Corpus
from tfrecs.data.event_matching import match_events
from tfrecs.data.events import Events
from tfrecs.data.interactions import Interactions
from tfrecs.data.parsing import on_one_clock
from tfrecs.data.read_options import ReadOptions


@dataclass(frozen=True)
class Feed:
    """New rows, matched against a model's stored events.

    Attributes:
        corpus: The model's corpus with the feed's ids, less the events that it corrects.
        events: The events that `corpus` lacks, in its indices.
        stored_count: How many of the feed's events are already stored.
        conflict: Why the feed cannot be matched, if it cannot. Appending `events` may
            then store an event twice.
    """

    corpus: Corpus
    events: Events
    stored_count: int
    conflict: str | None


def match_feed(corpus: Corpus, rows: Interactions, *, reorders: bool = False) -> Feed:
    """Separate the new events of `rows` from those that `corpus` stores.

    `reorders` is as in `match_events`.
    """
    recorded = corpus.read_options or ReadOptions()
    extended, events = corpus.add_ids(apply_read_options(rows, recorded))
    stored = corpus.events
    if stored.times is not None and events.times is not None and len(events):
        try:
            on_one_clock([stored.times, events.times])
        except ValueError as error:
            return Feed(extended, replace(events, times=None), 0, str(error))
    match = match_events(
        stored,
        events,
        has_repeats=events.times is None and corpus.timeline.repeats,
        has_event_types=rows.read_options.event_weights is not None,
        reorders=reorders,
    )
    if len(match.superseded):
        is_current = np.ones(len(stored), bool)
        is_current[match.superseded] = False
        extended = extended.select_events(is_current)
    stored_count = int(np.count_nonzero(~match.is_new))
    return Feed(extended, events.select(match.is_new), stored_count, match.conflict)


def apply_read_options(rows: Interactions, recorded: ReadOptions) -> Interactions:
    """Return `rows` with the recorded `min_rating`, or raise if they were read otherwise."""
    options = rows.read_options
    options.check_values(recorded)
    event_weights = recorded.event_weights or {}
    excluded = [event for event, weight in event_weights.items() if weight == 0]
    if excluded and "weight" not in rows.columns and options.weight is not False:
        raise ValueError(
            f"The model's log was read without the events {excluded}, but the new rows "
            f"have no weights. Read them with weight={event_weights}, or with "
            "weight=False if they hold no such event."
        )
    needs_filter = options.min_rating is None and "rating" in rows.columns
    if recorded.min_rating is not None and needs_filter:
        return rows.apply_min_rating(recorded.min_rating)
    return rows
