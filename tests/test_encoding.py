"""From a table's cells to features, labels and titles."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import table
from tfrecs.data.attributes import Attributes
from tfrecs.data.corpus import Corpus
from tfrecs.data.encoding import MOST_TOKENS_OF_A_ROW, words


def learnt(source, before=None, learn=True):
    before = before or Attributes.empty("item")
    return before.merge_table(before.read(source), learn=learn)


def cosines(cells):
    features = learnt(pd.DataFrame({"item": range(len(cells)), "x": cells})).features
    return (features @ features.T).toarray()


@pytest.mark.parametrize(
    "titles",
    [
        ["Green TEA, 100g", "green tea bags", "Road bike", "bike pump"],
        ["Зелёный чай", "ЧАЙ чёрный", "Горный велосипед", "велосипед детский"],
        ["हरी चाय", "काली चाय", "नई साइकिल", "साइकिल पंप"],
        ["西湖龙井绿茶", "有机绿茶礼盒", "山地自行车", "儿童自行车灯"],
        ["ชาเขียวร้อน", "ผงชาเขียว", "จักรยานพับ", "ไฟจักรยาน"],
    ],
)
def test_text_in_any_script_is_alike_by_its_words(titles):
    found = cosines(titles)
    assert min(found[0, 1], found[2, 3]) > 0.5 > max(found[0, 2], found[1, 3])


def test_a_word_keeps_its_vowel_signs():
    assert words("हरी चाय, 緑茶 x_1") == ["हरी", "चाय", "x", "1", "緑茶"]


def test_a_long_description_costs_a_bounded_number_of_features():
    text = " ".join(f"w{n}" for n in range(500))
    features = learnt(pd.DataFrame({"item": [1, 2], "x": [text, text + " z"]})).features
    assert list(np.diff(features.indptr)) == [MOST_TOKENS_OF_A_ROW] * 2


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: f"${x:,.2f}",
        lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda x: f"{x:.2f}".replace(".", ","),
    ],
)
def test_skewed_prices_read_alike_in_any_spelling(spell):
    prices = np.round(1.2 ** np.arange(80), 2)
    plain = cosines([*prices, None])
    np.testing.assert_allclose(cosines([*map(spell, prices), "n/a"]), plain, atol=1e-6)
    assert plain[0, 1] > 0.9 and plain[0, 20] == 0 and not plain[-1].any()


def test_dates_are_near_in_time_and_an_unclear_order_is_refused():
    days = pd.date_range("2020-01-01", periods=60, freq="11D")
    plain = cosines(list(days))
    np.testing.assert_allclose(
        cosines(list(days.strftime("%d/%m/%Y"))), plain, atol=1e-6
    )
    assert plain[0, 1] > 0.9 and plain[0, 30] == 0
    with pytest.raises(ValueError, match=r"'x'.*ambiguous"):
        cosines(["01/02/2024", "03/04/2024"])


@pytest.mark.parametrize("spell", [list, np.array, lambda v: str(v.tolist()), str])
def test_ready_made_vectors_keep_their_angles(spell):
    vectors = np.random.default_rng(0).normal(size=(30, 12)).round(4)
    units = vectors - vectors.mean(0)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    np.testing.assert_allclose(
        cosines(list(map(spell, vectors))), units @ units.T, atol=1e-4
    )


def test_vectors_of_two_lengths_are_refused():
    with pytest.raises(ValueError, match="from 2 to 3 numbers"):
        cosines([[0.5, 1.0], [0.5, 1.0, 2.0]])


def test_a_later_table_of_one_row_is_read_as_the_first_was():
    first = pd.DataFrame(
        {
            "ref": ["a", "b", "c", "d"],
            "name": ["Red cup", "Red pot", "Blue cup", "Blue pot"],
            "tags": ["x, y", "x, z", "y, z", "x"],
            "price": ["1,50", "2,50", "1.000,00", "4,00"],
            "added": ["13/01/2024", "01/02/2024", "02/03/2024", "20/05/2024"],
        }
    )
    later = first[1:2].assign(ref="e", sku="other").rename(columns=str.upper)
    after = learnt(later, learnt(first), learn=False)
    features = after.features.toarray()
    assert list(after.ids.values) == [*"abcde"] and after.titles[-1] == "Red pot"
    np.testing.assert_allclose(features[4], features[1])


def test_a_table_changes_only_its_own_cells_and_features_keep_their_places():
    first = pd.DataFrame(
        {"item": [1, 2, 3, 4], "shelf": [*"aabb"], "stock": [1, 1, 1, 0]}
    )
    before = learnt(first)
    after = learnt(pd.DataFrame({"item": [2], "stock": ["no"]}), before, learn=False)
    shelf, stock = after.columns
    assert (shelf.features != before.columns[0].features).nnz == 0
    assert list(stock.labels[stock.labelled.indices]) == [
        "true",
        "false",
        "true",
        "false",
    ]
    grown = learnt(pd.DataFrame({"item": [5, 6], "shelf": "0"}), after)
    assert grown.columns[0].encoder.tokens == ["a", "b", "0"]


def test_the_reading_and_the_match_are_reported(capsys):
    corpus = Corpus.of(table(("u", 1), ("u", 2)))
    items = pd.DataFrame({"item": ["1.0", "7", "8"], "shelf": [*"aab"]})
    assert list(corpus.described("item", items).item_ids.texts) == ["1", "2", "7", "8"]
    said = capsys.readouterr().err
    assert "category 'shelf'" in said and "50.0%" in said and "2 with none" in said


@pytest.mark.parametrize("side", ["item", "user"])
def test_a_table_that_matches_nothing_shows_both_sides(side):
    with pytest.raises(ValueError, match=r"\['x-1'\].*\['X1'\]"):
        tfrecs.MF(table(("x-1", "x-1")), **{f"{side}s": pd.DataFrame({"id": ["X1"]})})
