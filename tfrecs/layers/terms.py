"""The protocol of the terms that read the log itself: repeats, carts and sales."""

from __future__ import annotations

import numpy as np

from tfrecs.data.corpus import Corpus
from tfrecs.layers.base import (
    CorpusLayer,
    is_on,
    reseed,
)
from tfrecs.pipelines.sparse import (
    Sources,
)

RULE_STEP_SCALE = 5.0  # A term's few weights must cross whole units of the logit.


class Term(CorpusLayer):
    """A part of the logit beside the branches, which a fit keeps only if it gains.

    Attributes:
        label: What explanations and the fit's summary call it.
        switch: 1 while it counts, and 0 if the data has no use for it.
    """

    label: str

    def bind(self, sources: Sources, rng: np.random.Generator) -> None:
        """Creates fresh weights, and switches the term on if it suits the corpus."""
        with self.creating():
            self.switch = self.add_array(
                "switch", self.suits(sources.corpus), trainable=False
            )
            self.create_weights(sources.corpus)
        for layer in self.sublayers():
            reseed(layer, rng)

    @property
    def on(self) -> bool:
        return is_on(self.switch)

    def suits(self, corpus: Corpus) -> bool:
        raise NotImplementedError

    def create_weights(self, corpus: Corpus) -> None:
        raise NotImplementedError
