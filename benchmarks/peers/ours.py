"""tfrecs with default settings. The whole fit is one stretch."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

import tfrecs
from benchmarks.peers import Job, Predictor
from tfrecs.models import catalog


def fit(name: str, preset: str | None, job: Job) -> Iterator[Predictor]:
    rows = pd.DataFrame({"user": job.users, "item": job.items})
    graph = None
    if len(job.triples):
        rows["label"] = 1
        links = pd.DataFrame({"item": np.arange(job.shape[1]), "entity": job.entities})
        graph = tfrecs.KnowledgeGraph(pd.DataFrame(job.triples), links=links)
    train = tfrecs.Interactions(rows)
    model = catalog.build(name, train, graph, preset=preset)
    epochs = len(model.recipe.stages) if preset == "paper" else None
    model.fit(train, epochs=epochs, verbose=0)
    corpus = model.corpus
    yield lambda users, items: model.ranker().logits(
        corpus.user_ids.rows(users), corpus.item_ids.rows(items)
    )


def __getattr__(contestant: str):
    """`NeuMF` is the default fit, and `NeuMF_paper` that of a preset, which for
    `paper` is an epoch of each stage."""
    name, _, preset = contestant.partition("_")
    return functools.partial(fit, name, preset or None)
