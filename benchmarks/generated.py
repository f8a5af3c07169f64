"""Generated tables of any size, with skewed users and items."""

from __future__ import annotations

import numpy as np
import pandas as pd

import tfrecs

GROUPS = 50


def skewed_rows(rows: int, users: int, items: int, seed: int = 0) -> pd.DataFrame:
    """Every id occurs; item popularity falls as 1 / rank, and most of a user's items
    come from one of 50 groups."""
    rng = np.random.default_rng(seed)
    user = (users * rng.random(rows) ** 2).astype(np.int32)
    item = (items ** rng.random(rows)).astype(np.int32) - 1
    grouped = np.minimum(item // GROUPS * GROUPS + user % GROUPS, items - 1)
    item = np.where(rng.random(rows) < 0.7, grouped, item)
    user[:users], item[-items:] = np.arange(users), np.arange(items)
    return pd.DataFrame({"user": user, "item": item})


def skewed(rows: int, users: int, items: int) -> tfrecs.Interactions:
    return tfrecs.Interactions(skewed_rows(rows, users, items))


def graph(items: int) -> tfrecs.KnowledgeGraph:
    numbers = np.arange(items)
    table = pd.DataFrame(
        {"item": numbers, "group": numbers % GROUPS, "maker": numbers % 997}
    )
    return tfrecs.KnowledgeGraph.from_items(table)


def log(rows: int, users: int, items: int, seed: int = 0) -> pd.DataFrame:
    """A year of visits by users who each favour three of the shelves.

    A visit stays on one shelf, mostly a favourite and otherwise a popular one, where an
    item's sales fall as 1 / rank. A tenth of the rows repeat the user's row of a few
    steps before. Every id occurs.
    """
    rng, shelves = np.random.default_rng(seed), _shelves(items)
    user = (users * rng.random(rows, np.float32) ** 1.5).astype(np.int32) % users
    user[:users] = np.arange(users)
    user.sort()
    starts = (np.diff(user, prepend=-1) > 0) | (rng.random(rows, np.float32) < 0.5)
    visit, owner = np.cumsum(starts, dtype=np.int32) - 1, user[starts]

    def popular(*shape: int) -> np.ndarray:
        return (shelves * rng.random(shape, np.float32) ** 2).astype(np.int32) % shelves

    shelf = popular(users, 3)[owner, rng.integers(3, size=len(owner))]
    shelf = np.where(rng.random(len(owner)) < 0.8, shelf, popular(len(owner)))
    place = ((items // shelves) ** rng.random(rows, np.float32)).astype(np.int32) - 1
    item = place * shelves + shelf[visit]
    earlier = np.arange(rows, dtype=np.int32) - rng.integers(2, 8, rows, np.int32)
    again = (user[earlier] == user) & (rng.random(rows, np.float32) < 0.1)
    item[again] = item[earlier[again]]
    missing = np.flatnonzero(np.bincount(item, minlength=items) == 0)
    item[rng.choice(np.flatnonzero(item < shelves), len(missing), False)] = missing
    seconds = rng.integers(365 * 86_400, size=len(owner))
    return pd.DataFrame(
        {"user": user, "item": item, "time": 1_700_000_000 + seconds[visit]}
    )


def _shelves(items: int) -> int:
    return max(round(items**0.5), 1)


def table(items: int) -> pd.DataFrame:
    """The items of `log`. Four in five are in stock."""
    numbers = np.arange(items)
    shelf, maker = numbers % _shelves(items), numbers % 997
    columns = {"shelf_id": shelf, "maker_id": maker, "in_stock": maker % 5 > 0}
    return pd.DataFrame({"item": numbers, **columns})
