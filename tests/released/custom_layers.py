"""Layers as a user writes them, following docs/architecture.md of release 0.2.0."""

import keras
import tensorflow as tf

from tfrecs import layers


@keras.saving.register_keras_serializable("released")
class Distance(layers.Interaction):
    """logit = −|u − v|²."""

    bilinear = False

    def score(self, users, items):
        return -tf.reduce_sum(tf.square(users - items), -1)


@keras.saving.register_keras_serializable("released")
class Squashed(layers.Tower):
    """x = tanh(table[id] · kernel + bias)."""

    def __init__(self, width=4, name=None):
        super().__init__(name, width=width)

    def create_weights(self, side, rng):
        count = len(self.sources.store.ids(side))
        self.table = self.add_table("table", [count], self.width, 0.1, rng, 25.0)
        self.kernel, self.bias = self.add_dense("mix", self.width, self.width, rng)

    def read(self, request):
        return request.rows

    def encode(self, features, seed=None):
        return tf.tanh(tf.gather(self.table.value, features) @ self.kernel + self.bias)
