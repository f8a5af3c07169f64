"""The gate's checks: broken data fails them, and clean data and noise do not."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tfrecs.data.corpus import Corpus
from tfrecs.data.feeds import match_feed
from tfrecs.serving.retraining.data_checks import check_feed
from tfrecs.serving.retraining.log_checks import check_log
from tfrecs.serving.retraining.quality_checks import PairedComparison

ORDERS = tfrecs.datasets.synthetic_orders(users=400).to_frame()
ORDERS = ORDERS.sort_values("time", kind="stable", ignore_index=True).assign(rating=4)
LOG = ORDERS[ORDERS["time"] < "2024-12-01"]
FEED = ORDERS[len(LOG) :][:500]
LIVE = Corpus.of(tfrecs.Interactions(LOG))
BOT = FEED.iloc[[-1] * 3000].assign(
    user="bot", time=FEED["time"].max() - pd.to_timedelta(np.arange(3000), "s")
)


def get_feed_failures(frame, live=LIVE):
    return " ".join(check_feed(live, match_feed(live, tfrecs.Interactions(frame))))


def get_log_failures(frame, live=LIVE):
    return " ".join(check_log(live, tfrecs.Interactions(frame), None).failures)


def shuffle_items(frame):
    return frame.assign(item=np.random.default_rng(0).permutation(frame["item"]))


def shift_times(frame, **offset):
    return frame.assign(time=frame["time"] + pd.DateOffset(**offset))


BROKEN_FEEDS = {
    "upper case": (FEED.assign(item=FEED["item"].str.upper()), "only in letter case"),
    "no zeros": (
        FEED.assign(user=FEED["user"].str.replace("-0", "-")),
        "leading zeros",
    ),
    "item prefix": (FEED.assign(item="x" + FEED["item"]), "items are unknown"),
    "user prefix": (FEED.assign(user="x" + FEED["user"]), "users are unknown"),
    "swapped": (FEED.assign(user=FEED["item"], item=FEED["user"]), "are unknown"),
    "shuffled": (shuffle_items(FEED), "misaligned"),
    "bot": (pd.concat([FEED, BOT]), "One user, 'bot', has 3,000"),
    "one item": (FEED.assign(item="tea-001"), "only 1 distinct item"),
    "no times": (FEED.assign(user="new").drop(columns="time"), "no time column"),
    "past": (shift_times(FEED, years=-54), "do not continue"),
    "future": (shift_times(FEED, years=100), "do not continue"),
    "rating scale": (FEED.assign(rating=80), "ratings such as 80"),
    "flood": (LOG.assign(time=FEED["time"].max()), "no earlier period"),
}


@pytest.mark.parametrize("name", BROKEN_FEEDS)
def test_broken_feed_fails_with_its_cause(name):
    frame, cause = BROKEN_FEEDS[name]
    assert cause in get_feed_failures(frame)


@pytest.mark.parametrize("row_count", [1, 10, 100, 500, 3000])
@pytest.mark.parametrize("has_repeats", [True, False])
def test_clean_feeds_pass(row_count, has_repeats):
    frame = ORDERS if has_repeats else tfrecs.datasets.synthetic().to_frame()
    frame = frame.sort_values("time", kind="stable")
    for end in np.linspace(len(frame) // 2, len(frame) - row_count, 8, dtype=int):
        live = Corpus.of(tfrecs.Interactions(frame[:end]))
        assert not get_feed_failures(frame[end - 200 : end + row_count], live)


def test_one_user_with_unknown_items_does_not_fail_a_feed():
    extra = FEED[:90].assign(user="shopper-0001", item=np.arange(90).astype(str))
    assert not get_feed_failures(pd.concat([FEED[:100], extra]))


BROKEN_LOGS = {
    "first fifth": (ORDERS[: len(ORDERS) // 5], "rows are later"),
    "last fifth": (ORDERS[-len(ORDERS) // 5 :], "The log has 3,148 rows"),
    "gap": (ORDERS[~ORDERS["time"].dt.month.isin([4, 5, 6, 7])], "The log lacks"),
    "shuffled": (shuffle_items(ORDERS), "The log lacks"),
    "upper case": (ORDERS.assign(item=ORDERS["item"].str.upper()), "The log lacks"),
    "no times": (ORDERS.drop(columns="time"), "no time column"),
    "respelt tail": (pd.concat([LOG, BROKEN_FEEDS["upper case"][0]]), "letter case"),
    "early bot": (pd.concat([ORDERS, shift_times(BOT, months=-3)]), "One user, 'bot'"),
}


@pytest.mark.parametrize("name", BROKEN_LOGS)
def test_broken_log_fails_with_its_cause(name):
    frame, cause = BROKEN_LOGS[name]
    assert cause in get_log_failures(frame)


@pytest.mark.parametrize(
    ("live_rows", "log"),
    [
        (LOG, ORDERS),
        (LOG, ORDERS[2000:]),
        (LOG[:1500], ORDERS),
        (LOG[-1500:], ORDERS),
        (LOG[LOG["user"] < "shopper-0050"], ORDERS),
        (pd.concat([LOG, BOT]), ORDERS),
    ],
    ids=[
        "later",
        "rolling",
        "much longer",
        "more history",
        "more users",
        "bot removed",
    ],
)
def test_clean_log_passes(live_rows, log):
    assert not get_log_failures(log, Corpus.of(tfrecs.Interactions(live_rows)))


def compare_hit_rates(rng, rate, live_rate, user_count):
    hits = (pd.Series(1.0 * (rng.random(user_count) < p)) for p in (rate, live_rate))
    return PairedComparison("ndcg@10", *hits)


@pytest.mark.parametrize("user_count", [5, 30, 100, 1000])
def test_equal_models_are_rarely_refused(user_count):
    rng = np.random.default_rng(0)
    comparisons = [compare_hit_rates(rng, 0.2, 0.2, user_count) for _ in range(300)]
    assert sum(comparison.is_clearly_worse() for comparison in comparisons) <= 8


def test_model_at_half_the_hit_rate_is_refused():
    comparison = compare_hit_rates(np.random.default_rng(0), 0.1, 0.2, 1000)
    assert comparison.is_clearly_worse()
    assert comparison.get_outcome() == "loses to"
