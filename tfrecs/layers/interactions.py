"""Layers that score a user's vector against an item's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.layers.base import CorpusLayer, dense, reseed, serializable


class Interaction(CorpusLayer):
    """Scores aligned pairs, or a users × items grid, from one formula.

    `user_part` and `item_part` hold whatever can be computed once for each side. If
    the layer is `bilinear`, the logit is the inner product of the two parts; if not,
    it overrides `score`.

    Attributes:
        takes_neighbourhoods: Whether each side is several vectors and not one.
        imitates_dot: Whether `imitate_dot` can make it act as an inner product.
        l2_scale: What its vectors' usual L2 penalty is multiplied by.

    Example:
        >>> class Distance(Interaction):
        ...     bilinear = False
        ...
        ...     def score(self, users, items):
        ...         return -tf.reduce_sum(tf.square(users - items), -1)
    """

    bilinear = True
    takes_neighbourhoods = imitates_dot = False
    l2_scale = 1.0

    def bind(self, user_width: int, item_width: int, rng: np.random.Generator) -> None:
        """Creates the weights for towers of these widths."""
        if self.bilinear and user_width != item_width:
            raise ValueError(
                f"{type(self).__name__} needs towers of one width, but they have "
                f"{user_width} and {item_width}. Make them equal, or use layers.MLP."
            )
        with self.creating():
            self.create_weights(user_width, item_width, rng)
        if self.sublayers():  # Stock layers are built by their first call.
            self.call(tf.zeros([1, user_width]), tf.zeros([1, item_width]))
            for layer in self.sublayers():
                reseed(layer, rng)

    def create_weights(
        self, user_width: int, item_width: int, rng: np.random.Generator
    ) -> None:
        """Nothing, unless the formula has weights."""

    def imitate_dot(
        self, users: np.ndarray, items: np.ndarray, strength: float
    ) -> None:
        raise NotImplementedError

    def dot_width(self, tower_width: int) -> int:
        """How many leading dimensions it can treat as an inner product."""
        return tower_width

    def part_width(self, tower_width: int) -> int:
        """The length of a user's or an item's part."""
        return tower_width

    def user_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return vectors

    def item_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return vectors

    def summary(self, item_parts: tf.Tensor) -> tf.Tensor:
        """One vector for each item, for similarity and retrieval."""
        return item_parts

    def score(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Logits of aligned parts, [n], or of users [B, 1] and items [B, n]."""
        if self.bilinear and len(items.shape) == 3:  # Several times as fast.
            return tf.matmul(users, items, transpose_b=True)[:, 0]
        return tf.reduce_sum(users * items, -1)

    def grid(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Logits of B users' parts against C items' parts, [B, C]."""
        if self.bilinear:
            return tf.matmul(users, items, transpose_b=True)
        return self.score(users[:, None], items[None])

    def call(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Logits of aligned tower outputs, [batch]."""
        return self.score(self.user_part(users), self.item_part(items))

    def compute_output_spec(self, users: Any, items: Any) -> Any:
        return keras.KerasTensor((None,))


@serializable
class Dot(Interaction):
    """logit = ⟨u, v⟩.

    Example:
        >>> branch = Branch(IdTower(64), IdTower(64), Dot())
    """


class LeadingDot(Interaction):
    """The inner product of the first `width` dimensions, which a warm-up trains."""

    def __init__(self, width: int) -> None:
        super().__init__(width=width)

    def user_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return vectors if vectors.shape[-1] == self.width else vectors[:, : self.width]

    item_part = user_part


@serializable
class Product(Interaction):
    """logit = w·(u ⊙ v).

    Args:
        bounded: Whether w starts at 1 and stays within ±1. A free w can grow to undo
            the L2 penalty on u and v.

    Example:
        >>> branch = Branch(IdTower(64), IdTower(64), Product())
    """

    def __init__(self, *, bounded: bool = True, name: str | None = None) -> None:
        super().__init__(name, bounded=bounded)

    def create_weights(
        self, user_width: int, item_width: int, rng: np.random.Generator
    ) -> None:
        start = rng.uniform(-1, 1, (1, user_width)) * np.sqrt(3 / user_width)
        self.output_weights = self.add_array(
            "output_weights",
            np.ones_like(start) if self.bounded else start,
            constraint=keras.constraints.MaxNorm(1) if self.bounded else None,
        )

    def user_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return vectors * self.output_weights


@serializable
class Cosine(Interaction):
    """logit = s·⟨u, v⟩ / √((|u|² + ε)(|v|² + ε)), with a learnt scale s.

    Args:
        scale: Where s starts.
        softness: ε, which keeps a short vector from getting a confident direction.

    Example:
        >>> branch = Branch(HistoryTower(64), IdTower(64), Cosine(softness=4.0))
    """

    l2_scale = 0.25  # Its vectors are longer.

    def __init__(
        self, *, scale: float = 10.0, softness: float = 1e-6, name: str | None = None
    ) -> None:
        super().__init__(name, scale=scale, softness=softness)

    def create_weights(
        self, user_width: int, item_width: int, rng: np.random.Generator
    ) -> None:
        self.learnt_scale = self.add_array("learnt_scale", [self.scale])

    def item_part(self, vectors: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.square(vectors), -1, keepdims=True)
        return vectors * tf.math.rsqrt(squares + self.softness)

    def user_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return self.item_part(vectors) * self.learnt_scale


@serializable
class MLP(Interaction):
    """logit = w·mlp_relu(u ⊕ v).

    The first layer splits into a user's and an item's part, computed once each.

    Args:
        units: The widths of the ReLU layers.
        start: `random` is Glorot's. `matching` starts the first layer as ±(u + v) and
            ±(u − v), so that the network begins as Σ|u + v| − |u − v|, which acts
            like an inner product; an MLP is slow to find one by itself.

    Example:
        >>> branch = Branch(IdTower(32), IdTower(32), MLP([128, 32]))
    """

    bilinear = False

    def __init__(
        self,
        units: Sequence[int] | int = (128,),
        *,
        start: str = "matching",
        name: str | None = None,
    ) -> None:
        checks.one_of("start", start, ("random", "matching"))
        super().__init__(name, units=checks.widths("units", units), start=start)
        self.imitates_dot = start == "matching"

    def create_weights(
        self, user_width: int, item_width: int, rng: np.random.Generator
    ) -> None:
        self.user_width = user_width
        widths = [user_width + item_width, *self.units]
        self.dense_layers = [
            self.add_dense(f"layer_{at}", inputs, outputs, rng)
            for at, (inputs, outputs) in enumerate(
                zip(widths, self.units, strict=False)
            )
        ]
        start = rng.uniform(-1, 1, widths[-1]) * np.sqrt(3 / widths[-1])
        self.output_weights = self.add_array("output_weights", start)
        if self.start == "matching":
            self._match(np.ones(user_width), np.ones(item_width), 0.0, 0.25)

    def dot_width(self, tower_width: int) -> int:
        return min(tower_width, max(self.units[0] // 4, 1))

    def imitate_dot(
        self, users: np.ndarray, items: np.ndarray, strength: float
    ) -> None:
        """Sets the weights so that the logit is near strength·⟨u, v⟩ for such vectors.

        4·u·v = (u + v)² − (u − v)², and for x ~ N(0, 2), x² ≈ 4.5·relu(|x| − 1.2) + c.
        """
        user_sizes, item_sizes = (
            np.sqrt(np.mean(x**2, 0)) + 1e-3 for x in (users, items)
        )
        width = self.dot_width(min(len(user_sizes), len(item_sizes)))
        size = np.mean(user_sizes[:width] * item_sizes[:width])
        self._match(user_sizes, item_sizes, 1.2, strength * 4.5 / 4 * size)

    def _match(
        self,
        user_sizes: np.ndarray,
        item_sizes: np.ndarray,
        threshold: float,
        output: float,
    ) -> None:
        (first, bias), *later = self.dense_layers
        units = np.arange(self.units[0])
        signs = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])[units % 4]
        mine, theirs = units // 4 % len(user_sizes), units // 4 % len(item_sizes)
        kernel = np.zeros(first.shape, np.float32)
        gains = (
            user_sizes[mine] * item_sizes[theirs]
        )  # Each dimension counts by its size.
        gains /= gains.mean()
        kernel[mine, units] = gains * signs[:, 0] / user_sizes[mine]
        kernel[len(user_sizes) + theirs, units] = (
            gains * signs[:, 1] / item_sizes[theirs]
        )
        first.assign(kernel)
        bias.assign((-threshold * gains).astype("f"))
        for weight, _ in later:
            # A later unit adds up earlier ones of its own sign, so ReLU passes it.
            merged = np.arange(weight.shape[0]) % max(weight.shape[1] // 4 * 4, 1)
            weight.assign(np.eye(weight.shape[1], dtype="f")[merged])
        votes = np.resize([output, output, -output, -output], self.units[-1])
        self.output_weights.assign(votes.astype("f"))

    def part_width(self, tower_width: int) -> int:
        return int(self.units[0])

    def _first_kernels(self) -> list[tf.Tensor]:
        """The user's rows and the item's. A split's gradient is cheaper than a slice's."""
        return tf.split(self.dense_layers[0][0], [self.user_width, -1])

    def user_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return dense(vectors, self._first_kernels()[0], self.dense_layers[0][1])

    def item_part(self, vectors: tf.Tensor) -> tf.Tensor:
        return dense(vectors, self._first_kernels()[1])

    def score(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.relu(users + items)
        for kernel, bias in self.dense_layers[1:]:
            hidden = tf.nn.relu(dense(hidden, kernel, bias))
        return tf.reduce_sum(hidden * self.output_weights, -1)
