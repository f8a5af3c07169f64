"""The default recipe for any branches, the papers' recipes, and the shared arguments."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.layers.branch import Branch, entry_kind
from tfrecs.layers.terms import Term
from tfrecs.layers.towers import Hints
from tfrecs.models.visit_recipe import visit_recipe
from tfrecs.pipelines.block_stream import (
    SAMPLED_ITEMS,
    WHOLE_CATALOGUE_LIMIT,
    BlockShape,
)
from tfrecs.training.recipe import Recipe, Stage
from tfrecs.training.solving import solved_rank

PAPER_EPOCHS = 20
_CROWD, _LARGEST_GROWTH = 100_000, 4  # Users, and a factor on a block's users.
PRESETS = (None, "paper", "paper-fast")
ARGUMENTS = {
    "preset": """
        preset: `paper` gives the published towers and trains them as published, pair by
            pair. `paper-fast` trains the same towers in blocks, from a solved start.
        """,
    "history": """
        recency: Whether recent items weigh more and training predicts what comes next.
            By default, `auto`, validation decides if the data has times.
        entries: What the matrix holds: `binary`, `rating` or `count`.
        normalize: Whether a history is scaled by its length.
        dropout: The dropout rate on a user's first layer.
        item_tower: What an item's tower reads: a free `id` vector, its `history`, or `both`.
        """,
    "graph": """
        attention: A is uniform (`mean`), or `bi`, `tanh` or `product`; see `Neighbourhood`.
        temperature: What `tanh` and `product` divide their scores by.
        encoder: A node is a free `embedding`, or a `gcn` or `gat` mixes in its neighbours.
        hops: The encoder's rounds, 1 or 2.
        width: The length of a node's vector.
        neighbours: The most neighbours in a neighbourhood.
        residual: Whether the encoder adds to a node's own vector, or replaces it.
        dropout: The dropout rate on node vectors.
        """,
    "tables": """
        items, users: A table with a row for each item or user: a frame, a file, or an
            `ItemTable` or `UserTable`. Its ids need no interaction to be recommended.
        """,
    "shared": """
        {tables}
        seed: Fixes the starting weights, the validation rows and every sample.
        loss: `log`, `softmax` or `bpr`.
        l2: The penalty on tower outputs, as a multiple of the data's noise level.
        table_l2: The same, for the table that reads a user's history.
        negatives: How much a user's negatives weigh against their positives.
        learning_rate: The first stage's peak rate; later stages keep their proportion.
        item_bias: A learnt bias for each item (True), one fixed by its `popularity`, or,
            as in the papers, none (False).
        name: The Keras name.
        """,
}


def with_shared_arguments[Model: type](model: Model) -> Model:
    """Spells out each `{name}` of `ARGUMENTS` in a class's docstring, for `help`."""

    def spelt(match: re.Match[str]) -> str:
        return textwrap.indent(inspect.cleandoc(ARGUMENTS[match[2]]), match[1])

    for _ in range(2):  # One may name another.
        model.__doc__ = re.sub(r"(?m)^( +)\{(\w+)\}$", spelt, model.__doc__ or "")
    return model


@dataclass(frozen=True)
class Settings:
    """The arguments that every learnt model takes. None keeps the recipe's value."""

    items: Any = None
    users: Any = None
    seed: int = 0
    loss: str | None = None
    l2: float | None = None
    table_l2: float | None = None
    negatives: float | None = None
    learning_rate: float | None = None
    item_bias: bool | str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 2**32:
            raise ValueError(
                f"seed must be an integer from 0 to 2**32, not {self.seed!r}."
            )

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Settings:
        return cls(
            **{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments}
        )

    def or_bias(self, item_bias: bool | str) -> Settings:
        return replace(self, item_bias=item_bias) if self.item_bias is None else self

    def applied_to(self, recipe: Recipe) -> Recipe:
        given = {n: getattr(self, n) for n in ("loss", "l2", "table_l2", "negatives")}
        given = {name: value for name, value in given.items() if value is not None}
        if given and recipe.in_visits:
            raise ValueError(
                "A SequenceTower and the terms train under a softmax, with dropout. "
                f"Leave out {next(iter(given))}=."
            )
        recipe = replace(recipe, **given)
        if self.learning_rate is None:
            return recipe
        factor = self.learning_rate / recipe.stages[0].learning_rate
        stages = (
            replace(s, learning_rate=s.learning_rate * factor) for s in recipe.stages
        )
        return replace(recipe, stages=tuple(stages))


