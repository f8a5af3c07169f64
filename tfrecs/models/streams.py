"""Training on pairs and blocks that the user supplies, in Keras's own loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrecs.data.graph import Side
from tfrecs.layers.branch import entry_kind
from tfrecs.models import newcomers
from tfrecs.models.fitting import Options, require_data, undone_on_failure
from tfrecs.models.inputs import as_inputs
from tfrecs.pipelines.block_stream import Block
from tfrecs.pipelines.sampler import traced_as_is
from tfrecs.training.objectives import BlockObjective
from tfrecs.training.recipe import TrainingDiverged
from tfrecs.training.steps import learn, scope_of


class _AfterEachEpoch(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not np.isfinite(logs["loss"]):
            raise TrainingDiverged
        self.model.trained = True


def fit(
    model: Any,
    x: Any,
    y: Any,
    options: Options,
    validation: Any,
    keras_options: dict[str, Any],
) -> keras.callbacks.History:
    require_data(model)
    if options.checkpoint is not None:
        raise ValueError(
            "checkpoint= is for fit(Interactions). For a stream, pass "
            "keras.callbacks.BackupAndRestore."
        )
    is_stream = isinstance(x, tf.data.Dataset | keras.utils.PyDataset) or hasattr(
        x, "__next__"
    )
    if y is None and not is_stream:
        raise TypeError(
            f"fit takes Interactions, a tf.data stream, or ids with labels, not a "
            f"bare {type(x).__name__}. Wrap a DataFrame in tfrecs.Interactions."
        )
    if model.distribute_strategy.cluster_resolver is not None:
        raise ValueError(
            "Keras cannot fit a stream on several workers. Pass the Interactions."
        )
    if not model.branches:  # Popularity has counted already.
        return keras.callbacks.History()
    if isinstance(x, tf.data.Dataset) and isinstance(x.element_spec, Block):
        # Keras would take the block's fields for x, y and weights.
        x = x.map(traced_as_is(lambda block: ({"block": block},)))
    if isinstance(validation, tuple):
        validation = (as_inputs(validation[0]), *validation[1:])
    if not model.optimizer.built:  # A step that creates variables is traced twice.
        with scope_of(model.distribute_strategy):
            model.optimizer.build(model.trainable_variables)
    with undone_on_failure(model, keep_finished_epochs=True):
        history = keras.Model.fit(
            model,
            as_inputs(x),
            y if y is None or tf.is_tensor(y) else np.asarray(y, np.float32),
            epochs=options.epochs or 1,
            verbose=options.verbose,
            callbacks=[_AfterEachEpoch(), *options.callbacks],
            validation_data=validation,
            **{"shuffle": not isinstance(x, tf.data.Dataset), **keras_options},
        )
        newcomers.settle(model.branches, model.head, model.recipe)
    return history


def block_step(model: Any, block: Block) -> dict[str, tf.Tensor]:
    """The trainer's step, on a block with raw ids."""

    def rows(side: Side) -> Callable[[tf.Tensor], tf.Tensor]:
        def look_up(ids: tf.Tensor) -> tf.Tensor:
            found = model.get_layer("lookup").rows(side, ids)
            message = f"A block has a {side} that the model was not built with."
            tf.debugging.assert_non_negative(found, message)
            return found

        return look_up

    block = block.translated(rows("user"), rows("item"))
    # The stream cannot know which entries the model's towers read.
    history, owners = block.history, tf.gather(block.users, block.history.rows)
    values = model.sources.values_at(
        owners, history.columns, entry_kind(model.branches)
    )
    block = block._replace(history=history._replace(values=values))
    branches = dict(enumerate(model.branches))
    objective = BlockObjective(branches, model.head, list(branches), model.recipe)
    seed = tf.stack([tf.cast(model.optimizer.iterations, tf.int64), model.seed])
    loss = learn(
        objective,
        model.optimizer,
        block,
        objective.read(model.sources, block, seed),
        seed,
    )
    (tracker,) = (metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(loss)
    return {"loss": tracker.result()}
