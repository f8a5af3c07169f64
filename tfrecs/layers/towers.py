"""The tower protocol, and the tower that looks a vector up by id."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.layers.base import (
    ID_STEP_SCALE,
    CorpusLayer,
    decayed,
    reseed,
    serializable,
    spread_out,
    table_rows,
)
from tfrecs.pipelines.block_stream import WHOLE_CATALOGUE_LIMIT, BlockShape
from tfrecs.pipelines.sparse import Entries, Pairs, Sources
from tfrecs.pipelines.visit_stream import Windows


class Hints(NamedTuple):
    """The training settings that suit a kind of tower; see `Recipe` and `Stage`."""

    l2: float
    table_l2: float
    negatives: float
    learning_rate: float
    epochs: int
    finish: float
    blocks: BlockShape
    pairwise_blocks: BlockShape = BlockShape(users=256, items=128)
    patience: int = 3
    fewest: float = 0.5
    floor: float = 0.25
    solved: bool = True


class Factors(NamedTuple):
    """A low-rank solution of the interaction matrix, Y ≈ users·itemsᵀ.

    Attributes:
        users, items: A vector for each id, [ids, rank].
        readers: For each item, a vector whose sum over a history points as the user's.
    """

    users: np.ndarray
    items: np.ndarray
    readers: np.ndarray


def fill(table: keras.Variable, values: np.ndarray) -> None:
    """Adds the leading columns of `values` to a table's small random start."""
    start = table.numpy()
    start[:, : values.shape[1]] += values[:, : start.shape[1]]
    table.assign(start)


@dataclass(frozen=True)
class TowerInput:
    """What a tower is asked to read.

    Attributes:
        sources: The data.
        side: Whether `rows` are users or items.
        rows: [n].
        hidden: The pairs being predicted, which must not be read.
        history: The users' entries, where the pipeline has already chosen them.
        penalties: The L2 weight, for each of those entries, on the row that it reads.
        seed: Set while training, and None at inference, which is deterministic.
        windows: The users' baskets in packed rows, for a tower that `reads_events`.
        partial: Whether `history` is a random part that stands for the whole.
    """

    sources: Sources
    side: Side
    rows: tf.Tensor
    hidden: Pairs | None = None
    history: Entries | None = None
    seed: tf.Tensor | None = None
    penalties: tf.Tensor | None = None
    windows: Windows | None = None
    partial: bool = True


