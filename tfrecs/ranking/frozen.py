"""A branch at inference: tower outputs computed once and kept in tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.layers.base import is_on
from tfrecs.layers.branch import Branch
from tfrecs.layers.interactions import Interaction
from tfrecs.layers.sparse_product import sparse_product
from tfrecs.layers.towers import Tower, TowerInput
from tfrecs.pipelines.sparse import Entries, SparseRows, variable

_FOLD_IN_USERS = 8192


def take(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Rows of a table that is also read whole. After one `tf.gather` on the variable
    itself, TensorFlow would copy the table on every whole read."""
    return tf.gather(tf.convert_to_tensor(table), rows)


def by_row(first: tf.Tensor, one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """The marked rows of one, and the rest of the other."""
    return tf.where(tf.reshape(first, [-1] + [1] * (len(one.shape) - 1)), one, other)


def require_finite(values: tf.Tensor | np.ndarray) -> None:
    if not np.isfinite(tf.reduce_sum(values)):
        raise ValueError("The model's weights hold NaN or infinity. Train a new model.")


def _tabulate(
    compute: Callable[[tf.Tensor], tf.Tensor], count: int, size: int
) -> tf.Variable:
    table = np.empty((count, *compute(tf.range(1)).shape[1:]), np.float32)
    for start in range(0, count, size):
        end = min(start + size, count)
        require_finite(chunk := compute(tf.range(start, end)))
        table[start:end] = chunk
    return variable(table)


def ridge(inputs: np.ndarray, strength: float) -> np.ndarray:
    """The matrix that takes targets to ridge coefficients, [features, rows]."""
    gram = inputs.T.astype(np.float64) @ inputs
    damping = strength * np.trace(gram) / len(gram) + 1e-12
    return np.linalg.solve(gram + damping * np.eye(len(gram)), inputs.T).astype("f")


class _Tabulated:
    """Answers as an item tower does, from its outputs."""

    def __init__(self, table: tf.Variable) -> None:
        self._table, self.width = table, table.shape[1]

    def read(self, request: TowerInput) -> tf.Tensor:
        return request.rows

    def encode(self, rows: tf.Tensor, seed: None = None) -> tf.Tensor:
        return take(self._table, rows)


class FrozenBranch:
    """Gives the interaction's user and item parts for rows, or for a history.

    Attributes:
        summaries: One vector for each item, [items, width].
    """

    def __init__(self, branch: Branch, share: float, corpus: Corpus) -> None:
        self.interaction, self.share = branch.interaction, share
        self._branch, self._corpus = branch, corpus
        self.graph = branch.user.frozen()
        # A neighbourhood for each user would repeat the node table many times over.
        self._gathers = self.graph is not None and not self.interaction.bilinear
        self.summaries = _tabulate(
            lambda rows: self.interaction.summary(self._parts("item", rows)),
            len(corpus.item_ids),
            branch.item.rows_at_once,
        )

    @cached_property
    def _users(self) -> tf.Variable:
        with tf.init_scope():
            return _tabulate(
                lambda rows: self.parts("user", rows),
                len(self._corpus.user_ids),
                self._branch.user.rows_at_once,
            )

    @cached_property
    def _item_vectors(self) -> _Tabulated:
        tower, table = self._branch.item, self.summaries
        if type(self.interaction).item_part is not Interaction.item_part:
            with tf.init_scope():
                compute = partial(tower.vectors, "item")
                table = _tabulate(compute, table.shape[0], tower.rows_at_once)
        return _Tabulated(table)

    @contextmanager
    def _user_tower(self) -> Iterator[Tower]:
        """One that reads items' vectors gets them from a table for the while."""
        user, item = self._branch.user, self._branch.item
        user.read_items_with(self._item_vectors if user.reads_events else item)
        try:
            yield user
        finally:
            user.read_items_with(item)

    def _parts(self, side: Side, rows: tf.Tensor) -> tf.Tensor:
        if self.graph is not None:
            vectors = self.graph.encode(side, rows)
        else:
            vectors = self._branch.tower(side).vectors(side, rows)
        part = (
            self.interaction.user_part if side == "user" else self.interaction.item_part
        )
        return part(vectors)

    def parts(self, side: Side, rows: tf.Tensor) -> tf.Tensor:
        """Computed afresh, which for a few users is quicker than a table of all."""
        with self._user_tower():
            return self._parts(side, rows)

    def as_new_users(self, rows: tf.Tensor) -> tf.Tensor:
        with self._user_tower() as tower:
            return self.interaction.user_part(tower.as_new("user", rows))

    def users(self, rows: tf.Tensor) -> tf.Tensor:
        return (
            self._parts("user", rows) if self._gathers else tf.gather(self._users, rows)
        )

    def items(self, rows: tf.Tensor | None = None) -> tf.Tensor:
        """Parts for rows of any shape, or for the whole catalogue."""
        if self._gathers:
            every = tf.range(len(self._corpus.item_ids))
            return self._parts("item", every if rows is None else rows)
        if rows is None:
            return tf.convert_to_tensor(self.summaries)
        return take(self.summaries, rows)

    def from_history(
        self, history: Entries, count: tf.Tensor, cart: Entries | None, repeats: bool
    ) -> tf.Tensor:
        """Parts for people given by their events, and perhaps by their carts."""
        tower = self._branch.user
        if cart is not None and not any(map(is_on, tower.cart_switches())):
            history, cart = history.followed_by(cart, count), None
        if not (tower.reads_events and repeats):
            history = history.distinct(None if tower.reads_events else tower.entries)
        if not tower.reads_history:
            return self._pooled(history, count) @ self._fold_in
        with self._user_tower():
            vectors = (self.graph or tower).encode_history(history, count)
            if cart is not None:
                request = TowerInput(tower.sources, "user", tf.range(count))
                joined = tower.with_cart(vectors, tower.read_cart(request, cart))
                vectors = tf.where(cart.lengths(count)[:, None] > 0, joined, vectors)
        return self.interaction.user_part(vectors)

    def moved(
        self, users: tf.Tensor, stored: Entries, parts: tf.Tensor, repeats: bool
    ) -> tf.Tensor:
        """The parts for longer histories, with what a user's own vector adds to them."""
        # Neighbourhoods cannot be added up.
        if self._gathers or not self._branch.user.knows_users:
            return parts
        read = self.from_history(stored, tf.size(users), None, repeats)
        return by_row(
            users >= 0, parts + self.users(tf.maximum(users, 0)) - read, parts
        )

    def _pooled(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        """Σ item vectors over √n and over n, and a 1: [count, 2·width + 1]."""
        sums = sparse_product(
            history.rows,
            history.columns,
            tf.ones_like(history.values),
            count,
            self.items(),
        )
        lengths = tf.cast(tf.maximum(history.lengths(count), 1), tf.float32)[:, None]
        return tf.concat([sums * lengths**-0.5, sums / lengths, lengths**0], 1)

    @cached_property
    def _fold_in(self) -> tf.Variable:
        """An id tower cannot read a history, so this linear map, fitted on training
        users, takes a history's pooled item vectors to a user's part."""
        with tf.init_scope():
            histories = self._corpus.histories
            active = np.random.default_rng(0).permutation(
                np.flatnonzero(histories.lengths)
            )
            users = tf.constant(active[:_FOLD_IN_USERS], tf.int32)
            pooled = self._pooled(
                SparseRows.of(histories).entries(users), tf.size(users)
            )
            sizes = np.sqrt(np.mean(np.square(pooled), 0)) + 1e-9
            solver = ridge(pooled.numpy() / sizes, 1e-3) / sizes[:, None]
            return variable(solver @ self.users(users).numpy())
