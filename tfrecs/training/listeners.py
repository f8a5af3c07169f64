"""Keras's callbacks and `History`, for a fit of several phases."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras

Logs = dict[str, Any]
_WORTH_TELLING, _FIRST_ESTIMATE = 10, 30  # Seconds.


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class _Progress(keras.callbacks.ProgbarLogger):
    """Keras's bar, under a line with the time that the whole fit has left.

    Attributes:
        epochs_left: How many are expected, with the current one.
    """

    def __init__(self, epochs: int | None) -> None:
        super().__init__()
        self._total, self.epochs_left = f"/{epochs}" if epochs else "", 0
        self._latest: float | None = None  # The seconds that an epoch took.

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params({**params, "epochs": 1})  # So that Keras prints no title.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        left = (self._latest or 0) * self.epochs_left
        told = f", about {_duration(left)} left" * (left >= _WORTH_TELLING)
        print(f"Epoch {epoch + 1}{self._total}{told}", flush=True)
        super().on_epoch_begin(epoch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(batch, logs)
        now = time.monotonic()
        if not batch:
            self._traced = now
        elif self._latest is None and now - self._traced >= _FIRST_ESTIMATE:
            self._latest = (now - self._traced) / batch * self.target
            left = self._latest * (self.epochs_left - batch / self.target)
            print(
                "\n" * (self.verbose == 1) + f"About {_duration(left)} left", flush=True
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        self._latest = time.monotonic() - self._traced


class Listeners(keras.callbacks.CallbackList):
    """The user's callbacks. They hear of all phases as one run of epochs.

    `EarlyStopping` is the exception: it ends a phase and restores that phase's best
    weights, so that it neither skips the later ones nor undoes the finish on all rows.
    """

    def __init__(
        self,
        model: keras.Model,
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: int,
        epochs: int | None,
        most_epochs: int,
    ) -> None:
        early = keras.callbacks.EarlyStopping
        self._stoppers = [each for each in callbacks if isinstance(each, early)]
        others = [each for each in callbacks if not isinstance(each, early)]
        progress = _Progress(epochs)
        super().__init__(
            others + [progress] * bool(verbose),
            add_history=True,
            model=model,
            verbose=verbose,
            epochs=epochs or most_epochs,
            steps=None,
        )
        self._progress = progress
        self._watching: list[keras.callbacks.Callback] = []
        self.phase_ended = model.stop_training = False

    @property
    def stopped(self) -> bool:
        return bool(self.model.stop_training)

    @contextmanager
    def phase(self, optimizer: Any, steps: int, may_end_early: bool) -> Iterator[None]:
        """Shows callbacks the phase's optimiser, so that they can set its rate."""
        compiled, self.model.optimizer = self.model.optimizer, optimizer
        self.set_params({**self.params, "steps": steps})
        self._watching, self.phase_ended = self._stoppers * may_end_early, False
        for stopper in self._watching:
            stopper.set_model(self.model)
            stopper.on_train_begin()
        try:
            yield
            for stopper in self._watching:
                stopper.on_train_end()
        finally:
            self.model.optimizer = compiled

    def expect(self, epochs: int) -> None:
        self._progress.epochs_left = epochs

    def on_learnt(self) -> None:
        self.model.trained = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_learnt()  # Before a callback saves the model.
        super().on_epoch_end(epoch, logs)
        stopped = self.stopped
        for stopper in self._watching:
            stopper.on_epoch_end(epoch, logs)
        self.phase_ended, self.model.stop_training = self.stopped, stopped

    def finish(self, phases: Sequence[str], logs: Sequence[Logs]) -> Any:
        """The `History`, with a phase for every epoch and NaN for a figure it lacks."""
        self.on_train_end(logs[-1] if logs else {})
        history, names = self.model.history, {name: 0 for each in logs for name in each}
        history.epoch = list(range(len(logs)))
        history.history = {
            **{name: [each.get(name, math.nan) for each in logs] for name in names},
            "phase": list(phases),
        }
        return history
