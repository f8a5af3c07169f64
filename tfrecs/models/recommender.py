"""The Keras functional model that every recommender is."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

import tfrecs
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import SIDES
from tfrecs.data.ids import UNKNOWN
from tfrecs.data.interactions import Interactions
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.layers.base import inherit, is_on, snapshot, unbuilt
from tfrecs.layers.branch import Branch
from tfrecs.layers.head import Head
from tfrecs.layers.lookup import Lookup
from tfrecs.layers.terms import Term
from tfrecs.models import fitting, newcomers, saving, streams
from tfrecs.models.inputs import as_inputs
from tfrecs.models.recipes import Settings, default_recipe, with_shared_arguments
from tfrecs.models.sizes import require_memory
from tfrecs.pipelines.sampler import traced_as_is
from tfrecs.pipelines.sparse import Sources
from tfrecs.ranking.answers import Answers
from tfrecs.ranking.batches import BatchRanker
from tfrecs.ranking.cache import RankerCache
from tfrecs.ranking.filters import Filters
from tfrecs.training.optimizer import RowAdam
from tfrecs.training.recipe import Recipe
from tfrecs.training.steps import scope_of

Callbacks = Sequence[keras.callbacks.Callback] | None


@saving.serializable
@with_shared_arguments
class Recommender(keras.Model):
    """A compiled Keras model whose logit is the sum of its branches and a bias.

    ids → Lookup → towers → interactions → Head → sigmoid, [batch, 1].

    Args:
        train: The rows that give the model its ids and histories.
        branches: One `Branch` or several.
        terms: `layers.Repeats`, `BoughtTogether` or `Sales`, to add to the logit. Every
            basket is then a target under a softmax, as for a `SequenceTower`.
        knowledge: The graph for a `GraphTower`.
        recipe: What `fit` does. By default it is derived from the branches.
        {shared}

    Attributes:
        corpus: All that the model knows: ids, events and the graph.
        trained: Whether it has learnt, and so may be exported. Set it after assigning
            weights by hand.
        outcome: For each phase that validation judged in the last fit, the epochs that
            were kept; None if it was undone.

    Example:
        >>> branch = layers.Branch(layers.HistoryTower(64), layers.IdTower(64), layers.Dot())
        >>> model = tfrecs.Recommender(train, branch)
        >>> model.fit(train)
    """

    _own_optimizer: bool

    def __init__(
        self,
        train: Interactions,
        branches: Branch | Sequence[Branch],
        *,
        terms: Sequence[Term] = (),
        knowledge: KnowledgeGraph | None = None,
        recipe: Recipe | None = None,
        items: Any = None,
        users: Any = None,
        seed: int = 0,
        loss: str | None = None,
        l2: float | None = None,
        table_l2: float | None = None,
        negatives: float | None = None,
        learning_rate: float | None = None,
        item_bias: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        settings = Settings.among(locals())
        branches = [branches] if isinstance(branches, Branch) else list(branches)
        if knowledge is not None and not any(
            b.user.gives_neighbourhoods for b in branches
        ):
            raise ValueError("No tower reads knowledge=. Use KNI or a GraphTower.")
        corpus = Corpus.of(train, knowledge)
        self._assemble(
            corpus,
            branches,
            recipe or default_recipe(branches, corpus, terms),
            settings,
            terms,
        )

    def _assemble(
        self,
        corpus: Corpus,
        branches: Sequence[Branch],
        recipe: Recipe,
        settings: Settings,
        terms: Sequence[Term] = (),
    ) -> None:
        layers = [*terms, *(layer for branch in branches for layer in branch.layers)]
        if any(layer.built for layer in layers) or len(set(layers)) < len(layers):
            raise ValueError(
                "A layer of this branch already belongs to a model. Make new layers "
                "for each branch, or pass branch.copy()."
            )
        name, recipe = settings.name or type(self).__name__, settings.applied_to(recipe)
        tables = {"item": settings.items, "user": settings.users}
        for side in SIDES:
            corpus = corpus.described(side, tables[side])
        given = [side for side in SIDES if tables[side] is not None]
        branches = [branch.with_features(given) for branch in branches]
        require_memory(name, corpus, branches)
        lookup = Lookup("lookup")
        head = Head(
            item_bias="popularity"
            if settings.item_bias is None
            else settings.item_bias,
            ranks_untouched=not branches
            or any(b.item.scores_untouched for b in branches),
            terms=terms,
            name="head",
        )
        _bind(corpus, lookup, branches, head, recipe, settings.seed)
        inputs = {side: keras.Input((), dtype="string", name=side) for side in SIDES}
        pairs = lookup(*inputs.values())
        logits = [
            branch.interaction(
                *(branch.tower(side)(pairs, side=side) for side in SIDES)
            )
            for branch in branches
        ]
        score = keras.layers.Activation("sigmoid", dtype="float32", name="score")
        super().__init__(inputs=inputs, outputs=score(head(pairs, *logits)), name=name)
        self.branches, self.recipe, self.seed = (
            tuple(branches),
            recipe,
            int(settings.seed),
        )
        self.outcome: dict[str, int | None] = {}
        self._cache = RankerCache(branches, head)
        self.compile()

    def _take_corpus(self, corpus: Corpus, *, keep_weights: bool) -> None:
        """Resizes the tables for another corpus. To keep the weights, every id must
        have kept its row."""
        require_memory(self.name, corpus, self.branches)
        older = snapshot(self.weights) if keep_weights else None
        with scope_of(self.distribute_strategy):
            _bind(
                corpus, self._lookup, self.branches, self.head, self.recipe, self.seed
            )
            own_optimizer = self._own_optimizer
            config = keras.Model.get_compile_config(self)
            self.compile(**keras.saving.deserialize_keras_object(config))
        self._own_optimizer, self._cache = (
            own_optimizer,
            RankerCache(self.branches, self.head),
        )
        if older is None:
            self.trained, self.outcome = False, {}
        else:
            inherit(self.weights, older)

    @property
    def _lookup(self) -> Lookup:
        return self.get_layer("lookup")

    @property
    def head(self) -> Head:
        return self.get_layer("head")

    @property
    def sources(self) -> Sources:
        return self._lookup.sources

    @property
    def corpus(self) -> Corpus:
        return self.sources.corpus

    @property
    def trained(self) -> bool:
        return self._lookup.trained or not self.branches

    @trained.setter
    def trained(self, value: bool) -> None:
        self._lookup.trained = value

    def is_trained(self) -> bool:
        return self.trained

    @property
    def recency(self) -> bool:
        """Whether recent interactions weigh more in a user's history."""
        switches = (
            s for branch in self.branches for s in branch.user.recency_switches()
        )
        in_order = any(branch.user.reads_events for branch in self.branches)
        return in_order or any(map(is_on, switches))

    @property
    def repeats(self) -> bool:
        """Whether people come back for the same items, so that lists offer them."""
        return self.head.repeats

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        *,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Callbacks = None,
        validation_data: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        **keras_options: Any,
    ) -> keras.callbacks.History:
        """Runs the model's recipe on `Interactions`, or Keras's own loop on the rest.

        The recipe holds out a few rows, solves a start, trains while those rows improve,
        and then finishes on every row. The model then knows these rows and no others. A
        trained model goes on for a fixed length, or with other ids starts afresh.

        Args:
            x: `Interactions`, a `tf.data` stream, or a dict of ids with labels `y`.
            epochs: Fixes the length, with no rows held out.
            validation_data: For the recipe, `Interactions` to use instead of a cut.
            checkpoint: A folder from which an interrupted recipe resumes.

        Example:
            >>> history = model.fit(train)
            >>> pd.DataFrame(history.history).groupby("phase")["loss"].plot()
        """
        options = fitting.Options(epochs, verbose, list(callbacks or []), checkpoint)
        if not isinstance(x, Interactions):
            return streams.fit(self, x, y, options, validation_data, keras_options)
        if (
            y is not None
            or keras_options
            or not isinstance(validation_data, Interactions | None)
        ):
            raise TypeError(
                "fit(Interactions) takes epochs, verbose, callbacks, checkpoint, and "
                "Interactions as validation_data. For Keras's other options "
                f"{list(keras_options)}, fit on tfrecs.pipelines.pairs(train)."
            )
        return fitting.fit(self, x, validation_data, options)

    def update(
        self,
        new_rows: Interactions,
        *,
        items: Any = None,
        users: Any = None,
        knowledge: KnowledgeGraph | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Callbacks = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Adds interactions, with any new users and items, and returns the model.

        Each event is stored once: rows that the model has are skipped, and a changed
        rating replaces the stored one. The `min_rating` of the training log applies.
        What was learnt is the starting point of a short run on all rows.

        Args:
            items, users: Tables as for `set_items`, whose new features are learnt too.
            knowledge: A graph to take the place of the model's.

        Example:
            >>> model.update(tfrecs.read("this_week.csv")).save("model.keras")
        """
        options = fitting.Options(epochs, verbose, list(callbacks or []), checkpoint)
        fitting.update(
            self, new_rows, {"item": items, "user": users}, knowledge, options
        )
        return self

    def set_items(self, table: Any) -> Self:
        """Takes new items and changed attributes with no training, and returns the model.

        The table's cells replace what was known of them, and all else stays, so it may
        have only some items or some columns. New words and categories count after an
        `update`, but rules can name them at once.

        Example:
            >>> model.set_items("stock.csv").export("saved_models/shop")
        """
        fitting.set_items(self, table)
        return self

    def ranker(self) -> BatchRanker:
        """The tower outputs, computed again only after the weights have changed."""
        fitting.require_data(self)
        return self._cache.ranker()

    def score(self, users: Any, items: Any) -> np.ndarray:
        """The sigmoid of each pair's logit. One user or one item is paired with all.

        An unknown user gets what sells now, and an unknown item 0.

        Example:
            >>> model.score("u1", ["a", "b"])
        """
        return Answers(self.ranker()).score(users, items)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        basket: Any = None,
        like: Any = None,
        allow: Any = None,
        deny: Any = None,
        where: Mapping[Any, Any] | None = None,
        without: Mapping[Any, Any] | None = None,
        exclude_seen: bool | None = None,
        titles: bool = False,
    ) -> pd.DataFrame:
        """The best `k` items for each query: columns user, item, score and rank.

        Args:
            users: Raw ids. An unknown user gets what sells now.
            history: Fresh items, oldest first, which follow any stored ones. It is one
                list for all users, a list of lists, a dict by user, or `Interactions`.
                Unknown items are skipped and counted in `attrs["unknown_items"]`.
            basket: The items in the cart, in the same forms. They are never offered.
            like: Items to be like, in the same forms. Alone, it gives `similar_items`.
                Otherwise 10·(cosine − 1) is added to the logit.
            allow, deny: The only items, and items never, to recommend to anyone.
            where, without: Rules on the item table, from a column to one value or
                several. An item needs one of `where`'s values in each of its columns,
                and none of `without`'s.
            exclude_seen: Whether to leave out what the user has, or has rated. By
                default it is left out unless the model `repeats`.
            titles: Whether to add a `title` column from the item table.

        Example:
            >>> model.recommend(["u1", "u2"], k=5, deny=sold_out)
            >>> model.recommend(basket=["a", "b"], without={"in_stock": False})
        """
        return Answers(self.ranker(), titles).recommend(
            users,
            k,
            (history, basket, like),
            Filters(allow, deny, where, without),
            exclude_seen,
        )

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        allow: Any = None,
        deny: Any = None,
        where: Mapping[Any, Any] | None = None,
        without: Mapping[Any, Any] | None = None,
        titles: bool = False,
    ) -> pd.DataFrame:
        """The `k` nearest items by cosine: columns query, item, score and rank.

        An unknown item gets popular ones. The other arguments are as in `recommend`.

        Example:
            >>> model.similar_items(["a"], k=5)
        """
        return Answers(self.ranker(), titles).similar_items(
            items, k, Filters(allow, deny, where, without)
        )

    def explain(
        self, user: Any, item: Any, k: int | None = None, *, titles: bool = False
    ) -> pd.DataFrame:
        """What raises this pair's logit, the largest contribution first.

        For NI and KNI a row is one of the user's items, or an entity of this item, and
        all rows add up to the logit less `attrs["bias"]`. For the others a row is a
        history item, with the fall in the logit if it alone were removed. A model with
        terms has a `term` column: those rows say `follows from`, and the item itself
        may be `bought before` and `selling now`. `k` keeps the first rows only.

        Example:
            >>> model.explain("u1", "a", k=3)
        """
        return Answers(self.ranker(), titles).explain(user, item, k)

    def history_of(self, user: Any) -> list[Any]:
        """A training user's distinct items, oldest first; empty for a stranger. If the
        model `repeats`, an item is there once for each basket that had it.

        Example:
            >>> model.recommend(history=[*model.history_of("u1"), "a"])
        """
        corpus = self.corpus
        (row,) = corpus.user_ids.rows([user])
        if row == UNKNOWN:
            return []
        items = corpus.timeline.row(row) if self.repeats else corpus.histories.row(row)
        return list(corpus.item_ids.values[items])

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user, by raw id. Its inner product with a row of
        `item_vectors()` is the pair's logit. A model with no such vectors says why.

        Example:
            >>> (model.item_vectors() @ model.user_vectors().loc["u1"]).nlargest(10)
        """
        return Answers(self.ranker()).vectors("user")

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item, by raw id, with its bias last. Search them by inner
        product, not by cosine.

        Example:
            >>> model.item_vectors().to_csv("items.csv")
        """
        return Answers(self.ranker()).vectors("item")

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        **options: Any,
    ) -> Path:
        """The same as `tfrecs.export(model, filepath)`."""
        if format != "tf_saved_model":
            raise ValueError(
                f"The format {format!r} has no string look-ups. Export a tf_saved_model, or "
                "take item_vectors() and user_vectors() elsewhere."
            )
        return tfrecs.export(self, filepath, **options)

    def save(
        self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any
    ) -> None:
        """Writes a `.keras` file with the weights and the corpus, all or nothing.

        Example:
            >>> model.save("model.keras")
            >>> model = tfrecs.load("model.keras")
        """
        with saving.writing(filepath, overwrite) as partial:
            super().save(partial, **kwargs)

    # The rest is Keras's own API, taught about raw ids and the model's state.

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """As in Keras. Without an optimiser or a loss, the model keeps its defaults."""
        self._own_optimizer = optimizer is not None
        if kwargs.pop("jit_compile", None) is True:
            raise ValueError(
                "XLA cannot compile the id look-up. Leave jit_compile out: the dense "
                "part of a block's step is compiled in any case."
            )
        with scope_of(self.distribute_strategy):
            super().compile(
                optimizer=RowAdam() if optimizer is None else optimizer,
                loss="binary_crossentropy" if loss is None else loss,
                jit_compile=False,
                **kwargs,
            )

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(as_inputs(inputs), *args, **kwargs)

    def predict(
        self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any
    ) -> np.ndarray:
        """Scores, [rows, 1], for a stream or for `{"user": ids, "item": ids}`."""
        x = as_inputs(x)
        size = batch_size or (4096 if isinstance(x, dict) else None)
        return super().predict(x, size, *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's loss and metrics on labelled pairs. `tfrecs.evaluate` ranks."""
        if isinstance(x, Interactions):
            raise TypeError("To rank held-out rows, call tfrecs.evaluate(model, test).")
        return super().evaluate(as_inputs(x), *args, **kwargs)

    @traced_as_is
    def train_step(self, data: Any) -> dict[str, Any]:
        if isinstance(data[0], dict) and "block" in data[0]:
            return streams.block_step(self, data[0]["block"])
        return super().train_step(data)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        logs = super().train_on_batch(*args, **kwargs)
        self.trained = True
        return logs

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        self.trained = True

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        # The traced functions hold the old id tables.
        self.train_function = self.test_function = self.predict_function = None
        super().load_weights(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": saving.FORMAT_VERSION,
            "name": self.name,
            "seed": self.seed,
            "item_bias": self.head.item_bias,
            "sizes": self.corpus.sizes,
            "branches": [branch.get_config() for branch in self.branches],
            "terms": [keras.saving.serialize_keras_object(t) for t in self.head.terms],
            "recipe": self.recipe.get_config(),
            "outcome": dict(self.outcome),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        current, model = saving.migrated(config), cls.__new__(cls)
        model._assemble(
            Corpus.blank(*current["sizes"]),
            [Branch.from_config(branch) for branch in current["branches"]],
            Recipe.from_config(current["recipe"]),
            Settings.among(current),
            [unbuilt(term) for term in current["terms"]],
        )
        model.outcome = current["outcome"]
        if config["format_version"] == 1:
            saving.infer_training_on_load(model)
        return model

    def get_compile_config(self) -> dict[str, Any]:
        return {
            **super().get_compile_config(),
            "default_optimizer": not self._own_optimizer,
            "built": self.optimizer.built,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = dict(config)
        default, built = (
            config.pop("default_optimizer", False),
            config.pop("built", True),
        )
        self.compile(**keras.saving.deserialize_keras_object(config))
        if built:
            self.optimizer.build(self.trainable_variables)
        self._own_optimizer = not default


def _bind(
    corpus: Corpus,
    lookup: Lookup,
    branches: Sequence[Branch],
    head: Head,
    recipe: Recipe,
    seed: int,
) -> None:
    """Gives every layer the corpus, and fresh weights of its size."""
    sources, rng = Sources(corpus), np.random.default_rng(seed)
    lookup.bind(sources)
    for branch in branches:
        branch.bind(sources, rng)
    head.described = " ".join(s for s in SIDES if newcomers.feature_towers(branches, s))
    head.bind(sources, len(branches), -math.log(recipe.ratio(corpus.histories)), rng)
