"""The best k columns of each row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.pipelines.sparse import marked
from tfrecs.ranking.frozen import by_row

BANNED = -np.inf


class Top(NamedTuple):
    """Item rows and their logits, [B, width], of which the first `count` are real.

    Attributes:
        cosines: Marks the rows that hold cosines instead of logits.
    """

    items: tf.Tensor
    logits: tf.Tensor
    count: tf.Tensor
    known: tf.Tensor
    cosines: tf.Tensor

    def scores(self) -> tf.Tensor:
        return tf.where(self.cosines[:, None], self.logits, tf.sigmoid(self.logits))

    def widened(self, width: tf.Tensor) -> Top:
        more = [[0, 0], [0, tf.maximum(width - tf.shape(self.items)[1], 0)]]
        return self._replace(
            items=tf.pad(self.items, more), logits=tf.pad(self.logits, more)
        )


def either(first: tf.Tensor, one: Top, other: Top) -> Top:
    """The marked rows of one, and the rest of the other."""
    width = tf.maximum(tf.shape(one.items)[1], tf.shape(other.items)[1])
    fields = zip(one.widened(width), other.widened(width), strict=True)
    return Top(*(by_row(first, a, b) for a, b in fields))


def without(logits: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """The logits with these cells banned."""
    # Building a mask is several times as fast as scattering into the logits.
    banned = marked(rows, columns, tf.shape(logits)[0], logits.shape[1])
    return tf.where(banned, BANNED, logits)


def best(
    logits: tf.Tensor, k: tf.Tensor, known: tf.Tensor, items: tf.Tensor | None = None
) -> Top:
    """Each row's own `k` best, leaving out the banned; ties go to the earlier column.

    `items` says which item each column is, where that is not its number.
    """
    width = tf.minimum(tf.maximum(tf.reduce_max(k), 1), tf.shape(logits)[1])
    values, columns = tf.math.top_k(logits, width)
    if items is not None:
        columns = tf.gather(items, columns, batch_dims=1)
    real = (values > BANNED) & (tf.range(width) < k[:, None])
    count = tf.reduce_sum(tf.cast(real, tf.int32), 1)
    return Top(columns, values, count, known, tf.zeros_like(known))