def is_published(preset: str | None) -> bool:
    """Whether the preset has the papers' towers."""
    checks.one_of("preset", preset, PRESETS)
    return preset is not None


def _hints(branches: Sequence[Branch], catalogue: int) -> Hints:
    """Those of the user tower that reads the most."""
    lead = max(
        branches, key=lambda b: (b.user.gives_neighbourhoods, b.user.reads_history)
    )
    hints, scale = lead.user.hints(catalogue), lead.interaction.l2_scale
    reads = any(b.user.reads_history or b.item.reads_history for b in branches)
    cut: Any = {
        "predict": "hidden" if reads else "all",
        "entries": entry_kind(branches),
    }
    return hints._replace(
        l2=hints.l2 * scale,
        table_l2=hints.table_l2 * scale,
        blocks=replace(hints.blocks, **cut),
        pairwise_blocks=replace(hints.pairwise_blocks, **cut),
    )


def _only(chosen: Sequence[int], count: int) -> dict[str, Any]:
    return {
        "shares": tuple(float(at in chosen) for at in range(count)),
        "trains": tuple(chosen),
    }


def _stages(branches: Sequence[Branch], hints: Hints) -> tuple[Stage, ...]:
    """Bilinear branches learn first. Pairwise ones, far costlier a pair, then join from
    an output near zero, and all learn together."""
    count = len(branches)
    bilinear = [at for at in range(count) if branches[at].interaction.bilinear]
    main = Stage(
        "main",
        **_only(range(count), count),
        learning_rate=hints.learning_rate,
        epochs=hints.epochs,
        blocks=hints.blocks,
        patience=hints.patience,
        finish=hints.finish,
        fewest=hints.fewest,
        floor=hints.floor,
    )
    pairwise = replace(main, blocks=hints.pairwise_blocks, finish=0.5)
    if len(bilinear) == count:
        return (main,)
    if bilinear:
        fused = replace(
            pairwise,
            name="fused",
            learning_rate=2e-3,
            epochs=3,
            patience=2,
            fewest=0,
            gentle_on=tuple(bilinear),
        )
        return replace(main, **_only(bilinear, count)), fused
    if all(
        b.interaction.imitates_dot and b.user.width == b.item.width for b in branches
    ):
        polish = replace(pairwise, learning_rate=2e-4, epochs=8)
        return replace(main, name="warm-up", warm_up=True), polish
    return (pairwise,)


def _crowd(corpus: Corpus) -> float:
    """How many times too many users there are for the usual recipe; at least 1."""
    return max(corpus.histories.used_shape[0] / _CROWD, 1)


def _hurried(stage: Stage, crowd: float) -> Stage:
    """An epoch's time follows the users. With many, its steps are larger, and it must
    gain more for another to follow."""
    blocks = cast(BlockShape, stage.blocks)
    return replace(
        stage,
        blocks=replace(
            blocks,
            users=round(blocks.users * min(crowd, _LARGEST_GROWTH)),
            repeat_power=blocks.repeat_power / crowd,
        ),
        patience=max(round(stage.patience / crowd), 1),
        least_gain=stage.least_gain * min(crowd, 10),
    )


def _for_many_ids(stage: Stage, corpus: Corpus) -> Stage:
    """From a solved start, free vectors also do with fewer items and fewer epochs."""
    crowd, blocks = _crowd(corpus), cast(BlockShape, stage.blocks)
    if crowd == 1 or blocks.items < SAMPLED_ITEMS:  # A pairwise stage has few already.
        return stage
    usual = np.mean(corpus.histories.lengths)
    blocks = replace(
        blocks,
        items=round(blocks.items / min(crowd, _LARGEST_GROWTH)),
        positives=int(min(blocks.positives, max(1.5 * usual, 32))),
    )
    return replace(
        _hurried(replace(stage, blocks=blocks), crowd),
        learning_rate=max(stage.learning_rate, 1e-3 * min(crowd**0.5, 3)),
        epochs=max(round(stage.epochs / crowd), 4),
    )


