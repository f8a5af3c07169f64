"""The cells of a table's column: lists, vectors and texts."""

from __future__ import annotations

import ast
import json
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from tfrecs.data.ids import id_text, plain_id
from tfrecs.io import values

_NO_VALUE = values.MISSING | {"(no genres listed)", "[]", "{}"}
_PRINTED_VECTOR = r"[\[{]\s*(?:-?\d+\.\d*(?:e[-+]?\d+)?(?:[\s,]+|(?=[\]}])))+[\]}]"
SEQUENCE_TYPES = (list, tuple, set, np.ndarray)


def get_cells(column: pd.Series) -> pd.Series:
    """Return the cells that are not null, as Python objects."""
    is_arrow = isinstance(column.dtype, pd.ArrowDtype)
    return pd.Series(column.tolist() if is_arrow else column, dtype=object).dropna()


def parse_structures(cells: pd.Series) -> pd.Series:
    """The cells, with lists and objects that were written as JSON or Python parsed."""
    filled = [c.strip() for c in cells[:200] if isinstance(c, str) and c.strip()]
    if not filled or np.mean([c[0] + c[-1] in ("[]", "{}") for c in filled]) < 0.5:
        return cells

    def parsed(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        # As NumPy and Postgres print one. Python would read [0.1 -0.2] as a difference.
        if re.fullmatch(_PRINTED_VECTOR, cell.strip()):
            return list(map(float, cell.strip("[]{} ").replace(",", " ").split()))
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        return cell.strip("[]{} ").split(",")  # As Spark and Postgres write a list.

    return cells.map(parsed)


def select_vectors(cells: pd.Series) -> pd.Series:
    """The cells that hold numbers, if the first few are all lists with floats."""
    listed = cells[cells.map(lambda c: isinstance(c, SEQUENCE_TYPES) and len(c) > 0)]
    kinds = {pd.api.types.infer_dtype(list(cell)) for cell in listed[:50]}
    floats = kinds & {"floating", "mixed-integer-float"}
    return listed if floats and kinds <= {*floats, "integer"} else listed[:0]


def normalize_texts(cells: pd.Series) -> pd.Series:
    """One spelling for each value, with the missing ones left out."""
    codes, distinct = pd.factorize(cells)
    first: dict[str, str] = {}  # `Red`, `red` and `RED` are one value.
    plain = (unicodedata.normalize("NFKC", plain_id(id_text(v))) for v in distinct)
    spelt = [first.setdefault(text.casefold(), text) for text in plain]
    is_present = np.array([text.lower() not in _NO_VALUE for text in spelt], bool)
    return pd.Series(np.array(spelt, object)[codes], cells.index, object)[
        is_present[codes]
    ]
