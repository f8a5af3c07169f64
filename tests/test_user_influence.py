"""No single user moves a trend, a split or the share of repeats."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import read
from tfrecs.data.corpus import Corpus
from tfrecs.data.holdout import hold_out
from tfrecs.training.validation import cut_last_baskets


def add_bot(frame, start, row_count=3000, interval="min"):
    """Return the rows with one more user, who repeats the ten least popular items."""
    items = frame["item"].value_counts().index[-10:]
    times = pd.date_range(start, periods=row_count, freq=interval)
    bot = pd.DataFrame(
        {"user": "bot", "item": np.resize(items, row_count), "time": times}
    )
    return tfrecs.Interactions(pd.concat([frame, bot])), set(items)


def get_fallback_items(data):
    corpus = Corpus.of(data)
    return set(corpus.item_ids.values[np.argsort(-corpus.selling)[:10]])


@pytest.mark.parametrize("user_count", [100, 400])
@pytest.mark.parametrize(
    ("start", "row_count", "interval"),
    [
        ("2025-01-01", 3000, "min"),
        ("2025-01-01", 100, "D"),
        ("2024-09-01", 3000, "h"),
        ("2025-01-01", 100_000, "s"),
    ],
)
def test_one_user_does_not_move_the_fallback(user_count, start, row_count, interval):
    orders = tfrecs.datasets.synthetic_orders(users=user_count)
    with_bot, bot_items = add_bot(orders.to_frame(), start, row_count, interval)
    assert Corpus.of(with_bot).timeline.sales.has_trends
    assert not get_fallback_items(with_bot) & bot_items
    assert len(get_fallback_items(with_bot) & get_fallback_items(orders)) >= 7


def test_one_user_does_not_move_the_split():
    orders = tfrecs.datasets.synthetic_orders(users=400)
    with_bot, _ = add_bot(orders.to_frame(), "2025-01-01")
    assert len(hold_out(with_bot).train) == len(hold_out(orders).train)
    assert len(with_bot.split_by_time()[0]) == len(orders.split_by_time()[0])


def test_one_user_does_not_make_a_log_repeat():
    with_bot, _ = add_bot(tfrecs.datasets.synthetic(users=200).to_frame(), "2025-01-01")
    assert Corpus.of(with_bot).timeline.repeat_share == 0


def test_one_large_basket_does_not_empty_validation():
    orders = tfrecs.datasets.synthetic_orders(users=100).to_frame()
    times = pd.to_datetime(["2024-01-01"] + ["2025-01-01"] * 999)
    crawler = pd.DataFrame(
        {"user": "bot", "item": np.arange(1000).astype(str), "time": times}
    )
    corpus = Corpus.of(tfrecs.Interactions(pd.concat([orders, crawler])))
    assert np.count_nonzero(cut_last_baskets(corpus, 0)[1].lengths) > 30


@pytest.mark.parametrize("scale", [1, 1000])
def test_sentinel_epoch_time_is_named_when_read(scale, tmp_path):
    times = [1_700_000_000 * scale, 10**10 * scale - 1, 1_700_000_500 * scale]
    text = "user,item,timestamp\n" + "".join(f"u,a,{time}\n" for time in times)
    with pytest.raises(ValueError, match=f"'{times[1]}', in data row 2"):
        read(tmp_path, text)
