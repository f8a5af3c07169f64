"""The gate's checks of a model. They refuse it only on evidence that it is worse."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pandas as pd
import scipy.stats

from tfrecs.data.corpus import Corpus
from tfrecs.data.ids import UNKNOWN
from tfrecs.data.interactions import Interactions
from tfrecs.evaluation.protocols import evaluate
from tfrecs.evaluation.scoring import Evaluation, NothingToEvaluate
from tfrecs.models.recommender import Recommender
from tfrecs.serving.retraining.gate import GateResult

MIN_USERS = 30
# Two seeds differ by a few percent, which an interval over users does not cover.
MAX_RELATIVE_LOSS = 0.1
# One-sided. At 95%, a nightly job would refuse an equal model every three weeks.
REFUSAL_CONFIDENCE = 0.99
VERDICT_CONFIDENCE = 0.975


@dataclass(frozen=True)
class PairedComparison:
    """One metric of a candidate and of a reference, for the users that both evaluated."""

    metric: str
    candidate: pd.Series
    reference: pd.Series

    @classmethod
    def from_evaluations(
        cls, candidate: Evaluation, reference: Evaluation, k: int
    ) -> PairedComparison:
        metric = f"ndcg@{k}"
        no_users = pd.Series(dtype=float)
        values = [r.per_user.get(metric, no_users) for r in (candidate, reference)]
        return cls(metric, *values[0].align(values[1], "inner"))

    @property
    def is_conclusive(self) -> bool:
        return len(self.candidate) >= MIN_USERS

    def is_clearly_worse(self, max_loss: float = MAX_RELATIVE_LOSS) -> bool:
        """Return whether the candidate is significantly below, and by over `max_loss`."""
        losses = self.reference - self.candidate
        is_large = losses.mean() > max_loss * self.reference.mean()
        return (
            self.is_conclusive and is_large and _is_positive(losses, REFUSAL_CONFIDENCE)
        )

    def get_outcome(self) -> Literal["beats", "ties with", "loses to"]:
        gains = self.candidate - self.reference
        if _is_positive(gains, VERDICT_CONFIDENCE):
            return "beats"
        return "loses to" if _is_positive(-gains, VERDICT_CONFIDENCE) else "ties with"

    def __str__(self) -> str:
        return (
            f"{self.metric} {self.candidate.mean():.4f} against "
            f"{self.reference.mean():.4f}, on {len(self.candidate):,} user(s)"
        )


def _is_positive(values: pd.Series, confidence: float) -> bool:
    """Return whether a one-sided t-test finds the mean above 0."""
    if len(values) < 2:
        return False
    margin = scipy.stats.t.ppf(confidence, len(values) - 1) * values.sem()
    return bool(values.mean() > margin)


def count_known_users(corpus: Corpus, rows: Interactions) -> int:
    """Count the users of `rows` who have a history in `corpus`."""
    indices = corpus.user_ids.rows(rows.users)
    return int((corpus.lengths("user")[indices[indices != UNKNOWN]] > 0).sum())


def evaluate_known_users(
    model: Recommender, rows: Interactions, k: int, exclude_seen: bool
) -> Evaluation:
    """Evaluate the users who have a history. The result is empty if there is none."""
    try:
        return evaluate(model, rows, k, exclude_seen=exclude_seen, unknown_users="skip")
    except NothingToEvaluate:
        return Evaluation()


def check_against_live(
    gate: GateResult,
    comparison: PairedComparison,
    name: str,
    max_loss: float = MAX_RELATIVE_LOSS,
) -> None:
    """Record a conclusive comparison with the live version, or with its stand-in."""
    gate.measurements["against_live"] = {
        "new": float(comparison.candidate.mean()),
        "live": float(comparison.reference.mean()),
        "users": len(comparison.candidate),
    }
    if comparison.is_clearly_worse(max_loss):
        gate.failures.append(f"It is clearly worse than {name} ({comparison}).")
    elif comparison.is_clearly_worse():
        gate.notes.append(
            f"It is below {name} ({comparison}), by no more than a rerun may be."
        )
    else:
        gate.notes.append(f"It is not clearly worse than {name} ({comparison}).")


def report_baseline(
    gate: GateResult, comparison: PairedComparison, name: str, condition: str = ""
) -> None:
    """Record the verdict against the best baseline. The first one recorded is the main."""
    if comparison.candidate.empty:
        return
    outcome = comparison.get_outcome()
    subject = f"{condition}, it" if condition else "It"
    gate.notes.append(f"{subject} {outcome} the best baseline, {name} ({comparison}).")
    measurement = {
        "name": name,
        "outcome": outcome,
        "new": float(comparison.candidate.mean()),
        "baseline": float(comparison.reference.mean()),
        "users": len(comparison.candidate),
    }
    gate.measurements.setdefault("against_baseline", measurement)
