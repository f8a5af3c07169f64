"""Refuses a model that the machine could not train, or could train but not ask."""

from __future__ import annotations

from collections.abc import Sequence

from tfrecs import memory
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import SIDES
from tfrecs.layers.branch import Branch

# Weights, momentum, and up to three snapshots while validation chooses.
_BYTES_PER_WEIGHT = 4 * 5
# A table of outputs exists three times while it is made, and twice in an export's check.
_BYTES_PER_OUTPUT = 4 * 3


def require_memory(name: str, corpus: Corpus, branches: Sequence[Branch]) -> None:
    towers = [(b.tower(side), side, b.interaction) for b in branches for side in SIDES]
    weights = sum(tower.table_floats(corpus, side) for tower, side, _ in towers)
    outputs = sum(
        len(corpus.ids(side)) * interaction.part_width(tower.width)
        for tower, side, interaction in towers
    )
    memory.require(
        f"{name} with {len(corpus.user_ids):,} users and {len(corpus.item_ids):,} items",
        max(weights * _BYTES_PER_WEIGHT, weights * 4 + outputs * _BYTES_PER_OUTPUT),
        "Choose a smaller width, or drop rare ids with min_interactions=.",
    )
