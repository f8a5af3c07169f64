"""Builds the model of `tfrecs train`, with the live version's attributes and graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecs.data.attributes import Attributes
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.data.id_checks import MIN_MATCH_SHARE, check_first_table
from tfrecs.data.ids import UNKNOWN, Ids
from tfrecs.data.interactions import Interactions
from tfrecs.data.items import ItemTable
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.models import catalog, fitting
from tfrecs.models.recommender import Recommender
from tfrecs.serving.retraining.options import BuildOptions, Tables


class ModelBuilder:
    """Merges a job's tables into the live version's attributes, for any model.

    Args:
        log: All rows of the new model.
        tables: The tables and the graph that were passed.
        live: The live model's corpus, or None to inherit nothing.
    """

    def __init__(self, log: Interactions, tables: Tables, live: Corpus | None) -> None:
        self._tables = tables
        self._live = live
        self._items = self._merge_table("item", tables.items, Ids(log.items))
        self._users = self._merge_table("user", tables.users, Ids(log.users))

    def _merge_table(
        self, side: Side, table: ItemTable | None, active_ids: Ids
    ) -> Attributes | ItemTable | None:
        attributes = None if self._live is None else self._live.tables.get(side)
        if attributes is not None and not _describes_ids(attributes, active_ids):
            print(
                f"The live version's {side} attributes are for other ids, and are dropped."
            )
            attributes = None
        if attributes is None or table is None:
            return table or attributes
        check_first_table(active_ids, table)
        print(
            f"Read {table.describe()} Other {side} attributes are the live version's."
        )
        return attributes.prepare_for_training(table, active_ids)

    def build(self, train: Interactions, options: BuildOptions) -> Recommender:
        """Return an untrained model."""
        # Attributes without features, such as a stock flag, serve only as filters.
        is_filter_only = isinstance(self._items, Attributes) and not any(
            self._items.sections
        )
        arguments = {
            "seed": options.seed,
            "items": None if is_filter_only else self._items,
            "users": self._users,
            **options.model_options,
        }
        knowledge = self._get_graph(options) if options.model == "KNI" else None
        model = catalog.build(options.model, train, knowledge, **arguments)
        if is_filter_only:
            fitting.apply_item_table(model, self._items)
        return model

    def _get_graph(self, options: BuildOptions) -> KnowledgeGraph:
        if self._tables.knowledge is not None:
            return self._tables.knowledge
        items = self._tables.items
        live_graph = None if self._live is None else self._live.get_knowledge_graph()
        if live_graph is not None and (options.has_graph_file or items is None):
            return live_graph
        return build_item_graph(items, uses_all_columns=bool(options.attributes))


def _describes_ids(attributes: Attributes, ids: Ids) -> bool:
    match_count = np.count_nonzero(ids.rows(attributes.ids.values) != UNKNOWN)
    return bool(match_count > MIN_MATCH_SHARE * min(len(ids), len(attributes.ids)))


def build_item_graph(items: ItemTable | None, uses_all_columns: bool) -> KnowledgeGraph:
    """Return KNI's graph from all columns of a table, or from those that items share."""
    if items is None:
        raise ValueError(
            "kni needs a graph. Pass --knowledge TRIPLES or --items TABLE."
        )
    names: Any = [attribute.name for attribute in items.attributes.values()]
    graph = KnowledgeGraph.from_items(
        items, attributes=names if uses_all_columns else None, verbose=False
    )
    print(f"Made {graph}")
    return graph
