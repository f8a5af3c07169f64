"""Lets validation say how much each term, or a click model's branches, count."""

from __future__ import annotations

import numpy as np

from tfrecs.layers.head import Head
from tfrecs.layers.matching import BoughtTogether, Matching
from tfrecs.layers.terms import Term
from tfrecs.training.validation import Validation

_BOOSTS = (0.0, 0.3, 0.8, 2.0)
_SCALES = (0.05, 0.4, 1.0)  # The first only orders equally popular items.
_CLEAR = 1.5  # In standard errors.


def clear_best(figures: np.ndarray) -> int:
    """Of several choices' figures on the same rows, [choices, rows], the one that most
    surely beats the first; or else the first."""
    gains = figures - figures[0]
    return int(np.argmax(gains.mean(1) - _CLEAR * gains.std(1) / gains.shape[1] ** 0.5))


def scale_of_branches(head: Head, validation: Validation) -> float:
    """1 if at any scale they clearly raise the AUC of popularity; or else very little."""
    shares, figures = head.shares.numpy(), []
    for scale in _SCALES:
        head.shares.assign(scale * shares)
        figures.append(validation.by_row()["val_auc"])
    head.shares.assign(shares)
    return 1.0 if clear_best(np.array(figures)) else _SCALES[0]


def _boost(term: Matching, validation: Validation) -> None:
    """Boosts the first rule as far as that gains, or another that is clearly better."""

    def tried(boost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        term.boost.assign(boost)
        return boost, validation.by_row()["val_ndcg"]

    best = [
        max((tried(each * rule) for each in _BOOSTS), key=lambda pair: pair[1].mean())
        for rule in np.eye(term.rules, term.features)[..., None]
    ]
    boosts, figures = zip(*best, strict=True)
    term.boost.assign(boosts[clear_best(np.array(figures))])


def weigh_terms(head: Head, visits: Validation) -> list[Term]:
    """Boosts each simple rule as far as that gains, and switches off each term without
    which validation is as good. Returns those."""
    dropped = []
    for term in head.active(Term):
        validation = visits.of_carts() if isinstance(term, BoughtTogether) else visits
        if validation is None:
            continue
        if isinstance(term, Matching):
            _boost(term, validation)
        figure = validation()["val_ndcg"]
        term.switch.assign(0.0)
        if validation()["val_ndcg"] < figure:
            term.switch.assign(1.0)
        else:
            dropped.append(term)
    return dropped
