"""What all layers share: seeded weights, and tables that are read row by row."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

serializable = keras.saving.register_keras_serializable("tfrecs.layers")
ID_STEP_SCALE = 25.0  # See `add_array`.


class CorpusLayer(keras.layers.Layer):
    """A layer whose weights are sized by the corpus, so that a model creates them.

    Its keyword arguments are its attributes and its config.
    """

    built: bool

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        super().__init__(name=name, dtype="float32")
        self._setting_names = " ".join(settings)
        # In a namespace, so that Keras does not save the same things twice.
        self._created = SimpleNamespace(state=[])
        for setting, value in settings.items():
            setattr(self, setting, value)

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._setting_names.split()}
        return {
            name: keras.saving.serialize_keras_object(value)
            if isinstance(value, keras.Layer)
            else value
            for name, value in settings.items()
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: unbuilt(value) for name, value in config.items()})

    def sublayers(self) -> list[keras.Layer]:
        found = (tf.nest.flatten(v) for n, v in vars(self).items() if n[0] != "_")
        return [
            each for flat in found for each in flat if isinstance(each, keras.Layer)
        ]

    @contextmanager
    def creating(self) -> Iterator[None]:
        """What the block creates replaces what it created for an earlier corpus."""
        self._dropped = self._created.state
        self._dropped.clear()  # Keras stops tracking what leaves a layer's list.
        kept = [*self.weights, *self.sublayers()]
        yield
        known = set(
            map(id, kept + [w for each in self.sublayers() for w in each.weights])
        )
        now = [*self.weights, *self.sublayers()]
        self._created.state = [each for each in now if id(each) not in known]
        self.built = True

    def add_array(
        self, name: str, values: Any, step_scale: float = 1.0, **options: Any
    ) -> keras.Variable:
        """A weight that starts from these values.

        `step_scale` multiplies `RowAdam`'s learning rate. A table's row is updated far
        less often than a dense kernel, so it needs longer steps.
        """
        values = np.asarray(values, np.float32)
        weight = self.add_weight(
            shape=values.shape, initializer="zeros", name=name, **options
        )
        weight.assign(values)
        weight.step_scale = step_scale
        return weight

    def add_dense(
        self, name: str, inputs: int, outputs: int, rng: np.random.Generator
    ) -> list[keras.Variable]:
        """A Glorot-uniform kernel and a zero bias."""
        kernel = keras.initializers.GlorotUniform(_seed(rng))((inputs, outputs))
        return [
            self.add_array(f"{name}_kernel", kernel),
            self.add_array(f"{name}_bias", np.zeros(outputs)),
        ]

    def add_table(
        self,
        name: str,
        sections: Sequence[int],
        width: int,
        spread: float,
        rng: np.random.Generator,
        step_scale: float,
    ) -> keras.Variable:
        """A weight with a row for each id, drawn from N(0, spread²).

        `sections` has the number of rows for each kind of id, so that it can grow.
        """
        values = rng.standard_normal((sum(sections), width), np.float32)
        values *= spread
        table = self.add_array(name, values, step_scale)
        table.sections = tuple(sections)
        return table


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def stock_dense(
    inputs: int, units: int, scale: float = 1.0, **options: Any
) -> keras.layers.Dense:
    """A built `Dense` whose outputs start with `scale` times its inputs' variance."""
    start = keras.initializers.VarianceScaling(scale)
    layer = keras.layers.Dense(
        units, kernel_initializer=start, dtype="float32", **options
    )
    layer.build((None, inputs))
    return layer


def unbuilt(config: Any) -> Any:
    """The layer that a config describes, before its model sizes it; else the value."""
    if not (isinstance(config, dict) and "class_name" in config):
        return config
    return keras.saving.deserialize_keras_object({**config, "build_config": None})


