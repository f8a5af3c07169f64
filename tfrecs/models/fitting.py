"""`fit` and `update`: chooses the corpus and the phases, and hands them to the trainer."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from tfrecs import checks
from tfrecs.data.attributes import Attributes
from tfrecs.data.corpus import Corpus
from tfrecs.data.encoding import unit_rows
from tfrecs.data.feeds import match_feed
from tfrecs.data.graph import SIDES, Side
from tfrecs.data.histories import Histories
from tfrecs.data.id_checks import describe_unmatched_table
from tfrecs.data.interactions import Interactions, require_interactions
from tfrecs.data.items import ItemTable
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.layers.graph import judged_graphs
from tfrecs.models import newcomers
from tfrecs.models.outcome import describe
from tfrecs.pipelines.sparse import Sources
from tfrecs.training import phases
from tfrecs.training.checkpoint import Checkpoint
from tfrecs.training.evidence import Evidence
from tfrecs.training.listeners import Listeners
from tfrecs.training.recipe import Recipe, TrainingDiverged
from tfrecs.training.steps import Job, is_chief
from tfrecs.training.trainer import SEARCH_LIMIT, Trainer
from tfrecs.training.validation import (
    FEWEST_ROWS,
    Validation,
    cut_last_baskets,
    cut_validation,
)


@dataclass
class Options:
    """The arguments that `fit` and `update` share."""

    epochs: int | None
    verbose: Any
    callbacks: list[keras.callbacks.Callback]
    checkpoint: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            checks.positive_int("epochs", self.epochs)
        self.verbose = 1 if self.verbose == "auto" else self.verbose


def require_data(model: Any) -> None:
    if not len(model.corpus.events):
        raise ValueError(
            "This model came from a config alone, so it has no "
            "data. Copy a model with save and tfrecs.load, or construct a new one."
        )


@contextmanager
def undone_on_failure(model: Any, keep_finished_epochs: bool) -> Iterator[None]:
    """Puts the model back as it was if the block fails. An interruption may keep the
    epochs that were finished, as Keras does."""
    corpus, trained, outcome = model.corpus, model.trained, dict(model.outcome)
    values = [variable.numpy() for variable in model.variables]
    settings = [variable.numpy() for variable in model.optimizer.variables]
    try:
        yield
    except BaseException as error:
        if (
            model.trained
            and keep_finished_epochs
            and not isinstance(error, TrainingDiverged)
        ):
            raise
        if model.corpus is not corpus:
            model._take_corpus(corpus, keep_weights=False)
        for variable, value in zip(model.variables, values, strict=True):
            variable.assign(value)
        # Slots that the optimiser made in the meantime start from zero again.
        for at, variable in enumerate(model.optimizer.variables):
            variable.assign(
                settings[at] if at < len(settings) else np.zeros(variable.shape)
            )
        model.trained, model.outcome = trained, outcome
        raise


def fit(
    model: Any, train: Interactions, validation: Interactions | None, options: Options
) -> Any:
    if model.corpus.facts is not None:
        require_data(model)
    corpus = model.corpus.replaced(train)
    held = (
        None if validation is None else _held_pairs(validation, corpus, model.repeats)
    )
    with undone_on_failure(model, keep_finished_epochs=_folder(options) is None):
        if not corpus.equals(model.corpus):
            _replace_corpus(model, corpus)
        recipe, rest = _recipe(model), model.sources
        plan = phases.fixed(recipe, options.epochs, model.trained, model.outcome)
        # Rows that a model has learnt cannot validate it.
        if recipe.validated and not (options.epochs or model.trained):
            kept, cut = (
                (model.corpus, held)
                if held
                else (cut_last_baskets if recipe.in_visits else cut_validation)(
                    model.corpus, model.seed
                )
            )
            if len(Validation.usable_rows(kept, cut, model.head)[0]) >= FEWEST_ROWS:
                plan, rest, held = phases.validated(recipe), Sources(kept), cut
                _judge_tables(model, kept, cut)
        return _run(
            model, recipe, plan, options, None if held is None else (rest, held)
        )


def _judge_tables(model: Any, kept: Corpus, held: Histories) -> None:
    """Switches each table, and the graph, on or off."""
    if not (kept.tables or judged_graphs(model.branches)):
        return
    evidence = Evidence(kept, held, model.seed, model.recipe.monitor == "auc")
    model.train_function = model.test_function = model.predict_function = None
    for graph in judged_graphs(model.branches):
        gains = evidence.favours("item", unit_rows(kept.graph.fact_features()), least=0)
        graph.switch.assign(float(gains is not False))
    for side in SIDES:
        if towers := newcomers.feature_towers(model.branches, side):
            gains = evidence.favours(side, model.corpus.features(side))
            for tower in towers if gains is not None else ():
                tower.switch(side, bool(gains))


def _read_later_table(corpus: Corpus, side: Side, source: Any) -> ItemTable | None:
    """Read a table for a trained model, and check that it uses the model's ids."""
    if source is None:
        return None
    table = corpus.read_table(side, source)
    message = describe_unmatched_table(corpus.ids(side), table, allow_arrivals=True)
    if message is not None and side in corpus.tables:
        raise ValueError(message)
    return table


