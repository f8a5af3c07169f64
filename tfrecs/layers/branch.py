"""Two towers and the interaction in which they meet."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfrecs.data.graph import SIDES, Side
from tfrecs.layers.base import CorpusLayer, unbuilt
from tfrecs.layers.features import FeatureTower
from tfrecs.layers.interactions import Interaction
from tfrecs.layers.towers import Tower
from tfrecs.pipelines.sparse import Sources


@dataclass(frozen=True, eq=False)
class Branch:
    """logit = interaction(user(u), item(i)). A model adds up one or more branches.

    Example:
        >>> branch = Branch(user=HistoryTower(64), item=IdTower(64), interaction=Dot())
        >>> model = tfrecs.Recommender(train, branch)
    """

    user: Tower
    item: Tower
    interaction: Interaction

    def __post_init__(self) -> None:
        graphs = [tower.gives_neighbourhoods for tower in (self.user, self.item)]
        shared = self.user is self.item
        if len({*graphs, shared, self.interaction.takes_neighbourhoods}) > 1:
            raise ValueError(
                "A Neighbourhood takes one GraphTower as both towers. Every other "
                "interaction takes two separate towers that give vectors."
            )

    def tower(self, side: Side) -> Tower:
        return self.user if side == "user" else self.item

    @property
    def layers(self) -> list[CorpusLayer]:
        return list(dict.fromkeys([self.user, self.item, self.interaction]))

    @property
    def weights(self) -> list[keras.Variable]:
        return [weight for layer in self.layers for weight in layer.weights]

    def bind(self, sources: Sources, rng: np.random.Generator) -> None:
        """Creates fresh weights for this corpus."""
        self.user.read_items_with(self.item)
        for side in SIDES[: len(self.layers) - 1]:
            self.tower(side).bind(sources, side, rng)
        self.interaction.bind(self.user.width, self.item.width, rng)

    def get_config(self) -> list[dict[str, Any]]:
        return [keras.saving.serialize_keras_object(layer) for layer in self.layers]

    @classmethod
    def from_config(cls, config: list[dict[str, Any]]) -> Branch:
        layers = list(map(unbuilt, config))
        return cls(layers[0], layers[-2], layers[-1])

    def with_features(self, sides: Collection[Side]) -> Branch:
        """The branch with a `FeatureTower` around these sides' towers."""
        towers = {self.tower(side) for side in sides}
        around = {t: FeatureTower(t) for t in towers if not isinstance(t, FeatureTower)}
        user, item = (around.get(tower, tower) for tower in (self.user, self.item))
        return Branch(user, item, self.interaction)

    def copy(self) -> Branch:
        """The same design with no weights yet."""
        layers = [type(each).from_config(each.get_config()) for each in self.layers]
        return Branch(layers[0], layers[-2], layers[-1])


def entry_kind(branches: Sequence[Branch]) -> str:
    """What the users' towers expect the matrix to hold."""
    kinds = {branch.user.entries for branch in branches if branch.user.entries}
    if len(kinds) > 1:
        raise ValueError(
            f"The user towers read different entries, {kinds}. Choose one."
        )
    return kinds.pop() if kinds else "binary"
