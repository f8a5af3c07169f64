"""SeqCFNet: DeepCF's two branches on a log of events, each with its own evidence."""

from __future__ import annotations

from typing import Any

from tfrecs import checks, layers
from tfrecs.data.corpus import Corpus
from tfrecs.data.interactions import Interactions
from tfrecs.layers.terms import Term
from tfrecs.models import visit_recipe
from tfrecs.models.recipes import Settings, default_recipe, with_shared_arguments
from tfrecs.models.recommender import Recommender
from tfrecs.models.saving import serializable


@serializable
@with_shared_arguments
class SeqCFNet(Recommender):
    """logit = ⟨h_q, v_i⟩ + match(q, i) + sales(i, now) + b_i, under a softmax.

    h is a `SequenceTower` over the user's baskets and the cart. `Repeats` and
    `BoughtTogether` are the match, and `Sales` follows the season. A fit keeps each of
    these terms only if validation gains. Sizes that are None follow the data.

    Args:
        train: The rows that give the model its ids and histories. Without times it has
            no order to learn, and `CFNet` suits better.
        width: The length of h and v.
        depth: The tower's blocks.
        window: How many baskets it reads in order.
        dropout: Its dropout rate.
        repeats: Whether lists offer what a user has had. By default they do if a
            twentieth of what returning users take is something they had before.
        sales: False leaves recent sales out.
        {tables}
        seed: Fixes the starting weights, the validation rows and every sample.
        learning_rate: The peak rate.
        item_bias: A learnt bias for each item (True), one fixed by its `popularity`, or
            none (False).
        name: The Keras name.

    Example:
        >>> model = tfrecs.SeqCFNet(train)
        >>> model.fit(train)
        >>> model.recommend(["u1"], basket=["a", "b"])
    """

    def __init__(
        self,
        train: Interactions,
        *,
        width: int | None = None,
        depth: int | None = None,
        window: int | None = None,
        dropout: float | None = None,
        repeats: bool | None = None,
        sales: bool = True,
        items: Any = None,
        users: Any = None,
        seed: int = 0,
        learning_rate: float | None = None,
        item_bias: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        settings, corpus = Settings.among(locals()), Corpus.of(train)
        checks.one_of("repeats", repeats, (None, True, False))
        given = {"width": width, "depth": depth, "window": window, "dropout": dropout}
        sizes = visit_recipe.tower_sizes(corpus.timeline)
        sizes |= {name: size for name, size in given.items() if size is not None}
        user = layers.SequenceTower(**sizes)
        branches = [layers.Branch(user, layers.IdTower(user.width), layers.Dot())]
        terms: list[Term] = [layers.BoughtTogether()]
        terms += [] if repeats is False else [layers.Repeats(always=bool(repeats))]
        terms += [layers.Sales()] if sales else []
        recipe = default_recipe(branches, corpus, terms)
        self._assemble(corpus, branches, recipe, settings.or_bias(True), terms)
