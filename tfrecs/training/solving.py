"""A start for the towers from a truncated SVD of the interaction matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg
import tensorflow as tf

from tfrecs.data.graph import SIDES
from tfrecs.data.histories import Histories
from tfrecs.data.timeline import Timeline
from tfrecs.layers.branch import Branch
from tfrecs.layers.towers import Factors
from tfrecs.pipelines.sparse import Sources

RANK, _SPARE_COLUMNS, _POWER_STEPS = 128, 8, 2
LENGTH = 0.8  # Of a typical starting vector.
_STRETCH = 8  # Entries.
_RECENT_ITEMS, _CLEAR, _WORTH_IT = 3, 2.5, 0.1


def solved_rank(branch: Branch) -> int:
    """How many factors the branch can start from; 0 if it cannot."""
    interaction = branch.interaction
    if not (interaction.bilinear or interaction.imitates_dot):
        return 0
    ranks = [branch.tower(side).solved_rank() for side in SIDES]
    return min(*ranks, interaction.dot_width(branch.user.width), RANK)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """By the Gram matrix, which for tall matrices is several times as fast as QR."""
    values, vectors = scipy.linalg.eigh((columns.T @ columns).astype(float))
    scales = np.where(values > 1e-6 * values[-1], values, np.inf) ** -0.5
    return columns @ (vectors * scales).astype(np.float32)


def factorise(histories: Histories, rank: int, seed: int) -> Factors:
    """A randomised SVD of D_u^(−½)·Y·D_i^(−¼), less its first direction, which is
    popularity and so is the bias's to learn."""
    item_scales = np.maximum(histories.column_lengths, 1).astype("f") ** -0.25
    user_scales = np.maximum(histories.lengths, 1).astype("f") ** -0.5
    matrix = histories.matrix()
    matrix.data = item_scales[histories.columns] * np.repeat(
        user_scales, histories.lengths
    )
    shape = histories.width, rank + 1 + _SPARE_COLUMNS
    basis = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for _ in range(_POWER_STEPS):
        basis = _orthonormal(matrix.T @ (matrix @ basis))
    users = matrix @ basis
    squares, rotation = scipy.linalg.eigh((users.T @ users).astype(float))
    kept = slice(-2, -rank - 2, -1)
    values, rotation = (
        np.sqrt(np.maximum(squares[kept], 0)),
        rotation[:, kept].astype("f"),
    )
    users, directions = users @ rotation, basis @ rotation
    # Workers must agree on each direction's sign, which an eigensolver leaves open.
    signs = np.where(np.sum(directions**3, 0) < 0, -1, 1).astype("f")
    users, directions = users * signs, directions * signs
    items = directions * values.astype("f")
    return Factors(users, items, directions * item_scales[:, None])


def factorise_visits(timeline: Timeline, rank: int, seed: int) -> Factors:
    """The same for short stretches of histories, with every item's vector as long."""
    baskets, owners = timeline.baskets, timeline.owners
    steps = np.arange(len(timeline)) - timeline.starts[owners]
    stretch = np.cumsum(steps % max(_STRETCH // timeline.basket_size, 1) == 0) - 1
    rows = np.repeat(stretch, baskets.lengths)
    shape = stretch[-1] + 1, baskets.width
    items = factorise(
        Histories.from_rows(rows, baskets.columns, shape), rank, seed
    ).items
    items /= np.linalg.norm(items, axis=1, keepdims=True) + 1e-9
    by_user = baskets.starts[timeline.starts]
    users = replace(baskets, starts=by_user).matrix() @ items
    return Factors(
        users / (np.linalg.norm(users, axis=1, keepdims=True) + 1e-9), items, items
    )


def order_matters(histories: Histories, held: Histories, factors: Factors) -> bool:
    """Whether users' held-out items are more like their latest items than like their
    earlier ones: by a tenth, and by more than chance."""
    units = factors.items / (
        np.linalg.norm(factors.items, axis=1, keepdims=True) + 1e-9
    )
    users = np.flatnonzero((held.lengths > 0) & (histories.lengths > 1))
    recent = histories.latest(np.minimum(histories.lengths // 2, _RECENT_ITEMS))

    def means(rows: Histories) -> np.ndarray:
        return rows.matrix()[users] @ units / rows.lengths[users, None]

    late, early = (
        np.sum(means(held) * means(histories.select(part)), 1)
        for part in (recent, ~recent)
    )
    gains = late - early
    noise = _CLEAR * gains.std() / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
    return bool(gains.sum() > max(noise * len(gains), _WORTH_IT * early.sum()))


def start_from(branch: Branch, sources: Sources, factors: Factors) -> None:
    """Sets a fresh branch's towers from the leading factors."""

    rank = min(solved_rank(branch), factors.items.shape[1])
    # An MLP copies an inner product best when its terms are alike and bell-shaped.
    mixing = np.eye(rank)
    if branch.interaction.imitates_dot:
        mixing, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((rank, rank)))

    def scaled(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors[:, :rank] @ mixing.astype(np.float32)
        typical = np.linalg.norm(vectors) / np.sqrt(max(vectors.any(axis=1).sum(), 1))
        return vectors * np.float32(LENGTH / max(typical, 1e-6))

    leading = Factors(*map(scaled, factors))
    for side in SIDES:
        branch.tower(side).start_from(sources, side, leading)


def imitate_dot(branches: Sequence[Branch], strength: float) -> None:
    """Makes each interaction act as `strength` times an inner product of its towers."""
    for branch in branches:
        samples = []
        for side in SIDES:
            tower = branch.tower(side)
            count = len(tower.corpus.ids(side))
            rows = np.linspace(0, count - 1, min(count, 1024), dtype=np.int32)
            samples.append(tower.vectors(side, tf.constant(rows)).numpy())
        branch.interaction.imitate_dot(samples[0], samples[1], strength)
