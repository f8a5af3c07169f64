"""`read`: from files as people save them to `Interactions`."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from tfrecs import checks, memory
from tfrecs.data.columns import SOURCE, Numbered, Spelling
from tfrecs.data.event_matching import count_earlier_copies, hash_rows
from tfrecs.data.ids import Ids
from tfrecs.data.interactions import Interactions
from tfrecs.data.parsing import BadValue
from tfrecs.data.read_options import ReadOptions
from tfrecs.io import roles, tables
from tfrecs.io.files import File, find_files, naming
from tfrecs.io.header import HeaderFinder
from tfrecs.io.roles import Column, Weight

_MEMORY_PER_ROW = 100  # Bytes at the peak, when the rows are grouped by user.
_REMEDY = "Pass fewer rows, such as the most recent ones."
_PRODUCT_CODE = r"'(B0[0-9A-Z]{8}|\d{8,9}[\dX])'"  # An ASIN or an ISBN, as text.
Piece = tuple[File, pd.DataFrame]


def read(
    path: Any,
    user: Column = None,
    item: Column = None,
    time: Column = None,
    rating: Column = None,
    label: Column = None,
    *,
    quantity: Column = None,
    weight: Weight = None,
    sep: str | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    sheet: str | int | None = None,
    dayfirst: bool | None = None,
    min_rating: float | None = None,
    min_interactions: int | None = None,
    verbose: bool = True,
) -> Interactions:
    """Reads delimited text (compressed or not), Parquet, Excel or JSON Lines.

    Args:
        path: A file, a folder or a list of them, or a table that `Interactions` takes.
        user, item, time, rating, label: A column's name or position. None looks for
            it by name or content, and False goes without the column.
        quantity: The same. Rows with a quantity below 0 are returns, and are dropped.
        weight: How much each row means: a column of numbers, a dict such as
            `{"view": 1, "purchase": 5}`, or `(column, dict)`.
        sep: The separator, if it is not found by itself.
        encoding: The encoding of text files.
        header: Whether the table has a header, if that is not found by itself.
        sheet: The sheet of a workbook that has several tables.
        dayfirst: Whether 01/02/2024 starts with the day, if no other date shows it.
        min_rating, min_interactions: See `Interactions.filter`.
        verbose: Whether to say, on standard error, which column became what and which
            rows were dropped.

    Example:
        >>> data = tfrecs.read("orders.csv", item="StockCode")
    """
    if (frame := tables.in_memory(path)) is not None:
        columns = user, item, time, rating, label
        data = Interactions(
            frame, *columns, quantity=quantity, weight=weight, dayfirst=dayfirst
        )
    else:
        weight_column, event_weights = roles.split_weight(weight)
        options = ReadOptions(
            user=user,
            item=item,
            time=time,
            rating=rating,
            label=label,
            quantity=quantity,
            weight=weight_column,
            event_weights=event_weights,
            sep=sep,
            encoding=encoding,
            header=header,
            sheet=sheet,
            dayfirst=dayfirst,
        )
        data = read_files(path, options)
        data._warn_of_dropped_rows()
    data = data.filter(min_rating=min_rating, min_interactions=min_interactions)
    if verbose:
        print(f"Read {data.describe()}", file=sys.stderr)
    warn_if_sparse(data)
    return data


def read_files(
    path: Any,
    options: ReadOptions,
    recorded: ReadOptions | None = None,
    *,
    is_feed: bool = False,
    may_overlap: bool = False,
) -> Interactions:
    """Read a log from files, without applying `min_rating` or `min_interactions`.

    Args:
        path: A file, a directory or a list of them.
        options: How to read them.
        recorded: Earlier options, whose columns are preferred to inferred ones.
        is_feed: Whether the rows join those that `recorded` describes. A column that
            conflicts with a recorded one is then an error.
        may_overlap: Whether to drop the rows that an earlier file has too.
    """
    files = find_files(path)
    recorded = recorded or ReadOptions()
    tracks_source = may_overlap and len(files) > 1
    pieces = _generate_pieces(files, options, recorded, is_feed, tracks_source)
    spelling = Spelling(options.dayfirst, options.event_weights)
    parts = [_parsed(*group, spelling) for group in _groups(files, pieces)]
    with naming(", ".join(str(file.path) for file in files[:3])):
        if not parts:
            raise ValueError("The table is empty: it has no rows.")
        data = _joined(parts, all(file.typed for file in files))
        data._require_rows()
        if tracks_source:
            data = _drop_overlap(data, is_feed)
        options = options.inherit_columns(recorded, _get_header(data))
        _check_guesses(data, options.get_columns())
    options = replace(
        options, event_weights=None, min_rating=None, min_interactions=None
    )
    data.read_options = replace(options, **data.read_options.to_dict())
    return data


def _get_header(data: Interactions) -> pd.DataFrame:
    return pd.DataFrame(columns=list(data.roles.values()))


def _generate_pieces(
    files: list[File],
    options: ReadOptions,
    recorded: ReadOptions,
    is_feed: bool,
    tracks_source: bool,
) -> Iterator[tuple[list[str], Piece]]:
    """Yield the roles that a piece of a file has, and their columns."""
    names = [*options.get_columns().values(), options.weight]
    names += [*recorded.get_columns().values(), recorded.weight]
    finder = HeaderFinder(roles.recogniser(names), options.header)
    file_format = options.sep, options.encoding or "utf-8", options.sheet
    signs: dict[Hashable, set[float]] = {}
    for file_index, file in enumerate(files):
        with naming(file.path):
            header = None
            row_count = 0
            for frame in tables.frames(file, finder, *file_format):
                if list(frame.columns) != header:
                    header = list(frame.columns)
                    if is_feed:
                        options.check_columns(recorded, frame)
                    resolved = options.inherit_columns(recorded, frame)
                    indices = roles.find_roles(frame, resolved.get_columns())
                    indices |= roles.find_weight(
                        frame, resolved.weight, resolved.event_weights, indices
                    )
                roles.check_verdicts(frame, indices, resolved.get_columns(), signs)
                frame = frame.iloc[:, list(indices.values())]
                frame.index = pd.RangeIndex(row_count + 1, row_count + len(frame) + 1)
                row_count += len(frame)
                if tracks_source:
                    frame = frame.assign(_source=np.int32(file_index))
                    yield [*indices, SOURCE], (file, frame)
                else:
                    yield list(indices), (file, frame)


def _drop_overlap(data: Interactions, is_feed: bool) -> Interactions:
    """Keep as many copies of a row as the file with the most of them has."""
    sources = data._extras.pop(SOURCE)
    del data.roles[SOURCE]
    # In a whole log without times, a pair in two files is more likely a repeat.
    if "time" not in data.columns and not is_feed:
        return data
    keys = hash_rows([data._users, data._items, *data._extras.values()])
    if pd.Index(keys).is_unique:
        return data
    copy_numbers = count_earlier_copies(hash_rows([keys, sources]))
    is_overlap = pd.Index(hash_rows([keys, copy_numbers])).duplicated()
    return data._take(~is_overlap, "also in an earlier file")


def _require_room(rows: int, more_bytes: float) -> None:
    if rows > checks.MAX_ROWS:
        raise ValueError(
            f"{rows:,} rows exceed the limit, {checks.MAX_ROWS:,}. {_REMEDY}"
        )
    memory.require(f"Reading {rows:,} rows", more_bytes, _REMEDY)


def _groups(
    files: list[File], pieces: Iterator[tuple[list[str], Piece]]
) -> Iterator[tuple[list[str], list[Piece]]]:
    """Pieces of one layout, as many as can be parsed together within the memory."""
    rows = 0
    for file in (file for file in files if file.format == "parquet"):
        with naming(file.path), file.path.open("rb") as content:
            rows += pyarrow.parquet.read_metadata(content).num_rows
    _require_room(rows, rows * _MEMORY_PER_ROW)
    most, rows, size = min(memory.free() // 16, 1 << 29), 0, 0
    layout: Any = None
    group: list[Piece] = []
    for found, (file, frame) in pieces:
        own = found, file.typed, list(frame.dtypes.items())
        if group and (own != layout or size > most):
            yield layout[0], group
            group, size = [], 0
        layout, rows = own, rows + len(frame)
        size += frame.memory_usage(deep=True).sum()
        group.append((file, frame))
        # The rows so far already take about a quarter of their peak.
        _require_room(rows, 0.75 * _MEMORY_PER_ROW * rows + size + 16 * tables.BLOCK)
    if group:
        yield layout[0], group


def _parsed(found: list[str], group: list[Piece], spelling: Spelling) -> Interactions:
    data, file = Interactions.__new__(Interactions), group[0][0]
    try:
        frame = pd.concat([frame for _, frame in group], ignore_index=True)
        data._parse(frame, found, spelling._replace(typed=file.typed))
    except ValueError as error:
        if isinstance(error, BadValue):  # Name its own file and its row there.
            cause, row, remedy = error.args
            for file, frame in group:  # noqa: B007
                if (row := row - len(frame)) < 0:
                    break
            error = BadValue(cause, frame.index[row], remedy)
        raise ValueError(f"{file.path}: {error}") from None
    return data


def _joined(parts: list[Interactions], typed: bool) -> Interactions:
    """With a text file among them, a column's ids are all integers or all text."""
    if len(parts) == 1:
        return parts[0]
    data = Interactions.concat(parts)
    if typed:
        return data

    def as_read(rows: np.ndarray, ids: Ids) -> Numbered:
        places, ids = Ids.factorize(ids.texts, typed=False)
        return places[rows], ids

    users, items = (
        as_read(data._users, data._user_ids),
        as_read(data._items, data._item_ids),
    )
    joined = data._with_rows(users, items, data._extras)
    for reason, count in data.dropped.items():
        joined._count(reason, count)
    return joined


