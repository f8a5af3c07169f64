"""Turns the time, rating, label, quantity and weight into arrays, or names a bad value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrecs.io import values
from tfrecs.io.roles import event_name
from tfrecs.io.values import EARLIEST_EPOCH, epoch_dates, numbers

_DAY_AND_MONTH = r"^(\d{1,2})[/.-] ?(\d{1,2})[/.-] ?(\d{4}|\d{2})\b,?"
_ABOVE_12 = r"(?:1[3-9]|[2-9]\d)"
_HAS_YEAR = r"\d{4}|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2}(?:\s|$)"


class BadValue(ValueError):
    """Its arguments are the cause, the label of the row, and the remedy."""

    def __str__(self) -> str:
        return "{}, in data row {}. {}".format(*self.args)


def _refuse(column: pd.Series, bad: Any, role: str, problem: str) -> None:
    bad = np.asarray(bad)
    if bad.any():
        first = int(bad.argmax())
        raise BadValue(
            f"{bad.sum():,} row(s) of the {role} column {column.name!r} {problem}; the "
            f"first is {str(column.iloc[first])!r}",
            column.index[first],
            f"Correct them, or pass {role}= another column, or {role}=False to go without.",
        )


def ratings(column: pd.Series) -> np.ndarray:
    """Numbers; an empty rating is NaN."""
    found = numbers(column)
    unread = values.written(column[~np.isfinite(found)])
    _refuse(unread, np.ones(len(unread), bool), "rating", "are not plain numbers")
    return found


def labels(column: pd.Series) -> np.ndarray:
    """Ones for the positives, and zeros for the rows marked 0 or −1."""
    found = values.verdicts(column)
    _refuse(column, ~np.isin(found, (-1, 0, 1)), "label", "are neither 0 nor 1")
    return (found == 1).astype(np.int8)


def weights(column: pd.Series, by_event: Mapping[str, float] | None) -> np.ndarray:
    """Numbers from 0 up, as they are written or as `by_event` gives them."""
    if by_event is None:
        found = numbers(column).astype(float)
        _refuse(column, ~(found >= 0) | np.isinf(found), "weight", "are not 0 or more")
        return found
    found = values.on_distinct(
        column, lambda texts: texts.map(event_name).map(by_event).astype(float)
    )
    unlisted = f"are not among {list(by_event)} (a type that weighs 0 is dropped)"
    _refuse(column, np.isnan(found), "weight", unlisted)
    return found


def returns(quantities: pd.Series) -> np.ndarray:
    """Marks the quantities below zero, which accounts also write as (2) and 2-."""
    minus = r"[-−(]\D*[0.,]*[1-9].*|.*[1-9][\d.,]*-"
    return numbers(quantities, lambda t: -t.str.fullmatch(minus).astype(int)) < 0


def decimal_mark(texts: pd.Series) -> str:
    """The mark that these amounts end with, as in 1,5 or 1,000.50; else nothing."""
    commas, points = (
        texts.str.contains(rf"{mark}(?:\d{{1,2}}|\d{{4,}})\D*$|^\D*0{mark}").sum()
        for mark in (",", r"\.")
    )
    return "," if commas > points else "." * bool(points)


def amounts(texts: pd.Series, decimal: str) -> np.ndarray:
    """Numbers with any currency sign or grouping; NaN for what is none."""
    plain = texts.str.replace(rf"[^\d\-+eE{decimal or '.'}]", "", regex=True)
    found = pd.to_numeric(plain.str.replace(",", "."), errors="coerce").astype(float)
    return np.where(np.isfinite(found), found, np.nan)


def date_order(texts: pd.Series) -> str:
    """`day` or `month`, where a date shows which comes first, and otherwise nothing."""
    short = texts[texts.str.match(_DAY_AND_MONTH)]
    if short.str.match(_ABOVE_12).any():
        return "day"
    return "month" if short.str.match(rf"\d+\D+{_ABOVE_12}").any() else ""


def infer_dayfirst(column: pd.Series) -> bool | None:
    """Return whether a time column's dates start with the day, if they show it."""
    if not values.written(column[:20]).str.match(_DAY_AND_MONTH).any():
        return None
    order = date_order(values.written(column.drop_duplicates()))
    return {"day": True, "month": False}.get(order)


