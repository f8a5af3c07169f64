"""The options that a log was read with, and their reuse on a later file."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NoReturn

import pandas as pd

from tfrecs.io import roles
from tfrecs.io.roles import Column
from tfrecs.names import COLUMN_ROLES

_INHERITED_OPTIONS = (
    "sep",
    "encoding",
    "header",
    "sheet",
    "dayfirst",
    "min_rating",
    "min_interactions",
)


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `tfrecs.read`. None means unspecified, and False disabled.

    `Interactions` and models record them with each column resolved to its name, so that
    a later feed is read as the training log was.

    Attributes:
        weight: The column of weights or of event types.
        event_weights: The weight of each event type, keyed by `roles.event_name`.
    """

    user: Column = None
    item: Column = None
    time: Column = None
    rating: Column = None
    label: Column = None
    quantity: Column = None
    weight: Column = None
    event_weights: dict[str, float] | None = None
    sep: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | int | None = None
    dayfirst: bool | None = None
    min_rating: float | None = None
    min_interactions: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the specified options as JSON values."""
        return {
            name: value for name, value in asdict(self).items() if value is not None
        }

    def get_columns(self) -> dict[str, Column]:
        return {role: getattr(self, role) for role in COLUMN_ROLES}

    def record_columns(self, columns: Mapping[str, Hashable]) -> ReadOptions:
        """Return these options with the column that each role was read from."""
        names: dict[str, Any] = {
            role: name if isinstance(name, int) else str(name)
            for role, name in columns.items()
        }
        return replace(self, **names)

    def inherit(self, recorded: ReadOptions) -> ReadOptions:
        """Fill the unspecified options from `recorded`, except for the columns."""
        inherited = {
            name: getattr(recorded, name)
            for name in _INHERITED_OPTIONS
            if getattr(self, name) is None
        }
        if self.event_weights is None and self.weight in (None, recorded.weight):
            inherited["event_weights"] = recorded.event_weights
        return replace(self, **inherited)

    def inherit_columns(
        self, recorded: ReadOptions, frame: pd.DataFrame
    ) -> ReadOptions:
        """Fill the unspecified columns from `recorded`, where `frame` has them.

        A column that `frame` lacks stays unspecified, so it is inferred.
        """
        inherited = {}
        for role in (*COLUMN_ROLES, "weight"):
            column = getattr(recorded, role)
            is_usable = column is False or roles.has_column(frame, column)
            if getattr(self, role) is None and is_usable:
                inherited[role] = column
        options = replace(self, **inherited)
        inherits_weights = self.event_weights is recorded.event_weights
        if self.event_weights is not None and recorded.event_weights is None:
            return replace(options, weight=self.weight)  # The recorded one has amounts.
        if inherits_weights and options.weight is None:
            return replace(options, event_weights=None)
        return options

    def check_values(self, recorded: ReadOptions) -> None:
        """Raise `ValueError` if these options select other positives than `recorded`."""
        if self.min_rating is not None and is_column(recorded.rating):
            min_rating = None if self.min_rating is False else self.min_rating
            if min_rating != recorded.min_rating:
                _raise_conflict("min_rating", min_rating, recorded.min_rating)
        for event, weight in (self.event_weights or {}).items():
            if (recorded.event_weights or {}).get(event, weight) != weight:
                _raise_conflict("weight", self.event_weights, recorded.event_weights)

    def check_columns(self, recorded: ReadOptions, frame: pd.DataFrame) -> None:
        """Raise `ValueError` if a role gets another column than the recorded one.

        Any column may replace one that `frame` lacks.
        """
        for role in (*COLUMN_ROLES, "weight"):
            column = getattr(self, role)
            recorded_column = getattr(recorded, role)
            if column is None or not roles.has_column(frame, recorded_column):
                continue
            recorded_index = roles.locate(frame, recorded_column, role)
            if column is False or roles.locate(frame, column, role) != recorded_index:
                _raise_conflict(role, column, recorded_column)


def is_column(column: Column) -> bool:
    return column is not None and column is not False


def _raise_conflict(name: str, value: object, recorded_value: object) -> NoReturn:
    raise ValueError(
        f"{name}= conflicts with how the model's log was read. Received: {value!r}; "
        f"recorded: {recorded_value!r}. Omit the option, or train a new model with it."
    )
