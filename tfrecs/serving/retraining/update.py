"""`tfrecs update`: the live model with a feed's new rows, or with a new item table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tfrecs.data import splits
from tfrecs.data.corpus import Corpus
from tfrecs.data.events import Events
from tfrecs.data.feeds import match_feed
from tfrecs.data.graph import Side
from tfrecs.data.id_checks import describe_unmatched_table
from tfrecs.data.interactions import Interactions
from tfrecs.data.items import ItemTable
from tfrecs.data.read_options import ReadOptions
from tfrecs.evaluation.summary import format_metrics
from tfrecs.models import fitting
from tfrecs.models.recommender import Recommender
from tfrecs.serving.retraining import quality_checks
from tfrecs.serving.retraining.data_checks import check_feed
from tfrecs.serving.retraining.gate import Candidate, GateResult
from tfrecs.serving.retraining.options import JobOptions, Tables
from tfrecs.serving.retraining.quality_checks import MIN_USERS, PairedComparison

_TOO_FEW_USERS = "The new rows have too few users to compare two models."


def update_items(
    model: Recommender, table: ItemTable, description: dict[str, Any], force: bool
) -> Candidate:
    """Give the live model an item table, without training."""
    gate = GateResult(_check_tables(model.corpus, Tables(items=table)))
    if not gate.passed and not force:
        return Candidate(gate)
    gate.notes.append("Only the item table changed; the metrics are from before.")
    fitting.apply_item_table(model, table)
    return Candidate(gate, model, description["metrics"])


def update_model(
    model: Recommender, rows: Interactions, tables: Tables, options: JobOptions
) -> Candidate:
    """Train the live model on the new events of `rows`. A refusal may leave it changed."""
    feed = match_feed(model.corpus, rows)
    row_count = len(feed.events) + feed.stored_count
    print(f"{len(feed.events):,} of the {row_count:,} rows are new to the live version")
    if not len(feed.events) and not tables.users and not tables.knowledge:
        return Candidate(GateResult())
    listed_items = None
    if tables.items is not None and not _check_tables(
        model.corpus, Tables(tables.items)
    ):
        listed_items = tables.items.ids
    gate = GateResult(check_feed(model.corpus, feed, listed_items))
    gate.failures += _check_tables(feed.corpus, tables)
    gate.measurements["new_rows"] = len(feed.events)
    if not gate.passed and not options.force:
        return Candidate(gate)

    corpus = feed.corpus.with_read_options(_merge_read_options(model.corpus, rows))
    fit_options = fitting.Options(options.epochs, options.verbose, [], None)
    side_tables: dict[Side, ItemTable | None] = {
        "item": tables.items,
        "user": tables.users,
    }
    is_held_out = _select_held_out(feed.events, model.corpus)
    held_out = feed.events.select(is_held_out)
    corpus = corpus.append_events(feed.events.select(~is_held_out))
    if not len(held_out):
        gate.notes.append(_TOO_FEW_USERS)
        fitting.continue_training(
            model, corpus, fit_options, side_tables, tables.knowledge
        )
        return Candidate(gate, model)

    test = corpus.to_interactions(held_out)
    protocol = test, options.k, not model.repeats
    before = quality_checks.evaluate_known_users(model, *protocol)
    print(f"Updating {model.name}, with {len(held_out):,} new rows held out")
    fitting.continue_training(model, corpus, fit_options, side_tables, tables.knowledge)
    after = quality_checks.evaluate_known_users(model, *protocol)
    comparison = PairedComparison.from_evaluations(after, before, options.k)
    if comparison.is_conclusive:
        print(format_metrics({"Updated": after, "Live": before}))
        quality_checks.check_against_live(gate, comparison, "the live version")
    else:
        gate.notes.append(_TOO_FEW_USERS)
    if not gate.passed and not options.force:
        return Candidate(gate, metrics=after)
    print(f"{gate}\nTraining on the {len(held_out):,} held-out rows")
    fitting.continue_training(model, model.corpus.append_events(held_out), fit_options)
    return Candidate(gate, model, after)


def _check_tables(corpus: Corpus, tables: Tables) -> list[str]:
    messages = (
        describe_unmatched_table(
            corpus.ids(table.side), table, allow_arrivals=_has_new_titles(corpus, table)
        )
        for table in (tables.items, tables.users)
        if table is not None
    )
    return list(filter(None, messages))


def _has_new_titles(corpus: Corpus, table: ItemTable) -> bool:
    """Tell a table of new products from one that has known products under other ids."""
    if table.side != "item" or table.title_column() is None:
        return False
    return bool(table.titles().astype(str).isin(corpus.titles).mean() < 0.5)


def _merge_read_options(live: Corpus, rows: Interactions) -> ReadOptions:
    """Return the options to record: the log's, with any event types that a feed added."""
    options = rows.read_options
    recorded = live.read_options
    if recorded is None and live.events.weights is None:
        return replace(options, weight=None, event_weights=None)
    if recorded is None:
        return options
    if recorded.event_weights and options.event_weights:
        return replace(recorded, event_weights=options.event_weights)
    return recorded


def _select_held_out(events: Events, live: Corpus) -> np.ndarray:
    """Mark the later half of the events, or none if it could give no evidence."""
    no_events = np.zeros(len(events), bool)
    if len(events) < 2 * MIN_USERS:
        return no_events
    is_held_out = no_events
    if events.times is not None:
        is_held_out = splits.mark_latest(events.users, events.times, 0.5)
    if not is_held_out.any():
        pairs = np.unique([events.users, events.items], axis=1, return_inverse=True)[1]
        is_held_out = splits.random_groups(pairs.ravel(), 0.5, seed=0)
    users = np.unique(events.users[is_held_out & events.positive])
    known_count = np.isin(users, np.flatnonzero(live.lengths("user"))).sum()
    return is_held_out if known_count >= MIN_USERS else no_events
