"""Towers around another, such as one with stock Keras layers on top."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.layers.base import serializable
from tfrecs.layers.towers import Hints, Tower, TowerInput
from tfrecs.pipelines.sparse import Entries, Sources


class WrappingTower(Tower):
    """A tower around another, whose ways it has."""

    def __init__(self, base: Tower, name: str | None = None, **settings: Any) -> None:
        super().__init__(name, base=base, **settings)
        self.reads_history, self.entries = base.reads_history, base.entries
        self.recency, self.reads_events = base.recency, base.reads_events
        self.rows_at_once, self.window = base.rows_at_once, getattr(base, "window", 16)

    def bind(self, sources: Sources, side: Side, rng: np.random.Generator) -> None:
        """The base starts as it would alone."""
        self.base.bind(sources, side, rng)
        super().bind(
            sources, side, np.random.default_rng(self.base.seeds.state.numpy())
        )

    def read_items_with(self, tower: Any) -> None:
        self.base.read_items_with(tower)

    def hints(self, catalogue: int) -> Hints:
        return self.base.hints(catalogue)

    def item_inputs(self) -> Any:
        return self.base.item_inputs()

    def recency_switches(self) -> list[keras.Variable]:
        return self.base.recency_switches()


@serializable
class StackedTower(WrappingTower):
    """x = top(base(id)), [n, the width of top's output].

    Args:
        base: A tower that gives vectors, such as an `IdTower` or a `HistoryTower`.
        top: Any Keras layer, such as a `keras.Sequential`. Its starting weights and its
            dropout follow the model's seed.

    Example:
        >>> top = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(32)])
        >>> tower = StackedTower(HistoryTower(64), top)
    """

    def __init__(self, base: Tower, top: keras.Layer, name: str | None = None) -> None:
        super().__init__(base, name, top=top)
        self.width = top(keras.KerasTensor((None, base.width))).shape[-1]

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        """The top has its own."""

    def table_floats(self, corpus: Corpus, side: Side) -> int:
        return self.base.table_floats(corpus, side)

    def read(self, request: TowerInput) -> Any:
        return self.base.read(request)

    def blank(self, features: Any) -> tf.Tensor | None:
        return self.base.blank(features)

    def encode(self, features: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        vectors = self.top(self.base.encode(features, seed), training=seed is not None)
        return tf.cast(vectors, tf.float32)

    def encode_history(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.top(self.base.encode_history(history, count)), tf.float32)
