"""`implicit`'s ALS, and EASE (Steck, WWW 2019)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks.peers import Job, Predictor


def als(job: Job) -> Iterator[Predictor]:
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(192, 60, 4, random_state=0)
        model.fit(job.matrix(), show_progress=False)
    yield lambda users, items: np.sum(
        model.user_factors[users] * model.item_factors[items], 1
    )


def ease(job: Job) -> Iterator[Predictor]:
    matrix = job.matrix()
    gram = (matrix.T @ matrix).toarray()
    gram[np.diag_indices_from(gram)] += 500
    weights = np.linalg.inv(gram)
    weights /= -np.diag(weights)
    np.fill_diagonal(weights, 0)
    scores = matrix @ weights
    yield lambda users, items: scores[users, items]
