"""Decides which column holds the user, item, time, rating, label, quantity and weight."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NoReturn

import pandas as pd

from tfrecs.io import values

# A name, a position from 0, None to look for it, or False for "none".
Column = str | int | bool | None
EventWeights = Mapping[Any, float]
# A column of numbers, weights for event types, or a column and weights for its types.
Weight = Column | EventWeights | tuple[Column, EventWeights]

IDS = ("user", "item")
_USER = "(user|customer|client|member|visitor|account|reviewer|buyer|shopper|listener)"
_ITEM = (
    "(item|product|movie|book|article|artist|track|song|game|video|anime|business|"
    "recipe|content|course|venue|film)"
)
_KEY = "(id|no|number|key|code|uuid)"
# An earlier pattern wins, so `product_id` is preferred to a `product_name` beside it.
USUAL_NAMES = {
    "user": [
        f"{_USER}(id|no|number|key)|user|uid",
        f"{_USER}(name|{_KEY}|uniqueid)?",
        "session(id)?",
        f"{_USER}?email(address)?",
    ],
    "item": [
        f"{_ITEM}{_KEY}|item|iid|isbn|asin|sku|stockcode",
        _ITEM,
        f"(parent|lineitem|variant|{_ITEM})(asin|sku)",
        f"(lineitem|{_ITEM})(name|title)|title",
    ],
    "time": [
        "timestamp(ms)?|ts|datetime|unix(review)?time",
        "time|date|tdat|(created|purchased|rated|ordered|viewed)at|"
        "(event|invoice|order|purchase|transaction|review|rating)(date|time|timestamp)",
    ],
    "rating": [
        "(book|user)?rating|ratings|stars|overall",
        "score|weight|playcount|plays",
    ],
    "label": ["label", "clicked|click|isclick"],
    "quantity": [
        "quantity|qty",
        "(line|lineitem|item|product|order|sales)?(quantity|qty|units)"
        "(ordered|purchased|sold)?|menge|anzahl|cantidad|quantit[éà]|quantidade|aantal",
    ],
}
# Dates that describe the person or the product, and long numbers that are codes.
_OTHER_DATES = ".*(birth|release|publi|signup|regist|join|expir).*|dob"
_NOT_TIMES = {"date": _OTHER_DATES, "epoch": f"{_OTHER_DATES}|.*(phone|{_KEY})"}
_VERDICT = "(is)?(liked?|recommended|relevant|positive)|thumbsup|vote|feedback|target"


def plain_name(name: Hashable) -> str:
    """`User-ID`, `userId` and RecBole's `user_id:token` all give `userid`."""
    untyped = re.sub(r":(token|float)(_seq)?$", "", str(name).strip())
    return re.sub(r"[\W_]", "", untyped.casefold())


def named(columns: Sequence[Hashable], patterns: Sequence[str]) -> list[int]:
    """The positions of the columns that match the first pattern that any does."""
    names = list(map(plain_name, columns))
    found = ([at for at, n in enumerate(names) if re.fullmatch(p, n)] for p in patterns)
    return next(filter(None, found), [])


def recogniser(given: Iterable[object]) -> Callable[[str], object]:
    """Tells whether a cell is a usual column name, or one of those given."""
    own = [plain_name(n) for n in given if isinstance(n, str) and not n.isdecimal()]
    usual = re.compile("|".join(chain(*USUAL_NAMES.values(), filter(None, own))))
    return lambda cell: usual.fullmatch(plain_name(cell))


def ask(frame: pd.DataFrame, doubt: str, remedy: str) -> NoReturn:
    """Stops with the columns, some of their values, and the option to pass."""
    shown = (
        f"{name!r} ({', '.join(values.written(cells).str[:24].unique()[:2])})"
        for name, cells in frame.iloc[:20, :100].items()
    )
    raise ValueError(f"{doubt} The columns are {', '.join(shown)}. Pass {remedy}.")


def locate(frame: pd.DataFrame, wanted: str | int, option: str) -> int:
    """The position of a column that was asked for by name or by position."""
    columns = list(frame.columns)
    found = [at for at, name in enumerate(columns) if name == wanted]
    found = found or named(columns, [plain_name(wanted)])
    if not found and str(wanted).isdecimal() and int(wanted) < len(columns):
        return int(wanted)
    if len(found) != 1:
        problem = "Several columns are named" if found else "There is no column"
        ask(frame, f"{problem} {wanted!r}.", f"a name or a position as {option}=")
    return found[0]


def has_column(frame: pd.DataFrame, column: Column) -> bool:
    """Return whether the frame has this name or, without a header, this position."""
    if column is None or column is False:
        return False
    return plain_name(column) in map(plain_name, frame.columns)


