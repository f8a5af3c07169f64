"""The examples of the docs, and the notebooks."""

import importlib.util
import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest

import tfrecs
from tests import rest
from tests.native import NativeModel
from tfrecs.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in examples(page):
        exec(code, names)
    assert "tfrecs" in names


def test_the_demo_answers_every_curl_example(tmp_path, capsys, monkeypatch):
    orders = tfrecs.datasets.synthetic_orders(
        users=200
    )  # The README has the full size.
    monkeypatch.setattr(tfrecs.datasets, "synthetic_orders", lambda: orders)
    assert main(["demo", "--out", str(tmp_path / "demo")]) == 0
    printed = capsys.readouterr().out
    assert (
        "synthetic" in printed and "Popularity" in printed and '"count": 10' in printed
    )
    texts = [printed, *(page.read_text("utf-8") for page in PAGES)]
    lines = [line for text in texts for line in re.findall(r"(?m)^curl .*", text)]
    assert len(lines) > 7
    served = NativeModel(tmp_path / "demo/1")
    for words in map(shlex.split, lines):
        reply = rest.predict(served, words[words.index("-d") + 1])
        assert all(
            row["known"] for row in reply.get("predictions") or [reply["outputs"]]
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_notebooks_run(path, tmp_path):
    notebook = nbformat.read(path, 4)
    bridge = "tensorflow_recommenders"
    if bridge in str(notebook) and not importlib.util.find_spec(bridge):
        pytest.skip("tensorflow-recommenders is not installed")
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    assert notebook.cells[-1].outputs
