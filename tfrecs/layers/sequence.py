"""The tower that reads a user's baskets in order."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.layers.base import dropout, serializable, stock_dense
from tfrecs.layers.gated import GatedAverage, normalised
from tfrecs.layers.sparse_product import sparse_product
from tfrecs.layers.towers import Factors, Tower, TowerInput
from tfrecs.pipelines.sampler import subseed
from tfrecs.pipelines.sparse import Entries, Sources
from tfrecs.pipelines.timeline import TimelineRows
from tfrecs.pipelines.visit_stream import Windows

GAIN = 0.5
_FEW_ENTRIES = 8.0  # The mean of fewer is shrunk.


class SequenceFeatures(NamedTuple):
    """Entries' columns are places among the items of `items`, the item tower's features.

    `latest` is empty where every slot's state is wanted, not only each row's last.
    """

    windows: Windows
    items: Any
    latest: tuple[tf.Tensor, ...]


class CartFeatures(NamedTuple):
    cart: Entries
    items: Any


@serializable
class SequenceTower(Tower):
    """h = gain ⊙ norm(blocks(x_1 … x_t))_t over a user's latest baskets, [n, width].

        x_t = Σ_{i∈basket t} w_i·norm(v_i) / √Σw_i² + W·mean(norm(v_i) before the window)

    v is the output of the branch's item tower, so there is no table of users, and w is
    an event's weight. Each block is a `GatedAverage` over the baskets so far. A cart is
    summed as a basket is, and one more gated layer joins it to h.

    Args:
        width: The length of h, which must be the item tower's.
        depth: The number of blocks.
        window: How many baskets are read in order. Earlier ones count by their mean.
        dropout: The dropout rate on the inputs and within the blocks.
        carts: Whether it has the layer for carts, which training on baskets of several
            items switches on. Otherwise a cart is read as the latest basket.

    Example:
        >>> branch = Branch(SequenceTower(64, window=16), IdTower(64), Dot())
    """

    reads_history = reads_events = True
    rows_at_once = 512

    def __init__(
        self,
        width: int = 128,
        *,
        depth: int = 1,
        window: int = 32,
        dropout: float = 0.3,
        carts: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(
            name,
            width=checks.positive_int("width", width),
            depth=checks.positive_int("depth", depth),
            window=checks.positive_int("window", window),
            dropout=checks.fraction("dropout", dropout, zero=True),
            carts=carts,
        )
        self._items = SimpleNamespace(tower=None)  # Out of Keras's sight: it is shared.

    def read_items_with(self, tower: Any) -> None:
        if tower.width != self.width:
            raise ValueError(
                f"A SequenceTower reads the item tower's vectors, so its width, "
                f"{self.width}, must be that tower's, {tower.width}."
            )
        self._items.tower = tower

    def table_floats(self, corpus: Corpus, side: Side) -> int:
        return 0

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        if side == "item":
            raise ValueError("A SequenceTower reads users. Give items an IdTower.")
        width = self.width
        self.earlier = stock_dense(width, width, scale=0.04, use_bias=False)
        self.amounts = stock_dense(2, width, scale=0.04, use_bias=False)
        self.blocks = [GatedAverage(width, rng) for _ in range(self.depth)]
        self.gain = self.add_array("gain", np.full((1, width), GAIN))
        if self.carts:
            self.cart_history = stock_dense(width, width, use_bias=False)
            self.cart_gates = stock_dense(width, 2 * width)
            self.cart_output = stock_dense(width, width, scale=0.25, use_bias=False)
            self.cart_gain = self.add_array("cart_gain", np.full((1, width), GAIN / 2))
            self.cart_switch = self.add_array("cart_switch", 0, trainable=False)

    def cart_switches(self) -> list[Any]:
        return [self.cart_switch] if self.carts else []

    def solved_rank(self) -> int:
        return int(self.width)

    def start_from(self, sources: Sources, side: Side, factors: Factors) -> None:
        """Nothing to set: the item tower's vectors are its inputs."""

    def read(self, request: TowerInput) -> SequenceFeatures:
        if request.windows is not None:
            return self._features(request, request.windows, ())
        history = request.history
        if history is None:
            history = TimelineRows.of(request.sources).past(request.rows)
            if request.hidden is not None:
                users = tf.gather(request.rows, history.rows)
                history = history.where(~request.hidden.contain(users, history.columns))
        return self._latest(request, history.closed_up(), tf.size(request.rows))

    def _latest(
        self, request: TowerInput, history: Entries, count: Any
    ) -> SequenceFeatures:
        """Each history as a row of its own, which ends with the latest basket."""
        within = history.ages < self.window
        recent, earlier = history.where(within), history.where(~within)
        slots = tf.maximum(tf.reduce_max(recent.ages), 0) + 1
        recent = recent._replace(rows=(recent.rows + 1) * slots - 1 - recent.ages)
        filled = tf.reshape(recent.lengths(count * slots) > 0, [count, slots])
        earlier = earlier._replace(values=tf.ones_like(earlier.values))
        windows = Windows(tf.where(filled, 0, -1), recent, earlier)
        return self._features(request, windows, (slots,))

    def _features(
        self, request: TowerInput, windows: Windows, latest: tuple[tf.Tensor, ...]
    ) -> SequenceFeatures:
        segments, baskets, earlier = windows
        items, places = self._read_items(request, [baskets, earlier])
        return SequenceFeatures(Windows(segments, *places), items, latest)

    def _read_items(
        self, request: TowerInput, lists: list[Entries]
    ) -> tuple[Any, list[Entries]]:
        # Item 0 keeps the products defined when there are no entries.
        columns = [each.columns for each in lists]
        rows, places = tf.unique(tf.concat([*columns, [0]], 0))
        places = tf.split(places, [*map(tf.size, columns), 1])
        asked = TowerInput(
            request.sources, "item", rows, request.hidden, seed=request.seed
        )
        return self._items.tower.read(asked), [
            each._replace(columns=own) for each, own in zip(lists, places, strict=False)
        ]

    def encode(
        self, features: SequenceFeatures, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        segments, baskets, earlier = features.windows
        rows, slots = (
            size or tf.shape(segments)[at] for at, size in enumerate(segments.shape)
        )
        vectors = normalised(self._items.tower.encode(features.items, seed))
        inputs, weights = self._baskets(vectors, baskets, rows * slots, seed)
        sums, lengths = _sums(vectors, earlier, rows, seed), earlier.totals(rows)
        before = self.earlier(sums / (lengths[:, None] + _FEW_ENTRIES))
        states, weights = (
            tf.reshape(inputs, [rows, slots, self.width]),
            tf.reshape(weights, [rows, slots]),
        )
        return self._states(
            states, before, weights, segments, seed, bool(features.latest)
        )

    def _states(
        self,
        states: tf.Tensor,
        before: tf.Tensor,
        weights: tf.Tensor,
        segments: tf.Tensor,
        seed: tf.Tensor | None,
        last_only: bool,
    ) -> tf.Tensor:
        states += before[:, None] * tf.cast(segments == 0, tf.float32)[..., None]
        places = tf.range(segments.shape[1] or tf.shape(segments)[1])
        distances = places[:, None] - places
        visible = (segments[:, :, None] == segments[:, None]) & (distances >= 0)
        shares = tf.cast(visible, tf.float32) * weights[:, None]
        states = dropout(states, self.dropout, seed)
        for at, block in enumerate(self.blocks):
            states = block.call(
                states,
                shares,
                distances,
                last_only=last_only and block is self.blocks[-1],
                rate=self.dropout,
                seed=None if seed is None else subseed(seed, at),
            )
        segments = segments[:, -1:] if last_only else segments
        states = normalised(states) * tf.cast(segments >= 0, tf.float32)[..., None]
        return tf.reshape(states, [-1, self.width]) * self.gain

    def _baskets(
        self, vectors: tf.Tensor, entries: Entries, count: Any, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each basket's input, [count, width], and its items' mean weight, [count]."""
        sizes = tf.cast(tf.maximum(entries.lengths(count), 1), tf.float32)
        squares = entries._replace(values=entries.values**2).totals(count)
        scales = tf.gather(tf.math.rsqrt(squares), entries.rows)
        unit = entries._replace(values=entries.values * scales)
        weights = tf.where(squares > 0, entries.totals(count) / sizes, 1.0)
        amounts = self.amounts(tf.math.log(tf.stack([sizes, weights], 1)))
        return _sums(vectors, unit, count, seed) + amounts, weights

    def encode_history(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        request = TowerInput(self.sources, "user", tf.range(count))
        return self.encode(self._latest(request, history, count))

    def read_cart(self, request: TowerInput, cart: Entries) -> CartFeatures:
        items, (places,) = self._read_items(request, [cart])
        return CartFeatures(places._replace(values=tf.ones_like(cart.values)), items)

    def with_cart(
        self, states: tf.Tensor, features: CartFeatures, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        vectors = normalised(self._items.tower.encode(features.items, seed))
        carts, _ = self._baskets(vectors, features.cart, tf.shape(states)[0], seed)
        joined = dropout(carts + self.cart_history(states), self.dropout, seed)
        gates, values = tf.split(self.cart_gates(normalised(joined)), 2, 1)
        joined += self.cart_output(gates * tf.sigmoid(gates) * values)
        return normalised(joined) * self.cart_gain


def _sums(vectors: tf.Tensor, entries: Entries, count: Any, seed: Any) -> tf.Tensor:
    rows, columns, _, values = entries
    return sparse_product(
        rows, columns, values, count, vectors, training=seed is not None
    )
