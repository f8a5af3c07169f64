"""Which column becomes what, and when `read` asks instead."""

import pandas as pd
import pytest

import tfrecs
from tests.conftest import CASES, read
from tfrecs.io import tables

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.mark.parametrize(
    ("name", "options", "roles"),
    [
        ("listens_time_second.tsv", {"item": 4}, {"user": 0, "item": 4, "time": 1}),
        (
            "ratings_item_first.csv",
            {"user": 1, "item": 0},
            {"user": 1, "item": 0, "time": 3, "rating": 2},
        ),
        ("games_constant_zero.csv", {"rating": 3}, {"user": 0, "item": 1, "rating": 3}),
        ("games_constant_zero.csv", {}, {"user": 0, "item": 1, "rating": 3}),
        (
            "reviews_parent_asin.csv",
            {},
            dict(user="user_id", item="parent_asin", time="timestamp", rating="rating"),
        ),
        (
            "shop_orders.csv",
            {},
            dict(
                user="Email",
                item="Lineitem sku",
                time="Created at",
                quantity="Lineitem quantity",
            ),
        ),
    ],
)
def test_layouts_that_people_download(name, options, roles):
    assert tfrecs.read(CASES / name, **options).roles == roles


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("listens_time_second.tsv", r"Column 1 holds times.*3 \(Moss Choir.*item="),
        ("ratings_item_first.csv", "item first.*user=1 item=0"),
        ("likes_plus_minus.csv", "dislikes.*label=2"),
    ],
)
def test_layouts_that_leave_a_doubt(name, message):
    with pytest.raises(ValueError, match=message):
        tfrecs.read(CASES / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2024-01-13,u1,i1\n", "Column 0 holds times.*user="),
        ("u1,1700000000,i1\n", "Column 1 holds times.*item="),
        ("user,product\nu1,13/01/2024\n", "'product' holds times.*item="),
        ("".join(f"{n % 3},{n},5\n" for n in range(90)), "item first"),
        ("user,item,rating\n1,a,1\n1,b,-1\n", "label='rating'"),
        ("user,item,thumb\n1,a,1\n1,b,-1\n", "label='thumb'"),
        ("user,item,liked\n1,a,yes\n1,b,no\n", "label='liked'"),
        ("1,2,True\n1,3,False\n", "label=2"),
        ("1,2,6\n1,3,-2\n", "quantity=2.*rating=2"),
        ("user,item,paid,sent\n1,a,2024-01-13,2024-01-14\n", "time could be.*'sent'"),
    ],
)
def test_other_doubts_of_the_same_kinds(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_dislikes_are_noticed_at_the_end_of_a_sorted_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK", 600)
    with pytest.raises(ValueError, match="label=2"):
        read(tmp_path, "1,2,1\n" * 1000 + "1,3,0\n")


def test_minus_one_is_not_a_positive():
    data = tfrecs.read(CASES / "likes_plus_minus.csv", label=2)
    assert list(data.to_frame().label) == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("name", "value", "is_time"),
    [
        ("Bought on", "2024-01-13", True),
        ("Datum", "13.01.2024 10:00", True),
        ("when", '"Sat, 13 Jan 2024 10:00:00 GMT"', True),
        ("played", "1705104000000", True),
        ("day", "20240113", True),
        ("release_date", "2024-01-13", False),
        ("order_id", "1705104000", False),
        ("name", "May (2002)", False),
        ("shelf", "12-345-678", False),
        ("is_gift", "1", False),
    ],
)
def test_the_only_column_of_dates_is_the_time(name, value, is_time, tmp_path):
    data = read(tmp_path, f"user,item,{name}\n1,a,{value}\n")
    assert data.roles == {"user": "user", "item": "item"} | {
        role: name for role in ["time"] * is_time
    }


def test_long_numbers_are_neither_times_nor_ratings(tmp_path):
    data = read(tmp_path, "1100000001,2268318,2520377,pv,1511544070\n")
    assert data.roles == {"user": 0, "item": 1, "time": 4}


@pytest.mark.parametrize("gap", ["NA", "null", "\\N", "NaN"])
def test_a_gap_among_integers_is_missing_and_among_words_an_id(gap, tmp_path):
    data = read(tmp_path, f"user,item\n{gap},a\n7.0,{gap}\n8,a\n")
    assert (list(data.users), list(data.items)) == ([7, 8], [gap, "a"])
    assert data.dropped == {"no user or item": 1}


def test_anonymous_views_are_counted():
    data = tfrecs.read(CASES / "views_na_users.csv")
    assert list(data.users) == [506, 507] and data.dropped == {"no user or item": 12}


def test_a_table_of_gaps_joined_to_integers_is_dropped():
    parts = [pd.DataFrame({"user": [user], "item": ["a"]}) for user in ("NA", 1)]
    data = tfrecs.Interactions.concat(list(map(tfrecs.Interactions, parts)))
    assert list(data.users) == [1] and data.dropped == {"no user or item": 1}


@pytest.mark.parametrize("returned", ["-1", "-1.5", '"-1,200"', "(2)", "2-", "−3"])
def test_returns_are_dropped_counted_and_shown(returned, tmp_path, capsys):
    text = f"CustomerID,SKU,Qty\n1,a,2\n1,b,{returned}\n,c,-1\n2,d,0\n2,e,\n"
    data = read(tmp_path, text)
    assert list(data.items) == ["a", "d", "e"]
    assert list(data.dropped.values()) == [1, 1]
    shown = capsys.readouterr().err
    assert "user from 'CustomerID', item from 'SKU', quantity from 'Qty'" in shown
    assert "1 row(s): no user or item" in shown and "1 row(s): returns" in shown
    assert "b" in read(tmp_path, text, quantity=False, verbose=False).items
    assert not capsys.readouterr().err
