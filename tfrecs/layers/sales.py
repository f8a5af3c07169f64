"""The term that follows seasons, launches and discontinued items."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.data.sales import HALF_LIVES, PERIODS, SalesCounts, decay
from tfrecs.layers.base import (
    dense,
    serializable,
)
from tfrecs.layers.terms import RULE_STEP_SCALE, Term
from tfrecs.pipelines.sparse import (
    Sources,
    SparseRows,
    on_host,
)


@serializable
class Sales(Term):
    """sales(i, moment) = Σ_k w_k·log(item i's rate of sales before the moment).

    The rates have half-lives of 1/64, 1/16 and 1/4 of all sales. In training the moment
    is each visit's own; a trained model answers as of the end of its log.

    Example:
        >>> model = tfrecs.Recommender(train, branch, terms=[Sales()])
    """

    label = "selling now"

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)

    def suits(self, corpus: Corpus) -> bool:
        sales = corpus.timeline.sales
        return sales is not None and sales.has_trends

    def create_weights(self, corpus: Corpus) -> None:
        start = np.zeros((len(HALF_LIVES), 1))
        self.slopes = self.add_array("slopes", start, RULE_STEP_SCALE)

    def rates(self, sources: Sources, items: tf.Tensor, now: bool = False) -> tf.Tensor:
        """Against a usual item's, [items, periods, half-lives]; for `now`, one period."""
        counts = sources.cached("sales", lambda: _sales_rows(sources.corpus))
        sold, count = counts.entries(items), tf.size(items)
        grid = tf.scatter_nd(
            tf.stack([sold.rows, sold.columns], 1), sold.values, [count, PERIODS]
        )
        weights = np.stack([decay(each) for each in HALF_LIVES], 2)
        weights = weights[:, -1:] if now else weights[:, :-1]
        rates = grid @ weights.reshape(PERIODS, -1)
        return tf.reshape(rates, [count, *weights.shape[1:]])

    def now(self, sources: Sources, items: tf.Tensor) -> tf.Tensor:
        """The term at the end of the log, [items]."""
        return self.logits(self.rates(sources, items, now=True)[:, 0])

    def logits(self, rates: tf.Tensor) -> tf.Tensor:
        """One for each set of rates, which is the last axis."""
        return self.switch * dense(tf.math.log(rates + 0.05), self.slopes)[..., 0]


def _sales_rows(corpus: Corpus) -> SparseRows:
    """An update may have spoilt the clock, and every item then sells alike."""
    items = np.arange(len(corpus.item_ids))
    sales = corpus.timeline.sales or SalesCounts.of(items, items, 0 * items, len(items))
    counts = sales.counts
    scales = corpus.histories.used_shape[1] / np.maximum(counts.sum(0), 1)
    values = (counts.data * scales[counts.indices]).astype("f")
    parts = counts.indptr.astype("i"), counts.indices.astype("i"), values
    return SparseRows(*map(on_host, parts))
