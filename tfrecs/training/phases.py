"""The list of phases that a fit or an update runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tfrecs.training.recipe import Recipe, Stage


@dataclass(frozen=True)
class Phase:
    """One thing that the trainer does with a stage.

    Attributes:
        action: `solve` sets fresh towers from an SVD. `search` trains at a steady rate
            while validation improves. `finish` trains what a search kept on every row,
            and `train` trains on every row whatever came before.
        epochs: For `train`, the length; None takes `share` of the stage's usual one.
        rate: The factor on the stage's learning rate at the start.
        steady: The share of the steps before the rate starts to fall to zero.
        optional: Whether a search is undone unless it beats the phase before. If not,
            it runs for at most the stage's epochs.
    """

    action: Literal["solve", "search", "finish", "train"]
    stage: Stage
    epochs: int | None = None
    share: float = 1.0
    rate: float = 1.0
    steady: float = 0.0
    optional: bool = True

    @property
    def name(self) -> str:
        return "solve" if self.action == "solve" else f"{self.stage.name} {self.action}"

    @property
    def slices(self) -> int:
        """The epochs in one pass over the rows."""
        return 1 if self.action == "train" else self.stage.slices

    def pace(self, done: float) -> float:
        """The factor on the learning rate when this share of the steps is done."""
        if self.action == "search":
            return 1.0
        return self.rate * min(1, (1 - done) / (1 - self.steady))


def _solve(recipe: Recipe) -> list[Phase]:
    wanted = recipe.solved or recipe.recency == "auto"
    return [Phase("solve", stage) for stage in recipe.stages[:1] if wanted]


def validated(recipe: Recipe) -> list[Phase]:
    """Solve, search each stage on validation, then finish on every row."""
    if recipe.in_pairs:  # The papers keep each stage's best epoch.
        searches = (Phase("search", each, optional=False) for each in recipe.stages)
        return [*searches, Phase("train", recipe.stages[-1], 1)]
    first, *later = recipe.stages
    # What follows a warm-up only polishes it, so it needs no search.
    searched, polish = ([first], later) if first.warm_up else (recipe.stages, [])
    return [
        *_solve(recipe),
        *(
            Phase(action, stage)
            for action in ("search", "finish")
            for stage in searched
        ),
        *(Phase("train", stage) for stage in polish),
    ]


Outcome = Mapping[str, int | None]


def _kept(recipe: Recipe, outcome: Outcome) -> list[Stage]:
    """The stages, less the later ones whose search an earlier fit undid."""
    later = [
        s for s in recipe.stages[1:] if outcome.get(f"{s.name} search", 0) is not None
    ]
    return [*recipe.stages[:1], *later]


def _shared(stages: Sequence[Stage], epochs: int | None) -> list[tuple[Stage, int]]:
    """Shares `epochs` among the stages by their usual lengths."""
    lengths = np.array([stage.epochs for stage in stages])
    if epochs is not None and stages:
        ends = np.ceil(np.cumsum(lengths) * epochs / lengths.sum())
        # Later stages get an epoch each as long as the first keeps one.
        ends = np.maximum(np.minimum(ends, epochs - np.arange(len(ends))[::-1]), 1)
        lengths = np.diff(ends, prepend=0)
    return [(s, int(n)) for s, n in zip(stages, lengths, strict=True) if n]


def fixed(
    recipe: Recipe, epochs: int | None, trained: bool, outcome: Outcome
) -> list[Phase]:
    """Trains on every row, for lengths that validation has no say in."""
    return ([] if trained else _solve(recipe)) + [
        Phase("train", stage, length, steady=0.5)
        for stage, length in _shared(_kept(recipe, outcome), epochs)
    ]


def updating(recipe: Recipe, epochs: int | None, outcome: Outcome) -> list[Phase]:
    """A short run of each stage. Pair by pair, the last trains every branch."""
    stages = recipe.stages[-1:] if recipe.in_pairs else _kept(recipe, outcome)
    return [
        Phase("train", stage, epochs and length, share=0.15, rate=0.7)
        for stage, length in _shared(stages, epochs)
    ]
