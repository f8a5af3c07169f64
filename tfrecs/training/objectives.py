"""The loss of a batch of pairs or of a block, and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrecs.data.graph import SIDES
from tfrecs.layers.base import compiled_if, spread_out
from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.layers.sparse_product import chosen_products
from tfrecs.layers.towers import TowerInput
from tfrecs.pipelines.block_stream import IGNORED, NEGATIVE, Block
from tfrecs.pipelines.pair_stream import PairBatch
from tfrecs.pipelines.sampler import subseed
from tfrecs.pipelines.sparse import Pairs, Sources
from tfrecs.training.losses import LOSSES
from tfrecs.training.recipe import Recipe, Stage

# Compiling takes about half a second, which a smaller block would not win back.
_CELLS_WORTH_COMPILING = {"bilinear": 150_000, "pairwise": 30_000}
# The loss's value costs more than its gradient and is only logged, so in a large block
# the first rows, a random sample, stand for the rest.
_CELLS_REPORTED = 1 << 18


class Objective:
    """Trains the branches numbered `trains`, on top of the others.

    `read` runs in the input pipeline, and `gradients` in the step.
    """

    def __init__(
        self, branches: dict[int, Branch], head: Head, trains: Sequence[int]
    ) -> None:
        self._branches, self._head, self._trains = branches, head, trains
        self.weights = [w for at in trains for w in branches[at].weights if w.trainable]
        # A branch that joins a frozen model leaves the biases alone.
        self.weights += head.learnt_biases() if len(trains) == len(branches) else []

    def read(self, sources: Sources, batch: Any, seed: tf.Tensor) -> dict[int, Any]:
        """The sparse look-ups of each tower. No weight is involved."""
        raise NotImplementedError

    def gradients(
        self, batch: Any, features: dict[int, Any], seed: tf.Tensor
    ) -> tuple[tf.Tensor, list[Any]]:
        """The batch's loss without L2, and the gradient with it for each of `weights`."""
        raise NotImplementedError

    def _read(self, users: TowerInput, items: TowerInput) -> dict[int, Any]:
        return {
            at: (branch.user.read(users), branch.item.read(items))
            for at, branch in self._branches.items()
        }

    def _encoded(
        self, at: int, features: dict[int, Any], seed: tf.Tensor
    ) -> list[tf.Tensor]:
        """A branch's user vectors and item vectors."""
        return [
            self._branches[at].tower(side).encode(own, subseed(seed, 2 * at + number))
            for number, (side, own) in enumerate(zip(SIDES, features[at], strict=True))
        ]

    def _penalties(self) -> list[tf.Tensor]:
        """What the regularisers of stock layers add to the loss."""
        return [
            weight.regularizer(weight) for weight in self.weights if weight.regularizer
        ]


class PairObjective(Objective):
    """The mean log loss of labelled pairs, as in the papers, or the user's own loss."""

    def __init__(
        self,
        branches: dict[int, Branch],
        head: Head,
        stage: Stage,
        loss: Callable[..., tf.Tensor] | None,
    ) -> None:
        super().__init__(branches, head, stage.trains)
        self._loss, self._weight_l2 = loss, stage.weight_l2

    def read(
        self, sources: Sources, batch: PairBatch, seed: tf.Tensor
    ) -> dict[int, Any]:
        hidden = Pairs(batch.users, batch.items)
        return self._read(
            TowerInput(sources, "user", batch.users, hidden, seed=seed),
            TowerInput(sources, "item", batch.items, hidden, seed=subseed(seed, 7)),
        )

    def gradients(
        self, batch: PairBatch, features: dict[int, Any], seed: tf.Tensor
    ) -> tuple[tf.Tensor, list[Any]]:
        with tf.GradientTape() as tape:
            logits = [
                branch.interaction.call(*self._encoded(at, features, seed))
                for at, branch in self._branches.items()
            ]
            scorer = self._head.scorer(self._branches)
            total = scorer.total(self._head.bias(batch.items), logits)
            if self._loss is None:
                losses = tf.nn.softplus(total * (1 - 2 * batch.labels))
            else:
                losses = self._loss(batch.labels[:, None], tf.sigmoid(total)[:, None])
            loss = tf.reduce_mean(losses)
            penalised = sum(self._penalties(), loss)
        gradients = tape.gradient(
            penalised,
            [weight.value for weight in self.weights],
            unconnected_gradients="zero",
        )
        return loss, list(map(self._with_l2, self.weights, gradients))

    def _with_l2(self, weight: keras.Variable, gradient: Any) -> Any:
        if not self._weight_l2 or any(weight is bias for bias in self._head.weights):
            return gradient
        penalty = self._weight_l2 * weight.value
        if isinstance(gradient, tf.IndexedSlices):  # Saves two copies of the table.
            rows = gradient.indices[:, None]
            return tf.tensor_scatter_nd_add(penalty, rows, gradient.values)
        return penalty + gradient


