"""The `recommend` signature, filters, and the limits of a request."""

import functools
import tempfile

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import assert_answers, terms_batch
from tests.native import NativeModel
from tfrecs.serving import signatures

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*unknown"),
    pytest.mark.xdist_group("requests"),
]
SCRATCH = tempfile.TemporaryDirectory()
TABLE = tfrecs.datasets.synthetic_items(120).assign(
    **{
        "In stock": np.resize([True, True, False], 120),
        "sizes": np.resize(["s|m", "m|l", "l", "xl"], 120),
        "aisle": np.resize([1, 2, 3, 4, 5, 6, 7], 120),
        "offer": ["sale", "sale", "new", *["regular"] * 117],  # Rare and common values.
    }
)
USER = "shopper-0001"


@functools.cache
def shop():
    orders = tfrecs.datasets.synthetic_orders(users=200, items=120)
    model = tfrecs.SeqCFNet(orders, items=TABLE)
    model.fit(orders, epochs=3, verbose=0)
    return model, tfrecs.export(model, SCRATCH.name)


@functools.cache
def served():
    return NativeModel(shop()[1])


def ask(*rows, k=200):
    return served().run("recommend", **terms_batch(rows, k))


def offered(*terms):
    outputs = ask((USER, terms))
    return set(outputs["items"][0, : outputs["count"][0]]), outputs["ignored"][0]


def test_any_mix_of_terms_in_a_batch_equals_python():
    model, rng, items = shop()[0], np.random.default_rng(0), TABLE.item.to_numpy()
    rows, expected = [], []
    for number in range(40):
        user = [USER, "", "stranger", "shopper-0007"][number % 4]
        lists = {
            name: list(rng.choice(items, size))
            for name, size in [("history", 4), ("basket", 2), ("like", 2)]
            if name == "history" or number % 3 == 0
        }
        lists["history"] = lists["history"][: number % 5]
        filters = {
            "allow": list(rng.choice(items, 60)),
            "deny": list(rng.choice(items, 30)),
            "where": {"category": ["tea", "bike", "yarn"], "sizes": ["m"]},
            "without": {"In stock": [False]},
            "exclude_seen": bool(number % 2),
        }
        filters = {name: each for name, each in filters.items() if rng.random() < 0.4}
        expected.append(model.recommend([user], 7, **lists, **filters))
        terms = [f"{name}:{item}" for name, each in lists.items() for item in each]
        for name, each in filters.items():
            if name == "exclude_seen":
                terms.append("seen:drop" if each else "seen:keep")
            elif isinstance(each, dict):
                terms += [f"{name}:{c}={v}" for c in each for v in each[c]]
            else:
                terms += [f"{name}:{item}" for item in each]
        rows.append((user, terms))
    outputs = ask(*rows, k=7)
    for row, lists in enumerate(expected):
        assert_answers(outputs, row, lists)
    assert not outputs["ignored"].any()


@pytest.mark.parametrize(
    ("terms", "rule"),
    [
        (["where:category=tea", "where:category=bike"], "category in ['tea', 'bike']"),
        (["where:category=tea", "where:brand=elm"], "category=='tea' & brand=='elm'"),
        (["where:CATEGORY=Tea"], "category == 'tea'"),
        (["without:in_stock=false"], "`In stock`"),
        (["where:In stock=1"], "`In stock`"),
        (["where:sizes=l"], "sizes in ['m|l', 'l']"),
        (["without:aisle=2.0", "without:aisle=3"], "aisle not in [2, 3]"),
        (["where:offer=sale", "where:offer=regular"], "offer != 'new'"),
        (["without:offer=new", "without:offer=regular"], "offer == 'sale'"),
        (["allow:tea-001", "allow:bike-003", "deny:tea-001"], "item == 'bike-003'"),
        (["allow:tea-001", "allow:bike-003", "where:sizes=s"], "item == 'tea-001'"),
        (["deny:nothing"], "item == item"),
        (["where:brand=nobody's"], "item != item"),
        (["allow:nothing"], "item != item"),
    ],
)
def test_rules_equal_a_query_of_the_table(terms, rule):
    assert offered(*terms) == (set(TABLE.query(rule).item), 0)


