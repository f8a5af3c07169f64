"""Keeps a ranker until a weight changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.ranking.batches import BatchRanker
from tfrecs.ranking.ranker import Ranker
from tfrecs.ranking.retrieval import traced


def _row_sums(weight: keras.Variable) -> tf.Tensor:
    """A randomly weighted sum of each row, so that a change to any number shows."""
    if len(weight.shape) < 2:
        return tf.reshape(weight, [-1])
    # After a sparse update TensorFlow would otherwise copy the table to read it.
    tf.raw_ops.DisableCopyOnRead(resource=weight.value.handle)
    mix = np.random.default_rng(0).uniform(1, 2, weight.shape[-1]).astype(weight.dtype)
    return tf.reshape(tf.linalg.matvec(weight, mix), [-1])


class RankerCache:
    """Weights can be changed in ways that nothing announces, so each call reads all."""

    def __init__(self, branches: Sequence[Branch], head: Head) -> None:
        self._branches, self._head = branches, head
        self._read: Callable | None = None
        self._ranker: BatchRanker | None = None
        self._sums = b""

    def row_sums(self) -> bytes:
        if self._read is None:
            weights = [
                w for b in self._branches for w in b.weights
            ] + self._head.weights
            self._read = traced(
                lambda: tf.concat(
                    [tf.cast(_row_sums(w), tf.float32) for w in weights], 0
                )
            )
        return bytes(self._read().numpy())

    def ranker(self) -> BatchRanker:
        sums, ranker = self.row_sums(), self._ranker
        if (
            ranker is None
            or sums != self._sums
            or ranker.corpus is not self._head.sources.corpus
        ):
            self._ranker = ranker = None  # The old tables go before the new are made.
            ranker = BatchRanker(Ranker(self._branches, self._head))
            self._sums, self._ranker = sums, ranker
        return ranker
