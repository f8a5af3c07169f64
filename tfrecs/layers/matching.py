"""Terms on the few pairs that a query has evidence for: repeats, and a cart's partners."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.layers.base import (
    dense,
    is_on,
    serializable,
    stock_dense,
)
from tfrecs.layers.terms import RULE_STEP_SCALE, Term
from tfrecs.pipelines.sparse import (
    Entries,
    Sources,
    SparseRows,
    cell_keys,
    cells_of,
)
from tfrecs.pipelines.timeline import Evidence
from tfrecs.pipelines.visit_stream import LOOKBACK_BASKETS, LOOKBACK_ENTRIES


class Matched(NamedTuple):
    """Distinct pairs of a query and an item, [pairs] each, and their features."""

    rows: tf.Tensor
    items: tf.Tensor
    features: tf.Tensor


class Matching(Term):
    """match = a·f + b + mlp(f) + boost·f on the pairs with features f, and 0 elsewhere.

    The first `rules` features are scores of simple rules, and the term starts as the
    first. A tower that has memorised its rows crowds them out, so validation may boost
    one after training.
    """

    features: int
    start: float  # Of b.
    rules = 1

    def create_weights(self, corpus: Corpus) -> None:
        self.slopes = self.add_array(
            "slopes", np.eye(self.features, 1), RULE_STEP_SCALE
        )
        self.lift = self.add_array("lift", [self.start], RULE_STEP_SCALE)
        self.hidden = stock_dense(self.features, self.units, activation="relu")
        self.votes = self.add_array("votes", np.zeros((self.units, 1)))
        self.boost = self.add_array(
            "boost", np.zeros((self.features, 1)), trainable=False
        )

    def read(self, sources: Sources, evidence: Evidence, hidden: Any = None) -> Matched:
        """No weight is involved. `hidden` has the entries that are being predicted."""
        raise NotImplementedError

    def logits(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[pairs], from features [pairs, features]."""
        learnt = dense(self.hidden(features), self.votes)
        slopes = self.slopes if training else self.slopes + self.boost
        return self.switch * (dense(features, slopes, self.lift) + learnt)[:, 0]


def _pairs_of(entries: Entries) -> tuple[tf.Tensor, tf.Tensor, Any]:
    """The distinct pairs' rows and columns, and a function that reduces entries to them."""
    keys, places = tf.unique(cell_keys(entries.rows, entries.columns))

    def reduced(
        values: tf.Tensor, how: Any = tf.math.unsorted_segment_sum
    ) -> tf.Tensor:
        return how(values, places, tf.size(keys))

    return *cells_of(keys), reduced


def _item_shares(sources: Sources) -> Any:
    """The log of each item's users, against a usual item's."""

    def make() -> Any:
        return sources.keep(np.log(sources.corpus.histories.relative_counts(1)))

    return sources.cached("item shares", make)


@serializable
class Repeats(Matching):
    """match(q, i) for the items among a user's latest 128 baskets and 2,048 entries.

    The features are a decayed count, the count, the baskets since the last time and
    since the first, the share of the baskets, the size of the past, and the item's
    popularity. It starts as "buy it again". A model with this term offers past items.

    Args:
        units: The width of the MLP.
        always: Whether to offer them even where few people come back for an item.

    Example:
        >>> model = tfrecs.Recommender(train, branch, terms=[Repeats()])
    """

    label, features, start = "bought before", 8, 3.0
    rules = 2  # Habits that fade, and habits that do not.

    def __init__(
        self, units: int = 32, *, always: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name, units=units, always=always)

    def suits(self, corpus: Corpus) -> bool:
        return bool(self.always or corpus.timeline.repeats)

    def create_weights(self, corpus: Corpus) -> None:
        super().create_weights(corpus)
        # Past items stay on offer if validation switches the term off.
        self.offered = self.add_array("offered", self.suits(corpus), trainable=False)

    @property
    def offers(self) -> bool:
        return is_on(self.offered)

    def read(self, sources: Sources, evidence: Evidence, hidden: Any = None) -> Matched:
        past, count = evidence.history, evidence.count
        near = past.renumbered(count).ages < LOOKBACK_ENTRIES
        past = past.where(near & (past.ages < LOOKBACK_BASKETS))
        rows, items, reduced = _pairs_of(past)
        ages, largest = tf.cast(past.ages, tf.float32), tf.math.unsorted_segment_max
        visits = tf.gather(largest(ages, past.rows, count) + 1, rows)
        distinct = tf.math.unsorted_segment_sum(tf.ones_like(visits), rows, count)
        times = reduced(tf.ones_like(ages))
        features = [
            tf.math.log(reduced(past.values * (1 + ages / 4) ** -1)),
            tf.math.log(times),
            tf.math.log1p(-reduced(-ages, largest)),
            tf.math.log1p(reduced(ages, largest)),
            times / visits,
            tf.math.log(visits) - 1,
            tf.math.log(tf.gather(distinct, rows)) - 3,
            tf.gather(_item_shares(sources), items),
        ]
        return Matched(rows, items, tf.stack(features, 1))


@serializable
class BoughtTogether(Matching):
    """match(q, i) for the items that are often in one basket with those of a cart.

    The features are the sum and the largest of their cosines, how often they follow,
    how many of the cart's items they go with, its size, and the item's popularity.
    Training leaves the predicted basket out of the counts.

    Args:
        units: The width of the MLP.

    Example:
        >>> model = tfrecs.Recommender(train, branch, terms=[BoughtTogether()])
    """

    label, features, start = "bought together", 7, 0.5

    def __init__(self, units: int = 32, *, name: str | None = None) -> None:
        super().__init__(name, units=units)

    def suits(self, corpus: Corpus) -> bool:
        return corpus.timeline.has_carts

    def read(self, sources: Sources, evidence: Evidence, hidden: Any = None) -> Matched:
        def tables() -> tuple[SparseRows, Any]:
            timeline = sources.corpus.timeline
            both, sizes = timeline.together, timeline.baskets.column_lengths
            parts = both.starts, both.columns, both.counts
            return SparseRows(*map(sources.keep, parts)), sources.keep(
                sizes.astype("f")
            )

        (together, sizes), cart = sources.cached("together", tables), evidence.cart
        near = together.entries(cart.columns)
        mine = tf.gather(tf.gather(sizes, cart.columns), near.rows)
        near = near._replace(rows=tf.gather(cart.rows, near.rows))
        both, theirs = near.values, tf.gather(sizes, near.columns)
        if hidden is not None:
            inside = tf.cast(hidden.contain(near.rows, near.columns), tf.float32)
            both, mine, theirs = both - inside, mine - 1, theirs - inside
        cosines = both * tf.math.rsqrt(tf.maximum(mine * theirs, 1))
        follows = tf.boolean_mask(both / tf.maximum(mine, 1), both > 1)
        near = near._replace(values=cosines).where(both > 1)
        rows, items, reduced = _pairs_of(near)
        lengths = tf.cast(tf.gather(cart.lengths(evidence.count), rows), tf.float32)
        features = [
            4 * reduced(near.values),
            tf.math.log1p(10 * reduced(near.values)),
            tf.math.log(reduced(follows) / lengths) + 3,
            4 * reduced(near.values, tf.math.unsorted_segment_max),
            reduced(tf.ones_like(near.values)) / lengths,
            tf.math.log(lengths) - 1,
            tf.gather(_item_shares(sources), items),
        ]
        return Matched(rows, items, tf.stack(features, 1))
