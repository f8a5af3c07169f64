"""`update` stores each event once, however feeds overlap."""

import itertools

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import read, table
from tfrecs.data.corpus import Corpus
from tfrecs.data.feeds import match_feed
from tfrecs.data.read_options import ReadOptions
from tfrecs.data.reading import read_files

ORDERS = tfrecs.datasets.synthetic_orders(users=100).to_frame()
ORDERS["time"] += pd.Timedelta(seconds=1234)
IS_STORED = ORDERS["time"] < "2024-12-01"
FEED = ORDERS[ORDERS["time"] >= "2024-10-01"]
WEIGHTS = {"view": 1, "purchase": 5, "remove": 0}


def apply_feeds(log, *feeds, **options):
    corpus = Corpus.of(tfrecs.Interactions(log, **options))
    for frame in feeds:
        feed = match_feed(corpus, tfrecs.Interactions(frame, **options))
        assert feed.conflict is None
        corpus = feed.corpus.append_events(feed.events)
    return corpus


def get_rows(corpus):
    events = corpus.events
    users = corpus.user_ids.values[events.users]
    return sorted(
        zip(users, corpus.item_ids.values[events.items], events.times, strict=True)
    )


def to_epoch(frame, unit):
    return frame.assign(time=(frame["time"] - pd.Timestamp(0)) // pd.Timedelta(1, unit))


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_feeds_equal_the_whole_log(seed):
    rng = np.random.default_rng(seed)
    log = pd.concat([ORDERS, ORDERS.sample(frac=0.05, random_state=seed)])
    cutoffs = sorted(log["time"].quantile([0.5, *rng.uniform(0.5, 1, 4), 1]))
    feeds = []
    for previous, cutoff in itertools.pairwise(cutoffs):
        start = previous - pd.Timedelta(days=rng.integers(40))
        feeds.append(
            log[log["time"].between(start, cutoff)].sample(frac=1, random_state=0)
        )
    corpus = apply_feeds(log[log["time"] <= cutoffs[0]], *feeds, feeds[1])
    assert get_rows(corpus) == get_rows(apply_feeds(log))


TIME_FORMATS = {
    "dates": lambda frame: frame,
    "seconds": lambda frame: to_epoch(frame, "s"),
    "milliseconds": lambda frame: to_epoch(frame, "ms"),
    "float seconds": lambda frame: to_epoch(frame, "s").astype({"time": float}),
    "minutes": lambda frame: frame.assign(time=frame["time"].dt.floor("min")),
    "days": lambda frame: frame.assign(time=frame["time"].dt.floor("D")),
}


@pytest.mark.parametrize("log_format", TIME_FORMATS)
@pytest.mark.parametrize("feed_format", TIME_FORMATS)
def test_events_match_across_time_units(log_format, feed_format):
    log = TIME_FORMATS[log_format](ORDERS[IS_STORED])
    feed = TIME_FORMATS[feed_format](FEED)
    assert len(apply_feeds(log, feed, feed).events) == len(ORDERS)


def test_feed_that_repeats_its_own_rows_is_stored_once():
    corpus = apply_feeds(ORDERS[IS_STORED], pd.concat([FEED, FEED]))
    assert len(corpus.events) == len(ORDERS)


def test_overlapping_files_are_read_once(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    paths[0].write_text("user,item,time\nu,a,1\nu,b,2\nu,b,2\n")
    paths[1].write_text("user,item,time\nu,b,2\nu,c,3\n")
    rows = read_files(paths, ReadOptions(), may_overlap=True)
    assert list(rows.to_frame()["item"]) == ["a", "b", "b", "c"]
    assert rows.columns == ["user", "item", "time"]


@pytest.mark.parametrize(
    ("log", "feed", "cause"),
    [
        (ORDERS, FEED.drop(columns="time"), "no time column"),
        (ORDERS, FEED.assign(time=FEED["time"] + pd.Timedelta(hours=2)), r"\+2 hours"),
        (ORDERS, FEED.assign(time=FEED["time"].dt.day_of_year), "not epoch times"),
        (to_epoch(ORDERS, "s"), to_epoch(FEED, "D"), "one unit"),
        (to_epoch(ORDERS, "D"), to_epoch(FEED, "h"), "one unit"),
    ],
    ids=["no times", "time zone", "day of year", "days for seconds", "hours for days"],
)
def test_update_refuses_feed_that_cannot_be_matched(log, feed, cause):
    model = tfrecs.Popularity(tfrecs.Interactions(log))
    with pytest.raises(ValueError, match=cause):
        model.update(tfrecs.Interactions(feed))
    assert len(model.corpus.events) == len(log)


def test_later_repeats_of_stored_baskets_are_new():
    repeats = FEED.assign(time=FEED["time"] + pd.Timedelta(days=100))
    assert len(apply_feeds(ORDERS, repeats).events) == len(ORDERS) + len(FEED)


def test_row_without_a_time_is_replaced_by_its_timed_copy():
    log = tfrecs.datasets.synthetic(users=50).to_frame().sort_values("time")
    corpus = apply_feeds(log[:-40], log[-40:].drop(columns="time"), log[-60:])
    assert get_rows(corpus) == get_rows(apply_feeds(log))


def test_purchase_on_the_date_of_a_view_is_new():
    log = pd.DataFrame({"user": "u", "item": ["a", "b"], "event": "view"})
    log["time"] = "2024-01-01"
    feed = log[:1].assign(event="purchase")
    corpus = apply_feeds(log, feed, feed, log, weight=WEIGHTS)
    assert sorted(corpus.events.weights) == [1, 1, 5]


@pytest.mark.parametrize("time", [{"time": 1}, {}], ids=["timed", "untimed"])
def test_changed_rating_replaces_the_stored_one(time):
    log = pd.DataFrame(
        {"user": "u", "item": ["a", "b", "c"], "rating": [5, 1, 5], **time}
    )
    model = tfrecs.Popularity(tfrecs.Interactions(log).filter(min_rating=4))
    model.update(tfrecs.Interactions(log.assign(rating=[2, 4, 5])))
    assert sorted(model.history_of("u")) == ["b", "c"]
    assert sorted(model.corpus.events.ratings) == [2, 4, 5]


def test_unrated_rows_with_label_0_are_not_new():
    rows = table(("u", "a", 1), ("u", "b", 0), columns="user item label")
    assert not len(match_feed(Corpus.of(rows), rows).events)


def test_saved_model_applies_its_min_rating_in_update(tmp_path):
    log = read(tmp_path, "user,item,rating\nu,a,5\nv,b,4\nv,c,5\n", min_rating=4)
    tfrecs.Popularity(log).save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras")
    feed = table(("u", "b", 1), columns="user item rating")
    assert model.update(feed).history_of("u") == ["a"]
    assert list(model.recommend("u").item) == ["c"]
    with pytest.raises(ValueError, match=r"min_rating.*1\.0.*4\.0"):
        model.update(feed.filter(min_rating=1))


def test_update_refuses_rows_read_without_the_logs_event_weights():
    log = pd.DataFrame({"user": "u", "item": ["a", "b"], "event": ["view", "purchase"]})
    model = tfrecs.Popularity(tfrecs.Interactions(log, weight=WEIGHTS))
    with pytest.raises(ValueError, match=r"without the events \['remove'\]"):
        model.update(tfrecs.Interactions(log.assign(event="remove")))
