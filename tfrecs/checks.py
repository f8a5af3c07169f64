"""Argument checks that several layers share."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any

MAX_ROWS = 2**31 - 1  # Rows are numbered with int32.


def positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer, but it is {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, but it is {value!r}.")


def fraction(name: str, value: float, *, zero: bool = False) -> float:
    if not (0 < value < 1 or (zero and value == 0)):
        raise ValueError(f"{name} must be between 0 and 1, but it is {value!r}.")
    return value


def widths(name: str, values: Any) -> list[int]:
    """One layer width or several, as a list."""
    listed = list(values) if isinstance(values, Collection) else [values]
    return [positive_int(name, value) for value in listed or [values]]
