"""Asks validation, before any training, whether a table adds to the interactions."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.optimize
import scipy.special

from tfrecs.data.corpus import Corpus
from tfrecs.data.encoding import Matrix, unit_rows
from tfrecs.data.histories import Histories
from tfrecs.layers.features import regress
from tfrecs.training.solving import factorise
from tfrecs.training.validation import FEWEST_ROWS, ROWS

_RANK, _CANDIDATES, _RECENT = 64, 127, 3
SMALLEST_GAIN, _CLEAR = 0.02, 2.0  # In nats, and in standard errors.


class Evidence:
    """A small softmax picks each held-out item from among popular ones, by popularity and
    an SVD of the interactions. A table counts if its scores make that clearly better.

    For `clicks`, which AUC judges, the others are drawn from all items alike.
    """

    def __init__(
        self, corpus: Corpus, held: Histories, seed: int, clicks: bool
    ) -> None:
        self._histories = histories = corpus.histories
        self._seed, rng = seed, np.random.default_rng(seed)
        held = held.without(histories)
        usable = np.flatnonzero(histories.column_lengths[held.columns])
        chosen = rng.permutation(usable)[:ROWS]
        self._users, self._targets = held.rows()[chosen], held.columns[chosen]
        pool = np.flatnonzero(histories.column_lengths) if clicks else histories.columns
        self._others = rng.choice(pool, _CANDIDATES)
        self._seen = histories.matrix()[self._users][:, self._others].toarray() > 0

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        users, items, _ = factorise(self._histories, _RANK, self._seed)
        users, items = (
            x / (np.linalg.norm(x, axis=1)[:, None] + 1e-9) for x in (users, items)
        )
        return users, items

    def _scores(self, users: Matrix, items: Matrix) -> np.ndarray:
        """Inner products with the target, then with the others: [rows, 1 + others]."""
        own = users.multiply(items[self._targets]).sum(1)
        return np.column_stack([own, (users @ items[self._others].T).toarray()])

    def _likeness(self, items: Matrix) -> list[np.ndarray]:
        """How like each item is to the user's history, and to the end of it."""
        histories = self._histories
        parts = [histories, histories.select(histories.latest(_RECENT))]
        return [
            self._scores(unit_rows(part.matrix()[self._users] @ items), items)
            for part in parts[: 1 + histories.timed]
        ]

    @cached_property
    def _base(self) -> list[np.ndarray]:
        counts = np.log(self._histories.relative_counts(0.5))[:, None]
        popularity = self._scores(
            Matrix(np.ones((len(self._users), 1))), Matrix(counts)
        )
        likeness = self._likeness(Matrix(self._factors[1]))
        return [popularity, *likeness, *(np.maximum(each, 0) ** 2 for each in likeness)]

    def _losses(self, scores: list[np.ndarray]) -> np.ndarray:
        """Each row's, under the best weights for these scores."""
        grid = np.stack([each / (each.std() + 1e-9) for each in scores], -1).astype("f")
        banned = np.pad(-1e9 * self._seen, [(0, 0), (1, 0)]).astype("f")

        def logs(weights: np.ndarray) -> np.ndarray:
            return scipy.special.log_softmax(grid @ weights.astype("f") + banned, 1)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            found = logs(weights)
            expected = np.exp(found).ravel() @ grid.reshape(-1, len(weights))
            return -found[:, 0].mean(dtype=float), expected / len(grid) - grid[
                :, 0
            ].mean(0)

        best = scipy.optimize.minimize(
            loss, np.zeros(len(scores)), jac=True, method="L-BFGS-B", tol=1e-5
        )
        return -logs(best.x)[:, 0]

    def _gains(self, scores: list[np.ndarray], least: float) -> bool:
        gains = self._losses(self._base) - self._losses([*self._base, *scores])
        noise = _CLEAR * gains.std() / np.sqrt(len(gains))
        return bool(gains.mean() > max(noise, least))

    def favours(
        self, side: str, features: Matrix, least: float = SMALLEST_GAIN
    ) -> bool | None:
        """Whether these features of the items or users gain; None if rows are too few."""
        if len(self._users) < FEWEST_ROWS:
            return None
        if side == "item":
            return self._gains(self._likeness(features), least)
        users, items = self._factors
        fitted = np.setdiff1d(np.flatnonzero(self._histories.lengths), self._users[::2])
        told = features[self._users] @ regress(features[fitted], users[fitted])
        return self._gains([self._scores(Matrix(told), Matrix(items))], least)
