"""Recommendations for many users, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tfrecs import checks
from tfrecs.data.ids import as_index, id_texts

_ROWS_AT_ONCE = 200_000


def batches(model: Any, users: Any, k: int, **options: Any) -> Iterator[pd.DataFrame]:
    """`recommend` for these users, or for all; ids as integers or else as text."""
    corpus = model.corpus
    users = corpus.user_ids.values if users is None else as_index(users)
    size = max(
        _ROWS_AT_ONCE // min(checks.positive_int("k", k), len(corpus.item_ids)), 1
    )
    for start in range(0, len(users), size):
        frame = model.recommend(users[start : start + size], k, **options)
        for column in ("user", "item"):
            if not pd.api.types.is_integer_dtype(frame[column]):
                frame[column] = pd.array(id_texts(pd.Index(frame[column])), "string")
        yield frame
