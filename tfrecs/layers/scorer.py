"""The one sum of branches and biases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrecs.layers.interactions import Interaction
from tfrecs.pipelines.sparse import cell_keys


class Matches(NamedTuple):
    """What the matching terms add to a few pairs of a query and an item, [pairs] each."""

    rows: tf.Tensor
    items: tf.Tensor
    logits: tf.Tensor

    def at(self, rows: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """The sum for each of these pairs, in any shape; 0 for most."""
        asked, count = cell_keys(rows, items), tf.size(self.rows)
        keys = [cell_keys(self.rows, self.items), tf.reshape(asked, [-1])]
        distinct, places = tf.unique(tf.concat(keys, 0))
        sums = tf.math.unsorted_segment_sum(
            self.logits, places[:count], tf.size(distinct)
        )
        return tf.reshape(tf.gather(sums, places[count:]), tf.shape(asked))

    def added_to(self, grid: tf.Tensor) -> tf.Tensor:
        """The logits of every item, [B, items], with these added."""
        cells = tf.stack([self.rows, self.items], 1)
        return tf.tensor_scatter_nd_add(grid, cells, self.logits)


class Scorer(NamedTuple):
    """logit = bias + Σ_k share_k·interaction_k(user part_k, item part_k).

    The Keras graph, the losses, validation and ranking all add up here.
    """

    interactions: Sequence[Interaction]
    shares: Sequence[Any]

    @property
    def bilinear(self) -> bool:
        return all(interaction.bilinear for interaction in self.interactions)

    def total(self, bias: Any, logits: Sequence[tf.Tensor]) -> tf.Tensor:
        """The sum, from each branch's own logits."""
        terms = (s * each for s, each in zip(self.shares, logits, strict=True))
        return sum(terms, tf.convert_to_tensor(bias))

    def pairs(self, users: Sequence[Any], items: Sequence[Any], bias: Any) -> tf.Tensor:
        """Logits of aligned parts, [n], or of users [B, 1] and their items [B, n]."""
        parts = zip(self.interactions, users, items, strict=True)
        return self.total(
            bias, [each.score(mine, theirs) for each, mine, theirs in parts]
        )

    def grid(
        self,
        users: Sequence[Any],
        items: Sequence[Any],
        bias: Any,
        pairwise: Callable[..., tf.Tensor] | None = None,
    ) -> tf.Tensor:
        """Logits of B users against C items, [B, C].

        `pairwise(interaction, users, items)` may compute a costly grid in pieces.
        """
        terms = []
        for each, share, mine, theirs in zip(*self, users, items, strict=True):
            if each.bilinear:  # Scaling the users is cheaper than scaling the grid.
                terms.append(each.grid(share * mine, theirs))
            else:
                terms.append(share * (pairwise or type(each).grid)(each, mine, theirs))
        return tf.nn.bias_add(tf.add_n(terms), bias)
