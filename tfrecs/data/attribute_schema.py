"""The roles and types of a table's columns, fixed when each is first read."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

# Substitutions that Python and an export both apply, in order, to a lower-case name.
# `In stock?` equals `in_stock`, but `C++` differs from `C#` and `size_1_5` from `size_15`.
COLUMN_KEY_RULES = (
    (r":(token|float)(_seq)?$", ""),
    (r"[^\pL\pM\pN\pS#%&]+", "_"),
    (r"(^|\PN)_", r"\1"),
    (r"_(\PN|$)", r"\1"),
)
# A column of these kinds has had no usable value, so its type is not fixed yet.
UNTYPED_KINDS = ("empty", "nested")


class ColumnType(NamedTuple):
    """How a column is parsed.

    Attributes:
        kind, spelling: As in `items.Attribute`.
        is_boolean: Whether every value must be a word of `data.flags`.
    """

    kind: str
    spelling: str = ""
    is_boolean: bool = False


@dataclass(frozen=True)
class Schema:
    """What earlier tables fixed. A later table is parsed and checked by it.

    Attributes:
        id_name, title_name: The columns with these roles, or "".
        column_types: The type of each other column, by name.
    """

    id_name: str = ""
    title_name: str = ""
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)


def get_column_key(name: str) -> str:
    """Return the spelling that all variants of a column's name share."""
    key = unicodedata.normalize("NFC", name).strip().lower()
    for pattern, replacement in COLUMN_KEY_RULES:
        key = regex.sub(pattern, replacement, key)
    return key


def make_unique_names(names: Iterable[object]) -> list[str]:
    """Return the names as text, with a suffix such as `.1` on each repeated one."""
    unique_names: dict[str, None] = {}
    for name in map(str, names):
        candidate = name
        suffix = 0
        while candidate in unique_names:
            suffix += 1
            candidate = f"{name}.{suffix}"
        unique_names[candidate] = None
    return list(unique_names)


def match_columns(names: Sequence[str], known_names: Iterable[str]) -> dict[str, str]:
    """Map each name to the known column that it spells, exactly or unambiguously."""
    known_names = list(known_names)
    matches = {name: name for name in names if name in known_names}
    keys = {name: get_column_key(name) for name in names if name not in matches}
    known_keys = {n: get_column_key(n) for n in known_names if n not in matches}
    key_counts = Counter(keys.values())
    for name, key in keys.items():
        candidates = [n for n, known_key in known_keys.items() if known_key == key]
        if key and key_counts[key] == 1 and len(candidates) == 1:
            matches[name] = candidates[0]
    return matches
