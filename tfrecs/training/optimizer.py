"""Adam for tables, at a cost that follows the batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


def _merged(gradient: tf.IndexedSlices) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct rows that a gradient names, and the sum for each."""
    rows, places = tf.unique(gradient.indices)
    return rows, tf.cond(
        tf.size(rows) == tf.size(places),
        lambda: gradient.values,
        lambda: tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows)),
    )


@keras.saving.register_keras_serializable("tfrecs")
class RowAdam(keras.optimizers.Optimizer):
    """Adam that reads and writes only the rows that a gradient names.

    For a row last updated Δ steps ago, and now for the n-th time:

        m ← β₁^Δ·m + (1 − β₁^Δ)·g
        v ← β₂·v + (1 − β₂)·mean(g²)
        row ← row − rate·step_scale·m / (√(v / (1 − β₂ⁿ)) + ε)

    Momentum fades with time, not with visits, so a row seen once an epoch does not
    follow stale gradients. One v for a whole row halves Adam's memory. `step_scale`
    is an attribute of the weight and is 1 unless its layer sets it.
    """

    def __init__(
        self,
        learning_rate: float = 5e-4,
        beta_1: float = 0.9,
        beta_2: float = 0.97,
        epsilon: float = 1e-10,
        name: str = "row_adam",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._step_scales = [getattr(each, "step_scale", 1.0) for each in variables]
        self._momenta, self._records, self._decays = [], [], [0.0] * len(variables)
        for variable in variables:
            self._momenta.append(self.add_variable_from_reference(variable, "momentum"))
            # For each row: v, 1 − β₂ⁿ, and the step of its last update.
            rows = variable.shape[0] if len(variable.shape) else 1
            self._records.append(self.add_variable((rows, 3), name="record"))

    def slow_down(self, variables: Sequence[keras.Variable], factor: float) -> None:
        """Shortens these variables' steps. Call it after `build` and before a step."""
        for variable in variables:
            self._step_scales[self._get_variable_index(variable)] *= factor

    def decay(self, variables: Sequence[keras.Variable], strength: float) -> None:
        """Makes each update also take step·strength·row from the rows that it names."""
        for variable in variables:
            self._decays[self._get_variable_index(variable)] = strength

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        at = self._get_variable_index(variable)
        momentum, record = self._momenta[at].value, self._records[at].value
        rows = None
        if isinstance(gradient, tf.IndexedSlices):
            rows, gradient = _merged(gradient)

        def read(table: Any) -> tf.Tensor:
            return (
                tf.convert_to_tensor(table) if rows is None else tf.gather(table, rows)
            )

        def written(values: tf.Tensor) -> Any:
            return values if rows is None else tf.IndexedSlices(values, rows)

        def for_rows(values: tf.Tensor) -> tf.Tensor:
            rank = len(variable.shape)
            return tf.reshape(values, [-1, *[1] * (rank - 1)] if rank else [])

        # Modulo 2²³, because float32 cannot count further.
        now = tf.cast(self.iterations % 2**23 + 1, tf.float32)
        squares, weight, then = tf.unstack(read(record), 3, axis=1)
        kept = for_rows(self.beta_1 ** ((now - then) % 2**23))
        velocity = gradient + kept * (read(momentum) - gradient)
        fresh = tf.reduce_mean(tf.square(gradient), list(range(1, len(variable.shape))))
        squares += (1 - self.beta_2) * (fresh - squares)
        weight += (1 - self.beta_2) * (1 - weight)
        rate = tf.cast(learning_rate, tf.float32) * self._step_scales[at]
        sizes = rate / (tf.sqrt(squares / weight) + self.epsilon)
        self.assign(momentum, written(velocity))
        self.assign(record, written(tf.stack([squares, weight, now + 0 * then], 1)))
        change = velocity * for_rows(sizes)
        if self._decays[at]:
            change += rate * self._decays[at] * read(variable)
        self.assign_sub(variable, written(change))

    def get_config(self) -> dict[str, Any]:
        own = {"beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
        return {**super().get_config(), **own}


class FusedAdam(keras.optimizers.Optimizer):
    """Adam as published, with each weight's update in one kernel instead of a dozen."""

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._moments = [
            [
                self.add_variable_from_reference(each, name)
                for name in ("mean", "square")
            ]
            for each in variables
        ]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        mean, square = self._moments[self._get_variable_index(variable)]
        step = tf.cast(self.iterations + 1, tf.float32)
        if isinstance(gradient, tf.IndexedSlices):  # Faster than TensorFlow's own way.
            rows = gradient.indices[:, None]
            gradient = tf.scatter_nd(rows, gradient.values, variable.shape)
        # After a sparse read TensorFlow would otherwise copy a table to change it.
        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=mean.value.handle,
            v=square.value.handle,
            beta1_power=0.9**step,
            beta2_power=0.999**step,
            lr=tf.cast(learning_rate, tf.float32),
            beta1=0.9,
            beta2=0.999,
            epsilon=1e-7,
            grad=gradient,
        )
