"""NeuralCF (He et al., WWW 2017): towers look up an embedding by id."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfrecs import layers
from tfrecs.data.corpus import Corpus
from tfrecs.data.interactions import Interactions
from tfrecs.models.family import fuse, recipe_for, settings_for
from tfrecs.models.recipes import is_published, with_shared_arguments
from tfrecs.models.recommender import Recommender
from tfrecs.models.saving import serializable

_PAPER_RATE, _PAPER_FACTORS = 1e-3, 64


def _branch(width: int, interaction: layers.Interaction) -> layers.Branch:
    return layers.Branch(layers.IdTower(width), layers.IdTower(width), interaction)


def _factors(width: int | None, preset: str | None, weighted: bool) -> layers.Branch:
    usual = _PAPER_FACTORS if is_published(preset) else 128
    product = layers.Product(bounded=preset != "paper") if weighted else layers.Dot()
    return _branch(usual if width is None else width, product)


def _mlp(
    width: int | None, units: Sequence[int] | None, preset: str | None, usual: int
) -> layers.Branch:
    if width is None:
        width = 2 * _PAPER_FACTORS if is_published(preset) else usual
    units = units or ((width, width // 2) if is_published(preset) else (4 * width,))
    return _branch(
        width, layers.MLP(units, start="random" if preset == "paper" else "matching")
    )


def _assemble(
    model: Recommender, branches: list[layers.Branch], arguments: Mapping[str, Any]
) -> None:
    corpus, preset = Corpus.of(arguments["train"]), arguments["preset"]
    rates = [_PAPER_RATE] * len(branches)
    recipe = recipe_for(preset, branches, corpus, rates, arguments.get("alpha"))
    model._assemble(corpus, branches, recipe, settings_for(preset, arguments))


@serializable
@with_shared_arguments
class MF(Recommender):
    """logit = ⟨p_u, q_i⟩ + b.

    Args:
        train: The rows that give the model its ids and histories.
        width: The length of p and q.
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.MF(train, width=64)
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        preset: str | None = None,
        items: Any = None,
        users: Any = None,
        seed: int = 0,
        loss: str | None = None,
        l2: float | None = None,
        table_l2: float | None = None,
        negatives: float | None = None,
        learning_rate: float | None = None,
        item_bias: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        _assemble(self, [_factors(width, preset, weighted=False)], locals())


@serializable
@with_shared_arguments
class GMF(Recommender):
    """logit = w·(p_u ⊙ q_i) + b.

    Args:
        train: The rows that give the model its ids and histories.
        width: The length of p and q.
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.GMF(train, width=64)
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        preset: str | None = None,
        items: Any = None,
        users: Any = None,
        seed: int = 0,
        loss: str | None = None,
        l2: float | None = None,
        table_l2: float | None = None,
        negatives: float | None = None,
        learning_rate: float | None = None,
        item_bias: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        _assemble(self, [_factors(width, preset, weighted=True)], locals())


@serializable
@with_shared_arguments
class MLP(Recommender):
    """logit = w·mlp_relu(p_u ⊕ q_i) + b.

    Args:
        train: The rows that give the model its ids and histories.
        width: The length of p and q.
        units: The widths of the ReLU layers.
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.MLP(train, width=32, units=[128, 32])
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        units: Sequence[int] | None = None,
        preset: str | None = None,
        items: Any = None,
        users: Any = None,
        seed: int = 0,
        loss: str | None = None,
        l2: float | None = None,
        table_l2: float | None = None,
        negatives: float | None = None,
        learning_rate: float | None = None,
        item_bias: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        _assemble(self, [_mlp(width, units, preset, 64)], locals())


@serializable
@with_shared_arguments
class NeuMF(Recommender):
    """logit = w·[z_gmf ⊕ z_mlp] + b; each branch has its own embeddings.

    By default the MLP branch is kept only if validation gains from it.

    Args:
        train: The rows that give the model its ids and histories.
        width, mlp_width: The embeddings' lengths in the two branches.
        units: The widths of the ReLU layers.
        gmf, mlp: Trained models to start from, which then set the sizes.
        alpha: The share of `gmf` when pre-trained branches are fused; a half if None.
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.NeuMF(train)
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        mlp_width: int | None = None,
        units: Sequence[int] | None = None,
        gmf: Recommender | None = None,
        mlp: Recommender | None = None,
        alpha: float | None = None,
        preset: str | None = None,
        items: Any = None,
        users: Any = None,
        seed: int = 0,
        loss: str | None = None,
        l2: float | None = None,
        table_l2: float | None = None,
        negatives: float | None = None,
        learning_rate: float | None = None,
        item_bias: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        if gmf is not None or mlp is not None:
            fuse(self, Corpus.of(train), {"gmf": gmf, "mlp": mlp}, locals())
        else:
            branches = [
                _factors(width, preset, True),
                _mlp(mlp_width, units, preset, 32),
            ]
            _assemble(self, branches, locals())