class Tower(CorpusLayer):
    """Turns users or items into vectors, once for each distinct one.

    `read` does the sparse look-ups and touches no weight, so it runs in the input
    pipeline. `encode` is the arithmetic, and may call stock Keras layers.

    Attributes:
        width: The length of a vector.
        reads_history: Whether it can give a vector for a stranger's items.
        reads_events: Whether it reads them basket by basket, with repeats.
        scores_untouched: Whether it knows anything of an item that nobody has.
        gives_neighbourhoods: Whether an id gets several vectors, one for each neighbour.
        entries: What it expects the matrix to hold, if it reads one.
        recency: Whether it can weigh a history's items by their age.
        rows_at_once: How many ids it is asked for at a time outside training.

    Example:
        >>> class Squashed(Tower):
        ...     def __init__(self, width=32, name=None):
        ...         super().__init__(name, width=width)
        ...
        ...     def create_weights(self, side, rng):
        ...         self.ids = keras.layers.Embedding(len(self.corpus.ids(side)), self.width)
        ...
        ...     def encode(self, rows, seed=None):
        ...         return tf.tanh(self.ids(rows))
    """

    width: int
    reads_history = scores_untouched = gives_neighbourhoods = recency = False
    reads_events = False
    entries: str | None = None
    rows_at_once = 8192

    @property
    def corpus(self) -> Corpus:
        return self.sources.corpus

    @property
    def knows_users(self) -> bool:
        """Whether a stored user's vector holds more than their history does."""
        return not self.reads_history or self.gives_neighbourhoods

    def bind(self, sources: Sources, side: Side, rng: np.random.Generator) -> None:
        """Creates the weights for this side of a corpus, in place of any it has."""
        self.sources = sources
        if not self.built:
            self.seeds = keras.random.SeedGenerator(0)
        self.seeds.state.assign([rng.integers(2**31), 0])
        with self.creating():
            self.create_weights(side, rng)
        if not all(layer.built for layer in self.sublayers()):
            self.vectors(side, tf.zeros([1], tf.int32))  # Builds the stock layers.
        for layer in self.sublayers():
            reseed(layer, rng)

    def read_items_with(self, tower: Any) -> None:
        """Tells a user's tower the item tower of its branch, before either is bound."""

    def hints(self, catalogue: int) -> Hints:
        """The settings that suit it as a user's tower, among so many items."""
        if catalogue <= WHOLE_CATALOGUE_LIMIT:
            return Hints(
                0.18,
                0.0,
                8,
                2e-3,
                20,
                0.5,
                BlockShape(),
                patience=1,
                fewest=0.2,
                floor=0.2,
            )
        # Steps against sampled items are noisy, so they are more and shorter.
        return Hints(0.18, 0.0, 8, 1e-3, 40, 1, BlockShape(positives=64))

    def solved_rank(self) -> int:
        """How many factors `start_from` can take; 0 if it has no such start."""
        return 0

    def start_from(self, sources: Sources, side: Side, factors: Factors) -> None:
        """Sets fresh weights so that the vectors are near this side's factors.

        `sources` has the rows that were factorised, which may be fewer than the model's.
        """
        raise NotImplementedError

    def set_vectors(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        """Sets these ids' free vectors, if it has any."""

    def item_inputs(self) -> tuple[keras.Variable, int] | None:
        """As a user's tower, its own table for the items that it reads, if it has one,
        and the first item's row."""
        return None

    def recency_switches(self) -> list[keras.Variable]:
        """Scalars that turn the weights for age on, at 1, or off, at 0."""
        return []

    def cart_switches(self) -> list[keras.Variable]:
        """Scalars that are 1 once `with_cart` has been trained, if the tower has it."""
        return []

    def read_cart(self, request: TowerInput, cart: Entries) -> Any:
        """Whatever `with_cart` needs."""
        raise NotImplementedError

    def with_cart(
        self, states: tf.Tensor, features: Any, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Vectors for the rest of each cart, from the users' own, [n, width]."""
        raise NotImplementedError

    def frozen(self) -> Any:
        """A faster stand-in for answering, where the tower has one."""
        return None

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def read(self, request: TowerInput) -> Any:
        """Whatever `encode` needs, as a structure of tensors."""
        return request.rows

    def encode(self, features: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Vectors, [n, width]. There is a seed while training."""
        raise NotImplementedError

    def table_floats(self, corpus: Corpus, side: Side) -> int:
        """The size of the tables that `bind` would create."""
        return len(corpus.ids(side)) * self.width

    def blank(self, features: Any) -> tf.Tensor | None:
        """Marks the rows that the tower knows nothing about, if it can have any."""
        return None

    def penalised(self, vectors: tf.Tensor, penalties: tf.Tensor) -> tf.Tensor:
        """The output under L2 regularisation, with a weight for each row, [n]."""
        return decayed(vectors, penalties)

    def vectors(self, side: Side, rows: tf.Tensor) -> tf.Tensor:
        """The output at inference."""
        return self.encode(self.read(TowerInput(self.sources, side, rows)))

    def encode_history(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        """Vectors for `count` users given by their items, if `reads_history`."""
        raise NotImplementedError

    def call(self, pairs: tf.Tensor, side: Side, training: bool = False) -> tf.Tensor:
        """One vector for each pair of user and item rows, [batch, 2]."""
        pairs = tf.maximum(pairs, 0)  # The head replaces an unknown id's logit.
        rows, places = tf.unique(pairs[:, int(side == "item")])
        hidden = Pairs(pairs[:, 0], pairs[:, 1]) if training else None
        seed = tf.cast(self.seeds.next(), tf.int64) if training else None
        features = self.read(TowerInput(self.sources, side, rows, hidden, seed=seed))
        return spread_out(self.encode(features, seed), places)

    def compute_output_spec(self, pairs: Any, *args: Any, **kwargs: Any) -> Any:
        return keras.KerasTensor((None, self.width))


@serializable
class IdTower(Tower):
    """A free vector for each id: x = table[id], [n, width].

    Args:
        width: The vector's length.
        spread: The standard deviation of the starting values.

    Example:
        >>> branch = Branch(IdTower(64), IdTower(64), Dot())
    """

    def __init__(
        self, width: int = 128, *, spread: float = 0.01, name: str | None = None
    ) -> None:
        super().__init__(name, width=checks.positive_int("width", width), spread=spread)

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        count = len(self.corpus.ids(side))
        self.table = self.add_table(
            "table", [count], self.width, self.spread, rng, ID_STEP_SCALE
        )

    def encode(self, features: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        return table_rows(self.table, features)

    def solved_rank(self) -> int:
        return int(self.width)

    def start_from(self, sources: Sources, side: Side, factors: Factors) -> None:
        fill(self.table, factors.users if side == "user" else factors.items)

    def set_vectors(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        table = self.table.numpy()
        table[rows] = vectors
        self.table.assign(table)
