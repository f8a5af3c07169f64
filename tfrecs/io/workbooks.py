"""Excel and OpenDocument workbooks, as text."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineWorkbook

from tfrecs import memory
from tfrecs.io.header import SAMPLE_ROWS, HeaderFinder

_CELL_BYTES, _ROWS_AT_ONCE = 32, 1 << 14
_REMEDY = "Save the table as CSV or Parquet, which are read in pieces."
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*>')
_SKIPPED_CELLS = re.compile(rb'columns-repeated="(\d+)"[^>]*/><[^>]*value-type')


def _extent(xml: bytes) -> tuple[int, int]:
    """The rows and columns up to a sheet's farthest value; for OpenDocument, roughly."""
    if filled := xml[: xml.rfind(b":value-type") + 1]:
        rows = map(int, re.findall(rb'rows-repeated="(\d+)"', filled))
        gap = max(map(int, _SKIPPED_CELLS.findall(filled)), default=0)
        return sum(rows) + filled.count(b"<table:table-row"), gap + 8
    last_rows = {cell[1]: cell[2] for cell in _FILLED_CELL.finditer(xml)} or {b"": 0}
    columns = (
        sum((c - 64) * 26**at for at, c in enumerate(n[::-1])) for n in last_rows
    )
    return max(map(int, last_rows.values())), max(columns)


def _require_room(content: IO[bytes]) -> None:
    """Calamine fills in every cell up to the farthest one, so that is sized first."""
    if not zipfile.is_zipfile(content):  # The old format holds 2²⁴ cells a sheet.
        return memory.require("An .xls workbook", _CELL_BYTES << 24, _REMEDY)
    archive = zipfile.ZipFile(content)
    parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
    memory.require("The workbook", 3 * sum(part.file_size for part in parts), _REMEDY)
    for xml in (x for p in parts for x in archive.read(p).split(b"<table:table ")):
        rows, columns = _extent(xml)
        if rows * columns > max(len(xml), 1 << 22):
            raise ValueError(
                f"A sheet reaches row {rows:,} and column {columns:,}, but is nearly "
                "empty. Delete the stray cell (Ctrl+End goes there), or save it as CSV."
            )
        memory.require("The workbook", rows * columns * _CELL_BYTES, _REMEDY)


def _text(cell: Any) -> str:
    # Excel keeps 15 digits. A longer number is written so that it shows as rounded.
    return f"{cell:.15g}".replace("e+", "E+") if isinstance(cell, float) else str(cell)


def tables(
    content: IO[bytes], sheet: str | int | None, finder: HeaderFinder
) -> Iterator[tuple[pa.Table, list[str]]]:
    """Text columns for each stretch of rows, with their names if they have any."""
    _require_room(content)
    content.seek(0)
    book = CalamineWorkbook.from_filelike(content)
    asked = [n for at, n in enumerate(book.sheet_names) if sheet in (None, n, at)]
    with warnings.catch_warnings(action="ignore"):  # About merged cells, unused here.
        sheets = list(map(book.get_sheet_by_name, asked))
    found = [each for each in sheets if min(each.height, each.width) > 1]
    if len(found) != 1:
        raise ValueError(
            f"{len(found)} of the sheets {book.sheet_names} hold a table. Choose one "
            "that does with sheet=."
        )
    rows = (list(map(_text, r)) for r in found[0].iter_rows() if r.count("") < len(r))
    some = list(islice(rows, _ROWS_AT_ONCE))
    used = [at for at, column in enumerate(zip(*some, strict=True)) if any(column)]
    start, names = finder.find([[row[at] for at in used] for row in some[:SAMPLE_ROWS]])
    some = some[start:]
    while some:
        columns = {str(at): pa.array([r[at] for r in some], pa.string()) for at in used}
        yield pa.table(columns), names
        some = list(islice(rows, _ROWS_AT_ONCE))
