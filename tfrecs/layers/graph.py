"""The tower that returns a node together with its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
    is_on,
    serializable,
    spread_out,
    table_rows,
)
from tfrecs.layers.towers import Factors, Hints, Tower, TowerInput, fill
from tfrecs.pipelines.block_stream import BlockShape
from tfrecs.pipelines.sampler import subseed
from tfrecs.pipelines.sparse import Entries, Sources, SparseRows, variable

ENCODERS = ("embedding", "gcn", "gat")
MASKED = -1e9
_FEW_NEIGHBOURS = 8.0  # The mean of fewer is noisy, and is shrunk.
_NODES_AT_ONCE = 1 << 15


class Hop(NamedTuple):
    """Each node, then its neighbours, as places in the next, wider list of nodes."""

    places: tf.Tensor
    present: tf.Tensor


def with_mask(vectors: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    return tf.concat([vectors, tf.cast(present, tf.float32)[..., None]], -1)


def mask_of(members: tf.Tensor) -> tf.Tensor:
    """A member's weight before attention, which is 0 for padding."""
    return tf.stop_gradient(members)[..., -1]


def vectors_of(members: tf.Tensor) -> tf.Tensor:
    """The members less their weights. A slice's gradient is far slower than a split's."""
    return tf.split(members, [members.shape[-1] - 1, 1], -1)[0]


