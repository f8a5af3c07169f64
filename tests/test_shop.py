"""SeqCFNet on a log with baskets, repeats and seasons, through every interface."""

import functools
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import tfrecs
from tests import conftest
from tests.native import NativeModel
from tfrecs import layers
from tfrecs.cli import main
from tfrecs.data.corpus import Corpus
from tfrecs.evaluation import rules
from tfrecs.training import weighing

pytestmark = pytest.mark.xdist_group("shop")


@functools.cache
def orders():
    return tfrecs.datasets.synthetic_orders(400, 180).split_by_time("2024-11-20")


@pytest.fixture(scope="module")
def model():
    made = tfrecs.auto(orders()[0])
    made.fit(orders()[0], verbose=0)
    return made


def ndcg(model, **options):
    return tfrecs.evaluate(model, orders()[1], **options)["ndcg@10"]


def same_lists(one, other):
    assert list(one.item) == list(other.item)
    np.testing.assert_allclose(one.score, other.score, atol=1e-5)


def test_it_keeps_up_with_each_simple_rule_at_its_own_job(model):
    corpus = model.corpus
    assert type(model) is tfrecs.SeqCFNet and all(term.on for term in model.head.terms)
    assert ndcg(model) > 0.97 * ndcg(rules.BuyAgain(corpus, 9))
    sellers = ndcg(rules.BestSellers(corpus, 4), exclude_seen=True)
    assert ndcg(model, exclude_seen=True) > 0.95 * sellers
    assert ndcg(model, cart=2) > 0.97 * ndcg(rules.Neighbours(corpus), cart=2)


def test_repeats_are_offered_alike_everywhere(model, tmp_path, capsys):
    users = list(orders()[0].users[:4])
    lists = model.recommend(users)
    assert model.repeats and not conftest.build("SeqCFNet").repeats
    assert not tfrecs.MF(orders()[0]).repeats
    assert not tfrecs.SeqCFNet(orders()[0], repeats=False).repeats
    had = set(model.history_of(users[0]))
    assert had & set(lists.item[:10])
    assert not had & set(model.recommend(users[0], exclude_seen=True).item)
    np.testing.assert_allclose(
        model.score(lists.user, lists.item), lists.score, atol=1e-5
    )
    np.testing.assert_allclose(
        model.predict(lists, verbose=0)[:, 0], lists.score, atol=1e-5
    )

    served = NativeModel(tfrecs.export(model, tmp_path))
    assert list(served.run(user=users, k=[10] * 4)["items"].ravel()) == list(lists.item)
    scores = served.run("score", user=list(lists.user), item=list(lists.item))["scores"]
    np.testing.assert_allclose(scores, lists.score, atol=1e-5)
    history = model.history_of(users[0])
    answer = served.run(
        "recommend_from_history",
        history=[history],
        history_length=[len(history)],
        k=[10],
    )
    assert list(answer["items"][0]) == list(model.recommend(history=history).item)

    model.save(saved := tmp_path / "model.keras")
    for flags, unseen in (([], None), (["--exclude-seen"], True)):
        main(["recommend", str(saved), *flags, "--users", *users])
        printed = [
            line.split(",")[1].strip('"')
            for line in capsys.readouterr().out.split()[1:]
        ]
        assert printed == list(model.recommend(users, exclude_seen=unseen).item)


def test_a_strangers_history_is_as_good_as_a_known_users(model):
    train, test = orders()
    frame = train.to_frame()
    strangers = tfrecs.Interactions(frame.assign(user="x" + frame.user))
    same_lists(model.recommend(history=strangers), model.recommend(train.users))
    flat = {f"x{user}": model.history_of(user) for user in train.users}
    lists = model.recommend(history=flat)
    lists["user"] = lists.user.str[1:]
    found = tfrecs.evaluate(lists, test, train=train, unknown_users="skip")
    assert found["ndcg@10"] > 0.95 * ndcg(model, unknown_users="skip")


def test_a_cart_has_no_order_and_is_never_offered(model):
    user, cart = orders()[0].users[0], ["tea-001", "tea-061", "bike-003"]
    for who in (None, [user]):
        lists = model.recommend(who, 500, basket=cart)
        assert len(lists) == len(model.corpus.item_ids) - 3
        same_lists(lists, model.recommend(who, 500, basket=[*cart[::-1], cart[0]]))
    assert model.recommend(basket=cart[:2], k=1).item[0] == "tea-121"
    assert list(model.recommend(user, basket=cart).item) != list(
        model.recommend(basket=cart).item
    )
    same_lists(model.recommend(user, basket=[]), model.recommend(user))


