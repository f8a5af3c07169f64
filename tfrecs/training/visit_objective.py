"""The loss of packed histories: a sampled softmax for every basket."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.layers.base import compiled_if, spread_out
from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.layers.matching import Matched, Matching
from tfrecs.layers.sales import Sales
from tfrecs.layers.towers import Tower, TowerInput
from tfrecs.pipelines.sampler import subseed
from tfrecs.pipelines.sparse import (
    Pairs,
    Sources,
    cell_keys,
    cells_of,
    marked,
    on_host,
    position_in,
)
from tfrecs.pipelines.visit_stream import Visits
from tfrecs.training.objectives import Objective

_MATCHED_PAIRS = 1 << 14  # For each term in a step, beside the targets.
_CELLS_WORTH_COMPILING = 150_000


class Listed(NamedTuple):
    """The pairs of a query and an item that are scored one by one, [pairs] each.

    Attributes:
        places: The item's place among the step's items.
        targets: The pair's weight as a target.
        log_counts: The log of how many such pairs it stands for in the softmax.
    """

    rows: tf.Tensor
    places: tf.Tensor
    targets: tf.Tensor
    log_counts: tf.Tensor


class VisitFeatures(NamedTuple):
    """The step's items are the C shared ones, then the other listed ones.

    Attributes:
        towers, carts: What each branch's towers read.
        matched: Each matching term's pairs, as places among the listed, and features.
        ignored: Marks the shared items that are no negative of a query, [queries, C].
        sales: The queries' periods, then the rates of the shared and the listed items.
    """

    items: tf.Tensor
    towers: dict[int, Any]
    carts: dict[int, Any]
    listed: Listed
    matched: tuple[tuple[tf.Tensor, tf.Tensor], ...]
    ignored: tf.Tensor
    sales: tuple[tf.Tensor, ...]


def reads_windows(tower: Tower, carts: bool) -> bool:
    """Whether the packed rows serve it, or it needs each query's history apart."""
    return tower.reads_events and (not carts or bool(tower.cart_switches()))


