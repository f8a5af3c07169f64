"""Signatures, export, verification and versions. Only the first three need TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {"Export": "exported", "export": "publishing"}
__all__ = ["Export", "export"]

if TYPE_CHECKING:
    from tfrecs.serving.exported import Export
    from tfrecs.serving.publishing import export


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfrecs.serving' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfrecs.serving.{_HOMES[name]}"), name)
