"""Measures whether new rows depend on their users' histories, without a model.

In a feed whose user and item columns are misaligned, every id is known and every count
is normal. Only this dependence is missing.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.stats

from tfrecs.data.encoding import Matrix
from tfrecs.data.events import Events

_MAX_USERS = 256
_MAX_ROWS_PER_USER = 16
_MAX_NEIGHBOURS = 20_000


def compute_affinities(earlier: Events, later: Events) -> np.ndarray:
    """Return, for a sample of returning users, the AUC of their later items, less 0.5.

    Items are scored by user-based collaborative filtering on `earlier`, relative to the
    item's mean score. The negatives are the other users' later items, so the expected
    result is 0 if the items are independent of the users.
    """
    rng = np.random.default_rng(0)
    earlier = earlier.liked()
    later = later.liked()
    rows = pd.DataFrame({"user": later.users, "item": later.items})
    rows = rows[rows["user"].isin(earlier.users) & rows["item"].isin(earlier.items)]
    users = np.sort(rng.permutation(np.unique(rows["user"]))[:_MAX_USERS])
    if len(users) < 2:
        return np.zeros(0)
    rows = (
        rows[rows["user"].isin(users)].drop_duplicates().sort_values(["user", "item"])
    )
    rows = (
        rows.sample(frac=1, random_state=rng).groupby("user").head(_MAX_ROWS_PER_USER)
    )
    owners = np.searchsorted(users, rows["user"])
    scores = _score_items(earlier, users, rows["item"].to_numpy(), rng)
    ranks = (scipy.stats.rankdata(scores, axis=1) - 0.5) / len(rows)
    row_counts = np.bincount(owners)
    mean_ranks = np.bincount(owners, ranks[owners, np.arange(len(rows))]) / row_counts
    # A user's own rows are among those ranked, which shrinks the AUC towards 0.5.
    return (mean_ranks - 0.5) / (1 - row_counts / len(rows))


def _score_items(
    events: Events, users: np.ndarray, items: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return scores of shape `[len(users), len(items)]`."""
    user_count = events.users.max() + 1
    is_neighbour = rng.random(user_count) < _MAX_NEIGHBOURS / user_count
    is_neighbour[users] = True
    is_sampled = is_neighbour[events.users]
    indices = np.cumsum(is_neighbour) - 1
    cells = indices[events.users[is_sampled]], events.items[is_sampled]
    shape = indices[-1] + 1, events.items.max() + 1
    matrix = Matrix((np.ones(len(cells[0]), np.float32), cells), shape).sign()
    normalized = scipy.sparse.diags_array(np.maximum(matrix.sum(1), 1) ** -0.5) @ matrix
    similarities = (normalized[indices[users]] @ normalized.T).toarray() ** 2
    scores = similarities @ matrix[:, items]
    return scores / (scores.mean(0) + 1e-9)
