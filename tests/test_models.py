"""One suite for every model."""

import inspect
import re

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tfrecs
from tests.conftest import HISTORY_MODELS, build, each_model, table, trained
from tfrecs import memory
from tfrecs.names import MODELS

LEARNT = [name for name in MODELS if name != "Popularity"]


@each_model(LEARNT)
def test_the_default_fit_beats_popularity(name, test):
    popular = tfrecs.evaluate(trained("Popularity"), test)["ndcg@10"]
    assert tfrecs.evaluate(trained(name), test)["ndcg@10"] > 1.5 * popular


@each_model()
def test_is_a_functional_model_that_predicts_its_scores(name, test, capsys):
    model, rows = trained(name), test.to_frame()[:40]
    assert isinstance(model, keras.Model) and len(model.inputs) == 2
    assert not model.jit_compile
    model.summary()
    assert "lookup" in capsys.readouterr().out
    rows.loc[0, "user"], rows.loc[1, "item"] = "stranger", "nothing"
    with pytest.warns(UserWarning, match="1 unknown user.*unknown item") as caught:
        scores = model.score(rows.user, rows.item)
    assert len(caught) == 1 and scores[1] == 0
    np.testing.assert_allclose(model.predict(rows, verbose=0)[:, 0], scores, atol=1e-5)


@each_model()
def test_recommend_gives_the_best_unseen_scores(name, train):
    model, frame = trained(name), train.to_frame()
    users = list(train.users[[5, 0, 5]])
    found = model.recommend(users, k=7)
    assert list(found.columns) == ["user", "item", "score", "rank"]
    assert list(found.user) == list(np.repeat(users, 7))
    assert list(found["rank"]) == [1, 2, 3, 4, 5, 6, 7] * 3
    first = found[:7]
    unseen = train.items.difference(frame.item[frame.user == users[0]])
    assert first.item.isin(unseen).all() and first.item.is_unique
    best = np.sort(model.score(users[0], unseen))[::-1][:7]
    np.testing.assert_allclose(first.score, best, atol=1e-5)
    np.testing.assert_allclose(
        first.score, model.score(first.user, first.item), atol=1e-5
    )
    pd.testing.assert_frame_equal(found, model.recommend(users, k=7))


@each_model()
def test_allow_deny_and_seen(name, train):
    model, user = trained(name), train.users[0]
    seen, (a, b, c) = model.history_of(user), model.recommend(user, 3).item
    assert list(model.recommend(user, allow=[c, a, a, seen[0]]).item) == [a, c]
    assert list(model.recommend(user, 2, deny=[a]).item) == [b, c]
    assert set(model.recommend(user, 999, allow=seen, exclude_seen=False).item) == set(
        seen
    )
    assert model.recommend(user, allow=[]).empty and model.recommend([]).empty
    everything = model.recommend(user, 10**12)
    assert len(everything) == len(model.corpus.item_ids) - len(seen)


@each_model()
def test_a_stranger_gets_popular_items(name, train):
    counts = train.to_frame().item.value_counts()
    with pytest.warns(UserWarning, match="2 unknown user"):
        found = trained(name).recommend(["who", "else"], k=5)
    assert list(counts[found.item]) == list(counts[:5]) * 2


@each_model(LEARNT)
def test_a_history_alone_beats_popularity(name, test):
    model, held = trained(name), test.to_frame()[:100]
    popular = trained("Popularity")

    def hits(answering):
        return sum(
            item in set(answering.recommend(history=model.history_of(user)).item)
            for user, item in zip(held.user, held.item, strict=True)
        )

    assert hits(model) > 1.3 * hits(popular)


@each_model()
def test_unknown_history_items_are_skipped_and_counted(name, train):
    model, (a, b) = trained(name), train.items[:2]
    with pytest.warns(UserWarning, match="2 unknown item"):
        found = model.recommend(history=[b, "x", a, b, "y"])
    assert found.attrs["unknown_items"] == 2 and not found.item.isin([a, b]).any()
    pd.testing.assert_frame_equal(found, model.recommend(history=[a, b]))
    popular = trained("Popularity").recommend(history=[])
    assert list(model.recommend(history=[]).item) == list(popular.item)


