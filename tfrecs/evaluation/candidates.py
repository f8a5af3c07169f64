"""The negatives of the sampled protocol, for each held-out pair."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfrecs.data.corpus import Corpus
from tfrecs.data.ids import UNKNOWN, Ids, as_index
from tfrecs.data.interactions import Interactions
from tfrecs.io.roles import find_roles


def sampled(corpus: Corpus, held: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Columns list and item: `count` distinct items that the user has in neither
    part. They depend on the data and the seed, never on the model."""
    rng = np.random.default_rng(seed)
    touched = np.flatnonzero(corpus.histories.column_lengths)
    place = np.full(len(corpus.item_ids) + 1, UNKNOWN)
    place[touched] = np.arange(len(touched))
    users, items = held["user"].to_numpy(), held["item"].to_numpy()
    drawn = [touched[:0]] * len(held)
    for lists in held.groupby("person").indices.values():
        user = users[lists[0]]
        seen = (
            items[lists] if user == UNKNOWN else [*corpus.seen.row(user), *items[lists]]
        )
        taken = np.setdiff1d(place[seen], [UNKNOWN])
        free = len(touched) - len(taken)
        for at in lists:
            ranks = rng.choice(free, min(count, free), replace=False)
            skipped = np.searchsorted(
                taken - np.arange(len(taken)), ranks, side="right"
            )
            drawn[at] = touched[ranks + skipped]
    lists = np.repeat(np.arange(len(held)), [len(each) for each in drawn])
    return pd.DataFrame({"list": lists, "item": np.concatenate(drawn)})


def given(
    corpus: Corpus, test: Interactions, held: pd.DataFrame, candidates: Any
) -> pd.DataFrame:
    """Columns list and item, from the caller's negatives. Repeats, and a user's
    held-out items, are dropped."""
    if isinstance(candidates, Interactions):
        candidates = candidates.to_frame()
    if isinstance(candidates, pd.DataFrame):
        found = find_roles(candidates, {"user": None, "item": None})
        users, items = (candidates.iloc[:, found[role]] for role in ("user", "item"))
        key, owners = "person", test._user_ids.rows(users)
    else:
        if isinstance(candidates, Mapping):
            key, owners = "person", test._user_ids.rows(list(candidates))
            candidates = list(candidates.values())
        elif len(candidates) == len(test):
            key, owners = "row", np.arange(len(test))
        else:
            raise ValueError(
                f"candidates has {len(candidates)} lists for {len(test)} test rows. Pass "
                "one for each row, a dict by user, or a DataFrame of user and item."
            )
        owners = np.repeat(owners, [len(each) for each in candidates])
        items = as_index([item for each in candidates for item in each])
    codes, ids = Ids.factorize(items)
    table = pd.DataFrame({key: owners, "code": codes})[
        codes != UNKNOWN
    ].drop_duplicates()
    table = held[list({key, "person"})].reset_index(names="list").merge(table, on=key)
    if missing := len(held) - table["list"].nunique():
        raise ValueError(
            f"{missing:,} held-out row(s) have no candidates. Give every test user some."
        )
    test_items = test._item_ids.rows(ids.values)[table["code"]]
    table = table[~test._histories.contains(table["person"].to_numpy(), test_items)]
    return pd.DataFrame(
        {"list": table["list"], "item": corpus.item_ids.rows(ids.values)[table["code"]]}
    )