@serializable
class GraphTower(Tower):
    """A user's or an item's node and a sample of its neighbours.

    The output is [n, 1 + neighbours, width + 1]: the node comes first, and the last
    channel is a member's weight, or 0 for padding. One instance serves both sides.

    A node's vector is a free one (`embedding`), or after each of `hops` rounds

        x_i ← own·x_i + blend·tanh(W·Σ_j a_ij·x_j + b),    j over i and its neighbours

    where a is uniform (`gcn`) or softmax_j(leaky_relu(s·x_i + t·x_j)) (`gat`).

    Args:
        width: The length of a node's vector.
        neighbours: The most neighbours in a neighbourhood.
        encoder_neighbours: The most neighbours that an encoder round reads.
        residual: If true own = 1 and blend = 0.3; the paper has own = 0 and blend = 1.
        dropout: The dropout rate on node vectors.
        own_share: The node's least share of its neighbourhood's weight, as many
            neighbours would drown it. In the paper, None, all members weigh 1.
        judged: Whether validation may switch the knowledge graph off. It then serves
            only the items that nobody has.

    Example:
        >>> tower = GraphTower(32, neighbours=16)
        >>> branch = Branch(tower, tower, Neighbourhood("mean"))
    """

    reads_history = scores_untouched = gives_neighbourhoods = True

    def __init__(
        self,
        width: int = 32,
        *,
        neighbours: int = 8,
        encoder: str = "embedding",
        hops: int = 1,
        encoder_neighbours: int = 4,
        residual: bool = True,
        dropout: float = 0.0,
        own_share: float | None = None,
        judged: bool = False,
        name: str | None = None,
    ) -> None:
        checks.one_of("encoder", encoder, ENCODERS)
        checks.one_of("hops", hops, (1, 2))
        super().__init__(
            name,
            width=checks.positive_int("width", width),
            neighbours=checks.positive_int("neighbours", neighbours),
            encoder=encoder,
            hops=hops,
            encoder_neighbours=checks.positive_int(
                "encoder_neighbours", encoder_neighbours
            ),
            residual=residual,
            dropout=checks.fraction("dropout", dropout, zero=True),
            own_share=own_share and checks.fraction("own_share", own_share),
            judged=judged,
        )

    def table_floats(self, corpus: Corpus, side: Side) -> int:
        return sum(corpus.graph.node_counts) * self.width // 2

    def create_weights(self, side: Side, rng: np.random.Generator) -> None:
        counts, width = self.corpus.graph.node_counts, self.width
        self.table = self.add_table("table", counts, width, 0.01, rng, ID_STEP_SCALE)
        # Users and items start as they would with no graph.
        self.table.assign(tf.roll(self.table, counts[0], 0))
        if self.judged:
            self.switch = self.add_array("switch", 1, trainable=False)
        self.rounds = []
        for hop in range(0 if self.encoder == "embedding" else self.hops):
            weights = self.add_dense(f"hop_{hop}", width, width, rng)
            if self.encoder == "gat":
                start = rng.normal(0, width**-0.5, (width, 2))
                weights.append(self.add_array(f"hop_{hop}_attention", start))
            self.rounds.append(weights)

    @property
    def uses_facts(self) -> bool:
        return not self.judged or is_on(self.switch)

    def _weighted(self, members: tf.Tensor) -> tf.Tensor:
        if self.own_share is None:
            return members
        others = tf.reduce_sum(mask_of(members)[..., 1:], -1, keepdims=True)
        own = others * (self.own_share / (1 - self.own_share)) + _FEW_NEIGHBOURS
        first, rest = tf.split(members, [1, -1], -2)
        first = tf.concat([vectors_of(first), own[..., None]], -1)
        return tf.concat([first, rest], -2)

    def hints(self, catalogue: int) -> Hints:
        # A neighbourhood is a sample, so a user is visited often, a few items at a time.
        visits = BlockShape(items=512, positives=8, hidden_share=0.3, repeat_power=0.4)
        return Hints(
            0.02, 0.0, 16, 2e-3, 20, 0.5, visits, replace(visits, items=64), fewest=0.25
        )

    def item_inputs(self) -> tuple[keras.Variable, int]:
        return self.table, self.corpus.graph.first_node("item")

    def solved_rank(self) -> int:
        return int(self.width) if self.residual or not self.rounds else 0

    def start_from(self, sources: Sources, side: Side, factors: Factors) -> None:
        """Entities, and items that nobody has, start at the mean of their neighbours."""
        if side == "item":  # One instance serves both sides.
            return
        graph = sources.corpus.graph
        entities = np.zeros((graph.first_node("item"), factors.items.shape[1]), "f")
        nodes = np.vstack([entities, factors.items, factors.users])
        edges = graph.adjacency.matrix()
        for _ in range(2):
            solved = np.count_nonzero(nodes, axis=1) > 0
            means = edges @ nodes / np.maximum(edges @ solved, 1)[:, None]
            nodes = np.where(solved[:, None], nodes, means)
        fill(self.table, nodes)

    def around(
        self,
        request: TowerInput,
        nodes: tf.Tensor,
        size: int,
        seed: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each node followed by a sample of its neighbours, and the mask."""
        neighbours, present = request.sources.graph(self.uses_facts).sample(
            nodes, size, seed
        )
        if request.hidden is not None:
            corpus = request.sources.corpus
            # Users are numbered last, so the higher end of an interaction is its user.
            users = tf.maximum(nodes[:, None], neighbours) - corpus.graph.first_node(
                "user"
            )
            items = tf.minimum(nodes[:, None], neighbours) - corpus.graph.first_node(
                "item"
            )
            present &= ~request.hidden.contain(users, items)
        neighbours = tf.where(present, neighbours, nodes[:, None])
        return (
            tf.concat([nodes[:, None], neighbours], 1),
            tf.pad(present, [[0, 0], [1, 0]], constant_values=True),
        )

    def read(self, request: TowerInput) -> tuple[tf.Tensor, tuple[Hop, ...]]:
        nodes = request.rows + request.sources.corpus.graph.first_node(request.side)
        hops = []
        sizes = [self.neighbours] + [self.encoder_neighbours] * len(self.rounds)
        for at, size in enumerate(sizes):
            seed = None if request.seed is None else subseed(request.seed, at)
            members, present = self.around(request, nodes, size, seed)
            nodes, places = tf.unique(tf.reshape(members, [-1]))
            hops.append(Hop(tf.reshape(places, [-1, size + 1]), present))
        return nodes, tuple(hops)

    def _round(self, members: tf.Tensor, present: tf.Tensor, weights: Any) -> tf.Tensor:
        kernel, bias, *attention = weights
        scores = tf.zeros(tf.shape(present))
        if attention:
            parts = dense(members, attention[0])
            scores = tf.nn.leaky_relu(parts[:, :1, 0] + parts[:, :, 1])
        shares = tf.nn.softmax(tf.where(present, scores, MASKED))
        pooled = tf.reduce_sum(members * shares[..., None], 1)
        update = tf.tanh(dense(pooled, kernel, bias))
        own = tf.squeeze(tf.split(members, [1, -1], 1)[0], 1)
        return own + 0.3 * update if self.residual else update

    def encode(
        self, features: tuple[tf.Tensor, tuple[Hop, ...]], seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        nodes, (first, *further) = features
        vectors = table_rows(self.table, nodes)
        for hop, weights in zip(further[::-1], self.rounds, strict=True):
            vectors = self._round(spread_out(vectors, hop.places), hop.present, weights)
        vectors = dropout(vectors, self.dropout, seed)
        # Masking the distinct nodes is far cheaper than masking every member.
        padded = tf.pad(
            tf.pad(vectors, [[0, 0], [0, 1]], constant_values=1), [[1, 0], [0, 0]]
        )
        members = spread_out(padded, tf.where(first.present, first.places + 1, 0))
        return self._weighted(members)

    def penalised(self, vectors: tf.Tensor, penalties: tf.Tensor) -> tf.Tensor:
        present = mask_of(vectors)
        shares = present / tf.reduce_sum(present, -1, keepdims=True)
        return decayed(vectors, penalties[:, None] * shares)

    def frozen(self) -> FrozenGraph:
        """Encodes every node once, with each neighbourhood fixed."""
        vectors = tf.convert_to_tensor(self.table)
        nodes = np.arange(vectors.shape[0], dtype=np.int32)
        request = TowerInput(self.sources, "item", nodes)
        chunks = np.array_split(nodes, len(nodes) // _NODES_AT_ONCE + 1)
        for weights in self.rounds:
            hops = (self.around(request, c, self.encoder_neighbours) for c in chunks)
            encoded = [self._round(tf.gather(vectors, m), p, weights) for m, p in hops]
            vectors = tf.concat(encoded, 0)
        corpus = self.corpus
        ends = nodes[corpus.graph.first_node("item") :]
        members, present = self.around(request, ends, self.neighbours)
        return FrozenGraph(
            vectors,
            tf.where(present, members, -1),
            corpus.graph.node_counts,
            self._weighted,
        )

    def compute_output_spec(self, pairs: Any, *args: Any, **kwargs: Any) -> Any:
        return keras.KerasTensor((None, 1 + self.neighbours, self.width + 1))


class FrozenGraph:
    """Encoded nodes, and the members of each item's and user's neighbourhood."""

    def __init__(
        self,
        vectors: tf.Tensor,
        members: tf.Tensor,
        counts: tuple[int, int, int],
        weighted: Callable[[tf.Tensor], tf.Tensor],
    ) -> None:
        self._vectors, self._members = variable(vectors), variable(members)
        (self._entities, self._items, _), self._weighted = counts, weighted
        self._adjust: Callable[..., tf.Tensor] = lambda side, rows, members: members
        self._adjusted_items: tf.Variable | None = None

    def adjust_with(self, adjust: Callable[..., tf.Tensor]) -> None:
        """Takes on what a tower around the graph's does to a neighbourhood."""
        self._adjust, rows = adjust, tf.range(self._items)
        alone = adjust("item", rows, self._encoded(rows[:, None] + self._entities))
        self._adjusted_items = variable(alone[:, 0, :-1])

    def members(self, side: Side, rows: tf.Tensor) -> tf.Tensor:
        """Nodes, with -1 for padding: [..., 1 + neighbours]."""
        return tf.gather(self._members, rows + (self._items if side == "user" else 0))

    def _encoded(self, members: tf.Tensor) -> tf.Tensor:
        return with_mask(tf.gather(self._vectors, tf.maximum(members, 0)), members >= 0)

    def encode(self, side: Side, rows: tf.Tensor) -> tf.Tensor:
        return self._adjust(
            side, rows, self._weighted(self._encoded(self.members(side, rows)))
        )

    def encode_history(self, history: Entries, count: tf.Tensor) -> tf.Tensor:
        """A stranger has no node, so their neighbours' mean stands in for it."""
        starts = tf.pad(tf.cumsum(history.lengths(count)), [[1, 0]])
        items, present = SparseRows(starts, tf.pad(history.columns, [[0, 1]])).sample(
            tf.range(count), self._members.shape[1] - 1
        )
        around = self._encoded(tf.where(present, items + self._entities, -1))
        whole = around
        if self._adjusted_items is not None:  # A taste may lie in their features alone.
            whole = with_mask(tf.gather(self._adjusted_items, items), present)
        totals = tf.reduce_sum(whole * whole[..., -1:], 1, keepdims=True)
        own = totals[..., :-1] / tf.maximum(totals[..., -1:], 1)
        own = with_mask(own, tf.ones([count, 1], tf.bool))
        return self._weighted(tf.concat([own, around], 1))


def judged_graphs(branches: Sequence[Any]) -> list[GraphTower]:
    """The graph towers whose facts validation may switch off."""
    towers = (getattr(branch.user, "base", branch.user) for branch in branches)
    return [tower for tower in towers if isinstance(tower, GraphTower) and tower.judged]
