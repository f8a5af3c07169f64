"""The baseline that every model must beat."""

from __future__ import annotations

from typing import Any

from tfrecs.data.corpus import Corpus
from tfrecs.data.interactions import Interactions
from tfrecs.models.recipes import Settings
from tfrecs.models.recommender import Recommender
from tfrecs.models.saving import serializable
from tfrecs.training.recipe import Recipe


@serializable
class Popularity(Recommender):
    """score = the share of training users who have the item. It needs no fitting.

    Args:
        train: The rows to count.
        items: A table, for titles and rules.
        seed: Taken so that it can stand in for any model; nothing here is random.
        name: The Keras name.

    Example:
        >>> tfrecs.evaluate(tfrecs.Popularity(train), test)
    """

    def __init__(
        self,
        train: Interactions,
        *,
        items: Any = None,
        seed: int = 0,
        name: str | None = None,
    ) -> None:
        self._count(
            Corpus.of(train), Settings(items, seed=seed, item_bias=True, name=name)
        )

    @classmethod
    def like(cls, model: Recommender) -> Popularity:
        """The baseline on the rows that another model was trained on."""
        baseline = cls.__new__(cls)
        baseline._count(model.corpus, Settings(item_bias=True))
        return baseline

    def _count(self, corpus: Corpus, settings: Settings) -> None:
        self._assemble(corpus, [], Recipe(()), settings)
        self.head.set_bias(self.corpus.popularity)