def dates(column: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """UTC `datetime64[ns]`, with NaT for what is no date."""
    return values.on_distinct(column, lambda texts: _text_dates(texts, dayfirst))


def _day_comes_first(texts: pd.Series) -> bool:
    days = texts[texts.str.match(_ABOVE_12)]
    months = texts[texts.str.match(rf"\d+\D+{_ABOVE_12}")]
    if len(days) and len(months):
        raise ValueError(
            f"The dates mix day-first ({days.iloc[0]!r}) and month-first "
            f"({months.iloc[0]!r}) spellings. Write them as YYYY-MM-DD."
        )
    if not len(days) and not len(months):
        parts = texts.str.extract(_DAY_AND_MONTH).astype(int)
        if len(unclear := texts[parts[0] != parts[1]]):
            raise ValueError(
                f"The date {unclear.iloc[0]!r} is ambiguous: the day or the month may "
                "come first. Pass dayfirst=True or dayfirst=False."
            )
    return bool(len(days))


def _text_dates(texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    def parse(some: pd.Series, style: str) -> pd.Series:
        parsed = pd.to_datetime(some, format=style, utc=True, errors="coerce")
        return parsed.dt.tz_localize(None).astype("datetime64[ns]")

    if (short := texts.str.match(_DAY_AND_MONTH)).any():
        dayfirst = _day_comes_first(texts[short]) if dayfirst is None else dayfirst
        order = r"\3-\2-\1" if dayfirst else r"\3-\1-\2"
        iso = texts[short].str.replace(_DAY_AND_MONTH, order, regex=True)
        iso = iso.mask(iso.str.match(r"(69|[7-9]\d)-"), "19" + iso)
        iso = iso.mask(iso.str.match(r"\d\d-"), "20" + iso)
        # The lenient parser below would read a 13th month as a day.
        texts = texts.mask(short, iso.mask(iso.str.match(rf"\d+-{_ABOVE_12}"), ""))
    found = parse(texts.where(texts.str.match(r"\d{4}-"), ""), "ISO8601")
    rest = texts[found.isna()]
    epochs = values.text_numbers(rest).astype(float)
    found[rest.index] = epoch_dates(epochs.to_numpy())
    # Without a year the parser would fill in today's.
    spelt = rest[epochs.isna() & rest.str.contains(_HAS_YEAR)]
    found[spelt.index] = parse(spelt, "mixed")
    return found


def _check_epoch_range(column: pd.Series, numbers: np.ndarray) -> None:
    """Refuse a sentinel such as 9999999999 among epoch times, which end in 2255."""
    maximum = numbers.max(keepdims=True)
    if maximum[0] < EARLIEST_EPOCH or not np.isnat(epoch_dates(maximum)[0]):
        return
    median = np.median(numbers, keepdims=True)
    if not np.isnat(epoch_dates(median)[0]):
        is_invalid = np.isnat(epoch_dates(numbers)) & (numbers > median)
        _refuse(column, is_invalid, "time", "are too large for epoch times")


def times(column: pd.Series, dayfirst: bool | None = None) -> np.ndarray:
    """Numbers stay numbers, at full precision; dates become UTC `datetime64[ns]`."""
    found: Any
    if pd.api.types.is_datetime64_any_dtype(column):
        found = pd.to_datetime(column, utc=True).to_numpy("datetime64[ns]", copy=True)
    elif pd.api.types.is_timedelta64_dtype(column):
        found = column.dt.total_seconds().to_numpy()
    elif (
        pd.api.types.is_numeric_dtype(column) or np.isfinite(numbers(column[:9])).all()
    ):
        found = numbers(column)
        if not np.isfinite(found).all():
            found = None
        elif found.max() > 100 * found.min() >= 100 * EARLIEST_EPOCH:
            found = epoch_dates(found)  # Seconds and milliseconds in one column.
        else:
            _check_epoch_range(column, found)
    else:
        found = values.cast(column, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
    if found is None:
        found = dates(column, dayfirst)
        if np.isnat(found).all():  # Perhaps small numbers, with a gap to point at.
            found = np.where(np.isfinite(numbers(column)), 0, np.nan)
    _refuse(column, pd.isna(found), "time", "are empty or not times")
    return found


def convert_to_dates(columns: list[np.ndarray]) -> list[np.ndarray] | None:
    """Return time columns as `datetime64[ns]`, or None if a number is no epoch time."""
    dates = [t if t.dtype.kind == "M" else epoch_dates(t) for t in columns]
    return None if any(np.isnat(times).any() for times in dates) else dates


def on_one_clock(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Time columns from several sources, made comparable with each other."""

    def unit(moments: np.ndarray) -> int | str:
        if moments.dtype.kind == "M":
            return "date"
        return int(
            np.searchsorted([EARLIEST_EPOCH, 9e9, 9e12, 9e15], np.median(moments))
        )

    units = {unit(moments) for moments in columns}
    if len(units) == 1 or units == {0, 1}:
        return columns
    dated = convert_to_dates(columns)
    if dated is None:
        raise ValueError(
            "Some times are dates and others are numbers that are not epoch times, so "
            "they cannot be put in order. Give all of them in one form."
        )
    return dated
