"""The public data sets, each split and scored by its published protocol."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfrecs

SAMPLED = ("ml-1m", "lastfm", "amusic")
CLICK = ("kg-book", "kg-lastfm")
SHOP_DAYS = {"shop": "2011-11-10", "shop-june": "2011-06-10"}
read = functools.partial(tfrecs.read, verbose=False)


@dataclass
class Task:
    train: tfrecs.Interactions
    test: tfrecs.Interactions
    candidates: list[list[int]] | None = None
    knowledge: tfrecs.KnowledgeGraph | None = None
    k: int = 10
    carts: tfrecs.Interactions | None = None
    items: Any = None
    users: Any = None
    new: np.ndarray | None = None
    strangers: str = "skip"

    def build(self, model: str, **options: Any) -> Any:
        graph = [self.knowledge] if model == "KNI" else []
        options |= {
            t: getattr(self, t) for t in ("items", "users") if options.get(t) is True
        }
        return getattr(tfrecs, model)(self.train, *graph, **options)

    def score(self, model: Any) -> dict[str, float]:
        if (
            isinstance(model, tfrecs.KNI) and model.recipe.in_pairs
        ):  # Its lists are very slow.
            clicks = tfrecs.evaluate(
                model, self.test, negatives=1, unknown_users="skip"
            )
            return {name: clicks[name] for name in ("auc", "accuracy")}
        unseen = not model.corpus.timeline.repeats
        whole = tfrecs.evaluate(
            model, self.test, self.k, exclude_seen=unseen, unknown_users=self.strangers
        )
        names: tuple[str, ...] = (
            f"ndcg@{self.k}",
            f"recall@{self.k}",
            "auc",
            "accuracy",
        )
        names += ("cold_share@10",)
        figures = {name: whole[name] for name in names if name in whole}
        if self.new is not None:
            among = tfrecs.evaluate(
                model, self.test, allow=self.new, unknown_users="skip"
            )
            figures["ndcg@10 among the new"] = among["ndcg@10"]
        if self.carts is not None:
            new = tfrecs.evaluate(
                model, self.test, exclude_seen=True, unknown_users="skip"
            )
            figures["new ndcg@10"] = new["ndcg@10"]
            figures["cart ndcg@10"] = tfrecs.evaluate(model, self.carts, cart=3)[
                "ndcg@10"
            ]
        if self.candidates is not None:
            sampled = tfrecs.evaluate(model, self.test, candidates=self.candidates)
            figures |= {
                f"sampled {name}": sampled[name] for name in ("hr@10", "ndcg@10")
            }
        return figures


def _sampled(folder: Path) -> Task:
    lines = (folder / f"{folder.name}.test.negative").read_text().splitlines()
    rows = [list(map(int, re.findall(r"\d+", line))) for line in lines]
    test = pd.DataFrame([row[:2] for row in rows], columns=["user", "item"])
    train = read(folder / f"{folder.name}.train.rating", rating=2)
    return Task(train, tfrecs.Interactions(test), [row[2:] for row in rows])


def _click(folder: Path, seed: int) -> Task:
    rows = read(folder / "ratings_final.txt", label=2).to_frame()
    rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
    train, test = rows[: int(0.6 * len(rows))], rows[int(0.8 * len(rows)) :]
    graph = tfrecs.KnowledgeGraph(folder / "kg_final.txt")
    return Task(tfrecs.Interactions(train), tfrecs.Interactions(test), knowledge=graph)


def _unlabelled(task: Task) -> Task:
    train, test = (
        tfrecs.Interactions(part.to_frame().query("label > 0")[["user", "item"]])
        for part in (task.train, task.test)
    )
    return replace(task, train=train, test=test)


def _sparse_films(folder: Path, seed: int) -> Task:
    """The films rated 4 or more in a tenth of the rows, and as many random ones."""
    rng, rows = np.random.default_rng(seed), pd.read_csv(folder / "ratings.csv")
    liked = rows.sample(frac=0.1, random_state=seed).query("rating >= 4").iloc[:, :2]
    others = liked.assign(movieId=rng.choice(rows["movieId"].unique(), len(liked)))
    both = pd.concat([liked.assign(label=1), others.assign(label=0)])
    data = tfrecs.Interactions(both.drop_duplicates(["userId", "movieId"]))
    graph = tfrecs.KnowledgeGraph.from_items(folder / "movies.csv", verbose=False)
    return Task(*data.split_random(seed=seed), knowledge=graph)


def _cold(folder: Path, seed: int) -> Task:
    """A fifth of the items are held out whole; their labelled rows are the test."""
    rows = read(folder / "ratings_final.txt", label=2).to_frame()
    items = rows["item"].drop_duplicates()
    cold = items.sample(frac=0.2, random_state=seed)
    held = rows["item"].isin(cold)
    links = pd.DataFrame({"item": items, "entity": items})
    graph = tfrecs.KnowledgeGraph(folder / "kg_final.txt", links=links)
    return Task(
        tfrecs.Interactions(rows[~held]),
        tfrecs.Interactions(rows[held]),
        knowledge=graph,
    )


def _lists(path: Path) -> tfrecs.Interactions:
    lines = [list(map(int, line.split())) for line in path.read_text().splitlines()]
    pairs = [(user, item) for user, *items in lines for item in items]
    return tfrecs.Interactions(pd.DataFrame(pairs, columns=["user", "item"]))


def _sequences(folder: Path) -> Task:
    """The position is the time, and each user's last item is held out."""
    if folder.name == "ml-1m-order":
        frame = _lists(folder / "sequences.txt").to_frame()
        frame["position"] = frame.groupby("user").cumcount()
    else:
        frame = pd.read_csv(folder / "interactions.csv.gz")
    task = Task(*tfrecs.Interactions(frame, time="position").split_last())
    task.items = folder / "items.csv"
    if folder.name == "ml-1m-order":
        task.items = tfrecs.ItemTable(folder / "movies.dat", encoding="latin-1")
        task.users = folder / "users.dat"
    return task