class VisitObjective(Objective):
    """Σ_targets w·(log Z − logit), with Z summed over the pairs that are targets or
    have a match, and estimated from the shared sample for the rest of the catalogue."""

    def __init__(
        self, branches: dict[int, Branch], head: Head, trains: Sequence[int]
    ) -> None:
        super().__init__(branches, head, trains)
        self.weights += [w for term in head.terms for w in term.trainable_weights]

    def read(self, sources: Sources, batch: Visits, seed: tf.Tensor) -> Any:
        targets, cart = batch.targets, batch.evidence.cart
        hidden = Pairs(
            *(tf.concat(s, 0) for s in zip(targets[:2], cart[:2], strict=True))
        )
        terms = self._head.active(Matching)
        found = [term.read(sources, batch.evidence, hidden) for term in terms]
        listed, matched, ignored = _listed(batch, found, subseed(seed, 3))
        places, shared = position_in(batch.items, listed.places)
        others, extra = tf.unique(tf.where(shared, batch.items[0], listed.places))
        items = tf.concat([batch.items, others], 0)
        listed = listed._replace(
            places=tf.where(shared, places, batch.items.shape[0] + extra)
        )
        sales: tuple[tf.Tensor, ...] = ()
        for term in self._head.active(Sales):
            clock: Any = sources.corpus.timeline.sales
            periods = 0 * batch.baskets
            if clock is not None:
                periods = tf.gather(on_host(clock.periods), batch.baskets)
            rates = term.rates(sources, items)
            cells = tf.stack([listed.places, tf.gather(periods, listed.rows)], 1)
            sales = periods, rates[: batch.items.shape[0]], tf.gather_nd(rates, cells)
        towers, carts = self._read_towers(sources, batch, items, seed)
        return VisitFeatures(items, towers, carts, listed, matched, ignored, sales)

    def _read_towers(
        self, sources: Sources, batch: Visits, items: tf.Tensor, seed: tf.Tensor
    ) -> tuple[dict[int, Any], dict[int, Any]]:
        visits, (history, cart, _) = batch.users.shape[0], batch.evidence
        users = tf.tile(batch.users, [batch.baskets.shape[0] // visits])
        hidden = Pairs(tf.gather(users, batch.targets.rows), batch.targets.columns)
        asked = TowerInput(sources, "item", items, hidden, seed=subseed(seed, 7))
        towers, carts = {}, {}
        for at, branch in self._branches.items():
            tower = branch.user
            packed = reads_windows(tower, carts=users.shape[0] > visits)
            if packed:
                request = TowerInput(
                    sources,
                    "user",
                    batch.users,
                    hidden,
                    seed=seed,
                    windows=batch.windows,
                )
            else:
                past = history.followed_by(cart, users.shape[0])
                past = past if tower.reads_events else past.distinct()
                request = TowerInput(
                    sources, "user", users, hidden, past, seed, partial=False
                )
            towers[at] = tower.read(request), branch.item.read(asked)
            if packed and users.shape[0] > visits:
                carts[at] = tower.read_cart(
                    request, cart._replace(rows=cart.rows - visits)
                )
        return towers, carts

    def _parts(
        self, batch: Visits, features: VisitFeatures, seed: tf.Tensor
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Each branch's parts for the queries, and for the step's items."""
        queries, items = [], []
        for at, branch in self._branches.items():
            states, vectors = self._encoded(at, features.towers, seed)
            if at in features.carts:
                known = states * tf.cast(batch.remembers, tf.float32)[:, None]
                carts = branch.user.with_cart(
                    known, features.carts[at], subseed(seed, 9)
                )
                states = tf.concat([states, carts], 0)
            states = tf.ensure_shape(
                states, [batch.baskets.shape[0], branch.user.width]
            )
            queries.append(branch.interaction.user_part(states))
            items.append(branch.interaction.item_part(vectors))
        return queries, items

    def _loss(self, batch: Visits, features: VisitFeatures, seed: tf.Tensor) -> Any:
        head, listed, count = self._head, features.listed, batch.baskets.shape[0]
        scorer, shared = head.scorer(self._branches), batch.items.shape[0]
        queries, items = self._parts(batch, features, seed)
        # A softmax cannot move the offset, so it is learnt apart, below.
        bias = head.item_biases(features.items)
        logits = scorer.pairs(
            [spread_out(part, listed.rows) for part in queries],
            [spread_out(part, listed.places) for part in items],
            spread_out(bias, listed.places),
        )
        for term, (places, own) in zip(
            head.active(Matching), features.matched, strict=True
        ):
            logits += tf.math.unsorted_segment_sum(
                term.logits(own, training=True), places, tf.size(logits)
            )

        def first(values: tf.Tensor) -> tf.Tensor:
            part = tf.split(values, [shared, -1])[0]
            return tf.ensure_shape(part, [shared, *values.shape[1:]])

        stands_for = tf.math.log(tf.maximum(batch.item_weights, 1e-30))
        grid = scorer.grid(queries, list(map(first, items)), first(bias) + stands_for)
        for term in head.active(Sales):
            periods, of_shared, of_listed = features.sales
            grid += spread_out(tf.transpose(term.logits(of_shared)), periods)
            logits += term.logits(of_listed)
        rest, counted = _log_total(grid, features.ignored), logits + listed.log_counts
        peaks = tf.math.unsorted_segment_max(counted, listed.rows, count)
        peaks = tf.stop_gradient(tf.maximum(peaks, rest))
        own = tf.exp(counted - tf.gather(peaks, listed.rows))
        totals = tf.exp(rest - peaks) + tf.math.unsorted_segment_sum(
            own, listed.rows, count
        )
        totals = tf.math.log(totals) + peaks
        weights = listed.targets / tf.maximum(tf.reduce_sum(listed.targets), 1e-9)
        totals = spread_out(totals, listed.rows)
        # With log Z near 0, a score is about the item's share of the next basket.
        centring = tf.reduce_sum(
            weights * (tf.stop_gradient(totals) + head.offset) ** 2
        )
        return tf.reduce_sum(weights * (totals - logits)), centring

    def gradients(
        self, batch: Visits, features: Any, seed: tf.Tensor
    ) -> tuple[tf.Tensor, list[Any]]:
        with tf.GradientTape() as tape:
            loss, centring = self._loss(batch, features, seed)
            total = sum(self._penalties(), loss + centring)
        variables = [weight.value for weight in self.weights]
        return loss, tape.gradient(total, variables, unconnected_gradients="zero")


def _listed(
    batch: Visits, found: Sequence[Matched], seed: tf.Tensor
) -> tuple[Listed, tuple[tuple[tf.Tensor, tf.Tensor], ...], tf.Tensor]:
    """The targets and a weighted sample of the matched pairs, with items for places."""
    targets, cart, count = batch.targets, batch.evidence.cart, batch.baskets.shape[0]
    groups = [targets, cart, *found]
    rows, items = (tf.concat([group[at] for group in groups], 0) for at in (0, 1))
    keys, places = tf.unique(cell_keys(rows, items))
    of_targets, of_cart, *of_terms = tf.split(places, [tf.size(g[0]) for g in groups])
    rows, items = cells_of(keys)
    columns, shared = position_in(batch.items, items)
    ignored = marked(rows[shared], columns[shared], count, batch.items.shape[0])
    for seen in batch.seen:
        ignored |= seen

    def summed(values: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, at, tf.size(keys))

    weights = summed(targets.values, of_targets)
    asked = tf.cast(targets.lengths(count) > 0, tf.float32)
    chances = tf.cast(weights > 0, tf.float32)
    for pairs, at in zip(found, of_terms, strict=True):
        odds = tf.exp(tf.minimum(pairs.features[:, 0], 5))  # By the term's simple rule.
        totals = tf.math.unsorted_segment_sum(odds, pairs.rows, count)
        each = _MATCHED_PAIRS / tf.reduce_sum(asked * tf.cast(totals > 0, tf.float32))
        shares = odds / tf.gather(totals, pairs.rows) * tf.gather(asked, pairs.rows)
        chances += summed(shares * tf.minimum(each, 1e9), at)
    chances = tf.minimum(chances, 1) * (1 - summed(tf.ones_like(cart.values), of_cart))
    kept = tf.random.stateless_uniform(tf.shape(keys), seed) < chances
    numbers, matched = tf.cumsum(tf.cast(kept, tf.int32)) - 1, []
    for pairs, at in zip(found, of_terms, strict=True):
        chosen = tf.where(tf.gather(kept, at))[:, 0]
        matched.append(
            (
                tf.gather(numbers, tf.gather(at, chosen)),
                tf.gather(pairs.features, chosen),
            )
        )
    chosen = tf.where(kept)[:, 0]
    fields = (tf.gather(each, chosen) for each in (rows, items, weights, chances))
    listed = Listed(*fields)
    return (
        listed._replace(log_counts=-tf.math.log(listed.log_counts)),
        tuple(matched),
        ignored,
    )


def _log_total(grid: tf.Tensor, ignored: tf.Tensor) -> tf.Tensor:
    """log Σ exp over each row's cells that are not ignored."""

    def exponentials(logits: tf.Tensor, skipped: tf.Tensor) -> Any:
        logits = tf.where(skipped, -1e9, logits)
        peaks = tf.reduce_max(logits, 1)
        powers = tf.exp(logits - peaks[:, None])
        return powers, tf.reduce_sum(powers, 1), peaks

    exponentials = compiled_if(
        np.prod(grid.shape) >= _CELLS_WORTH_COMPILING, exponentials
    )

    @tf.custom_gradient
    def total(logits: tf.Tensor) -> Any:
        powers, sums, peaks = exponentials(logits, ignored)
        return tf.math.log(sums) + peaks, lambda up: powers * (up / sums)[:, None]

    return total(grid)
