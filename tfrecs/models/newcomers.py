"""After training: gives new items and new users vectors, and their place in the lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfrecs.data.graph import Side
from tfrecs.layers.branch import Branch
from tfrecs.layers.features import FeatureTower, fullest, regress
from tfrecs.layers.head import Head
from tfrecs.ranking.logits import FrozenModel, Query
from tfrecs.ranking.top import BANNED
from tfrecs.training.recipe import Recipe
from tfrecs.training.weighing import clear_best

# A new item gets half as many slots as an old one. A table can list any number of dead
# items, so all together get no more than this share.
MOST_SLOTS = 0.04
_LIST, _USERS, _FEWEST_USERS = 10, 1024, 64
_CELLS, _PAIRWISE_CELLS, _CELLS_AT_ONCE = 1 << 26, 1 << 22, 1 << 22
_TRUSTS = (0.0, 0.25, 0.5, 1.0, 2.0)


def feature_towers(branches: Sequence[Branch], side: Side) -> list[FeatureTower]:
    """The towers that read this side's table."""
    towers = (branch.tower(side) for branch in branches)
    return [t for t in towers if isinstance(t, FeatureTower) and side in t.described]


def settle(branches: Sequence[Branch], head: Head, recipe: Recipe) -> None:
    """Fits the stand-ins to the trained vectors, and sets the head's trust and lift."""
    for tower in feature_towers(branches, "item"):
        tower.fit_stand_ins("item")
    if feature_towers(branches, "user"):
        _set_trust(branches, head)
    place_items(branches, head, recipe)


def place_items(branches: Sequence[Branch], head: Head, recipe: Recipe) -> None:
    """What must be done again whenever there are other new items."""
    corpus = head.sources.corpus
    tables = filter(None, (branch.user.item_inputs() for branch in branches))
    new = np.flatnonzero(corpus.newcomers("item"))
    for table, first in tables if len(new) and "item" in head.described else ():
        # So that a new item counts in a history or a cart.
        features, rows = corpus.features("item"), table.numpy()
        if len(known := fullest(corpus, "item", features)):
            solved = regress(features[known], rows[first + known])
            rows[first + new] = features[new] @ solved
            table.assign(rows)
    _set_lift(branches, head, recipe)


def _sample(frozen: FrozenModel, users: np.ndarray) -> np.ndarray:
    cells = _CELLS if frozen.scorer.bilinear else _PAIRWISE_CELLS
    count = np.clip(cells // frozen.size, _FEWEST_USERS, _USERS)
    return np.random.default_rng(0).permutation(users)[:count].astype(np.int32)


def _chunks(frozen: FrozenModel, users: np.ndarray) -> Iterator[np.ndarray]:
    size = np.clip(_CELLS_AT_ONCE // frozen.size, 16, 512)
    return (users[start : start + size] for start in range(0, len(users), size))


def _set_lift(branches: Sequence[Branch], head: Head, recipe: Recipe) -> None:
    """Moves all new items' logits so that they fill their share of the top tens of
    what is new to each user."""
    head.lift.assign(0.0)
    new, corpus = head.new_items(), head.sources.corpus
    if not new.any() or recipe.monitor == "auc":  # There a score is a probability.
        return
    frozen, length = FrozenModel(branches, head), min(_LIST, int(np.sum(~new)))
    users, gaps = _sample(frozen, np.flatnonzero(corpus.histories.lengths)), []
    seen = corpus.seen.matrix()
    for rows in _chunks(frozen, users):
        parts = tuple(
            branch.parts("user", tf.constant(rows)) for branch in frozen.branches
        )
        logits = frozen.catalogue(Query(parts, tf.ones(len(rows), tf.bool))).numpy()
        logits[seen[rows].nonzero()] = BANNED
        old, own = (
            tf.math.top_k(logits[:, kind], min(length, kind.sum())).values.numpy()
            for kind in (~new, new)
        )
        # A user's n-th new item gets in once it passes their n-th last old one.
        gaps.append((old[:, ::-1][:, : own.shape[1]] - own).ravel())
    needed = np.sort(np.concatenate(gaps))
    needed = needed[np.isfinite(needed)]
    slots = min(float(new.mean()) / 2, MOST_SLOTS) * length * len(users)
    if len(needed):
        head.lift.assign(needed[min(int(slots), len(needed) - 1)] + 1e-4)


def _set_trust(branches: Sequence[Branch], head: Head) -> None:
    """Treats some users as new, and finds how far their attributes beat popularity."""
    towers, corpus = feature_towers(branches, "user"), head.sources.corpus
    described = np.diff(corpus.features("user").indptr) > 0
    known = np.flatnonzero(described & (corpus.histories.lengths > 0))
    head.trust.assign(0.0)
    frozen = FrozenModel(branches, head)
    held = _sample(frozen, known)[: len(known) // 4]
    for tower in towers:
        tower.fit_stand_ins("user", without=held)
    length, wanted, figures = min(_LIST, frozen.size), corpus.histories.matrix(), []
    for rows in _chunks(frozen, held):
        parts = tuple(
            branch.as_new_users(tf.constant(rows)) for branch in frozen.branches
        )
        logits = (
            frozen.catalogue(Query(parts, tf.ones(len(rows), tf.bool))) - frozen.bias
        )
        hits, gains = wanted[rows].toarray(), 1 / np.log2(np.arange(length) + 2)
        lists = (
            tf.math.top_k(frozen.popularity + trust * logits, length).indices.numpy()
            for trust in _TRUSTS
        )
        best = np.cumsum(gains)[np.minimum(hits.sum(1, int), length) - 1]
        figures.append(
            [np.take_along_axis(hits, top, 1) @ gains / best for top in lists]
        )
    for tower in towers:
        tower.fit_stand_ins("user")
    if len(held) > 1:
        head.trust.assign(_TRUSTS[clear_best(np.hstack(figures))])
