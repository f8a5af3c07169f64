"""Users, items and a knowledge graph's entities as the nodes of one graph."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse

from tfrecs.data.histories import Histories
from tfrecs.data.ids import UNKNOWN, Ids

Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")


@dataclass(frozen=True, eq=False)
class Facts:
    """A knowledge graph tied to a catalogue.

    Attributes:
        entity_ids: The entities.
        edges: Entity rows, [2, triples].
        links: An item row above an entity row, [2, links]; None where equal ids link.
    """

    entity_ids: Ids
    edges: np.ndarray
    links: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered entities first, then items, then users."""

    user_ids: Ids
    item_ids: Ids
    histories: Histories
    facts: Facts | None

    @property
    def node_counts(self) -> tuple[int, int, int]:
        entities = len(self.facts.entity_ids) if self.facts else 0
        return entities, len(self.item_ids), len(self.user_ids)

    def first_node(self, side: Side) -> int:
        entities, items, _ = self.node_counts
        return entities if side == "item" else entities + items

    @cached_property
    def _links(self) -> np.ndarray:
        if self.facts is None:
            return np.zeros((2, 0), np.int32)
        if self.facts.links is not None:
            return self.facts.links
        entities = self.facts.entity_ids.rows(self.item_ids.values)
        items = np.flatnonzero(entities != UNKNOWN)
        return np.stack([items, entities[items]])

    @property
    def linked(self) -> np.ndarray:
        """Marks the items that the knowledge graph knows."""
        return np.bincount(self._links[0], minlength=len(self.item_ids)) > 0

    @cached_property
    def adjacency(self) -> Histories:
        """Each node's neighbours. A user's are their history, in its order."""
        entities = self.first_node("item")
        users = self.histories.rows() + self.first_node("user")
        ends = [np.stack([self.histories.columns + entities, users])]
        if self.facts:
            # An entity that is one item becomes that item's node. One that several
            # items share stays a node of its own, joined to each.
            item_rows, entity_rows = self._links
            alone = np.bincount(entity_rows, minlength=entities)[entity_rows] == 1
            node = np.arange(entities, dtype=np.int32)
            node[entity_rows[alone]] = item_rows[alone] + entities
            shared = np.stack([item_rows + entities, entity_rows])[:, ~alone]
            edges = np.hstack([node[self.facts.edges], shared.astype(np.int32)])
            edges = edges[:, edges[0] != edges[1]]
            ends += [edges, edges[::-1]]
        sources, targets = np.hstack([*ends, ends[0][::-1]])
        size = sum(self.node_counts)
        return Histories.from_rows(sources, targets, (size, size))

    def without_facts(self) -> Histories:
        """The same, where an item that has users has only them."""
        edges, first = self.adjacency, self.first_node("item")
        used = np.zeros(edges.shape[0], bool)
        used[first : self.first_node("user")] = self.histories.column_lengths > 0
        return edges.select(
            ~used[edges.rows()] | (edges.columns >= self.first_node("user"))
        )

    def fact_features(self) -> scipy.sparse.csr_array:
        """Each item's neighbours in the knowledge graph, by how rare they are."""
        first, end = self.first_node("item"), self.first_node("user")
        facts = self.adjacency.matrix()[first:end, :end]
        rarity = np.log(len(self.item_ids) / np.maximum(facts.sum(0), 1)) + 1
        return facts @ scipy.sparse.diags_array(rarity.astype(np.float32))

    def describe_nodes(self, nodes: np.ndarray) -> list[tuple[str, Any]]:
        """The kind and the raw id of each node."""
        entities = self.facts.entity_ids.values if self.facts else pd.Index([])
        kinds = ("entity", "item", "user")
        values = (entities, self.item_ids.values, self.user_ids.values)
        firsts = np.cumsum([0, *self.node_counts[:2]])
        sections = np.searchsorted(firsts, nodes, side="right") - 1
        return [
            (kinds[at], values[at][node - firsts[at]])
            for node, at in zip(nodes, sections, strict=True)
        ]
