"""A stage's training step, on one device or under a `tf.distribute` strategy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrecs.layers.base import ID_STEP_SCALE
from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.layers.matching import BoughtTogether, Repeats
from tfrecs.pipelines.block_stream import BlockSampler, BlockShape
from tfrecs.pipelines.pair_stream import PairSampler
from tfrecs.pipelines.sampler import Sampler, traced_as_is
from tfrecs.pipelines.sparse import Sources
from tfrecs.pipelines.visit_stream import VisitSampler, VisitShape
from tfrecs.training.objectives import BlockObjective, Objective, PairObjective
from tfrecs.training.optimizer import FusedAdam, RowAdam
from tfrecs.training.recipe import Recipe, Stage
from tfrecs.training.visit_objective import VisitObjective, reads_windows

_PAIR_STEPS_IN_A_CALL = 128  # A step is too short to be worth a call from Python.
_OPTIMIZERS = {"row_adam": RowAdam, "adam": FusedAdam}


@dataclass(frozen=True)
class Job:
    """All that training needs of a model.

    Attributes:
        variables: The weights and the random state, which snapshots hold.
        trained: Whether the weights have learnt before.
        optimizer: The user's own, which then replaces each stage's.
        pair_loss: The user's own loss of labels and scores, for training on pairs.
    """

    branches: Sequence[Branch]
    head: Head
    sources: Sources
    recipe: Recipe
    seed: int
    variables: Sequence[keras.Variable]
    trainable_weights: Sequence[keras.Variable]
    strategy: tf.distribute.Strategy
    trained: bool
    optimizer: keras.optimizers.Optimizer | None = None
    pair_loss: Callable[..., tf.Tensor] | None = None


class Feed(NamedTuple):
    """An endless iterator of batches, and how many of them make an epoch."""

    batches: Any
    steps: int


def scope_of(strategy: tf.distribute.Strategy) -> AbstractContextManager[Any]:
    return (
        nullcontext() if strategy is tf.distribute.get_strategy() else strategy.scope()
    )


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one worker that writes files."""
    return bool(strategy.extended.should_checkpoint)


def wait_for_all(strategy: tf.distribute.Strategy) -> None:
    """Returns once every worker has called it."""
    if strategy.cluster_resolver is not None:
        ones = strategy.run(traced_as_is(lambda: tf.ones([])))
        strategy.reduce("SUM", ones, axis=None).numpy()


def learn(
    objective: Objective, optimizer: Any, batch: Any, features: Any, seed: Any
) -> tf.Tensor:
    """One update from one replica's batch. Returns its loss."""
    loss, gradients = objective.gradients(batch, features, seed)
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    # Under mixed precision the optimiser divides by the scale that it expects.
    factor = optimizer.scale_loss(1 / replicas)
    if not isinstance(factor, float) or factor != 1:
        gradients = [tf.math.scalar_mul(factor, each) for each in gradients]
    optimizer.apply(gradients, objective.weights)
    return loss


