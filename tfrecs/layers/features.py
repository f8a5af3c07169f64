"""The tower that adds a table's features to another tower."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.encoding import Matrix
from tfrecs.data.graph import SIDES, Side
from tfrecs.layers.base import ID_STEP_SCALE, serializable, table_rows
from tfrecs.layers.sparse_product import sparse_product
from tfrecs.layers.stacked import WrappingTower
from tfrecs.layers.towers import Factors, Tower, TowerInput
from tfrecs.pipelines.sampler import subseed
from tfrecs.pipelines.sparse import Entries, Sources, SparseRows, on_host

MOST_FITTED = 50_000  # The ids with the most interactions stand for the rest.
_RIDGE = 1.0


class TableFeatures(NamedTuple):
    """`entries.columns` are places in `partners`, the distinct features read.

    Attributes:
        side: 0 for users and 1 for items.
        new: Marks the ids that have features and no interaction, [n].
    """

    base: Any
    side: tf.Tensor
    entries: Entries
    partners: tf.Tensor
    new: tf.Tensor


@serializable
class FeatureTower(WrappingTower):
    """x = base(id) + Σ_f a_f·W[f], over the id's features f in the model's table.

    The weights a have unit length. In training, base(id) is hidden for a share of the
    ids, so that the features learn to stand alone. For an id with no interaction, a
    ridge regression from features to the other ids' base vectors stands in for it.
    A new item's vector then gets a usual item's length, so that only its direction counts.
    If validation switches the table off, only that stand-in reads it.

    `items=` and `users=` put one around each of a model's towers.

    Args:
        base: Any tower. The output has its shape.
        hidden: The share of the ids whose own vector a training step hides.

    Example:
        >>> item = FeatureTower(IdTower(64), hidden=0.5)
        >>> model = tfrecs.Recommender(train, Branch(IdTower(64), item, Dot()), items=table)
    """

    scores_untouched = True

    def __init__(
        self, base: Tower, *, hidden: float = 0.3, name: str | None = None
    ) -> None:
        hidden = checks.fraction("hidden", hidden, zero=True)
        super().__init__(base, name, hidden=hidden)
        self.width, self.gives_neighbourhoods = base.width, base.gives_neighbourhoods

    def _sides(self, corpus: Corpus, side: Side) -> list[Side]:
        """A graph tower serves both."""
        wanted = SIDES if self.gives_neighbourhoods else [side]
        return [each for each in wanted if each in corpus.tables]

    def table_floats(self, corpus: Corpus, side: Side) -> int:
        sizes = (sum(corpus.tables[s].sections) for s in self._sides(corpus, side))
        return self.base.table_floats(corpus, side) + sum(sizes) * self.width

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        corpus = self.corpus
        if not (sides := self._sides(corpus, side)):
            raise ValueError(f"A FeatureTower reads the {side}s' table. Pass {side}s=.")
        self.described = " ".join(sides)
        sizes = {s: sum(corpus.tables[s].sections) for s in sides}
        # Row 0 is a spare, which keeps the product defined when there are no entries.
        sections = [1, *(n for s in sides for n in corpus.tables[s].sections)]
        self._first_item = 1 + sizes.get("user", 0)
        self.table = self.add_table(
            "table", sections, self.width, 0, rng, ID_STEP_SCALE
        )
        self.table.of_features = True
        self.stand_ins = self.add_array("stand_ins", self.table, trainable=False)
        self.stand_ins.sections = self.table.sections
        self.usual = self.add_array("usual", np.zeros((2, self.width)), trainable=False)
        self.length = self.add_array("length", 0, trainable=False)
        self.switches = self.add_array(
            "switches", [s == "item" and s in sides for s in SIDES], trainable=False
        )

    def is_on(self, side: Side) -> bool:
        """Whether the features count for ids that have interactions."""
        with tf.init_scope():
            return bool(self.switches.numpy()[SIDES.index(side)])

    def switch(self, side: Side, on: bool) -> None:
        switches = self.switches.numpy()
        switches[SIDES.index(side)] = on
        self.switches.assign(switches)

    @property
    def knows_users(self) -> bool:
        return self.base.knows_users or self.is_on("user")

    def _matrix(self, side: Side) -> Matrix:
        return self.sources.cached(
            ("features", side), lambda: self.corpus.features(side)
        )

    def _part(self, side: Side) -> slice:
        first = self._first_item if side == "item" else 1
        return slice(first, first + self._matrix(side).shape[1])

    def read(self, request: TowerInput) -> TableFeatures:
        return self._read(request, self.base.read(request))

    def _read(self, request: TowerInput, base: Any) -> TableFeatures:
        side, rows, sources = request.side, request.rows, request.sources
        matrix = self._matrix(side)

        def new() -> tf.Tensor:
            unused = sources.corpus.lengths(side) == 0
            told = (np.diff(matrix.indptr) > 0) | sources.corpus.newcomers(side)
            return on_host(unused & told)

        parts = matrix.indptr.astype("i"), matrix.indices.astype("i"), matrix.data
        table = self.sources.cached(
            ("feature rows", side), lambda: SparseRows(*map(on_host, parts))
        )
        idle = request.seed is not None and not self.is_on(side)
        entries = table.entries(rows[:0] if idle else rows)
        columns = tf.pad(entries.columns + self._part(side).start, [[1, 0]])
        partners, places = tf.unique(columns)
        return TableFeatures(
            base,
            tf.constant(SIDES.index(side)),
            entries._replace(columns=places[1:]),
            partners,
            tf.gather(sources.cached(("new", side), new), rows),
        )

    def encode(
        self, features: TableFeatures, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        return self._joined(self.base.encode(features.base, seed), features, seed)

    def _joined(
        self, own: tf.Tensor, features: TableFeatures, seed: tf.Tensor | None
    ) -> tf.Tensor:
        (rows, columns, _, values), count = features.entries, tf.size(features.new)

        def summed(table: Any) -> tf.Tensor:
            read = table_rows(table, features.partners)
            training = seed is not None
            return sparse_product(rows, columns, values, count, read, training=training)

        told = summed(self.table)
        if seed is None:
            hidden = features.new
            stand_in = summed(self.stand_ins) + tf.gather(self.usual, features.side)
            told += tf.cast(hidden, tf.float32)[:, None] * stand_in
            items = (features.side == SIDES.index("item")) & (self.length > 0)
            scaled = hidden & items & (features.entries.lengths(count) > 0)
            even = self.length * tf.math.l2_normalize(told, 1)
            told = tf.where(scaled[:, None], even, told)
        else:
            hidden = (
                tf.random.stateless_uniform([count], subseed(seed, 11)) < self.hidden
            )
            hidden &= features.entries.lengths(count) > 0
        kept = tf.cast(~hidden, tf.float32)[:, None]
        if not self.gives_neighbourhoods:
            return own * kept + told
        # Every member of a neighbourhood moves, and so does any mean of them.
        weight = [[0, 0], [0, 1]]  # The last channel stays as it is.
        kept = tf.pad(tf.tile(kept, [1, self.width]), weight, constant_values=1)
        return own * kept[:, None] + tf.expand_dims(tf.pad(told, weight), 1)

    def start_from(self, sources: Sources, side: Side, factors: Factors) -> None:
        """The features start with what they can tell of the factors."""
        if self.is_on(side) and not self.base.reads_history:
            wanted, matrix = getattr(factors, f"{side}s"), self._matrix(side)
            known = fullest(sources.corpus, side, matrix)
            solved = regress(matrix[known], wanted[known])
            table = self.table.numpy()
            table[self._part(side), : wanted.shape[1]] = solved
            self.table.assign(table)
            factors = factors._replace(**{f"{side}s": wanted - matrix @ solved})
        self.base.start_from(sources, side, factors)

    def fit_stand_ins(self, side: Side, without: np.ndarray | None = None) -> None:
        """Regresses the base's vectors on the features, for the ids with interactions
        but these. A new user's vector is only how they differ from a usual one."""
        matrix = self._matrix(side)
        known = fullest(self.corpus, side, matrix)
        known = known if without is None else known[~np.isin(known, without)]
        if len(known) < 2:
            return
        chunks = np.array_split(known, len(known) // self.rows_at_once + 1)
        own = np.vstack([self._pooled(side, tf.constant(rows)) for rows in chunks])
        usual, features = own.mean(0), matrix[known]
        solved = regress(features, own - usual)
        stand_ins, means = self.stand_ins.numpy(), self.usual.numpy()
        stand_ins[self._part(side)] = solved
        learnt = self.table.numpy()[self._part(side)]
        if side == "user":
            usual = -features.mean(0) @ (solved + learnt)
        else:
            self.length.assign(np.linalg.norm(own + features @ learnt, axis=1).mean())
        means[SIDES.index(side)] = usual
        self.stand_ins.assign(stand_ins)
        self.usual.assign(means)

    def as_new(self, side: Side, rows: tf.Tensor) -> tf.Tensor:
        """The vectors that these ids would have without their interactions."""
        features = self.read(TowerInput(self.sources, side, rows))
        return self.encode(features._replace(new=tf.ones_like(features.new)))

    def hand_over(self, rows: np.ndarray) -> None:
        """Starts the base from the stand-ins, for items that have their first rows."""
        matrix = self._matrix("item")[rows]
        vectors = matrix @ self.stand_ins.numpy()[self._part("item")] + self.usual[1]
        self.base.set_vectors(rows, np.asarray(vectors))

    def _pooled(self, side: Side, rows: tf.Tensor) -> np.ndarray:
        vectors = self.base.vectors(side, rows).numpy()
        if not self.gives_neighbourhoods:
            return vectors
        shares = vectors[..., -1:] / vectors[..., -1:].sum(1, keepdims=True)
        return np.sum(vectors[..., :-1] * shares, 1)

    def frozen(self) -> Any:
        if (graph := self.base.frozen()) is not None:
            graph.adjust_with(
                lambda side, rows, members: self._joined(
                    members, self._read(TowerInput(self.sources, side, rows), ()), None
                )
            )
        return graph

    def blank(self, features: TableFeatures) -> tf.Tensor | None:
        return self.base.blank(features.base)

    def solved_rank(self) -> int:
        return self.base.solved_rank()

    def penalised(self, vectors: tf.Tensor, penalties: tf.Tensor) -> tf.Tensor:
        return self.base.penalised(vectors, penalties)

    def encode_history(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        return self.base.encode_history(history, count)

    def cart_switches(self) -> list[Any]:
        return self.base.cart_switches()

    def read_cart(self, request: TowerInput, cart: Entries) -> Any:
        return self.base.read_cart(request, cart)

    def with_cart(
        self, states: tf.Tensor, features: Any, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        return self.base.with_cart(states, features, seed)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return self.base.compute_output_spec(*args, **kwargs)


def fullest(corpus: Corpus, side: Side, features: Matrix) -> np.ndarray:
    """The ids that a regression on their features is fitted to."""
    lengths = corpus.lengths(side) * (np.diff(features.indptr) > 0)
    most = min(np.count_nonzero(lengths), MOST_FITTED)
    return np.sort(np.argsort(-lengths, kind="stable")[:most]).astype(np.int32)


def regress(features: Matrix, targets: np.ndarray) -> np.ndarray:
    """Ridge coefficients, [features, outputs], by conjugate gradients."""
    shape, flipped = (features.shape[1], targets.shape[1]), features.T.tocsr()
    diagonal = np.repeat(flipped.multiply(flipped).sum(1) + _RIDGE, shape[1])

    def normal(flat: np.ndarray) -> np.ndarray:
        return (flipped @ (features @ flat.reshape(shape))).ravel() + _RIDGE * flat

    def operator(function: Any) -> Any:
        return scipy.sparse.linalg.LinearOperator(
            (len(diagonal),) * 2, function, dtype="f"
        )

    solved, _ = scipy.sparse.linalg.cg(
        operator(normal),
        (flipped @ targets.astype("f")).ravel(),
        rtol=0.01,
        maxiter=20,
        M=operator(lambda flat: flat / diagonal),
    )
    return solved.reshape(shape)
