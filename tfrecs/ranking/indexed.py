"""The search that takes its candidates from an index, where that has proved itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecs.pipelines.sparse import distinct_cells, marked
from tfrecs.ranking import index
from tfrecs.ranking.exact import ExactSearch, Search, made_once
from tfrecs.ranking.logits import Query
from tfrecs.ranking.top import Top, either

Example = Callable[[tf.Tensor, tf.Tensor], Search]  # From k, and users or items.


class IndexedSearch:
    """One set of clusters, with a router for users' lists and one for similar items.

    Args:
        for_users, for_items: Make the searches that the routers are measured on.
    """

    def __init__(
        self, exact: ExactSearch, for_users: Example, for_items: Example
    ) -> None:
        self._exact, self._frozen = exact, exact.frozen
        self._histories = exact.frozen.sources.corpus.histories
        self._for_users, self._for_items = for_users, for_items

    @staticmethod
    def suits(exact: ExactSearch) -> bool:
        """Whether an index could pay, and there are enough users to measure it."""
        users = exact.frozen.sources.corpus.histories.used_shape[0]
        large = exact.frozen.size >= index.FEWEST_ITEMS and users >= index.QUERIES // 4
        return large and bool(exact.frozen.branches)

    def top(self, search: Search) -> Top:
        """Reads a few clusters for the rows that a router suits, and all for the rest."""
        k, query, personal, liked = (
            search.k,
            search.query,
            search.personal,
            search.liked,
        )
        routes, wanted = None, 0 * k
        if query is not None and (router := self._users_router).pays:
            suits = personal & ~liked & (True if query.new is None else ~query.new)
            routes = router.routes(self._vectors(query))
            wanted = tf.where(suits, router.wanted(k), 0)
        if search.directions is not None and (router := self._items_router).pays:
            own = router.routes(search.directions)
            routes = own if routes is None else tf.where(liked[:, None], own, routes)
            wanted = tf.where(liked & ~personal, router.wanted(k), wanted)
        if routes is None:
            return self._exact.top(search)
        routed, top = wanted > 0, self._among_candidates(search, routes, wanted)

        def with_the_rest() -> Top:
            rest = query and query._replace(known=personal & ~routed)
            exact = self._exact.top(search._replace(query=rest, liked=liked & ~routed))
            return either(routed, top, exact)

        return tf.cond(tf.reduce_all(routed), lambda: top, with_the_rest)

    def _among_candidates(
        self, search: Search, routes: tf.Tensor, wanted: tf.Tensor
    ) -> Top:
        """The items that a term matches are candidates wherever they lie."""
        count, query, size = tf.size(wanted), search.query, self._frozen.size
        closed = marked(*search.banned, count, size)
        closed = closed if search.allowed is None else closed | ~search.allowed
        if query is None or query.matches is None:
            items = self._clusters.candidates(routes, wanted, closed)
            return self._exact.listed(search, items)
        rows, items = distinct_cells(query.matches.rows, query.matches.items)
        others = self._clusters.candidates(
            routes, wanted, closed | marked(rows, items, count, size)
        )
        offered = ~tf.gather_nd(closed, tf.stack([rows, items], 1))
        lengths = tf.math.unsorted_segment_sum(tf.cast(offered, tf.int32), rows, count)
        matched = index.as_lists(
            tf.gather(items, tf.where(offered)[:, 0]), lengths, lengths
        )
        matches = query.matches.at(tf.range(count)[:, None], matched)
        return self._exact.listed(
            search._replace(query=query._replace(matches=None)),
            tf.concat([matched, others], 1),
            tf.concat([matches, tf.zeros(tf.shape(others))], 1),
        )

    def describe(self) -> dict[str, Any]:
        routers = {"lists": self._users_router, "similar_items": self._items_router}
        return {
            name: {"used": r.pays, "candidates": r.candidates, "overlap": r.overlap}
            for name, r in routers.items()
        }

    def _vectors(self, query: Query) -> tf.Tensor:
        """Whose inner products with the items' summaries are the logits, or near them."""
        stage, shares = self._exact.retrieval, self._frozen.scorer.shares
        parts = stage.vectors(query) if stage else query.parts
        return tf.concat([s * part for s, part in zip(shares, parts, strict=True)], 1)

    def _item_vectors(self) -> np.ndarray:
        bias = (self._exact.retrieval or self._frozen).bias
        summaries = [branch.summaries for branch in self._frozen.branches]
        return tf.concat([*summaries, bias[:, None]], 1).numpy()

    def _trials(self, example: Example, counts: np.ndarray) -> index.Trials:
        """Of random users or items, among those with a count above 0."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(counts))
        tried = rows[: index.QUERIES]
        typical = [*tried[: len(tried) // 2], *rows[len(tried) : index.TYPICAL_QUERIES]]

        def searches(rows: Any, size: int) -> Iterator[Search]:
            for start in range(0, len(rows), size):
                some = tf.constant(rows[start : start + size], tf.int32)
                yield example(tf.fill([len(some)], index.TOP), some)

        def vectors(rows: Any) -> np.ndarray:
            found: list[Any] = [
                each.directions if each.query is None else self._vectors(each.query)
                for each in searches(rows, index.QUERIES)
            ]
            return np.pad(np.vstack(found), [(0, 0), (0, 1)], constant_values=1)

        def top(search: Search) -> tf.Tensor:
            query, items = search.query, self._exact.top(search).items
            if query is None or query.matches is None:
                return items
            terms = query.matches.at(tf.range(len(items))[:, None], items)
            return tf.where(terms != 0, -1, items)  # These are always candidates.

        tops = map(top, searches(tried, 4 * self._exact.rows_at_once))
        return index.Trials(vectors(tried), np.vstack(list(tops)), vectors(typical))

    @made_once
    def _user_trials(self) -> index.Trials:
        return self._trials(self._for_users, self._histories.lengths)

    @made_once
    def _clusters(self) -> index.Clusters:
        chances = self._histories.column_lengths + 1.0
        return index.Clusters(self._item_vectors(), self._user_trials.typical, chances)

    @made_once
    def _users_router(self) -> index.Router:
        return index.Router(self._clusters, self._item_vectors(), self._user_trials)

    @made_once
    def _items_router(self) -> index.Router:
        trials = self._trials(self._for_items, self._histories.column_lengths)
        units = self._exact.likeness.units(tf.range(self._frozen.size))
        return index.Router(
            self._clusters, tf.pad(units, [[0, 0], [0, 1]]).numpy(), trials
        )