def test_terms_that_are_not_understood_are_counted():
    wrong = [
        "tea-001",
        "seen:maybe",
        "colour:red",
        "history:nothing",
        "without:brand=nobody's",
        "",
    ]
    assert offered(*wrong) == (set(TABLE.item), len(wrong))


@pytest.mark.parametrize(
    "term",
    ["where:colour=red", "without:colour=red", "without:brand", "witout:brand=elm"],
)
def test_export_refuses_only_the_row_whose_filter_cannot_be_applied(term):
    outputs = ask((USER, [term, "history:tea-001"]), (USER, []))
    assert list(outputs["count"]) == [-1, 120]
    assert list(outputs["ignored"]) == [1, 0]
    assert not outputs["items"][0].any()


def test_the_choice_about_seen_items_is_each_rows_own():
    had = set(shop()[0].history_of(USER))
    outputs = ask(*[(USER, terms) for terms in ([], ["seen:drop"], ["seen:keep"])])
    assert list(outputs["count"]) == [120, 120 - len(had), 120]


def test_similar_items_take_the_same_filters():
    model, rule = shop()[0], {"without": {"in_stock": False}, "deny": ["tea-061"]}
    found = model.similar_items("tea-001", 5, **rule)
    every = model.similar_items("tea-001", 200)
    kept = every[every.item.isin(TABLE.query("`In stock` & item != 'tea-061'").item)]
    assert list(found.item) == list(kept.item[:5])
    terms = ["like:tea-001", "without:in_stock=false", "deny:tea-061"]
    assert_answers(ask(("", terms), k=5), 0, found)
    answer = tfrecs.serving.Export(shop()[1]).ask(item="tea-001", k=5, **rule)
    assert answer["items"] == list(found.item)


def test_python_refuses_a_rule_that_it_cannot_apply():
    model = shop()[0]
    with pytest.raises(ValueError, match=r"'colour'.*In stock"):
        model.recommend(USER, without={"colour": "red"})
    with pytest.raises(TypeError, match="takes a dict"):
        model.recommend(USER, where=["tea"])
    assert model.recommend(USER, where={"brand": []}).empty
    assert model.recommend(USER, allow=[]).empty


def test_a_change_of_stock_needs_no_training(tmp_path):
    shop()[0].save(tmp_path / "model.keras")
    model, rule = tfrecs.load(tmp_path / "model.keras"), {"sold out": True}
    first, second = model.recommend(USER, 2).item
    model.set_items(pd.DataFrame({"item": [first, second], "sold out": [True, False]}))
    assert model.recommend(USER, 1, without=rule).item[0] == second


def test_a_batch_is_worked_through_in_pieces():
    model = shop()[0]
    users = np.resize(model.corpus.user_ids.texts, 1300)
    assert len(users) > 2 * model.ranker().ranker.exact.rows_at_once
    outputs = served().run(user=users, k=[3] * len(users))
    assert list(outputs["items"].ravel()) == list(model.recommend(users, 3).item)


def test_rank_reads_every_candidate():
    candidates = ["tea-001"] * 11_999 + ["bike-003"]
    outputs = served().run(
        "rank", user=[USER], candidates=[candidates], candidates_length=[12_000]
    )
    assert set(outputs["items"][0, : outputs["count"][0]]) == {"tea-001", "bike-003"}


def test_a_request_past_a_limit_says_so():
    export = tfrecs.serving.Export(shop()[1])
    terms = ["deny:tea-001"] * (signatures.MAX_LIST + 1)
    outputs = export.run("recommend", **terms_batch([(USER, terms), (USER, [])], 5))
    assert list(outputs["count"]) == [-1, 5] and list(outputs["known"]) == [False, True]
    assert list(outputs["ignored"]) == [len(terms), 0]
    with pytest.raises(ValueError, match="past the limits"):
        export.ask(user=USER, terms=terms)
    for rows, k in ((signatures.MAX_ROWS + 1, 1), (signatures.MAX_CELLS // 100, 101)):
        outputs = export.run(user=[USER] * rows, k=[k] * rows)
        assert (outputs["count"] == -1).all() and outputs["items"].shape == (rows, 1)
