"""The block of a sequence tower: nearly all matrix products, and no attention."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tfrecs.layers.base import CorpusLayer, dropout, reseed, stock_dense

# The first distance, in baskets, of each band that shares a weight.
BANDS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 32, 42, 56, 72, 96], "i")
_BAND_OF = np.searchsorted(BANDS, np.arange(BANDS[-1] + 1), "right").astype("i") - 1
_GROUPS = 4


def normalised(vectors: tf.Tensor) -> tf.Tensor:
    """Each vector over the root of its mean square."""
    squares = tf.reduce_mean(tf.square(vectors), -1, keepdims=True)
    return vectors * tf.math.rsqrt(squares + 1e-6)


class GatedAverage(CorpusLayer):
    """x_t ← x_t + W_o·(silu(W_g·norm(x_t)) ⊙ norm(Σ_{s≤t} a_ts·W_v·norm(x_s))).

    a_ts is a learnt weight for the distance t − s, which adds up to 1 over s. Groups of
    channels have their own weights, and start with memories from short to long.
    """

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__(width=width)
        self.groups = math.gcd(width, _GROUPS)
        self.gates, self.values = stock_dense(width, width), stock_dense(width, width)
        self.outputs = stock_dense(width, width, scale=0.25, use_bias=False)
        for layer in self.sublayers():
            reseed(layer, rng)
        logs = -np.linspace(2, 0.3, self.groups)[:, None] * np.log1p(BANDS)
        self.band_logs = self.add_array("band_logs", logs, step_scale=5)
        self.built = True

    def call(
        self,
        states: tf.Tensor,
        shares: tf.Tensor,
        distances: tf.Tensor,
        *,
        last_only: bool = False,
        rate: float = 0.0,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """New states, [rows, slots, width], or [rows, 1, width] for the `last_only`.

        Args:
            states: [rows, slots, width].
            shares: What each slot weighs for each other, 0 if hidden, [rows, slots, slots].
            distances: How far back it lies, [slots, slots].
        """
        if last_only:
            shares, distances = shares[:, -1:], distances[-1:]
        rows, wanted, slots = (
            n or tf.shape(shares)[at] for at, n in enumerate(shares.shape)
        )
        width, groups = self.width, self.groups
        bands = tf.gather(_BAND_OF, tf.maximum(tf.minimum(distances, BANDS[-1]), 0))
        chosen = tf.cast(
            tf.reshape(bands, [-1]) == np.arange(len(BANDS), dtype="i")[:, None],
            tf.float32,
        )
        by_distance = tf.reshape(
            tf.exp(self.band_logs) @ chosen, [groups, wanted, slots]
        )
        weights = shares[:, None] * by_distance
        weights /= tf.reduce_sum(weights, -1, keepdims=True)
        inputs = normalised(states)
        values = self.values(tf.reshape(inputs, [-1, width]))
        values = tf.reshape(values, [rows, slots, groups, width // groups])
        means = weights @ tf.transpose(values, [0, 2, 1, 3])
        means = tf.reshape(tf.transpose(means, [0, 2, 1, 3]), [-1, width])
        if last_only:
            states, inputs = states[:, -1:], inputs[:, -1:]
        gates = self.gates(tf.reshape(inputs, [-1, width]))
        gated = dropout(gates * tf.sigmoid(gates) * normalised(means), rate, seed)
        return states + tf.reshape(self.outputs(gated), [rows, wanted, width])
