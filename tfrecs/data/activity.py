"""Limits the influence of one user, such as a bot, on trends and splits."""

from __future__ import annotations

import numpy as np

# A quarter of one of the 64 periods that trends are counted in.
MAX_USER_SHARE = 1 / 256
MIN_OUTLIER_ROWS = 100
OUTLIER_QUANTILE = 0.99
OUTLIER_FACTOR = 2


def find_outlier_users(row_counts: np.ndarray) -> np.ndarray:
    """Mark the users whose rows would dominate a statistic of the whole log.

    An outlier has over `MIN_OUTLIER_ROWS` rows, over `OUTLIER_FACTOR` times the rows of
    the user at `OUTLIER_QUANTILE`, and over `MAX_USER_SHARE` of the log.

    Args:
        row_counts: Rows of each user, shape `[user_count]`.

    Returns:
        A boolean mask, shape `[user_count]`.
    """
    if not row_counts.any():
        return np.zeros(len(row_counts), bool)
    # "lower" keeps the most active user out of the quantile, however few users there are.
    quantile = np.quantile(row_counts[row_counts > 0], OUTLIER_QUANTILE, method="lower")
    clipped_total = np.minimum(row_counts, quantile).sum()
    max_row_count = max(
        MIN_OUTLIER_ROWS, OUTLIER_FACTOR * quantile, MAX_USER_SHARE * clipped_total
    )
    return row_counts > max_row_count


def compute_row_weights(row_counts: np.ndarray) -> np.ndarray:
    """Return the weight of each user's rows, shape `[user_count]`.

    An outlier's is 0. Otherwise it is `min(1, MAX_USER_SHARE * total / row_count)`, where
    `total` counts the rows of all users who are not outliers.
    """
    is_typical = ~find_outlier_users(row_counts)
    max_row_count = MAX_USER_SHARE * row_counts[is_typical].sum()
    return is_typical * np.minimum(max_row_count / np.maximum(row_counts, 1), 1)
