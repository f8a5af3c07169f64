"""A table that describes items or users, and what each of its columns holds."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrecs.data import flags, parsing
from tfrecs.data.attribute_schema import (
    UNTYPED_KINDS,
    ColumnType,
    Schema,
    make_unique_names,
    match_columns,
)
from tfrecs.data.cells import (
    SEQUENCE_TYPES,
    get_cells,
    normalize_texts,
    parse_structures,
    select_vectors,
)
from tfrecs.data.column_checks import check_column
from tfrecs.data.graph import Side
from tfrecs.data.ids import UNKNOWN, Ids, id_text, plain_id
from tfrecs.io import roles, tables, values
from tfrecs.io.roles import Column

_KEY = ".*(id|sku|asin|code|key|no|nr|number|isbn(1[03])?|ean|upc|gtin)|ref(erence)?"
_AMOUNT = (
    r"[$€£¥]? ?-?(?:\d{1,3}(?:[,.' ]\d{3})+|\d+)(?:[.,]\d+)?(?:[eE][-+]?\d+)? ?[$€£¥%]?"
)
_MOST_WORDS_IN_A_CATEGORY = 12
_LONGEST_LABEL = 100
_TITLE_NAMES = (".*title", "(item|product)?name", "description")
_MAX_FLAG_SPELLINGS = 32


class Attribute(NamedTuple):
    """One column, read.

    Attributes:
        name: The column's name, or its position if there is no header.
        kind: `category`, `list`, `flag`, `number`, `date`, `text`, `vector`, `nested`
            or `empty`.
        values: Text by the table's row. A list has an entry for each member, and a
            missing value or an unset flag has none. A vector is kept as it is.
        spelling: A list's separator, a number's decimal mark, or whether a date starts
            with the `day` or the `month`. A flag's is `blank` if an empty cell is false.
    """

    name: Hashable
    kind: str
    values: pd.Series
    spelling: str = ""


class ItemTable:
    """Reads a catalogue as it is, and tells the kinds of its columns apart.

    Args:
        source: A file, a folder, or a pandas, polars or Arrow table.
        item: The id column's name or position, if it is not found by itself.
        separator: What splits a cell such as `Action|Comedy`. Commas and semicolons
            do too where items share the parts, and JSON lists are always read.
        dayfirst: Whether 01/02/2024 starts with the day, if no date shows it.
        **file_options: `sep`, `encoding`, `header` and `sheet`, as in `read`.

    Attributes:
        items: Each row's id. Rows without one are dropped, and counted in `dropped`.
        attributes: The other columns, by their position in the table.
        column_names: A distinct name for every column.

    Example:
        >>> print(ItemTable("movies.csv").describe())
        9,742 items: id 'movieId'; text 'title'; list 'genres'.
    """

    side: Side = "item"

    def __init__(
        self,
        source: Any,
        item: Column = None,
        *,
        separator: str = "|",
        dayfirst: bool | None = None,
        _schema: Schema | None = None,
        **file_options: Any,
    ) -> None:
        schema = _schema or Schema()
        known_names = ["id", item, schema.id_name, *schema.column_types]
        frame, typed = tables.whole(source, known_names, **file_options)
        self.column_names = make_unique_names(frame.columns)
        if item is None and schema.id_name:
            id_names = match_columns(self.column_names, [schema.id_name])
            indices = map(self.column_names.index, id_names)
            item = next((frame.columns[index] for index in indices), None)
        self._at = _id_column(frame, item, self.side)
        rows, self.ids = Ids.factorize(frame.iloc[:, self._at], typed=typed)
        self.frame = frame = frame[rows != UNKNOWN].reset_index(drop=True)
        self.id_name, self.dropped = frame.columns[self._at], len(rows) - len(frame)
        self.owners = rows[rows != UNKNOWN]
        self.items = self.ids.values[self.owners]
        self._separator, self._dayfirst = separator, dayfirst
        self._read_columns(schema)

    @classmethod
    def of(cls, source: Any) -> Any:
        """The source itself if it has been read already, or is None."""
        return source if isinstance(source, ItemTable | None) else cls(source)

    def only(self, columns: Sequence[str | int]) -> ItemTable:
        """The table with just these columns beside the id."""
        table = copy.copy(self)
        places = [roles.locate(self.frame, name, "attributes") for name in columns]
        table.attributes = {at: self.attributes[at] for at in places if at != self._at}
        return table

    def select_present(self, columns: Sequence[str]) -> ItemTable:
        """As `only`, for recorded columns. A table with none of them is left whole."""
        names = [name for name in columns if roles.has_column(self.frame, name)]
        return self.only(names) if names else self

    def apply_schema(self, schema: Schema) -> ItemTable:
        """Return this table, parsed and checked by the types of earlier tables."""
        if schema == self._schema:
            return self
        table = copy.copy(self)
        table._read_columns(schema)
        table.attributes = {index: table.attributes[index] for index in self.attributes}
        return table

    def _read_columns(self, schema: Schema) -> None:
        self._schema = schema
        self._known_names = match_columns(self.column_names, schema.column_types)
        self.attributes: dict[int, Attribute] = {}
        for index, (_, column) in enumerate(self.frame.items()):
            if index == self._at:
                continue
            column_type = self._get_column_type(index)
            if column_type is None:
                self.attributes[index] = self._read(column, None, "")
                continue
            check_column(column, column_type)
            self.attributes[index] = self._read(
                column, column_type.kind, column_type.spelling
            )

    def _get_column_type(self, index: int) -> ColumnType | None:
        """Return the type that earlier tables fixed for a column, if they did."""
        known_name = self._known_names.get(self.column_names[index])
        if known_name is None:
            return None
        column_type = self._schema.column_types[known_name]
        return None if column_type.kind in UNTYPED_KINDS else column_type

    def find_filled_ids(self, index: int) -> np.ndarray:
        """Mark the ids whose stored value a column replaces, shape `[id_count]`.

        An empty cell clears a value. In a boolean column it does not, since an item
        that is out of stock would then pass the filter.
        """
        column_type = self._get_column_type(index)
        if column_type is None or not column_type.is_boolean:
            return np.ones(len(self.ids), bool)
        rows = normalize_texts(self.labels(index)).index
        return np.bincount(self.owners[rows], minlength=len(self.ids)) > 0

    def shared(self, texts: pd.Series) -> bool:
        """Whether at least half of the values also belong to another item."""
        facts = pd.DataFrame({"item": self.owners[texts.index], "value": texts.array})
        return bool(
            facts.drop_duplicates()["value"].duplicated(keep=False).mean() >= 0.5
        )

    def _read(
        self,
        column: pd.Series,
        kind: str | None,
        spelling: str,
        tidy: Callable | None = None,
    ) -> Attribute:
        name = column.name
        members = cells = parse_structures(get_cells(column))
        if len(vectors := select_vectors(cells)):
            return Attribute(name, "vector", vectors)
        for _ in range(3):  # Amazon's categories are lists of lists.
            types = set(map(type, members))
            if dict in types:
                return Attribute(name, "nested", members[:0])
            if types.isdisjoint(SEQUENCE_TYPES):
                break
            members = members.explode().dropna()
        else:
            return Attribute(name, "nested", members[:0])
        texts = (tidy := tidy or normalize_texts)(members)
        if texts.empty:
            return Attribute(name, kind or "empty", texts, spelling)
        if members is not cells:
            return Attribute(
                name, kind or ("text" if _is_prose(texts) else "list"), texts
            )
        if kind is None:
            kind, spelling = self._kind(name, texts)
        if kind == "flag":
            is_true = _parse_flag_column(texts, name)
            if is_true.all() and len(texts) < len(column):
                spelling = "blank"
            texts = texts[is_true]
        elif kind == "list":
            texts = tidy(
                texts.str.split(spelling or self._separator, regex=False).explode()
            )
        elif kind == "date":
            given = {True: "day", False: "month", None: spelling}[self._dayfirst]
            spelling = parsing.date_order(texts) or given
        elif kind == "number":
            spelling = parsing.decimal_mark(texts) or spelling
        return Attribute(name, kind, texts, spelling)

    def _kind(self, name: Hashable, texts: pd.Series) -> tuple[str, str]:
        if kind := _plain_kind(name, texts):
            return kind, ""
        for mark in (self._separator, ",", ";"):
            if _is_list(texts, mark, certain=mark == self._separator):
                return "list", mark
        category = self.shared(texts) and not _is_prose(texts)
        return "category" if category else "text", ""

    def labels(self, at: int) -> pd.Series:
        """The values of a column that a rule can name, by row and in lower case."""
        (_, kind, texts, spelling), column = self.attributes[at], self.frame.iloc[:, at]
        if kind == "flag":
            labels = pd.Series("false", column.index, object)
            labels[texts.index] = "true"
            is_filled = column.index.isin(normalize_texts(get_cells(column)).index)
            return labels if spelling == "blank" else labels[is_filled]
        if kind in ("vector", "nested") or (
            kind == "text" and at == self.title_column()
        ):
            return texts[:0]
        texts = self._read(column, kind, spelling, _as_written).values
        return texts[texts.map(len) <= _LONGEST_LABEL]

    def title_column(self) -> int | None:
        """Return the position of the column of titles, if the table has it.

        The first table with one fixes it. Only a first table's is inferred from content.
        """
        candidates = {
            self.column_names[index]: index
            for index, attribute in self.attributes.items()
            if len(attribute.values)
        }
        if self._schema.title_name:
            names = list(match_columns(list(candidates), [self._schema.title_name]))
        else:
            new_names = [name for name in candidates if name not in self._known_names]
            names = find_title_names(new_names)
        if not names and not self._schema.column_types:
            names = [n for n, index in candidates.items() if self._may_be_title(index)]
        return candidates[names[0]] if names else None

    def _may_be_title(self, index: int) -> bool:
        name, kind, texts, _ = self.attributes[index]
        if kind == "text":
            return not roles.named([name], [_KEY])
        return bool(roles.named([name], [".*name"])) and not self.shared(texts)

    def titles(self) -> pd.Series:
        """A name to show for each item: its title, or else its first column of text."""
        filled = [at for at, each in self.attributes.items() if len(each.values)]
        if not filled:
            raise ValueError("The item table has only ids. Add a column of titles.")
        at = self.title_column()
        return (
            self.frame.iloc[:, filled[0] if at is None else at]
            .set_axis(self.items)
            .dropna()
        )

    def describe(self) -> str:
        """The size, and the kind that each column was read as."""
        kinds: dict[str, list[str]] = {"id": [repr(self.id_name)]}
        for name, kind, *_ in self.attributes.values():
            skipped = f"skipped as {kind}" if kind in ("nested", "empty") else kind
            kinds.setdefault(skipped, []).append(repr(name))
        told = "; ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items())
        dropped = f" Dropped {self.dropped:,} row(s) with no id." * bool(self.dropped)
        return f"{len(self.ids):,} {self.side}s: {told}.{dropped}"


class UserTable(ItemTable):
    """The same for a table of users, whose id column is `user`.

    Example:
        >>> model = tfrecs.MF(train, users=UserTable("people.csv", encoding="latin-1"))
    """

    side = "user"

    def __init__(self, source: Any, user: Column = None, **options: Any) -> None:
        super().__init__(source, user, **options)


def _id_column(frame: pd.DataFrame, item: Column, side: Side) -> int:
    """A title is the id only where the table has nothing that looks like a key."""
    names = list(frame.columns)
    if item is None and not roles.named(names, ["id", *roles.USUAL_NAMES[side][:-1]]):
        keys = [at for at in roles.named(names, [_KEY]) if _is_key(frame.iloc[:, at])]
        if len(keys) > 1:
            doubt = f"The {side} could be any of {[names[at] for at in keys]}."
            roles.ask(frame, doubt, f"one as {side}=")
        if keys or names[:1] == [0]:
            return (keys or [0])[0]
    if item is None and roles.named(names, ["id"]):
        item = "id"
    return roles.find_roles(frame, {side: item})[side]


def _is_key(column: pd.Series) -> bool:
    texts = values.written(column)
    return texts.is_unique and 2 * len(texts) > len(column)


def find_title_names(names: Sequence[Any]) -> list[Any]:
    """Return the column names that say "title" or a synonym."""
    return [names[index] for index in roles.named(names, _TITLE_NAMES)]


def _parse_flag_column(texts: pd.Series, name: Hashable) -> np.ndarray:
    codes, distinct = pd.factorize(texts)
    return np.array(flags.parse_flags(distinct, name), bool)[codes]


def _as_written(cells: pd.Series) -> pd.Series:
    """A rule must find `NA` or `Ｍ` as the shop spells it."""
    codes, distinct = pd.factorize(cells)
    spelt = np.array([plain_id(id_text(value)).lower() for value in distinct], object)
    return pd.Series(spelt[codes], cells.index, object)[(spelt != "")[codes]]


def _split(texts: pd.Series, mark: str) -> pd.Series:
    return normalize_texts(texts.str.split(mark, regex=False).explode())


def _plain_kind(name: Hashable, texts: pd.Series) -> str | None:
    distinct = texts.drop_duplicates()
    if len(distinct) <= _MAX_FLAG_SPELLINGS and None not in flags.parse_flags(
        distinct, name
    ):
        words = set(map(flags.normalize_word, distinct))
        # "in stock", "preorder" and the like stay distinct values.
        return "category" if words.isdisjoint(flags.BOOLEAN_WORDS) else "flag"
    if values.content(texts) == "date":
        return "date"
    numeric = texts[:: len(texts) // 1000 + 1].str.fullmatch(_AMOUNT).mean() >= 0.75
    return "number" if numeric and not roles.named([name], [_KEY]) else None


def _is_prose(texts: pd.Series) -> bool:
    return bool(texts[:1000].str.count(" ").mean() >= _MOST_WORDS_IN_A_CATEGORY)


def _is_list(texts: pd.Series, mark: str, *, certain: bool) -> bool:
    """A mark splits a list if the parts recur in other company, as a title's do not."""
    cells = texts.drop_duplicates()[:5000]
    marked = cells.str.contains(mark, regex=False)
    if not marked.any():
        return False
    parts = _split(cells, mark)
    recurring = parts.duplicated(keep=False).mean() > 0.5
    return bool(
        (recurring or (certain and marked.mean() >= 0.2)) and not _is_prose(parts)
    )
