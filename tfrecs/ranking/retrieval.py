"""Quick candidates for models whose full score is too costly for a large catalogue."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecs.data.histories import Histories
from tfrecs.layers.interactions import Dot
from tfrecs.pipelines.sparse import variable
from tfrecs.ranking.frozen import ridge, take
from tfrecs.ranking.logits import FrozenModel, Query, grid_in_chunks
from tfrecs.ranking.top import BANNED

EXACT_LIMIT = 10_000  # Items that are still scored in full.
REQUIRED_OVERLAP = 0.99
_ANCHORS = 384
_FEWEST_CANDIDATES = 128
_TOP = 10


def traced(function: Callable, *specs: tf.TensorSpec) -> Callable:
    """One graph for all batch sizes."""
    # With default arguments in sight, TensorFlow formats an error in every call.
    plain = tf.function(lambda *tensors: function(*tensors), autograph=False)
    return plain.get_concrete_function(*specs)


class Retrieval:
    """Approximates every branch by an inner product with the items' summaries.

    A bilinear branch is one already. Any other is scored in full on a few anchor
    items, and a regression of those scores on the anchors' summaries gives the user's
    vector. Each item's mean error over some users is added to its bias.

    Attributes:
        candidates: How many items are reranked.
        overlap: The share of the exact top 10 among them, on a sample of users.
    """

    def __init__(self, frozen: FrozenModel, histories: Histories) -> None:
        self._frozen, self._dot = frozen, Dot()
        rng = np.random.default_rng(0)
        chances = np.sqrt(histories.column_lengths + 1.0)
        size = min(_ANCHORS, frozen.size)
        anchors = rng.choice(
            frozen.size, size, replace=False, p=chances / chances.sum()
        )
        self._anchors = variable(anchors.astype(np.int32))
        self._solvers = {}
        for branch in frozen.branches:
            if not branch.interaction.bilinear:
                vectors = take(branch.summaries, anchors).numpy()
                self._solvers[branch] = variable(
                    ridge(vectors - vectors.mean(0), 1e-3).T
                )
        self.bias = variable(frozen.bias)
        users = rng.permutation(np.flatnonzero(histories.lengths))
        users = users[: np.clip(10**7 // frozen.size, 96, 256)].astype(np.int32)
        self._calibrate(users, histories)

    def vectors(self, query: Query) -> list[tf.Tensor]:
        """For each branch, what to multiply its summaries by."""
        vectors = []
        for branch, users in zip(self._frozen.branches, query.parts, strict=True):
            if not branch.interaction.bilinear:
                exact = grid_in_chunks(
                    branch.interaction, users, branch.items(self._anchors)
                )
                users = exact @ self._solvers[branch]
            vectors.append(users)
        return vectors

    def logits(self, query: Query) -> tf.Tensor:
        """Approximate logits, up to a constant for each user: [B, items]."""
        frozen = self._frozen
        scorer = frozen.scorer._replace(interactions=[self._dot] * len(query.parts))
        summaries = [branch.summaries for branch in frozen.branches]
        return frozen.or_popularity(
            query, lambda: scorer.grid(self.vectors(query), summaries, self.bias)
        )

    def _calibrate(self, users: np.ndarray, histories: Histories) -> None:
        def both(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            query = self._frozen.users(rows)
            return self._frozen.catalogue(query), self.logits(query)

        exact, quick = map(
            np.array, traced(both, tf.TensorSpec([None], tf.int32))(users)
        )
        # The correction comes from a quarter of the users and is measured on the rest.
        fitted = max(len(users) // 4, 1)
        correction = (exact - quick)[:fitted].mean(0)
        self.bias.assign_add(correction)
        needed: list[Any] = []
        for at in range(fitted if len(users) > fitted else 0, len(users)):
            full, rough, seen = (
                exact[at],
                quick[at] + correction,
                histories.row(users[at]),
            )
            full[seen] = rough[seen] = BANNED
            top = np.argsort(-full, kind="stable")[:_TOP]
            needed += [
                np.count_nonzero(rough >= rough[i]) for i in top if full[i] > BANNED
            ]
        self.candidates = _FEWEST_CANDIDATES
        # Half the allowed misses, so that users outside the sample meet the bar too.
        bar = (1 + REQUIRED_OVERLAP) / 2
        while (overlap := np.mean(np.array(needed or [0]) <= self.candidates)) < bar:
            self.candidates *= 2
        self.candidates, self.overlap = (
            min(self.candidates, self._frozen.size),
            float(overlap),
        )
