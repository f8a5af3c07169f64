"""The sizes and the recipe that follow from the shape of a log."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecs.data.timeline import Timeline
from tfrecs.layers.branch import Branch, entry_kind
from tfrecs.pipelines.visit_stream import VisitShape
from tfrecs.training.recipe import Recipe, Stage
from tfrecs.training.solving import solved_rank

_ENTRIES_IN_A_STEP, _FEWEST_STEPS = 2048, 16
_USUAL_ENTRIES = 1 << 20  # A longer log needs fewer epochs.
_ENTRIES_IN_A_SLICE = 1 << 22


def _density(timeline: Timeline) -> float:
    """From 0, where an item has 16 baskets or fewer, to 1 at 256 or more."""
    counts = timeline.baskets.column_lengths
    each = len(timeline) / np.count_nonzero(counts)
    return float(np.clip(np.log(each / 16) / np.log(16), 0, 1))


def tower_sizes(timeline: Timeline) -> dict[str, Any]:
    """Little data for each item needs much dropout; long histories need less, and use depth."""
    lengths = np.diff(timeline.starts)
    usual, density = np.median(lengths[lengths > 0]), _density(timeline)
    long = usual >= 32
    return {
        "width": 128 if len(timeline.baskets) >= 1 << 15 else 64,
        "depth": 2 if long and density > 0.5 else 1,
        "window": 64 if long else 32 if usual >= 12 else 16,
        "dropout": round(min(0.5 - 0.4 * density, 0.3 if long else 1), 2),
    }


def visit_recipe(branches: Sequence[Branch], timeline: Timeline) -> Recipe:
    """One stage, in which every basket is a target."""
    bilinear = all(branch.interaction.bilinear for branch in branches)
    graphs = any(branch.user.gives_neighbourhoods for branch in branches)
    if graphs or not bilinear or entry_kind(branches) != "binary":
        raise ValueError(
            "A SequenceTower and the terms train under a softmax of inner products. Use "
            "Dot, Product or Cosine, on towers of ids, sequences or binary histories."
        )
    entries = max(len(timeline.baskets), 1)
    steps = max(entries / _ENTRIES_IN_A_STEP, _FEWEST_STEPS)
    shape = VisitShape(
        visits=max(round(len(timeline) / steps), 1),
        items=1024 if timeline.baskets.width <= 8192 else 2048,
        ahead=round(0.4 * (1 - _density(timeline)), 2),
        window=max(getattr(branch.user, "window", 16) for branch in branches),
    )
    every = tuple(range(len(branches)))
    epochs = max(round(10 * min(_USUAL_ENTRIES / entries, 1) ** 0.5), 2)
    stage = Stage(
        "main",
        (1.0,) * len(every),
        every,
        4e-3,
        epochs,
        shape,
        patience=1,
        fewest=0.3,
        floor=0.4,
        table_decay=round(1 - 0.9 * _density(timeline), 2),
        table_pace=0.03,
        feature_pace=4.0,
        slices=math.ceil(entries / _ENTRIES_IN_A_SLICE),
    )
    return Recipe(
        (stage,),
        loss="softmax",
        l2=0,
        recency=any(branch.user.recency for branch in branches),
        solved=any(map(solved_rank, branches)),
    )
