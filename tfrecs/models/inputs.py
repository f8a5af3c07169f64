"""Raw ids, in whatever form they are given, as the string tensors that a model takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrecs.data.graph import SIDES
from tfrecs.data.ids import as_index, id_texts
from tfrecs.layers.lookup import id_strings


def as_inputs(x: Any) -> Any:
    """Arrays, lists or a DataFrame of raw ids as string tensors; a stream as it is."""
    if isinstance(x, list | tuple) and len(x) == len(SIDES):
        x = dict(zip(SIDES, x, strict=True))
    if not isinstance(x, Mapping | pd.DataFrame):
        return x
    if missing := [side for side in SIDES if side not in x]:
        raise ValueError(f"The input has no {missing[0]!r}. Pass both user and item.")
    return {side: id_tensor(x[side]) for side in SIDES}


def id_tensor(ids: Any) -> Any:
    """Raw ids of any type as a string tensor."""
    if isinstance(ids, keras.KerasTensor):
        return ids
    if tf.is_tensor(ids):
        return id_strings(ids)
    column = ids[:, 0] if isinstance(ids, np.ndarray) and ids.ndim == 2 else ids
    return tf.constant(id_texts(as_index(column)).to_numpy(object), tf.string)
