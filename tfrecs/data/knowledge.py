"""Facts about items, as a graph of entities."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfrecs.data.ids import UNKNOWN, Ids, as_index, id_texts, joined
from tfrecs.data.items import Attribute, ItemTable
from tfrecs.io import tables
from tfrecs.io.roles import Column, locate, named


def _column(table: pd.DataFrame, wanted: str | int, role: str, at: int) -> pd.Series:
    """The column by name or, in a table without a header, at its usual position."""
    names = list(table.columns)
    if wanted == role:
        if names == list(range(len(names))):
            wanted = names[at]
        elif named(names, [role + "id"]):
            wanted = role + "id"
    return table.iloc[:, locate(table, wanted, role)]


def _joins_items(table: ItemTable, attribute: Attribute) -> bool:
    """Set flags do, and shared categories, list members and whole numbers."""
    _, kind, texts, _ = attribute
    if kind == "number":
        return table.shared(texts) and bool(texts.str.isdecimal().all())
    return kind == "flag" or (kind in ("category", "list") and table.shared(texts))


class KnowledgeGraph:
    """Triples of head, relation and tail, and which entity each item is.

    Users, items and entities have separate id spaces. As in the KNI paper, a triple
    is an undirected edge and its relation is not used.

    Args:
        triples: A DataFrame or a file.
        head, relation, tail: Column names or positions. `relation` may be None.
        links: A DataFrame or a file with the columns item and entity. Every linked
            item can be recommended, even one that nobody has touched. Without links,
            an entity whose id equals a training item's id is that item.
        **file_options: `sep`, `encoding` and `header`, as in `read`.

    Attributes:
        dropped: How many triples had no head or no tail.
    """

    def __init__(
        self,
        triples: Any,
        head: str | int = "head",
        relation: str | int | None = "relation",
        tail: str | int = "tail",
        links: Any = None,
        **file_options: Any,
    ) -> None:
        names = [head, relation, tail, "head_id", "tail_id"]
        table, typed = tables.whole(triples, names, **file_options)
        if table.empty:
            raise ValueError(
                "The knowledge graph is empty: it needs at least a triple."
            )
        if relation not in (None, "relation"):
            locate(table, relation, "relation")
        ends = [_column(table, head, "head", 0), _column(table, tail, "tail", -1)]
        rows, ids = Ids.factorize(joined(list(map(as_index, ends))), typed=typed)
        self._entity_ids = ids if typed else Ids(ids.texts)
        edges = rows.reshape(2, -1)
        self._edges = edges[:, (edges != UNKNOWN).all(axis=0)]
        self.dropped = len(table) - len(self)
        if self.dropped:
            message = f"Dropped {self.dropped:,} triple(s) with no head or no tail."
            warnings.warn(message, stacklevel=2)
        self._links: tuple[pd.Index, np.ndarray] | None = None
        if links is not None:
            pairs, typed = tables.whole(links, ["entity", "entity_id"], **file_options)
            items, ids = Ids.factorize(_column(pairs, "item", "item", 0), typed=typed)
            entities = self._entity_ids.rows(_column(pairs, "entity", "entity", -1))
            usable = (entities != UNKNOWN) & (items != UNKNOWN)
            if not usable.any():
                raise ValueError(
                    "No link names an entity of the graph. The links hold "
                    f"{pairs[:3].to_numpy().tolist()}, and the entities look like "
                    f"{list(self.entities[:3])}. Spell them the same way in both."
                )
            self._links = ids.values[items[usable]], entities[usable]

    @classmethod
    def from_items(
        cls,
        items: Any,
        item: Column = None,
        attributes: Sequence[str | int] | None = None,
        *,
        separator: str = "|",
        verbose: bool = True,
        **file_options: Any,
    ) -> KnowledgeGraph:
        """A graph from a catalogue: each item is joined to its attribute values.

        Args:
            items: A file or a table with a row for each item, or an `ItemTable`.
            item: The id column; found by its usual names if None.
            attributes: The columns to use. If None, flags and all whose values items
                share, which leaves out titles and prices.
            separator: Splits a cell such as `Action|Comedy` into several values.
            verbose: Whether to say, on standard error, how each column was read.

        Example:
            >>> graph = KnowledgeGraph.from_items("movies.csv", attributes=["genres"])
        """
        table = items
        if not isinstance(table, ItemTable):
            table = ItemTable(items, item, separator=separator, **file_options)
        if attributes is None:
            chosen = [a for a in table.attributes.values() if _joins_items(table, a)]
        else:
            asked = [attributes] if isinstance(attributes, str) else attributes
            chosen = list(table.only(asked).attributes.values())
        if nested := [
            each.name for each in chosen if each.kind in ("nested", "vector")
        ]:
            raise ValueError(
                f"The column {nested[0]!r} holds nested fields. Flatten it, as "
                "pandas.json_normalize does, or leave it out of attributes=."
            )
        if not any(len(each.values) for each in chosen):
            raise ValueError(
                f"No column has values that items share. Read {table.describe()} Name "
                "the columns to use with attributes=."
            )
        if verbose:
            used = ", ".join(repr(each.name) for each in chosen)
            print(f"Read {table.describe()} The graph uses {used}.", file=sys.stderr)
        heads = "item=" + id_texts(table.items).to_numpy(object)
        facts = [
            pd.DataFrame({"head": heads[texts.index], "tail": f"{name}=" + texts})
            for name, _, texts, _ in chosen
        ]
        links = pd.DataFrame({"item": table.items, "entity": heads})
        return cls(pd.concat(facts), links=links)

    @classmethod
    def from_indices(
        cls,
        entity_ids: Ids,
        edges: np.ndarray,
        links: tuple[pd.Index, np.ndarray] | None,
    ) -> KnowledgeGraph:
        """Return the graph that a corpus stores. See `Corpus.get_knowledge_graph`."""
        graph = cls.__new__(cls)
        graph._entity_ids = entity_ids
        graph._edges = edges
        graph._links = links
        graph.dropped = 0
        return graph

    def __len__(self) -> int:
        return int(self._edges.shape[1])

    def __repr__(self) -> str:
        return f"KnowledgeGraph({len(self):,} triples, {len(self.entities):,} entities)"

    @property
    def entities(self) -> pd.Index:
        return self._entity_ids.values
