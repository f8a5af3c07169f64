"""Detects tables and feeds whose ids are spelt otherwise than a model's."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tfrecs.data.graph import Side
from tfrecs.data.ids import UNKNOWN, Ids, id_texts
from tfrecs.data.items import ItemTable

MAX_RESPELT_SHARE = 0.1
MIN_RESPELT_COUNT = 3
MIN_MATCH_SHARE = 0.1


def _normalize_ids(ids: pd.Index) -> pd.Index:
    """Remove letter case, punctuation and leading zeros."""
    texts = id_texts(ids).astype("string").str.lower()
    texts = texts.str.replace(r"[ -/:-@\[-`{-~]", "", regex=True)
    return texts.str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True).astype(object)


def describe_respelt_ids(known_ids: Ids, ids: pd.Index, side: Side) -> str | None:
    """Return an error message if many of `ids` respell one of `known_ids`."""
    unknown_ids = ids[known_ids.rows(ids) == UNKNOWN]
    min_count = max(MAX_RESPELT_SHARE * len(ids), min(MIN_RESPELT_COUNT, len(ids)), 1)
    if len(unknown_ids) < min_count:
        return None
    known_keys = _normalize_ids(known_ids.values)
    unknown_keys = _normalize_ids(unknown_ids)
    respelt_indices = np.flatnonzero(unknown_keys.isin(known_keys))
    # Where ids are case-sensitive, some collide by chance, among the known ones too.
    chance_count = 2 * known_keys.duplicated(keep=False).mean() * len(unknown_ids)
    if len(respelt_indices) < min_count + int(chance_count):
        return None
    index = respelt_indices[0]
    original = known_ids.texts[np.argmax(known_keys == unknown_keys[index])]
    return (
        f"{len(respelt_indices):,} of the {len(ids):,} {side} ids are unknown, but differ "
        f"from a known id only in letter case, punctuation or leading zeros, such as "
        f"{str(unknown_ids[index])!r} from {original!r}. Spell them as the model does."
    )


def check_first_table(known_ids: Ids, table: ItemTable) -> None:
    """Raise `ValueError` if no id of a table is among `known_ids`."""
    if (known_ids.rows(table.ids.values) != UNKNOWN).any():
        return
    side = table.side
    raise ValueError(
        f"No {side} of the table is in the interactions. Those look like "
        f"{known_ids.values[:3].tolist()}, and the table's column {table.id_name!r} like "
        f"{table.ids.values[:3].tolist()}. Spell them the same way, or name the id "
        f"column with tfrecs.{type(table).__name__}(table, {side}=)."
    )


def describe_unmatched_table(
    known_ids: Ids, table: ItemTable, *, allow_arrivals: bool
) -> str | None:
    """Return an error message if a later table seems to use other ids than a model.

    Args:
        allow_arrivals: Whether a table may hold new ids alone. Those must still be under
            half as many as the known ids.
    """
    ids = table.ids.values
    if message := describe_respelt_ids(known_ids, ids, table.side):
        return message
    match_count = np.count_nonzero(known_ids.rows(ids) != UNKNOWN)
    is_large = 2 * len(ids) >= len(known_ids)
    if allow_arrivals:
        is_plausible = match_count > 0 or not is_large
    else:
        is_plausible = match_count > is_large * MIN_MATCH_SHARE * len(known_ids)
    if is_plausible:
        return None
    return (
        f"The model knows {match_count:,} of the table's {len(ids):,} {table.side}s. "
        f"The column {table.id_name!r} has ids such as {ids[-3:].tolist()}, and the model "
        f"{known_ids.values[:3].tolist()}. Spell them the same way or, if they are new, "
        f"include the known {table.side}s."
    )
