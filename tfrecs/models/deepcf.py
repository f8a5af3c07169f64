"""DMF (Xue et al., IJCAI 2017) and DeepCF (Deng et al., AAAI 2019): towers read a
row or a column of the interaction matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfrecs import checks, layers
from tfrecs.data.corpus import Corpus
from tfrecs.data.interactions import Interactions
from tfrecs.models.family import fuse, recipe_for, settings_for
from tfrecs.models.recipes import is_published, with_shared_arguments
from tfrecs.models.recommender import Recommender
from tfrecs.models.saving import serializable

_PAPER_RATES = {"dmf": 1e-4, "rl": 1e-4, "ml": 1e-3}
_PAPER_TOWERS = {
    "dmf": ((512, 64), (1024, 64)),
    "rl": ((512, 64), (1024, 64)),
    "ml": ((256,), (256,)),
}
# How an item's column is scaled, and how many of its users a step reads. Beside a free
# vector, fewer do as well.
_COLUMNS = {
    "history": (1.0, 16),
    "both": (1.0, 8),
    "paper-fast": (0.5, 128),
    "paper": (0.5, None),
}
# Weak scaling keeps more of a popular item's evidence, but ReLU layers diverge under it.
_LINEAR_COLUMNS = 0.3, 384


class _Design:
    """Builds the branches and the recipe that a constructor's arguments describe."""

    def __init__(
        self, arguments: Mapping[str, Any], paper_entries: str = "binary"
    ) -> None:
        self.corpus, self.preset = Corpus.of(arguments["train"]), arguments["preset"]
        self.published = published = is_published(self.preset)
        self.arguments: dict[str, Any] = {
            "recency": False if published else "auto",
            "entries": paper_entries if published else "binary",
            "normalize": self.preset != "paper",
            "dropout": 0.0,
            "item_tower": "history" if published else "id",
        } | {name: value for name, value in arguments.items() if value is not None}
        self.recency = self.arguments["recency"]
        checks.one_of("recency", self.recency, (True, False, "auto"))
        checks.one_of(
            "item_tower", self.arguments["item_tower"], ("history", "id", "both")
        )
        if not self.corpus.histories.timed:
            if self.recency is True:
                raise ValueError(
                    "recency=True needs times. Name their column with time=."
                )
            self.recency = False
        if arguments["entries"] == "rating":
            arguments["train"]._column("rating", 'entries="rating"')
        self.branches: dict[str, layers.Branch] = {}

    def add(
        self, kind: str, width: int | None, usual: int, interaction: layers.Interaction
    ) -> None:
        chosen, sizes = (
            self.arguments,
            _PAPER_TOWERS[kind] if self.published else ((usual,),) * 2,
        )
        user_units, item_units = (
            u if width is None else (*u[:-1], width) for u in sizes
        )
        user = layers.HistoryTower(
            user_units,
            normalize=0.5 * chosen["normalize"],
            entries=chosen["entries"],
            recency=bool(self.recency),
            dropout=chosen["dropout"],
        )
        item: layers.Tower = layers.IdTower(item_units[-1])
        if chosen["item_tower"] != "id":
            power, sample = _COLUMNS[self.preset or chosen["item_tower"]]
            if self.preset == "paper-fast" and len(item_units) == 1:
                power, sample = _LINEAR_COLUMNS
            item = layers.HistoryTower(
                item_units,
                normalize=power * chosen["normalize"],
                entries=chosen["entries"],
                id_vector=chosen["item_tower"] == "both",
                sample=sample,
            )
        self.branches[kind] = layers.Branch(user, item, interaction)

    def add_rl(self, width: int | None) -> None:
        self.add("rl", width, 256, layers.Product(bounded=self.preset != "paper"))

    def add_ml(
        self, width: int | None, units: Sequence[int] | None, usual: int
    ) -> None:
        units = units or ((256, 128, 64) if self.published else (4 * (width or usual),))
        start = "random" if self.preset == "paper" else "matching"
        self.add("ml", width, usual, layers.MLP(units, start=start))

    def assemble(self, model: Recommender) -> None:
        branches, alpha = list(self.branches.values()), self.arguments.get("alpha")
        rates = [_PAPER_RATES[kind] for kind in self.branches]
        recipe = recipe_for(self.preset, branches, self.corpus, rates, alpha)
        settings = settings_for(self.preset, self.arguments)
        model._assemble(
            self.corpus, branches, replace(recipe, recency=self.recency), settings
        )


@serializable
@with_shared_arguments
class DMF(Recommender):
    """logit = s·cos(mlp(Y[u,:]), mlp(Y[:,i])) + b.

    Args:
        train: The rows that give the model its ids and histories.
        width: The length of the towers' outputs.
        {history}
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.DMF(train, entries="rating")
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        recency: bool | str | None = None,
        entries: str | None = None,
        normalize: bool | None = None,
        dropout: float | None = None,
        item_tower: str | None = None,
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
        design = _Design(locals(), paper_entries="rating")
        design.add(
            "dmf",
            width,
            128,
            layers.Cosine(softness=1e-6 if preset == "paper" else 4.0),
        )
        design.assemble(self)


@serializable
@with_shared_arguments
class CFNetRL(Recommender):
    """logit = w·(mlp(Y[u,:]) ⊙ mlp(Y[:,i])) + b.

    Args:
        train: The rows that give the model its ids and histories.
        width: The length of the towers' outputs.
        {history}
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.CFNetRL(train, width=128)
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        recency: bool | str | None = None,
        entries: str | None = None,
        normalize: bool | None = None,
        dropout: float | None = None,
        item_tower: str | None = None,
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
        design = _Design(locals())
        design.add_rl(width)
        design.assemble(self)


@serializable
@with_shared_arguments
class CFNetML(Recommender):
    """logit = w·mlp_relu(W_u·Y[u,:] ⊕ W_v·Y[:,i]) + b.

    Args:
        train: The rows that give the model its ids and histories.
        width: The length of the towers' outputs.
        units: The widths of the ReLU layers.
        {history}
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.CFNetML(train, width=32)
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        units: Sequence[int] | None = None,
        recency: bool | str | None = None,
        entries: str | None = None,
        normalize: bool | None = None,
        dropout: float | None = None,
        item_tower: str | None = None,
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
        design = _Design(locals())
        design.add_ml(width, units, 64)
        design.assemble(self)


@serializable
@with_shared_arguments
class CFNet(Recommender):
    """logit = w·[z_rl ⊕ z_ml] + b, with a pair of towers for each branch.

    By default the towers are linear, an item is a free vector, and the MLP branch is
    kept only if validation gains from it. The presets have the published towers.

    Args:
        train: The rows that give the model its ids and histories.
        width, ml_width: The lengths of the towers' outputs in the two branches.
        units: The widths of the ReLU layers.
        rl, ml: Trained models to start from, which then set the sizes.
        alpha: The share of `rl` when pre-trained branches are fused; a half if None.
        {history}
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.CFNet(train, preset="paper-fast")
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        ml_width: int | None = None,
        units: Sequence[int] | None = None,
        rl: Recommender | None = None,
        ml: Recommender | None = None,
        alpha: float | None = None,
        recency: bool | str | None = None,
        entries: str | None = None,
        normalize: bool | None = None,
        dropout: float | None = None,
        item_tower: str | None = None,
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
        if rl is not None or ml is not None:
            fuse(self, Corpus.of(train), {"rl": rl, "ml": ml}, locals())
        else:
            design = _Design(locals())
            design.add_rl(width)
            design.add_ml(ml_width, units, 32)
            design.assemble(self)
