"""The gate's result, and the candidate model that it applies to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfrecs.models.recommender import Recommender


@dataclass
class GateResult:
    """What the checks of the data and of the model found.

    Attributes:
        failures: The evidence against publishing, as sentences.
        notes: The other findings.
        measurements: The numbers behind both, as JSON values.
    """

    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    measurements: dict[str, Any] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        return " ".join([*self.failures, *self.notes]) or "It was not measured."

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "verdict": str(self), **self.measurements}


@dataclass
class Candidate:
    """The outcome of a job.

    Attributes:
        gate: The gate's result.
        model: The model to publish. None if it was refused, or if nothing changed.
        metrics: Its metrics on rows that it had not been trained on yet.
    """

    gate: GateResult
    model: Recommender | None = None
    metrics: dict[str, float] = field(default_factory=dict)
