"""Delimited text, parsed by Arrow a block at a time."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrecs.io.header import SAMPLE_ROWS, HeaderFinder, Rows, usual_width

SEPARATORS = ("::", "\t", ";", ",", "|", " ")
_SAMPLE_CHARACTERS = 1 << 17  # Also the longest field that `csv` accepts.
_STAND_IN = "\x1f"  # For separators of several bytes.
# What a quoted field holds: all of it, and up to the end of a line.
_QUOTED, _IN_LINE = r'[^"]*(?:""[^"]*)*', r'[^"\r\n]*(?:""[^"\r\n]*)*'
# The group is a quoted field, which keeps its spaces.
_SPARE_SPACES = re.compile(rf'(?m)("(?<![^ \r\n]"){_QUOTED}")|^ +| +(?=\r?$)|(?<= ) +')
# A comma in prose, or a lone bar, is more often part of an id.
_FIRST_SEPARATOR = re.compile(r"::|[\t;]|,(?! )|\|(?=.*\|)|$")


def _delimiter(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else _STAND_IN


def _standard(text: str, separator: str) -> str:
    """The text with a one-byte delimiter, and its quotes written as in RFC 4180."""
    delimiter = _delimiter(separator)
    text = text.replace(separator, delimiter) if delimiter != separator else text
    if '"' in text and re.search(rf'\\"[^"\r\n{re.escape(delimiter)}]', text):
        text = text.replace('\\"', '""')
    if '"' in text and delimiter + ' "' in text:
        text = re.sub(rf'{re.escape(delimiter)} +(?="[^"])', lambda _: delimiter, text)
    return _SPARE_SPACES.sub(r"\1", text) if separator == " " else text


def _first_rows(text: str, separator: str, count: int) -> tuple[Rows, int]:
    """The rows, and the number of characters that they take."""
    lines = io.StringIO(text[:_SAMPLE_CHARACTERS], newline="")
    rows = list(islice(csv.reader(lines, delimiter=_delimiter(separator)), count))
    return rows, lines.tell()


def _find_separator(text: str, finder: HeaderFinder) -> str:
    """Of those that split most rows alike, the one that splits the header into usual
    names, or else the first on a line: a later one is inside a field."""
    text = text[:_SAMPLE_CHARACTERS]
    splits = {s: _first_rows(_standard(text, s), s, SAMPLE_ROWS)[0] for s in SEPARATORS}
    shares = {separator: usual_width(rows)[1] for separator, rows in splits.items()}
    if not any(shares.values()):
        raise ValueError(
            "It has a single column under every usual separator, but a table needs "
            "two. If it uses another separator, pass it as sep=."
        )
    firsts = [_FIRST_SEPARATOR.findall(s)[0] for s in text.splitlines()[:SAMPLE_ROWS]]
    return max(
        (s for s, share in shares.items() if share >= 0.6 * max(shares.values())),
        key=lambda s: (max(1, *finder.name_counts(splits[s])), firsts.count(s)),
    )


def _row_pattern(rows: Rows, width: int, delimiter: str) -> str:
    """Matches a line that is a whole row: as wide, with a code where these have one."""
    cells, other = [], rf"[^{re.escape(delimiter)}\r\n"
    for at in range(width):
        sample = (row[at] for row in rows if len(row) == width)
        coded = delimiter != "\t" and all(re.fullmatch(r"\S*\d\S*", c) for c in sample)
        # A quote in the first cell may close a field from the line before.
        rest = other + '"' * (at == 0)
        plain = rf'{other}" \d]*\d{rest} ]*' if coded else f'(?:{other}"]{rest}]*)?'
        cells.append(f'(?:"{_QUOTED}"|{plain})')
    return re.escape(delimiter).join(cells) + r"(?:[\r\n]|$)"


def _without_stray_quotes(block: str, delimiter: str, row: str) -> str:
    """A quote that is never closed, or that would swallow whole rows, becomes text."""
    ends = rf"{re.escape(delimiter)}\r\n"
    # Arrow's engine is the faster, so it looks first for either kind.
    stray = rf'(^|[{ends}])"{_IN_LINE}($|[\r\n]+({row}|{_QUOTED}("[^"{ends}]|$)))'
    if not pc.match_substring_regex(block, stray).as_py():
        return block
    closed = f'(?>{_QUOTED})"(?![^{ends}])'
    fine = rf'(?>{_IN_LINE})"|(?![^\r\n]*+[\r\n]++{row}){closed}'

    def mended(match: re.Match[str]) -> str:
        if match[1] and delimiter != "\t":  # No field holds tabs, but some hold commas.
            raise ValueError(
                f"The quote in {match[0][:40]!r} closes on a later line, and what it "
                "holds looks like rows. Remove the quote, or the line break after it."
            )
        escaped = match[0].replace('"', '""')
        return match[0] if match[2] is None else f'"{escaped}"'

    field = rf'"(?<![^{ends}]")(?:{fine}|(?=({closed})?)([^{ends}]*))'
    return re.sub(field, mended, block)


def _parse(block: str, separator: str, width: int, row: str) -> pa.Table:
    delimiter, keys, short = _delimiter(separator), list(map(str, range(width))), []
    schema = pa.schema(dict.fromkeys(keys, pa.string()))

    def on_odd(odd: Any) -> str:
        cells = [cell for cell in odd.text.split(delimiter) if cell.strip(' \t"')]
        short.extend(cells)
        return "skip" if len(cells) <= 1 else "error"

    mended = _without_stray_quotes(block, delimiter, row) if '"' in block else block
    content = mended.encode() + b"\n" * (not mended.endswith("\n"))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                column_names=keys, block_size=len(content) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=on_odd),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=schema),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{error}. Correct that row, quoting any field that holds the separator, "
            "or pass the right sep=."
        ) from None
    if '"' in block and delimiter != separator:  # Within quotes it was text.
        table = pa.table(
            [pc.replace_substring(c, delimiter, separator) for c in table], keys
        )
    # A line with one cell stays as a row of nulls, so that it is counted.
    nulls = pa.table([pa.nulls(len(short), pa.string())] * width, keys)
    return pa.concat_tables([table, nulls])


def tables(
    blocks: Iterator[str], separator: str | None, finder: HeaderFinder
) -> Iterator[tuple[pa.Table, list[str]]]:
    """Text columns for each block of whole lines, with their names if they have any."""
    block = next(blocks, "")
    if not block.strip():
        raise ValueError("The file is empty.")
    separator = separator or _find_separator(block, finder)
    block, delimiter = _standard(block, separator), _delimiter(separator)
    rows, _ = _first_rows(block, separator, SAMPLE_ROWS)
    start, names = finder.find(rows)
    names = [name.replace(delimiter, separator) for name in names]
    width = max(usual_width(rows[start:])[0], len(names), 2)
    block = block[_first_rows(block, separator, start)[1] :]
    row = _row_pattern(rows[start:], width, delimiter)
    with ThreadPoolExecutor(2) as pool:  # Arrow works outside the interpreter's lock.
        parsing = []
        for more in chain((_standard(b, separator) for b in blocks), [""]):
            # A block may end inside a quoted field, so it runs on up to a whole row.
            whole = re.search(rf"(?<![^\r\n]){row}", more[:_SAMPLE_CHARACTERS])
            cut = (
                whole.start() if whole else len(more) * (len(more) < _SAMPLE_CHARACTERS)
            )
            parsing.append(
                pool.submit(_parse, block + more[:cut], separator, width, row)
            )
            block = more[cut:]
            while len(parsing) > 2 * bool(more):
                yield parsing.pop(0).result(), names