class Step:
    """A stage's optimiser and its step, traced once however many streams it is fed."""

    def __init__(self, job: Job, stage: Stage, ordered: bool) -> None:
        self._job, self._replicas = job, job.strategy.num_replicas_in_sync
        self.branches, self._pairs = stage.active(job.branches), stage.pairs
        self.shape, layers = stage.blocks, (self.branches, job.head)
        self._objective: Objective
        # Replicas split a batch, so a step learns from as much as on one device.
        if self.shape is None:
            self._objective = PairObjective(*layers, stage, job.pair_loss)
        elif isinstance(self.shape, VisitShape):
            visits = math.ceil(self.shape.visits / self._replicas)
            self.shape = replace(self.shape, visits=visits)
            self._objective = VisitObjective(*layers, stage.trains)
        else:
            shape = job.recipe.shape(self.shape, job.sources.corpus.histories, ordered)
            self.shape = replace(shape, users=math.ceil(shape.users / self._replicas))
            recipe = job.recipe.for_order(ordered)
            self._objective = BlockObjective(*layers, stage.trains, recipe)
        self._anneals = job.optimizer is None and self.shape is not None
        self.state_name = "optimizer" if job.optimizer else f"{stage.name} optimizer"
        with scope_of(job.strategy):
            kind = _OPTIMIZERS.get(stage.optimizer) or type(
                keras.optimizers.get(stage.optimizer)
            )
            # Predicting what comes next does best at twice the rate.
            rate = stage.learning_rate * (
                2 if ordered and isinstance(self.shape, BlockShape) else 1
            )
            self.optimizer = job.optimizer or kind(learning_rate=rate)
            if not self.optimizer.built:
                own = (
                    job.trainable_weights if job.optimizer else self._objective.weights
                )
                self.optimizer.build(list(own))
        if self._anneals:
            settled = [w for at in stage.gentle_on for w in job.branches[at].weights]
            self.optimizer.slow_down([w for w in settled if w.trainable], 0.1)
            weights = self._objective.weights
            tables = [
                w for w in weights if getattr(w, "step_scale", 1) == ID_STEP_SCALE
            ]
            self.optimizer.slow_down(tables, stage.table_pace)
            self.optimizer.decay([w for w in tables if w.ndim > 1], stage.table_decay)
            features = [w for w in tables if getattr(w, "of_features", False)]
            self.optimizer.slow_down(features, stage.feature_pace)
            self.optimizer.decay(features, stage.table_decay / stage.feature_pace)
        self.traced: Any = None

    def _visit_sampler(self, sources: Sources, shape: VisitShape) -> Sampler:
        head, towers = self._job.head, [b.user for b in self.branches.values()]
        has_carts = self._job.sources.corpus.timeline.has_carts
        switches = [switch for tower in towers for switch in tower.cart_switches()]
        for switch in switches:
            switch.assign(float(has_carts))
        carts = has_carts and bool(switches or head.active(BoughtTogether))
        reads = (t.reads_history and not reads_windows(t, carts) for t in towers)
        histories = bool(head.active(Repeats)) or any(reads)
        return VisitSampler(
            sources, shape, repeats=head.repeats, carts=carts, histories=histories
        )

    def feed(
        self,
        sources: Sources,
        seed: int,
        epoch: int,
        emphasis: np.ndarray | None = None,
        slices: int = 1,
    ) -> Feed:
        """Batches from this epoch on, sharded among the workers."""
        corpus = sources.corpus
        if self.shape is None:
            negatives = max(round(self._job.recipe.negatives), 1)
            sampler: Sampler = PairSampler(
                corpus, negatives, self._pairs // self._replicas
            )
        elif isinstance(self.shape, VisitShape):
            sampler = self._visit_sampler(sources, self.shape)
        else:
            repeats = self.shape.repeats(corpus.histories.lengths)
            sampler = BlockSampler(
                sources, self.shape, repeats * (1 if emphasis is None else emphasis)
            )
        steps = math.ceil(sampler.steps / self._replicas / slices)

        def with_features(batch: Any, batch_seed: tf.Tensor) -> Any:
            return batch, self._objective.read(sources, batch, batch_seed), batch_seed

        def shard(context: tf.distribute.InputContext) -> tf.data.Dataset:
            first = epoch * steps * self._replicas + context.input_pipeline_id
            batches = sampler.endless(
                seed, with_features, first, context.num_input_pipelines
            )
            self._spec = batches.element_spec
            return batches

        if self._replicas == 1:
            return Feed(iter(shard(tf.distribute.InputContext())), steps)
        return Feed(
            iter(self._job.strategy.distribute_datasets_from_function(shard)), steps
        )

    def _once(self, batches: Any) -> tf.Tensor:
        @traced_as_is
        def on_replica(batch: Any) -> tf.Tensor:
            # A distributed iterator forgets the shapes that XLA needs.
            batch = tf.nest.map_structure(
                lambda value, spec: tf.ensure_shape(value, spec.shape),
                batch,
                self._spec,
            )
            return learn(self._objective, self.optimizer, *batch)

        losses = self._job.strategy.run(on_replica, (next(batches),))
        return self._job.strategy.reduce("MEAN", losses, axis=None)

    def _several(self, batches: Any, count: tf.Tensor) -> tf.Tensor:
        """The sum of the losses of `count` steps, which for blocks is one."""
        if self.shape is not None:
            return self._once(batches)
        return tf.while_loop(
            lambda at, _: at < count,
            lambda at, total: (at + 1, total + self._once(batches)),
            (0, 0.0),
            parallel_iterations=1,
        )[1]

    def epoch(
        self, feed: Feed, pace: Callable[[float], float]
    ) -> Iterator[tuple[int, float]]:
        """Trains for an epoch. Yields the number of the latest step and the mean loss.

        `pace` gives the learning rate's factor from the share of the steps done.
        """
        if self.traced is None:
            several = tf.function(self._several, autograph=False)
            self.traced = several.get_concrete_function(
                feed.batches, tf.TensorSpec([], tf.int32)
            )
        peak = float(self.optimizer.learning_rate.numpy()) if self._anneals else 0.0
        total, stride = 0.0, 1 if self.shape else _PAIR_STEPS_IN_A_CALL
        try:
            for first in range(0, feed.steps, stride):
                if self._anneals:
                    self.optimizer.learning_rate = peak * pace(first / feed.steps)
                end = min(first + stride, feed.steps)
                total += float(self.traced(feed.batches, tf.constant(end - first)))
                yield end - 1, total / end
        finally:
            if self._anneals:  # So that callbacks can set it between epochs.
                self.optimizer.learning_rate = peak
