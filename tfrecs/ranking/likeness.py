"""Cosines between items, by their vectors in a model's first branch."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrecs.pipelines.sparse import Entries, variable
from tfrecs.ranking.frozen import take
from tfrecs.ranking.logits import FrozenModel, in_chunks

WEIGHT = 10.0  # Beside a user's logits, a cosine of a tenth less costs one unit.


class Likeness:
    def __init__(self, frozen: FrozenModel) -> None:
        self._vectors = frozen.branches[0].summaries
        norms = np.linalg.norm(self._vectors.numpy(), axis=1)
        # An untouched item's vector is only its random start.
        floored = frozen.floored().numpy()
        self._scales = variable(1 / np.maximum(norms, np.float32(1e-12)))
        self._most = variable(np.where(floored, -1, 1).astype(np.float32))

    def units(self, items: tf.Tensor) -> tf.Tensor:
        return take(self._vectors, items) * take(self._scales, items)[..., None]

    def direction(self, liked: Entries, count: tf.Tensor) -> tf.Tensor:
        """The unit vector along the sum of each row's items' unit vectors."""
        sums = tf.math.unsorted_segment_sum(
            self.units(liked.columns), liked.rows, count
        )
        return tf.math.l2_normalize(sums, 1)

    def catalogue(self, directions: tf.Tensor) -> tf.Tensor:
        """[B, items]."""
        products = tf.matmul(directions, self._vectors, transpose_b=True)
        return tf.minimum(products * self._scales, self._most)

    def listed(self, directions: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """For each row's own items, [B, n]."""

        def products(rows: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
            return tf.linalg.matvec(take(self._vectors, rows), own)

        found = in_chunks(products, tf.shape(items)[1], items, directions)
        return tf.minimum(found * take(self._scales, items), take(self._most, items))
