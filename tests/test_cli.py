"""The command line."""

import json
import subprocess
import sys

import pandas as pd
import pytest

import tfrecs
from tests.conftest import ITEMS, python, table
from tfrecs.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, train):
    monkeypatch.chdir(tmp_path)
    train.to_frame().to_csv("rows.csv", index=False)
    tfrecs.datasets.synthetic_items(ITEMS).to_csv("items.csv", index=False)

    def command(line, code=0):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed.err if code else printed.out

    return command


def test_import_and_help_are_quiet_and_light():
    assert (
        python("import sys, tfrecs.cli; print('tensorflow' in sys.modules)")
        == "False\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "tfrecs", "--help"], capture_output=True, text=True
    )
    assert "train" in done.stdout and not done.stderr


def test_from_a_file_to_answers(run, train, test):
    printed = run(
        "train rows.csv --model kni --items items.csv --out shop --set width=16"
    )
    assert (
        "Popularity" in printed
        and "100.0% of the items are linked" in printed
        and "curl" in printed
    )
    model, user = tfrecs.load("shop/model-1.keras"), train.users[0]
    assert len(model.corpus.histories) == len(train) and "Kept: " in printed
    assert json.loads(run(f"query shop --user {user} -k 3"))["items"] == list(
        model.recommend(user, 3).item
    )
    assert (
        json.loads(run(f"query shop/1 --history {train.items[0]} nothing"))["count"]
        == 10
    )
    assert "No signature takes" in run("query shop", 1)
    assert "recommend_from_history" in run("inspect shop")
    test.to_frame().to_csv("later.csv", index=False)
    assert f"{tfrecs.evaluate(model, test)['ndcg@10']:.4f}" in run(
        "evaluate shop later.csv"
    )
    for name, read in (("all.csv", pd.read_csv), ("all.parquet", pd.read_parquet)):
        run(f"recommend shop --out {name}")
        assert list(read(name).item) == list(model.recommend(train.users).item)


@pytest.mark.parametrize(
    "command", ["train --model popularity", "compare --models popularity"]
)
def test_commands_say_what_was_read_and_how_it_was_split(command, run, train):
    frame = train.to_frame().rename(columns={"time": "Bought on"}).assign(Qty=1)
    frame.loc[:2, "Qty"], frame.loc[10:14, "user"] = -1, None
    frame.to_csv("orders.csv", index=False)
    command = command.replace(" ", " orders.csv ", 1)
    printed = run(f"{command} --cutoff 2024-05-01")
    assert "time from 'Bought on'" in printed and "5 row(s): no user" in printed
    assert "3 row(s): returns" in printed and "--quantity none" in printed
    assert "Split in time" in printed and "from 2024-05-01" in printed
    printed = run(f"{command} --split last --quantity none")
    assert "last basket" in printed and "returns" not in printed


def test_compare_writes_a_report_with_titles(run, tmp_path):
    assert "ALS" in run(
        "compare rows.csv --models mf --items items.csv --report report.html"
    )
    assert "<li>Alder " in (tmp_path / "report.html").read_text()


def test_ids_cannot_run_as_formulas(run):
    ids = ["=1+1", "+a", "-a", "@a", "\tb", " =c", "x;=1", "-5"]
    tfrecs.Popularity(table(("=u", "seen"), *[("v", item) for item in ids])).save(
        "m.keras"
    )
    run("recommend m.keras --users =u --out out.csv")
    written = pd.read_csv("out.csv")
    assert list(written.item) == ["'" + item for item in ids[:6]] + ids[6:]
    assert set(written.user) == {"'=u"}


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("train missing.csv", 1, "missing.csv is neither"),
        ("train rows.csv --user who", 1, "as --user"),
        ("train rows.csv --model best", 2, "no model 'best'"),
        ("train rows.csv -k 0", 2, "positive integer"),
        ("train rows.csv --model kni", 1, "needs a graph"),
        ("train rows.csv --set size=3", 1, "argument 'size'"),
        ("train rows.csv --out rows.csv/x", 1, "is a file"),
        ("train rows.csv --encoding klingon", 1, "unknown encoding"),
        ("train rows.csv --cutoff soon", 1, "YYYY-MM-DD"),
        (
            "train rows.csv --cutoff 2024-05-01 --split last",
            1,
            "--cutoff splits by time",
        ),
        (
            "train rows.csv --model kni --items items.csv --items-id x",
            1,
            "as --items-id",
        ),
        ("query . --user 1", 1, "holds no export"),
        ("recommend rows.csv", 1, "not a whole .keras file"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(line, code, message, run, tmp_path):
    error = run(line, code)
    assert message in error and error.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["items.csv", "rows.csv"]
