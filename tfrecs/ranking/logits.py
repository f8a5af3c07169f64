"""Logits from a model's frozen branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.layers.branch import Branch, entry_kind
from tfrecs.layers.head import FLOOR, Head
from tfrecs.layers.interactions import Interaction
from tfrecs.layers.matching import Matching, Repeats
from tfrecs.layers.scorer import Matches, Scorer
from tfrecs.pipelines.sparse import Entries, Sources, SparseRows, entry_values, variable
from tfrecs.pipelines.timeline import Evidence, TimelineRows
from tfrecs.ranking.frozen import FrozenBranch, by_row, require_finite, take

# An MLP or a neighbourhood needs about a kilobyte a pair; this many stay in cache.
_PAIRS_AT_ONCE = 1 << 14


class Query(NamedTuple):
    """A batch of users: each branch's user parts, whether anything is known of the user,
    what the matching terms add, and whether only a table knows the user."""

    parts: tuple[tf.Tensor, ...]
    known: tf.Tensor
    matches: Matches | None = None
    new: tf.Tensor | None = None


def in_chunks(compute: Callable[..., tf.Tensor], width: Any, *batch: Any) -> tf.Tensor:
    """`compute(*batch)`, [B, width], a few rows at a time to bound its memory."""
    count = tf.shape(tf.nest.flatten(batch)[0])[0]
    size = tf.maximum(_PAIRS_AT_ONCE // tf.maximum(width, 1), 1)
    chunks = tf.maximum((count + size - 1) // size, 1)

    def one(at: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        rows = tf.nest.map_structure(lambda t: t[at * size : (at + 1) * size], batch)
        return at + 1, results.write(at, tf.reshape(compute(*rows), [-1]))

    results = tf.TensorArray(
        tf.float32, chunks, infer_shape=False, element_shape=[None]
    )
    _, results = tf.while_loop(
        lambda at, _: at < chunks, one, (0, results), parallel_iterations=2
    )
    return tf.reshape(results.concat(), [count, width])


def grid_in_chunks(
    interaction: Interaction, users: tf.Tensor, items: tf.Tensor
) -> tf.Tensor:
    return in_chunks(
        lambda some: interaction.grid(some, items), tf.shape(items)[0], users
    )


class FrozenModel:
    """The branches that count and the bias. Unknown users get what sells now."""

    def __init__(self, branches: Sequence[Branch], head: Head) -> None:
        corpus = head.sources.corpus
        self.size, self.head, self.repeats = len(corpus.item_ids), head, head.repeats
        self.sources, self.entries = Sources(corpus, variable), entry_kind(branches)
        self.reads_events = bool(head.terms) or any(
            b.user.reads_events for b in branches
        )
        self.branches = [
            FrozenBranch(branch, float(share), corpus)
            for branch, share in zip(branches, head.shares.numpy(), strict=True)
            if share
        ]
        self.scorer = Scorer(
            [branch.interaction for branch in self.branches],
            [branch.share for branch in self.branches],
        )
        bias = head.served_bias(head.sources, tf.range(self.size)).numpy()
        for weight in (
            bias,
            *head.weights,
            *(w for b in branches for w in b.interaction.weights),
        ):
            require_finite(weight)
        self.bias = variable(np.where(head.floored(), np.float32(FLOOR), bias))
        self.popularity = variable(corpus.selling)
        self.trust = float(head.trust.numpy())
        self._has_new_users = bool(corpus.newcomers("user").any())

    def floored(self) -> tf.Tensor:
        """Marks the items that the model knows nothing about."""
        return self.bias <= FLOOR

    def users(self, rows: tf.Tensor) -> Query:
        return self._stored_parts(rows)._replace(
            matches=self.head.users_matches(self.sources, rows)
        )

    def _stored_parts(self, rows: tf.Tensor) -> Query:
        safe = tf.maximum(rows, 0)
        query = Query(tuple(branch.users(safe) for branch in self.branches), rows >= 0)
        if not self._has_new_users:
            return query
        new = self.head.new_users(self.sources, rows)
        if not self.trust:
            return query._replace(known=query.known & ~new)
        return query._replace(new=new)

    def stored(self, users: tf.Tensor) -> Entries:
        """Each user's events or, where no layer reads those, their row of the matrix."""
        if self.reads_events:
            return TimelineRows.of(self.sources).past(users)

        def matrix() -> SparseRows:
            rows = self.sources.corpus.histories
            values = (
                rows.counts
                if self.entries == "count"
                else entry_values(rows, self.entries)
            )
            return SparseRows(
                *(
                    each if each is None else variable(each)
                    for each in (rows.starts, rows.columns, values)
                )
            )

        entries = self.sources.cached("stored", matrix).entries(tf.maximum(users, 0))
        return entries.where(tf.gather(users >= 0, entries.rows))

    def asked(
        self,
        count: tf.Tensor,
        history: Entries,
        cart: Entries | None = None,
        users: tf.Tensor | None = None,
    ) -> Query:
        """Queries with fresh events, which follow the stored ones of any `users`."""
        in_cart = history.nothing() if cart is None else cart
        changed = history.lengths(count) + in_cart.lengths(count) > 0
        if users is None:
            parts = self._parts(count, history, cart)
            return Query(parts, changed, self._matches(count, history, cart))
        query, stored = self._stored_parts(users), self.stored(users)
        history = stored.followed_by(history, count)
        # Events say more of a new user than attributes do.
        old = (
            users
            if not self._has_new_users
            else tf.where(self.head.new_users(self.sources, users), -1, users)
        )

        def moved() -> tuple[tf.Tensor, ...]:
            fresh = zip(self.branches, self._parts(count, history, cart), strict=True)
            parts = (
                branch.moved(old, stored, part, self.repeats) for branch, part in fresh
            )
            return tuple(map(partial(by_row, changed), parts, query.parts))

        if self.branches:
            parts = tf.cond(tf.reduce_any(changed), moved, lambda: query.parts)
            query = query._replace(parts=tuple(tf.nest.flatten(parts)))
        return Query(
            query.parts,
            query.known | changed,
            self._matches(count, history, cart),
            None if query.new is None else query.new & ~changed,
        )

    def _parts(self, count: Any, history: Entries, cart: Entries | None) -> tuple:
        return tuple(
            b.from_history(history, count, cart, self.repeats) for b in self.branches
        )

    def _matches(self, count: Any, history: Entries, cart: Entries | None) -> Any:
        evidence = Evidence(history, history.nothing() if cart is None else cart, count)
        return self.head.matches(
            self.sources, evidence, Repeats if cart is None else Matching
        )

    def or_popularity(
        self, query: Query, compute: Callable[[], tf.Tensor], items: Any = None
    ) -> tf.Tensor:
        """`compute()` for known users and popularity for the rest, for all items or for
        each row's own. With no known user, nothing is computed."""

        def own(table: tf.Variable) -> tf.Tensor:
            return table[None] if items is None else take(table, items)

        def for_some() -> tf.Tensor:
            logits = compute()
            if query.new is not None:
                told = own(self.popularity) + self.trust * (logits - own(self.bias))
                logits = by_row(query.new, told, logits)
            return tf.cond(
                tf.reduce_all(query.known),
                lambda: logits,
                lambda: by_row(query.known, logits, own(self.popularity)),
            )

        def for_none() -> tf.Tensor:
            return own(self.popularity) + tf.zeros([tf.size(query.known), 1])

        return tf.cond(tf.reduce_any(query.known), for_some, for_none)

    def catalogue(self, query: Query) -> tf.Tensor:
        """Logits of every item, [B, items]."""

        def compute() -> tf.Tensor:
            if not self.branches:
                return tf.broadcast_to(self.bias, [tf.size(query.known), self.size])
            items = [branch.items() for branch in self.branches]
            logits = self.scorer.grid(query.parts, items, self.bias, grid_in_chunks)
            return query.matches.added_to(logits) if query.matches else logits

        return self.or_popularity(query, compute)

    def listed(
        self, query: Query | None, items: tf.Tensor, owners: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Logits of each user's own list of item rows, [B, n]; -1 gets the floor.

        `owners` names each list's query, where several share one.
        """
        owners = tf.range(tf.shape(items)[0]) if owners is None else owners
        safe = tf.maximum(items, 0)
        if query is None:
            return take(self.popularity, safe)

        def branches(rows: tf.Tensor, asking: tf.Tensor) -> tf.Tensor:
            chosen = [branch.items(rows) for branch in self.branches]
            users = [tf.gather(part, asking)[:, None] for part in query.parts]
            return self.scorer.pairs(users, chosen, take(self.bias, rows))

        def compute() -> tf.Tensor:
            logits = in_chunks(branches, tf.shape(items)[1], safe, owners)
            return (
                logits + query.matches.at(owners[:, None], safe)
                if query.matches
                else logits
            )

        new = None if query.new is None else tf.gather(query.new, owners)
        each = Query((), tf.gather(query.known, owners), None, new)
        return tf.where(items < 0, FLOOR, self.or_popularity(each, compute, safe))
