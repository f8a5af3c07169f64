"""The ranker for NumPy arrays of any length, in batches of bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrecs.data.histories import Histories
from tfrecs.pipelines.sparse import Entries
from tfrecs.ranking.ranker import Ranker, Request
from tfrecs.ranking.requests import Requests
from tfrecs.ranking.retrieval import traced

_CELLS_AT_ONCE = 1 << 21
_FEWEST_ROWS = 128  # Fewer would read the item table too often.
_PAIRS_AT_ONCE = 1 << 17
_ROWS, _LISTS = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None], tf.int32)
_MASK, _FLAG = tf.TensorSpec([1, None], tf.bool), tf.TensorSpec([], tf.bool)
_ENTRIES = _ROWS, _ROWS, _ROWS, tf.TensorSpec([None], tf.float32)


class Lists(NamedTuple):
    """Ranked lists laid end to end: which query, which item row, its logit or
    cosine, and the score that a user sees."""

    queries: np.ndarray
    items: np.ndarray
    values: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray | None = None


def _entries(lists: Histories, rows: slice) -> Entries:
    """Some rows, with ages that count their baskets."""
    starts = lists.starts[rows.start : rows.stop + 1]
    some, lengths = slice(starts[0], starts[-1]), np.diff(starts)
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    ages = 0 * owners
    if lists.baskets is not None:
        ages = lists.baskets[starts[1:][owners] - 1] - lists.baskets[some]
    fields = owners, lists.columns[some], ages, lists.counts[some]
    return Entries(*map(tf.constant, fields))


class BatchRanker:
    """With `once` it traces nothing, as a graph is slower to make than to do without."""

    def __init__(self, ranker: Ranker, *, once: bool = False) -> None:
        self.ranker, self.corpus = ranker, ranker.corpus
        self._traced: Callable = (lambda function, *specs: function) if once else traced
        self.repeats, self._graphs = ranker.repeats, dict[tuple, Callable]()
        self._size = max(_CELLS_AT_ONCE // ranker.frozen.size, _FEWEST_ROWS)

    def _graph(
        self, stored: bool, filtered: bool, timed: bool, lists: tuple[str, ...]
    ) -> Callable:
        """One for each kind of request, so that none builds what it does not read."""
        ranker = self.ranker

        def call(users: Any, k: Any, allowed: Any, unseen: Any, *fields: Any) -> Any:
            request, count = Request(k, users if stored else None), tf.size(k)
            given = {
                name: Entries(*fields[4 * at :][:4]) for at, name in enumerate(lists)
            }
            if history := given.pop("history", None):
                events = ranker.fresh(history.rows, history.columns, count)
                if timed:
                    events = events._replace(ages=history.ages)
                if ranker.frozen.entries != "rating":
                    events = events._replace(values=history.values)
                request = request._replace(history=events)
            sets: Any = {
                name: ranker.unordered(*e[:2], count) for name, e in given.items()
            }
            sets |= {"allowed": allowed, "exclude_seen": unseen} if filtered else {}
            top = ranker.answer(request._replace(**sets))
            return top.items, top.logits, top.scores(), top.count

        if (kind := (stored, filtered, timed, lists)) not in self._graphs:
            self._graphs[kind] = self._traced(
                call, _ROWS, _ROWS, _MASK, _FLAG, *_ENTRIES * len(lists)
            )
        return self._graphs[kind]

    @cached_property
    def _rank(self) -> Callable:
        def call(rows: tf.Tensor, k: tf.Tensor) -> Any:
            top = self.ranker.rank(rows[:, 0], rows[:, 1:])
            return top.items, top.logits, top.scores(), tf.minimum(top.count, k)

        return self._traced(call, _LISTS, _ROWS)

    @cached_property
    def _pairs(self) -> Callable:
        return self._traced(self.ranker.pairs, _ROWS, _ROWS)

    def _lists(
        self,
        function: Callable,
        queries: np.ndarray,
        k: int | np.ndarray,
        *shared: object,
        lists: Sequence[Histories] = (),
    ) -> Lists:
        most = self.ranker.frozen.size
        each = np.minimum(k, most) if isinstance(k, np.ndarray) else min(k, most)
        ks = np.broadcast_to(each, len(queries)).astype(np.int32)
        constants = [tf.constant(value) for value in shared]

        def chunks() -> Iterator[tuple[np.ndarray, ...]]:
            for start in range(0, max(len(queries), 1), self._size):
                some = slice(start, start + self._size)
                top = function(
                    tf.constant(queries[some]),
                    tf.constant(ks[some]),
                    *constants,
                    *(field for each in lists for field in _entries(each, some)),
                )
                items, values, scores, counts = (field.numpy() for field in top)
                rows, ranks = np.nonzero(np.arange(items.shape[1]) < counts[:, None])
                yield (
                    rows + start,
                    items[rows, ranks],
                    values[rows, ranks],
                    ranks + 1,
                    scores[rows, ranks],
                )

        return Lists(*map(np.concatenate, zip(*chunks(), strict=True)))

    def _answer(
        self,
        users: np.ndarray,
        k: int | np.ndarray,
        allowed: np.ndarray | None,
        exclude_seen: bool | None,
        **lists: Histories,
    ) -> Lists:
        unseen = not self.repeats if exclude_seen is None else bool(exclude_seen)
        function = self._graph(
            not lists or bool((users >= 0).any()),
            allowed is not None or unseen == self.repeats,
            "history" in lists and lists["history"].baskets is not None,
            tuple(lists),
        )
        mask = np.ones((1, 1), bool) if allowed is None else allowed[None]
        return self._lists(function, users, k, mask, unseen, lists=list(lists.values()))

    def for_users(
        self,
        users: np.ndarray,
        k: int | np.ndarray,
        allowed: np.ndarray | None = None,
        exclude_seen: bool | None = None,
    ) -> Lists:
        return self._answer(users, k, allowed, exclude_seen)

    def for_requests(
        self,
        requests: Requests,
        k: int | np.ndarray,
        allowed: np.ndarray | None = None,
        exclude_seen: bool | None = None,
    ) -> Lists:
        users, history, cart, like = requests
        lists = {name: each for name, each in (("cart", cart), ("like", like)) if each}
        return self._answer(users, k, allowed, exclude_seen, history=history, **lists)

    def rank(self, users: np.ndarray, candidates: np.ndarray, k: int) -> Lists:
        """The best `k` of each user's own candidates, [users, n]."""
        return self._lists(self._rank, np.column_stack([users, candidates]), k)

    def similar(
        self, items: np.ndarray, k: int, allowed: np.ndarray | None = None
    ) -> Lists:
        starts = np.append(0, np.cumsum(items >= 0)).astype(np.int32)
        like = Histories(
            starts, items[items >= 0], self.ranker.frozen.size, np.ones(starts[-1], "f")
        )
        return self._answer(
            np.full(len(items), -1, np.int32), k, allowed, None, like=like
        )

    def logits(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The logit of each pair of rows."""
        starts = range(0, max(len(users), 1), _PAIRS_AT_ONCE)
        chunks = (slice(start, start + _PAIRS_AT_ONCE) for start in starts)
        return np.concatenate(
            [self._pairs(tf.constant(users[c]), tf.constant(items[c])) for c in chunks]
        )
