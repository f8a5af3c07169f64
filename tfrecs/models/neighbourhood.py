"""NI and KNI (Qu et al., 2019): two neighbourhoods interact pair by pair."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfrecs import layers
from tfrecs.data.corpus import Corpus
from tfrecs.data.interactions import Interactions
from tfrecs.data.items import ItemTable
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.models.recipes import (
    Settings,
    default_recipe,
    for_clicks,
    for_lists,
    is_published,
    paper_graph_recipe,
    with_shared_arguments,
)
from tfrecs.models.recommender import Recommender
from tfrecs.models.saving import serializable

_PAPER_TOWER = {"width": 128, "neighbours": 4, "dropout": 0.5, "residual": False}
_LIST_TOWER = {"width": 64, "own_share": 0.5}
_TOWER_OPTIONS = ("width", "neighbours", "encoder", "hops", "residual", "dropout")


def _assemble(model: Recommender, arguments: Mapping[str, Any]) -> None:
    train, preset = arguments["train"], arguments["preset"]
    corpus, published = (
        Corpus.of(train, arguments.get("knowledge")),
        is_published(preset),
    )
    interaction = layers.Neighbourhood(
        arguments["attention"] or ("product" if published else "mean"),
        temperature=arguments["temperature"],
    )
    labelled = "label" in train.columns
    lists = interaction.bilinear and not (labelled or published)
    usual: dict[str, Any] = {"neighbours": 16, "judged": corpus.facts is not None}
    usual |= _LIST_TOWER if lists else {}
    chosen = {n: arguments[n] for n in _TOWER_OPTIONS if arguments[n] is not None}
    tower = layers.GraphTower(**{**(_PAPER_TOWER if published else usual), **chosen})
    branches = [layers.Branch(tower, tower, interaction)]
    recipe = default_recipe(branches, corpus)
    if preset == "paper":
        recipe = paper_graph_recipe()
    elif labelled:
        recipe = for_clicks(recipe)
    elif lists:
        recipe = for_lists(recipe, corpus)
    bias = not published and ("popularity" if labelled else True)
    model._assemble(corpus, branches, recipe, Settings.among(arguments).or_bias(bias))


@serializable
@with_shared_arguments
class NI(Recommender):
    """logit = Σ_{i∈N_u} Σ_{j∈N_v} A_ij·⟨x_i, x_j⟩ + b, on the user–item graph.

    Args:
        train: The rows that give the model its ids and histories.
        {graph}
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.NI(train, attention="product")
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        attention: str | None = None,
        temperature: float | None = None,
        encoder: str | None = None,
        hops: int | None = None,
        width: int | None = None,
        neighbours: int | None = None,
        residual: bool | None = None,
        dropout: float | None = None,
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
        _assemble(self, locals())


@serializable
@with_shared_arguments
class KNI(Recommender):
    """logit = Σ_{i∈N_u} Σ_{j∈N_v} A_ij·⟨x_i, x_j⟩ + b, on the user–item graph joined
    with a knowledge graph.

    Args:
        train: The rows that give the model its ids and histories.
        knowledge: Facts about the items. By default, the values that `items` shares.
        {graph}
        {preset}
        {shared}

    Example:
        >>> model = tfrecs.KNI(train, tfrecs.KnowledgeGraph.from_items("movies.csv"))
        >>> model.fit(train)
    """

    def __init__(
        self,
        train: Interactions,
        knowledge: KnowledgeGraph | None = None,
        *,
        attention: str | None = None,
        temperature: float | None = None,
        encoder: str | None = None,
        hops: int | None = None,
        width: int | None = None,
        neighbours: int | None = None,
        residual: bool | None = None,
        dropout: float | None = None,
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
        if knowledge is None and items is not None:
            items = ItemTable.of(items)
            knowledge = KnowledgeGraph.from_items(items, verbose=False)
        if not isinstance(knowledge, KnowledgeGraph):
            raise TypeError(
                f"knowledge must be a KnowledgeGraph, not {type(knowledge).__name__}. "
                "Pass knowledge= or items=, or use NI."
            )
        _assemble(self, locals())

    @property
    def linked_share(self) -> float:
        """The share of the items with an interaction that the graph knows."""
        corpus = self.corpus
        return float(corpus.graph.linked[corpus.histories.column_lengths > 0].mean())