def _candidates(frame: pd.DataFrame, role: str, free: list[int]) -> list[int]:
    """The free columns that have the role's name or, failing that, its content."""
    names = list(frame.columns)
    if found := named([names[at] for at in free], USUAL_NAMES[role]):
        return [free[at] for at in found]
    bare = [at for at in free if isinstance(names[at], int)]
    if role == "time":
        for kind, other in _NOT_TIMES.items():
            usable = (at for at in free if not named([names[at]], [other]))
            if found := [c for c in usable if values.content(frame.iloc[:, c]) == kind]:
                return found
    if role == "rating":
        return [at for at in bare if values.content(frame.iloc[:, at]) == "small"]
    return bare[:1] if role in IDS else []


def find_roles(frame: pd.DataFrame, wanted: Mapping[str, Column]) -> dict[str, int]:
    """The position of each role: those asked for, then those that leave no doubt."""
    asked = {r: c for r, c in wanted.items() if c is not None and c is not False}
    found = {role: locate(frame, column, role) for role, column in asked.items()}
    if len(set(found.values())) < len(found):
        ask(frame, f"One column was given two roles: {asked}.", "a column for each")
    for role in (
        r for r, c in wanted.items() if c is None or (r in IDS and c is False)
    ):
        free = [at for at in range(frame.shape[1]) if at not in found.values()]
        matches = _candidates(frame, role, free)
        names = [frame.columns[at] for at in matches]
        option = f"one as {role}=" + ("" if role in IDS else f", or {role}=False")
        if len(matches) > 1:
            ask(frame, f"The {role} could be any of {names}.", option)
        if role in IDS and not matches:
            ask(frame, f"No {role} column was found.", option)
        if role in IDS and _is_time(frame, matches[0], free):
            ask(frame, f"Column {names[0]!r} holds times, so not the {role}.", option)
        found |= dict(zip([role], matches, strict=False))
    return {role: found[role] for role in wanted if role in found}


def event_name(value: object) -> str:
    """`Add to cart` and `add_to_cart` are one type, as are 2 and 2.0."""
    text = str(value).strip().casefold()
    return re.sub(r"[\s_]|(?<=[^\W\d])-|(?<=\d)\.0$", "", text)


def split_weight(weight: Any) -> tuple[Column, dict[str, float] | None]:
    """The column and the weights for event types, where either is given."""
    if not isinstance(weight, Mapping | tuple):
        return weight, None
    column, by_event = weight if isinstance(weight, tuple) else (None, weight)
    for event, value in by_event.items():
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise ValueError(
                f"The weight of {event!r} must be a number from 0 up, not {value!r}. To "
                "name the column too, pass weight=(column, weights)."
            )
    return column, {event_name(event): float(w) for event, w in by_event.items()}


def find_weight(
    frame: pd.DataFrame,
    column: Column,
    by_event: EventWeights | None,
    taken: Mapping[str, int],
) -> dict[str, int]:
    """The weight's position, if one was asked for. It may be a quantity or a rating too."""
    if column is not None and column is not False:
        return {"weight": locate(frame, column, "weight")}
    if by_event is None:
        return {}
    found = [
        at
        for at in range(frame.shape[1])
        if at not in (taken["user"], taken["item"])
        and values.written(frame.iloc[:2000, at]).map(event_name).isin(by_event).mean()
        > 0.05
    ]
    if len(found) != 1:
        doubt = "Several columns hold" if found else "No column holds"
        ask(frame, f"{doubt} the types {list(by_event)}.", "weight=(column, weights)")
    return {"weight": found[0]}


def _is_time(frame: pd.DataFrame, at: int, free: list[int]) -> bool:
    """Long ids look like epoch times. A name clears them, as does a later time."""
    kind, later = values.content(frame.iloc[:, at]), [c for c in free if c > max(at, 1)]
    doubtful = kind == "epoch" and isinstance(frame.columns[at], int) and later
    return kind == "date" or bool(doubtful and not _candidates(frame, "time", later))


def check_verdicts(
    frame: pd.DataFrame,
    roles: Mapping[str, int],
    wanted: Mapping[str, Column],
    seen: dict[Hashable, set[float]],
) -> None:
    """Stops at a column that may mark dislikes, which would otherwise count as likes.

    `seen` gathers each column's signs over all pieces, as a file may be sorted by them.
    """
    if wanted["label"] is not None or "label" in roles:
        return
    settled = [at for r, at in roles.items() if r != "rating" or wanted[r] is not None]
    settled += named(list(frame.columns), USUAL_NAMES["quantity"])
    for name, column in (c for at, c in enumerate(frame.items()) if at not in settled):
        found = seen[name] = seen.get(name) or values.signs(column[:50])
        if 2 not in found:
            found |= values.signs(column)
        telling = isinstance(name, int) or {-1, 1} <= found or named([name], [_VERDICT])
        if telling and 2 not in found and len(found) > 1:
            remedy = f"label={name!r} or rating={name!r}, or label=False to ignore it"
            ask(frame, f"Column {name!r} may be a label that marks dislikes.", remedy)
