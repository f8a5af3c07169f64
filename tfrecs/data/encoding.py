"""Turns one column of a table into weighted features."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import regex
import scipy.sparse
from scipy.sparse import csr_array as Matrix

from tfrecs.data import parsing
from tfrecs.data.items import Attribute

MOST_TOKENS, MOST_TOKENS_OF_A_ROW = 30_000, 64
_KNOTS, _FEW_NUMBERS, _DIRECTIONS, _VECTORS_FITTED = 12, 32, 64, 20_000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"(?V1)[\w--[_{_UNSPACED}]]+")
_PAIR = regex.compile(
    rf"[{_UNSPACED}]{{2}}|(?<![{_UNSPACED}])[{_UNSPACED}](?![{_UNSPACED}])"
)


def words(text: str) -> list[str]:
    """In a script without spaces, each two neighbouring characters count as a word."""
    pairs = [] if text.isascii() else _PAIR.findall(text, overlapped=True)
    return [*_WORD.findall(text), *pairs]


@dataclass(frozen=True, eq=False)
class Encoder:
    """What a column's features are. It is fitted once, so later tables read alike.

    Attributes:
        kind, spelling: As in `Attribute`.
        tokens: The values or the words that at least two ids share.
        weights: Each token's inverse document frequency. For numbers and dates, the
            knots between which a value is shared out. For vectors, their mean above
            their principal directions, [1 + directions, length].
    """

    kind: str
    spelling: str = ""
    tokens: list[str] = field(default_factory=list)
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def fitted(cls, attribute: Attribute, owners: np.ndarray) -> Encoder:
        """`owners` has the id's number for each of the table's rows."""
        blank = cls(attribute.kind, attribute.spelling)
        if attribute.values.empty:
            return blank
        if attribute.kind == "vector":
            vectors = _vectors(attribute)[1]
            vectors = vectors[:: len(vectors) // _VECTORS_FITTED + 1]
            mean = vectors.mean(0)
            directions = np.linalg.svd(vectors - mean, full_matrices=False)[2]
            return replace(blank, weights=np.vstack([mean, directions[:_DIRECTIONS]]))
        if attribute.kind in ("number", "date"):
            numbers = _numbers(attribute).dropna()
            knots = np.unique(numbers)
            if len(knots) > _FEW_NUMBERS:  # Quantiles make a skewed price even.
                knots = np.unique(np.quantile(numbers, np.linspace(0, 1, _KNOTS)))
            return replace(blank, weights=knots if len(knots) > 1 else knots[:0])
        documents = _documents(attribute, owners, owners.max() + 1)
        try:
            weigher = _weigher(min_df=2, max_features=MOST_TOKENS).fit(documents)
        except ValueError:  # No token is shared.
            return blank
        tokens = weigher.get_feature_names_out().tolist()
        return replace(blank, tokens=tokens, weights=weigher.idf_)

    def __len__(self) -> int:
        return max(len(self.weights) - (self.kind == "vector"), 0)

    def extended(self, other: Encoder) -> Encoder:
        """These features in their places, then the tokens that only `other` has."""
        if not len(self):
            return other
        new = ~pd.Index(other.tokens).isin(self.tokens)
        if not new.any():
            return self
        return replace(
            self,
            tokens=[*self.tokens, *pd.Index(other.tokens)[new]],
            weights=np.append(self.weights, other.weights[new]),
        )

    def encode(self, attribute: Attribute, owners: np.ndarray, count: int) -> Matrix:
        """A row of unit length, or an empty one, for each id: [count, features]."""
        if attribute.values.empty or not len(self):
            return Matrix((count, len(self)), dtype=np.float32)
        if self.tokens:
            weigher = _weigher(vocabulary=self.tokens)
            weigher.idf_ = self.weights
            matrix = weigher.transform(_documents(attribute, owners, count))
            return unit_rows(heaviest(Matrix(matrix), MOST_TOKENS_OF_A_ROW))
        rows, values = (self._projected if self.kind == "vector" else self._shared_out)(
            attribute
        )
        cells = np.ones(len(rows)), (owners[rows], np.arange(len(rows)))
        return unit_rows(Matrix(cells, (count, len(rows))) @ Matrix(values))

    def convert_features(self, features: Matrix, source: Encoder) -> Matrix:
        """Return features from the encoder `source` as this one would give them.

        It is exact for shared tokens, and a linear approximation for other kinds.
        """
        conversion: Any = Matrix((len(source), len(self)))
        if self.tokens and source.tokens:
            indices = pd.Index(self.tokens).get_indexer(source.tokens)
            shared = np.flatnonzero(indices >= 0)
            scales = self.weights[indices[shared]] / source.weights[shared]
            conversion = Matrix((scales, (shared, indices[shared])), conversion.shape)
        elif self.kind == source.kind and len(self) and len(source):
            if self.kind != "vector":
                conversion = self._interpolate_knots(source.weights)
            elif self.weights.shape[1] == source.weights.shape[1]:
                conversion = source.weights[1:] @ self.weights[1:].T
        return unit_rows(features @ Matrix(conversion))

    def _interpolate_knots(self, numbers: Any) -> np.ndarray:
        """Return each number's shares of its two nearest knots, `[numbers, knots]`."""
        knot_indices = np.arange(len(self))
        positions = np.interp(numbers, self.weights, knot_indices)
        return np.maximum(1 - abs(positions[:, None] - knot_indices), 0)

    def _projected(self, attribute: Attribute) -> tuple[np.ndarray, np.ndarray]:
        rows, vectors = _vectors(attribute)
        if vectors.shape[1] != self.weights.shape[1]:
            raise ValueError(
                f"The vectors in {attribute.name!r} have {vectors.shape[1]} numbers, but "
                f"the model's had {self.weights.shape[1]}. Use the same encoder for both."
            )
        return rows, (vectors - self.weights[0]) @ self.weights[1:].T

    def _shared_out(self, attribute: Attribute) -> tuple[np.ndarray, np.ndarray]:
        numbers = _numbers(attribute).dropna()
        return numbers.index.to_numpy(), self._interpolate_knots(numbers)


