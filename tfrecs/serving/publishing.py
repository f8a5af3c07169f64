"""`export`: write aside, verify, then rename to the next version."""

from __future__ import annotations

import json
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfrecs
from tfrecs.data.graph import SIDES
from tfrecs.io.output import local_path
from tfrecs.models.recommender import Recommender
from tfrecs.ranking.ranker import Ranker
from tfrecs.ranking.retrieval import traced
from tfrecs.serving import commands, signatures, verification, versions, warmup
from tfrecs.serving.locking import stage_version
from tfrecs.serving.versions import DESCRIPTION
from tfrecs.training.steps import is_chief, wait_for_all


def export(
    model: Recommender,
    path: str | os.PathLike[str],
    *,
    metrics: Mapping[str, float] | None = None,
    notes: Mapping[str, Any] | None = None,
    with_model: bool = False,
    verbose: bool = False,
) -> Path:
    """Publishes the model as the next version under `path`, and returns that folder.

    Beside the versions it leaves `models.config`, `batching.config` and
    `commands.txt`. Among several workers all must call it. Only the chief writes; the
    rest wait for it, and return `path`.

    Args:
        metrics: Held-out figures to keep in the version's description.
        notes: More entries for it.
        with_model: Whether the version also holds the `.keras` model, which the commands
            that take a folder need.
        verbose: Whether to print the commands that serve it.

    Example:
        >>> tfrecs.export(model, "saved_models/shop", with_model=True)
    """
    if not isinstance(model, Recommender):
        raise TypeError(f"export takes a tfrecs model, not {type(model).__name__}.")
    if not model.is_trained():
        raise ValueError(
            "The model is untrained. Call model.fit(train) before exporting."
        )
    if tf.distribute.has_strategy():
        raise ValueError(
            "Call export outside strategy.scope(): an export runs on one device."
        )
    base, strategy = local_path(path), model.distribute_strategy
    try:
        if not is_chief(strategy):
            return base
        return _publish(model, base, metrics, notes, with_model, verbose)
    finally:  # A worker that left now would bring the chief down.
        wait_for_all(strategy)


def _publish(
    model: Recommender,
    base: Path,
    metrics: Mapping[str, float] | None,
    notes: Mapping[str, Any] | None,
    with_model: bool,
    verbose: bool,
) -> Path:
    versions.check_parent_directory(base)
    ranker = model.ranker()
    requests = verification.sample_requests(ranker.corpus)
    endpoints = signatures.Signatures(ranker.ranker)  # Owns variables of the archive.
    archive = _archive(endpoints)
    told = _describe(model, ranker.ranker, metrics) | dict(notes or {})
    try:
        with stage_version(base) as scratch:
            folder = scratch / "version"
            archive.write_out(str(folder), verbose=False)
            (folder / DESCRIPTION).parent.mkdir()
            (folder / DESCRIPTION).write_text(
                json.dumps(told, indent=2, default=float), "utf-8"
            )
            (folder / "batching_params.pbtxt").write_text(commands.BATCHING, "utf-8")
            if with_model:
                model.save(folder / versions.MODEL)
            warmup.write(folder, requests)
            verification.verify(folder, ranker.ranker)
            user = requests[0][1]["user"][0]
            commands.write(base.resolve(), user)
            version = versions.publish(folder, base)
    except tf.errors.OpError as error:  # TensorFlow's own, for a full disk too.
        cause = re.sub(r"\{\{.*?\}\}|\[\[.*", "", error.message, flags=re.DOTALL)
        raise OSError(
            f"Could not export to {base}: {cause.strip().splitlines()[-1]}"
        ) from error
    if verbose:
        print(f"Exported {version}\n{commands.instructions(base.resolve(), user)}")
    return version


def _archive(endpoints: signatures.Signatures) -> keras.export.ExportArchive:
    archive = keras.export.ExportArchive()
    for table in endpoints.tables:
        archive.track(table)
    for name, inputs in signatures.INPUTS.items():
        specs = [signatures.input_spec(each) for each in inputs]
        # Saving traces an endpoint again, so each only calls a finished graph.
        archive.add_endpoint(name, traced(getattr(endpoints, name), *specs), specs)
    return archive


def _describe(
    model: Recommender, ranker: Ranker, metrics: Mapping[str, float] | None
) -> dict[str, Any]:
    corpus, stage = ranker.corpus, ranker.exact.retrieval
    layers = [
        [{"layer": type(part).__name__, **part.get_config()} for part in branch.layers]
        for branch in model.branches
    ]
    recipe = model.recipe
    return {
        "model": type(model).__name__,
        "created": versions.now(),
        "settings": {
            "seed": model.seed,
            "loss": recipe.loss,
            "l2": recipe.l2,
            "negatives": recipe.negatives,
            "recency": model.recency,
            "repeats": model.repeats,
            "terms": [term.label for term in model.head.terms if term.on],
            "branches": layers,
        },
        "counts": {
            "users": len(corpus.user_ids),
            "items": len(corpus.item_ids),
            "interactions": len(corpus.histories),
        },
        "reading": corpus.read_options and corpus.read_options.to_dict(),
        **{
            f"{side}_attributes": corpus.tables[side].describe()
            if side in corpus.tables
            else None
            for side in SIDES
        },
        "metrics": dict(metrics or {}),
        "retrieval": stage
        and {"candidates": stage.candidates, "overlap": stage.overlap},
        "index": ranker.index and ranker.index.describe(),
        "rules": ranker.attribute_filter.names,
        "limits": {
            "k": signatures.MAX_K,
            "rows": signatures.MAX_ROWS,
            "list": signatures.MAX_LIST,
            "cells": signatures.MAX_CELLS,
        },
        "versions": {
            "tfrecs": tfrecs.__version__,
            "tensorflow": tf.__version__,
            "keras": keras.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
    }
