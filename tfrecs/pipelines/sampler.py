"""The shared base of the streams: a batch is a pure function of its number."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Nothing here has Python control flow on tensors, and conversion takes seconds.
traced_as_is: Callable[..., Any] = tf.autograph.experimental.do_not_convert


def subseed(seed: tf.Tensor, number: Any) -> tf.Tensor:
    """A distinct seed, [2], for each use of one."""
    return seed * 1_000_003 + tf.cast(number, tf.int64) + 1


class Sampler:
    """Cuts a fresh permutation of `slots` into batches of `size` in every epoch.

    With no state between batches, a stream can be sharded, resumed and computed in
    parallel without changing what it yields.
    """

    def __init__(self, slots: int, size: int) -> None:
        self.slots, self.size = slots, size
        self.steps = math.ceil(slots / size)

    def batch(self, slots: tf.Tensor, live: tf.Tensor, seed: tf.Tensor) -> Any:
        """The batch of these slots. Those not `live` only fill up the last one."""
        raise NotImplementedError

    def placed(self, slots: tf.Tensor, epoch_seed: tf.Tensor) -> tf.Tensor:
        """What `batch` gets for these slots in this epoch."""
        return slots

    def _numbered(
        self, step: tf.Tensor, epoch_seed: tf.Tensor
    ) -> tuple[Any, tf.Tensor]:
        places = step * self.size + tf.range(self.size, dtype=tf.int64)
        key = tf.random.stateless_uniform([3], epoch_seed, None, None, tf.int64)
        slots = tf.raw_ops.RandomIndexShuffle(
            index=places % self.slots,
            seed=key,
            max_index=tf.constant(self.slots - 1, tf.int64),
            rounds=8,
        )
        seed = subseed(epoch_seed, step)
        slots = self.placed(tf.reshape(slots, [self.size]), epoch_seed)
        batch = self.batch(slots, places < self.slots, seed)
        return batch, subseed(seed, 99)

    def epochs(self, seed: int, finish: Callable[[Any], Any]) -> tf.data.Dataset:
        """One epoch of `finish(batch)`, drawn afresh each time it is iterated."""

        def one(draw: tf.Tensor, step: tf.Tensor) -> Any:
            return finish(self._numbered(step, tf.stack([draw, seed]))[0])

        draws = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1)
        repeated = draws.flat_map(
            traced_as_is(lambda draw: tf.data.Dataset.from_tensors(draw).repeat())
        )
        return (
            tf.data.Dataset.zip(repeated, tf.data.Dataset.range(self.steps))
            .map(traced_as_is(one))
            .apply(tf.data.experimental.assert_cardinality(self.steps))
            .prefetch(2)
        )

    def endless(
        self,
        seed: int,
        finish: Callable[[Any, tf.Tensor], Any],
        first: int,
        stride: int,
    ) -> tf.data.Dataset:
        """`finish(batch, seed)` for batches `first`, `first + stride` and so on."""

        def one(number: tf.Tensor) -> Any:
            epoch_seed = tf.stack([number // self.steps, seed])
            return finish(*self._numbered(number % self.steps, epoch_seed))

        # Rewriting so short a pipeline takes longer than it saves.
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        numbers = tf.data.Dataset.range(first, 2**62, stride)
        return numbers.map(traced_as_is(one)).prefetch(2).with_options(options)
