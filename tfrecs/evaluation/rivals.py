"""Tunes each simple rule on rows cut from training."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecs.data.corpus import Corpus
from tfrecs.data.holdout import hold_out
from tfrecs.data.interactions import Interactions
from tfrecs.evaluation.protocols import evaluate
from tfrecs.evaluation.rules import Rule
from tfrecs.training.validation import FEWEST_ROWS, ROWS


def tuned(kind: type[Rule], train: Interactions, exclude_seen: bool, seed: int) -> Rule:
    """The rule on all of `train`, with each setting in turn chosen on validation."""
    settings = {name: values[0] for name, values in kind.choices.items()}
    corpus = Corpus.of(train)
    if np.count_nonzero(corpus.histories.lengths > 1) < FEWEST_ROWS:
        return kind(corpus, **settings)
    rest, held, _ = hold_out(train, seed=seed)
    before = Corpus.of(rest)
    if kind.obstacle(before):
        return kind(corpus, **settings)
    known = np.flatnonzero(before.user_ids.rows(held.users) >= 0)
    chosen = np.random.default_rng(seed).permutation(known)[:ROWS]
    held = held._take(np.isin(held._users, chosen))

    def tried(options: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        rule = kind(before, **options)
        return evaluate(rule, held, exclude_seen=exclude_seen)["ndcg@10"], options

    best = tried(settings)
    for name, values in kind.choices.items():
        if name != "half_life" or before.timeline.times is not None:
            others = [tried(best[1] | {name: value}) for value in values[1:]]
            best = max([best, *others], key=lambda each: each[0])
    return kind(corpus, **best[1])
