"""Checks a later table's column against the type that was fixed for it."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from tfrecs.data import flags, parsing
from tfrecs.data.attribute_schema import ColumnType
from tfrecs.data.cells import (
    get_cells,
    normalize_texts,
    parse_structures,
    select_vectors,
)


def check_column(column: pd.Series, column_type: ColumnType) -> None:
    """Raise `ValueError` if a later table's column is not of its recorded type."""
    kind = column_type.kind
    cells = parse_structures(get_cells(column))
    invalid = _find_invalid_cells(cells, column.name, column_type)
    if not len(invalid):
        return
    expected = "true or false" if column_type.is_boolean else f"a {kind}"
    raise ValueError(
        f"The column {column.name!r} held {expected} when it was first read. Received: "
        f"{str(invalid.iloc[0])[:60]!r}, in data row {invalid.index[0] + 1}. Correct the "
        "value, or give the column a new name."
    )


def _find_invalid_cells(
    cells: pd.Series, name: Hashable, column_type: ColumnType
) -> pd.Series:
    kind = column_type.kind
    vectors = select_vectors(cells)
    if len(vectors):
        return vectors[:0] if kind == "vector" else vectors
    objects = cells[[isinstance(cell, dict) and bool(cell) for cell in cells]]
    is_free_text = kind in ("category", "list", "text") and not column_type.is_boolean
    if len(objects) or is_free_text:
        return objects
    texts = normalize_texts(cells.explode().dropna()).drop_duplicates()
    if column_type.is_boolean:
        return texts[pd.isna(np.array(flags.parse_flags(texts, name), object))]
    if kind == "vector" or texts.empty:
        return texts
    if kind == "date":
        is_valid = ~np.isnat(parsing.dates(texts, column_type.spelling == "day"))
    else:
        is_valid = texts.str.contains(r"\d").to_numpy(bool)
    # Numbers and dates tolerate a minority of cells such as `#DIV/0!`, which are missing.
    return texts[~is_valid] if is_valid.mean() < 0.5 else texts[:0]