def test_explain_tells_the_terms_apart(model):
    user = orders()[0].users[0]
    item = pd.Series(model.history_of(user)).mode()[0]
    reasons = model.explain(user, item).set_index("term")
    assert set(reasons.index) == {"bought before", "follows from", "selling now"}
    assert reasons.index[0] == "bought before"
    for term in model.head.terms[1:]:
        before = logit(model.score(user, item)[0])
        term.switch.assign(0.0)
        fall = before - logit(model.score(user, item)[0])
        term.switch.assign(1.0)
        assert fall == pytest.approx(reasons.contribution[term.label], abs=1e-3)
    with pytest.raises(ValueError, match=r"not an inner product.*repeats=False"):
        model.item_vectors()


@pytest.mark.filterwarnings("ignore:.*unknown user")
def test_strangers_get_what_sells_now_from_every_model(model):
    for each in (model, tfrecs.MF(orders()[0]), tfrecs.Popularity(orders()[0])):
        assert each.recommend("stranger").item.str.startswith("camera").mean() >= 0.6
    untimed = tfrecs.Interactions(orders()[0].to_frame(), time=False)
    assert (
        tfrecs.Popularity(untimed)
        .recommend("stranger")
        .item.str.startswith("camera")
        .mean()
        < 0.3
    )


def test_update_learns_a_launch_and_keeps_the_rest(model, tmp_path):
    model.save(tmp_path / "model.keras")
    train, test = orders()
    later = test.to_frame()
    launch = later.drop_duplicates(["user", "time"]).assign(item="launch")[::2]
    updated = tfrecs.load(tmp_path / "model.keras")
    updated.update(tfrecs.Interactions(pd.concat([later, launch])), verbose=0)
    others = train.users.difference(launch.user)
    assert (
        updated.repeats
        and (updated.recommend(others).item == "launch").sum() > len(others) / 2
    )


def test_a_term_that_validation_has_no_use_for_is_dropped(capsys):
    """Training has repeats, but what is held out is always new."""
    train, test = orders()
    later = test.to_frame()
    new = ~later.set_index(["user", "item"]).index.isin(
        train.to_frame().set_index(["user", "item"]).index
    )
    made = tfrecs.SeqCFNet(train, width=8)
    made.fit(train, validation_data=tfrecs.Interactions(later[new]), verbose=2)
    assert "bought before off" in capsys.readouterr().out
    assert made.outcome["bought before"] is None and made.repeats


@pytest.mark.parametrize("user", [layers.IdTower, layers.HistoryTower])
def test_other_towers_can_use_the_terms(user, tmp_path):
    train = orders()[0]
    branch = layers.Branch(user(8), layers.IdTower(8), layers.Dot())
    terms = [layers.Repeats(), layers.BoughtTogether(), layers.Sales()]
    made = tfrecs.Recommender(train, branch, terms=terms)
    made.fit(train, epochs=3, verbose=0)
    made.save(tmp_path / "model.keras")
    loaded = tfrecs.load(tmp_path / "model.keras")
    assert ndcg(loaded) == ndcg(made) > 0.9 * ndcg(rules.BuyAgain(made.corpus, 9))
    assert ndcg(made, cart=2) > 0.8 * ndcg(rules.Neighbours(made.corpus), cart=2)


def test_what_a_softmax_cannot_take_is_refused():
    def made(interaction, item_width=8, **options):
        branch = layers.Branch(
            layers.SequenceTower(8), layers.IdTower(item_width), interaction
        )
        return tfrecs.Recommender(orders()[0], branch, **options)

    with pytest.raises(ValueError, match="softmax of inner products"):
        made(layers.MLP())
    with pytest.raises(ValueError, match="must be that tower's, 4"):
        made(layers.Dot(), 4)
    with pytest.raises(ValueError, match="Leave out l2="):
        made(layers.Dot(), l2=0.1)


def test_auto_needs_users_who_come_back():
    frame = orders()[0].to_frame()
    guests = frame.assign(user=frame.user + frame.time.astype(str))
    labelled = frame.assign(label=np.arange(len(frame)) % 2)
    for rows in (frame.drop(columns="time"), guests, labelled):
        assert type(tfrecs.auto(tfrecs.Interactions(rows))) is tfrecs.CFNet


