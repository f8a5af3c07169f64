"""Equal times are a basket, and the order of a timed table's rows teaches nothing."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import CASES, table
from tfrecs.data.corpus import Corpus
from tfrecs.data.holdout import hold_out
from tfrecs.training.validation import cut_validation


def visits(seed, users=80, rows=2500, days=6):
    rng = np.random.default_rng(seed)
    sizes = {"user": users, "item": 90, "time": days, "rating": 5, "label": 8}
    frame = pd.DataFrame(
        {name: rng.integers(n, size=rows) for name, n in sizes.items()}
    )
    return frame.assign(
        item="i" + frame["item"].astype(str),
        time=1_700_000_000 + 86_400 * frame["time"],
        label=frame["label"] > 0,
    )


def orders(frame, seed):
    yield frame.sample(frac=1, random_state=seed)
    yield frame.sort_values(["user", "item"])
    yield frame.sort_values(["time", "item", "rating"], ascending=False)


def rows(data):
    return sorted(data.to_frame().to_numpy().tolist())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("days", [1, 6])
def test_splits_histories_and_validation_ignore_the_order_of_rows(seed, days):
    def outcome(frame):
        data = tfrecs.Interactions(frame)
        splits = [
            data.split_last(2, seed=seed),
            data.split_one(seed=seed),
            data.split_random(seed=seed),
            hold_out(data, seed=seed),
        ]
        rest, held = cut_validation(Corpus.of(data), seed)
        return (
            [rows(split[1]) for split in splits],
            [rest.fingerprint, rest.histories.ratings.tolist()],
            held.keys().tolist(),
        )

    first, *others = map(outcome, orders(visits(seed, days=days), seed))
    assert others == [first, first]


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "width": 8}], ids=str)
def test_training_and_evaluation_ignore_the_order_of_rows(options):
    def outcome(frame):
        train, test = tfrecs.Interactions(frame).split_last()
        model = (tfrecs.MF if options else tfrecs.CFNetRL)(train, **options)
        model.fit(tfrecs.pipelines.pairs(train) if options else train, verbose=0)
        sampled = tfrecs.evaluate(model, test, negatives=9)
        return model.recommend(train.users).to_numpy().tolist(), sampled["ndcg@10"]

    shuffled, by_item, _ = orders(visits(0), 0)
    assert outcome(shuffled) == outcome(by_item)


def test_sorted_noise_scores_chance():
    rng = np.random.default_rng(0)
    users, items, each = 1000, 200, 10
    chosen = np.sort(rng.random((users, items)).argsort()[:, :each])
    user = np.repeat(np.arange(users), each)
    frame = pd.DataFrame({"user": user, "item": chosen.ravel(), "time": user})
    train, test = tfrecs.Interactions(frame).split_last()
    model = tfrecs.CFNetRL(train, width=32, recency=True)
    model.fit(train, verbose=0)
    chance = 10 / (items - each + 1)
    spread = np.sqrt(chance * (1 - chance) / users)
    assert tfrecs.evaluate(model, test)["hr@10"] == pytest.approx(
        chance, abs=3 * spread
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [1, 2, 99])
def test_split_last_holds_out_whole_baskets(seed, n):
    frame = visits(seed, rows=400)
    expected = []
    for _, own in frame.groupby("user"):
        later = sorted(set(own["time"][own["label"]]))[1:][-n:]
        expected += own.index[own["time"] >= later[0]].tolist() if later else []
    _, test = tfrecs.Interactions(frame).split_last(n)
    assert rows(test) == rows(tfrecs.Interactions(frame.loc[expected]))


def test_validation_holds_out_whole_baskets():
    frame = visits(0, users=300, rows=6000).drop_duplicates(["user", "item"])
    data = tfrecs.Interactions(frame.assign(label=1))
    _, held = cut_validation(Corpus.of(data), 0)
    frame = data.to_frame().assign(held=held.contains(data._users, data._items))
    assert 0 < frame["held"].mean() <= 0.1
    assert frame.groupby(["user", "time"])["held"].nunique().max() == 1
    assert (
        frame.sort_values("time").groupby("user")["held"].is_monotonic_increasing.all()
    )


def test_the_seed_picks_from_a_lone_basket():
    data = tfrecs.read(CASES / "ties_sorted_by_item.csv")
    first, second = (data.split_last(seed=seed)[1].to_frame() for seed in (0, 1))
    highest = data.to_frame().groupby("user")["item"].max().to_numpy()
    assert len(first) == 30 and not first.equals(second)
    assert np.mean(first["item"] == highest) < 0.5


def test_a_row_number_as_the_time_keeps_the_order_of_rows():
    data = table(("u", "c", 0), ("u", "a", 1), ("u", "b", 2), columns="user item time")
    assert tfrecs.Popularity(data).history_of("u") == ["c", "a", "b"]


def test_the_default_measure_follows_the_data():
    def told(frame, **options):
        return hold_out(tfrecs.Interactions(frame), **options).description

    frame = visits(0)
    train, test, description = hold_out(tfrecs.Interactions(frame))
    assert description.startswith("Split in time")
    assert train.to_frame().time.max() < test.to_frame().time.min()
    assert "from 2023-11-16 22:13:20" in told(frame, cutoff="2023-11-16")
    one_after_another = frame.assign(time=frame["time"] + frame["user"] * 10**6)
    assert "last basket, as a split in time would measure only" in told(
        one_after_another
    )
    steps = frame.assign(time=frame.groupby("user")["time"].rank("dense"))
    assert "last basket, as the times count" in told(steps)
    assert "random item of each user, as there are no" in told(
        frame.drop(columns="time")
    )
    assert "random item of each user, as too few" in told(
        frame.assign(time=frame["user"])
    )
