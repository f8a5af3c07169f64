"""The options of a job, and those that a model directory records."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tfrecs.data.items import ItemTable
from tfrecs.data.knowledge import KnowledgeGraph


@dataclass(frozen=True)
class BuildOptions:
    """How `tfrecs train` builds a model. None means unspecified.

    Attributes:
        model: A name of `names.MODELS`, or `auto`.
        model_options: Arguments of the model's constructor.
        seed: The seed of the model and of the split.
        epochs: A fixed length of training.
        attributes: The item table's columns to use.
        has_graph_file: Whether KNI's graph came from triples, not from the item table.
    """

    model: str | None = None
    model_options: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    epochs: int | None = None
    attributes: list[str] | None = None
    has_graph_file: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the specified options as JSON values."""
        return {
            name: value for name, value in asdict(self).items() if value is not None
        }

    def inherit(self, recorded: BuildOptions) -> BuildOptions:
        """Fill the unspecified options from `recorded`, and then from the defaults.

        `model_options` and `epochs` suit one model, so another does not inherit them.
        """
        if self.model not in (None, recorded.model):
            recorded = replace(recorded, model_options={}, epochs=None)
        defaults: dict[str, Any] = {"model": "auto", "seed": 0}
        options = defaults | recorded.to_dict() | self.to_dict()
        options["model_options"] = recorded.model_options | self.model_options
        return BuildOptions(**options)


@dataclass(frozen=True)
class JobOptions:
    """Options that apply to one run.

    Attributes:
        k: The cutoff of the metrics.
        verbose: Keras's verbosity.
        force: Whether to publish a model that fails the gate.
        epochs: A fixed length for `update`.
        checkpoint: A directory from which an interrupted `train` resumes.
    """

    k: int = 10
    verbose: int = 2
    force: bool = False
    epochs: int | None = None
    checkpoint: str | None = None


@dataclass(frozen=True)
class Tables:
    """The tables and the graph that were passed to a job."""

    items: ItemTable | None = None
    users: ItemTable | None = None
    knowledge: KnowledgeGraph | None = None
