"""The interaction in which two neighbourhoods meet pair by pair."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.layers.base import dense, serializable
from tfrecs.layers.graph import MASKED, mask_of, vectors_of
from tfrecs.layers.interactions import Interaction

ATTENTIONS = ("mean", "bi", "tanh", "product")


def _padding(members: tf.Tensor) -> tf.Tensor:
    """What to add to attention scores for the members' weights."""
    return tf.maximum(tf.math.log(mask_of(members)), MASKED)


@serializable
class Neighbourhood(Interaction):
    """logit = Σ_ij A_ij·Z_ij, with Z_ij = ⟨x_i, x_j⟩ and Σ_ij A_ij = 1.

    It takes `GraphTower` outputs, [..., members, width + 1]. Before their members' weights
    multiply it, A is

        mean      uniform
        bi        softmax_ij(w₁·x_i + w₂·x_j)
        tanh      softmax_ij(tanh(w₁·x_i + w₂·x_j) / temperature)
        product   softmax_ij(Z_ij / temperature)

    `mean` and `bi` factorise, so they are computed and served as two vectors.

    Args:
        attention: Which A.
        temperature: By default 10 for `product` and 1 for `tanh`.

    Example:
        >>> tower = GraphTower(32)
        >>> branch = Branch(tower, tower, Neighbourhood("product"))
    """

    takes_neighbourhoods = True

    def __init__(
        self,
        attention: str = "product",
        *,
        temperature: float | None = None,
        name: str | None = None,
    ) -> None:
        checks.one_of("attention", attention, ATTENTIONS)
        if temperature is None:
            temperature = 10.0 if attention == "product" else 1.0
        if not temperature > 0:
            raise ValueError(f"temperature must be positive, but it is {temperature}.")
        super().__init__(name, attention=attention, temperature=temperature)
        self.bilinear = attention in ("mean", "bi")

    def create_weights(
        self, user_width: int, item_width: int, rng: np.random.Generator
    ) -> None:
        if self.attention in ("bi", "tanh"):
            start = rng.normal(0, 0.01, (2, user_width))
            self.attention_weights = self.add_array("attention_weights", start)

    def _salience(self, members: tf.Tensor, side: int) -> tf.Tensor:
        """w·x for each member, where the attention has a w."""
        if self.attention in ("bi", "tanh"):
            weights = tf.pad(self.attention_weights[side], [[0, 1]])
            return dense(members, weights[:, None])[..., 0]
        return tf.zeros_like(mask_of(members))

    def _shares(self, members: tf.Tensor, side: int) -> tf.Tensor:
        return tf.nn.softmax(self._salience(members, side) + _padding(members))

    def _pooled(self, members: tf.Tensor, side: int) -> tf.Tensor:
        shares = self._shares(members, side)
        pooled = tf.matmul(tf.expand_dims(shares, -2), members)
        return vectors_of(tf.squeeze(pooled, -2))

    def user_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return self._pooled(vectors, 0) if self.bilinear else vectors

    def item_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return self._pooled(vectors, 1) if self.bilinear else vectors

    def summary(self, item_parts: tf.Tensor) -> tf.Tensor:
        return item_parts if self.bilinear else self._pooled(item_parts, 1)

    def _terms(self, users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Unnormalised A ⊙ Z, [B, I, J, C], and the sums of A, [B, C], for users
        [B, I, ·] and items [B, C, J, ·] or [C, J, ·].

        With the long axis last, the softmax runs on whole vectors.
        """
        shared = items.shape.rank == 3
        formula = "bid,cjd->bijc" if shared else "bid,bcjd->bijc"
        products = tf.einsum(formula, users[..., :-1], items[..., :-1])

        def outer_sum(mine: tf.Tensor, theirs: tf.Tensor) -> tf.Tensor:
            theirs = tf.linalg.matrix_transpose(theirs)
            return mine[:, :, None, None] + (theirs if shared else theirs[:, None])

        scores = products
        if self.attention != "product":
            scores = outer_sum(self._salience(users, 0), self._salience(items, 1))
        if self.attention == "tanh":
            scores = tf.tanh(scores)
        if not self.bilinear:
            scores *= 1 / self.temperature
        scores += outer_sum(_padding(users), _padding(items))
        weights = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, [1, 2], True)))
        return weights * products, tf.reduce_sum(weights, [1, 2])

    def _logits(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        terms, totals = self._terms(users, items)
        return tf.reduce_sum(terms, [1, 2]) / totals

    def contributions(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """A ⊙ Z for aligned neighbourhoods, [n, I, J]; it sums to the logit."""
        terms, totals = self._terms(users, items[:, None])
        return terms[..., 0] / totals[:, None]

    def score(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        if self.bilinear:
            return super().score(users, items)
        if items.shape.rank == 3:
            return self._logits(users, items[:, None])[:, 0]
        return self._logits(users[:, 0], items)

    def grid(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return (
            super().grid(users, items) if self.bilinear else self._logits(users, items)
        )
