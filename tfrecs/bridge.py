"""tfrecs models in TensorFlow Recommenders (`tfrs`).

`tfrs` needs `tf.keras` to be Keras 2, so set `TF_USE_LEGACY_KERAS=1` before TensorFlow
is imported. tfrecs models stay Keras 3; only arrays cross between the two.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.graph import Side
from tfrecs.data.ids import UNKNOWN, as_index
from tfrecs.models import Recommender
from tfrecs.models.inputs import id_tensor
from tfrecs.ranking.answers import Answers

if not importlib.util.find_spec("tensorflow_recommenders"):
    # On macOS its requirements would take TensorFlow back to 2.16.
    _INSTALL = (
        f"--no-deps tensorflow-recommenders 'tf-keras=={tf.__version__.rsplit('.', 1)[0]}.*'"
        if sys.platform == "darwin"
        else "tensorflow-recommenders"
    )
    raise ImportError(
        f"tfrecs.bridge needs TensorFlow Recommenders: pip install {_INSTALL}"
    )
if not tf.keras.Model.__module__.startswith("tf_keras"):
    raise ImportError(
        "TensorFlow Recommenders needs Keras 2, but tf.keras is already Keras 3. Restart "
        'Python and set os.environ["TF_USE_LEGACY_KERAS"] = "1" before any import of '
        "TensorFlow or Keras."
    )

import tensorflow_recommenders as tfrs


def vectors(model: Recommender) -> tuple[np.ndarray, np.ndarray]:
    """User and item vectors whose inner product is the model's logit.

    Two columns follow the towers': the item's bias and its popularity. Row 0 of each
    is for unknown ids, so a stranger gets popular items here too.
    """
    users, items = model.user_vectors().to_numpy(), model.item_vectors().to_numpy()
    users, items = (
        np.pad(users, [(0, 0), (0, 1)]),
        np.column_stack([items, model.corpus.selling]),
    )
    stranger, nothing = np.zeros((2, users.shape[1]), np.float32)
    stranger[-1], nothing[-2:] = 1, items[:, -2:].min(0)
    return np.vstack([stranger, users]), np.vstack([nothing, items])


def _tower(model: Recommender, side: Side, table: np.ndarray) -> Any:
    layers = tf.keras.layers
    lookup = layers.StringLookup(
        vocabulary=list(model.corpus.ids(side).texts), oov_token=""
    )
    embedding = layers.Embedding(*table.shape)
    tower = tf.keras.Sequential(
        [layers.InputLayer((), dtype=tf.string), lookup, embedding]
    )
    embedding.set_weights([table])
    return tower


def towers(model: Recommender) -> tuple[Any, Any]:
    """Trainable Keras 2 copies of the user and the item tower, from string ids."""
    users, items = vectors(model)
    return _tower(model, "user", users), _tower(model, "item", items)


def _indexed(model: Recommender, kind: Any, k: int, query: bool, **options: Any) -> Any:
    users, items = vectors(model)
    ids = model.corpus.item_ids
    index = kind(
        _tower(model, "user", users) if query else None,
        k=min(checks.positive_int("k", k), len(ids)),
        **options,
    )
    return index.index(tf.constant(items[1:]), tf.constant(ids.encoded()))


def brute_force(model: Recommender, k: int = 10) -> Any:
    """A `BruteForce` index from user ids to logits and item ids, as strings.

    It does not leave out seen items; its `query_with_exclusions` does.
    """
    return _indexed(model, tfrs.layers.factorized_top_k.BruteForce, k, query=True)


def scann(model: Recommender, k: int = 10, **options: Any) -> Any:
    """The same as a `ScaNN` index, which needs the `scann` package."""
    options.setdefault("num_leaves", max(round(len(model.corpus.item_ids) ** 0.5), 1))
    return _indexed(model, tfrs.layers.factorized_top_k.ScaNN, k, query=True, **options)


def factorized_top_k(
    model: Recommender, ks: Sequence[int] = (1, 5, 10, 50, 100)
) -> Any:
    """A `FactorizedTopK` metric over the model's items. Feed it `towers` outputs."""
    index = _indexed(
        model, tfrs.layers.factorized_top_k.BruteForce, max(ks), query=False
    )
    return tfrs.metrics.FactorizedTopK(index, ks=ks)


def rerank(
    model: Recommender,
    index: Any,
    users: Any,
    k: int = 10,
    *,
    candidates: int | None = None,
) -> pd.DataFrame:
    """Retrieves with any `tfrs` index of raw ids, then orders with any tfrecs model.

    What is left out, and the columns, are as in `recommend`.
    """
    users, corpus = as_index(users), model.corpus
    _, retrieved = index(id_tensor(users), k=candidates)
    items = corpus.item_ids.rows(retrieved.numpy().ravel()).reshape(retrieved.shape)
    rows = corpus.user_ids.rows(users)
    seen = corpus.seen.without(corpus.histories) if model.repeats else corpus.seen
    items[seen.contains(rows[:, None], items)] = UNKNOWN
    ranker = model.ranker()
    return Answers(ranker).recommendations(
        users, ranker.rank(rows, items, checks.positive_int("k", k))
    )
