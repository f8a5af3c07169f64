"""The first layer of every model: raw ids to rows. It also saves the model's data."""

from __future__ import annotations

from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.data.ids import PADDING, UNKNOWN, WHOLE_NUMBER
from tfrecs.layers.base import CorpusLayer, serializable
from tfrecs.pipelines.sparse import Sources


def id_strings(ids: tf.Tensor) -> tf.Tensor:
    """The id rule for tensors: 196 and 196.0 become "196"."""
    ids = tf.convert_to_tensor(ids)
    if ids.dtype.is_floating:
        whole = tf.strings.as_string(tf.cast(ids, tf.int64))
        return tf.where(
            ids == tf.floor(ids), whole, tf.strings.as_string(ids, shortest=True)
        )
    return ids if ids.dtype == tf.string else tf.strings.as_string(ids)


def plain_ids(ids: tf.Tensor) -> tf.Tensor:
    """`plain_id` for tensors."""
    trimmed = tf.strings.regex_replace(ids, PADDING, "")
    return tf.strings.regex_replace(trimmed, WHOLE_NUMBER, r"\1")


def id_table(keys: Any, rows: Any) -> tf.lookup.experimental.MutableHashTable:
    """An export saves a mutable table with the variables, and a static one in the graph."""
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, UNKNOWN)
    table.insert(keys, rows)
    return table


def look_up(table: Any, ids: tf.Tensor) -> tf.Tensor:
    """`Ids.rows` for strings: the row of each as it is spelt, or else as `plain_id`."""
    rows = table.lookup(ids)
    return tf.where(rows == UNKNOWN, table.lookup(plain_ids(ids)), rows)


@serializable
class Lookup(CorpusLayer):
    """User and item ids, [batch] each, to their rows, [batch, 2]; -1 if unknown.

    The corpus and the mark of training are saved with its weights, so that no weight
    is ever restored without them.
    """

    trained = False

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> NoReturn:
        raise TypeError(
            "clone_model cannot copy a tfrecs model, whose layers hold its data. Copy it "
            "with model.save and tfrecs.load, or construct a new one."
        )

    def bind(self, sources: Sources) -> None:
        self.sources = sources
        self.built = True

    def rows(self, side: Side, ids: tf.Tensor) -> tf.Tensor:
        def table() -> tf.lookup.StaticHashTable:
            keys, rows = self.sources.corpus.ids(side).lookup_pairs()
            return tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(keys, rows),
                UNKNOWN,
                experimental_is_anonymous=True,
            )

        return look_up(self.sources.cached(("ids", side), table), ids)

    def call(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.stack([self.rows("user", users), self.rows("item", items)], -1)

    def compute_output_spec(self, users: Any, items: Any) -> Any:
        return keras.KerasTensor((None, 2), "int32")

    def save_own_variables(self, store: Any) -> None:
        arrays = self.sources.corpus.to_arrays() | {"trained": np.array([self.trained])}
        for name, array in arrays.items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        names = store.keys()  # Keras's store cannot be iterated itself.
        arrays = {name: np.asarray(store[name]) for name in names}
        if "starts" in arrays:
            arrays = _from_format_1(arrays)
        trained = bool(arrays.pop("trained")[0])
        loaded = Corpus.from_arrays(arrays)
        found, wanted = loaded.sizes, self.sources.corpus.sizes
        if found != wanted:
            raise ValueError(
                f"The weights are for {found} entities, items, users and features, but the model "
                f"has {wanted}. Open a whole saved model with tfrecs.load instead."
            )
        self.sources.reset(loaded)
        self.trained = trained


def _from_format_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """It kept each user's distinct items in order, with their counts and no times."""
    lengths = np.diff(arrays.pop("starts"))
    return {
        "users": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
        "items": arrays.pop("columns"),
        "positive": np.ones(lengths.sum(), bool),
        "order": np.append(arrays.pop("timed"), 0),
        "trained": np.array([True]),  # `models.saving` finds the untrained ones.
        **arrays,
    }
