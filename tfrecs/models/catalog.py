"""The models by name."""

from __future__ import annotations

from typing import Any

import tfrecs
from tfrecs.data.interactions import Interactions
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.names import model_name

_TABLES = ("items", "users")


def build(
    model: Any,
    train: Interactions,
    knowledge: KnowledgeGraph | None = None,
    **options: Any,
) -> Any:
    """A model from its name, its class, or a function of `(train, **options)`."""
    make = getattr(tfrecs, model_name(model)) if isinstance(model, str) else model
    options = {n: v for n, v in options.items() if v is not None or n not in _TABLES}
    if make is tfrecs.Popularity:
        options.pop("users", None)
    if make is tfrecs.KNI:
        if knowledge is None and "items" not in options:
            raise ValueError(
                "KNI needs a knowledge graph. Pass knowledge= or items=, or use NI."
            )
        return make(train, knowledge, **options)
    return make(train, **options)