def reseed(layer: keras.Layer, rng: np.random.Generator) -> None:
    """Starts a stock layer's weights and dropout again from the model's seed."""
    if isinstance(layer, CorpusLayer):
        return
    for weight in layer.weights:
        role = weight.name.removesuffix("_kernel")
        maker = getattr(layer, f"{role}_initializer", None)
        if maker is not None and getattr(layer, weight.name, None) is not None:
            config = maker.get_config()
            if config.get("seed", 0) is None:
                maker = maker.from_config({**config, "seed": _seed(rng)})
            weight.assign(maker(weight.shape, weight.dtype))
        if role == "embeddings":
            weight.step_scale = ID_STEP_SCALE
    if hasattr(layer, "seed_generator"):
        layer.seed_generator.state.assign(
            [getattr(layer, "seed", None) or _seed(rng), 0]
        )
    inner = getattr(layer, "layers", None) or CorpusLayer.sublayers(layer)
    for each in inner:
        reseed(each, rng)


Snapshot = list[tuple[np.ndarray, Sequence[int]]]


def _sections(weight: keras.Variable) -> Sequence[int]:
    return getattr(weight, "sections", weight.shape[:1])


def snapshot(weights: Sequence[keras.Variable]) -> Snapshot:
    return [(weight.numpy(), _sections(weight)) for weight in weights]


def inherit(weights: Sequence[keras.Variable], older: Snapshot) -> None:
    """Copies weights into those of a corpus that has grown. New rows keep their start."""
    for weight, (values, sections) in zip(weights, older, strict=True):
        if weight.shape != values.shape:
            pieces, values = np.split(values, np.cumsum(sections)[:-1]), weight.numpy()
            for start, piece in zip(
                np.cumsum([0, *_sections(weight)]), pieces, strict=False
            ):
                values[start : start + len(piece)] = piece
        weight.assign(values)


def _allows_xla() -> bool:
    """Keras refuses XLA on Apple's GPUs, with deterministic ops and on several replicas."""
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        return False
    with tf.init_scope(), warnings.catch_warnings(action="ignore"):
        probe = keras.Sequential(name="probe")
        probe.jit_compile = True
    return bool(probe.jit_compile)


def compiled_if(large: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function under XLA, which takes a while to compile and needs fixed shapes."""
    if not (large and _allows_xla()):
        return function
    return tf.function(function, jit_compile=True, autograph=False)


def is_on(switch: keras.Variable) -> bool:
    """A switch's value now, also while a function is being traced."""
    with tf.init_scope():
        return bool(switch.value.numpy())


def table_rows(table: keras.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Rows of a table, with a gradient that names those rows only."""
    return tf.gather(table.value, rows)


def decayed(vectors: tf.Tensor, penalties: tf.Tensor) -> tf.Tensor:
    """The vectors, with the gradient of Σ penalty·|vector|² added to theirs. As a term
    of the loss it would take three times as many passes over them."""

    @tf.custom_gradient
    def identity(values: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return upstream + 2 * penalties[..., None] * values

        return tf.identity(values), gradient

    return identity(vectors)


def dropout(values: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    """Dropout while training, which is when there is a seed."""
    if seed is None or not rate:
        return values
    kept = tf.random.stateless_uniform(tf.shape(values), seed) >= rate
    return values * (tf.cast(kept, tf.float32) / (1 - rate))


def dense(values: tf.Tensor, kernel: Any, bias: Any = None) -> tf.Tensor:
    """values·kernel + bias on the last axis, as one matrix product."""
    product = tf.reshape(values, [-1, kernel.shape[0]]) @ tf.convert_to_tensor(kernel)
    if bias is not None:
        product = tf.nn.bias_add(product, bias)
    leading = [
        size or tf.shape(values)[at] for at, size in enumerate(values.shape[:-1])
    ]
    return tf.reshape(product, [*leading, kernel.shape[1]])


def spread_out(vectors: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """vectors[places] for computed vectors, with a dense gradient."""

    @tf.custom_gradient
    def gather(source: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(upstream, places, tf.shape(source)[0])

        return tf.gather(source, places), gradient

    return gather(vectors)
