"""Item and user tables in the models, and ids that have no interaction."""

import functools

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrecs
from tests.conftest import ITEMS, build, each_model, shop, table, trained
from tests.native import NativeModel
from tfrecs import layers
from tfrecs.layers.features import regress
from tfrecs.layers.towers import TowerInput
from tfrecs.models.newcomers import MOST_SLOTS
from tfrecs.models.outcome import describe
from tfrecs.names import MODELS

CATALOGUE = tfrecs.datasets.synthetic_items(ITEMS + 30)
NEW = list(CATALOGUE.item[ITEMS:])
LEARNT = [name for name in MODELS if name != "Popularity"]


def category(items):
    return pd.Series(list(items)).str[:-4].to_numpy()


def people(train):
    """Each user's commonest category, and a newcomer for each category."""
    rows = train.to_frame().assign(taste=lambda frame: category(frame.item))
    known = rows.groupby("user").taste.agg(lambda each: each.mode()[0]).reset_index()
    tastes = known.taste.unique()
    return pd.concat([known, pd.DataFrame({"user": "new " + tastes, "taste": tastes})])


@functools.cache
def described(name):
    train = shop()[0]
    model = getattr(tfrecs, name)(train, items=CATALOGUE, users=people(train))
    model.fit(train, verbose=0)
    return model


def test_the_tower_adds_weighted_features_and_hides_ids_in_training(train):
    tower = layers.FeatureTower(layers.IdTower(4, spread=1), hidden=0.25)
    branch = layers.Branch(layers.IdTower(4), tower, layers.Dot())
    model = tfrecs.Recommender(train, branch, items=CATALOGUE)
    tower.table.assign(np.random.default_rng(0).normal(size=tower.table.shape))
    count, seed = len(train.items), tf.constant([1, 2], tf.int64)
    told = (model.corpus.features("item") @ tower.table.numpy()[1:])[:count]
    whole = told + tower.base.table.numpy()[:count]
    np.testing.assert_allclose(tower.vectors("item", tf.range(count)), whole, atol=1e-5)
    features = tower.read(TowerInput(model.sources, "item", tf.range(count), seed=seed))
    found = tower.encode(features, seed).numpy()
    hidden = np.isclose(found, told, atol=1e-5).all(1)
    assert 0.1 < hidden.mean() < 0.4
    np.testing.assert_allclose(found[~hidden], whole[~hidden], atol=1e-5)


def test_a_step_reads_only_the_features_of_its_batch(train):
    model = tfrecs.MF(train, items=CATALOGUE)
    tower, seed = model.branches[0].item, tf.constant([1, 2], tf.int64)
    with tf.GradientTape() as tape:
        request = TowerInput(model.sources, "item", tf.range(1), seed=seed)
        vectors = tower.encode(tower.read(request), seed)
    gradient = tape.gradient(vectors, tower.table.value)
    assert len(gradient.indices) == 1 + model.corpus.features("item")[[0]].nnz


def test_the_regression_is_ridge(train):
    features = tfrecs.MF(train, items=CATALOGUE).corpus.features("item")
    targets, dense = np.random.default_rng(0).normal(size=(150, 3)), features.toarray()
    exact = np.linalg.solve(dense.T @ dense + np.eye(dense.shape[1]), dense.T @ targets)
    np.testing.assert_allclose(regress(features, targets), exact, atol=0.06)


@each_model(LEARNT, usually=["MF", "SeqCFNet", "KNI"])
def test_new_items_and_users_get_what_their_attributes_suggest(name, train, test):
    model = described(name)
    result = tfrecs.evaluate(model, test)
    assert result["ndcg@10"] > 0.9 * tfrecs.evaluate(trained(name), test)["ndcg@10"]
    assert result["cold_share@10"] == pytest.approx(MOST_SLOTS, abs=0.02)
    similar = model.similar_items(NEW, 3)
    assert np.mean(category(similar["query"]) == category(similar.item)) > 0.7
    # An id tower's fold-in is too rough for a history of one old item.
    reads_history = model.branches[0].user.reads_history
    for items in [NEW, train.items] if reads_history else [NEW]:
        after = model.recommend(history=[[item] for item in items], k=3)
        assert np.mean(category(after.item) == category(items)[after.user]) > 0.3
    lists = model.recommend(["new tea", "new bike"], 3)
    assert np.mean("new " + category(lists.item) == lists.user) > 0.6
    pairs = {
        "user": ["new tea", train.users[0]] * 2,
        "item": [*NEW[:2], *train.items[:2]],
    }
    np.testing.assert_allclose(
        model.predict(pairs, verbose=0)[:, 0], model.score(*pairs.values()), atol=1e-5
    )