@each_model()
def test_histories_and_carts_come_alone_in_batches_or_after_stored_events(name, train):
    model, (u, v), (a, b, c) = trained(name), train.users[:2], train.items[:3]

    def items(*users, **request):
        return list(model.recommend(*users, k=5, **request).item)

    assert items(history=[[a, b], [], [c]]) == items(history=[a, b]) + items(
        history=[]
    ) + items(history=[c])
    after = items([u], history=[a]) + items([v], history=[b, c])
    assert (
        items([u, v], history=[[a], [b, c]])
        == after
        == items(history={u: [a], v: [b, c]})
    )
    assert items([v, u], history={u: [a]}) == items([v]) + after[:5]
    assert not {a, *model.history_of(u)} & set(after[:5])
    if name in (*HISTORY_MODELS, "SeqCFNet"):
        assert after[:5] == items(history=[*model.history_of(u), a])
    assert items(basket=[a, b]) == items(basket=[b, a])
    assert not {a, b} & set(
        model.recommend(u, 999, basket=[a, b], exclude_seen=False).item
    )
    with pytest.raises(ValueError, match="1 lists for 2 queries"):
        items([u, v], basket=[[a]])


@each_model([*HISTORY_MODELS, "SeqCFNet"])
def test_a_users_own_history_gives_their_recommendations(name, train):
    model = trained(name)
    for user in train.users[:5]:
        by_id, by_items = (
            model.recommend(user),
            model.recommend(history=model.history_of(user)),
        )
        assert list(by_id.item) == list(by_items.item)
        np.testing.assert_allclose(by_id.score, by_items.score, atol=1e-5)


@each_model(LEARNT)
def test_similar_items_share_a_category(name, train):
    found = trained(name).similar_items(train.items[:30], k=3)
    assert list(found.columns) == ["query", "item", "score", "rank"]
    assert (found["query"] != found.item).all() and found.score.between(-1, 1).all()
    same = found["query"].str.split("-").str[0] == found.item.str.split("-").str[0]
    assert same.mean() > 0.3  # A tenth by chance.


