"""A table of items or of users as a model keeps it: features, labels and titles."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from tfrecs.data.attribute_schema import (
    UNTYPED_KINDS,
    ColumnType,
    Schema,
    match_columns,
)
from tfrecs.data.encoding import Encoder, Matrix, unit_rows
from tfrecs.data.flags import parse_flags
from tfrecs.data.graph import Side
from tfrecs.data.ids import UNKNOWN, Ids, id_texts
from tfrecs.data.items import ItemTable, UserTable, find_title_names

_CSR_PARTS = ("data", "indices", "indptr")
_MAX_BOOLEAN_LABELS = 32


@dataclass(frozen=True, eq=False)
class Column:
    """One attribute of every id.

    Attributes:
        features: Shape `[id_count, feature_count]`.
        labels: Every value that a table has had, in lower case. Filters name these.
        labelled: Marks each id's current labels, shape `[id_count, label_count]`.
    """

    name: str
    encoder: Encoder
    features: Matrix
    labels: pd.Index
    labelled: Matrix

    @classmethod
    def make_empty(cls, name: str, kind: str, spelling: str = "") -> Column:
        matrix = Matrix((0, 0))
        return cls(name, Encoder(kind, spelling), matrix, pd.Index([], object), matrix)

    def get_type(self) -> ColumnType:
        kind = self.encoder.kind
        is_boolean = kind == "flag"
        if kind == "category" and 0 < len(self.labels) <= _MAX_BOOLEAN_LABELS:
            is_boolean = None not in parse_flags(self.labels, self.name)
        return ColumnType(kind, self.encoder.spelling, is_boolean)

    def resize(self, id_count: int) -> Column:
        features = _pad_matrix(self.features, id_count)
        labelled = _pad_matrix(self.labelled, id_count)
        return replace(self, features=features, labelled=labelled)

    def overwrite(self, source: Column, indices: np.ndarray) -> Column:
        """Return this column with row `n` of `source` at `indices[n]`, if that is not -1.

        `source.encoder` must keep the indices of the features that remain in use.
        """
        id_count = self.features.shape[0]
        placement = _build_placement(indices, id_count)
        retained = scipy.sparse.diags_array(1 - np.minimum(placement.sum(1), 1))

        def merge(old: Matrix, new: Matrix) -> Matrix:
            old = Matrix(retained @ old)
            old.resize((id_count, new.shape[1]))
            return Matrix(old + placement @ new, dtype=np.float32)

        labels = self.labels.append(source.labels[~source.labels.isin(self.labels)])
        relabelling = _build_placement(labels.get_indexer(source.labels), len(labels))
        features = merge(self.features, source.features)
        labelled = merge(self.labelled, Matrix(source.labelled @ relabelling.T))
        labels = pd.Index(labels, object)
        return Column(self.name, source.encoder, features, labels, labelled)


@dataclass(frozen=True, eq=False)
class Attributes:
    """The merged tables of one side. Rows follow `ids`, not a corpus's ids.

    Attributes:
        id_name, title_name: The columns with these roles, or "".
        titles: A name for each id, or "", if a table had any.
        catalogue_size: How many of the first ids are from the table that the model was
            built with. See `prepare_for_training`.
    """

    side: Side
    id_name: str
    ids: Ids
    columns: tuple[Column, ...]
    titles: np.ndarray | None = None
    title_name: str = ""
    catalogue_size: int = 0

    @classmethod
    def empty(cls, side: Side) -> Attributes:
        return cls(side, "", Ids(pd.RangeIndex(0)), ())

    @property
    def schema(self) -> Schema:
        column_types = {column.name: column.get_type() for column in self.columns}
        return Schema(self.id_name, self.title_name, column_types)

    def read(self, source: Any) -> ItemTable:
        """Read a table, and check the columns that came before against the schema."""
        table_class = ItemTable if self.side == "item" else UserTable
        if not isinstance(source, ItemTable):
            return table_class(source, _schema=self.schema)
        if source.side != self.side:
            raise TypeError(
                f"{self.side}s= takes a {table_class.__name__}, a frame or a file."
            )
        return source.apply_schema(self.schema) if self.columns else source

    def merge_table(
        self, table: ItemTable, *, learn: bool, refit: bool = False
    ) -> Attributes:
        """Return these attributes with the table's cells. Other ids and columns stay.

        Args:
            table: A table that `read` returned.
            learn: Whether new values get features.
            refit: Whether a column whose every cell is replaced gets a new encoder,
                which invalidates the weights of a trained model.
        """
        merged = self._add_ids(table.ids)
        indices = merged.ids.rows(table.ids.values)
        columns = {column.name: column for column in merged.columns}
        names = {index: table.column_names[index] for index in table.attributes}
        known_names = match_columns(table.column_names, columns)
        for index, attribute in table.attributes.items():
            name = known_names.get(names[index], names[index])
            empty = Column.make_empty(name, attribute.kind, attribute.spelling)
            column = columns.get(name, empty.resize(len(merged.ids)))
            target_indices = np.where(table.find_filled_ids(index), indices, UNKNOWN)
            encoder = column.encoder
            is_stale = np.diff(column.features.indptr) > 0
            is_stale[target_indices[target_indices != UNKNOWN]] = False
            if encoder.kind in UNTYPED_KINDS or (refit and not is_stale.any()):
                encoder = empty.encoder
            if learn:
                encoder = encoder.extended(Encoder.fitted(attribute, table.owners))
            source = _encode_column(table, index, encoder)
            columns[name] = column.overwrite(source, target_indices)
        merged = replace(
            merged,
            id_name=self.id_name or str(table.id_name),
            columns=tuple(columns.values()),
            catalogue_size=self.catalogue_size if self.id_name else len(table.ids),
        )
        title_index = table.title_column() if self.side == "item" else None
        if title_index is None:
            return merged
        # Reversed, so that the first of an id's rows is assigned last.
        cells = table.frame.iloc[:, title_index].dropna()[::-1]
        return merged._set_titles(
            names[title_index],
            indices[table.owners[cells.index]],
            id_texts(pd.Index(cells)),
        )

    def merge_attributes(self, source: Attributes) -> Attributes:
        """Return these attributes with the cells of `source`, in these encoders."""
        merged = self._add_ids(source.ids)
        indices = merged.ids.rows(source.ids.values)
        columns = {column.name: column for column in merged.columns}
        known_names = match_columns([column.name for column in source.columns], columns)
        for new in source.columns:
            name = known_names.get(new.name, new.name)
            empty = Column.make_empty(name, new.encoder.kind, new.encoder.spelling)
            column = columns.get(name, empty.resize(len(merged.ids)))
            encoder = column.encoder if len(column.encoder) else empty.encoder
            features = encoder.convert_features(new.features, new.encoder)
            converted = replace(new, encoder=encoder, features=features)
            columns[name] = column.overwrite(converted, indices)
        id_name = self.id_name or source.id_name
        merged = replace(merged, id_name=id_name, columns=tuple(columns.values()))
        if source.titles is None:
            return merged
        has_title = source.titles != ""
        return merged._set_titles(
            source.title_name, indices[has_title], source.titles[has_title]
        )

    def prepare_for_training(self, table: ItemTable, active_ids: Ids) -> Attributes:
        """Return these attributes merged with the table of a new model.

        If `table` is a later edition of the catalogue, an id that it no longer lists is
        dropped, unless it is among `active_ids`, which have interactions.
        """
        is_listed = table.ids.rows(self.ids.values) != UNKNOWN
        feature_names = [column.name for column in self.columns if len(column.encoder)]
        is_catalogue = 2 * is_listed[: self.catalogue_size].sum() >= self.catalogue_size
        if not is_catalogue or not match_columns(table.column_names, feature_names):
            return self.merge_table(table, learn=True, refit=True)
        is_retained = is_listed | (active_ids.rows(self.ids.values) != UNKNOWN)
        is_retained[self.catalogue_size :] = True
        retained = self._select_ids(np.flatnonzero(is_retained))
        merged = retained.merge_table(table, learn=True, refit=True)
        is_unlisted = table.ids.rows(merged.ids.values) == UNKNOWN
        merged = merged._select_ids(np.argsort(is_unlisted, kind="stable"))
        return replace(merged, catalogue_size=int(np.count_nonzero(~is_unlisted)))

    def _add_ids(self, other_ids: Ids) -> Attributes:
        ids = self.ids.extended(other_ids)
        columns = tuple(column.resize(len(ids)) for column in self.columns)
        titles = self.titles
        if titles is not None:
            titles = np.append(titles, np.full(len(ids) - len(titles), "", object))
        return replace(self, ids=ids, columns=columns, titles=titles)

    def _select_ids(self, indices: np.ndarray) -> Attributes:
        columns = tuple(
            replace(c, features=c.features[indices], labelled=c.labelled[indices])
            for c in self.columns
        )
        titles = None if self.titles is None else self.titles[indices]
        ids = Ids(self.ids.values[indices])
        return replace(self, ids=ids, columns=columns, titles=titles)

    def _set_titles(self, name: str, indices: np.ndarray, texts: Any) -> Attributes:
        titles = np.full(len(self.ids), "", object)
        if self.titles is not None:
            titles[:] = self.titles
        titles[indices] = texts
        return replace(self, titles=titles, title_name=self.title_name or name)

    @property
    def sections(self) -> list[int]:
        """The number of features of each column."""
        return [column.features.shape[1] for column in self.columns]

    def placed(self, ids: Ids) -> Matrix:
        """Takes rows of these attributes to rows of `ids`, [len(ids), own ids]."""
        return _build_placement(ids.rows(self.ids.values), len(ids))

    @cached_property
    def features(self) -> Matrix:
        """All columns side by side, each row of unit length: [ids, features]."""
        blocks = [Matrix((len(self.ids), 0)), *(c.features for c in self.columns)]
        return unit_rows(scipy.sparse.hstack(blocks, "csr"))

    def describe(self) -> dict[str, Any]:
        """Return the schema and the size, with a digest that differs if a cell does."""
        digest = hashlib.sha256()
        for array in self.to_arrays().values():
            digest.update(np.ascontiguousarray(array).tobytes())
        return {
            "count": len(self.ids),
            "id": self.id_name,
            "title": self.title_name or None,
            "columns": {column.name: column.encoder.kind for column in self.columns},
            "digest": digest.hexdigest()[:16],
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays, with all text in one piece of JSON."""
        arrays = {}
        columns = []
        for index, column in enumerate(self.columns):
            encoder = column.encoder
            texts = [encoder.kind, encoder.spelling, encoder.tokens]
            columns.append([column.name, column.labels.tolist(), *texts])
            arrays[f"{index}_weights"] = encoder.weights
            for name in ("features", "labelled"):
                for part in _CSR_PARTS:
                    arrays[f"{index}_{name}_{part}"] = getattr(
                        getattr(column, name), part
                    )
        titles = None if self.titles is None else self.titles.tolist()
        options = {"title_name": self.title_name, "catalogue_size": self.catalogue_size}
        text = json.dumps([self.id_name, self.ids.to_json(), titles, columns, options])
        return arrays | {"texts": np.frombuffer(text.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, side: Side, arrays: Mapping[str, np.ndarray]) -> Attributes:
        id_name, ids, titles, stored_columns, *options = json.loads(
            arrays["texts"].tobytes()
        )

        def load_matrix(name: str, width: int) -> Matrix:
            parts = tuple(arrays[f"{name}_{part}"] for part in _CSR_PARTS)
            return Matrix(parts, (len(ids), width))

        columns = []
        for index, (name, labels, kind, spelling, tokens) in enumerate(stored_columns):
            encoder = Encoder(kind, spelling, tokens, arrays[f"{index}_weights"])
            features = load_matrix(f"{index}_features", len(encoder))
            labelled = load_matrix(f"{index}_labelled", len(labels))
            columns.append(
                Column(name, encoder, features, pd.Index(labels, object), labelled)
            )
        titles = None if titles is None else np.array(titles, object)
        attributes = cls(side, id_name, Ids.from_json(ids), tuple(columns), titles)
        if options:
            return replace(attributes, **options[0])
        return replace(attributes, title_name=_infer_format_2_title(attributes))

    @classmethod
    def blank(cls, side: Side, sections: Sequence[int]) -> Attributes:
        """Of the right size for a model whose saved data is still to come."""
        empty = Column.make_empty("", "empty")
        columns = (replace(empty, features=Matrix((0, size))) for size in sections)
        return replace(cls.empty(side), columns=tuple(columns))


def _infer_format_2_title(attributes: Attributes) -> str:
    """Format 2 did not name the title column, but gave it no labels if it was text."""
    if attributes.titles is None:
        return ""
    names = find_title_names([column.name for column in attributes.columns])
    names += [
        column.name
        for column in attributes.columns
        if column.encoder.kind == "text" and not len(column.labels)
    ]
    return names[0] if names else ""


def _build_placement(indices: np.ndarray, row_count: int) -> Matrix:
    """Return the matrix that moves row `n` to `indices[n]`, and drops it for -1."""
    sources = np.flatnonzero(indices != UNKNOWN)
    cells = np.ones(len(sources), np.float32), (indices[sources], sources)
    return Matrix(cells, (row_count, len(indices)))


def _pad_matrix(matrix: Matrix, row_count: int) -> Matrix:
    row_offsets = np.pad(matrix.indptr, (0, row_count - matrix.shape[0]), "edge")
    return Matrix(
        (matrix.data, matrix.indices, row_offsets), (row_count, matrix.shape[1])
    )


def _encode_column(table: ItemTable, index: int, encoder: Encoder) -> Column:
    """Return one of the table's columns, with a row for each of its ids."""
    attribute = table.attributes[index]
    features = encoder.encode(attribute, table.owners, len(table.ids))
    texts = table.labels(index) if table.side == "item" else attribute.values[:0]
    codes, labels = pd.factorize(texts.to_numpy(object))
    cells = np.ones(len(texts), np.float32), (table.owners[texts.index], codes)
    labelled = Matrix(cells, (len(table.ids), len(labels)))
    return Column("", encoder, features, pd.Index(labels, object), labelled)