def _weigher(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # It takes a second.

    return TfidfVectorizer(analyzer=list, sublinear_tf=True, **options)


def _documents(attribute: Attribute, owners: np.ndarray, count: int) -> list[list[str]]:
    """The tokens of each id."""
    documents: list[list[str]] = [[] for _ in range(count)]
    texts, prose = attribute.values, attribute.kind == "text"
    for owner, text in zip(owners[texts.index].tolist(), texts, strict=True):
        text = "true" if attribute.kind == "flag" else text.casefold()
        documents[owner] += words(text) if prose else [text]
    return documents


def _numbers(attribute: Attribute) -> pd.Series:
    """Numbers, or dates in days, by the table's row; NaN for what cannot be read."""
    texts, spelling = attribute.values, attribute.spelling
    if attribute.kind == "number":
        return pd.Series(parsing.amounts(texts, spelling), texts.index)
    dayfirst = {"day": True, "month": False}.get(spelling)
    try:
        dates = parsing.dates(texts, dayfirst)
    except ValueError as error:
        raise ValueError(f"In the column {attribute.name!r}: {error}") from None
    return pd.Series(
        (dates - np.datetime64(0, "D")) / np.timedelta64(1, "D"), texts.index
    )


def _vectors(attribute: Attribute) -> tuple[np.ndarray, np.ndarray]:
    """The table's rows that have a vector, and those vectors."""
    cells = attribute.values
    if len(lengths := set(map(len, cells))) > 1:
        raise ValueError(
            f"The vectors in {attribute.name!r} have from {min(lengths)} to "
            f"{max(lengths)} numbers. Give them one length, or drop the column."
        )
    vectors = np.array(cells.tolist(), np.float32)
    finite = np.isfinite(vectors).all(1)
    return cells.index.to_numpy()[finite], vectors[finite]


def unit_rows(matrix: Matrix) -> Matrix:
    norms = np.sqrt(matrix.multiply(matrix).sum(1))
    scales = scipy.sparse.diags_array(1 / np.maximum(norms, 1e-12))
    return Matrix(scales @ matrix, dtype=np.float32)


def heaviest(matrix: Matrix, most: int) -> Matrix:
    """Each row's largest entries, so that a long description costs no more than that."""
    lengths = np.diff(matrix.indptr)
    if lengths.max(initial=0) > most:
        rows = np.repeat(np.arange(len(lengths)), lengths)
        order = np.lexsort([matrix.indices, -matrix.data, rows])
        matrix.data[order[np.arange(len(rows)) - matrix.indptr[rows] >= most]] = 0
        matrix.eliminate_zeros()
    return matrix
