"""Seconds for everything that a user calls, on three sizes of data.

python -m benchmarks.calls DATA_FOLDER tiny | usual | large | updates [MODEL ...]
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import tfrecs
from benchmarks import generated, tasks
from benchmarks.timing import percentiles, timed
from tfrecs.models import catalog

GENERATED = {"tiny": (1_500, 100, 300), "large": (1_000_000, 40_000, 50_000)}
RULE = {"in_stock": False}


def write_files(root: Path, size: str, folder: Path) -> None:
    """The rows, the latest twentieth apart; the item table; and that with 100 more items."""
    if size in GENERATED:
        rows, items = (
            generated.log(*GENERATED[size]),
            generated.table(GENERATED[size][2]),
        )
    else:
        rows = tasks.read(root / "ml-latest-small/ratings.csv").to_frame()
        items = pd.read_csv(root / "ml-latest-small/movies.csv").rename(
            columns={"movieId": "item"}
        )
        items["in_stock"] = items.index % 5 > 0
    late = rows["time"] > rows["time"].quantile(0.95)
    arrivals = items[:100].assign(item=items["item"][:100] + items["item"].max() + 1)
    files = {
        "rows": rows[~late],
        "later": rows[late],
        "items": items,
        "arrivals": arrivals,
    }
    for name, frame in files.items():
        frame.to_csv(folder / f"{name}.csv", index=False)


def _median(call: Any, *arguments: Any, **options: Any) -> float:
    return percentiles(lambda _: call(*arguments, **options), 9)[0] / 1e3


def python_calls(name: str, folder: Path) -> dict[str, float]:
    seconds = {}

    def clock(label: str, call: Any, *arguments: Any, **options: Any) -> Any:
        seconds[label], result = timed(call, *arguments, **options)
        return result

    train, test = clock(
        "split", clock("read", tasks.read, folder / "rows.csv").split_last
    )
    items = clock("ItemTable", tfrecs.ItemTable, folder / "items.csv")
    model = clock("build", catalog.build, name, train, items=items)
    clock("fit", model.fit, train, verbose=0)
    clock("evaluate", tfrecs.evaluate, model, test)
    version = clock("export", tfrecs.export, model, folder / name, with_model=True)
    served = clock("load the export", tfrecs.serving.Export, version)
    user, item = train.users[0], train.items[-1]
    history = model.history_of(user)
    requests = {
        "a user": {"user": user},
        "a history": {"history": history},
        "a cart": {"basket": history[:3]},
        "a rule": {"user": user, "without": RULE},
    }
    seconds["similar_items"] = _median(model.similar_items, item)
    seconds["explain"] = _median(model.explain, user, item)
    for label, request in requests.items():
        seconds[f"the export, {label}"] = _median(served.ask, **request)
        users = request.pop("user", None)
        seconds[f"recommend, {label}"] = _median(model.recommend, users, **request)
    clock("recommend, all users", model.recommend, train.users)
    clock("save", model.save, folder / "model.keras")
    model = clock("load", tfrecs.load, folder / "model.keras")
    clock("set_items", model.set_items, folder / "arrivals.csv")
    clock("update", model.update, test, verbose=0)
    return seconds


def shell_calls(name: str, folder: Path) -> dict[str, float]:
    """On the version that `python_calls` exported."""
    lines = {
        "evaluate": f"evaluate {name} later.csv",
        "query": f"query {name} --user 1 --without in_stock=false",
        "recommend": f"recommend {name} --out all.csv",
        "update --items": f"update {name} --items arrivals.csv --force",
        "update": f"update {name} later.csv --force",
        "rollback": f"rollback {name}",
    }
    options = {"check": True, "stdout": subprocess.DEVNULL, "cwd": folder}
    return {
        f"tfrecs {label}": timed(
            subprocess.run, [sys.executable, "-m", "tfrecs", *line.split()], **options
        )[0]
        for label, line in lines.items()
    }


def update_against_retraining(data: tfrecs.Interactions, name: str) -> str:
    """The new rows are all those of a twentieth of the users, and a twentieth of the rest."""
    train, test = data.split_one()
    rows = train.to_frame()
    new = rows["user"].isin(train.users[::20]) | rows.index.isin(
        rows.sample(frac=0.05, random_state=0).index
    )
    if "time" in rows:
        late = rows.groupby("user")["time"].rank(pct=True, method="first") > 0.95
        new = rows["user"].isin(train.users[::20]) | late
    old = tfrecs.Interactions(rows[~new])
    model = getattr(tfrecs, name)(old)
    model.fit(old, verbose=0)
    updating, _ = timed(model.update, tfrecs.Interactions(rows[new]), verbose=0)
    building, fresh = timed(getattr(tfrecs, name), train)
    training, _ = timed(fresh.fit, train, verbose=0)
    updated, retrained = (tfrecs.evaluate(m, test)["ndcg@10"] for m in (model, fresh))
    return (
        f"{name}: update {updating:.1f} s, NDCG@10 {updated:.4f}; "
        f"retrain {building + training:.1f} s, {retrained:.4f}"
    )


def every_call(root: Path, size: str, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_files(root, size, folder := Path(scratch))
        columns = {
            name: python_calls(name, folder) | shell_calls(name, folder)
            for name in names or ("SeqCFNet", "MF", "KNI")
        }
    print(pd.DataFrame(columns).to_string(float_format="{:.3f}".format), flush=True)


def updates(root: Path) -> None:
    for file, name in (
        ("lastfm/lastfm.train.rating", "CFNet"),
        ("ml-1m/ml-1m.train.rating", "MF"),
        ("ml-latest-small/ratings.csv", "SeqCFNet"),
    ):
        print(
            file, update_against_retraining(tfrecs.read(root / file), name), flush=True
        )


if __name__ == "__main__":
    _, data, job, *models = sys.argv
    updates(Path(data)) if job == "updates" else every_call(Path(data), job, models)
