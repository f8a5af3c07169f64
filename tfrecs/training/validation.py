"""Rows cut from training, and the quick ranking figures that decide when to stop."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrecs.data.activity import find_outlier_users
from tfrecs.data.corpus import Corpus
from tfrecs.data.histories import Histories
from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.layers.matching import Matching
from tfrecs.layers.scorer import Matches
from tfrecs.layers.towers import TowerInput
from tfrecs.pipelines.block_stream import WHOLE_CATALOGUE_LIMIT, ItemSampler
from tfrecs.pipelines.sparse import Sources, SparseRows, position_in
from tfrecs.pipelines.timeline import Evidence, TimelineRows
from tfrecs.pipelines.visit_stream import LOOKBACK_ENTRIES

ROWS = 2048
FEWEST_ROWS = 50  # Fewer would stop training by chance.
_MOST_FOR_A_USER = 3
_PAIRWISE_ITEMS = 128
_CELLS_AT_ONCE = 1 << 15


def cut_validation(corpus: Corpus, seed: int) -> tuple[Corpus, Histories]:
    """The corpus without, and the matrix of, some users' latest baskets or random items."""
    histories = corpus.histories
    # Every user of a sparse table would be too much of what links its items.
    most = min(ROWS, len(histories) // 10)
    # Where few users come back, there is no later basket to predict.
    later = histories.whole_baskets(histories.latest(1))
    returning = np.unique(histories.rows()[later])
    users = np.flatnonzero(histories.lengths > 1)
    if histories.timed and len(returning) >= min(FEWEST_ROWS, len(users)):
        users = returning
    else:
        histories = histories.shuffled(seed)
    users = users[~find_outlier_users(histories.lengths)[users]]
    users = np.random.default_rng(seed).permutation(users)[:most]
    each = np.clip(most // max(len(users), 1), 1, _MOST_FOR_A_USER)
    counts = np.zeros(histories.shape[0], np.int32)
    counts[users] = np.clip(histories.lengths[users] // 5, 1, each)
    held = histories.whole_baskets(histories.latest(counts))
    sizes = np.bincount(histories.rows()[held], minlength=len(counts))
    counts[users[np.cumsum(sizes[users]) > len(histories) // 10]] = 0
    held &= np.repeat(counts > 0, histories.lengths)
    pairs = histories.select(held)
    return corpus.without(pairs), pairs


def cut_last_baskets(corpus: Corpus, seed: int) -> tuple[Corpus, Histories]:
    """The same for a model of visits: what is held out may be in the history too.

    Where sales have trends the latest visits are taken, as the model answers for now.
    """
    timeline = corpus.timeline
    users = np.flatnonzero((np.diff(timeline.starts) > 1) & timeline.is_typical)
    if timeline.times is None:
        return cut_validation(corpus, seed)
    users = np.random.default_rng(seed).permutation(users)
    if timeline.sales and timeline.sales.has_trends:
        last = timeline.times[timeline.starts[users + 1] - 1]
        users = users[np.argsort(last, kind="stable")[::-1]]
    users = users[:ROWS]
    sizes = timeline.baskets.lengths[timeline.starts[users + 1] - 1]
    users = users[np.cumsum(sizes) <= len(timeline.baskets) // 10]
    return corpus.before_last_basket(users), timeline.last_baskets(users)


class Validation:
    """Ranks each held-out item among the catalogue, or a weighted sample of it, as the
    model would serve it. With `carts`, each user is a stranger who has that cart."""

    def __init__(
        self,
        sources: Sources,
        held: Histories,
        branches: dict[int, Branch],
        head: Head,
        seed: int,
        carts: Histories | None = None,
    ) -> None:
        self._branches, self._head, self._sources = branches, head, sources
        self._held, self._seed = held, seed
        histories = sources.corpus.histories
        users, targets = self.usable_rows(sources.corpus, held, head)
        chosen = np.random.default_rng(seed).permutation(len(users))[:ROWS]
        users, targets = users[chosen], targets[chosen]
        bilinear = head.scorer(branches).bilinear
        size = WHOLE_CATALOGUE_LIMIT if bilinear else _PAIRWISE_ITEMS
        sampler = ItemSampler(histories.column_lengths, size, head.ranks_untouched)
        shared, weights = sampler.draw(tf.constant([seed, 0], tf.int64))
        seen = held.matrix()[users]
        if carts is not None or not head.repeats:
            seen += (histories if carts is None else carts).matrix()[users]
        seen = seen[:, shared.numpy()]
        self._unseen, self._weights = ~seen.astype(bool).toarray(), weights.numpy()
        self._totals = np.maximum(self._unseen @ self._weights, 1)
        self._shared = sampler.size
        self._rows_at_once = 512 if bilinear else _CELLS_AT_ONCE // size
        self._items = tf.concat([shared, targets], 0)
        rows = tf.constant(users)
        cart = SparseRows.of(held if carts is None else carts).entries(rows)
        past = cart.nothing()
        if carts is None and head.active(Matching):
            past = TimelineRows.of(sources).past(rows, LOOKBACK_ENTRIES)
        evidence = Evidence(past, cart.nothing() if carts is None else cart, len(users))
        self._matched = [(t, t.read(sources, evidence)) for t in head.active(Matching)]
        self._carts = {
            at: branch.user.read_cart(TowerInput(sources, "user", rows), cart)
            for at, branch in branches.items()
            if carts is not None and branch.user.cart_switches()
        }
        self._features = {
            at: (
                branch.user.read(TowerInput(sources, "user", rows)),
                branch.item.read(TowerInput(sources, "item", self._items)),
            )
            for at, branch in branches.items()
        }

    def of_carts(self) -> Validation | None:
        """The same for carts of up to three held-out items, if there are enough."""
        carts = self._held.select(self._held.latest(3))
        if len(carts) < FEWEST_ROWS:
            return None
        rest = self._held.without(carts)
        return Validation(
            self._sources, rest, self._branches, self._head, self._seed, carts
        )

    @staticmethod
    def usable_rows(
        corpus: Corpus, held: Histories, head: Head
    ) -> tuple[np.ndarray, ...]:
        rankable = (corpus.histories.column_lengths > 0) | head.ranks_untouched
        keep = rankable[held.columns]
        return held.rows()[keep], held.columns[keep]

    def _chunk(
        self,
        users: list[Any],
        items: list[Any],
        bias: tf.Tensor,
        matches: list[Matches],
        rows: slice,
    ) -> np.ndarray:
        scorer, shared = self._head.scorer(self._branches), self._shared
        targets = slice(shared + rows.start, shared + rows.stop)
        users = [part[rows] for part in users]
        grid = scorer.grid(
            users, [part[:shared] for part in items], bias[:shared]
        ).numpy()
        own = scorer.pairs(users, [part[targets] for part in items], bias[targets])
        for each in matches:
            own += each.at(rows.start + tf.range(len(own)), self._items[targets])
            columns, found = position_in(self._items[:shared], each.items)
            found &= (each.rows >= rows.start) & (each.rows < rows.stop)
            cells = each.rows[found].numpy() - rows.start, columns[found].numpy()
            grid[cells] += each.logits[found].numpy()
        own, unseen = own.numpy()[:, None], self._unseen[rows]
        ranks = np.einsum("rc,c->r", ~(grid < own) & unseen, self._weights)
        # A few columns are enough for the negatives' part of the loss.
        few = slice(None, None, max(self._shared // _PAIRWISE_ITEMS, 1))
        weights = unseen[:, few] * self._weights[few]
        others = np.sum(weights * tf.nn.softplus(grid[:, few] - own).numpy(), 1)
        loss = others / np.maximum(weights.sum(1), 1)
        return np.stack(
            [1 / np.log2(ranks + 2), 1 - ranks / self._totals[rows], loss], 1
        )

    def __call__(self) -> dict[str, float]:
        return {name: float(rows.mean()) for name, rows in self.by_row().items()}

    def by_row(self) -> dict[str, np.ndarray]:
        """NDCG with no cut-off, AUC, and the pairwise log loss."""
        users, items = [], []
        for at, branch in self._branches.items():
            mine, theirs = self._features[at]
            vectors = branch.user.encode(mine)
            if at in self._carts:
                vectors = branch.user.with_cart(0 * vectors, self._carts[at])
            users.append(branch.interaction.user_part(vectors))
            items.append(branch.interaction.item_part(branch.item.encode(theirs)))
        bias, size = (
            self._head.served_bias(self._sources, self._items),
            self._rows_at_once,
        )
        matches = [
            Matches(rows, columns, term.logits(features))
            for term, (rows, columns, features) in self._matched
        ]
        chunks = [
            self._chunk(users, items, bias, matches, slice(start, start + size))
            for start in range(0, len(self._unseen), size)
        ]
        names = "val_ndcg", "val_auc", "val_loss"
        return dict(zip(names, np.concatenate(chunks).T, strict=True))
