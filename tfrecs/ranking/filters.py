"""The filters that Python's calls take, as a mask or as a request's terms."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrecs.data.ids import UNKNOWN, as_index, id_texts

_MAX_SUGGESTION_CANDIDATES = 20_000


class Filters(NamedTuple):
    """Lists of items, then mappings from a column to one value or several."""

    allow: Any = None
    deny: Any = None
    where: Mapping[Any, Any] | None = None
    without: Mapping[Any, Any] | None = None

    def _items(self, name: str) -> list[str]:
        given = getattr(self, name)
        if isinstance(given, Mapping | pd.DataFrame):
            raise TypeError(
                f"{name}= takes one list of items, not a {type(given).__name__}. For a "
                "list for each user, call recommend once for each."
            )
        return [] if given is None else _texts(given)

    def _rules(self, name: str) -> list[tuple[str, str]]:
        given = getattr(self, name)
        if not isinstance(given, Mapping | None):
            raise TypeError(
                f"{name}= takes a dict such as {{'shelf': ['tea', 'cups']}}."
            )
        return [
            (str(column), unicodedata.normalize("NFC", value))
            for column, values in (given or {}).items()
            for value in _texts(values)
        ]

    def get_column_names(self) -> set[str]:
        return {name for name, _ in self._rules("where") + self._rules("without")}

    def terms(self) -> list[str]:
        """For the `recommend` signature."""
        listed = [f"{n}:{item}" for n in ("allow", "deny") for item in self._items(n)]
        return listed + [
            f"{n}:{c}={v}" for n in ("where", "without") for c, v in self._rules(n)
        ]

    def mask(self, ranker: Any) -> np.ndarray:
        """Marks the items that may be offered."""
        allow, deny = (
            ranker.corpus.item_ids.rows(self._items(n)) for n in ("allow", "deny")
        )
        # The extra slot takes the unknown ids.
        allowed = np.full(ranker.frozen.size + 1, self.allow is None)
        allowed[allow], allowed[deny] = True, False
        if self.where is None and self.without is None:
            return allowed[:-1]
        where = self._rules("where")
        without = self._rules("without")
        attribute_filter = ranker.attribute_filter
        mask, columns, values = attribute_filter.apply_to_one_row(
            *(
                tf.constant(pairs, tf.string, [len(pairs), 2])
                for pairs in (where, without)
            )
        )
        columns = columns.numpy()
        for index in np.flatnonzero(values.numpy() == UNKNOWN):
            name, value = (where + without)[index]
            if columns[index] == UNKNOWN:
                raise ValueError(describe_unknown_column(name, attribute_filter.names))
            if index >= len(where) and value:
                labels = attribute_filter.columns[columns[index]].labels
                raise ValueError(_describe_unknown_value(name, value, labels))
        return allowed[:-1] & mask.numpy()


def describe_unknown_column(name: str, known_names: Sequence[str]) -> str:
    return (
        f"A filter names the unknown column {name!r}. The model's are {list(known_names)}. "
        "Give it an item table with that column, as items= or through set_items."
    )


def _describe_unknown_value(name: str, value: str, labels: pd.Index) -> str:
    candidates = labels[:_MAX_SUGGESTION_CANDIDATES].tolist()
    nearest = difflib.get_close_matches(value.lower(), candidates, cutoff=0)
    return (
        f"without= names a value that the column {name!r} has never had, so it would "
        f"exclude nothing. Received: {value!r}. The nearest values are {nearest}."
    )


def _texts(values: Any) -> list[str]:
    """An empty list becomes "", which nothing matches."""
    return id_texts(as_index(values)).tolist() or [""]
