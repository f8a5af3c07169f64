"""Reads a log or a feed with the options that a model recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tfrecs.data.events import Events
from tfrecs.data.interactions import Interactions
from tfrecs.data.read_options import ReadOptions, is_column
from tfrecs.data.reading import read_files

Purpose = Literal["train", "update", "evaluate"]


def read_log(
    paths: Sequence[Any],
    requested: ReadOptions,
    recorded: ReadOptions | None,
    purpose: Purpose,
    stored: Events | None = None,
) -> Interactions:
    """Read and filter the rows at `paths`.

    Args:
        requested: The options that were passed. They override recorded ones, except in
            an `update`, where a conflict is an error.
        recorded: The model's options. None if there is no model, or it recorded none.
        stored: The model's events, which stand in for options that it did not record.

    Returns:
        The rows. For an `update` there may be none, if all are below `min_rating`.
    """
    is_feed = purpose == "update"
    defaults = recorded or ReadOptions()
    if is_feed:
        requested.check_values(defaults)
    if is_feed and requested.event_weights and defaults.event_weights:
        event_weights = defaults.event_weights | requested.event_weights
        requested = replace(requested, event_weights=event_weights)
    options = requested.inherit(defaults)
    rows = read_files(
        paths, options, defaults, is_feed=is_feed, may_overlap=purpose != "evaluate"
    )
    if purpose != "evaluate":
        _check_columns(rows, requested, defaults, is_feed)
    min_rating = options.min_rating
    if recorded is None and stored is not None:
        if is_feed:
            _check_unrecorded_weights(rows, requested, stored)
        if min_rating is None and "label" not in rows.columns:
            min_rating = _infer_min_rating(stored)
    if requested.min_rating is None and "rating" not in rows.columns:
        min_rating = None
    if min_rating is not None and min_rating is not False:
        rows = rows.apply_min_rating(min_rating)
    if is_feed:
        # A feed alone does not show how many interactions its users and items have.
        return rows
    min_interactions = (options if purpose == "train" else requested).min_interactions
    return rows.filter(min_interactions=min_interactions)


def _check_columns(
    rows: Interactions, requested: ReadOptions, recorded: ReadOptions, is_feed: bool
) -> None:
    """Raise `ValueError` if the rows lack a column that selected the log's positives."""
    is_required = {
        "weight": True,
        "label": is_feed,
        "rating": recorded.min_rating is not None and requested.min_rating is not False,
    }
    for role in filter(is_required.get, is_required):
        column = getattr(recorded, role)
        is_missing = role not in rows.columns and getattr(requested, role) is not False
        if is_column(column) and is_missing:
            raise ValueError(
                f"The model's log had its {role} in the column {column!r}, which these "
                f"rows lack. Pass the column as {role}=, or {role}=False if every row "
                "is a positive."
            )


def _check_unrecorded_weights(
    rows: Interactions, requested: ReadOptions, stored: Events
) -> None:
    lacks_weights = "weight" not in rows.columns and requested.weight is not False
    if stored.weights is not None and lacks_weights:
        raise ValueError(
            "The model was trained with weights, by a release that did not record them. "
            "Pass the same weight= once to record it, or weight=False if the rows have none."
        )


def _infer_min_rating(stored: Events) -> float | None:
    """Return the threshold that separates the stored positives from the other ratings."""
    if stored.ratings is None:
        return None
    is_rated = ~np.isnan(stored.ratings)
    liked = stored.ratings[is_rated & stored.positive]
    disliked = stored.ratings[is_rated & ~stored.positive]
    if len(liked) and len(disliked) and disliked.max() < liked.min():
        return float(liked.min())
    return None
