"""The id rule, and the map between raw ids and private row numbers."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrecs.io.values import MISSING, TEXT, cast

UNKNOWN = -1
_PLAIN = ("integer", "floating", "string")
# An export applies these two in turn, as `plain_id` does.
PADDING, WHOLE_NUMBER = r"^[\s\pZ]+|[\s\pZ]+$", r"^(-?[0-9]+)\.0+$"
_WORD = r"[!-~]*[A-DF-Za-df-z](?:.*[!-~])?"  # Not a number, and with no padding.
_is_integer = re.compile(r"0|-?[1-9][0-9]{0,17}").fullmatch


def id_text(value: Any) -> str:
    """The one spelling of an id: 196, 196.0 and "196" give "196"; missing gives ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", errors="surrogateescape")
    if not pd.api.types.is_scalar(value) and isinstance(value, list | set | dict):
        raise TypeError(f"An id must be text or a number, but got {value!r}.")
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def plain_id(text: str) -> str:
    """An id without the stray spaces and the `.0` that spreadsheets leave."""
    text = text.strip()
    return re.sub(WHOLE_NUMBER, r"\1", text) if ".0" in text else text


def as_index(ids: Any) -> pd.Index:
    """One id or several, as an index. A string is one id, not a list of letters."""
    if isinstance(ids, pd.Index | pd.Series | np.ndarray) and ids.ndim == 1:
        return pd.Index(ids)
    if hasattr(ids, "numpy"):
        ids = ids.numpy()
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    # Inference would turn a large integer beside a float or None into a float.
    index = pd.Index(list(ids), dtype=object, tupleize_cols=False)
    uniform = index.inferred_type in _PLAIN
    return pd.Index(list(index)) if uniform else index


def id_texts(values: pd.Index) -> pd.Index:
    """`id_text` of every value."""
    if values.hasnans or values.inferred_type not in ("integer", "string"):
        return pd.Index([id_text(value) for value in values], dtype=object)
    return values.astype(str).astype(object)


def joined(parts: Sequence[pd.Index]) -> pd.Index:
    """The ids end to end. pandas would round large integers to join them to floats."""
    if len({part.dtype for part in parts}) == 1 and parts[0].dtype != object:
        return parts[0].append(list(parts[1:]))
    values = np.concatenate([part.to_numpy(object) for part in parts])
    return pd.Index(values, dtype=object, tupleize_cols=False)