def _check_guesses(data: Interactions, wanted: dict[str, Column]) -> None:
    """Without a header, only the whole table shows that a column may be another."""
    guessed = {r: at for r, at in data.roles.items() if wanted.get(r) is None}
    at = guessed.get("rating")
    if isinstance(at, int) and (data._extras["rating"] < 0).any():
        raise ValueError(
            f"Column {at} has no name, and values such as {np.nanmin(data._extras['rating'])}. "
            f"Pass quantity={at} to drop such rows as returns, or rating={at}."
        )
    if (guessed.get("user"), guessed.get("item")) != (0, 1):
        return
    coded = [
        np.mean([bool(re.fullmatch(_PRODUCT_CODE, repr(each))) for each in ids[:200]])
        > 0.5
        for ids in (data.users, data.items)
    ]
    users, items = len(data.users), len(data.items)
    few_users = items >= max(50, 4 * users, len(data) / 3) and users > 1
    if not coded[1] and (coded[0] or few_users):
        raise ValueError(
            f"It has no header, and may list the item first: column 0 has {users:,} ids "
            f"such as {data.users[0]}, and column 1 has {items:,} such as "
            f"{data.items[0]}. Pass user=0 item=1, or user=1 item=0."
        )


def warn_if_sparse(data: Interactions) -> None:
    single = np.mean(np.bincount(data._users) == 1)
    if single > 0.75 and len(data.users) >= 100:
        warnings.warn(
            f"{single:.0%} of the users have one row. Such a user adds to an item's "
            "popularity but says nothing about which items go together and cannot be "
            "held out, so a model may do little better than popularity. "
            "tfrecs.compare shows whether it does.",
            stacklevel=3,
        )
