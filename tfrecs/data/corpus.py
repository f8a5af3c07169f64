"""All that a model knows of the world."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from tfrecs.data import splits
from tfrecs.data.attributes import Attributes
from tfrecs.data.encoding import Matrix
from tfrecs.data.events import Events
from tfrecs.data.graph import SIDES, Facts, Graph, Side
from tfrecs.data.histories import Histories
from tfrecs.data.id_checks import check_first_table
from tfrecs.data.ids import UNKNOWN, Ids
from tfrecs.data.interactions import Interactions, require_interactions
from tfrecs.data.items import ItemTable
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.data.read_options import ReadOptions
from tfrecs.data.timeline import Timeline

# So that the models of a comparison or a search share one encoding of a table.
_ENCODED: WeakKeyDictionary[Any, Attributes] = WeakKeyDictionary()
_FORMAT_2_METADATA: dict[str, Any] = {"read_options": None, "limits_users": False}


class Corpus:
    """Ids, events, tables and a graph, from training rows only. It never changes.

    Attributes:
        ordered: Whether events without times are in the order in which they happened.
        histories: The matrix of distinct positive pairs, users × items.
        tables: What is known of the items and of the users, by side.
        read_options: How the rows were read. None in a model saved before format 3.
        limits_users: Whether trends limit each user's influence. False in a model saved
            before format 3, whose weights fit the unlimited trends, until its rows change.
    """

    def __init__(
        self,
        user_ids: Ids,
        item_ids: Ids,
        events: Events,
        facts: Facts | None = None,
        ordered: bool = False,
        histories: Histories | None = None,
        tables: Mapping[Side, Attributes] | None = None,
        read_options: ReadOptions | None = None,
        limits_users: bool = True,
    ) -> None:
        self.read_options = read_options
        self.limits_users = limits_users
        self.user_ids, self.item_ids, self.events = user_ids, item_ids, events
        self.facts, self.ordered, self.tables = facts, ordered, dict(tables or {})
        shape = len(user_ids), len(item_ids)
        if histories is None:
            histories = events.matrix(shape)
        self.histories = histories.resized(shape)
        self.histories.timed |= ordered

    @classmethod
    def of(cls, data: Interactions, knowledge: KnowledgeGraph | None = None) -> Corpus:
        require_interactions(data)
        if not len(data._histories):
            raise ValueError("Every label is 0, so there is no interaction to learn.")
        user_ids, events = extract_events(data, data._user_ids, data._item_ids)
        corpus = cls(
            user_ids,
            data._item_ids,
            events,
            histories=data._histories,
            read_options=data.read_options,
        )
        return corpus if knowledge is None else corpus.knowing(knowledge)

    def _with(self, **changes: Any) -> Corpus:
        names = ("user_ids", "item_ids", "events", "facts", "ordered", "tables")
        same = {name: getattr(self, name) for name in names}
        same["read_options"] = self.read_options
        same["limits_users"] = self.limits_users or "events" in changes
        same["histories"] = None if "events" in changes else self.histories
        corpus = Corpus(**same | changes)
        unchanged = (
            "events" not in changes and corpus.histories.shape == self.histories.shape
        )
        if unchanged and "timeline" in vars(self):
            corpus.timeline = self.timeline
        return corpus

    def knowing(self, knowledge: KnowledgeGraph) -> Corpus:
        """This corpus with a graph, and with the items that only its links name."""
        entity_ids = knowledge._entity_ids
        edges = knowledge._edges
        links = knowledge._links
        item_ids, graph_items, pairs = self.item_ids, entity_ids.values, None
        if self.facts is not None:  # Every entity keeps its row.
            known = self.facts.entity_ids.extended(entity_ids)
            rows, entity_ids = known.rows(entity_ids.values), known
            edges, links = rows[edges], links and (links[0], rows[links[1]])
        if links is not None:
            graph_items, entities = links
            item_ids = item_ids.extended(Ids.factorize(graph_items)[1])
            pairs = np.stack([item_ids.rows(graph_items), entities])
        corpus = self._with(item_ids=item_ids, facts=Facts(entity_ids, edges, pairs))
        if not corpus.graph.linked[: len(self.item_ids)].any():
            raise ValueError(
                "No item matches the knowledge graph. The items look like "
                f"{list(self.item_ids.values[:3])} and the graph's like "
                f"{list(graph_items[:3])}. Spell them the same way, or pass links= "
                "with the columns item and entity."
            )
        return corpus

    def read_table(self, side: Side, source: Any) -> ItemTable:
        """Read a table by the schema of this corpus's attributes."""
        return self.tables.get(side, Attributes.empty(side)).read(source)

    def described(self, side: Side, source: Any, *, learn: bool = True) -> Corpus:
        """This corpus with a table's cells, and with the ids that only it names. It
        says on standard error how the table was read, once for each table.

        `source` may be `Attributes`, which replace this corpus's.
        """
        if source is None:
            return self
        if isinstance(source, Attributes):
            return self.with_tables({side: source})
        table = self.read_table(side, source)
        is_first = side not in self.tables
        if is_first:
            check_first_table(self.ids(side), table)
        if learn and is_first and table in _ENCODED:
            return self.with_tables({side: _ENCODED[table]})
        indices = self.ids(side).rows(table.ids.values)
        is_active = self.lengths(side) > 0
        share = (
            is_active[np.unique(indices[indices != UNKNOWN])].sum() / is_active.sum()
        )
        cold_count = np.count_nonzero((indices == UNKNOWN) | ~is_active[indices])
        print(
            f"Read {table.describe()} It has {share:.1%} of the {side}s with an "
            f"interaction, and {cold_count:,} with none.",
            file=sys.stderr,
        )
        attributes = self.tables.get(side, Attributes.empty(side))
        attributes = attributes.merge_table(table, learn=learn)
        if learn and is_first:
            _ENCODED[table] = attributes
        return self.with_tables({side: attributes})

    def with_tables(self, tables: Mapping[Side, Attributes]) -> Corpus:
        ids = {f"{s}_ids": self.ids(s).extended(t.ids) for s, t in tables.items()}
        return self._with(tables={**self.tables, **tables}, **ids) if tables else self

    def replaced(self, data: Interactions) -> Corpus:
        """A corpus of these rows alone, with the same graph and tables."""
        return Corpus.of(data, self.get_knowledge_graph()).with_tables(self.tables)

    def get_knowledge_graph(self) -> KnowledgeGraph | None:
        facts = self.facts
        if facts is None:
            return None
        links = None
        if facts.links is not None:
            links = self.item_ids.values[facts.links[0]], facts.links[1]
        return KnowledgeGraph.from_indices(facts.entity_ids, facts.edges, links)

    def add_ids(self, data: Interactions) -> tuple[Corpus, Events]:
        """Return this corpus with the ids of `data`, and its events in those indices.

        Every existing id keeps its index.
        """
        item_ids = self.item_ids.extended(data._item_ids)
        user_ids = self.user_ids.extended(data._user_ids)
        user_ids, events = extract_events(data, user_ids, item_ids)
        return self._with(user_ids=user_ids, item_ids=item_ids), events

    def append_events(self, events: Events) -> Corpus:
        """Return this corpus with more events, stored or not. See `data.feeds`."""
        return self._with(events=self.events.joined(events))

    def append_interactions(self, data: Interactions) -> Corpus:
        """Return this corpus with more rows of the same log, which need no matching."""
        corpus, events = self.add_ids(data)
        return corpus.append_events(events)

    def select_events(self, mask: np.ndarray) -> Corpus:
        """Return this corpus with only the marked events, and the same ids."""
        return self._with(events=self.events.select(mask))

    def with_read_options(self, read_options: ReadOptions) -> Corpus:
        return self._with(read_options=read_options)

    def copy_events(self, source: Corpus, mask: np.ndarray) -> Corpus:
        """Return this corpus with the marked events of another one, and their ids."""
        events = source.events.select(mask)
        users = source.user_ids.values[events.users]
        items = source.item_ids.values[events.items]
        user_ids = self.user_ids.extended(Ids(users.unique()))
        item_ids = self.item_ids.extended(Ids(items.unique()))
        events = replace(events, users=user_ids.rows(users), items=item_ids.rows(items))
        return self._with(user_ids=user_ids, item_ids=item_ids).append_events(events)

    def to_interactions(self, events: Events) -> Interactions:
        """Return the users and items of the positive events, as raw ids."""
        events = events.liked()
        users = self.user_ids.values[events.users]
        items = self.item_ids.values[events.items]
        return Interactions(pd.DataFrame({"user": users, "item": items}))

    def without(self, pairs: Histories) -> Corpus:
        """The same ids and graph, less every event of these pairs."""
        events = self.events.select(
            ~pairs.contains(self.events.users, self.events.items)
        )
        return self._with(events=events, histories=self.histories.without(pairs))

    def before_last_basket(self, users: np.ndarray) -> Corpus:
        """The same ids and graph, less these users' events from their last basket on."""
        events: Any = self.events
        last = splits.last_baskets(events.users, events.times, events.positive, 1)
        events = events.select(~(last & np.isin(events.users, users)))
        return self._with(events=events)

    def ids(self, side: Side) -> Ids:
        return self.user_ids if side == "user" else self.item_ids

    def lengths(self, side: Side) -> np.ndarray:
        """How many distinct partners each id has."""
        rows = self.histories
        return rows.lengths if side == "user" else rows.column_lengths

    @cached_property
    def placements(self) -> dict[Side, Matrix]:
        """For each table, the matrix that takes its rows to those of the ids."""
        return {side: t.placed(self.ids(side)) for side, t in self.tables.items()}

    def features(self, side: Side) -> Matrix:
        """Each id's weighted features, [ids, features]."""
        if side not in self.tables:
            return Matrix((len(self.ids(side)), 0), dtype=np.float32)
        return self.placements[side] @ self.tables[side].features

    def newcomers(self, side: Side) -> np.ndarray:
        """Marks the ids that only a table knows of."""
        if side not in self.tables:
            return np.zeros(len(self.ids(side)), bool)
        seen = self.seen.lengths if side == "user" else self.seen.column_lengths
        return (np.diff(self.placements[side].indptr) > 0) & (seen == 0)

    @cached_property
    def titles(self) -> np.ndarray:
        """Each item's title, or ""."""
        titles, table = np.full(len(self.item_ids), "", object), self.tables.get("item")
        if table is not None and table.titles is not None:
            cells = self.placements["item"].tocoo()
            titles[cells.row] = table.titles[cells.col]
        return titles

    @cached_property
    def seen(self) -> Histories:
        """What a list leaves out: the positives, and all that was rated."""
        if self.events.positive.all():
            return self.histories
        return Histories.from_rows(
            self.events.users, self.events.items, self.histories.shape
        )

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.user_ids, self.item_ids, self.histories, self.facts)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The logit of the share of users who have each item, [items]."""
        return self._share_logits(self.histories.column_lengths)

    @cached_property
    def selling(self) -> np.ndarray:
        """What a stranger gets, [items]: popularity, at the present rate of sales where
        that has foretold sales better."""
        sales = None if self.events.times is None else self.timeline.sales
        if sales is None or not sales.has_trends:
            return self.popularity
        recent = sales.recent(sales.half_life) * len(self.histories)
        counts = recent + 0.01 * self.histories.column_lengths  # For ties.
        return self._share_logits(counts * min(len(self.user_ids) / counts.max(), 1))

    def _share_logits(self, users: np.ndarray) -> np.ndarray:
        counts = users + 0.5
        return np.log(counts / (len(self.user_ids) + 1 - counts)).astype(np.float32)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.events, self.histories, self.limits_users)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for corpora with the same ids, events, order and graph."""
        digest = hashlib.sha256(self.histories.columns.data)
        arrays = self.to_arrays()
        for name in sorted(set(arrays) - {*self.events.columns(), "metadata"}):
            digest.update(np.ascontiguousarray(arrays[name]).data)
        return f"{digest.hexdigest()}{self.events.digest():x}"

    def same_ids(self, other: Corpus) -> bool:
        """Whether every user and item has the same row in both."""
        return all(self.ids(side).texts.equals(other.ids(side).texts) for side in SIDES)

    def equals(self, other: Corpus) -> bool:
        sizes = [(len(each.events), each.histories.shape) for each in (self, other)]
        same_arrays = self.histories.columns is other.histories.columns
        return sizes[0] == sizes[1] and (
            (same_arrays and self.facts is other.facts and self.tables == other.tables)
            or self.fingerprint == other.fingerprint
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays, so that a saved model needs no pickle."""

        def as_bytes(ids: Ids) -> np.ndarray:
            return np.frombuffer(json.dumps(ids.to_json()).encode(), np.uint8)

        arrays, facts = self.events.columns(), self.facts
        dated = "times" in arrays and arrays["times"].dtype.kind == "M"
        if dated:
            arrays["times"] = arrays["times"].view(np.int64)
        arrays |= {
            "user_ids": as_bytes(self.user_ids),
            "item_ids": as_bytes(self.item_ids),
            "order": np.array([self.ordered, dated], np.uint8),
        }
        metadata = {
            "read_options": self.read_options and self.read_options.to_dict(),
            "limits_users": self.limits_users,
        }
        text = json.dumps(metadata, default=int)
        arrays["metadata"] = np.frombuffer(text.encode(), np.uint8)
        if facts is not None:
            arrays |= {"entity_ids": as_bytes(facts.entity_ids), "edges": facts.edges}
        if facts is not None and facts.links is not None:
            arrays["links"] = facts.links
        for side, table in self.tables.items():
            arrays |= {f"{side}_table_{n}": a for n, a in table.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray]) -> Corpus:
        arrays = dict(stored)

        def ids(name: str) -> Ids:
            return Ids.from_json(json.loads(arrays.pop(name).tobytes()))

        user_ids, item_ids, facts = ids("user_ids"), ids("item_ids"), None
        if "edges" in arrays:
            facts = Facts(
                ids("entity_ids"), arrays.pop("edges"), arrays.pop("links", None)
            )
        ordered, dated = arrays.pop("order")
        if dated:
            arrays["times"] = arrays["times"].view("datetime64[ns]")
        tables = {}
        for side in SIDES:
            names = [name for name in arrays if name.startswith(f"{side}_table_")]
            if own := {name.split("_", 2)[2]: arrays.pop(name) for name in names}:
                tables[side] = Attributes.from_arrays(side, own)
        metadata = _FORMAT_2_METADATA
        if "metadata" in arrays:
            metadata = json.loads(arrays.pop("metadata").tobytes())
        options = metadata["read_options"]
        return cls(
            user_ids,
            item_ids,
            Events(**arrays),
            facts,
            bool(ordered),
            tables=tables,
            read_options=None if options is None else ReadOptions(**options),
            limits_users=metadata["limits_users"],
        )

    @property
    def sizes(self) -> list[Any]:
        """What sets the shapes of a model's weights: the numbers of entities, items and
        users, and of each table's features by column."""
        sections = {side: table.sections for side, table in self.tables.items()}
        return [*self.graph.node_counts, sections]

    @classmethod
    def blank(
        cls,
        entities: int,
        items: int,
        users: int,
        sections: Mapping[Side, Sequence[int]],
    ) -> Corpus:
        """A corpus of the right size for a model whose saved data is still to come."""
        none = np.zeros(0, np.int32)
        facts = Facts(Ids(pd.RangeIndex(entities)), none.reshape(2, 0), None)
        user_ids, item_ids = Ids(pd.RangeIndex(users)), Ids(pd.RangeIndex(items))
        events = Events(none, none, none.astype(bool))
        tables = {side: Attributes.blank(side, own) for side, own in sections.items()}
        return cls(
            user_ids, item_ids, events, facts if entities else None, tables=tables
        )


def extract_events(
    data: Interactions, user_ids: Ids, item_ids: Ids
) -> tuple[Ids, Events]:
    """The users, with any whose every rating was filtered out, and the events."""
    events = data._events_in(user_ids, item_ids)
    if data._low_rated is None:
        return user_ids, events
    user_ids = user_ids.extended(data._low_rated._user_ids)
    seen = data._low_rated._events_in(user_ids, item_ids)
    return user_ids, events.joined(replace(seen, positive=np.zeros(len(seen), bool)))
