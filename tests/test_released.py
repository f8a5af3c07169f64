"""Models and directories that earlier releases saved. `tests/released/pin.py` wrote them."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import tfrecs
from tests.conftest import exhaustive, table
from tests.released import pin
from tfrecs.cli import main

RELEASED = Path(__file__).parent / "released"
MODEL_PATHS = sorted(RELEASED.glob("*/*.keras"))
DIRECTORIES = sorted(RELEASED.glob("*/trained"))
UPDATED_BY_DEFAULT = (
    "format_1/NeuMF_paper",
    "format_1/CFNet",
    "format_1/KNI",
    "format_1/custom_layers",
    "format_2/SeqCFNet_tables",
    "format_2/MF_min_rating",
)


def get_fixture_name(path):
    return f"{path.parent.name}/{path.stem}"


def assert_same_ranking(actual, expected):
    """Rounding may reorder items whose scores are tied."""
    scores = list(expected.values())
    assert list(actual.values()) == pytest.approx(scores, abs=1e-4)
    for item, score in actual.items():
        assert score == pytest.approx(expected.get(item, scores[-1]), abs=1e-4), item


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_fixture_name)
def test_released_model_gives_pinned_answers(path):
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    actual = pin.compute_answers(tfrecs.load(path), expected["user"], expected)
    for name, answer in expected.items():
        if isinstance(answer, dict):
            assert_same_ranking(actual[name], answer)
        else:
            assert actual[name] == answer


@pytest.mark.parametrize(
    "path",
    [
        path if get_fixture_name(path) in UPDATED_BY_DEFAULT else exhaustive(path)
        for path in MODEL_PATHS
    ],
    ids=get_fixture_name,
)
def test_released_model_supports_update(path):
    model = tfrecs.load(path)
    user = model.corpus.user_ids.values[0]
    history = model.history_of(user)
    model.update(table(("new", history[0])), epochs=1, verbose=0)
    assert model.history_of("new") == history[:1]
    assert model.history_of(user) == history


@pytest.mark.parametrize("released", DIRECTORIES, ids=get_fixture_name)
def test_released_directory_supports_every_command(released, tmp_path, capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    expected = json.loads(released.with_name("trained_answer.json").read_text())
    directory = shutil.copytree(released, tmp_path / "shop", symlinks=True)
    live_version = int(tfrecs.serving.Export(directory).folder.name)
    request = ("--user", "shopper-0001", "-k", 3)
    actual = json.loads(run("query", directory, *request))
    assert actual["items"] == expected["items"]
    assert actual["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    lists = pd.read_csv(io.StringIO(run("recommend", directory, *request)))
    assert list(lists["item"]) == expected["items"]
    assert '"model": "CFNet"' in run("inspect", directory)

    feed = tmp_path / "feed.csv"
    rows = {"user": "shopper-0001", "item": expected["items"], "rating": 5}
    pd.DataFrame(rows).to_csv(feed, index=False)
    assert "1.0000" in run("evaluate", directory, feed, "-k", 1)
    options = ("--model", "popularity", "--split", "none", "--force")
    run("train", feed, *options, "--out", directory)
    assert tfrecs.serving.Export(directory).folder.name == str(live_version + 1)
    run("rollback", directory)
    restored = json.loads(run("query", directory, *request))
    assert restored["items"] == expected["items"]
    assert restored["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    run("update", directory, feed, "--epochs", 1)
    updated = json.loads(run("query", directory, *request))
    assert not set(updated["items"]) & set(expected["items"])
