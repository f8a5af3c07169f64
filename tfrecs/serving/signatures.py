"""The signatures: raw ids around the ranker, in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecs.data.ids import UNKNOWN
from tfrecs.layers.lookup import id_table, look_up
from tfrecs.pipelines.sparse import variable
from tfrecs.ranking.ranker import Ranker, Request
from tfrecs.ranking.top import Top
from tfrecs.serving.request_parser import parse_terms

MAX_K = 1000
MAX_ROWS, MAX_LIST, MAX_CELLS = 100_000, 100_000, 10_000_000
REFUSED = -1  # The count, or the score, of a row that cannot be answered.
_TERMS_AT_ONCE, _PAIRS_AT_ONCE = 1 << 18, 1024
Answer = dict[str, tf.Tensor]

INPUTS = {
    "serving_default": ("user", "k"),
    "recommend_excluding": ("user", "exclude", "exclude_length", "k"),
    "recommend_from_history": ("history", "history_length", "k"),
    "rank": ("user", "candidates", "candidates_length"),
    "similar_items": ("item", "k"),
    "score": ("user", "item"),
    "recommend": ("user", "terms", "terms_length", "k"),
}


def input_spec(name: str) -> tf.TensorSpec:
    if name == "k" or name.endswith("_length"):
        return tf.TensorSpec([None], tf.int32, name)
    return tf.TensorSpec(
        [None] if name in ("user", "item") else [None, None], tf.string, name
    )


def _flat(values: tf.Tensor) -> tf.Tensor:
    """The server does not enforce declared shapes, so nothing may rely on them."""
    return tf.reshape(values, [-1])


def _one_each(values: tf.Tensor, batch: tf.Tensor, filler: Any) -> tf.Tensor:
    """One value a row; a shorter vector repeats its last."""
    values = tf.concat([[filler], _flat(values)], 0)
    return tf.gather(values, tf.minimum(tf.range(batch) + 1, tf.size(values) - 1))


def _within(batch: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    return (batch <= MAX_ROWS) & (batch <= MAX_CELLS // tf.maximum(width, 1))


def _in_pieces(
    compute: Callable[[slice], list[tf.Tensor]], rows: Any, size: Any, blanks: list
) -> list[tf.Tensor]:
    """Flat outputs for the first `rows` rows, `size` at a time, each followed by its blank."""
    pieces = (rows + size - 1) // size

    def one(at: tf.Tensor, results: list[tf.TensorArray]) -> Any:
        found = zip(results, compute(slice(at * size, (at + 1) * size)), strict=True)
        return at + 1, [result.write(at, _flat(each)) for result, each in found]

    results = [
        tf.TensorArray(
            b.dtype, pieces + 1, infer_shape=False, element_shape=[None]
        ).write(pieces, b)
        for b in blanks
    ]
    _, results = tf.while_loop(
        lambda at, _: at < pieces, one, (0, results), parallel_iterations=1
    )
    return [result.concat() for result in results]


class _Lists:
    """A list for each row. The server pads one with copies of a real entry, so only
    its length counts."""

    def __init__(self, texts: tf.Tensor, lengths: tf.Tensor, batch: tf.Tensor) -> None:
        texts = _flat(texts)
        self.width = tf.size(texts) // tf.maximum(batch, 1)
        self._texts = tf.reshape(texts[: batch * self.width], [batch, self.width])
        self.lengths = tf.clip_by_value(_one_each(lengths, batch, 0), 0, self.width)
        self.too_long = self.lengths > MAX_LIST

    def cells(self, some: slice) -> tuple[tf.Tensor, tf.Tensor]:
        """The row and the place of each entry in these rows, [n, 2], and its text."""
        lengths = tf.where(self.too_long, 0, self.lengths)[some]
        places = tf.where(tf.range(self.width) < lengths[:, None])
        return tf.cast(places, tf.int32), tf.gather_nd(self._texts[some], places)


class Signatures:
    """Each method is a signature. No value fails one: `k` is clamped, and a row past a
    limit, or with a filter that cannot be applied, is `REFUSED`."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, corpus = ranker, ranker.corpus
        self._user_table = id_table(*corpus.user_ids.lookup_pairs())
        self._item_table = id_table(*corpus.item_ids.lookup_pairs())
        self.tables = self._user_table, self._item_table, ranker.attribute_filter.table
        self._item_texts = variable(corpus.item_ids.encoded())

    def _users(self, ids: tf.Tensor) -> tf.Tensor:
        return _flat(look_up(self._user_table, ids))

    def _items(self, ids: tf.Tensor) -> tf.Tensor:
        return _flat(look_up(self._item_table, ids))

    def _known(self, rows: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        items = self._items(ids)
        places = tf.where(items != UNKNOWN)[:, 0]
        return tf.gather(rows, places), tf.gather(items, places)

    def _listed(self, lists: _Lists, some: slice) -> tuple[tf.Tensor, tf.Tensor]:
        places, ids = lists.cells(some)
        return self._known(places[:, 0], ids)

    def _k(self, k: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(
            _one_each(k, batch, 0), 0, min(MAX_K, self._ranker.frozen.size)
        )

    def _answer(
        self,
        compute: Callable[[slice], Top | tuple[Top, tf.Tensor, tf.Tensor]],
        k: tf.Tensor,
        lists: _Lists | None = None,
        ignored: bool = False,
    ) -> Answer:
        """`compute` gives some rows' `Top` and, with `ignored`, their counts of ignored
        terms and whether each is refused."""
        batch, size = tf.size(k), self._ranker.exact.rows_at_once
        width = tf.maximum(tf.reduce_max(k), 1)
        within = _within(
            batch, width if lists is None else tf.maximum(width, lists.width)
        )
        width, answered = tf.where(within, width, 1), tf.where(within, batch, 0)
        if lists is not None:
            size = tf.clip_by_value(
                _TERMS_AT_ONCE // tf.maximum(lists.width, 1), 1, size
            )

        def piece(some: slice) -> list[tf.Tensor]:
            found: Any = compute(some)
            top, *tallies = found if ignored else [found]
            top = top.widened(width)
            return [
                top.items[:, :width],
                top.scores()[:, :width],
                top.count,
                top.known,
                *tallies,
            ]

        kinds = [
            tf.int32,
            tf.float32,
            tf.int32,
            tf.bool,
            *[tf.int32, tf.bool] * ignored,
        ]
        blanks = [tf.zeros([batch - answered], kind) for kind in kinds]
        items, scores, count, known, *tallies = _in_pieces(
            piece, answered, size, blanks
        )
        is_too_large = ~within if lists is None else ~within | lists.too_long
        refused = is_too_large | tallies[1] if ignored else is_too_large
        count = tf.where(refused, REFUSED, count)
        real = tf.range(width) < count[:, None]
        texts = tf.gather(
            self._item_texts, tf.reshape(tf.maximum(items, 0), [batch, width])
        )
        answer = {
            "items": tf.where(real, texts, ""),
            "scores": tf.where(real, tf.reshape(scores, [batch, width]), 0.0),
            "count": count,
            "known": known & ~refused,
        }
        if lists is not None and ignored:
            answer["ignored"] = tf.where(is_too_large, lists.lengths, tallies[0])
        return answer

    def serving_default(self, user: tf.Tensor, k: tf.Tensor) -> Answer:
        user, k = _flat(user), self._k(k, tf.size(user))
        return self._answer(
            lambda some: self._ranker.answer(Request(k[some], self._users(user[some]))),
            k,
        )

    def recommend_excluding(
        self,
        user: tf.Tensor,
        exclude: tf.Tensor,
        exclude_length: tf.Tensor,
        k: tf.Tensor,
    ) -> Answer:
        user, k = _flat(user), self._k(k, tf.size(user))
        lists = _Lists(exclude, exclude_length, tf.size(k))

        def compute(some: slice) -> Top:
            users, deny = self._users(user[some]), self._listed(lists, some)
            return self._ranker.answer(Request(k[some], users, deny=deny))

        return self._answer(compute, k, lists)

    def recommend_from_history(
        self, history: tf.Tensor, history_length: tf.Tensor, k: tf.Tensor
    ) -> Answer:
        k = self._k(k, tf.size(history_length))
        lists = _Lists(history, history_length, tf.size(k))

        def compute(some: slice) -> Top:
            events = self._ranker.fresh(*self._listed(lists, some), tf.size(k[some]))
            return self._ranker.answer(Request(k[some], history=events))

        return self._answer(compute, k, lists)

    def rank(
        self, user: tf.Tensor, candidates: tf.Tensor, candidates_length: tf.Tensor
    ) -> Answer:
        user, lists = _flat(user), _Lists(candidates, candidates_length, tf.size(user))
        k = tf.where(lists.too_long, 0, lists.lengths)

        def compute(some: slice) -> Top:
            users, (places, ids) = self._users(user[some]), lists.cells(some)
            shape = [tf.size(users), tf.maximum(tf.reduce_max(k[some]), 1)]
            return self._ranker.rank(
                users, tf.scatter_nd(places, self._items(ids) + 1, shape) - 1
            )

        return self._answer(compute, k, lists)

    def similar_items(self, item: tf.Tensor, k: tf.Tensor) -> Answer:
        item, k = _flat(item), self._k(k, tf.size(item))

        def compute(some: slice) -> Top:
            count = tf.size(k[some])
            like = self._ranker.fresh(*self._known(tf.range(count), item[some]), count)
            return self._ranker.answer(Request(k[some], like=like))

        return self._answer(compute, k)

    def score(self, user: tf.Tensor, item: tf.Tensor) -> Answer:
        user, batch = _flat(user), tf.size(user)
        item, answered = (
            _one_each(item, batch, ""),
            tf.where(batch <= MAX_CELLS, batch, 0),
        )

        def piece(some: slice) -> list[tf.Tensor]:
            users, items = self._users(user[some]), self._items(item[some])
            return [
                tf.sigmoid(self._ranker.pairs(users, items)),
                (users >= 0) & (items >= 0),
            ]

        blanks = [tf.fill([batch - answered], each) for each in (float(REFUSED), False)]
        scores, known = _in_pieces(piece, answered, _PAIRS_AT_ONCE, blanks)
        return {"scores": scores, "known": known}

    def recommend(
        self, user: tf.Tensor, terms: tf.Tensor, terms_length: tf.Tensor, k: tf.Tensor
    ) -> Answer:
        user, k = _flat(user), self._k(k, tf.size(user))
        lists = _Lists(terms, terms_length, tf.size(k))

        def compute(some: slice) -> tuple[Top, tf.Tensor, tf.Tensor]:
            places, texts = lists.cells(some)
            request = Request(k[some], self._users(user[some]))
            parsed = parse_terms(
                self._ranker, request, places[:, 0], texts, self._items
            )
            top = self._ranker.answer(parsed.request)
            return top, parsed.ignored_counts, parsed.is_refused

        return self._answer(compute, k, lists, ignored=True)
