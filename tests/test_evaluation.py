"""Metrics by hand, and against a plain NumPy ranking."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import table, trained
from tfrecs.data.corpus import Corpus
from tfrecs.evaluation import candidates
from tfrecs.evaluation.als import from_factors
from tfrecs.evaluation.metrics import click_metrics


def with_logits(train, logits):
    logits = np.array(logits, "f")
    return from_factors(train, logits, np.eye(logits.shape[1], dtype="f"))


@pytest.fixture
def model():
    train = table(("u", "a"), *[("v", item) for item in "bcde"])
    return with_logits(train, [[9, 4, 3, 2, 1], [1, 0, 0, 0, 0]])


def test_metrics_by_hand(model):
    result = tfrecs.evaluate(model, table(("u", "c"), ("u", "e")), k=[1, 3])
    assert result["hr@1"] == 0 and result["hr@3"] == 1
    assert result["ndcg@3"] == pytest.approx((1 / np.log2(3)) / (1 + 1 / np.log2(3)))
    assert (result["recall@3"], result["mrr@3"], result["coverage@3"]) == (
        0.5,
        0.5,
        0.6,
    )
    assert result["precision@3"] == pytest.approx(1 / 3)


def test_what_only_the_test_part_has_is_counted(model):
    test = table(("u", "new"), ("u", "a"), ("stranger", "a"))
    result = tfrecs.evaluate(model, test)
    assert dict(result.per_user["hr@10"]) == {"u": 0, "stranger": 1}
    assert [
        result[name] for name in ("unknown_users", "unknown_items", "repeated_pairs")
    ] == [1, 1, 1]
    assert tfrecs.evaluate(model, test, unknown_users="skip")["users"] == 1
    assert tfrecs.evaluate(model, test, negatives=2).per_user["hr@10"]["u"] == 0
    with pytest.raises(ValueError, match="No test row is left"):
        tfrecs.evaluate(model, table(("u", "a")))


@pytest.mark.parametrize(
    "given",
    [
        {"u": ["b", "b", "d", "e", "zzz"]},
        [["b", "d", "e"]],
        pd.DataFrame({"user": "u", "item": list("bde")}),
    ],
)
def test_given_candidates_lose_repeats_and_the_held_out_item(given, model):
    assert tfrecs.evaluate(model, table(("u", "d")), candidates=given)["mrr@10"] == 0.5


@pytest.mark.parametrize("options", [{}, {"negatives": 99}])
def test_ties_do_not_help_and_nan_is_an_error(options):
    train = table(*[("other", n) for n in range(120)], ("u", 119))
    assert (
        tfrecs.evaluate(
            with_logits(train, np.zeros((2, 120))), table(("u", 0)), **options
        )["hr@10"]
        == 0
    )
    with pytest.raises(ValueError, match="NaN"):
        tfrecs.evaluate(
            with_logits(train, np.full((2, 120), np.nan)), table(("u", 0)), **options
        )


@pytest.mark.parametrize("seed", range(5))
def test_ranking_equals_a_numpy_sort(seed):
    rng = np.random.default_rng(seed)
    size = [30, 30, 300, 3000, 3001][seed]
    rows = {
        "user": rng.integers(12, size=4 * size),
        "item": rng.integers(size, size=4 * size),
    }
    train, test = tfrecs.Interactions(pd.DataFrame(rows)).split_random(seed=seed)
    logits = (
        rng.integers(size // 3, size=(len(train.users), len(train.items))) / size
    )  # With ties.
    model, held = with_logits(train, logits), test.to_frame()
    recalls = []
    for user, row in zip(train.users, logits, strict=True):
        unseen = pd.Series(row, train.items).drop(model.history_of(user))
        best = unseen.sort_values(ascending=False, kind="stable").index[:5]
        assert list(model.recommend(user, 5).item) == list(best)
        if relevant := set(held.item[held.user == user]):
            order = sorted(
                unseen.index, key=lambda i, s=unseen, r=relevant: (-s[i], i in r)
            )
            recalls.append(len(relevant & set(order[:5])) / len(relevant))
    assert tfrecs.evaluate(model, test, 5)["recall@5"] == pytest.approx(
        np.mean(recalls)
    )


def test_sampled_negatives_are_unseen_distinct_and_repeatable(train):
    corpus = Corpus.of(train)
    held = pd.DataFrame(
        {"person": [0, 0, 1], "user": [3, 3, -1], "item": [100, 101, 5]}
    )
    drawn = candidates.sampled(corpus, held, 99, seed=1)
    assert not drawn.duplicated().any() and (drawn.groupby("list").size() > 80).all()
    assert (
        not drawn.item[drawn.list < 2].isin([*corpus.histories.row(3), 100, 101]).any()
    )
    pd.testing.assert_frame_equal(drawn, candidates.sampled(corpus, held, 99, seed=1))


def test_auc_and_accuracy(model):
    rows = ("u", "b", 1), ("u", "c", 0), ("u", "d", 1), ("u", "e", 0)
    result = tfrecs.evaluate(model, table(*rows, columns="user item label"))
    assert (result["auc"], result["accuracy"]) == (0.75, 0.5)
    assert (
        click_metrics(np.zeros(4), np.array([True, False, False, False]))["auc"] == 0.5
    )


def test_repeats_count_if_asked_and_are_told_apart():
    rows = [("u", "a"), ("v", "a"), ("v", "b"), ("w", "a"), ("w", "b"), ("w", "c")]
    model, test = (
        tfrecs.Popularity(table(*rows)),
        table(("u", "a"), ("u", "c"), ("v", "b")),
    )
    found = tfrecs.evaluate(model, test, 2, exclude_seen=False)
    assert found["recall@2"] == 0.75 and found["repeated_pairs"] == 2
    assert found["repeated_recall@2"] == 1 and found["new_recall@2"] == 0
    assert found["repeated_ndcg@2"] == pytest.approx((1 + 1 / np.log2(3)) / 2)
    default = tfrecs.evaluate(model, test, 2)
    assert (
        default["users"] == default["recall@2"] == 1 and "new_recall@2" not in default
    )


@pytest.mark.xdist_group("MF")
@pytest.mark.parametrize("unseen", [True, False])
def test_a_models_own_lists_score_as_the_model_does(unseen, train, test):
    model = trained("MF")
    lists = model.recommend(test.users, exclude_seen=unseen).sample(
        frac=1, random_state=0
    )
    expected = tfrecs.evaluate(model, test, exclude_seen=unseen)
    for frame in (lists, lists.drop(columns="rank").rename(columns=str.upper)):
        found = tfrecs.evaluate(frame, test, train=train)
        assert found == pytest.approx({**expected, "users_without_a_list": 0})


def test_lists_from_elsewhere_gain_nothing_from_ties_gaps_or_repeated_rows():
    rows = [(1, "a", 1), (1, "b", 1), (2, "x", 1), (2, "x", 2), (2, "new", 7)]
    lists = pd.DataFrame(rows, columns=["user", "item", "rank"])
    found = tfrecs.evaluate(lists, table(("1", "a"), ("2", "new"), ("3", "a")))
    assert list(found.per_user["mrr@10"]) == [0.5, 0.5, 0]
    assert found["users_without_a_list"] == 1
    for frame, options, message in [
        (lists.drop(columns="rank"), {}, "no order"),
        (lists.assign(rank=np.nan), {}, "NaN"),
        (lists.assign(user=9), {}, "Spell the ids"),
        (lists, {"exclude_seen": True}, "Pass train="),
        (lists, {"negatives": 5}, "needs a model"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfrecs.evaluate(frame, table((1, "a")), **options)


def test_a_cart_is_given_and_the_rest_of_its_basket_is_wanted():
    model = tfrecs.Popularity(table(*[(u, i) for i in range(5) for u in range(5 - i)]))
    rows = [("u", i, 1) for i in (0, 1, 2)] + [("u", i, 2) for i in (3, 4)]
    test = table(*rows, columns="user item time")
    for seed in range(3):
        found = tfrecs.evaluate(model, test, 1, cart=2, seed=seed)
        assert found["carts"] == len(found.per_pair) == found["hr@1"] == 1
    with pytest.raises(ValueError, match="more than 3 items"):
        tfrecs.evaluate(model, test, cart=3)
