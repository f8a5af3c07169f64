"""A column's role and type are fixed when it is first read, and filters fail closed."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import CASES, table, terms_batch
from tfrecs.data.attributes import Attributes
from tfrecs.data.ids import Ids
from tfrecs.ranking.filters import Filters
from tfrecs.serving.signatures import Signatures

ITEMS = list("abcd")


def build_model(items=None, ids=ITEMS, **columns):
    rows = table(*[(f"user {item}", item) for item in ids])
    return tfrecs.Popularity(rows, items=make_table(**columns) if columns else items)


def make_table(ids=ITEMS, **columns):
    return pd.DataFrame({"item": ids, **columns})


def run_terms(model, terms):
    inputs = terms_batch([("", terms)], 100)
    outputs = Signatures(model.ranker().ranker).recommend(**inputs)
    items = outputs["items"].numpy()[0, : max(outputs["count"][0], 0)]
    return sorted(item.decode() for item in items), int(outputs["ignored"][0])


def get_offered(model, **filters):
    """Return the items that pass the filters, in Python and in the signature alike."""
    items = sorted(model.recommend(history=[], k=100, **filters).item.astype(str))
    assert run_terms(model, Filters(**filters).terms()) == (items, 0)
    return items


def merge_tables(*frames, learn=True):
    attributes = Attributes.empty("item")
    for frame in frames:
        attributes = attributes.merge_table(attributes.read(frame), learn=learn)
    return attributes


@pytest.mark.parametrize(
    "ids", [["w", "x", "y", "z"], ["A", "B", "C", "D"], ["a", "B", "C", "D"]], ids=str
)
def test_later_table_with_other_ids_is_refused(ids):
    model = build_model(in_stock=True)
    with pytest.raises(ValueError, match="Spell them"):
        model.set_items(make_table(ids, in_stock=False))
    assert len(model.corpus.item_ids) == len(ITEMS)


@pytest.mark.parametrize(
    "suppliers", ["Acme Ltd", ["Acme", "Bolt", "Cog", "Dyn"]], ids=str
)
def test_later_column_does_not_become_the_title(suppliers, tmp_path):
    build_model(name=["Tee", "Cap", "Mug", "Pot"]).save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras")
    model.set_items(make_table(supplier_name=suppliers, title="Warehouse 1"))
    model.set_items(make_table(["a"], Name="Shirt"))
    assert list(model.corpus.titles) == ["Shirt", "Cap", "Mug", "Pot"]


def test_stock_file_gives_no_titles_before_a_catalogue_does():
    stock = make_table(in_stock=True, supplier_name="Acme Ltd")
    assert merge_tables(stock).titles is None
    assert list(merge_tables(stock, make_table(title=list("wxyz"))).titles) == list(
        "wxyz"
    )


@pytest.mark.parametrize(
    "first",
    [[True] * 4, ["t", "t", "f", "t"], ["in_stock"] * 4, ["in stock", "preorder"] * 2],
    ids=str,
)
def test_flag_is_read_in_any_spelling(first):
    model = build_model(in_stock=first)
    for cells in (["f", "t", "T", "f"], ["Out of stock", "1", "In stock", "sold out"]):
        model.set_items(make_table(in_stock=cells))
        assert get_offered(model, without={"in_stock": False}) == ["b", "c"]
    assert get_offered(model, without={"in_stock": "out of stock"}) == ["b", "c"]
    assert get_offered(model, where={"in_stock": True}) == ["b", "c"]


def test_backorder_is_not_in_stock():
    model = build_model(CASES / "products_stock_flags.csv", range(11, 17))
    assert get_offered(model, without={"In stock?": False}) == ["11", "12", "14", "16"]


@pytest.mark.parametrize("other", ["limited", -1])
def test_flag_with_one_other_value_is_still_filtered(other):
    model = build_model(in_stock=[1, 0, 1, other])
    assert get_offered(model, where={"in_stock": True}) == ["a", "c"]
    assert "b" not in get_offered(model, without={"in_stock": False})


def test_quantity_of_zero_is_a_valid_filter_while_no_item_has_it():
    model = build_model(stock=[3, 1, 12, 7])
    assert get_offered(model, without={"stock": 0}) == ITEMS
    model.set_items(make_table(stock=[3, 0, 12, "sold out"]))
    assert get_offered(model, without={"stock": 0}) == ["a", "c"]


def test_availability_values_stay_distinct():
    model = build_model(
        availability=["in_stock", "out_of_stock", "preorder", "InStock"]
    )
    assert get_offered(model, without={"availability": "out of stock"}) == [
        "a",
        "c",
        "d",
    ]
    assert get_offered(model, where={"availability": "preorder"}) == ["c"]


def test_merchant_feed_is_filtered_by_a_spelling_variant():
    model = build_model(CASES / "merchant_feed.csv", ["TEA-1", "POT-1"])
    offered = get_offered(model, without={"availability": "out of stock"})
    assert offered == ["MUG-1", "SPN-1", "TEA-1"]


def test_empty_flag_cell_never_passes_an_item_that_is_out_of_stock():
    model = build_model(in_stock=[True, False, True, True])
    model.set_items(make_table(in_stock=None))
    assert get_offered(model, without={"in_stock": False}) == ["a", "c", "d"]
    model.set_items(make_table(in_stock=["yes", "yes", "", "yes"]))
    assert get_offered(model, without={"in_stock": False}) == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("name", "first", "later", "invalid"),
    [
        ("in_stock", [1, 0, 1, 1], [1, 0, "maybe", 1], "maybe"),
        ("in_stock", [1, 0, 1, 1], [1, 0, 12, 1], "12"),
        ("sold_out", [1, 0, 1, 1], "out of stock", "out of stock"),
        ("status", ["in_stock", "out_of_stock"] * 2, "vergriffen", "vergriffen"),
        ("price", [2, 3, 4, 5], "cheap", "cheap"),
        ("launch", "2024-01-31", "soon", "soon"),
        ("vector", [[0.5, 1.5]] * 4, "none yet", "none yet"),
        ("brand", ["elm", "fir"] * 2, [[0.5, 1.5]] * 4, "0.5"),
    ],
)
def test_value_of_another_type_is_refused_by_name(name, first, later, invalid):
    with pytest.raises(ValueError, match=f"'{name}'.*{invalid}"):
        merge_tables(make_table(**{name: first}), make_table(**{name: later}))


@pytest.mark.parametrize(
    "names",
    [("size_1_5", "size_15"), ("C++", "C#"), ("a=b", "a"), ("Size", "size")],
    ids=str,
)
def test_similar_column_names_stay_distinct(names):
    columns = dict(zip(names, ([1, 1, 0, 0], [0, 1, 1, 0]), strict=True))
    model = build_model(**columns)
    model.set_items(make_table(**{names[1]: [0, 0, 1, 1]}))
    assert get_offered(model, where={names[0]: True}) == ["a", "b"]
    assert get_offered(model, where={names[1]: True}) == ["c", "d"]


def test_column_in_a_later_table_does_not_overwrite_a_similar_one():
    attributes = merge_tables(make_table(size_1_5=True), make_table(size_15=False))
    assert [column.name for column in attributes.columns] == ["size_1_5", "size_15"]


@pytest.mark.parametrize("table_form", ["NFC", "NFD"])
def test_unicode_forms_match(table_form):
    name = unicodedata.normalize(table_form, "Catégorie")
    values = [
        unicodedata.normalize(form, "Café") for form in (table_form, table_form, "NFC")
    ]
    model = build_model(**{name: [*values, "Thé"]})
    for form in ("NFC", "NFD"):
        term = unicodedata.normalize(form, "without:catégorie=CAFÉ")
        assert run_terms(model, [term]) == (["d"], 0)


def test_values_that_differ_in_a_sign_or_symbol_stay_distinct():
    model = build_model(code=["-1", "1", "C++", "C#"], title=list("wxyz"))
    assert get_offered(model, where={"code": ["1", "c++"]}) == ["b", "c"]


def test_unknown_without_value_raises_with_the_nearest_values():
    model = build_model(brand=["alder", "birch"] * 2)
    with pytest.raises(ValueError, match=r"'brich'.*\['birch'"):
        model.recommend(history=[], without={"brand": "brich"})
    assert run_terms(model, ["without:brand=brich"]) == (ITEMS, 1)
    model.set_items(make_table(brand="alder"))
    assert get_offered(model, without={"brand": "birch"}) == ITEMS


def test_training_drops_only_delisted_items_without_interactions():
    catalogue = make_table(list("abcdef"), brand=["elm", "fir"] * 3)
    attributes = merge_tables(catalogue, make_table(["new"], brand="elm"))
    later = attributes.read(catalogue[:4])
    prepared = attributes.prepare_for_training(later, Ids(pd.Index(["a", "e"])))
    assert list(prepared.ids.values) == ["a", "b", "c", "d", "e", "new"]
    assert prepared.features[[4, 5]].toarray().tolist() == [[1, 0], [1, 0]]


def test_merged_attributes_keep_their_own_encoders():
    rng = np.random.default_rng(0)
    old = make_table(
        brand=["elm", "fir"] * 2,
        price=[2, 4, 6, 8],
        vector=rng.normal(size=(4, 3)).tolist(),
    )
    new = old.assign(brand=["fir", "fir", "ash", "ash"], price=[3, 5, 7, 2])
    earlier = merge_tables(old)
    expected = earlier.merge_table(earlier.read(new), learn=False)
    actual = earlier.merge_attributes(merge_tables(new))
    np.testing.assert_allclose(
        actual.features.toarray(), expected.features.toarray(), atol=1e-5
    )
