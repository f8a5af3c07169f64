"""Ids, labels, repeats and splits."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import served_list, table
from tfrecs.data.corpus import Corpus
from tfrecs.data.ids import numbered


def random_rows(seed, rows=300):
    rng = np.random.default_rng(seed)
    sizes = {"user": 25, "item": 20, "time": 60, "label": 2}
    return pd.DataFrame(
        {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    )


def pairs(data):
    return set(data.to_frame()[["user", "item"]].itertuples(index=False, name=None))


def test_one_id_has_three_spellings_and_text_stays_text():
    users = pd.Series([196, 196.0, "196", "007", "nan", "NA"], dtype=object)
    data = tfrecs.Interactions(pd.DataFrame({"user": users, "item": list("abcdef")}))
    assert list(data.users) == [196, "007", "nan", "NA"]
    assert tfrecs.Popularity(data).history_of("196") == ["a", "b", "c"]


@pytest.mark.parametrize("ids", [[2**62 + 1, 2**62], ["é", "7"], [1.5, 2.0], [3, "x"]])
def test_ids_come_back_as_given_also_after_saving(ids, tmp_path):
    tfrecs.Popularity(table(("u", ids[0]), ("v", ids[1]))).save(tmp_path / "m.keras")
    found = (
        tfrecs.load(tmp_path / "m.keras")
        .recommend("u", exclude_seen=False)
        .item.tolist()
    )
    assert found == ids and list(map(type, found)) == list(map(type, ids))


@pytest.mark.parametrize(
    "ids", [np.array([2.0**53, 1]), np.array([2**24, 1], "f"), [1e19, "a"]]
)
def test_floats_too_large_to_tell_ids_apart_are_refused(ids):
    with pytest.raises(ValueError, match="different ids may have merged"):
        tfrecs.Interactions(pd.DataFrame({"user": ids, "item": "a"}))


@pytest.mark.parametrize("stored", [12358, 12358.0, "12358", "12358.0"])
def test_every_spelling_of_an_id_is_found_in_python_and_in_the_export(stored):
    model = tfrecs.Popularity(table((stored, "a"), (7, "b"), (7, "c")))
    for asked in (12358, 12358.0, "12358", "12358.0", " 12358.00\xa0"):
        assert model.history_of(asked) == ["a"]
        assert served_list(model, asked) == ["b", "c"]
    assert model.history_of("12358.5") == [] and "a" in served_list(model, "12358.5")


def test_versions_stay_apart_from_whole_numbers():
    model = tfrecs.Popularity(table(("1", "a"), ("1.0", "b"), ("1.5", "c")))
    assert [model.history_of(user) for user in ("1", "1.0")] == [["a"], ["b"]]


def test_rows_without_ids_are_dropped_and_counted():
    with pytest.warns(UserWarning, match="Dropped 3 row"):
        data = table(("u", "a"), (None, "b"), ("v", np.nan), ("", "c"))
    assert (list(data.users), list(data.items)) == (["u"], ["a"])
    assert data.dropped == {"no user or item": 3}


def test_a_repeated_pair_is_one_entry_at_its_latest_time():
    data = table(("u", "a", 9), ("u", "b", 5), ("u", "a", 1), columns="user item time")
    assert len(data) == 3
    assert tfrecs.Popularity(data).history_of("u") == ["b", "a"]
    assert list(Corpus.of(data).histories.counts) == [1, 2]


def test_a_rating_of_zero_is_still_an_interaction():
    data = table(("u", "a", 0), ("u", "b", 1), columns="user item rating")
    assert len(Corpus.of(data).histories) == 2


def test_times_keep_full_precision():
    data = table(("u", "a", 978300761), ("u", "b", 978300760), columns="user item time")
    assert data.split_last()[1].to_frame().to_numpy().tolist() == [
        ["u", "a", 978300761]
    ]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"user": [], "item": []}, {}, "empty"),
        ({"user": [1], "thing": [1]}, {}, r"No item column.*'thing'.*item="),
        ({"user": [1], "item": [1]}, {"time": "when"}, "no column 'when'"),
        ({"user": [1], "item": [1]}, {"item": "user", "user": "user"}, "two roles"),
        ({"user": [1], "item": [1], "label": [4]}, {}, "neither 0 nor 1"),
        ({"user": [1, 2], "item": [1, 2], "time": [1, None]}, {}, "data row 2"),
        ({"user": [1], "item": [1], "time": ["12:30"]}, {}, "not times"),
        ({"user": [1], "item": [1], "rating": ["good"]}, {}, "not plain numbers"),
    ],
)
def test_bad_tables_are_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        tfrecs.Interactions(pd.DataFrame(frame), **options)


@pytest.mark.parametrize("seed", range(8))
def test_splits_keep_every_row_and_leak_nothing(seed):
    frame = random_rows(seed)
    data = tfrecs.Interactions(frame)
    splits = [
        data.split_last(),
        data.split_one(seed=seed),
        data.split_random(0.3, seed=seed),
    ]
    for train, test in splits[1:]:
        assert not pairs(train) & pairs(test)
    for train, test in [*splits, data.split_by_time()]:
        rows = pd.concat([train.to_frame(), test.to_frame()]).to_numpy().tolist()
        assert sorted(rows) == sorted(frame.to_numpy().tolist())
        assert set(train.items) == set(train.to_frame().item)
    train, test = data.split_by_time()
    assert train.to_frame().time.max() < test.to_frame().time.min()
    assert pairs(splits[2][1]) == pairs(data.split_random(0.3, seed=seed)[1])


def test_held_out_rows_leave_no_trace_in_the_model():
    def stored(last):
        rows = [
            ("u", last, 9),
            ("u", "a", 1),
            ("v", "b", 1),
            ("v", "a", 2),
            ("v", "c", 3),
        ]
        return Corpus.of(
            table(*rows, columns="user item time").split_last()[0]
        ).fingerprint

    assert stored("b") == stored("z")


@pytest.mark.parametrize(
    "cutoff", ["2001-01-01", pd.Timestamp("2001-01-01"), 978307200]
)
@pytest.mark.parametrize(
    "times", [[978307199, 978307200], ["2000-12-31", "2001-01-01"]]
)
def test_a_cutoff_may_be_a_date_or_an_epoch_time(times, cutoff):
    data = table(("u", "a", times[0]), ("u", "b", times[1]), columns="user item time")
    assert list(data.split_by_time(cutoff)[1].items) == ["b"]


def test_impossible_splits_say_why():
    with pytest.raises(ValueError, match="needs a time column"):
        table(("u", "a")).split_by_time()
    with pytest.raises(ValueError, match="test part empty"):
        table(("u", "a")).split_last()


def test_filter_keeps_the_core():
    square = [(u, i, 5) for u in "uv" for i in "ab"]
    data = table(
        *square, ("w", "a", 5), ("w", "c", 5), ("u", "c", 1), columns="user item rating"
    )
    core = data.filter(min_rating=4, min_interactions=2)
    assert pairs(core) == {row[:2] for row in square}
    assert core.dropped == {"below min_rating": 1, "below min_interactions": 2}


@pytest.mark.parametrize("seed", range(5))
def test_the_matrix_contains_its_pairs_and_nothing_outside_it(seed):
    histories = tfrecs.Interactions(random_rows(seed))._histories
    expected = np.pad(histories.matrix().toarray() > 0, 2)
    rows, columns = (np.arange(-2, size + 2) for size in histories.shape)
    assert (histories.contains(rows[:, None], columns) == expected).all()
    assert (histories.contains(rows[5:6], columns) == expected[5]).all()


@pytest.mark.parametrize("kind", ["int8", "int64", "uint64", "Int64", "category"])
@pytest.mark.parametrize("low", [0, -3])
def test_numbering_agrees_with_pandas(kind, low):
    numbers = np.random.default_rng(0).integers(low, 128, 400)
    column = pd.Series(np.abs(numbers) if kind == "uint64" else numbers, dtype=kind)
    for found, expected in zip(numbered(column), pd.factorize(column), strict=True):
        assert list(found) == list(expected)


def test_large_integer_ids_stay_apart_when_joined_to_floats():
    large = table(("u", 2**62), ("v", 2**62 + 1))
    floats = table(("u", 1.0), ("v", 2.5))
    expected = [2**62, 2**62 + 1, 1, 2.5]
    assert list(tfrecs.Interactions.concat([large, floats]).items) == expected
    assert list(Corpus.of(large).add_ids(floats)[0].item_ids.values) == expected
