"""A table from any source, as DataFrames of bounded size."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, starmap
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import scipy.sparse
from pandas.io.common import get_handle, infer_compression

from tfrecs import memory
from tfrecs.io import text, workbooks
from tfrecs.io.files import File, find_files, naming
from tfrecs.io.header import HeaderFinder
from tfrecs.io.roles import recogniser

BLOCK = 1 << 23  # Characters of text, or bytes of Parquet, that are held at once.


def _frame(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Keeps integers beside nulls from becoming floats, and text from being copied."""

    def exact(kind: pa.DataType) -> pd.ArrowDtype | None:
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        plain = pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())
        return pd.ArrowDtype(kind) if plain or pa.types.is_nested(kind) else None

    return table.to_pandas(types_mapper=exact, ignore_metadata=True)


def in_memory(source: Any) -> pd.DataFrame | None:
    """A pandas, polars or Arrow table, or a users × items matrix, as a DataFrame."""
    if scipy.sparse.issparse(source):
        cells = scipy.sparse.coo_array(source)
        rows = pd.DataFrame(dict(user=cells.row, item=cells.col, rating=cells.data))
        rows = rows.assign(label=cells.data > 0) if (cells.data < 0).any() else rows
        return rows[cells.data != 0]
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return _frame(
            source.to_arrow() if hasattr(source, "to_arrow") else pa.table(source)
        )
    return None


def _blocks(content: IO[bytes], name: str, encoding: str) -> Generator[str]:
    """The text in stretches of whole lines, less its byte order marks."""
    packed = infer_compression(name, "infer")
    with get_handle(content, "r", encoding=encoding, compression=packed) as opened:
        while block := opened.handle.read(BLOCK):
            if len(rest := opened.handle.readline(BLOCK)) == BLOCK:
                raise ValueError(
                    f"A line is longer than the limit, {BLOCK:,} characters."
                )
            yield (block + rest).replace("\ufeff", "")


def _packed(cells: list[Any]) -> pd.Series:
    """Arrow's compact form, where it keeps each value as it is."""
    column = pd.Series(cells, dtype=object)
    kind = {"string": pa.string(), "integer": pa.int64()}.get(
        pd.api.types.infer_dtype(column)
    )
    with suppress(OverflowError, UnicodeError):
        return column if kind is None else column.astype(pd.ArrowDtype(kind))
    return column


def _json_frames(blocks: Iterator[str]) -> Iterator[pd.DataFrame]:
    done = 0
    for block in blocks:
        lines = block.split("\n")
        try:
            records = json.loads(f"[{','.join(filter(str.strip, lines))}]")
        except json.JSONDecodeError as error:
            raise ValueError(
                f"It is not JSON Lines after line {done}, near "
                f"{error.doc[max(error.pos - 30, 1) : error.pos + 30]!r}. Write one "
                "JSON object on each line."
            ) from None
        if set(map(type, records)) - {dict}:
            raise ValueError("A line is not a JSON object. JSON Lines has one on each.")
        done += len(lines) - 1
        keys = dict.fromkeys(chain.from_iterable(records))
        columns = {key: _packed([r.get(key) for r in records]) for key in keys}
        yield pd.DataFrame(columns)


def _without_layout(table: pa.Table, names: list[str]) -> pd.DataFrame:
    """The named columns, less empty rows and repeats of the header."""
    titles, first = [*names, *[""] * table.num_columns], table.column(0)
    layout = np.array(pc.less(first, "!").fill_null(False))  # Empty, or a space first.
    if titles[0]:
        layout |= np.array(pc.starts_with(first, titles[0]).fill_null(False))
    for column, title in zip(table.columns, titles, strict=False):
        if layout.any():
            cells = pc.utf8_trim_whitespace(column.filter(layout))
            layout[layout] = pc.is_in(cells, pa.array(["", title]))
    frame = _frame(table.filter(~layout) if layout.any() else table)
    frame.columns = titles[: frame.shape[1]] if names else range(frame.shape[1])
    return frame


def frames(
    file: File,
    finder: HeaderFinder,
    sep: str | None = None,
    encoding: str = "utf-8",
    sheet: str | int | None = None,
) -> Iterator[pd.DataFrame]:
    """The file's rows, piece by piece. Without a header, columns are numbered from 0."""
    with (
        file.path.open("rb") as content,
        closing(_blocks(content, file.path.name, encoding)) as blocks,
    ):
        if file.format == "parquet":
            shard = pyarrow.parquet.ParquetFile(content, buffer_size=1 << 20)
            groups = [shard.metadata.row_group(g) for g in range(shard.num_row_groups)]
            width = max([0, *(g.total_byte_size // (g.num_rows + 1) for g in groups)])
            pieces: Any = map(_frame, shard.iter_batches(BLOCK // (width + 8) + 1))
        elif file.format == "json":
            pieces = _json_frames(blocks)
        elif file.format == "workbook":
            pieces = starmap(_without_layout, workbooks.tables(content, sheet, finder))
        else:
            pieces = starmap(_without_layout, text.tables(blocks, sep, finder))
        for frame in filter(len, pieces):
            added = {k: v for k, v in file.partition.items() if k not in frame}
            yield frame.assign(**added)


def whole(
    source: Any, names: Iterable[object], *, header: bool | None = None, **options: Any
) -> tuple[pd.DataFrame, bool]:
    """A small table in one piece, and whether it is `typed`. `names` mark its header."""
    if (frame := in_memory(source)) is not None:
        return frame, True
    files, pieces, size = find_files(source), [], 0
    finder = HeaderFinder(recogniser(names), header)
    for file in files:
        with naming(file.path):
            for frame in frames(file, finder, **options):
                size += frame.memory_usage(deep=True).sum()
                memory.require(str(file.path), 8 * size, "Pass a smaller table.")
                pieces.append(frame)
    if not pieces:
        raise ValueError(f"{source}: The table is empty: it has no rows.")
    return pd.concat(pieces, ignore_index=True), all(file.typed for file in files)
