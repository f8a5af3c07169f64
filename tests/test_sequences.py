"""Timelines, the packed stream, the sequence tower and the terms, against plain loops."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrecs
from tests.conftest import table
from tfrecs import layers
from tfrecs.data.corpus import Corpus
from tfrecs.data.sales import HALF_LIVES, PERIODS
from tfrecs.layers.gated import BANDS
from tfrecs.layers.towers import TowerInput
from tfrecs.pipelines.sparse import Entries, Pairs, Sources
from tfrecs.pipelines.timeline import Evidence
from tfrecs.pipelines.visit_stream import VisitSampler, VisitShape, Windows


def log(seed, users=12, items=25, rows=260):
    rng = np.random.default_rng(seed)
    columns = {"user": users, "item": items, "time": 14}
    frame = pd.DataFrame(
        {name: rng.integers(n, size=rows) for name, n in columns.items()}
    )
    return frame.assign(time=frame.time + 100)


def baskets_of(frame):
    """Each user's baskets as sets, oldest first."""
    grouped = frame.groupby(["user", "time"]).item.agg(set)
    return {user: list(own) for user, own in grouped.groupby("user")}


def entries(*rows):
    """From each row's baskets, oldest first."""
    listed = [
        (row, item, len(baskets) - 1 - at, 1.0)
        for row, baskets in enumerate(rows)
        for at, basket in enumerate(baskets)
        for item in basket
    ]
    fields = np.array(listed).reshape(-1, 4).T
    return Entries(
        *(tf.constant(f, tf.int32) for f in fields[:3]),
        tf.constant(fields[3], tf.float32),
    )


def as_baskets(found, row):
    own = pd.DataFrame({name: field.numpy() for name, field in found._asdict().items()})
    own = own[own.rows == row]
    return list(own.groupby("ages")["columns"].agg(set))[::-1]


@pytest.fixture(scope="module")
def tower():
    data = tfrecs.Interactions(log(0))
    return tfrecs.SeqCFNet(data, width=8, depth=2, window=4).branches[0].user


@pytest.mark.parametrize("seed", range(3))
def test_a_timeline_is_the_baskets_whatever_the_order_of_rows(seed):
    frame = log(seed)
    timeline, shuffled = (
        Corpus.of(tfrecs.Interactions(rows)).timeline
        for rows in (frame, frame.sample(frac=1, random_state=1))
    )
    np.testing.assert_array_equal(timeline.baskets.columns, shuffled.baskets.columns)
    repeated = later = 0
    for user, baskets in baskets_of(frame).items():
        own = range(*timeline.starts[user : user + 2])
        assert [set(timeline.baskets.row(at)) for at in own] == baskets
        for at, basket in enumerate(baskets[1:], 1):
            repeated += len(basket & set().union(*baskets[:at]))
            later += len(basket)
    assert timeline.repeat_share == pytest.approx(repeated / later)


@pytest.mark.parametrize("seed", range(3))
def test_every_basket_is_a_target_and_its_query_reads_only_what_came_before(seed):
    frame = log(seed)
    sources, truth = Sources(Corpus.of(tfrecs.Interactions(frame))), baskets_of(frame)
    shape = VisitShape(visits=20, window=5, items=25)
    sampler = VisitSampler(sources, shape, repeats=False, carts=True, histories=True)
    starts, found = sources.corpus.timeline.starts, set()
    for batch in sampler.epochs(seed, lambda batch: batch):
        history, cart, _ = batch.evidence
        for slot, user in enumerate(batch.users.numpy()):
            at = int(batch.baskets[slot]) - starts[user]
            before, basket = truth[user][:at], truth[user][at]
            assert as_baskets(batch.windows.baskets, slot) == before[-1:]
            assert as_baskets(history, slot) == before
            assert set(np.flatnonzero(batch.seen[0][slot])) == set().union(*before)
            if wanted := as_baskets(batch.targets, slot):
                assert wanted == [basket]
                found.add((user, at))
            assert as_baskets(history, 20 + slot) == (
                before if batch.remembers[slot] else []
            )
            if rest := as_baskets(batch.targets, 20 + slot):
                (given,) = as_baskets(cart, 20 + slot)
                assert given | rest[0] == basket and not given & rest[0]
            if slot % 5 == 0:
                earlier = as_baskets(batch.windows.earlier, slot // 5)
                assert set().union(*earlier) == set().union(*before[:-1])
    assert found == {
        (user, at) for user, own in truth.items() for at in range(1, len(own))
    }


def packed(tower, segments, baskets):
    """The states of one packed row."""
    slots = entries(*([basket] for basket in baskets))
    windows = Windows(tf.constant([segments]), slots, slots.nothing())
    request = TowerInput(tower.sources, "user", tf.range(4), windows=windows)
    return tower.encode(tower.read(request)).numpy()


def test_no_state_depends_on_a_later_basket_another_user_or_the_order_in_a_basket(
    tower,
):
    segments, baskets = [0, 0, 1, 1], [[1, 2], [3], [4, 5, 6], [7]]
    states = packed(tower, segments, baskets)
    for slot in range(4):
        other = packed(tower, segments, [*baskets[:slot], [9], *baskets[slot + 1 :]])
        moved = np.abs(other - states).max(1) > 1e-6
        reads = [at >= slot and segments[at] == segments[slot] for at in range(4)]
        assert list(moved) == reads
    turned = packed(tower, segments, [basket[::-1] for basket in baskets])
    np.testing.assert_allclose(turned, states, atol=1e-5)
    alone = tower.encode_history(entries(baskets[:2], baskets[2:], []), tf.constant(3))
    np.testing.assert_allclose(alone, [states[1], states[3], np.zeros(8)], atol=1e-5)


def test_the_tower_follows_its_formula_and_counts_what_lies_beyond_the_window(tower):
    def norm(x):
        return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6)

    def through(layer, x):
        return x @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)

    baskets = [[8, 9], [10], [1, 2], [3], [4, 5, 6], [7]]
    vectors = norm(tower._items.tower.table.numpy())
    x = np.array([vectors[b].sum(0) / len(b) ** 0.5 for b in baskets[2:]])
    x += through(tower.amounts, np.log([[len(b), 1] for b in baskets[2:]]))
    x += through(tower.earlier, vectors[[8, 9, 10]].sum(0) / (3 + 8))
    for block in tower.blocks:
        values, means = through(block.values, norm(x)), np.zeros_like(x)
        for t in range(4):
            bands = np.searchsorted(BANDS, t - np.arange(t + 1), "right") - 1
            weights = np.repeat(np.exp(block.band_logs.numpy())[:, bands], 2, 0)
            means[t] = np.sum(weights.T * values[: t + 1], 0) / weights.sum(1)
        gates = through(block.gates, norm(x))
        x = x + through(block.outputs, gates / (1 + np.exp(-gates)) * norm(means))
    found = tower.encode_history(entries(baskets, [[11], *baskets[1:]]), tf.constant(2))
    np.testing.assert_allclose(found[0], norm(x[-1]) * tower.gain.numpy()[0], atol=1e-4)
    assert np.abs(found[0] - found[1]).max() > 1e-3


