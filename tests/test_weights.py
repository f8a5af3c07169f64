"""`weight=`: reading it, and what it does to a fit."""

import numpy as np
import pandas as pd
import pytest

import tfrecs
from tests.conftest import read, table

EVENTS = "user,item,event,qty\nu,a,view,2\nu,b,Add to cart,0\nv,a, PURCHASE,-1\nv,b,purchase,3\n"
WEIGHTS = {"view": 1, "add_to_cart": 2, "purchase": 5}


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (WEIGHTS, [1, 2, 5]),
        (("event", WEIGHTS), [1, 2, 5]),
        (WEIGHTS | {"view": 0}, [2, 5]),
        ("qty", [2, 3]),
    ],
)
def test_a_file_and_a_frame_give_the_same_weights(weight, expected, tmp_path):
    data = read(tmp_path, EVENTS, weight=weight)
    frame = tfrecs.Interactions(pd.read_csv(tmp_path / "rows.csv"), weight=weight)
    assert list(data.to_frame().weight) == list(frame.to_frame().weight) == expected
    assert sum(data.dropped.values()) == 4 - len(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": {"view": 1}}, "2 row.*not among.*'Add to cart'"),
        ({"weight": {"click": 1}}, "No column holds the types"),
        ({"weight": {"view": -1}}, "from 0 up"),
        ({"weight": {"event": WEIGHTS}}, r"weight=\(column, weights\)"),
        ({"weight": "event"}, "not 0 or more; the first is 'view'"),
        ({"weight": "qty", "quantity": False}, "not 0 or more; the first is '-1'"),
    ],
)
def test_bad_weights_name_the_cause(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, EVENTS, **options)


@pytest.mark.parametrize(
    ("name", "options"), [("SeqCFNet", {}), ("MF", {}), ("CFNetRL", {"loss": "bpr"})]
)
def test_the_heavier_of_two_equally_common_items_comes_first(name, options, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (user, item, time, 5 if item % 2 else 1)
        for user in range(150)
        for time, item in enumerate(rng.choice(40, 8, replace=False))
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "time", "worth"])
    data = tfrecs.Interactions(frame, weight="worth")
    model = getattr(tfrecs, name)(data, width=4, item_bias=True, **options)
    model.fit(data, epochs=8, verbose=0)
    model.save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras")
    model.update(table((0, 1, 99), columns="user item time"), verbose=0)
    assert np.mean(model.recommend(data.users, 5).item % 2) > 0.8
