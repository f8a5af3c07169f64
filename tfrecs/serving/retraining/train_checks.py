"""The gate's checks of a newly trained model, on the log's held-out rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfrecs.data.corpus import Corpus
from tfrecs.data.events import Events
from tfrecs.data.holdout import HoldOut
from tfrecs.data.interactions import Interactions
from tfrecs.evaluation.protocols import evaluate
from tfrecs.evaluation.scoring import Evaluation
from tfrecs.evaluation.summary import evaluate_baselines, format_metrics
from tfrecs.models import fitting
from tfrecs.models.recommender import Recommender
from tfrecs.serving.retraining import quality_checks
from tfrecs.serving.retraining.data_checks import convert_to_seconds
from tfrecs.serving.retraining.gate import GateResult
from tfrecs.serving.retraining.live_version import LiveVersion
from tfrecs.serving.retraining.model_builder import ModelBuilder
from tfrecs.serving.retraining.options import BuildOptions, JobOptions
from tfrecs.serving.retraining.quality_checks import MIN_USERS, PairedComparison

# Two fits with the same options can differ by more than `MAX_RELATIVE_LOSS`. Refusing
# the lower one would keep a lucky version live until it is stale. So a rerun is refused
# only if it collapsed: it loses this much, and does not beat popularity.
MAX_RERUN_LOSS = 0.5


@dataclass
class TrainChecks:
    """Compares a model with the baselines and the live version, and fills in `gate`.

    Attributes:
        model: The candidate, trained on `split.train`. A check may train it further.
        remaining: The held-out rows that it has not been trained on.
    """

    model: Recommender
    split: HoldOut
    builder: ModelBuilder
    build_options: BuildOptions
    options: JobOptions
    gate: GateResult

    def __post_init__(self) -> None:
        self.remaining = self.split.test

    def run(self, live: LiveVersion | None) -> Evaluation:
        """Return the model's metrics on all held-out rows."""
        metrics, popularity = self._compare_with_baselines()
        floor = PairedComparison.from_evaluations(metrics, popularity, self.options.k)
        is_compared = live is not None and self._check_against_live(
            live, metrics, floor
        )
        if live is not None and not is_compared:
            self.gate.notes.append(
                "Too few users have rows that are new to the live version to compare them."
            )
        if not is_compared and floor.is_clearly_worse():
            self.gate.failures.append(f"It is clearly worse than popularity ({floor}).")
        return metrics

    def _compare_with_baselines(self) -> tuple[Evaluation, Evaluation]:
        """Report the verdict. Return the model's and popularity's metrics, as served."""
        model = self.model
        k = self.options.k
        protocols = {not model.repeats: ""}
        if model.corpus.timeline.repeats and not model.repeats:
            protocols = {
                False: "Counting repeats, which its lists leave out",
                True: "On items that are new to the user",
            }
        for exclude_seen, condition in protocols.items():
            metrics = evaluate(model, self.split.test, k, exclude_seen=exclude_seen)
            baselines = evaluate_baselines(model, self.split, k, exclude_seen)
            scores = {name: baselines[name].get(f"ndcg@{k}", 0) for name in baselines}
            name = max(scores, key=scores.__getitem__)
            comparison = PairedComparison.from_evaluations(metrics, baselines[name], k)
            quality_checks.report_baseline(self.gate, comparison, name, condition)
        row_count = len(self.split.test)
        print(f"\nOn {row_count:,} held-out rows, against the whole catalogue:")
        print(format_metrics({model.name: metrics, **baselines}))
        self.gate.measurements["popularity"] = dict(baselines["Popularity"])
        return metrics, baselines["Popularity"]

    def _check_against_live(
        self, live: LiveVersion, metrics: Evaluation, floor: PairedComparison
    ) -> bool:
        """Return whether there were enough users for the check."""
        if live.model is None:
            return False
        live_options = live.get_rebuild_options(
            self.build_options, type(self.model).__name__
        )
        is_same_build = live_options == self.build_options
        name = "the live version"
        comparison = self._compare_on_new_rows(live.model)
        if comparison is None or not comparison.is_conclusive:
            if live_options is None or is_same_build or not floor.is_conclusive:
                return False
            name = "the live version's options on the same rows"
            control = self._evaluate_control(live_options)
            comparison = PairedComparison.from_evaluations(
                metrics, control, self.options.k
            )
        max_loss = quality_checks.MAX_RELATIVE_LOSS
        if is_same_build and live.has_same_positives(self.split.train.read_options):
            max_loss = 1.0 if floor.get_outcome() == "beats" else MAX_RERUN_LOSS
        quality_checks.check_against_live(self.gate, comparison, name, max_loss)
        return True

    def _compare_on_new_rows(self, live_model: Recommender) -> PairedComparison | None:
        """Compare on the held-out rows that are new to both, if there are enough."""
        test = self.split.test
        is_new = _mark_new_rows(live_model.corpus, test)
        user_count = quality_checks.count_known_users(
            live_model.corpus, test._take(is_new)
        )
        if user_count < MIN_USERS:
            return None
        if not is_new.all():
            # The live model is trained on these rows, so the candidate must be too.
            known_rows, self.remaining = test._split(is_new)
            corpus = self.model.corpus.append_interactions(known_rows)
            fit_options = fitting.Options(None, self.options.verbose, [], None)
            fitting.continue_training(self.model, corpus, fit_options)
        protocol = self.remaining, self.options.k, not self.model.repeats
        candidate = quality_checks.evaluate_known_users(self.model, *protocol)
        reference = quality_checks.evaluate_known_users(live_model, *protocol)
        return PairedComparison.from_evaluations(candidate, reference, self.options.k)

    def _evaluate_control(self, options: BuildOptions) -> Evaluation:
        print("Training the live version's options on the same rows, for comparison")
        control = self.builder.build(self.split.train, options)
        control.fit(
            self.split.train, epochs=options.epochs, verbose=self.options.verbose
        )
        exclude_seen = not self.model.repeats
        return evaluate(
            control, self.split.test, self.options.k, exclude_seen=exclude_seen
        )


def _mark_new_rows(live: Corpus, rows: Interactions) -> np.ndarray:
    """Mark the rows whose pair `live` lacks, or that follow its last event."""
    users = live.user_ids.rows(rows.users)[rows._users]
    items = live.item_ids.rows(rows.items)[rows._items]
    is_new = ~live.seen.contains(users, items)
    events = Events(users, items, rows._positive, rows._extras.get("time"))
    stored, events, _ = convert_to_seconds(live.events, events)
    if stored.times is not None and events.times is not None:
        is_new |= events.times > stored.times.max()
    return is_new
