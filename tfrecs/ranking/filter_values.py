"""The spellings by which a filter names a column and its values."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tfrecs.data import flags
from tfrecs.data.attribute_schema import COLUMN_KEY_RULES
from tfrecs.data.attributes import Column
from tfrecs.data.encoding import Matrix
from tfrecs.layers.lookup import plain_ids

# `out of stock` equals `out_of_stock`, but `-1` differs from `1`, and `1-2` from `12`.
_VALUE_KEY_RULES = (
    (r"[\s\pZ_-]+(\pL)", r"\1"),
    (r"([\pL\pM])[\s\pZ_-]+(\pN)", r"\1\2"),
)


class ValueGroups(NamedTuple):
    """A column's labels, grouped so that a filter's value selects one group.

    Attributes:
        group_indices: The group of each value key.
        membership: Marks each group's labels, shape `[label_count, group_count]`.
    """

    group_indices: dict[bytes, int]
    membership: Matrix


def to_string_tensor(texts: Iterable[str]) -> tf.Tensor:
    return tf.constant([text.encode(errors="replace") for text in texts], tf.string)


def _apply_rules(texts: Any, rules: Iterable[tuple[str, str]]) -> tf.Tensor:
    keys = plain_ids(tf.strings.lower(texts, "utf-8"))
    for pattern, replacement in rules:
        keys = tf.strings.regex_replace(keys, pattern, replacement)
    return keys


def compute_column_keys(names: Any) -> tf.Tensor:
    return _apply_rules(names, COLUMN_KEY_RULES)


def compute_value_keys(values: Any) -> tf.Tensor:
    return _apply_rules(values, _VALUE_KEY_RULES)


def get_unicode_variants(text: str) -> list[str]:
    """Return the forms of a text that a stock server has no op to normalize."""
    cases = (text, text.casefold())
    return [unicodedata.normalize(form, t) for t in cases for form in ("NFC", "NFD")]


def group_labels(column: Column) -> ValueGroups:
    """Group the labels that spell one value, and add the synonyms of flag words."""
    labels = column.labels.tolist()
    normalized = (unicodedata.normalize("NFC", label) for label in labels)
    codes, keys = pd.factorize(compute_value_keys(to_string_tensor(normalized)).numpy())
    group_indices = {key: index for index, key in enumerate(keys)}
    variants = {
        variant: code
        for label, code in zip(labels, codes, strict=True)
        if not label.isascii()
        for variant in get_unicode_variants(label)
    }
    variant_keys = compute_value_keys(to_string_tensor(variants)).numpy()
    group_indices = (
        dict(zip(variant_keys, variants.values(), strict=True)) | group_indices
    )
    cells = np.ones(len(labels), np.float32), (np.arange(len(labels)), codes)
    blocks = [Matrix(cells, (len(labels), len(keys)))]
    for offset, (words, is_member) in enumerate(_get_synonym_groups(column)):
        group_indices |= {word.encode(): len(keys) + offset for word in words}
        blocks.append(Matrix(is_member[:, None].astype(np.float32)))
    return ValueGroups(group_indices, scipy.sparse.hstack(blocks, "csr"))


def _get_synonym_groups(column: Column) -> list[tuple[list[str], np.ndarray]]:
    """Return sets of flag words, each with a mask of the labels that it selects.

    The words are valid even if no item has them, as when everything is in stock.
    """
    kind = column.encoder.kind
    if kind not in ("flag", "number", "category"):
        return []
    words = flags.get_flag_words(column.name)
    labels = column.labels.map(flags.normalize_word)
    is_true = labels.isin([word for word, value in words.items() if value])
    is_false = labels.isin([word for word, value in words.items() if not value])

    def select_words(value: bool, vocabulary: dict[str, bool]) -> list[str]:
        return [word for word in vocabulary if words.get(word) is value]

    is_amount = labels.str.contains(r"\d") & ~labels.isin(["0", "1", "-1"])
    if kind == "number" and is_amount.any():  # A quantity: only 0 has a synonym.
        return [
            (select_words(False, flags.BOOLEAN_WORDS | flags.STOCK_WORDS), is_false)
        ]
    has_stock_word = labels.isin(words.keys() & flags.STOCK_WORDS.keys()).any()
    # A country column has `NO`, and a gender column `f`, with no true word beside it.
    is_mostly_flags = is_true.any() and 2 * np.sum(is_true | is_false) > len(labels)
    is_boolean = kind == "number" or column.get_type().is_boolean
    if not (is_boolean or has_stock_word or is_mostly_flags):
        return []
    is_delayed = labels.isin(flags.DELAYED_WORDS)
    return [
        (select_words(True, words), is_true),
        (select_words(False, flags.BOOLEAN_WORDS), is_false),
        (select_words(False, flags.STOCK_WORDS), is_false & ~is_delayed),
    ]
