"""What a column's cells hold: numbers, verdicts, dates or nothing."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

# Numbers below this (March 1973 in seconds) are positions in an order, not dates.
EARLIEST_EPOCH = 1e8
TEXT = pd.ArrowDtype(pa.string())  # The type of a text file's columns.
_LABELS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-"}
_DATE = re.compile(
    r"(?i)((19|20)\d\d[-/.][01]?\d[-/.][0-3]?\d|([0-3]?\d[-/.] ?){2}(19|20)?\d\d|"
    r"([a-z]+,? )?(\d\d?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(r?uary|ch|il|e|y|ust|t|t?[eo]m?ber)?\.?[ -][\d :,+-]*\d\d)([T ,].*)?"
)


def _as_text(column: pd.Series) -> pd.Series:
    """Cells may be anything, such as lists or bytes."""
    return column.astype(object).map(str, na_action="ignore").astype(object)


def on_distinct(column: pd.Series, convert: Callable[..., pd.Series]) -> np.ndarray:
    """`convert` of the trimmed text of each cell, computed once for equal cells."""
    if column.dtype != TEXT and pd.api.types.infer_dtype(column) != "string":
        column = _as_text(column)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = pd.Series(distinct).astype("string")
    return np.asarray(convert(texts.fillna("").str.strip()))[codes]


def text_numbers(texts: pd.Series) -> pd.Series:
    # "1,234" may be either of two numbers, so it stays unread.
    grouped = texts.str.fullmatch(r"\d{1,3}([,. '\xa0\u202f]\d{3}){2,}")
    texts = texts.mask(grouped, texts.str.replace(r"\D", "", regex=True))
    texts = texts.str.replace(r"^(-?\d+),(\d{1,2})$", r"\1.\2", regex=True)
    return pd.to_numeric(texts.astype(object), errors="coerce")


def cast(column: pd.Series, *kinds: pa.DataType) -> np.ndarray | None:
    """Text as the first of these types that needs no cleaning, which is fast."""
    for kind in kinds:
        try:
            texts = pa.array(
                column, None if column.dtype == TEXT else pa.large_string()
            )
            texts[:100].cast(kind)  # A failing cast reads every row before it raises.
            return np.asarray(texts.cast(kind))
        except (pa.ArrowException, TypeError):
            continue
    return None


def numbers(column: pd.Series, convert: Callable = text_numbers) -> np.ndarray:
    """The column as numbers, integers kept exact, with NaN for whatever is not one."""
    if pd.api.types.is_numeric_dtype(column):
        whole = pd.api.types.is_integer_dtype(column) and not column.hasnans
        return np.array(column.to_numpy(np.int64) if whole else column.astype(float))
    plain = cast(column, pa.int64(), pa.float64())
    return on_distinct(column, convert) if plain is None else plain


def verdicts(column: pd.Series) -> np.ndarray:
    """Numbers, with yes and true as 1, and no and false as 0."""
    return numbers(column, lambda t: text_numbers(t.str.lower().replace(_LABELS)))


def written(column: pd.Series) -> pd.Series:
    """The cells that hold something, as trimmed text."""
    texts = _as_text(column.dropna()).str.strip()
    return texts[~texts.str.lower().isin(MISSING)]


def signs(column: pd.Series) -> set[float]:
    """Which of −1, 0 and 1 occur, and 2 for anything else."""
    found = verdicts(column)
    distinct = pd.unique(found[np.isfinite(found)])
    other = {2} if len(written(column[~np.isfinite(found)][:50])) else set()
    return other.union(np.where(np.isin(distinct, (-1, 0, 1)), distinct, 2))


def content(column: pd.Series) -> str | None:
    """What a sample shows a column to hold: `date`, `epoch` or `small` numbers."""
    sample = column[:: len(column) // 200 + 1]
    texts = written(sample)
    if np.mean([bool(_DATE.fullmatch(text)) for text in texts] or 0) > 0.9:
        return "date" if 2 * len(texts) > len(sample) else None
    found = numbers(texts).astype(float)
    if not len(texts) or np.isfinite(found).mean() < 0.5 or not found.any():
        return None
    years = epoch_dates(found).astype("datetime64[Y]").astype(int) + 1970
    compact = texts.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")
    if np.mean(compact | ((years >= 1990) & (years < 2040))) > 0.9:
        return "epoch"
    return "small" if np.nanmedian(found) < 1e4 else None


def epoch_dates(values: np.ndarray) -> np.ndarray:
    """Dates from epoch numbers, each in the unit that its size implies, else NaT."""
    nanoseconds = np.full(len(values), np.iinfo(np.int64).min)
    for per_second in (1, 10**3, 10**6, 10**9):
        seconds = values / per_second
        fits = (seconds >= EARLIEST_EPOCH) & (seconds < 9e9)
        nanoseconds[fits] = values[fits] * (10**9 // per_second)
    return nanoseconds.view("datetime64[ns]")
