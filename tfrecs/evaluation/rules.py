"""The simple rules that a practitioner already has, as rivals for a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse
import scipy.special

from tfrecs import memory
from tfrecs.data.corpus import Corpus
from tfrecs.data.encoding import Matrix
from tfrecs.data.sales import HALF_LIVES
from tfrecs.ranking.answers import Answers
from tfrecs.ranking.batches import Lists
from tfrecs.ranking.requests import Requests

_CELLS_AT_ONCE = 1 << 22
_LARGEST_INVERSE, _MOST_PRODUCTS, _MOST_COSINES = 10_000, 2 * 10**9, 10**8
_MOST_CELLS = 10**10  # Users × items, where every pair gets a score.


class Rule:
    """Scores every item from a user's decayed history, and answers as a model does.

    Args:
        corpus: The training rows.
        half_life: The baskets after which an item of a history weighs half, or None.

    Attributes:
        choices: The values of its setting that validation chooses among.
        dense: Whether it can favour any item, and not only those of the history.
    """

    name: ClassVar[str]
    choices: ClassVar[dict[str, tuple[Any, ...]]]
    dense: ClassVar[bool] = True

    def __init__(self, corpus: Corpus, half_life: float | None = None) -> None:
        self.corpus, self.half_life = corpus, half_life
        self.repeats = corpus.timeline.repeats

    @classmethod
    def obstacle(cls, corpus: Corpus) -> str | None:
        """Why it cannot run on these rows, if it cannot."""
        users, items = corpus.histories.shape
        products = np.sum(corpus.histories.lengths.astype(float) ** 2)
        if users * items > _MOST_CELLS:
            return f"{users:,} users by {items:,} items are too many to score"
        if products > _MOST_PRODUCTS:
            return (
                f"the histories hold {products:,.0f} pairs of items, which is too many"
            )
        return None

    @cached_property
    def base(self) -> np.ndarray:
        """Added to every score. What sells now settles ties, and is what a stranger gets."""
        return 1e-9 * self.corpus.selling.astype(float)

    def scores(self, histories: Matrix) -> np.ndarray:
        """[queries, items], from their weighted items."""
        raise NotImplementedError

    def cart_scores(self, carts: Matrix) -> np.ndarray:
        return self.scores(carts)

    @cached_property
    def histories(self) -> Matrix:
        """Users × items, each time that a user had an item weighed by its age."""
        timeline = self.corpus.timeline
        if self.half_life is None or timeline.times is None:
            return self.corpus.histories.matrix()
        ages = timeline.starts[timeline.owners + 1] - 1 - np.arange(len(timeline))
        baskets = timeline.baskets
        matrix = replace(baskets, starts=baskets.starts[timeline.starts]).matrix()
        matrix.data = np.repeat(0.5 ** (ages / self.half_life), baskets.lengths).astype(
            "f"
        )
        matrix.sum_duplicates()
        return matrix

    def ranker(self) -> Rule:
        return self

    def recommend(
        self, users: Any, k: int = 10, *, exclude_seen: bool | None = None
    ) -> pd.DataFrame:
        """As a model's."""
        return Answers(self).recommend(users, k, exclude_seen=exclude_seen)  # type: ignore[arg-type]

    @staticmethod
    def _rows(matrix: Matrix, users: np.ndarray) -> Matrix:
        return scipy.sparse.diags_array((users >= 0).astype(np.float32)) @ matrix[users]

    def for_users(
        self, users: np.ndarray, k: Any, allowed: None, exclude_seen: bool | None
    ) -> Lists:
        if allowed is not None:
            raise ValueError("A simple rule ranks all items. Leave out allow=.")
        unseen = not self.repeats if exclude_seen is None else exclude_seen
        banned = self._rows(self.corpus.seen.matrix(), np.where(unseen, users, -1))
        return self._best(self.scores, self._rows(self.histories, users), banned, k)

    def for_requests(self, requests: Requests, k: Any) -> Lists:
        carts = requests.cart.matrix()
        return self._best(self.cart_scores, carts, carts, k)

    def logits(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        distinct, owners = np.unique(users, return_inverse=True)
        queries, found = (
            self._rows(self.histories, distinct),
            np.full(len(users), -np.inf),
        )
        for rows in _chunks(*queries.shape):
            mine = (owners >= rows.start) & (owners < rows.stop) & (items >= 0)
            scores = self.scores(queries[rows]) + self.base
            found[mine] = scores[owners[mine] - rows.start, items[mine]]
        return found

    def _best(self, score: Callable, queries: Matrix, banned: Matrix, k: Any) -> Lists:
        (count, width), parts = queries.shape, []
        lengths = np.broadcast_to(np.minimum(k, width), count)
        columns, leaders = np.arange(width), np.argsort(-self.base, kind="stable")
        for rows in _chunks(count, width if self.dense else _CELLS_AT_ONCE // 256):
            some, left_out, most = (
                queries[rows],
                banned[rows],
                lengths[rows].max(initial=1),
            )
            if not self.dense:
                enough = most + np.diff(left_out.indptr).max(initial=0)
                columns = np.union1d(some.indices, leaders[:enough])
                some, left_out = some[:, columns], left_out[:, columns]
            scores = score(some) + self.base[columns]
            scores[left_out.nonzero()] = -np.inf
            places = np.argpartition(-scores, most - 1, 1)[:, :most]
            order = np.lexsort([places, -np.take_along_axis(scores, places, 1)])
            places = np.take_along_axis(places, order, 1)
            values = np.take_along_axis(scores, places, 1)
            real = (np.arange(most) < lengths[rows, None]) & (values > -np.inf)
            owners, ranks = np.nonzero(real)
            parts.append(
                (owners + rows.start, columns[places[real]], values[real], ranks + 1)
            )
        lists = Lists(*map(np.concatenate, zip(*parts, strict=True)))
        return lists._replace(scores=scipy.special.expit(lists.values))


def _chunks(count: int, width: int) -> Iterator[slice]:
    size = max(_CELLS_AT_ONCE // width, 1)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


class BestSellers(Rule):
    """Each item's share of recent sales. Its `half_life` is in 64ths of all sales."""

    name, choices, dense = "Recent best sellers", {"half_life": HALF_LIVES}, False

    @classmethod
    def obstacle(cls, corpus: Corpus) -> str | None:
        return None if corpus.timeline.sales else "the rows have no times on one clock"

    @cached_property
    def base(self) -> np.ndarray:
        sales: Any = self.corpus.timeline.sales
        return sales.recent(self.half_life) + super().base

    def scores(self, histories: Matrix) -> np.ndarray:
        return np.zeros(histories.shape)


class BuyAgain(Rule):
    """The user's own decayed counts."""

    name, choices, dense = "Buy it again", {"half_life": (9, 1, 3, 27, 81)}, False

    @classmethod
    def obstacle(cls, corpus: Corpus) -> str | None:
        return None if corpus.timeline.repeats else "few people come back for an item"

    def scores(self, histories: Matrix) -> np.ndarray:
        return histories.toarray()


class Neighbours(Rule):
    """Σ cosine(i, j) over the history, by shared users or, for a cart, shared baskets."""

    name, choices = "Item neighbours", {"half_life": (None, 1, 4, 16)}

    @classmethod
    def obstacle(cls, corpus: Corpus) -> str | None:
        rows = corpus.histories
        cosines = min(np.sum(rows.lengths.astype(float) ** 2), rows.width**2)
        if cosines > _MOST_COSINES:
            return f"it could have {cosines:,.0f} cosines, which is too many"
        return super().obstacle(corpus)

    @cached_property
    def _by_users(self) -> Any:
        return _cosines(self.corpus.histories.matrix())

    @cached_property
    def _by_baskets(self) -> Any:
        timeline = self.corpus.timeline
        return (
            _cosines(timeline.baskets.matrix())
            if timeline.has_carts
            else self._by_users
        )

    def scores(self, histories: Matrix) -> np.ndarray:
        return _dense(histories @ self._by_users)

    def cart_scores(self, carts: Matrix) -> np.ndarray:
        return _dense(carts @ self._by_baskets)


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def _cosines(groups: Matrix) -> Any:
    """Items × items, dense where that is faster. An item is not its own neighbour."""
    unit = groups @ scipy.sparse.diags_array(np.maximum(groups.sum(0), 1) ** -0.5)
    cosines = (unit.T @ unit).tocoo()
    cosines.data[cosines.row == cosines.col] = 0
    return (
        cosines.toarray()
        if 5 * cosines.nnz > cosines.shape[0] ** 2
        else cosines.tocsr()
    )


class EASE(Rule):
    """x·(I − P / diag P), with P = (XᵀX + λ·I)⁻¹ (Steck, 2019).

    With fewer users than items, P is applied through (X·Xᵀ + λ·I)⁻¹ instead.
    """

    name, choices = "EASE", {"l2": (500, 100, 2500), "half_life": (None, 2, 12)}

    def __init__(
        self, corpus: Corpus, half_life: float | None = None, l2: float = 500
    ) -> None:
        super().__init__(corpus, half_life)
        self.l2 = l2

    @classmethod
    def obstacle(cls, corpus: Corpus) -> str | None:
        side = min(corpus.histories.shape)
        if side > _LARGEST_INVERSE or 20 * side**2 > memory.free():
            return f"it would invert a matrix of {side:,} rows, which is too large"
        return super().obstacle(corpus)

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray, Matrix | None]:
        rows = self.corpus.histories.matrix()
        dual = rows.shape[0] < rows.shape[1]
        gram = (rows @ rows.T if dual else rows.T @ rows).toarray()
        gram[np.diag_indices_from(gram)] += self.l2
        inverse = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False)
        if not dual:
            return inverse, np.diag(inverse), None
        columns = rows.T.tocsr()
        parts = (columns[some] for some in _chunks(*columns.shape))
        own = [part.multiply(part @ inverse).sum(1) for part in parts]
        return inverse, 1 - np.concatenate(own), rows

    def scores(self, histories: Matrix) -> np.ndarray:
        inverse, diagonal, rows = self._solved
        if rows is None:
            return histories - histories @ inverse / diagonal
        return (
            histories
            - (histories - (histories @ rows.T).toarray() @ inverse @ rows) / diagonal
        )


RULES = (BestSellers, BuyAgain, Neighbours, EASE)
