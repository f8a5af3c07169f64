"""`auto`: the model that suits the data."""

from __future__ import annotations

from typing import Any

from tfrecs.data.corpus import Corpus
from tfrecs.data.interactions import Interactions
from tfrecs.models.deepcf import CFNet
from tfrecs.models.recommender import Recommender
from tfrecs.models.seqcfnet import SeqCFNet

_FEWEST_RETURNING = 0.2


def has_order(train: Interactions) -> bool:
    """Whether a fifth of the rows come after their user's first basket."""
    return (
        "time" in train.columns
        and Corpus.of(train).timeline.returning_share >= _FEWEST_RETURNING
    )


def auto(
    train: Interactions,
    *,
    items: Any = None,
    users: Any = None,
    seed: int = 0,
    **options: Any,
) -> Recommender:
    """The untrained model that suits the data.

    That is `SeqCFNet` where users come back at later times. It is `CFNet` where there
    are no times or too few come back, and for rows labelled 0, whose score should be a
    probability.

    Args:
        train: The rows that give the model its ids and histories.
        items, users: Tables with a row for each item or user, as frames or files.
        seed, **options: For the model's constructor.

    Example:
        >>> model = tfrecs.auto(train)
        >>> model.fit(train)
    """
    suited = SeqCFNet if has_order(train) and train._positive.all() else CFNet
    return suited(train, items=items, users=users, seed=seed, **options)