def test_an_item_that_was_disliked_is_not_offered_again():
    frame = orders()[0].to_frame().assign(rating=5)
    low = frame[:1].assign(item="plant-009", rating=1)
    data = tfrecs.read(pd.concat([frame, low]), min_rating=3, verbose=False)
    made = tfrecs.SeqCFNet(data, width=4)
    assert set(data.items) - set(made.recommend(low.user, 999).item) == {"plant-009"}


def test_compare_has_the_rivals_and_measures_all_alike(model, tmp_path, monkeypatch):
    monkeypatch.setattr(rules, "_LARGEST_INVERSE", 10)
    train, test = orders()
    found = tfrecs.compare(train, ["MF"], test=test)
    assert {"Buy it again", "Recent best sellers", "Item neighbours"} < set(
        found.table.index
    )
    assert "A baseline wins: Buy it again" in found.verdict
    assert "EASE was left out: it would invert" in str(found)
    assert len({result["users"] for result in found.results.values()}) == 1
    assert "new ndcg@10" in found.to_html(tmp_path / "report.html").read_text()


def test_the_command_line_weighs_events_and_measures_carts(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for name, part in zip(("old.csv", "new.csv"), orders(), strict=True):
        frame = part.to_frame()
        frame.assign(kind=np.resize(["View", "buy"], len(frame))).to_csv(
            name, index=False
        )
    train = "train old.csv --weight view=1,buy=5 --epochs 1 --split none --set width=8"
    assert main(train.split()) == 0
    assert "weight from 'kind'" in capsys.readouterr().out
    description = json.loads(
        (tmp_path / "saved_models/auto/1/assets.extra/tfrecs.json").read_text()
    )
    assert description["model"] == "SeqCFNet" and description["settings"]["repeats"]
    assert main(["evaluate", "saved_models/auto", "new.csv", "--cart", "2"]) == 0
    assert "carts: " in capsys.readouterr().out


@pytest.mark.parametrize("rule", [rules.BuyAgain, rules.BestSellers])
@pytest.mark.parametrize("unseen", [True, False])
def test_a_rule_that_scores_few_items_lists_the_best_of_all(rule, unseen, monkeypatch):
    train = orders()[0]
    made, users = rule(Corpus.of(train), 4), train.users[:3]
    few = made.recommend(users, exclude_seen=unseen)
    monkeypatch.setattr(rule, "dense", True)
    np.testing.assert_array_equal(
        few.score, made.recommend(users, exclude_seen=unseen).score
    )


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_ease_and_neighbours_against_their_formulas(shape):
    matrix = (np.random.default_rng(0).random(shape) < 0.4).astype(float)
    matrix[:, 0] = matrix[0] = 1
    frame = pd.DataFrame(np.argwhere(matrix), columns=["user", "item"]).assign(time=1)
    corpus = Corpus.of(tfrecs.Interactions(frame))
    gram, histories = matrix.T @ matrix, corpus.histories.matrix()
    inverse = np.linalg.inv(gram + 3 * np.eye(shape[1]))
    expected = matrix @ (np.eye(shape[1]) - inverse / np.diag(inverse))
    np.testing.assert_allclose(
        rules.EASE(corpus, l2=3).scores(histories), expected, atol=1e-4
    )
    cosines = gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram))) - np.eye(shape[1])
    np.testing.assert_allclose(
        rules.Neighbours(corpus).scores(histories), matrix @ cosines, atol=1e-4
    )


@pytest.mark.parametrize(("noise", "wanted"), [(0.001, [0, 2]), (1, [0.8, 0])])
def test_the_plain_count_is_boosted_only_where_it_is_clearly_better(noise, wanted):
    (term,) = tfrecs.SeqCFNet(orders()[0]).head.active(tfrecs.layers.Repeats)

    def by_row():
        faded, count = term.boost.numpy()[:2, 0]
        gain = 0.01 * np.isclose(faded, 0.8) + 0.01 * count
        return {"val_ndcg": gain + count * noise * np.resize([1, -1], 100)}

    weighing._boost(term, SimpleNamespace(by_row=by_row))
    assert term.boost.numpy()[:2, 0] == pytest.approx(wanted)
