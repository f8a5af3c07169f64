"""Candidates from clusters, in a catalogue that is made to count as large."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrecs
from tests.conftest import assert_answers, terms_batch
from tests.native import NativeModel
from tfrecs.ranking import index
from tfrecs.ranking.batches import BatchRanker

USERS, ITEMS, WIDTH = 1500, 8000, 16


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(index, "FEWEST_ITEMS", ITEMS)


def model_of(users, items):
    numbers = np.arange(ITEMS)
    rows = tfrecs.Interactions(pd.DataFrame({"user": numbers % USERS, "item": numbers}))
    model = tfrecs.MF(rows, width=users.shape[1])
    model.set_items(pd.DataFrame({"item": numbers, "shelf": numbers % 500}))
    model.branches[0].user.table.assign(users)
    model.branches[0].item.table.assign(items)
    model.trained = True
    return model


def overlap(found, products, banned):
    products[banned] = -np.inf
    exact = np.argsort(-products, 1)[:, :10]
    lists = found.item.to_numpy().reshape(-1, 10)
    return np.mean([np.isin(*both).mean() for both in zip(lists, exact, strict=True)])


def own_items():
    return np.arange(ITEMS) % USERS == np.arange(USERS)[:, None]


def test_the_index_finds_the_top_ten_and_fills_a_narrow_list(tmp_path):
    rng = np.random.default_rng(0)
    tastes = rng.normal(size=(60, WIDTH))
    users, items = (
        (rng.choice(tastes, count) + rng.normal(0, 0.3, (count, WIDTH))) / 3
        for count in (USERS, ITEMS)
    )
    model = model_of(users, items)
    version = tfrecs.export(model, tmp_path)
    for told in tfrecs.serving.Export(version).description["index"].values():
        assert told["used"] and told["candidates"] < ITEMS / 8
    assert overlap(model.recommend(range(USERS)), users @ items.T, own_items()) > 0.98
    units = items / np.linalg.norm(items, axis=1, keepdims=True)
    similar = model.similar_items(range(300))
    assert (
        overlap(similar, units[:300] @ units.T, np.eye(300, ITEMS, dtype=bool)) > 0.98
    )

    shelf = np.arange(7, ITEMS, 500)
    narrow = model.recommend(3, where={"shelf": 7})
    assert list(narrow.item) == list(shelf[np.argsort(-items[shelf] @ users[3])[:10]])
    best = model.recommend(3, 900).item
    assert len(best) == 900
    rows = {
        ("3", ("where:shelf=7",)): narrow,
        ("3", tuple(f"deny:{item}" for item in best)): model.recommend(3, deny=best),
        ("4", ("history:9",)): model.recommend(4, history=[9]),
        ("4", ("like:9",)): model.recommend(4, like=[9]),
        ("", ("like:0",)): similar[:10],
        ("", ()): model.recommend(history=[]),
    }
    outputs = NativeModel(version).run("recommend", **terms_batch(list(rows), 10))
    assert (outputs["count"] == 10).all()
    for row, expected in enumerate(rows.values()):
        assert_answers(outputs, row, expected.astype({"item": str}))


def test_vectors_with_no_clusters_stay_exact():
    rng = np.random.default_rng(0)
    users, items = (rng.normal(0, 0.2, (count, 64)) for count in (USERS, ITEMS))
    model = model_of(users, items)
    assert overlap(model.recommend(range(USERS)), users @ items.T, own_items()) > 0.999
    assert not model.ranker().ranker.index.describe()["lists"]["used"]


@pytest.mark.parametrize("seed", range(3))
def test_candidates_are_the_first_open_items_along_the_routes(seed):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(3000, 4)).astype("f")
    clusters = index.Clusters(vectors, vectors[:50], np.ones(3000))
    routes = rng.random((6, len(clusters.sizes)), np.float32)
    closed = rng.random((6, 3000)) < np.array([[0], [0.2], [0.9], [0.999], [1], [0]])
    wanted = np.array([40, 300, 40, 40, 40, 0], np.int32)
    for rows in ([0], [1], [2], [5], list(range(6))):
        asked = (tf.constant(each[rows]) for each in (routes, wanted, closed))
        for row, found in zip(rows, clusters.candidates(*asked).numpy(), strict=True):
            order = np.lexsort([clusters.places, -routes[row, clusters.of_item]])
            expected = order[~closed[row, order]][: wanted[row]]
            assert list(found[found >= 0]) == list(expected)


def test_past_items_and_cart_partners_are_candidates_wherever_they_lie(monkeypatch):
    orders = tfrecs.datasets.synthetic_orders(users=300)
    model = tfrecs.SeqCFNet(orders)
    model.fit(orders, epochs=1, verbose=0)
    users, cart = orders.users[:20], ["tea-001", "tea-061"]
    denied = model.recommend(users[0], 3).item
    requests = [{}, {"basket": cart}, {"deny": denied}]
    exact = [model.recommend(users, 5, **request) for request in requests]

    monkeypatch.setattr(index, "FEWEST_ITEMS", 0)
    monkeypatch.setattr(index, "LARGEST_SHARE", 100)
    indexed = BatchRanker(model.ranker().ranker)
    monkeypatch.setattr(model, "ranker", lambda: indexed)
    assert indexed.ranker.index.describe()["lists"]["used"]
    for request, expected in zip(requests, exact, strict=True):
        found = model.recommend(users, 5, **request)
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)
