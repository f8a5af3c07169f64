"""Labelled (user, item) pairs with fresh negatives in every epoch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import SIDES
from tfrecs.data.interactions import Interactions
from tfrecs.pipelines.sampler import Sampler
from tfrecs.pipelines.sparse import on_host, scaled


class PairBatch(NamedTuple):
    """User and item rows, and 1 or 0 for each pair: [pairs] each."""

    users: tf.Tensor
    items: tf.Tensor
    labels: tf.Tensor


class PairSampler(Sampler):
    """Every positive, `negatives` unseen items for each, and the given refusals.

    A negative is the r-th item that its user has not seen, found by one binary
    search, so there is no rejection loop that could fail to end.
    """

    def __init__(
        self,
        corpus: Corpus,
        negatives: int,
        batch_size: int,
        refusals: np.ndarray | None = None,
    ) -> None:
        matrix = corpus.histories.matrix()
        matrix.sort_indices()
        users, width = corpus.histories.rows(), matrix.shape[1]
        given = np.stack([users, matrix.indices]).astype(np.int32)
        if refusals is not None:
            given = np.hstack([given, refusals])
        open_users = users[corpus.histories.lengths[users] < width]
        slots = given.shape[1] + negatives * len(open_users)
        super().__init__(slots, min(batch_size, slots))
        unseen_before = matrix.indices - (np.arange(len(users)) - matrix.indptr[users])
        self._keys = on_host(users.astype(np.int64) * width + unseen_before)
        self._starts, self._given = on_host(corpus.histories.starts), on_host(given.T)
        self._open_users = on_host(open_users if len(open_users) else users)
        self._positives, self._width = len(users), width

    def batch(self, slots: tf.Tensor, live: tf.Tensor, seed: tf.Tensor) -> PairBatch:
        slots = tf.boolean_mask(slots, live)
        count = self._given.shape[0]
        given = tf.gather(self._given, tf.minimum(slots, count - 1))
        users = tf.gather(self._open_users, (slots - count) % self._open_users.shape[0])
        starts = tf.gather(self._starts, users)
        unseen = self._width - (tf.gather(self._starts, users + 1) - starts)
        draws = tf.random.stateless_uniform(tf.shape(slots), seed, dtype=tf.float64)
        ranks = scaled(draws, unseen)
        keys = tf.cast(users, tf.int64) * self._width + tf.cast(ranks, tf.int64)
        items = ranks + tf.searchsorted(self._keys, keys, side="right") - starts
        drawn = slots >= count
        return PairBatch(
            tf.where(drawn, users, given[:, 0]),
            tf.where(drawn, items, given[:, 1]),
            tf.cast(slots < self._positives, tf.float32),
        )


def pairs(
    data: Interactions, negatives: int = 4, batch_size: int = 256, seed: int = 0
) -> tf.data.Dataset:
    """Shuffled batches of `({"user": ids, "item": ids}, labels)`, ids as strings.

    Each distinct positive pair comes once an epoch, with `negatives` items that its
    user has not seen, drawn uniformly and afresh. Rows labelled 0 come as they are,
    unless the same pair is also a positive.

    Example:
        >>> model.fit(tfrecs.pipelines.pairs(train), epochs=5)
    """
    if negatives != 0:
        checks.positive_int("negatives", negatives)
    corpus = Corpus.of(data)
    refusals = np.stack([data._users, data._items])[:, ~data._positive]
    refusals = refusals[:, ~corpus.histories.contains(*refusals)]
    refusals = refusals[:, np.lexsort(refusals)]
    size = checks.positive_int("batch_size", batch_size)
    texts = {side: on_host(corpus.ids(side).encoded()) for side in SIDES}

    def with_ids(batch: PairBatch) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        rows = dict(zip(SIDES, batch, strict=False))
        return {
            side: tf.gather(texts[side], rows[side]) for side in SIDES
        }, batch.labels

    return PairSampler(corpus, negatives, size, refusals).epochs(seed, with_ids)
