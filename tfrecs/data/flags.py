"""The words that a boolean attribute, such as `in_stock`, is written in."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from tfrecs.io.roles import plain_name

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
STOCK_WORDS = {
    **dict.fromkeys(("instock", "available"), True),
    **dict.fromkeys(("outofstock", "soldout", "unavailable", "notavailable"), False),
}
# Not in stock, but a filter may tell these from "out of stock".
DELAYED_WORDS = dict.fromkeys(
    ("backorder", "onbackorder", "backordered", "preorder", "discontinued"), False
)
# In a column such as `sold_out`, "out of stock" would mean true.
_NEGATED_NAME = re.compile("out|sold|oos|unavail|order|discontinu|^(is)?not?")


def normalize_word(text: str) -> str:
    """`Out of stock`, `out_of_stock` and `OutOfStock` all give `outofstock`."""
    return re.sub(r"[\s_]|(?<=[a-z])-", "", text.lower())


def get_flag_words(column_name: Hashable) -> dict[str, bool]:
    """Return the truth value of each normalized word in a column of this name."""
    if _NEGATED_NAME.search(plain_name(column_name)):
        return BOOLEAN_WORDS
    return BOOLEAN_WORDS | STOCK_WORDS | DELAYED_WORDS


def parse_flags(texts: Iterable[str], column_name: Hashable) -> list[bool | None]:
    """Return each text's truth value, or None if it is not a flag word."""
    words = get_flag_words(column_name)
    return [words.get(normalize_word(text)) for text in texts]
