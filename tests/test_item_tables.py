"""The kinds of an item table's columns, and the graph that they give."""

import json

import pandas as pd
import pytest

import tfrecs
from tests.conftest import CASES

LISTS = [["red", "small"], ["red", "large"], ["blue", "small"], ["blue"]]


def facts(graph):
    heads, tails = (graph.entities[ends] for ends in graph._edges)
    return set(zip(heads, tails, strict=True))


def attribute(cells, name="x"):
    frame = pd.DataFrame({"item": range(len(cells)), name: cells})
    (found,) = tfrecs.ItemTable(frame).attributes.values()
    return found


@pytest.mark.parametrize(
    "write", [list, "|".join, ", ".join, ";".join, json.dumps, repr]
)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_every_spelling_of_a_list(write, suffix, tmp_path):
    frame = pd.DataFrame({"sku": list("abcd"), "tags": list(map(write, LISTS))})
    path = tmp_path / f"items.{suffix}"
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {}
    getattr(frame, f"to_{suffix.replace('jsonl', 'json')}")(
        path, index=False, **options
    )
    assert facts(tfrecs.KnowledgeGraph.from_items(path)) == {
        (f"item={sku}", f"tags={tag}")
        for sku, tags in zip("abcd", LISTS, strict=True)
        for tag in tags
    }


@pytest.mark.parametrize(
    ("cells", "kind", "count"),
    [
        (["tea", "tea", "cups", "cups", None, "\\N"], "category", 4),
        (["Acme, Inc.", "Acme, Inc.", "Bolt, Inc.", "Bolt, Inc."], "category", 4),
        (["Matrix, The", "Sting, The", "Up", "Alien"], "text", 4),
        (["word " * 20, "word " * 20], "text", 2),
        ([0, 1, 0, None], "flag", 1),
        (["Yes", "no", "no"], "flag", 1),
        ([True, False, False], "flag", 1),
        ([9.99, 9.99, 120.0], "number", 3),
        (["$9.99", "$1,299.00", "NA"], "number", 2),
        (["1.203,39", "2,55 €", "1\xa0203,39", "#DIV/0!"], "number", 4),
        (["Elm", "ELM", "Fir", "Ｆｉｒ"], "category", 4),
        (["01-Jan-1995", "14-Feb-1996"], "date", 2),
        ([[0.1, 0.2], [0.3, 0.4]], "vector", 2),
        ([[["Home", "Tea"]], [["Home"], ["Gifts"]]], "list", 4),
        ([{"a": 1}, None], "nested", 0),
        (['[{"id": 16, "name": "Animation"}]', "[]"], "nested", 0),
        ([None, ""], "empty", 0),
    ],
)
def test_kinds(cells, kind, count):
    found = attribute(cells)
    assert (found.kind, len(found.values)) == (kind, count)


def test_numbered_codes_are_categories():
    assert attribute([3, 3, 8, 8], "brand_id").kind == "category"


def test_only_set_flags_are_facts():
    assert facts(tfrecs.KnowledgeGraph.from_items(CASES / "films_flags.item")) == {
        (f"item={film + 1}", f"{film % 3 + 2}=1") for film in range(6)
    }


def test_the_id_is_the_key_and_nested_fields_are_named(capsys):
    flat, nested = (
        tfrecs.KnowledgeGraph.from_items(CASES / f"meta_{name}.jsonl")
        for name in ("flat", "nested")
    )
    assert facts(flat) == facts(nested) > {("item=B0ZZ000001", "store=Shop 1")}
    assert "skipped as nested 'images', 'details'" in capsys.readouterr().err
    with pytest.raises(ValueError, match="'details' holds nested fields"):
        tfrecs.KnowledgeGraph.from_items(
            CASES / "meta_nested.jsonl", attributes="details"
        )


def test_a_title_is_the_id_only_where_there_is_no_key():
    frame = pd.DataFrame({"title": ["Up", "Heat"], "studio_id": 1})
    assert list(tfrecs.ItemTable(frame).items) == ["Up", "Heat"]
    table = tfrecs.ItemTable(frame.assign(show_id=["s1", "s2"]))
    assert table.titles().to_dict() == {"s1": "Up", "s2": "Heat"}
    with pytest.raises(ValueError, match=r"any of \['show_id', 'imdb_id'\].*item="):
        tfrecs.ItemTable(frame.assign(show_id=["s1", "s2"], imdb_id=[5, 6]))


def test_prices_and_titles_stay_out_of_the_graph():
    frame = pd.DataFrame(
        {"id": [1, 2], "name": ["Mug", "Jug"], "price": 9.99, "year": 2020}
    )
    assert {tail for _, tail in facts(tfrecs.KnowledgeGraph.from_items(frame))} == {
        "year=2020"
    }
