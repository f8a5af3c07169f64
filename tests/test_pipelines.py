"""Seeded properties of the streams and of neighbour sampling."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrecs
from tests.conftest import table
from tfrecs.data.corpus import Corpus
from tfrecs.pipelines.block_stream import (
    NEGATIVE,
    POSITIVE,
    BlockSampler,
    BlockShape,
    ItemSampler,
)
from tfrecs.pipelines.sparse import Sources, SparseRows


def random_data(seed, users=30, items=40):
    rng = np.random.default_rng(seed)
    rows = {"user": rng.integers(users, size=300), "item": rng.zipf(1.3, 300) % items}
    return tfrecs.Interactions(pd.DataFrame(rows).astype(str))


def positives(data):
    return set(data.to_frame()[["user", "item"]].itertuples(index=False, name=None))


def epoch(stream):
    return [
        (user.decode(), item.decode(), label)
        for ids, labels in stream.as_numpy_iterator()
        for user, item, label in zip(ids["user"], ids["item"], labels, strict=True)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_pairs_hold_every_positive_once_and_fresh_true_negatives(seed):
    data = random_data(seed)
    stream = tfrecs.pipelines.pairs(data, negatives=3, batch_size=64, seed=seed)
    first, second, liked = epoch(stream), epoch(stream), positives(data)
    assert sorted(row[:2] for row in first if row[2]) == sorted(liked)
    drawn = [row[:2] for row in first if not row[2]]
    assert len(drawn) == 3 * len(liked) and not liked & set(drawn)
    assert sorted(first) != sorted(second)
    again = tfrecs.pipelines.pairs(data, negatives=3, batch_size=64, seed=seed)
    assert [epoch(again), epoch(again)] == [first, second]
    assert len(stream) == -(-len(first) // 64)


def test_negatives_are_uniform_and_sampling_ends():
    data = table(*[("all", item) for item in "abcde"], ("u", "b"), ("u", "e"))
    rows = epoch(tfrecs.pipelines.pairs(data, negatives=1500))
    counts = Counter(row[:2] for row in rows if not row[2])
    assert set(counts) == {("u", "a"), ("u", "c"), ("u", "d")}
    assert min(counts.values()) > 900


def test_rows_labelled_zero_are_negatives():
    data = table(("u", "a", 1), ("u", "b", 0), ("u", "a", 0), columns="user item label")
    assert sorted(epoch(tfrecs.pipelines.pairs(data, negatives=0))) == [
        ("u", "a", 1),
        ("u", "b", 0),
    ]


@pytest.mark.parametrize("predict", ["all", "hidden", "next"])
@pytest.mark.parametrize(("items", "own"), [(99, 0), (99, 3), (12, 3)])
def test_blocks_never_mistake_a_positive_or_show_the_answer(predict, items, own):
    corpus = Corpus.of(random_data(items + own))
    seen, histories = corpus.histories.matrix().toarray() > 0, corpus.histories
    shape = BlockShape(users=8, items=items, positives=own, predict=predict)
    users = []
    for block in (
        BlockSampler(Sources(corpus), shape).epochs(0, lambda b: b).as_numpy_iterator()
    ):
        shared = np.tile(block.items[: len(block.column_weights)], (8, 1))
        cells = np.hstack([shared, block.items[block.positives]])
        liked = seen[block.users[:, None], cells]
        counted = np.pad(block.column_weights, (0, own), constant_values=1) > 0
        assert not liked[(block.roles == NEGATIVE) & counted].any()
        assert (
            liked[block.roles == POSITIVE].all()
            and (block.roles == POSITIVE).any(1).all()
        )
        for row, user in enumerate(block.users):
            read = block.history.columns[block.history.rows == row]
            answers = cells[row, block.roles[row] == POSITIVE]
            assert not set(read) & set(answers)
            if predict == "next" and len(read):
                order = list(histories.row(user))
                assert max(map(order.index, read)) < min(map(order.index, answers))
        users += list(block.users[block.row_weights > 0])
    assert sorted(users) == list(range(len(corpus.user_ids)))


def test_shared_items_give_unbiased_sums():
    counts = np.random.default_rng(0).zipf(1.5, 50).clip(0, 5000)
    sampler, totals = ItemSampler(counts, 20, untouched=False), np.zeros(50)
    for seed in range(400):
        items, weights = sampler.draw(tf.constant([seed, 0], tf.int64))
        np.add.at(totals, items, weights)
    np.testing.assert_allclose(totals / 400, 1, atol=0.4)
    assert totals.mean() / 400 == pytest.approx(1, abs=0.02)


def test_neighbour_samples_are_distinct_masked_and_fresh():
    data = table(*[("hub", n) for n in range(50)], ("few", 0), ("few", 1))
    rows, reached = SparseRows.of(Corpus.of(data).histories), set()
    for seed in range(100):
        columns, present = rows.sample(tf.constant([0, 1]), 4, tf.constant([seed, 0]))
        assert present.numpy().tolist() == [[True] * 4, [True, True, False, False]]
        assert len(set(columns[0].numpy())) == 4 and list(columns[1, :2].numpy()) == [
            0,
            1,
        ]
        reached |= set(columns[0].numpy())
    assert reached == set(range(50))


def test_a_robot_costs_no_more_than_its_rows():
    repeats = BlockShape(repeat_power=0.5).repeats(np.array([0, 1, 100, 10**5, 10**7]))
    assert list(repeats) == [0, 1, 10, 5, 1]