def test_fresh_events_follow_stored_ones_row_by_row():
    stored, fresh = entries([[1], [2, 3]], [], [[4]]), entries([[1], [5]], [[6, 7]], [])
    joined = stored.followed_by(fresh, 3)
    expected = [[{1}, {2, 3}, {1}, {5}], [{6, 7}], [{4}]]
    assert [as_baskets(joined, row) for row in range(3)] == expected
    assert list(joined.rows) == sorted(joined.rows)
    assert as_baskets(joined.distinct(), 0) == expected[0][1:]
    assert list(joined.distinct().ages[:4]) == [2, 2, 1, 0]


def test_repeats_reads_how_often_and_how_long_ago(tower):
    past = entries([[1, 2], [1], [3], [1]], [[2]])
    rows, items, features = layers.Repeats().read(
        tower.sources, Evidence(past, past.nothing(), 2)
    )
    assert list(zip(rows, items, strict=True)) == [(0, 1), (0, 2), (0, 3), (1, 2)]
    np.testing.assert_allclose(np.exp(features[:, 1]), [3, 1, 1, 1], rtol=1e-5)
    np.testing.assert_allclose(np.expm1(features[:, 2]), [0, 3, 1, 0], atol=1e-5)
    np.testing.assert_allclose(features[:, 4], [3 / 4, 1 / 4, 1 / 4, 1])
    assert features[0, 0] > features[2, 0] > features[1, 0]


def test_bought_together_is_the_cosine_without_the_basket_that_is_predicted():
    frame = log(3, items=10, rows=500)
    sources = Sources(Corpus.of(tfrecs.Interactions(frame)))
    matrix = sources.corpus.timeline.baskets.matrix().toarray()
    at = matrix.sum(1).argmax()
    basket = np.flatnonzero(matrix[at])
    cart = entries([basket[:1]])
    hidden = Pairs(tf.zeros([len(basket)], tf.int32), tf.constant(basket, tf.int32))
    for rows, left_out in ((matrix, None), (np.delete(matrix, at, 0), hidden)):
        both = (rows.T @ rows)[basket[0]]
        cosines = both / np.sqrt(rows.sum(0) * both[basket[0]])
        evidence = Evidence(cart.nothing(), cart, 1)
        _, items, features = layers.BoughtTogether().read(sources, evidence, left_out)
        assert set(items.numpy()) == set(np.flatnonzero(both > 1)) - {basket[0]}
        np.testing.assert_allclose(features[:, 0] / 4, cosines[items], rtol=1e-4)


def test_sales_are_read_as_of_each_moment():
    """Item 1 is launched halfway, when item 2 is discontinued."""
    rows = [(t % 97, 0 if t % 4 == 0 else 1 + (t < 3200), 10 + t) for t in range(6400)]
    sources = Sources(Corpus.of(table(*rows, columns="user item time")))
    rates = layers.Sales().rates(sources, tf.range(3)).numpy()
    assert rates.shape == (3, PERIODS, len(HALF_LIVES))
    assert not rates[1, : PERIODS // 2 + 1].any() and rates[1, PERIODS // 2 + 1].all()
    assert (np.diff(rates[2, PERIODS // 2 :], axis=0) < 0).all()
    assert list(np.argsort(sources.corpus.selling)) == [2, 0, 1]


def test_positions_are_not_taken_for_a_clock():
    frame = log(0)
    frame["time"] = frame.groupby("user").cumcount()
    corpus = Corpus.of(tfrecs.Interactions(frame))
    assert corpus.timeline.sales is None and corpus.selling is corpus.popularity
