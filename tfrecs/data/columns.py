"""From a table's columns to arrays, less the rows that are no interaction."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfrecs.data import parsing
from tfrecs.data.ids import UNKNOWN, Ids
from tfrecs.io.roles import IDS

NO_ID, RETURNED = "no user or item", "returns, with a quantity below 0"
WEIGHTLESS = "a weight of 0"
SOURCE = "source"  # The role of a column that numbers the file of each row.
Numbered = tuple[np.ndarray, Ids]  # Each row's place among the ids, and the ids.


class Spelling(NamedTuple):
    """How values are written.

    Attributes:
        dayfirst: Whether 01/02/2024 starts with the day.
        event_weights: The weight of each event type, if the weight column holds those.
        typed: False for a text file, whose ids have no type of their own.
    """

    dayfirst: bool | None = None
    event_weights: dict[str, float] | None = None
    typed: bool = True


class Columns(NamedTuple):
    """The rows that are kept, and how many were dropped for each reason."""

    users: Numbered
    items: Numbered
    extras: dict[str, np.ndarray]
    dropped: dict[str, int]


def parse(frame: pd.DataFrame, roles: list[str], spelling: Spelling) -> Columns:
    """Reads a frame whose columns have these roles."""
    columns = {role: frame.iloc[:, at] for at, role in enumerate(roles)}
    parsers: dict[str, Callable[[pd.Series], np.ndarray]] = {
        "time": lambda column: parsing.times(column, spelling.dayfirst),
        "rating": parsing.ratings,
        "label": parsing.labels,
    }
    keep, dropped = np.ones(len(frame), bool), {}

    def drop(reason: str, rows: np.ndarray) -> None:
        if count := int(np.count_nonzero(rows & keep)):
            dropped[reason], keep[rows] = count, False

    # Arrow works outside the interpreter's lock.
    with ThreadPoolExecutor() as pool:
        sides = pool.map(lambda r: Ids.factorize(columns[r], typed=spelling.typed), IDS)
        (users, user_ids), (items, item_ids) = sides
        drop(NO_ID, (users == UNKNOWN) | (items == UNKNOWN))
        if "quantity" in columns:
            drop(RETURNED, parsing.returns(columns["quantity"]))
        if "weight" in columns:
            weights = np.ones(len(frame), np.float32)
            weights[keep] = parsing.weights(
                columns["weight"][keep], spelling.event_weights
            )
            drop(WEIGHTLESS, weights == 0)
        rows = keep if dropped else slice(None)
        found = [role for role in parsers if role in columns and keep.any()]
        parsed = pool.map(lambda role: parsers[role](columns[role][rows]), found)
        extras = dict(zip(found, parsed, strict=True))
    if "weight" in columns:
        extras["weight"] = weights[rows]
    if SOURCE in columns:
        extras[SOURCE] = columns[SOURCE].to_numpy()[rows]
    return Columns((users[rows], user_ids), (items[rows], item_ids), extras, dropped)