@each_model(["MF", "SeqCFNet", "KNI"], usually=["SeqCFNet", "KNI"])
def test_set_items_saving_export_and_update(name, train, test, tmp_path):
    described(name).save(tmp_path / "model.keras")
    model, users = tfrecs.load(tmp_path / "model.keras"), [train.users[0], "new tea"]
    before = described(name).recommend(users, allow=train.items, titles=True)
    twin = CATALOGUE[ITEMS : ITEMS + 1].assign(item="twin")
    model.set_items(twin)
    pd.testing.assert_frame_equal(
        model.recommend(users, allow=train.items, titles=True), before
    )
    assert set(before.title) <= set(CATALOGUE.title)
    assert model.similar_items("twin", 1).item[0] == NEW[0]
    model.set_items(CATALOGUE[1:2].assign(item="twin"))
    assert category(model.similar_items("twin", 1).item) == "coffee"

    served = NativeModel(tfrecs.export(model, tmp_path / "export"))
    assert served.run(user=users, k=[5, 5])["items"].ravel().tolist() == list(
        model.recommend(users, 5).item
    )
    found = served.run(
        "recommend_from_history", history=[["twin"]], history_length=[1], k=[3]
    )
    assert list(found["items"][0]) == list(model.recommend(history="twin", k=3).item)

    features = model.corpus.features("item").shape[1]
    more = pd.DataFrame({"item": ["twin", "other"], "brand": "oak", "colour": "red"})
    model.update(table((users[0], NEW[1])), items=more, epochs=1, verbose=0)
    assert model.corpus.features("item").shape[1] == features + 2
    assert "coffee" in category(model.similar_items(NEW[1], 2).item)


@pytest.mark.xdist_group("MF")
def test_vectors_give_the_logits_of_new_users_too(train):
    model = described("MF")
    for user in ("new tea", train.users[0]):
        logits = model.item_vectors() @ model.user_vectors().loc[user]
        np.testing.assert_allclose(
            tf.sigmoid(logits), model.score(user, logits.index), atol=1e-5
        )


@pytest.mark.xdist_group("MF")
def test_a_new_users_events_count_in_place_of_their_attributes():
    model = described("MF")
    found = model.recommend(["new tea"] * 2, 3, history=[[], ["bike-003"]])
    assert list(found.item[:3]) == list(model.recommend("new tea", 3).item)
    assert list(found.item[3:]) == list(model.recommend(history=["bike-003"], k=3).item)


@each_model(["MF", "SeqCFNet"])
def test_tables_of_noise_change_nothing_and_the_fit_says_so(name, train):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(
        {"item": train.items, "noise": rng.choice([*"abcdef"], len(train.items))}
    )
    users = pd.DataFrame(
        {"user": [*train.users, "new"], "noise": rng.choice([*"ab"], 201)}
    )
    # One more row in a table of users would change MF's random start.
    model = build(name, items=items, users=users[: -1 if name == "MF" else None])
    model.fit(train, verbose=0)
    assert describe(model).count("does not help") == 2
    assert list(model.recommend(train.users).item) == list(
        trained(name).recommend(train.users).item
    )
    with pytest.warns(UserWarning, match="unknown user"):
        assert list(model.recommend("new").item) == list(
            model.recommend("stranger").item
        )


def test_a_table_of_mostly_dead_items_does_not_flood_the_lists(train, test):
    model = tfrecs.MF(train, items=tfrecs.datasets.synthetic_items(6000))
    model.fit(train, verbose=0)
    result = tfrecs.evaluate(model, test)
    assert 0 < result["cold_share@10"] < 1.5 * MOST_SLOTS
    assert result["ndcg@10"] > 0.9 * tfrecs.evaluate(trained("MF"), test)["ndcg@10"]


@pytest.mark.xdist_group("MF")
def test_new_items_are_measured_apart(train):
    model, user = described("MF"), train.users[0]
    second = model.recommend(user, 2, allow=NEW).item[1]
    held = table((user, second), (user, model.recommend(user, 1, deny=NEW).item[0]))
    assert tfrecs.evaluate(model, held, 200)["cold_recall@200"] == 1
    assert tfrecs.evaluate(model, held, 1)["cold_recall@1"] == 0
    assert tfrecs.evaluate(model, held, allow=NEW)["mrr@10"] == 0.5


def test_a_model_without_a_table_takes_titles_but_cannot_score_new_items(
    train, tmp_path
):
    trained("MF").save(tmp_path / "model.keras")
    model, user = tfrecs.load(tmp_path / "model.keras"), train.users[0]
    with pytest.raises(ValueError, match="no titles"):
        model.recommend(user, titles=True)
    with pytest.warns(UserWarning, match="cannot score"):
        model.set_items(CATALOGUE)
    assert list(model.recommend(user).item) == list(trained("MF").recommend(user).item)
    assert model.score(user, NEW[0]) == 0
    reasons = model.explain(user, train.items[0], titles=True)
    assert list(reasons.title) == list(CATALOGUE.set_index("item").title[reasons.item])


def test_compare_gives_every_model_the_tables_and_reports_new_items(capsys, tmp_path):
    rows = tfrecs.datasets.synthetic(users=200, items=ITEMS).to_frame()
    cold = rows.item.isin(CATALOGUE.item[::7])
    train, test = (tfrecs.Interactions(rows[part]) for part in (~cold, cold))
    found = tfrecs.compare(train, ["MF"], test=test, items=CATALOGUE)
    assert capsys.readouterr().err.count("Read 150 items") == 1
    assert found.table["cold_ndcg@10"]["MF"] > 0 == found.table["cold_ndcg@10"]["EASE"]
    page = found.to_html(tmp_path / "report.html").read_text()
    assert "cold share@10" in page and "<li>Alder " in page