class BlockObjective(Objective):
    """The recipe's loss on a block of users against shared items and their positives.

    Towers run on tensors whose length varies. Everything after them has the block's
    fixed shape, so XLA compiles that part, with its gradient, once.
    """

    def __init__(
        self,
        branches: dict[int, Branch],
        head: Head,
        trains: Sequence[int],
        recipe: Recipe,
    ) -> None:
        super().__init__(branches, head, trains)
        self._recipe = recipe

    def read(self, sources: Sources, block: Block, seed: tf.Tensor) -> dict[int, Any]:
        penalties = self._recipe.table_l2 * block.history_penalties
        users = TowerInput(
            sources, "user", block.users, block.targets, block.history, seed, penalties
        )
        items = TowerInput(
            sources, "item", block.items, block.targets, seed=subseed(seed, 7)
        )
        return self._read(users, items)

    def _parts(
        self, block: Block, features: dict[int, Any], seed: tf.Tensor
    ) -> dict[str, tuple[tf.Tensor, ...]]:
        """What the logits are made of, in the block's fixed shape.

        For each branch that is the users' parts, the shared items' parts, and the
        positives' parts or, if it is bilinear, their logits.
        """
        shared, has_positives = (
            block.column_weights.shape[0],
            bool(block.positives.shape[1]),
        )

        def shared_rows(values: tf.Tensor) -> tf.Tensor:
            first = tf.split(values, [shared, -1])[0] if has_positives else values
            return tf.ensure_shape(first, [shared, *values.shape[1:]])

        bias = self._head.bias(block.items)
        parts: dict[str, tuple[tf.Tensor, ...]] = {"bias": (shared_rows(bias),)}
        if has_positives:
            parts["bias"] += (spread_out(bias, block.positives),)
        for at, branch in self._branches.items():
            interaction, l2 = branch.interaction, self._recipe.l2
            users, items = self._encoded(at, features, seed)
            users = tf.ensure_shape(users, block.users.shape + users.shape[1:])
            users = interaction.user_part(
                branch.user.penalised(users, l2 * block.user_penalties)
            )
            items = interaction.item_part(
                branch.item.penalised(items, l2 * block.item_penalties)
            )
            parts[str(at)] = (users, shared_rows(items))
            if has_positives and interaction.bilinear:
                parts[str(at)] += (chosen_products(users, items, block.positives),)
            elif has_positives:
                parts[str(at)] += (spread_out(items, block.positives),)
        return parts

    def _roles(self, block: Block, features: dict[int, Any]) -> tf.Tensor:
        """Items with nothing to read take no part: emptiness must not be a signal."""
        roles, shared = block.roles, tf.size(block.column_weights)
        for at, branch in self._branches.items():
            blank = branch.item.blank(features[at][1])
            if blank is not None:
                columns = tf.broadcast_to(
                    blank[:shared], [tf.size(block.users), shared]
                )
                cells = tf.concat([columns, tf.gather(blank, block.positives)], 1)
                roles = tf.where(cells, tf.cast(IGNORED, roles.dtype), roles)
        return tf.ensure_shape(roles, block.roles.shape)

    def _logits(self, parts: dict[str, Any]) -> tf.Tensor:
        scorer, (shared_bias, *positive_bias) = (
            self._head.scorer(self._branches),
            parts["bias"],
        )
        users, shared, *positives = zip(
            *(parts[str(at)] for at in self._branches), strict=True
        )
        logits = scorer.grid(users, shared, shared_bias)
        if not positives:
            return logits
        terms = [
            own if each.bilinear else each.score(mine[:, None], own)
            for each, mine, own in zip(
                scorer.interactions, users, *positives, strict=True
            )
        ]
        return tf.concat([logits, scorer.total(positive_bias[0], terms)], 1)

    def _fit_term(
        self,
        parts: dict[str, Any],
        roles: tf.Tensor,
        strengths: tf.Tensor,
        row_weights: tf.Tensor,
        column_weights: tf.Tensor,
        lengths: tf.Tensor,
        catalogue: tf.Tensor,
    ) -> tuple[tf.Tensor, Any]:
        """The loss, with its gradients for the parts and the interactions' weights."""
        positives = roles.shape[1] - column_weights.shape[0]
        seen = tf.cast(lengths, tf.float32)
        unseen = tf.maximum(catalogue - seen, 1)
        # No negative weighs more than a positive.
        ratio = tf.minimum(float(self._recipe.negatives), unseen / seen)
        weights = tf.pad(column_weights, [[0, positives]]) / unseen[:, None]
        weights = tf.where(roles == NEGATIVE, weights, 0.0)

        def loss_of(logits: tf.Tensor, rows: slice) -> tf.Tensor:
            given = [strengths[rows]] if strengths.shape[1] else []
            return LOSSES[self._recipe.loss](
                logits, roles[rows], weights[rows], ratio[rows], positives, *given
            )

        with tf.GradientTape() as tape:
            tape.watch(parts)
            logits = self._logits(parts)
            rows = loss_of(logits, slice(None))
            loss = tf.reduce_sum(rows * row_weights)
        inputs = [*tf.nest.flatten(parts), *(w.value for w in self._scoring_weights())]
        gradients = tape.gradient(loss, inputs, unconnected_gradients="zero")
        if (n := _CELLS_REPORTED // roles.shape[1] + 1) < roles.shape[0]:
            rows = loss_of(logits[:n], slice(n))
            loss = tf.reduce_sum(row_weights) * tf.math.divide_no_nan(
                tf.reduce_sum(rows * row_weights[:n]), tf.reduce_sum(row_weights[:n])
            )
        used = self._learning_inputs(parts) + [True] * len(self._scoring_weights())
        return loss, [
            tf.convert_to_tensor(g) for g, u in zip(gradients, used, strict=True) if u
        ]

    def _scoring_weights(self) -> list[keras.Variable]:
        interactions = (self._branches[at].interaction for at in self._trains)
        return [
            w
            for each in interactions
            if not each.bilinear
            for w in each.trainable_weights
        ]

    def _learning_inputs(self, parts: dict[str, Any]) -> list[bool]:
        learns = {"bias", *map(str, self._trains)}
        marks = {name: [name in learns] * len(part) for name, part in parts.items()}
        return list(tf.nest.flatten(marks))

    def gradients(
        self, block: Block, features: dict[int, Any], seed: tf.Tensor
    ) -> tuple[tf.Tensor, list[Any]]:
        variables = [weight.value for weight in self.weights]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            parts = self._parts(block, features, seed)
            scoring = [tf.identity(weight.value) for weight in self._scoring_weights()]
            penalties = self._penalties()
        bilinear = self._head.scorer(self._branches).bilinear
        least = _CELLS_WORTH_COMPILING["bilinear" if bilinear else "pairwise"]
        fit_term = compiled_if(
            block.roles.shape.num_elements() >= least, self._fit_term
        )
        loss, upstream = fit_term(
            parts,
            self._roles(block, features),
            block.strengths,
            block.row_weights,
            block.column_weights,
            block.lengths,
            tf.constant(float(self._head.sources.corpus.histories.used_shape[1])),
        )
        learning = zip(
            tf.nest.flatten(parts), self._learning_inputs(parts), strict=True
        )
        outputs = [part for part, learns in learning if learns] + scoring + penalties
        upstream += [tf.ones_like(penalty) for penalty in penalties]
        gradients = tape.gradient(
            outputs, variables, upstream, unconnected_gradients="zero"
        )
        return loss, list(gradients)
