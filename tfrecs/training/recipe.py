"""What `model.fit(train)` does, as data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tfrecs import checks
from tfrecs.data.histories import Histories
from tfrecs.layers.branch import Branch
from tfrecs.layers.interactions import LeadingDot
from tfrecs.pipelines.block_stream import WHOLE_CATALOGUE_LIMIT, BlockShape
from tfrecs.pipelines.visit_stream import VisitShape
from tfrecs.training.losses import LOSSES

_FEWEST_STEPS = 8


class TrainingDiverged(FloatingPointError, ValueError):
    def __init__(self) -> None:
        super().__init__(
            "Training diverged: the loss is NaN or infinite. Lower the learning rate, "
            "or check the ratings for extreme values, then fit again."
        )


@dataclass(frozen=True)
class Stage:
    """A stretch of training.

    Attributes:
        name: For messages.
        shares: Each branch's share of the logit, during the stage and after it.
        trains: The branches that learn.
        learning_rate: The peak rate.
        epochs: The length when validation does not decide it.
        slices: In a search and its finish, how many epochs one pass over the rows is cut
            into, so that a very long log is validated and stored more often.
        blocks: How blocks are cut or histories packed. None trains pair by pair, as the
            papers do.
        optimizer: `row_adam`, or the name of a Keras optimiser.
        patience: How many epochs without a gain end the search.
        least_gain: The share by which the figure must rise to count as a gain.
        finish: The epochs on every row, as a share of those that the search kept.
        warm_up: Whether the towers meet in an inner product instead of their own
            interaction, which is far cheaper and gives that one a good start.
        fewest, floor: The least length of a search from a solved start, and of the
            finish, as shares of `epochs`.
        table_pace: The factor on the steps of the tables that have a row for each id.
        table_decay: Their weight decay, in the steps that read them.
        feature_pace: A further factor on the steps, but not the decay, of features' tables.
        gentle_on: Trained branches that go on learning, at a tenth of the rate.
        pairs, weight_l2: Pair by pair, the size of a batch, and λ in the penalty
            ½·λ·|θ|² on the branches' weights.
    """

    name: str
    shares: tuple[float, ...]
    trains: tuple[int, ...]
    learning_rate: float
    epochs: int
    blocks: BlockShape | VisitShape | None = field(default_factory=BlockShape)
    optimizer: str = "row_adam"
    patience: int = 3
    least_gain: float = 0.004
    finish: float = 0.5
    warm_up: bool = False
    fewest: float = 0.5
    floor: float = 0.25
    gentle_on: tuple[int, ...] = ()
    pairs: int = 256
    weight_l2: float = 0.0
    table_pace: float = 1.0
    table_decay: float = 0.0
    feature_pace: float = 1.0
    slices: int = 1

    def __post_init__(self) -> None:
        if not self.learning_rate > 0:
            raise ValueError(
                f"learning_rate must be positive, not {self.learning_rate}."
            )

    def active(self, branches: Sequence[Branch]) -> dict[int, Branch]:
        """The branches that score during the stage, by their places in the model."""
        found = {at: branches[at] for at, share in enumerate(self.shares) if share}
        for at, branch in found.items() if self.warm_up else ():
            width = branch.interaction.dot_width(branch.user.width)
            found[at] = replace(branch, interaction=LeadingDot(width))
        return found


@dataclass(frozen=True)
class Recipe:
    """The stages, and the objective that they share.

    Attributes:
        loss: `log`, `softmax` or `bpr`.
        l2: The penalty on tower outputs, as a multiple of the data's noise level.
        negatives: How much a user's negatives weigh against their positives. Pair by
            pair it is the number drawn for each positive.
        recency: Whether training predicts what comes next; `auto` lets validation say.
        table_l2: The same as `l2`, for the table that reads a user's history.
        monitor: The validation figure that stops training: `ndcg` or `auc`.
        solved: Whether fresh towers start from an SVD of the matrix.
        validated: Whether validation decides the stages' lengths.
    """

    stages: tuple[Stage, ...]
    loss: str = "log"
    l2: float = 0.18
    negatives: float = 8
    recency: bool | str = False
    monitor: str = "ndcg"
    table_l2: float = 0.0
    solved: bool = False
    validated: bool = True

    def __post_init__(self) -> None:
        checks.one_of("loss", self.loss, LOSSES)
        checks.one_of("recency", self.recency, (True, False, "auto"))
        if not (0 <= self.l2 < math.inf and 0 < self.negatives < math.inf):
            raise ValueError(
                f"l2 must be 0 or more and negatives above 0, but they are {self.l2} "
                f"and {self.negatives}."
            )
        if self.in_pairs and (self.loss != "log" or self.l2 or self.table_l2):
            raise ValueError(
                'preset="paper" has the published loss and penalty. Leave out loss=, '
                "l2= and table_l2=."
            )

    @property
    def in_pairs(self) -> bool:
        return any(stage.blocks is None for stage in self.stages)

    @property
    def in_visits(self) -> bool:
        return any(isinstance(stage.blocks, VisitShape) for stage in self.stages)

    def for_order(self, ordered: bool) -> Recipe:
        """With recency a few rows of the table carry a whole history, so L2 moves from
        the table to the outputs."""
        if not ordered:
            return self
        return replace(self, l2=2 * self.l2, table_l2=0)

    def ratio(self, histories: Histories) -> float:
        """What the negatives of a typical user weigh, after the cap in the loss."""
        users, items = histories.used_shape
        if self.in_visits:
            return items
        return max(min(self.negatives, items * users / max(len(histories), 1) - 1), 1)

    def shape(
        self, shape: BlockShape, histories: Histories, ordered: bool
    ) -> BlockShape:
        """A stage's blocks, sized for this data."""
        if ordered:
            shape = replace(
                shape, predict="next", repeat_power=0.5, positives=shape.horizon
            )
        rows = int(shape.repeats(histories.lengths).sum())
        steps = max(math.ceil(rows / shape.users), _FEWEST_STEPS)
        shape = replace(shape, users=max(math.ceil(rows / steps), min(rows, 8)))
        wide = shape.items >= WHOLE_CATALOGUE_LIMIT // 4
        if wide and histories.reach <= WHOLE_CATALOGUE_LIMIT:
            few = ordered or self.loss == "bpr"
            return replace(
                shape, items=histories.reach, positives=shape.positives * few
            )
        return shape

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Recipe:
        def stage(fields: dict[str, Any]) -> Stage:
            blocks = fields["blocks"]
            blocks = blocks and (VisitShape if "visits" in blocks else BlockShape)(
                **blocks
            )
            tuples = {
                name: tuple(each)
                for name, each in fields.items()
                if isinstance(each, list)
            }
            return Stage(**{**fields, **tuples, "blocks": blocks})

        return cls(**{**config, "stages": tuple(map(stage, config["stages"]))})
