"""What the families' constructors share: presets, and the fusion of trained models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfrecs.data.corpus import Corpus
from tfrecs.layers.base import inherit, snapshot
from tfrecs.layers.branch import Branch
from tfrecs.models import newcomers, recipes
from tfrecs.models.recipes import Settings
from tfrecs.models.recommender import Recommender
from tfrecs.training.recipe import Recipe


def recipe_for(
    preset: str | None,
    branches: Sequence[Branch],
    corpus: Corpus,
    paper_rates: Sequence[float],
    alpha: float | None = None,
) -> Recipe:
    if preset is None and alpha is not None:
        raise ValueError(
            "alpha= weighs two pre-trained branches. Pass both trained models or a "
            "preset, or leave it out."
        )
    if preset is None:
        return recipes.default_recipe(branches, corpus)
    if preset == "paper":
        return recipes.paper_recipe(paper_rates, 0.5 if alpha is None else alpha)
    return recipes.fast_paper_recipe(branches, corpus, 0.5 if alpha is None else alpha)


def settings_for(preset: str | None, arguments: Mapping[str, Any]) -> Settings:
    """The papers have no bias for an item. In blocks, a fixed one speeds training."""
    return Settings.among(arguments).or_bias(preset != "paper" and "popularity")


def fuse(
    model: Recommender,
    corpus: Corpus,
    trained: Mapping[str, Recommender | None],
    arguments: Mapping[str, Any],
) -> None:
    """Makes `model` a copy of two trained ones, their outputs scaled by α and 1 − α,
    and sets `fit` to tune them together, gently."""
    settings, parts = Settings.among(arguments), list[Recommender]()
    used = {*vars(settings), *trained, "self", "train", "alpha", "preset", "__class__"}
    used -= {"items", "users"}
    if unused := [
        n for n, value in arguments.items() if n not in used and value is not None
    ]:
        raise ValueError(f"{unused[0]}= is set by the trained models. Leave it out.")
    for name, part in trained.items():
        if part is None or len(part.branches) != 1 or not part.trained:
            raise ValueError(
                f"{name}= must be a trained model of one branch. Fit both "
                f"{' and '.join(trained)} and pass both, or pass neither."
            )
        corpus = corpus.with_tables(part.corpus.tables)
        if parts and part.corpus.sizes != parts[0].corpus.sizes:
            raise ValueError(
                f"{name}= was built with other rows or tables. Give both the same."
            )
        if not _same_matrix(part.corpus, corpus):
            raise ValueError(f"{name}= was trained on other rows. Fit it on these.")
        parts.append(part)
    alpha, recipe = arguments["alpha"], parts[1].recipe
    stage = recipes.gentle(recipe.stages[-1], 0.5 if alpha is None else alpha)
    kinds = {part.head.item_bias for part in parts}
    model._assemble(
        corpus,
        [part.branches[0].copy() for part in parts],
        replace(recipe, stages=(stage,), solved=False),
        settings.or_bias(kinds.pop() if len(kinds) == 1 else True),
    )
    for branch, part in zip(model.branches, parts, strict=True):
        inherit(branch.weights, snapshot(part.branches[0].weights))
    items = np.arange(len(corpus.item_ids))
    biases = [part.head.bias(items).numpy() for part in parts]
    model.head.set_bias(np.dot(stage.shares, biases).astype(np.float32))
    model.head.shares.assign(np.array(stage.shares, np.float32))
    model.trained = True
    newcomers.settle(model.branches, model.head, model.recipe)


def _same_matrix(one: Corpus, other: Corpus) -> bool:
    mine, theirs = (np.sort(corpus.histories.keys()) for corpus in (one, other))
    return one.same_ids(other) and np.array_equal(mine, theirs)
