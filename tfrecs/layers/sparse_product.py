"""Sparse rows times a dense table, at a cost that follows the entries."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def sparse_product(
    rows: tf.Tensor,
    columns: tf.Tensor,
    values: tf.Tensor,
    count: tf.Tensor | int,
    table: tf.Tensor,
    *,
    training: bool = False,
) -> tf.Tensor:
    """out[r] = Σ values[e] · table[columns[e]] over the entries e of row r.

    `rows` must be sorted. The result is [count, table width].
    """
    cells = tf.cast(tf.stack([rows, columns], 1), tf.int64)
    shape = tf.cast(tf.stack([count, tf.shape(table)[0]]), tf.int64)
    if not training and not tf.executing_eagerly():
        # This graph may be exported. The op is ten times slower, but every server has it.
        product = tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=cells, a_values=values, a_shape=shape, b=table
        )
        return tf.ensure_shape(product, [None, table.shape[1]])
    matrix = _Compressed(cells, values, shape)

    @tf.custom_gradient
    def multiply(dense: tf.Tensor) -> Any:
        return matrix.times(dense), matrix.transposed_times

    return multiply(table)


def chosen_products(left: tf.Tensor, right: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """out[r, p] = ⟨left[r], right[places[r, p]]⟩, [rows, P].

    The gradient is a sparse product over the cells that have one, so it never holds a
    vector for each cell.
    """

    @tf.custom_gradient
    def products(rows: tf.Tensor, table: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            used = tf.where(upstream != 0)
            columns = tf.cast(tf.gather_nd(places, used), tf.int64)
            matrix = _Compressed(
                tf.stack([used[:, 0], columns], 1),
                tf.gather_nd(upstream, used),
                tf.cast(tf.stack([tf.shape(rows)[0], tf.shape(table)[0]]), tf.int64),
            )
            return matrix.times(table), matrix.transposed_times(rows)

        return tf.linalg.matvec(tf.gather(table, places), rows), gradient

    return products(left, right)


class _Compressed:
    """A sparse matrix for TensorFlow's fast products. `cells` are sorted by row."""

    def __init__(self, cells: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> None:
        self._matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
            indices=cells, values=values, dense_shape=shape
        )

    def times(self, dense: tf.Tensor) -> tf.Tensor:
        return _product(self._matrix, dense)

    def transposed_times(self, dense: tf.Tensor) -> tf.Tensor:
        # `transpose_a` would add up per-thread parts in a varying order.
        flipped = tf.raw_ops.SparseMatrixTranspose(input=self._matrix, type=tf.float32)
        return _product(flipped, dense)


def _product(matrix: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    product = tf.raw_ops.SparseMatrixMatMul(a=matrix, b=dense)
    return tf.ensure_shape(product, [None, dense.shape[1]])