def _new_items(folder: Path) -> Task:
    """Every tenth item has no training row, and only those are wanted and ranked."""
    task = _sequences(folder)
    train, test = task.train.to_frame(), task.test.to_frame()
    new = np.unique(pd.concat([train, test])["item"])[9::10]
    train, test = train[~train["item"].isin(new)], test[test["item"].isin(new)]
    return replace(
        task, train=tfrecs.Interactions(train), test=tfrecs.Interactions(test), new=new
    )


def _new_users(folder: Path) -> Task:
    """Every fifth user has no training row, and all their items are wanted."""
    task = _sequences(folder)
    rows = task.train.to_frame()
    new = rows["user"] % 5 == 0
    train, test = (tfrecs.Interactions(rows[part]) for part in (~new, new))
    return replace(task, train=train, test=test, strangers="popularity")


def _next_day(folder: Path) -> Task:
    """One random item of each user's last day, if that is not their first."""
    frame = pd.read_csv(folder / "interactions.csv.gz")
    frame = frame[frame.groupby("user")["timestamp"].transform("nunique") > 1]
    train, test = tfrecs.Interactions(frame, time="timestamp").split_last()
    one = test.to_frame().sample(frac=1, random_state=0).drop_duplicates("user")
    return Task(train, tfrecs.Interactions(one), items=folder / "items.csv")


def shop(root: Path, day: str) -> Task:
    """The 30 days from this one, and their baskets of 5 to 60 items."""
    rows = pd.read_csv(
        root / "online-retail/orders.csv.gz", parse_dates=["InvoiceDate"]
    )
    items = (
        rows.dropna(subset="Description").groupby("StockCode")["Description"].first()
    )
    sold = (rows["Quantity"] > 0) & (rows["UnitPrice"] > 0)
    rows = rows[
        sold & rows["CustomerID"].notna() & rows["StockCode"].str.match(r"\d{5}")
    ]
    rows = rows[rows["InvoiceDate"] < pd.Timestamp(day) + pd.Timedelta(days=30)]
    train, test = tfrecs.Interactions(rows).split_by_time(day)
    later = test.to_frame()
    sizes = later.groupby(["user", "time"])["item"].transform("nunique")
    carts = tfrecs.Interactions(later[sizes.between(5, 60)])
    items = items[items.index.isin(rows["StockCode"])].reset_index()
    return Task(train, test, carts=carts, items=items)


def load(root: Path, name: str, seed: int = 0) -> Task:
    if name in ("ml-1m-order", "beauty", "sports"):
        return _sequences(root / name)
    if name == "beauty-new-items":
        return _new_items(root / "beauty")
    if name == "ml-1m-new-users":
        return _new_users(root / "ml-1m-order")
    if name == "beauty-by-date":
        return _next_day(root / "beauty")
    if name in SHOP_DAYS:
        return shop(root, SHOP_DAYS[name])
    if name == "tafeng":
        return Task(*read(root / name / "baskets.csv.gz", time="visit").split_last())
    if name in SAMPLED:
        return _sampled(root / name)
    if name in CLICK:
        return _click(root / name, seed)
    if name == "kg-lastfm-unlabelled":
        return _unlabelled(_click(root / "kg-lastfm", seed))
    if name == "kg-lastfm-cold":
        return _cold(root / "kg-lastfm", seed)
    if name == "gowalla":
        return Task(
            _lists(root / name / "train.txt"), _lists(root / name / "test.txt"), k=20
        )
    folder = root / "ml-latest-small"
    if name == "sparse-films":
        return _sparse_films(folder, seed)
    data = read(
        folder / "ratings.csv", time=False if name.endswith("untimed") else None
    )
    train, test = data.split_by_time() if name.endswith("by-time") else data.split_one()
    graph = tfrecs.KnowledgeGraph.from_items(folder / "movies.csv", verbose=False)
    tags = pd.read_csv(folder / "tags.csv").groupby("movieId")["tag"].agg(list)
    items = pd.read_csv(folder / "movies.csv").join(tags, "movieId")
    return Task(train, test, knowledge=graph, items=items)
