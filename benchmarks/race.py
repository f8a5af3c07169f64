"""tfrecs beside its peers: the same split, the same scoring, one process at a time.

python3.11 -m venv peers && peers/bin/pip install -r benchmarks/peers/requirements.txt
python -m benchmarks.race DATA_FOLDER --peers peers/bin/python --plot race.png
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import tasks
from tfrecs.evaluation import metrics


class Contestant(NamedTuple):
    """Functions of a module in `peers`, each a run of its own, and the seconds after
    which a run starts no further epoch."""

    module: str
    functions: str
    limit: float = 0


RACES = {
    "ml-1m": {
        "tfrecs MF": Contestant("ours", "MF"),
        "tfrecs NeuMF": Contestant("ours", "NeuMF"),
        "tfrecs DMF": Contestant("ours", "DMF"),
        "tfrecs CFNet": Contestant("ours", "CFNet"),
        "tfrecs CFNet, published towers": Contestant("ours", "CFNet_paper-fast"),
        "tfrecs paper NeuMF, 1 epoch a stage": Contestant("ours", "NeuMF_paper"),
        "implicit ALS": Contestant("linear", "als"),
        "EASE": Contestant("linear", "ease"),
        "RecBole NeuMF": Contestant("torch_libraries", "recbole_neumf", 220),
        "RecBole DMF, 1 epoch": Contestant("torch_libraries", "recbole_dmf"),
        "Cornac NeuMF, 1 epoch": Contestant("torch_libraries", "cornac_neumf"),
        "TFRS two towers": Contestant("two_tower", "retrieval", math.inf),
        "Keras NeuMF, 1 epoch a stage": Contestant("plain_keras", "neumf"),
        "Keras CFNet, 1/50 epoch": Contestant("plain_keras", "cfnet"),
    },
    "kg-book": {
        "tfrecs KNI": Contestant("ours", "KNI"),
        "RecBole KGCN": Contestant("torch_libraries", "recbole_kgcn", 35),
        "RecBole RippleNet, 1 epoch": Contestant(
            "torch_libraries", "recbole_ripplenet"
        ),
    },
}
_COLOURS = colormaps["tab10"].colors + colormaps["Dark2"].colors[::-1]
Scorer = Callable[[np.ndarray], dict[str, float]]


def prepare(root: Path, name: str, folder: Path) -> Scorer:
    """Writes the job, and returns the function that scores the logits of its probe."""
    task = tasks.load(root, name)
    train, test, histories = task.train, task.test.to_frame(), task.train._histories
    users, items = (
        train._user_ids.rows(test["user"]),
        train._item_ids.rows(test["item"]),
    )
    triples = entities = np.zeros(0, int)
    if task.candidates is None:
        kept = (users >= 0) & (histories.lengths[users] > 0)
        users, items, labels = (
            users[kept],
            items[kept],
            test["label"].to_numpy()[kept] == 1,
        )
        triples, entities = (
            np.loadtxt(root / name / "kg_final.txt", int),
            train.items.to_numpy(),
        )
    else:
        listed = [
            dict.fromkeys([own, *others])
            for own, others in zip(test["item"], task.candidates, strict=True)
        ]
        lists = np.repeat(np.arange(len(listed)), list(map(len, listed)))
        users, items = (
            users[lists],
            train._item_ids.rows([item for each in listed for item in each]),
        )
        labels = np.diff(lists, prepend=-1) > 0
    np.savez(
        folder / "job.npz",
        users=histories.rows(),
        items=histories.columns,
        shape=histories.shape,
        triples=triples,
        entities=entities,
        probe=[users, np.maximum(items, 0)],
    )

    def score(logits: np.ndarray) -> dict[str, float]:
        logits = np.where(items < 0, -np.inf, logits)
        if task.candidates is None:
            return {"AUC": metrics.click_metrics(logits, labels)["auc"]}
        ranks = metrics.ranks_after_ties(lists, logits, labels)[labels]
        means = metrics.list_metrics(
            lists[labels], ranks, np.ones(len(ranks), int), 10
        ).mean()
        return {"NDCG@10": means["ndcg@10"], "HR@10": means["hr@10"]}

    return score


def run(
    peers: str, folder: Path, module: str, *arguments: str
) -> dict[str, np.ndarray]:
    python = peers if module in ("linear", "torch_libraries") else sys.executable
    legacy = {"TF_USE_LEGACY_KERAS": "1"} if module == "two_tower" else {}
    done = subprocess.run(
        [python, "-m", "benchmarks.peers", folder, module, *arguments],
        env=os.environ | legacy,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{module} {arguments} failed:\n{done.stderr[-2000:]}")
    return dict(np.load(folder / "result.npz"))


def curve(
    contestant: Contestant, score: Scorer, folder: Path, peers: str, patience: float
) -> pd.DataFrame:
    """A row for each stretch of training: time, quality, memory and latency."""
    rows = []
    for function in contestant.functions.split():
        limit = str(contestant.limit * patience)
        result = run(peers, folder, contestant.module, function, limit)
        costs = {"peak GiB": result["peak"], "top 10, ms": result["latency"] * 1e3}
        rows += [
            {"seconds": seconds, **score(logits), **costs}
            for seconds, logits in zip(result["seconds"], result["logits"], strict=True)
        ]
    return pd.DataFrame(rows, dtype=float)


def draw(
    axes: Axes, title: str, curves: dict[str, pd.DataFrame], published: dict[str, float]
) -> None:
    peer_markers = itertools.cycle("s^vDPX<>")
    for colour, (name, points) in zip(_COLOURS, curves.items(), strict=False):
        style = "o-" if name.startswith("tfrecs") else next(peer_markers) + ":"
        axes.plot(
            *points.iloc[:, :2].to_numpy().T, style, color=colour, label=name, ms=5
        )
    for style, (name, figure) in zip(("--", "-."), published.items(), strict=False):
        axes.axhline(figure, ls=style, lw=1, color="grey", label=f"{name}, published")
    metric = next(iter(curves.values())).columns[1]
    axes.set(title=title, xscale="log", xlabel="Training time (s)", ylabel=metric)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.25)
    axes.legend(
        fontsize="small",
        frameon=False,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.16),
        ncols=2,
    )


def curves(data: str, names: list[str], options: Any) -> Iterator[pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        score = prepare(options.data, data, folder)
        for name in names:
            yield curve(
                RACES[data][name], score, folder, options.peers, options.patience
            )


def main(
    summary: str,
    races: Mapping[str, Any],
    run: Callable[..., Any],
    published: Mapping[str, dict[str, float]],
) -> None:
    """`run` gives the curves of some contestants on one data set. `published` has
    figures from papers, which are drawn as level lines."""
    parser = argparse.ArgumentParser(description=summary)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", required=True, help="the peers' Python")
    parser.add_argument("--plot", type=Path)
    parser.add_argument(
        "--patience", type=float, default=1, help="multiplies the time limits"
    )
    parser.add_argument("--only", default="", help="a pattern for 'DATA, CONTESTANT'")
    options = parser.parse_args()
    rows = math.ceil(len(races) / 2)
    figure = Figure((12, 5 * rows), layout="constrained")
    for axes, data in zip(figure.subplots(rows, 2).flat, races, strict=False):
        names = [n for n in races[data] if re.search(options.only, f"{data}, {n}")]
        found = {}
        for name, points in zip(names, run(data, names, options), strict=False):
            if len(points):
                print(f"{data}, {name}\n{points.round(4).to_string()}\n", flush=True)
                found[name] = points
        if found:
            draw(axes, data, found, published.get(data, {}))
    if options.plot:
        figure.savefig(options.plot, dpi=100)


if __name__ == "__main__":
    main(__doc__, RACES, curves, {})