def numbered(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """`pd.factorize` with int32 codes. Small integers index a table, which is five
    times as fast as hashing them."""
    kind = column.dtype
    if isinstance(kind, pd.ArrowDtype) and kind.kind == "i" and not column.hasnans:
        return numbered(np.asarray(column))
    if isinstance(kind, pd.CategoricalDtype):
        own = pd.Categorical(column).codes
        if not (own == UNKNOWN).any():
            codes, used = numbered(own)
            return codes, np.asarray(kind.categories[used])
    elif isinstance(kind, np.dtype) and kind.kind == "i" and len(column):
        numbers, count = np.asarray(column), len(column)
        if numbers.min() >= 0 and (size := int(numbers.max()) + 1) <= count:
            table = np.full(size, count, np.int32)
            np.minimum.at(table, numbers, np.arange(count, dtype=np.int32))
            distinct = numbers[np.sort(table[table < count])]
            table[distinct] = np.arange(len(distinct))
            return table.take(numbers), distinct
    codes, distinct = pd.factorize(column)
    return codes.astype(np.int32), np.asarray(distinct)


def _plain_integers(column: pd.Series) -> Any:
    """A text column as numbers, if each is only digits with no zero in front."""
    numbers, texts = cast(column, pa.int64()), pa.array(column)
    if numbers is None or texts.null_count or numbers.max() >= 10**18:
        return column
    odd = texts.filter(pc.less(texts, "1"))  # Those that start with 0 or a sign.
    return column if pc.any(pc.not_equal(odd, "0")).as_py() else numbers


def _refuse_rounded(distinct: np.ndarray, texts: list[str]) -> None:
    """Different ids may have merged, and nothing can tell them apart again."""
    floats = [v for v in distinct if isinstance(v, float | np.floating)]
    rounded = [str(v) for v in floats if v - 1 == v or v + 1 == v][:1]
    rounded += [t for t in texts if "+" in t and re.fullmatch(r"\d\.\d+[eE]\+\d+", t)]
    if rounded:
        raise ValueError(
            f"The id {rounded[0]} was rounded by a spreadsheet or by a column of floats, "
            "so different ids may have merged. Export or load the column again, as text."
        )


def _keys(texts: list[str]) -> list[str]:
    """Equal for two spellings of one id, and empty for a missing one."""
    dotted = [text for text in texts if "." in text]
    # Beside an id such as 1.5, the id 1.0 may differ from 1.
    if dotted and not any(re.fullmatch(r"-?\d+\.\d*[1-9]\d*", t) for t in dotted):
        texts = [plain_id(text) if ".0" in text else text for text in texts]
    # Among integers NA is a gap. Among words it may be a band's name.
    present = (text for text in texts if text.lower() not in MISSING)
    if _is_integer(next(present, "")) and all(map(_is_integer, present)):
        return [text if _is_integer(text) else "" for text in texts]
    return texts


class Ids:
    """Distinct raw ids in the type they were given. A position is a row number."""

    def __init__(self, values: pd.Index) -> None:
        self.values = values

    @classmethod
    def factorize(cls, column: Any, *, typed: bool = True) -> tuple[np.ndarray, Ids]:
        """Numbers a column by first appearance. A missing id gets `UNKNOWN`.

        Ids that are not `typed` come from a text file. They are trimmed, and become
        integers if every one is spelt as its integer is, so not "007".
        """
        if not typed and column.dtype == TEXT:
            column = _plain_integers(column)  # They hash faster.
        rows, distinct = numbered(column)
        values = pd.Index(distinct, tupleize_cols=False)
        if pd.api.types.is_integer_dtype(values) or (
            values.inferred_type == "string" and values.str.fullmatch(_WORD).all()
        ):
            return rows, cls(values)
        texts = [t if typed else t.strip() for t in id_texts(values).tolist()]
        _refuse_rounded(distinct, texts)
        keys = _keys(texts)
        if not typed:
            whole = all(map(_is_integer, filter(None, keys)))
            values = pd.Index([int(key or 0) for key in keys] if whole else keys)
        if len(set(keys) - {""}) < len(keys):
            spellings = pd.Index(keys, dtype=object)
            merged, _ = pd.factorize(spellings.where(spellings != ""))
            values = values[(spellings != "") & ~spellings.duplicated()]
            rows = np.append(merged, UNKNOWN).astype(np.int32)[rows]
        mixed = values.dtype == object and values.inferred_type != "string"
        return rows, cls(as_index(list(values)) if mixed else values)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def texts(self) -> pd.Index:
        """The ids as TensorFlow and the server see them."""
        return id_texts(self.values)

    @cached_property
    def aliases(self) -> dict[str, int]:
        """The row of each plain spelling that differs from the one given."""
        if pd.api.types.is_numeric_dtype(self.values):
            return {}
        texts = self.texts.tolist()
        plain = {p: row for row, t in enumerate(texts) if (p := plain_id(t)) != t}
        taken = {"", *texts} if plain else ()
        return {text: row for text, row in plain.items() if text not in taken}

    def rows(self, ids: Any) -> np.ndarray:
        """The row of each id as it is spelt, or else as `plain_id`, or `UNKNOWN`."""
        asked = as_index(ids)
        if asked.dtype == self.values.dtype == np.int64:
            return self.values.get_indexer(asked).astype(np.int32)
        texts = id_texts(asked)
        rows = self.texts.get_indexer(texts).astype(np.int32)
        if (missed := rows == UNKNOWN).any():
            codes, distinct = pd.factorize(texts[missed])
            plain = pd.Index(list(map(plain_id, distinct)), dtype=object)
            aliased = [self.aliases.get(text, UNKNOWN) for text in plain]
            rows[missed] = np.maximum(self.texts.get_indexer(plain), aliased)[codes]
        return rows

    def order(self) -> np.ndarray:
        """The rows sorted by id: as numbers if all are, and otherwise as text."""
        plain = self.values.inferred_type in _PLAIN
        return (self.values if plain else self.texts).argsort()

    def extended(self, other: Ids) -> Ids:
        """These ids in their rows, then the ones that only `other` has."""
        new = other.values[self.rows(other.values) == UNKNOWN]
        if not len(new):
            return self
        values = joined([self.values, new])
        return Ids(as_index(list(values)) if values.dtype == object else values)

    def to_json(self) -> list[Any]:
        """Numbers stay numbers, a UUID is marked as one, and the rest is text."""

        def plain(value: Any) -> Any:
            value = value.item() if isinstance(value, np.number) else value
            if isinstance(value, uuid.UUID):
                return {"uuid": str(value)}
            return value if isinstance(value, int | float) else id_text(value)

        values = self.values.tolist()
        return values if self.values.dtype.kind in "iuf" else list(map(plain, values))

    @classmethod
    def from_json(cls, values: list[Any]) -> Ids:
        return cls(
            as_index([uuid.UUID(v["uuid"]) if type(v) is dict else v for v in values])
        )

    def encoded(self) -> np.ndarray:
        """The ids as UTF-8 bytes, which is all that a server can send back."""
        try:
            return np.array([text.encode() for text in self.texts], dtype=object)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"The id {error.object!r} is not valid UTF-8, so no client could read "
                "it. Decode the ids with their real encoding first."
            ) from None

    def lookup_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys and rows of a TensorFlow table: every id, then the aliases."""
        aliases = Ids(pd.Index(list(self.aliases), dtype=object))
        rows = np.append(np.arange(len(self)), list(self.aliases.values()))
        return np.append(self.encoded(), aliases.encoded()), rows.astype(np.int32)
