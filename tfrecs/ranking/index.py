"""Candidates from a few clusters of items, so that a request need not read them all."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import tensorflow as tf

from tfrecs.data.histories import row_starts
from tfrecs.pipelines.sparse import variable

FEWEST_ITEMS = 50_000  # Below this, reading every vector is nearly as quick.
REQUIRED_OVERLAP, _AIM, _MARGIN = 0.98, 0.985, 1.5
QUERIES, TYPICAL_QUERIES, TOP = 1024, 8192, 10
_FEWEST_CANDIDATES, LARGEST_SHARE = 512, 0.125
_CLUSTERS, _SAMPLE, _ROUNDS, _ITEMS_AT_ONCE = 8, 24, 5, 4096  # 8·√items clusters.
_REACHES = (0.0, 1.0, 2.0, 3.0, 4.0, 6.0)
_SPARE_ROUTES = 8  # The best clusters are mostly small.


class Trials(NamedTuple):
    """Queries' vectors, and the exact top 10 of each, with -1 for what needs no index.

    `typical` has the vectors of many more, but of none in the second half of these.
    """

    vectors: np.ndarray
    tops: np.ndarray
    typical: np.ndarray


class Clusters:
    """k-means in the metric in which a distance is a typical query's error of score.

    Args:
        vectors: The items', with their bias last, [items, width + 1].
        queries: Some queries', with a 1 last.
        chances: How much each item matters.
    """

    def __init__(
        self, vectors: np.ndarray, queries: np.ndarray, chances: np.ndarray
    ) -> None:
        count, rng = len(vectors), np.random.default_rng(0)
        metric, size = _metric(queries), int(_CLUSTERS * count**0.5)
        # The smallest of these keys are a weighted sample, in random order.
        keys = rng.exponential(size=count) / chances
        sample = vectors[np.argsort(keys)[: _SAMPLE * size]] @ metric
        centres = sample[:size]
        for _ in range(_ROUNDS):
            centres = _means(_nearest(sample, centres), sample)
        numbers = _nearest(vectors, centres, metric)
        # A crowd of rare items, all near zero, is cut into pieces by their mean score.
        order = np.lexsort([-vectors @ queries.mean(0), numbers])
        places = np.arange(count) - row_starts(numbers, size)[numbers[order]]
        self.of_item = np.empty(count, np.int32)
        self.of_item[order] = np.cumsum(places % (3 * count // size + 1) == 0) - 1
        self.sizes = np.bincount(self.of_item).astype(np.int32)
        starts = row_starts(self.of_item, len(self.sizes))
        self.places = np.argsort(order) - starts[self.of_item]  # Within its cluster.
        self._members = variable(order.astype(np.int32))
        self._starts, self._sizes = variable(starts[:-1]), variable(self.sizes)

    def candidates(
        self, routes: tf.Tensor, wanted: tf.Tensor, closed: tf.Tensor
    ) -> tf.Tensor:
        """Each row's first `wanted` items that are not `closed`, [B, items], going through
        the clusters from its best route: [B, n], with -1 for padding. So a narrow filter
        gets all that it allows."""
        size, clusters = len(self.of_item), len(self.sizes)

        def further(aim: tf.Tensor, counts: tf.Tensor, _: tf.Tensor) -> Any:
            """Looks at half as many again as the share found so far calls for."""
            shortage = tf.reduce_max(wanted / (counts + 1))
            aim = tf.minimum(1.5 * shortage * (aim + 1) + 1, size)
            # Sorting all routes would cost more than scoring the candidates.
            share = tf.minimum(_SPARE_ROUTES * aim / size, 1)
            order = tf.math.top_k(
                routes, tf.cast(share * (clusters - 1), tf.int32) + 1
            )[1]
            starts, sizes = (tf.gather(t, order) for t in (self._starts, self._sizes))
            before = tf.cumsum(sizes, 1, exclusive=True)
            reach = tf.reduce_min(tf.reduce_sum(sizes, 1))
            reach = tf.minimum(reach, tf.cast(aim, tf.int32))
            limits = starts + tf.clip_by_value(reach - before, 0, sizes)
            _, at = tf.raw_ops.RaggedRange(
                starts=tf.reshape(starts, [-1]),
                limits=tf.reshape(limits, [-1]),
                deltas=1,
            )
            items = tf.gather(self._members, at)
            marks = ~tf.gather(closed, tf.reshape(items, [-1, reach]), batch_dims=1)
            found = tf.gather(items, tf.where(tf.reshape(marks, [-1]))[:, 0])
            return aim, tf.reduce_sum(tf.cast(marks, tf.int32), 1), found

        _, counts, found = tf.while_loop(
            lambda aim, counts, _: (aim < size) & tf.reduce_any(counts < wanted),
            further,
            (tf.zeros([], tf.float64), 0 * wanted, wanted[:0]),
            tuple(map(tf.TensorShape, ([], [None], [None]))),
        )
        return as_lists(found, counts, wanted)


def as_lists(items: tf.Tensor, lengths: tf.Tensor, most: tf.Tensor) -> tf.Tensor:
    """The first `most` of each of the lists that lie end to end, padded with -1."""
    kept = tf.minimum(lengths, most)
    places = tf.range(tf.maximum(tf.reduce_max(kept), 1))
    at = tf.cumsum(lengths, exclusive=True)[:, None] + places + 1
    return tf.gather(
        tf.concat([[-1], items], 0), tf.where(places < kept[:, None], at, 0)
    )


class Router:
    """route = ⟨query, centre⟩ + mean bias + reach·(the spread of scores in the cluster).

    Half of the trials set the reach and the number of candidates. The others measure it,
    and raise the number if it falls short.

    Attributes:
        candidates: How many items are scored for a top 10.
        overlap: The share of the exact top 10 among them.
        pays: Whether the candidates are few enough.
    """

    def __init__(self, clusters: Clusters, vectors: np.ndarray, trials: Trials) -> None:
        numbers, half = clusters.of_item, len(trials.tops) // 2
        centres, metric = _means(numbers, vectors), _metric(trials.typical)
        errors = [
            np.square((vectors[some] - centres[numbers[some]]) @ metric).sum(1)
            for some in _slices(len(vectors))
        ]
        spreads = np.sqrt(_means(numbers, np.concatenate(errors)[:, None]))[:, 0]

        def needed(reach: float, some: slice) -> np.ndarray:
            """For each item of a top 10, how many items come before it."""
            order = np.argsort(-(trials.vectors[some] @ centres.T + reach * spreads), 1)
            before, sizes, tops = (
                np.empty_like(order),
                clusters.sizes[order],
                trials.tops[some],
            )
            np.put_along_axis(before, order, sizes.cumsum(1) - sizes, 1)
            places = (
                np.take_along_axis(before, numbers[tops], 1) + clusters.places[tops]
            )
            return places * (tops >= 0)

        most, reach = min(
            (np.quantile(needed(r, slice(half)), _AIM), r) for r in _REACHES
        )
        self.candidates = max(int(_MARGIN * most), _FEWEST_CANDIDATES)
        places = needed(reach, slice(half, None))
        while (overlap := np.mean(places < self.candidates)) < REQUIRED_OVERLAP:
            self.candidates *= 2
        self.overlap = float(overlap)
        self.pays = self.candidates <= LARGEST_SHARE * len(vectors)
        self._centres = variable(centres[:, :-1].T)
        self._offsets = variable(centres[:, -1] + reach * spreads)

    def routes(self, queries: tf.Tensor) -> tf.Tensor:
        """[B, clusters]."""
        return queries @ self._centres + self._offsets

    def wanted(self, k: tf.Tensor) -> tf.Tensor:
        """A longer list gets more candidates."""
        factor = tf.maximum(tf.cast(k, tf.float32) / TOP, 1) ** 0.7
        return tf.cast(self.candidates * factor, tf.int32) + k


def _slices(count: int) -> list[slice]:
    return [slice(at, at + _ITEMS_AT_ONCE) for at in range(0, count, _ITEMS_AT_ONCE)]


def _metric(queries: np.ndarray) -> np.ndarray:
    """M with |x·M|² = the mean of ⟨query, x⟩²."""
    values, directions = np.linalg.eigh(
        queries.T.astype(float) @ queries / len(queries)
    )
    return (directions * np.sqrt(np.maximum(values, 0))).astype(np.float32)


def _nearest(points: np.ndarray, centres: np.ndarray, metric: Any = None) -> np.ndarray:
    halves = np.square(centres).sum(1) / 2
    turned = centres.T if metric is None else metric @ centres.T
    return np.concatenate(
        [(points[some] @ turned - halves).argmax(1) for some in _slices(len(points))]
    )


def _means(numbers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Of each group that has a point."""
    sizes, numbers = np.bincount(numbers), np.unique(numbers, return_inverse=True)[1]
    shares = 1 / sizes[sizes > 0].astype(np.float32)
    cells = shares[numbers], (numbers, np.arange(len(numbers)))
    return scipy.sparse.csr_array(cells) @ points
