"""Tells a table's header from its title and from its first data row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

SAMPLE_ROWS = 200
Rows = list[list[str]]
_MOST_TITLE_ROWS = 30
_is_numeric = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*").fullmatch


def usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells above one, and the share of rows that have it."""
    widths = [len(row) for row in rows if any(map(str.strip, row))]
    common = Counter(width for width in reversed(widths) if width > 1).most_common(1)
    return (common[0][0], common[0][1] / len(widths)) if common else (1, 0.0)


def _first_is_header(first: list[str], rest: Rows) -> bool:
    columns = list(zip(first, zip(*rest, strict=False), strict=False))
    if any(map(_is_numeric, first)):
        return False
    if any(top and all(_is_numeric(c) for c in below if c) for top, below in columns):
        return True
    if any(top in below or re.search(r"\d", top) for top, below in columns):
        return False
    raise ValueError(
        f"The first row, {first}, may be a header or data. Pass header=False, or name "
        "its columns (such as user= and item=)."
    )


class HeaderFinder(NamedTuple):
    """`is_name` knows the usual column names; `header` is the caller's word, if any."""

    is_name: Callable[[str], Any]
    header: bool | None

    def name_counts(self, rows: Rows) -> list[int]:
        """The number of usual names in each of the first rows."""
        possible = (
            r * (self.header is not False) for r in rows[: 2 * _MOST_TITLE_ROWS]
        )
        return [
            0 if any(map(_is_numeric, row)) else sum(bool(self.is_name(c)) for c in row)
            for row in possible
        ]

    def find(self, rows: Rows) -> tuple[int, list[str]]:
        """The index of the first data row, and the column names if there are any."""
        rows = [[cell.strip() for cell in row] for row in rows]
        width, _ = usual_width(rows)
        filled = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 1]
        if not filled:
            raise ValueError("The table is empty: no row has two cells.")
        # One usual name may be an id such as "book", so it counts only on top.
        for at, count in enumerate(self.name_counts(rows)):
            if count > 1 or (count and at == filled[0] and len(rows[at]) == width):
                return at + 1, rows[at]
        first, *rest = [at for at in filled if len(rows[at]) == width] or filled
        if self.header or (
            self.header is None
            and _first_is_header(rows[first], [rows[r] for r in rest])
        ):
            return first + 1, rows[first]
        # A short or incomplete first row is data too, and is reported like any other.
        started = [at for at in range(first) if any(map(_is_numeric, rows[at][:1]))]
        return min(started, default=first), []