def set_items(model: Any, source: Any) -> None:
    require_data(model)
    apply_item_table(model, _read_later_table(model.corpus, "item", source))


def apply_item_table(model: Any, table: ItemTable | Attributes | None) -> None:
    """Give the model a table that has been checked, with no training."""
    corpus = model.corpus.described("item", table, learn=False)
    added = len(corpus.item_ids) - len(model.corpus.item_ids)
    if added and model.branches and "item" not in model.head.described:
        warnings.warn(
            f"The model was built without items=, so it cannot score the table's {added:,} "
            "new item(s). Its titles and values are kept.",
            stacklevel=3,
        )
    with undone_on_failure(model, keep_finished_epochs=False):
        model._take_corpus(corpus, keep_weights=model.trained)
        if not model.branches:
            model.head.set_bias(corpus.popularity)
        elif model.trained:
            newcomers.place_items(model.branches, model.head, model.recipe)


def update(
    model: Any,
    rows: Interactions,
    tables: Mapping[Side, Any],
    knowledge: KnowledgeGraph | None,
    options: Options,
) -> None:
    require_interactions(rows)
    require_data(model)
    if not model.trained:
        raise ValueError("The model is untrained. Call model.fit(train) first.")
    feed = match_feed(model.corpus, rows, reorders=True)
    if feed.conflict is not None:
        raise ValueError(
            f"new_rows cannot be matched with the model's. {feed.conflict}"
        )
    corpus = feed.corpus.append_events(feed.events)
    tables = {
        side: _read_later_table(corpus, side, source) for side, source in tables.items()
    }
    continue_training(model, corpus, options, tables, knowledge)


def continue_training(
    model: Any,
    corpus: Corpus,
    options: Options,
    tables: Mapping[Side, ItemTable | None] | None = None,
    knowledge: KnowledgeGraph | None = None,
) -> None:
    """Train briefly on `corpus`, which extends the model's with its indices kept."""
    tables = tables or {}
    before = model.corpus.lengths("item")
    if knowledge is not None:
        if corpus.facts is None:
            raise ValueError(
                "The model has no graph. Leave out knowledge=, or use KNI."
            )
        corpus = corpus.knowing(knowledge)
    if tables.get("user") is not None and "user" not in model.head.described:
        raise ValueError("The model was built without users=. Build a new one with it.")
    for side, table in tables.items():
        corpus = corpus.described(side, table, learn=side in model.head.described)
    first = np.setdiff1d(np.flatnonzero(corpus.lengths("item")), np.flatnonzero(before))
    # The users with new rows are visited twice as often, unless they are most.
    user_count = len(corpus.user_ids)
    previous_counts = np.bincount(model.corpus.events.users, minlength=user_count)
    is_active = np.bincount(corpus.events.users, minlength=user_count) > previous_counts
    emphasis = np.ones(user_count, int)
    if 2 * is_active.sum() <= user_count:
        emphasis[is_active] = 2
    with undone_on_failure(model, keep_finished_epochs=False):
        model._take_corpus(corpus, keep_weights=True)
        model.head.count(corpus.histories, first)
        for tower in newcomers.feature_towers(model.branches, "item"):
            tower.hand_over(first)
        recipe = _recipe(model)
        _run(
            model,
            recipe,
            phases.updating(recipe, options.epochs, model.outcome),
            options,
            None,
            emphasis,
        )


def _held_pairs(validation: Interactions, corpus: Corpus, repeats: bool) -> Histories:
    held = validation._histories_in(corpus.user_ids, corpus.item_ids)
    held = held if repeats else held.without(corpus.seen)
    if not corpus.histories.column_lengths[held.columns].any():
        raise ValueError(
            "validation_data has no new pair of a known user and a known item. Split it "
            "from the same table as the training rows."
        )
    return held


