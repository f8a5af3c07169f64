"""`tfrecs train`: a new model on the whole log, judged before it replaces the live one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfrecs.data.attribute_schema import match_columns
from tfrecs.data.holdout import HoldOut
from tfrecs.data.interactions import Interactions
from tfrecs.models import KNI, fitting
from tfrecs.models.recommender import Recommender
from tfrecs.serving.retraining.gate import Candidate, GateResult
from tfrecs.serving.retraining.live_version import LiveVersion
from tfrecs.serving.retraining.log_checks import check_log
from tfrecs.serving.retraining.model_builder import ModelBuilder
from tfrecs.serving.retraining.options import BuildOptions, JobOptions, Tables
from tfrecs.serving.retraining.train_checks import TrainChecks
from tfrecs.training.checkpoint import StaleCheckpointError


@dataclass
class TrainJob:
    """One run of `tfrecs train`. A first version is published whatever the gate finds."""

    log: Interactions
    tables: Tables
    build_options: BuildOptions
    options: JobOptions
    live: LiveVersion | None
    gate: GateResult = field(default_factory=GateResult)

    @property
    def _is_refused(self) -> bool:
        return not (self.gate.passed or self.options.force or self.live is None)

    def run(self, split: HoldOut | None) -> Candidate:
        """Return a model that is trained on the whole log, unless the gate refuses it."""
        is_retained = self._check_log()
        if self._is_refused:
            return Candidate(self.gate)
        inherited = None if self.live is None else self.live.inherited_corpus
        builder = ModelBuilder(self.log, self.tables, inherited)
        train = self.log if split is None else split.train
        model = builder.build(train, self.build_options)
        self._check_filter_columns(model)
        if self._is_refused:
            return Candidate(self.gate)
        self._fit(model, train)

        metrics: dict[str, float] = {}
        corpus = model.corpus
        if split is not None:
            checks = TrainChecks(
                model, split, builder, self.build_options, self.options, self.gate
            )
            metrics = checks.run(self.live)
            if self._is_refused:
                return Candidate(self.gate, metrics=metrics)
            print(f"\n{self.gate}\nTraining on the last {len(checks.remaining):,} rows")
            corpus = model.corpus.append_interactions(checks.remaining)
        if inherited is not None and is_retained.any():
            print(f"Keeping {is_retained.sum():,} live rows that follow the log's last")
            corpus = corpus.copy_events(inherited, is_retained)
        if corpus is not model.corpus:
            fit_options = fitting.Options(None, self.options.verbose, [], None)
            fitting.continue_training(model, corpus, fit_options)
        return Candidate(self.gate, model, metrics)

    def _check_log(self) -> np.ndarray:
        """Check the log, and mark the live events to keep since it ends before them."""
        no_events = np.zeros(0, bool)
        if self.live is None or self.live.model is None:
            return no_events
        items = self.tables.items
        listed_items = None if items is None else items.ids
        comparison = check_log(self.live.model.corpus, self.log, listed_items)
        self.gate.failures += comparison.failures
        # A log that fails and is forced may be unrelated to the live version's rows.
        if comparison.failures or not self.live.has_same_positives(
            self.log.read_options
        ):
            return no_events
        return comparison.is_later

    def _check_filter_columns(self, model: Recommender) -> None:
        """Refuse to lose the columns of a live version whose model cannot be loaded."""
        if (
            self.live is None
            or not self.live.is_inherited
            or self.live.model is not None
        ):
            return
        live_names = self.live.description.get("rules", [])
        attributes = model.corpus.tables.get("item")
        names = [] if attributes is None else list(attributes.schema.column_types)
        matches = match_columns(live_names, names)
        missing_names = [name for name in live_names if name not in matches]
        if missing_names:
            self.gate.failures.append(
                f"The live version filters on {missing_names}, and has no model to take "
                "them from. Pass a table with those columns as --items."
            )

    def _fit(self, model: Recommender, train: Interactions) -> None:
        print(f"Training {model.name} on {len(train):,} of {len(self.log):,} rows")
        if isinstance(model, KNI):
            print(f"{model.linked_share:.1%} of the items are linked to the graph")
        arguments: dict[str, Any] = {
            "epochs": self.build_options.epochs,
            "verbose": self.options.verbose,
            "checkpoint": self.options.checkpoint,
        }
        try:
            model.fit(train, **arguments)
        except StaleCheckpointError as error:
            print(f"Discarding {error.path}, which this run cannot resume from")
            error.path.unlink()
            model.fit(train, **arguments)