@each_model([name for name in MODELS if not name.endswith("NI")])
def test_explain_gives_the_fall_when_an_item_is_removed(name, train):
    model, drops = trained(name), []
    for user in train.users[:8]:
        history, item = model.history_of(user), model.recommend(user, 1).item[0]
        reasons = model.explain(user, item)
        assert set(reasons.item) == set(history)
        assert reasons.contribution.is_monotonic_decreasing

        def logit(items, item=item):
            score = model.recommend(history=items, allow=[item]).score[0]
            return np.log(score / (1 - score))

        top, any_one = reasons.item[0], history[len(history) // 2]
        falls = [
            logit(history) - logit([i for i in history if i != x])
            for x in (top, any_one)
        ]
        assert falls[0] == pytest.approx(reasons.contribution[0], abs=2e-3)
        drops.append(falls[0] - falls[1])
    assert np.mean(drops) > 0 or name == "Popularity"


@each_model()
def test_saving_keeps_everything(name, train, tmp_path):
    model = trained(name)
    model.save(tmp_path / "model.keras")
    loaded = tfrecs.load(tmp_path / "model.keras")
    assert type(loaded) is type(model) and loaded.is_trained()
    assert loaded.recipe == model.recipe
    for ask in ({"users": train.users}, {"history": train.items[:3]}):
        pd.testing.assert_frame_equal(loaded.recommend(**ask), model.recommend(**ask))


@each_model()
def test_update_takes_in_new_users_and_items(name, train, test, tmp_path):
    trained(name).save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras")
    before = tfrecs.evaluate(model, test)["ndcg@10"]
    old = train.users[0]
    rows = table(
        ("newcomer", train.items[0]), ("newcomer", "novelty"), (old, "novelty")
    )
    assert model.update(rows, verbose=0) is model
    assert model.history_of("newcomer") == [train.items[0], "novelty"]
    assert model.history_of(old) == [*trained(name).history_of(old), "novelty"]
    assert model.score(train.users[1], "novelty")[0] > 0
    assert tfrecs.evaluate(model, test)["ndcg@10"] > 0.8 * before


@each_model(LEARNT, usually=["NeuMF", "DMF", "SeqCFNet", "KNI"])
def test_learns_from_a_stream_of_pairs(name, train):
    model = build(name)
    losses = model.fit(tfrecs.pipelines.pairs(train), epochs=2, verbose=0).history[
        "loss"
    ]
    assert losses[1] < losses[0] and model.is_trained()


@pytest.mark.parametrize("preset", ["paper", "paper-fast"])
@each_model(
    [name for name in LEARNT if name != "SeqCFNet"],
    usually=["NeuMF", "CFNet", "KNI"],
)
def test_each_preset_learns(name, preset):
    """Every user has most of one of three shelves, so the rest of it should come first."""
    rng = np.random.default_rng(0)
    rows = [
        (u, i) for u in range(60) for i in range(u % 3, 30, 3) if rng.random() < 0.8
    ]
    train, test = table(*rows).split_one()
    graph = tfrecs.KnowledgeGraph.from_items(
        pd.DataFrame({"item": range(30), "shelf": np.arange(30) % 3}), verbose=False
    )
    options = {"learning_rate": 3e-3} if preset == "paper" else {}
    model = getattr(tfrecs, name)(
        train, *[graph] * (name == "KNI"), preset=preset, **options
    )
    model.fit(train, verbose=0)
    assert tfrecs.evaluate(model, test, 5)["hr@5"] > 0.8  # A fifth by chance.
    fused = name in ("NeuMF", "CFNet")
    assert list(model.head.shares.numpy()) == ([0.5, 0.5] if fused else [1])


@each_model()
def test_vectors_give_the_logits_or_say_why_not(name, train):
    model, user = trained(name), train.users[3]
    if not model.ranker().ranker.frozen.scorer.bilinear:
        with pytest.raises(ValueError, match="not an inner product"):
            model.item_vectors()
        return
    logits = model.item_vectors() @ model.user_vectors().loc[user]
    np.testing.assert_allclose(
        expit(logits), model.score(user, logits.index), atol=1e-5
    )


@pytest.mark.parametrize("name", MODELS)
def test_help_spells_out_every_argument(name):
    kind = getattr(tfrecs, name)
    described = " ".join(re.findall(r"(?m)^ +([\w, ]+): ", kind.__doc__)).replace(
        ",", ""
    )
    assert set(inspect.signature(kind.__init__).parameters) - {"self"} == set(
        described.split()
    )
    assert ">>> " in kind.__doc__


@each_model(["MF", "NeuMF", "CFNet", "SeqCFNet", "NI"])
def test_a_tiny_table_with_a_user_who_has_everything(name):
    train = table((1, 10), (1, 20), (2, 10), (3, 20))
    model = build(name, train)
    model.fit(train, verbose=0)
    found = model.recommend([1, "2", 3.0])
    assert list(found.item) == [20, 10] and found.item.dtype == np.int64


@pytest.mark.parametrize("k", [0, -1, 2.5, "3", True])
def test_k_must_be_a_positive_integer(k, train):
    model = trained("Popularity")
    for ask in (model.recommend, model.similar_items):
        with pytest.raises(ValueError, match="k must be a positive integer"):
            ask(train.items[:1], k=k)


def test_wrong_arguments_name_the_remedy(train):
    model = trained("Popularity")
    with pytest.raises(ValueError, match="either users or history"):
        model.recommend()
    with pytest.raises(ValueError, match="2 users and 3 items"):
        model.score(train.users[:2], train.items[:3])
    with pytest.raises(TypeError, match=r"tfrecs\.Interactions"):
        tfrecs.MF(train.to_frame())
    with pytest.raises(TypeError, match="argument 'factors'"):
        tfrecs.MF(train, factors=3)
    with pytest.raises(MemoryError, match=r"GiB.*smaller width"):
        tfrecs.MF(train, width=10**10)


def test_a_model_that_could_train_but_not_answer_is_refused_at_once(monkeypatch):
    ids = np.arange(100_000)
    data = tfrecs.Interactions(pd.DataFrame({"user": ids, "item": ids % 50}))
    monkeypatch.setattr(memory, "free", lambda: 2**28)
    with pytest.raises(MemoryError, match=r"100,000 users.*0\.25 GiB"):
        tfrecs.CFNetRL(data)
    assert tfrecs.CFNetRL(data, width=64).branches[0].user.width == 64


def test_a_label_of_zero_is_never_seen():
    train = table(
        ("u", "a", 1), ("u", "b", 0), ("u", "c", 0), columns="user item label"
    )
    assert set(tfrecs.Popularity(train).recommend("u").item) == {"b", "c"}
