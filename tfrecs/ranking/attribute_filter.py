"""Allow lists and filters on the item table's columns, as a mask of the catalogue."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.data.encoding import Matrix
from tfrecs.data.ids import UNKNOWN
from tfrecs.layers.lookup import id_table
from tfrecs.pipelines.sparse import (
    SparseRows,
    cell_keys,
    cells_of,
    distinct_cells,
    marked,
    variable,
)
from tfrecs.ranking.filter_values import (
    compute_column_keys,
    compute_value_keys,
    get_unicode_variants,
    group_labels,
    to_string_tensor,
)
from tfrecs.ranking.retrieval import traced

Cells = tuple[tf.Tensor, tf.Tensor]  # Batch rows and item indices, [n] each.
Conditions = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # Batch rows, columns and values.
# A value that a larger share of the items has is faster to read as a dense mask.
_MIN_DENSE_SHARE = 1 / 32
# One lookup table holds all keys. A value's key starts with its column's index.
_EXACT_NAME_PREFIX = "name:"
_NAME_KEY_PREFIX = "key:"


class AttributeFilter:
    """Finds the items that have a value in a column, in any of its spellings.

    Attributes:
        columns: The columns that a filter can name.
        table: Maps a column's name, or a value's key, to its index.
    """

    def __init__(self, corpus: Corpus) -> None:
        attributes = corpus.tables.get("item")
        columns = attributes.columns if attributes else ()
        self.columns = [column for column in columns if len(column.labels)]
        self._item_count = len(corpus.item_ids)
        # Index 0 of both is for UNKNOWN: no column's prefix, and a value with no item.
        self._value_prefixes = [f"{index}:" for index in range(-1, len(self.columns))]
        blocks = [Matrix((self._item_count, 1))]
        entries = self._build_name_entries()
        value_count = 0
        for prefix, column in zip(self._value_prefixes[1:], self.columns, strict=True):
            group_indices, membership = group_labels(column)
            for key, index in group_indices.items():
                entries[prefix.encode() + key] = value_count + index
            blocks.append(corpus.placements["item"] @ column.labelled @ membership)
            value_count += membership.shape[1]
        indices = np.array(list(entries.values()), np.int32)
        self.table = id_table(tf.constant(list(entries), tf.string), indices)
        self._store_items(scipy.sparse.hstack(blocks, "csc").T)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def _build_name_entries(self) -> dict[bytes, int]:
        """Map each column's exact name, and its key if no other has it, to its index."""
        entries = {}
        key_indices = []
        for index, name in enumerate(self.names):
            entries[f"{_EXACT_NAME_PREFIX}{name}".encode(errors="replace")] = index
            keys = compute_column_keys(to_string_tensor(get_unicode_variants(name)))
            key_indices += [(key, index) for key in set(keys.numpy())]
        key_counts = Counter(key for key, _ in key_indices)
        for key, index in key_indices:
            if key and key_counts[key] == 1:
                entries[_NAME_KEY_PREFIX.encode() + key] = index
        return entries

    def _store_items(self, value_items: Matrix) -> None:
        """Store each value's items, `[value_count, item_count]`, as a mask or a list."""
        is_dense = np.diff(value_items.indptr) > _MIN_DENSE_SHARE * self._item_count
        self._masks = variable(value_items[is_dense].astype(bool).toarray())
        mask_indices = np.where(is_dense, np.cumsum(is_dense) - 1, -1)
        self._mask_indices = variable(mask_indices.astype(np.int32))
        sparse_items = scipy.sparse.diags_array(~is_dense, dtype="f") @ value_items
        self._sparse_items = SparseRows(
            variable(sparse_items.indptr.astype(np.int32)),
            variable(sparse_items.indices.astype(np.int32)),
        )

    def _lookup_keys(self, prefixes: Any, keys: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self.table.lookup(tf.strings.join([prefixes, keys])), [-1])

    def lookup_columns(self, names: tf.Tensor) -> tf.Tensor:
        """Return each name's column index, or `UNKNOWN`."""
        exact = self._lookup_keys(_EXACT_NAME_PREFIX, names)
        by_key = self._lookup_keys(_NAME_KEY_PREFIX, compute_column_keys(names))
        return tf.where(exact == UNKNOWN, by_key, exact)

    def lookup_values(self, columns: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """Return each value's index in its column, or `UNKNOWN`."""
        prefixes = tf.gather(self._value_prefixes, columns - UNKNOWN)
        return self._lookup_keys(prefixes, compute_value_keys(values))

    @cached_property
    def apply_to_one_row(self) -> Callable[..., tuple[tf.Tensor, ...]]:
        """A traced function of `where` and `without`, each `[n, 2]` names and values.

        It returns the allowed items, `[item_count]`, and the column index and value
        index of each pair, those of `where` first.
        """
        proxy = weakref.proxy(self)  # A reference cycle would keep the tables alive.

        def apply(where: tf.Tensor, without: tf.Tensor) -> tuple[tf.Tensor, ...]:
            pairs = tf.concat([where, without], 0)
            columns = proxy.lookup_columns(pairs[:, 0])
            values = proxy.lookup_values(columns, pairs[:, 1])
            sizes = [tf.shape(where)[0], -1]
            fields = [tf.split(f, sizes) for f in (0 * columns, columns, values)]
            no_cells = columns[:0], columns[:0]
            mask = proxy.compute_mask(1, no_cells, *zip(*fields, strict=True))
            return mask[0], columns, values

        return traced(apply, *[tf.TensorSpec([None, 2], tf.string)] * 2)

    def _match_items(
        self, group_count: Any, groups: Any, values: Any, listed: Cells
    ) -> tf.Tensor:
        """Mark, `[group_count, item_count]`, the items that have one of a group's values
        or are `listed` for it."""
        groups, values = distinct_cells(groups, values - UNKNOWN)
        entries = self._sparse_items.entries(values)
        rows = tf.concat([listed[0], tf.gather(groups, entries.rows)], 0)
        items = tf.concat([listed[1], entries.columns], 0)
        matches = marked(rows, items, group_count, self._item_count)
        mask_indices = tf.gather(self._mask_indices, values)
        dense = tf.where(mask_indices >= 0)[:, 0]
        masks = tf.gather(self._masks, tf.gather(mask_indices, dense))
        return matches | _reduce_any(masks, tf.gather(groups, dense), group_count)

    def compute_mask(
        self, batch_size: Any, allow: Cells, where: Conditions, without: Conditions
    ) -> tf.Tensor:
        """Mark the items that each row may get, `[batch_size, item_count]`.

        A row's allow list is one requirement, and each of its `where` columns another.
        An unknown item or value is -1, and matches nothing.
        """
        rows = tf.concat([allow[0], where[0]], 0)
        kinds = tf.concat([0 * allow[0], where[1] + 2], 0)
        requirements, groups = tf.unique(cell_keys(rows, kinds))
        allow_groups, where_groups = tf.split(groups, [tf.size(allow[0]), -1])
        requirement_count = tf.size(requirements)
        is_known = allow[1] != UNKNOWN
        # Each row's `without` values are one more group, after the requirements.
        matches = self._match_items(
            requirement_count + batch_size,
            tf.concat([where_groups, requirement_count + without[0]], 0),
            tf.concat([where[2], without[2]], 0),
            (allow_groups[is_known], allow[1][is_known]),
        )
        requirement_rows = cells_of(requirements)[0]
        is_unmet = _reduce_any(
            ~matches[:requirement_count], requirement_rows, batch_size
        )
        return ~(is_unmet | matches[requirement_count:])


def _reduce_any(masks: tf.Tensor, groups: tf.Tensor, group_count: Any) -> tf.Tensor:
    """Return the union of each group's masks."""
    union = tf.math.unsorted_segment_max(tf.cast(masks, tf.uint8), groups, group_count)
    return tf.cast(union, tf.bool)
