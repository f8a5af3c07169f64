"""What `tfrecs train` knows of the version that it replaces."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tfrecs.data.corpus import Corpus
from tfrecs.data.read_options import ReadOptions
from tfrecs.names import MODELS
from tfrecs.serving.retraining.options import BuildOptions

if TYPE_CHECKING:
    from tfrecs.models.recommender import Recommender


@dataclass(frozen=True)
class LiveVersion:
    """A directory's live version.

    Attributes:
        description: The version's description.
        build_options: How its model was built, if that was recorded.
        model: Its model, if it has one that can be loaded.
        is_inherited: Whether a new model takes over its attributes and graph.
    """

    description: dict[str, Any]
    build_options: BuildOptions | None
    model: Recommender | None
    is_inherited: bool

    @property
    def inherited_corpus(self) -> Corpus | None:
        if self.model is None or not self.is_inherited:
            return None
        return self.model.corpus

    def has_same_positives(self, options: ReadOptions) -> bool:
        """Return whether `options` select positives as the live version's log did."""
        if self.model is None:
            return False
        recorded = self.model.corpus.read_options or options
        has_same_weights = recorded.event_weights == options.event_weights
        return has_same_weights and recorded.min_rating == options.min_rating

    def get_rebuild_options(
        self, options: BuildOptions, class_name: str
    ) -> BuildOptions | None:
        """Return options that build the live model on a new log, if there are any.

        Args:
            options, class_name: Those of the new model. The result equals `options` if
                both are built alike, as far as is recorded.
        """
        if self.model is None:
            return None
        live_name = self.description["model"]
        if self.build_options is None and live_name == class_name:
            return options
        if live_name not in MODELS or (live_name == "KNI" and not self.is_inherited):
            return None
        recorded = self.build_options or BuildOptions(live_name)
        return replace(recorded, seed=options.seed, attributes=options.attributes)
