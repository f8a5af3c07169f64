"""Losses of a block's rows.

Each takes `logits` and `roles`, [B, C + P], and `weights`, [B, C + P]: the share of a
user's unseen items that each negative stands for, and 0 elsewhere. The positives are
among the `last` columns, if there are any such, and their mean is weighted by
`strengths`. It returns [B].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecs.pipelines.block_stream import POSITIVE

Loss = Callable[..., tf.Tensor]


@tf.custom_gradient
def _softplus(logits: tf.Tensor) -> Any:
    small = tf.exp(-tf.abs(logits))
    slope = tf.where(logits > 0, 1.0, small) / (1 + small)
    return tf.nn.relu(logits) + tf.math.log(
        1 + small
    ), lambda upstream: upstream * slope


def _mean_over_positives(roles: tf.Tensor, strengths: Any) -> tf.Tensor:
    positive = tf.cast(roles == POSITIVE, tf.float32) * strengths
    return positive / tf.maximum(tf.reduce_sum(positive, 1, keepdims=True), 1e-9)


def log_loss(
    logits: tf.Tensor,
    roles: tf.Tensor,
    weights: tf.Tensor,
    ratio: tf.Tensor,
    last: int,
    strengths: Any = 1.0,
) -> tf.Tensor:
    """mean_pos −log σ(s) + ratio·mean_neg −log σ(−s)."""
    signed = tf.where(roles == POSITIVE, -logits, logits)
    cell_weights = _mean_over_positives(roles, strengths) + ratio[:, None] * weights
    return tf.reduce_sum(cell_weights * _softplus(signed), 1)


def softmax_loss(
    logits: tf.Tensor,
    roles: tf.Tensor,
    weights: tf.Tensor,
    ratio: tf.Tensor,
    last: int,
    strengths: Any = 1.0,
) -> tf.Tensor:
    """log(mean_pos eˢ + ratio·mean_neg eˢ) − mean_pos s."""
    positives = _mean_over_positives(roles, strengths)
    cell_weights = positives + ratio[:, None] * weights
    counted = tf.where(cell_weights > 0, logits, -1e9)
    peaks = tf.stop_gradient(tf.reduce_max(counted, 1, keepdims=True))
    total = tf.reduce_sum(cell_weights * tf.exp(counted - peaks), 1)
    return tf.math.log(total) - tf.reduce_sum(positives * (logits - peaks), 1)


def bpr_loss(
    logits: tf.Tensor,
    roles: tf.Tensor,
    weights: tf.Tensor,
    ratio: tf.Tensor,
    last: int,
    strengths: Any = 1.0,
) -> tf.Tensor:
    """mean −log σ(s_pos − s_neg), the negatives taking the positives in turn."""
    counts = tf.reduce_sum(tf.cast(roles[:, -last:] == POSITIVE, tf.int32), 1)
    turns = tf.range(last)[None] % tf.maximum(counts, 1)[:, None]
    width = tf.shape(logits)[1]

    def of_partners(values: tf.Tensor) -> tf.Tensor:
        cycle = tf.gather(values[:, -last:], turns, batch_dims=1)
        return tf.tile(cycle, [1, width // last + 1])[:, :width]

    if tf.is_tensor(strengths):
        shares = of_partners(_mean_over_positives(roles, strengths))
        weights *= shares * tf.cast(counts, tf.float32)[:, None]
    return tf.reduce_sum(weights * _softplus(logits - of_partners(logits)), 1)


LOSSES: dict[str, Loss] = {"log": log_loss, "softmax": softmax_loss, "bpr": bpr_loss}
