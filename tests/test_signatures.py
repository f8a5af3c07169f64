"""Every model's export, through the C++ loader."""

import functools
import itertools
import json

import numpy as np
import pytest

from tests import rest
from tests.conftest import assert_answers, each_model, exported, terms_batch, trained
from tests.native import NativeModel
from tfrecs.serving.signatures import INPUTS, MAX_K

pytestmark = pytest.mark.filterwarnings("ignore:.*unknown")


@functools.cache
def served(name):
    return NativeModel(exported(name))


@each_model()
def test_every_signature_equals_python(name, train):
    model, export = trained(name), served(name)
    users, items = [train.users[3], "stranger"], list(train.items[:12])

    outputs = export.run(user=users, k=[20, 3])
    assert list(outputs["known"]) == [True, False]
    assert_answers(outputs, 0, model.recommend(users[0], 20))
    assert_answers(outputs, 1, model.recommend(users[1], 3))

    best = list(outputs["items"][0, :4])
    outputs = export.run(
        "recommend_excluding", user=users[:1], exclude=[best], exclude_length=[3], k=[5]
    )
    assert_answers(outputs, 0, model.recommend(users[0], 5, deny=best[:3]))

    history = [*items[:4], "nothing", items[0]]
    outputs = export.run(
        "recommend_from_history", history=[history], history_length=[6], k=[5]
    )
    assert_answers(outputs, 0, model.recommend(history=history, k=5))

    listed = [*items, items[0], "nothing"]
    outputs = export.run(
        "rank", user=users, candidates=[listed] * 2, candidates_length=[14, 2]
    )
    assert_answers(
        outputs, 0, model.recommend(users[0], 99, allow=items, exclude_seen=False)
    )
    assert_answers(outputs, 1, model.recommend(users[1], 99, allow=items[:2]))

    outputs = export.run("similar_items", item=[items[0], "nothing"], k=[4, 2])
    assert_answers(outputs, 0, model.similar_items(items[0], 4))
    assert_answers(outputs, 1, model.similar_items("nothing", 2))

    lists = {"history": items[:3], "basket": items[3:5], "deny": best}
    terms = [f"{prefix}:{item}" for prefix in lists for item in lists[prefix]]
    rows = [(users[0], terms), ("", terms), (users[0], ["seen:keep"])]
    outputs = export.run("recommend", **terms_batch(rows, 9))
    assert_answers(outputs, 0, model.recommend(users[0], 9, **lists))
    assert_answers(outputs, 1, model.recommend(k=9, **lists))
    assert_answers(outputs, 2, model.recommend(users[0], 9, exclude_seen=False))

    pairs = [*users, users[0]], [*items[:2], "nothing"]
    outputs = export.run("score", user=pairs[0], item=pairs[1])
    np.testing.assert_allclose(outputs["scores"], model.score(*pairs), atol=1e-5)
    assert list(outputs["known"]) == [True, False, False]


def request(signature, user, items, k, length):
    values = {"user": user, "item": items[0] if items else "", "k": k}
    prefixes = itertools.cycle(["history", "deny", "basket", "like", "without"])
    values["terms"] = [f"{next(prefixes)}:{item}" for item in items]
    return {
        name: [values.get(name, length if name.endswith("_length") else items)]
        for name in INPUTS[signature]
    }


@each_model()
def test_no_request_fails_the_graph(name, train):
    export, everything = served(name), list(train.items)
    for signature in INPUTS:
        for user in (train.users[0], "", "é\0"):
            for items in ([], [""], everything[:1] * 3, everything):
                for number in (0, -1, -(2**31), 2, 2**31 - 1):
                    outputs = export.run(
                        signature, **request(signature, user, items, number, number)
                    )
                    assert all(len(column) == 1 for column in outputs.values())
                    assert np.isfinite(outputs["scores"]).all()
                    if "count" in outputs:
                        found = outputs["items"][0, : max(outputs["count"][0], 0)]
                        assert (
                            len(set(found)) == len(found) <= min(max(number, 0), MAX_K)
                        )


@each_model()
def test_wrong_shapes_do_not_fail_the_graph(name, train):
    for signature in INPUTS:
        good = request(signature, train.users[0], list(train.items[:3]), 3, 3)
        for key, value in good.items():
            for wrong in (value[0], [value], value * 2, []):
                outputs = served(name).run(signature, **{**good, key: wrong})
                assert len({len(column) for column in outputs.values()}) == 1


@each_model()
def test_a_row_does_not_depend_on_its_batch(name, train):
    export, items = served(name), list(train.items)
    for signature in INPUTS:
        requests = [
            request(signature, train.users[0], items[:2], 3, 2),
            request(signature, "stranger", items[5:30], 40, 25),
            request(signature, train.users[1], [""], 1, 0),
        ]
        for one, together in zip(
            requests, rest.batched(export, signature, requests), strict=True
        ):
            alone = export.run(signature, **one)
            width = slice(alone["count"][0]) if "count" in alone else None
            for key, column in alone.items():
                cut = (0, width) if column.ndim == 2 else 0
                if key == "scores":
                    np.testing.assert_allclose(
                        together[key][cut], column[cut], atol=1e-5
                    )
                else:
                    np.testing.assert_array_equal(together[key][cut], column[cut])


@each_model()
def test_both_json_formats_give_one_answer(name, train):
    recording = []
    for signature in INPUTS:
        columns = request(signature, train.users[0], list(train.items[:3]), 3, 3)
        rows = [{key: value[0] for key, value in columns.items()}]
        by_row, by_column = (
            rest.predict(
                served(name), json.dumps({"signature_name": signature, **body})
            )
            for body in ({"instances": rows}, {"inputs": columns})
        )
        outputs = by_column["outputs"]
        assert by_row["predictions"] == [
            {key: value[0] for key, value in outputs.items()}
        ]
        assert not any(key.endswith("_bytes") for key in outputs)
        recording.append((signature, columns, outputs))
    exported(name).with_name("recording.json").write_text(json.dumps(recording))
