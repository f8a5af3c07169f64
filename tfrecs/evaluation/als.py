"""`implicit`'s ALS as a baseline, ranked by the same code as every other model."""

from __future__ import annotations

import numpy as np

from tfrecs.data.holdout import hold_out
from tfrecs.data.interactions import Interactions
from tfrecs.evaluation.protocols import evaluate
from tfrecs.models import MF
from tfrecs.training.validation import FEWEST_ROWS

_FACTORS, _CONFIDENCE = 128, 4.0
_REGULARISATIONS = (20.0, 6.0, 60.0)


def from_factors(train: Interactions, users: np.ndarray, items: np.ndarray) -> MF:
    """An `MF` whose logit is the inner product of these vectors."""
    model = MF(train, width=users.shape[1], item_bias=False, name="ALS")
    (branch,) = model.branches
    # A user whose every rating was filtered out has a row and no vector.
    branch.user.table.assign(
        np.pad(users, [(0, len(model.corpus.user_ids) - len(users)), (0, 0)])
    )
    branch.item.table.assign(items)
    model.head.set_bias(np.zeros(1, np.float32))
    model.trained = True
    return model


def fit_als(
    train: Interactions, regularisation: float, seed: int, factors: int = _FACTORS
) -> tuple[np.ndarray, np.ndarray]:
    """User and item vectors, in the rows of `train.users` and `train.items`."""
    import scipy.sparse
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    # `implicit` has its own threads, and BLAS's would compete with them.
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(
            factors, regularisation, _CONFIDENCE, random_state=seed
        )
        matrix = scipy.sparse.csr_matrix(train._histories.matrix())
        als.fit(matrix, show_progress=False)
    return als.user_factors, als.item_factors


def tuned_als(train: Interactions, seed: int, exclude_seen: bool = True) -> MF:
    """ALS on all of `train`, with the regularisation that validation prefers."""
    chosen = _REGULARISATIONS[0]
    if np.count_nonzero(train._histories.lengths > 1) >= FEWEST_ROWS:
        rest, held, _ = hold_out(train, "last", seed=seed)

        def figure(value: float) -> float:
            model = from_factors(rest, *fit_als(rest, value, seed))
            return evaluate(model, held, exclude_seen=exclude_seen)["ndcg@10"]

        chosen = max(_REGULARISATIONS, key=figure)
    return from_factors(train, *fit_als(train, chosen, seed))
