"""Blocks of users against the whole catalogue, or against shared sampled items."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.events import HEAVIEST
from tfrecs.data.interactions import Interactions
from tfrecs.pipelines.sampler import Sampler, subseed
from tfrecs.pipelines.sparse import (
    Entries,
    Pairs,
    Sources,
    on_host,
    position_in,
    scaled,
)

NEGATIVE, POSITIVE, IGNORED = 0, 1, 2
WHOLE_CATALOGUE_LIMIT = 4096
SAMPLED_ITEMS = 2048
_ENTRIES_OF_A_USER = 1 << 19


class Block(NamedTuple):
    """B users against C shared items and P positives each.

    Against the whole catalogue P is 0: the positives are among the shared items.

    Attributes:
        users: [B].
        items: The C shared items, then the positives that are not among them.
        positives: The places of each row's positives in `items`, [B, P].
        roles: NEGATIVE, POSITIVE or IGNORED, [B, C + P].
        strengths: Each positive's weight, [B, C + P], or [B, 0] if the data has none.
        row_weights: Each row's share of the loss, [B].
        column_weights: How many catalogue items each shared one stands for, [C].
        lengths: The number of items each user has seen, [B].
        user_penalties, item_penalties: Each vector's share of the L2 term.
        history: What a user's tower may read.
        history_penalties: Each entry's share of the L2 term on the table that reads it.
        targets: The positives, which an item's tower may not read.
    """

    users: tf.Tensor
    items: tf.Tensor
    positives: tf.Tensor
    roles: tf.Tensor
    strengths: tf.Tensor
    row_weights: tf.Tensor
    column_weights: tf.Tensor
    lengths: tf.Tensor
    user_penalties: tf.Tensor
    item_penalties: tf.Tensor
    history: Entries
    history_penalties: tf.Tensor
    targets: Pairs

    def translated(self, user: Callable[..., Any], item: Callable[..., Any]) -> Block:
        """The block with raw ids for rows, or rows for raw ids."""
        return self._replace(
            users=user(self.users),
            items=item(self.items),
            history=self.history._replace(columns=item(self.history.columns)),
            targets=Pairs(user(self.targets.users), item(self.targets.items)),
        )


@dataclass(frozen=True)
class BlockShape:
    """How blocks are cut.

    Attributes:
        users: Rows in a block.
        items: Shared items. The whole catalogue if it has no more than this.
        positives: The most positives a row lists apart; 0 puts them among
            the shared items, which needs the whole catalogue.
        predict: What the positives are: `all` of a history, a random `hidden` part of
            it, or the `next` items after a random cut.
        hidden_share: The size of the hidden part; it has at least one item.
        history_dropout: The share of the earlier items that `next` hides as well.
        horizon: How many items count as next.
        repeat_power: A user with n items fills n ** repeat_power rows an epoch.
        weight_power: A user with n items weighs n ** weight_power in the loss.
        entries: The values of `history`: `binary`, `rating` or `count`.
    """

    users: int = 512
    items: int = SAMPLED_ITEMS
    positives: int = 32
    predict: str = "all"
    hidden_share: float = 0.5
    history_dropout: float = 0.3
    horizon: int = 5
    repeat_power: float = 0.0
    weight_power: float = 0.5
    entries: str = "binary"

    def repeats(self, lengths: np.ndarray) -> np.ndarray:
        """The rows that each user fills in an epoch. A row reads the whole history, so
        without a cap one robot's cost would grow faster than its rows."""
        most = np.maximum(_ENTRIES_OF_A_USER // np.maximum(lengths, 1), 1)
        wanted = np.round(lengths**self.repeat_power).astype(int)
        return np.minimum(wanted, most) * (lengths > 0)


class ItemSampler:
    """Draws shared items in proportion to a power of their popularity."""

    def __init__(
        self, counts: np.ndarray, size: int, untouched: bool, power: float = 0.5
    ) -> None:
        chances = (counts + 1.0) ** power * (untouched | (counts > 0))
        self.whole = not chances[size:].any()
        self.size = min(size, len(counts))
        self._usable = on_host((chances[:size] > 0).astype(np.float32))
        self._bounds = on_host(np.cumsum(chances) / chances.sum())
        self._expected = on_host((self.size * chances / chances.sum()).astype("f"))

    def draw(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Sorted items, and weights that make a sum over them unbiased: [size] each."""
        if self.whole:
            return tf.range(self.size), self._usable
        jitter = tf.random.stateless_uniform([self.size], seed, dtype=tf.float64)
        points = (np.arange(self.size) + jitter) / self.size * (1 - 1e-9)
        items = tf.searchsorted(self._bounds, points, side="right")
        # A repeated item's weight goes to its first place, the one that gets masked.
        first = tf.searchsorted(items, items)
        draws = tf.math.unsorted_segment_sum(tf.ones(self.size), first, self.size)
        return items, draws / tf.gather(self._expected, items)


class BlockSampler(Sampler):
    def __init__(
        self, sources: Sources, shape: BlockShape, repeats: np.ndarray | None = None
    ) -> None:
        histories = sources.corpus.histories
        lengths, counts = histories.lengths, histories.column_lengths
        if repeats is None:
            repeats = shape.repeats(lengths)
        super().__init__(int(repeats.sum()), shape.users)
        self.shape = shape
        self._matrix = sources.matrix("user", shape.entries)
        self._items = ItemSampler(counts, shape.items, untouched=False)
        self._weights = None
        if sources.corpus.events.weights is not None:
            self._weights = on_host(np.minimum(histories.counts, HEAVIEST))
        self._row_users = on_host(
            np.repeat(np.arange(len(lengths), dtype="i"), repeats)
        )
        masses = np.where(repeats > 0, lengths**shape.weight_power, 0)
        # Dividing by a block's usual weight makes the loss a mean.
        row_shares = self.slots / (masses.sum() * self.size * np.maximum(repeats, 1))
        self._row_weights = on_host((masses * row_shares).astype("f"))
        # L2 on both sides shrinks singular values, so it is set by the largest one
        # that noise alone would give the weighted matrix.
        row_norm = np.sqrt(np.mean(masses[masses > 0] ** 2 / lengths[masses > 0]))
        aspect = np.count_nonzero(lengths) / np.count_nonzero(counts)
        noise = row_norm * (1 + np.sqrt(aspect))
        self._user_penalties = on_host((noise * row_shares).astype("f"))
        # Apply an item's L2 only in batches that contain it, scaled by its frequency.
        entry_weights = np.repeat(masses / np.maximum(lengths, 1), lengths)
        item_masses = np.bincount(histories.columns, entry_weights, len(counts))
        strengths = noise * ((counts + 1) / (counts[counts > 0].mean() + 1)) ** 0.3
        self._item_penalties = on_host((strengths / (item_masses + 1e-9)).astype("f"))

    def _divide(
        self, seen: Entries, lengths: tf.Tensor, seed: tf.Tensor
    ) -> tuple[Entries, Entries]:
        """The entries to predict, and those that the towers may read."""
        shape = self.shape
        if shape.predict == "all":
            return seen, seen.nothing()
        picks = tf.random.stateless_uniform([self.size], subseed(seed, 0))
        draws = tf.random.stateless_uniform(tf.shape(seen.rows), subseed(seed, 1))
        if shape.predict == "hidden":
            picked = seen.ages == tf.gather(scaled(picks, lengths), seen.rows)
            hidden = picked | (draws < shape.hidden_share)
            return seen.where(hidden), seen.where(~hidden)
        ages = seen.ages - 1 - tf.gather(scaled(picks, lengths - 1), seen.rows)
        history = seen._replace(ages=ages).where(
            (ages >= 0) & (draws >= shape.history_dropout)
        )
        return seen.where((ages < 0) & (ages >= -shape.horizon)), history

    def _thinned(self, targets: Entries, seed: tf.Tensor) -> tuple[Entries, tf.Tensor]:
        """At most `positives` entries a row, their ages numbering them from 0, and the
        ages that they had."""
        ages = targets.ages
        counts = targets.lengths(self.size)
        offsets = scaled(tf.random.stateless_uniform([self.size], seed), counts)
        targets = targets.renumbered(self.size)
        places = targets.ages + tf.gather(offsets, targets.rows)
        places %= tf.gather(counts, targets.rows)
        kept = places < self.shape.positives
        return targets._replace(ages=places).where(kept), tf.boolean_mask(ages, kept)

    def _cells(
        self, rows: tf.Tensor, columns: tf.Tensor, values: Any, width: int
    ) -> Any:
        """A [B, width] grid of zeros with the values at the cells, which differ."""
        cells = tf.raw_ops.SparseToDense(
            sparse_indices=rows * width + columns,
            output_shape=[self.size * width],
            sparse_values=values,
            default_value=tf.zeros([], values.dtype),
            validate_indices=False,
        )
        return tf.reshape(cells, [self.size, width])

    def batch(self, slots: tf.Tensor, live: tf.Tensor, seed: tf.Tensor) -> Block:
        users = tf.gather(self._row_users, slots)
        _, lengths = self._matrix.bounds(users)
        seen = self._matrix.entries(users)
        targets, history = self._divide(seen, lengths, seed)
        items, column_weights = self._items.draw(subseed(seed, 2))
        shared, width = self._items.size, self.shape.positives
        if not self._items.whole:
            places, found = position_in(items, seen.columns)
            seen = seen._replace(columns=places).where(found)

        def marked(entries: Entries, columns: tf.Tensor, role: int, width: int) -> Any:
            marks = tf.fill(tf.shape(columns), np.int8(role))
            return self._cells(entries.rows, columns, marks, width)

        positives = tf.zeros([self.size, 0], tf.int32)
        ages = targets.ages
        if width:
            targets, ages = self._thinned(targets, subseed(seed, 3))
            places, found = position_in(items, targets.columns)
            extra, extra_places = tf.unique(tf.where(found, items[0], targets.columns))
            places = tf.where(found, places, shared + extra_places)
            items = tf.concat([items, extra], 0)
            positives = self._cells(targets.rows, targets.ages, places, width)
            positive_roles = IGNORED + marked(
                targets, targets.ages, POSITIVE - IGNORED, width
            )
            roles = tf.concat(
                [marked(seen, seen.columns, IGNORED, shared), positive_roles], 1
            )
        else:
            places = targets.columns
            roles = marked(targets, places, POSITIVE, shared)
            if targets is not seen:
                roles = marked(seen, seen.columns, IGNORED, shared) - roles

        strengths = tf.zeros([self.size, 0])
        if self._weights is not None:
            ends = tf.gather(self._matrix.starts, tf.gather(users, targets.rows) + 1)
            weights = tf.gather(self._weights, ends - 1 - ages)
            columns = shared + targets.ages if width else places
            strengths = self._cells(targets.rows, columns, weights, shared + width)
        alive = tf.cast(live, tf.float32)
        row_weights = tf.gather(self._row_weights, users) * alive
        each = row_weights / tf.cast(targets.lengths(self.size), tf.float32)
        occurrences = tf.math.unsorted_segment_sum(
            tf.gather(each, targets.rows), places, tf.size(items)
        )
        read = row_weights / tf.cast(
            tf.maximum(history.lengths(self.size), 1), tf.float32
        )
        return Block(
            users,
            items,
            positives,
            roles,
            strengths,
            row_weights,
            column_weights,
            lengths,
            tf.gather(self._user_penalties, users) * alive,
            tf.gather(self._item_penalties, items) * occurrences,
            history,
            tf.gather(self._item_penalties, history.columns)
            * tf.gather(read, history.rows),
            Pairs(tf.gather(users, targets.rows), targets.columns),
        )


def blocks(
    data: Interactions,
    users: int = 256,
    items: int | None = None,
    *,
    predict: str = "hidden",
    seed: int = 0,
) -> tf.data.Dataset:
    """An epoch of `Block`s with raw ids as strings, for `model.fit`.

    Args:
        data: The training rows.
        users: Users in a block.
        items: Items that a block shares. None takes the whole catalogue up to 4,096
            items and samples 2,048 from a larger one.
        predict: `hidden`, `next` or `all`; see `BlockShape`. `all` leaves nothing for
            a history tower to read, so it suits id towers only.

    Example:
        >>> model.fit(tfrecs.pipelines.blocks(train), epochs=5)
    """
    corpus = Corpus.of(data)
    catalogue = len(corpus.item_ids)
    if items is None:
        items = catalogue if catalogue <= WHOLE_CATALOGUE_LIMIT else SAMPLED_ITEMS
    checks.one_of("predict", predict, ("all", "hidden", "next"))
    shape = BlockShape(
        users=min(checks.positive_int("users", users), len(corpus.user_ids)),
        items=checks.positive_int("items", items),
        predict=predict,
    )
    user_texts = on_host(corpus.user_ids.encoded())
    item_texts = on_host(corpus.item_ids.encoded())
    return BlockSampler(Sources(corpus), shape).epochs(
        seed,
        lambda block: block.translated(
            lambda rows: tf.gather(user_texts, rows),
            lambda rows: tf.gather(item_texts, rows),
        ),
    )
