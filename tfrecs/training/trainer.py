"""Runs a list of phases, and undoes those that validation does not favour."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecs.data.histories import Histories
from tfrecs.pipelines.block_stream import BlockShape
from tfrecs.pipelines.sparse import Sources
from tfrecs.training import solving
from tfrecs.training.checkpoint import Arrays, Checkpoint
from tfrecs.training.listeners import Listeners, Logs
from tfrecs.training.phases import Outcome, Phase
from tfrecs.training.recipe import Stage, TrainingDiverged
from tfrecs.training.steps import Feed, Job, Step
from tfrecs.training.validation import Validation
from tfrecs.training.weighing import scale_of_branches, weigh_terms

SEARCH_LIMIT = 4  # A search runs for at most this many times the stage's epochs.
_USUAL_SEARCH = 0.7  # Of the stage's epochs.
_ROWS_IN_A_LONG_EPOCH = 1 << 15
_GAIN_OF_A_BRANCH = 0.01
_NOISE = 0.02  # A smaller fall from the best figure is no reason to go back.


@dataclass
class Progress:
    """Where a fit stands. With the weights, it is all that a checkpoint needs.

    Attributes:
        phase, epoch: The current phase, and how many of its epochs are done.
        ordered: Whether training predicts what comes next.
        figure: The validation figure of the phases that were kept.
        scale: The factor on the branches' shares once the fit has ended.
        searched: That figure after each epoch of the current search.
        kept: For each phase that validation judged, its epochs; None if it was undone.
        names, logs: The phase and the figures of every epoch so far.
    """

    phase: int = 0
    epoch: int = 0
    ordered: bool = False
    figure: float = -math.inf
    scale: float = 1.0
    searched: list[float] = field(default_factory=list)
    kept: dict[str, int | None] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    logs: list[Logs] = field(default_factory=list)


class Trainer:
    """Trains the job's layers.

    Args:
        job: The layers, the corpus and the settings.
        listeners: The callbacks.
        validation: The rows to search on, and the pairs that are held out from them.
        checkpoint: Where the position is kept after every epoch.
        emphasis: How many times as often as usual each user is visited, [users].
    """

    def __init__(
        self,
        job: Job,
        listeners: Listeners,
        validation: tuple[Sources, Histories] | None = None,
        checkpoint: Checkpoint | None = None,
        emphasis: np.ndarray | None = None,
    ) -> None:
        self._job, self._listeners, self._checkpoint = job, listeners, checkpoint
        self._held: Any
        self._rest, self._held = validation or (job.sources, None)
        self._emphasis = emphasis
        self._steps: dict[str, Step] = {}
        self._validations: dict[tuple, Validation] = {}
        self._saved: Arrays = {}  # Snapshots, and the state of optimisers not yet made.
        self.progress = Progress()

    def run(self, phases: Sequence[Phase], ordered: bool) -> None:
        """Runs the phases, from the checkpoint's position if there is one."""
        self._phases = phases
        self._set_ordered(ordered)
        if self._checkpoint and (stored := self._checkpoint.load()):
            self.progress, self._saved = Progress(**stored[0]), stored[1]
            _assign(self._job.variables, self._saved.pop("now"))
            self._listeners.on_learnt()
        judged = any(phase.action == "search" for phase in phases)
        for phase in phases[self.progress.phase :]:
            if self._listeners.stopped:
                break
            if phase.action == "solve":
                self._solve(phase, judged)
            elif phase.action == "search":
                self._search(phase)
            else:
                self._train(phase, judged)
            self.progress.phase, self.progress.epoch = self.progress.phase + 1, 0
        if self._listeners.stopped and judged:
            self._catch_up(phases[0].stage)
        self._job.head.shares.assign(self._job.head.shares * self.progress.scale)
        if (optimizer := self._job.optimizer) is not None and optimizer.built:
            optimizer.finalize_variable_values(self._job.trainable_weights)
        if not all(np.isfinite(tf.reduce_sum(w)) for w in self._job.trainable_weights):
            raise TrainingDiverged

    def _solve(self, phase: Phase, judged: bool) -> None:
        """Starts the towers from an SVD, whose factors also decide on recency."""
        job, progress = self._job, self.progress
        sources = self._rest if judged else job.sources
        histories, decides = (
            sources.corpus.histories,
            judged and job.recipe.recency == "auto",
        )
        if not (decides or self._starts_solved()):
            return
        branches = [branch for branch in job.branches if solving.solved_rank(branch)]
        rank = max(map(solving.solved_rank, branches), default=solving.RANK)
        if job.recipe.in_visits:
            factors = solving.factorise_visits(sources.corpus.timeline, rank, job.seed)
        else:
            factors = solving.factorise(histories, rank, job.seed)
        if decides:
            self._set_ordered(solving.order_matters(histories, self._held, factors))
        if not self._starts_solved():
            return
        self._enter(phase.stage, sources)
        if judged:
            self._snapshot("before")
            progress.figure = self._figure(phase.stage)
        for branch in branches:
            solving.start_from(branch, sources, factors)
        # A branch that joins later has its features, but starts out silent.
        solving.imitate_dot([b for b in branches if b.interaction.imitates_dot], 0)
        if judged:
            self._judge(phase, self._figure(phase.stage), 0)

    def _starts_solved(self) -> bool:
        """In blocks, predicting the next items ends better from a random start."""
        recipe = self._job.recipe
        return recipe.solved and (recipe.in_visits or not self.progress.ordered)

    def _judge(self, phase: Phase, figure: float, epochs: int) -> None:
        """Keeps the phase if its figure beats the one before, and otherwise undoes it."""
        before = self._saved.pop("before")
        if figure > self.progress.figure:
            self.progress.figure, self.progress.kept[phase.name] = figure, epochs
        else:
            _assign(self._job.variables, before)
            self.progress.kept[phase.name] = None

    def _search(self, phase: Phase) -> None:
        """Trains while validation improves, and is undone unless that gains."""
        progress, stage = self.progress, phase.stage
        joining = phase.optional and stage is not self._job.recipe.stages[0]
        if not progress.epoch:
            self._snapshot("before")
            progress.searched = []
            if not phase.optional:
                progress.figure = -math.inf
            if joining:  # Its validation has fewer items, so the bar is measured again.
                progress.figure = self._figure(stage) * (1 + _GAIN_OF_A_BRANCH)
        figures, monitored = progress.searched, f"val_{self._job.recipe.monitor}"
        # Unsolved vectors start near zero, so the first epochs can look like a plateau.
        solved = joining or progress.kept.get("solve") is not None
        fewest = self._usual_epochs(phase, stage.fewest if solved else 0.5)

        def levelled() -> bool:
            earlier = max([progress.figure, *figures[: -stage.patience]])
            waited = len(figures) >= max(fewest, stage.patience)
            return waited and max(figures) <= earlier * (1 + stage.least_gain)

        most = stage.epochs * phase.slices * (SEARCH_LIMIT if phase.optional else 1)
        for logs in self._epochs(phase, most, self._rest, levelled):
            figures.append(logs[monitored])
            if figures[-1] >= max(figures):
                self._snapshot("best")
        length, best = len(figures), max(figures)
        at_best = self._saved.pop("best", None)
        if figures[-1] < best * (1 - _NOISE):
            _assign(self._job.variables, at_best)
            length = figures.index(best) + 1
        if joining and best > progress.figure and not self._joiners_gain(stage):
            best = -math.inf
        if self._job.recipe.monitor == "auc":
            progress.scale = scale_of_branches(self._job.head, self._validation(stage))
        self._judge(phase, best, length)
        for term in weigh_terms(self._job.head, self._validation(stage)):
            progress.kept[term.label], self._step(stage).traced = None, None

    def _joiners_gain(self, stage: Stage) -> bool:
        """Whether the gain comes from the branches that joined, and not from the others'
        having trained for longer."""
        shares, with_them = self._job.head.shares, self._figure(stage)
        shares.assign(np.array(self._job.recipe.stages[0].shares, np.float32))
        without = self._figure(stage)
        shares.assign(np.array(stage.shares, np.float32))
        return with_them > without * (1 + _GAIN_OF_A_BRANCH)

    def _train(self, phase: Phase, judged: bool) -> None:
        """Trains on every row, at a falling rate."""
        if count := self._length(phase, self.progress.kept):
            for _ in self._epochs(
                phase, count, self._job.sources, validates=not judged
            ):
                pass

    def _length(self, phase: Phase, kept: Outcome) -> int:
        """The epochs of a phase on every row, given what the searches kept."""
        stage = phase.stage
        if phase.action != "finish":
            return phase.epochs or self._usual_epochs(phase, phase.share)
        searched = kept[f"{stage.name} search"]
        if searched is None and stage is not self._job.recipe.stages[0]:
            return 0
        floor = self._usual_epochs(phase, stage.floor)
        return max(math.ceil((searched or 0) * stage.finish), floor, phase.slices)

    def _epochs_left(self) -> int:
        """A guess, in which a search takes its usual length, or else ends soon."""
        done, kept, left = self.progress.epoch, dict(self.progress.kept), 0
        for phase in self._phases[self.progress.phase :]:
            if phase.action == "search":
                usual = self._usual_epochs(phase, _USUAL_SEARCH)
                length = kept[phase.name] = max(usual, done + phase.stage.patience)
            else:
                length = self._length(phase, kept)
            left, done = left + length - done, 0
        return left

    def _hand_over(self, stage: Stage) -> None:
        """After a warm-up's epoch, each interaction copies the inner product."""
        if stage.warm_up:
            solving.imitate_dot([self._job.branches[at] for at in stage.trains], 1)

    def _catch_up(self, stage: Stage) -> None:
        """Stopped by a callback, the model still learns from the held-out rows."""
        if any(name.endswith(" train") for name in self.progress.names):
            return
        shares, step = self._job.head.shares.numpy(), self._step(stage)
        self._enter(stage, self._job.sources)
        feed = step.feed(self._job.sources, self._job.seed, 0)
        pace = Phase("train", stage, rate=0.3).pace
        for _ in step.epoch(feed, pace):
            pass
        self._hand_over(stage)
        self._job.head.shares.assign(shares)

    def _epochs(
        self,
        phase: Phase,
        count: int,
        sources: Sources,
        done: Callable[[], bool] = lambda: False,
        validates: bool = True,
    ) -> Iterator[Logs]:
        """Yields each epoch's logs, before that epoch is stored and announced."""
        progress, listeners = self.progress, self._listeners
        step = self._step(phase.stage)
        self._enter(phase.stage, sources)
        seed = self._job.seed * 1009 + progress.phase
        feed = step.feed(sources, seed, progress.epoch, self._emphasis, phase.slices)
        with listeners.phase(step.optimizer, feed.steps, validates):
            while progress.epoch < count and not (progress.epoch and done()):
                listeners.expect(self._epochs_left())
                listeners.on_epoch_begin(number := len(progress.logs))
                loss = self._epoch(step, feed, phase, count)
                self._hand_over(phase.stage)
                logs = {"loss": loss}
                if validates and self._held is not None:
                    logs |= self._validation(phase.stage)()
                yield logs
                progress.epoch += 1
                progress.names.append(phase.name)
                progress.logs.append(logs)
                self._store()
                listeners.on_epoch_end(number, logs)
                if listeners.stopped or listeners.phase_ended:
                    break

    def _epoch(self, step: Step, feed: Feed, phase: Phase, count: int) -> float:
        def pace(done: float) -> float:
            return phase.pace((self.progress.epoch + done) / count)

        listeners, batch, loss = self._listeners, 0, 0.0
        listeners.on_train_batch_begin(0)
        for batch, loss in step.epoch(feed, pace):
            if not math.isfinite(loss):
                raise TrainingDiverged
            listeners.on_train_batch_end(batch, {"loss": loss})
            if listeners.stopped:
                break
            if batch + 1 < feed.steps:
                listeners.on_train_batch_begin(batch + 1)
        return loss

    def _enter(self, stage: Stage, sources: Sources) -> None:
        head = self._job.head
        head.shares.assign(np.array(stage.shares, np.float32))
        # The biases must not know the rows that are held out.
        if head.fixed_bias or not (self.progress.logs or self._job.trained):
            head.count(sources.corpus.histories)

    def _set_ordered(self, ordered: bool) -> None:
        self.progress.ordered = ordered
        for branch in self._job.branches:
            for switch in branch.user.recency_switches():
                switch.assign(float(ordered))

    def _step(self, stage: Stage) -> Step:
        if stage.name not in self._steps:
            step = self._steps[stage.name] = Step(
                self._job, stage, self.progress.ordered
            )
            _assign(step.optimizer.variables, self._saved.pop(step.state_name, None))
        return self._steps[stage.name]

    def _validation(self, stage: Stage) -> Validation:
        key = stage.shares, stage.warm_up
        if key not in self._validations:
            branches, job = stage.active(self._job.branches), self._job
            self._validations[key] = Validation(
                self._rest, self._held, branches, job.head, job.seed
            )
        return self._validations[key]

    def _figure(self, stage: Stage) -> float:
        return self._validation(stage)()[f"val_{self._job.recipe.monitor}"]

    def _usual_epochs(self, phase: Phase, share: float) -> int:
        """A share of the stage's usual length, which shrinks as epochs get longer.

        Not so where users have free vectors, as those learn only once an epoch.
        """
        job, stage = self._job, phase.stage
        epochs = share * stage.epochs * phase.slices
        towers = (branch.user for branch in stage.active(job.branches).values())
        if isinstance(stage.blocks, BlockShape) and all(
            t.reads_history for t in towers
        ):
            histories = job.sources.corpus.histories
            shape = job.recipe.shape(stage.blocks, histories, self.progress.ordered)
            rows = shape.repeats(histories.lengths).sum()
            epochs *= min(math.sqrt(_ROWS_IN_A_LONG_EPOCH / rows), 1)
        return math.ceil(epochs)

    def _snapshot(self, name: str) -> None:
        self._saved[name] = [variable.numpy() for variable in self._job.variables]

    def _store(self) -> None:
        if self._checkpoint:
            live = {s.state_name: s.optimizer.variables for s in self._steps.values()}
            live["now"] = self._job.variables
            arrays = {name: [v.numpy() for v in each] for name, each in live.items()}
            self._checkpoint.save(asdict(self.progress), self._saved | arrays)


def _assign(variables: Sequence[Any], values: Sequence[np.ndarray] | None) -> None:
    for variable, value in zip(variables, values, strict=True) if values else ():
        variable.assign(value)
