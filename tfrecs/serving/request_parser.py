"""Parses the terms of the `recommend` signature, inside the graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrecs.data.ids import UNKNOWN
from tfrecs.ranking.attribute_filter import AttributeFilter
from tfrecs.ranking.ranker import Ranker, Request

_ITEM_PREFIXES = ("history", "basket", "like", "allow", "deny")
_FILTER_PREFIXES = ("where", "without")


class ParsedTerms(NamedTuple):
    """A batch's request, and what each row's terms could not express.

    Attributes:
        ignored_counts: Terms that had no effect, shape `[batch_size]`.
        is_refused: Marks the rows with a filter that cannot be applied.
    """

    request: Request
    ignored_counts: tf.Tensor
    is_refused: tf.Tensor


def _split_texts(
    texts: tf.Tensor, separator: str, skip_count: int = 0
) -> tuple[tf.Tensor, tf.Tensor]:
    """Split after `skip_count` separators. Without a separator, the first part is ""."""
    head = (
        f"^((?:[^{separator}]*{separator}){{{skip_count}}}[^{separator}]*){separator}"
    )
    before = tf.strings.regex_replace(texts, f"(?s){head}.*", r"\1")
    after = tf.strings.regex_replace(texts, head, "", replace_global=False)
    return tf.where(before == texts, "", before), after


def _parse_filters(
    attribute_filter: AttributeFilter, texts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the column index and value index of each `COLUMN=VALUE`, and whether the
    value is known or empty. A name may contain `=`, and the longest known one wins."""
    names, values = _split_texts(texts, "=")
    columns = attribute_filter.lookup_columns(names)
    for skip_count in sorted({n.count("=") for n in attribute_filter.names} - {0}):
        names, shorter_values = _split_texts(texts, "=", skip_count)
        longer_columns = attribute_filter.lookup_columns(names)
        values = tf.where(longer_columns == UNKNOWN, values, shorter_values)
        columns = tf.where(longer_columns == UNKNOWN, columns, longer_columns)
    value_indices = attribute_filter.lookup_values(columns, values)
    return columns, value_indices, (value_indices != UNKNOWN) | (values == "")


def parse_terms(
    ranker: Ranker,
    request: Request,
    rows: tf.Tensor,
    terms: tf.Tensor,
    lookup_items: Callable[[tf.Tensor], tf.Tensor],
) -> ParsedTerms:
    """Add `terms`, shape `[n]`, to the request's batch rows `rows`, shape `[n]`."""
    batch_size = tf.size(request.k)
    prefixes, texts = _split_texts(terms, ":")
    has = {name: prefixes == name for name in (*_ITEM_PREFIXES, *_FILTER_PREFIXES)}
    keeps_seen = terms == "seen:keep"
    drops_seen = terms == "seen:drop"
    is_query = has["history"] | has["basket"] | has["like"]
    is_list = has["allow"] | has["deny"]
    is_filter = has["where"] | has["without"]
    # Any other term is a filter, perhaps with a misspelt prefix, or is invalid.
    is_other = ~(is_query | is_list | keeps_seen | drops_seen)
    items = lookup_items(texts)
    columns, values, is_known_value = tf.cond(
        tf.reduce_any(is_other),
        lambda: _parse_filters(ranker.attribute_filter, texts),
        lambda: (items, items, is_other),
    )

    def select_terms(mask: tf.Tensor, *fields: tf.Tensor) -> tuple[tf.Tensor, ...]:
        indices = tf.where(mask)[:, 0]
        return tuple(tf.gather(field, indices) for field in (rows, *fields))

    def count_terms(mask: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(mask, tf.int32), rows, batch_size)

    def compute_mask() -> tf.Tensor:
        allow = select_terms(has["allow"], items)
        where = select_terms(has["where"], columns, values)
        without = select_terms(has["without"], columns, values)
        return ranker.attribute_filter.compute_mask(batch_size, allow, where, without)

    is_known_item = items != UNKNOWN
    history, cart, like, deny = (
        select_terms(has[prefix] & is_known_item, items)
        for prefix in ("history", "basket", "like", "deny")
    )
    by_default = (count_terms(keeps_seen) == 0) & (not ranker.repeats)
    request = request._replace(
        history=ranker.fresh(history[0], history[1], batch_size),
        cart=ranker.unordered(cart[0], cart[1], batch_size),
        like=ranker.unordered(like[0], like[1], batch_size),
        deny=(deny[0], deny[1]),
        allowed=tf.cond(
            tf.reduce_any(is_filter | has["allow"]),
            compute_mask,
            lambda: tf.ones([1, 1], tf.bool),
        ),
        exclude_seen=(count_terms(drops_seen) > 0) | by_default,
    )
    is_known_column = columns != UNKNOWN
    is_applied = is_known_column & (has["where"] | (has["without"] & is_known_value))
    is_ignored = (is_query & ~is_known_item) | (is_other & ~is_applied)
    is_broken_filter = is_other & (is_filter != is_known_column)
    return ParsedTerms(
        request, count_terms(is_ignored), count_terms(is_broken_filter) > 0
    )
