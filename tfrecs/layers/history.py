"""The tower that reads a row or a column of the interaction matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.layers.base import (
    ID_STEP_SCALE,
    decayed,
    dense,
    dropout,
    serializable,
    table_rows,
)
from tfrecs.layers.sparse_product import sparse_product
from tfrecs.layers.towers import Factors, Hints, Tower, TowerInput, fill
from tfrecs.pipelines.block_stream import WHOLE_CATALOGUE_LIMIT, BlockShape
from tfrecs.pipelines.sparse import Entries, Sources

# The first age, in interactions, of each band that shares a weight.
AGE_BANDS = np.array([0, 1, 2, 3, 5, 8, 13, 21, 40, 80, 160], np.int32)
# Oldest band first, which keeps the (row, band) numbers sorted.
_BAND_OF_AGE = (np.arange(AGE_BANDS[-1] + 1)[:, None] < AGE_BANDS).sum(1, dtype="i")
STEP_SCALE = 6.0


class HistoryFeatures(NamedTuple):
    """`entries.columns` are places in `partners`, the distinct table rows read."""

    rows: tf.Tensor
    entries: Entries
    partners: tf.Tensor
    scales: tf.Tensor
    penalties: tf.Tensor


@serializable
class HistoryTower(Tower):
    """x = mlp(Σ_j a_j·W[j] / (Σ_j a_j²)^normalize), over the entries j of Y[u,:] or
    Y[:,i]. The result is [n, units[-1]]; no dense row of Y is ever built.

    a_j is the entry's value times, with recency, a learnt weight for its age.

    Args:
        units: The width of W, which is linear, then of any ReLU layers.
        normalize: 0 is the papers' plain sum, 0.5 a unit-length input, 1 a mean.
        entries: What Y holds: `binary`, `rating`, or `count` as 1 + log(repeats).
        recency: Whether the tower has weights for ages. They count once training has
            set `recency_strength` above 0.
        dropout: The dropout rate on the first layer's output.
        id_vector: Whether a free vector for each id is added to the output.
        sample: The most entries read from a row in a training step, so that a popular
            item costs no more than another. None reads them all.

    Example:
        >>> branch = Branch(HistoryTower(64, recency=True), IdTower(64), Dot())
    """

    reads_history = True
    entries: str

    def __init__(
        self,
        units: Sequence[int] | int = 128,
        *,
        normalize: float = 0.5,
        entries: str = "binary",
        recency: bool = False,
        dropout: float = 0.0,
        id_vector: bool = False,
        sample: int | None = None,
        name: str | None = None,
    ) -> None:
        checks.one_of("entries", entries, ("binary", "rating", "count"))
        super().__init__(
            name,
            units=checks.widths("units", units),
            normalize=normalize,
            entries=entries,
            recency=recency,
            dropout=checks.fraction("dropout", dropout, zero=True),
            id_vector=id_vector,
            sample=sample,
        )
        self.width = self.units[-1]

    def table_floats(self, corpus: Corpus, side: Side) -> int:
        partners = corpus.histories.shape[side == "user"]
        own = super().table_floats(corpus, side) if self.id_vector else 0
        return int(partners * self.units[0] + own)

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        corpus = self.corpus
        partners = corpus.histories.shape[side == "user"]
        self.table = self.add_table(
            "table", [partners], self.units[0], 0.01, rng, STEP_SCALE
        )
        self.hidden_layers = [
            self.add_dense(f"layer_{at}", inputs, outputs, rng)
            for at, (inputs, outputs) in enumerate(
                zip(self.units, self.units[1:], strict=False)
            )
        ]
        if self.id_vector:
            self.id_table = self.add_table(
                "id_table",
                [len(corpus.ids(side))],
                self.width,
                0.01,
                rng,
                ID_STEP_SCALE,
            )
        if self.recency:
            # Each dimension starts with its own memory, from short to long.
            decays = np.linspace(0.25, 1.25, self.units[0])
            logs = -np.log(2.0 + AGE_BANDS)[:, None] * decays
            self.age_weights = self.add_array("age_weights", logs, STEP_SCALE)
            self.recency_strength = self.add_array(
                "recency_strength", 0, trainable=False
            )

    def hints(self, catalogue: int) -> Hints:
        # Hiding half of a history regularises too, so the outputs need less L2.
        hints = Hints(0.04, 1.5, 16, 1e-3, 32, 1.5, BlockShape(), fewest=0.35)
        # Among many rare items a solved start saves no epochs, and ends a little worse.
        return hints._replace(solved=catalogue <= WHOLE_CATALOGUE_LIMIT)

    def recency_switches(self) -> list[keras.Variable]:
        return [self.recency_strength] if self.recency else []

    def item_inputs(self) -> tuple[keras.Variable, int]:
        return self.table, 0

    def solved_rank(self) -> int:
        return min([self.units[0], *(units // 2 for units in self.units[1:])])

    def start_from(self, sources: Sources, side: Side, factors: Factors) -> None:
        """ReLU layers pass each factor on as its positive and its negative half."""
        wanted = factors.users if side == "user" else factors.items
        rank = wanted.shape[1]
        rows = tf.constant(np.linspace(0, len(wanted) - 1, 256, dtype=np.int32))
        partners = factors.readers if side == "user" else factors.users
        start = self.table.numpy()
        self.table.assign(np.pad(partners, [(0, 0), (0, start.shape[1] - rank)]))
        sums = self._first_layer(self.read(TowerInput(sources, side, rows)), None)
        scale = np.linalg.norm(wanted[rows]) / (np.linalg.norm(sums) + 1e-9)
        self.table.assign(start * min(scale * partners.std() / 0.1, 1))
        if self.id_vector:
            fill(self.id_table, wanted)
        else:
            fill(self.table, partners * scale)
        for at, (kernel, _) in enumerate(self.hidden_layers):
            values, halves = kernel.numpy(), np.eye(2 * rank)
            passed = halves if at else halves[:rank] - halves[rank:]
            values[: len(passed)] = 0
            values[: len(passed), : 2 * rank] = passed * 2 ** (0.5 * (not at))
            kernel.assign(values)

    def read(self, request: TowerInput) -> HistoryFeatures:
        rows, seed, count = request.rows, request.seed, tf.size(request.rows)
        matrix = request.sources.matrix(request.side, self.entries)
        entries = request.history
        if entries is None:
            entries = matrix.entries(rows, None if seed is None else self.sample, seed)
            if request.hidden is not None:
                ends = tf.gather(rows, entries.rows), entries.columns
                ends = ends if request.side == "user" else ends[::-1]
                entries = entries.where(~request.hidden.contain(*ends))
        # Scale a part of a row up to the size of the whole, as dropout does. With
        # recency the weights, not the length, set the size.
        whole = tf.cast(matrix.bounds(rows)[1], tf.float32)
        read = tf.cast(entries.lengths(count), tf.float32)
        scales = (tf.maximum(whole, 1) / tf.maximum(read, 1)) ** (1 - self.normalize)
        scales = scales if request.partial else tf.ones_like(scales)
        features = self._features(rows, entries, scales)
        if request.penalties is None:
            return features
        places, distinct = features.entries.columns, tf.size(features.penalties)
        return features._replace(
            penalties=tf.math.unsorted_segment_sum(request.penalties, places, distinct)
        )

    def _features(
        self, rows: tf.Tensor, entries: Entries, scales: tf.Tensor
    ) -> HistoryFeatures:
        partners, places = tf.unique(entries.columns)
        if self.recency:
            ages = tf.minimum(entries.ages, AGE_BANDS[-1])
            entries = entries._replace(ages=tf.gather(_BAND_OF_AGE, ages))
        # A spare row keeps the product defined when there are no entries.
        partners = tf.pad(partners, [[0, tf.maximum(1 - tf.size(partners), 0)]])
        free = tf.zeros(tf.shape(partners))
        return HistoryFeatures(
            rows, entries._replace(columns=places), partners, scales, free
        )

    def encode(
        self, features: HistoryFeatures, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        vectors = self._read_entries(features, seed)
        if self.id_vector:
            vectors += table_rows(self.id_table, features.rows)
        return vectors

    def encode_history(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        features = self._features(
            tf.zeros([count], tf.int32), history, tf.ones([count])
        )
        return self._read_entries(features, None)

    def _read_entries(
        self, features: HistoryFeatures, seed: tf.Tensor | None
    ) -> tf.Tensor:
        vectors = dropout(self._first_layer(features, seed), self.dropout, seed)
        for kernel, bias in self.hidden_layers:
            vectors = tf.nn.relu(dense(vectors, kernel, bias))
        return vectors

    def _first_layer(
        self, features: HistoryFeatures, seed: tf.Tensor | None
    ) -> tf.Tensor:
        entries, scales = features.entries, features.scales[:, None]
        bands = len(AGE_BANDS) if self.recency else 1
        groups = entries.rows * bands + (entries.ages if self.recency else 0)
        count = tf.size(features.rows) * bands
        table = table_rows(self.table, features.partners)
        if seed is not None:
            table = decayed(table, features.penalties)
        sums = sparse_product(
            groups,
            entries.columns,
            entries.values,
            count,
            table,
            training=seed is not None,
        )
        squares = tf.math.unsorted_segment_sum(entries.values**2, groups, count)
        squares = tf.reshape(squares, [-1, bands])
        if self.recency:
            weights = tf.exp(self.recency_strength * self.age_weights)[::-1]
            sums = tf.reshape(sums, [-1, bands, self.units[0]])
            sums, squares = tf.reduce_sum(sums * weights, 1), squares @ weights**2
            scales = tf.where(self.recency_strength > 0, 1.0, scales)
        logs = tf.math.log(tf.maximum(squares, 1e-12))  # Faster than a power.
        return sums * (scales * tf.exp(-self.normalize * logs))

    def blank(self, features: HistoryFeatures) -> tf.Tensor | None:
        if self.id_vector:
            return None
        return features.entries.lengths(tf.size(features.rows)) == 0