def _replace_corpus(model: Any, corpus: Corpus) -> None:
    """With other ids the model starts afresh, so that nothing of the old rows is left."""
    same_ids = corpus.same_ids(model.corpus)
    if not same_ids and model.branches and model.recipe.stages[0].name == "fused":
        raise ValueError(
            "This model was fused from two that were trained on other users or items. "
            "Add rows with update, or train both on these rows and fuse them again."
        )
    model._take_corpus(corpus, keep_weights=same_ids and model.trained)


def _own_loss(model: Any) -> Any:
    log_loss = isinstance(model.loss, keras.losses.BinaryCrossentropy)
    return (
        None
        if log_loss or model.loss == "binary_crossentropy"
        else keras.losses.get(model.loss)
    )


def _recipe(model: Any) -> Recipe:
    """The model's recipe or, with a compiled loss, all its branches pair by pair."""
    recipe = model.recipe
    if not model.branches or _own_loss(model) is None:
        return recipe
    stage = replace(
        recipe.stages[-1], blocks=None, trains=tuple(range(len(model.branches)))
    )
    return Recipe(
        (stage,),
        l2=0,
        negatives=recipe.negatives,
        recency=recipe.recency,
        validated=False,
    )


def _folder(options: Options) -> Any:
    backups = (
        c for c in options.callbacks if isinstance(c, keras.callbacks.BackupAndRestore)
    )
    return options.checkpoint or next((backup.backup_dir for backup in backups), None)


def _checkpoint(
    model: Any, options: Options, held: Histories | None
) -> Checkpoint | None:
    if (folder := _folder(options)) is None:
        return None
    compiled = keras.saving.serialize_keras_object([model.optimizer, model.loss])
    digest = hashlib.sha256(model._cache.row_sums())
    digest.update(b"" if held is None else held.keys().data)
    job = [
        model.corpus.fingerprint,
        options.epochs,
        model.get_config(),
        digest.hexdigest(),
    ]
    text = json.dumps(_unnamed([*job, compiled]), default=str)
    return Checkpoint(folder, text, is_chief(model.distribute_strategy))


def _unnamed(config: Any) -> Any:
    """Keras numbers the names that it gives, so they differ from run to run."""
    if isinstance(config, dict):
        return {
            k: _unnamed(v)
            for k, v in config.items()
            if k not in ("name", "shared_object_id")
        }
    return list(map(_unnamed, config)) if isinstance(config, list | tuple) else config


def _run(
    model: Any,
    recipe: Recipe,
    plan: Sequence[phases.Phase],
    options: Options,
    validation: tuple[Sources, Histories] | None,
    emphasis: np.ndarray | None = None,
) -> keras.callbacks.History:
    if not model.branches:  # Popularity only counts.
        model.head.set_bias(model.corpus.popularity)
        model.history = keras.callbacks.History()
        model.history.on_train_begin()
        return model.history
    job = Job(
        model.branches,
        model.head,
        model.sources,
        recipe,
        model.seed,
        model.variables,
        model.trainable_weights,
        model.distribute_strategy,
        model.trained,
        model.optimizer if model._own_optimizer else None,
        _own_loss(model),
    )
    checkpoint = _checkpoint(model, options, validation and validation[1])
    callbacks = [
        c
        for c in options.callbacks
        if not isinstance(c, keras.callbacks.BackupAndRestore)
    ]
    most = (
        3 * SEARCH_LIMIT * sum(stage.epochs * stage.slices for stage in recipe.stages)
    )
    listeners = Listeners(model, callbacks, options.verbose, options.epochs, most)
    trainer = Trainer(job, listeners, validation, checkpoint, emphasis)
    shares = model.head.shares.numpy() * job.trained
    listeners.on_train_begin()
    try:
        trainer.run(plan, model.recency if job.trained else bool(recipe.recency))
    except TrainingDiverged:
        if checkpoint:
            checkpoint.remove()
        raise
    if job.trained and (recipe.monitor == "auc" or not model.head.shares.numpy().all()):
        model.head.shares.assign(shares)  # A short run has no say in what counts.
    model.trained, progress = True, trainer.progress
    model.outcome = progress.kept or dict(model.outcome)
    newcomers.settle(model.branches, model.head, model.recipe)
    history = listeners.finish(progress.names, progress.logs)
    if checkpoint:
        checkpoint.remove()
    if options.verbose:
        print(describe(model))
    return history