def default_recipe(
    branches: Sequence[Branch], corpus: Corpus, terms: Sequence[Term] = ()
) -> Recipe:
    """The recipe that the towers ask for, at this size of catalogue."""
    if not branches:
        return Recipe(())
    if terms or any(branch.user.reads_events for branch in branches):
        return visit_recipe(branches, corpus.timeline)
    catalogue = int(np.count_nonzero(corpus.histories.column_lengths))
    hints = _hints(branches, catalogue)
    # In a larger catalogue there are more items to push below a user's few.
    crowding = np.clip(catalogue / WHOLE_CATALOGUE_LIMIT, 1, 32) ** 0.75
    stages = _stages(branches, hints)
    solved = hints.solved and any(solved_rank(branches[at]) for at in stages[0].trains)
    if solved and not any(branch.user.reads_history for branch in branches):
        stages = (_for_many_ids(stages[0], corpus), *stages[1:])
    return Recipe(
        stages,
        l2=hints.l2,
        table_l2=hints.table_l2,
        negatives=round(hints.negatives * crowding),
        recency="auto" if any(branch.user.recency for branch in branches) else False,
        solved=solved,
    )


def for_clicks(recipe: Recipe) -> Recipe:
    """Labelled rows ask for a probability at even odds, and are judged by AUC, in
    which every row counts the same and the top of a list hardly matters."""
    (stage,) = recipe.stages
    blocks = replace(
        cast(BlockShape, stage.blocks),
        items=64,
        positives=4,
        repeat_power=0.6,
        weight_power=1.0,
    )
    stages = (replace(stage, blocks=blocks, patience=2, finish=0.75, fewest=0.2),)
    return replace(recipe, stages=stages, negatives=1, l2=0.04, monitor="auc")


def for_lists(recipe: Recipe, corpus: Corpus) -> Recipe:
    """A graph model's top ten wants many negatives, a strong L2 and a long finish."""
    (stage,) = recipe.stages
    blocks = replace(
        cast(BlockShape, stage.blocks), items=2048, positives=32, repeat_power=0.2
    )
    stage = replace(stage, blocks=blocks, fewest=0.4, floor=0.7)
    stages = (_hurried(stage, _crowd(corpus)),)
    return replace(recipe, stages=stages, negatives=max(recipe.negatives, 32), l2=0.09)


def paper_recipe(rates: Sequence[float], alpha: float) -> Recipe:
    """Each branch alone with Adam at its rate; two are then fused and tuned by SGD."""
    count = len(rates)
    stages = [
        Stage(
            f"branch {at}",
            **_only([at], count),
            learning_rate=rate,
            epochs=PAPER_EPOCHS,
            blocks=None,
            optimizer="adam",
        )
        for at, rate in enumerate(rates)
    ]
    if count == 2:
        shares = (alpha, 1 - alpha)
        stages.append(Stage("fused", shares, (0, 1), 1e-4, PAPER_EPOCHS, None, "sgd"))
    return Recipe(tuple(stages), l2=0, negatives=4)


def paper_graph_recipe() -> Recipe:
    """The KNI authors' settings for Book-Crossing, whose quality is level at the end."""
    stage = Stage(
        "main", (1.0,), (0,), 1e-3, 60, None, "adam", pairs=1024, weight_l2=1e-5
    )
    return Recipe((stage,), l2=0, negatives=1, validated=False)


def fast_paper_recipe(
    branches: Sequence[Branch], corpus: Corpus, alpha: float
) -> Recipe:
    """The papers' order, in blocks: each branch is pre-trained alone, then both are
    fused with their outputs scaled by α and 1 − α, and tuned gently."""
    if len(branches) == 1:
        return default_recipe(branches, corpus)
    alone = [default_recipe([branch], corpus) for branch in branches]
    stages = [
        replace(
            stage,
            name=f"branch {at} {stage.name}",
            **_only([at], 2),
            epochs=stage.epochs // 2,
        )
        for at, recipe in enumerate(alone)
        for stage in recipe.stages
    ]
    return replace(
        alone[0], stages=(*stages, gentle(stages[-1], alpha)), validated=False
    )


def gentle(stage: Stage, alpha: float) -> Stage:
    """The stage that tunes two pre-trained branches together."""
    shares = (checks.fraction("alpha", alpha), 1 - alpha)
    stage = replace(stage, name="fused", shares=shares, trains=(0, 1))
    if stage.blocks is None:
        return replace(stage, learning_rate=1e-4, optimizer="sgd")
    return replace(stage, learning_rate=2e-4, epochs=2)
