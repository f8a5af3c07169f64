"""From a table of who interacted with what to a recommender that can be served.

Names are imported when first used, so `import tfrecs` does not load TensorFlow.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from tfrecs import names, registration

__version__ = "0.4.0"

_HOMES = {
    "data.interactions": "Interactions",
    "data.items": "ItemTable UserTable",
    "data.knowledge": "KnowledgeGraph",
    "data.reading": "read",
    "evaluation.comparison": "compare",
    "evaluation.protocols": "evaluate",
    "evaluation.tuning": "tune",
    "models": " ".join([*names.MODELS, "Recommender", "auto", "load"]),
    "serving.publishing": "export",
}
_HOME_OF = {name: home for home, held in _HOMES.items() for name in held.split()}
_MODULES = ("bridge", "datasets", "layers", "pipelines", "serving", "training")
__all__ = list(_HOME_OF)
registration.announce([*names.MODELS, "Recommender"])

if TYPE_CHECKING:
    from tfrecs.data.interactions import Interactions as Interactions
    from tfrecs.data.items import ItemTable as ItemTable
    from tfrecs.data.items import UserTable as UserTable
    from tfrecs.data.knowledge import KnowledgeGraph as KnowledgeGraph
    from tfrecs.data.reading import read as read
    from tfrecs.evaluation.comparison import compare as compare
    from tfrecs.evaluation.protocols import evaluate as evaluate
    from tfrecs.evaluation.tuning import tune as tune
    from tfrecs.models import *  # noqa: F403
    from tfrecs.serving.publishing import export as export


def _require_tensorflow_backend() -> None:
    keras = sys.modules.get("keras")
    backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")
    if backend not in (None, "", "tensorflow"):
        raise ImportError(
            f"tfrecs needs Keras on TensorFlow, not on {backend}. Set "
            "KERAS_BACKEND=tensorflow before Keras is imported."
        )


def __getattr__(name: str) -> Any:
    if name in (*_MODULES, *_HOME_OF) and not _HOME_OF.get(name, name).startswith(
        "data"
    ):
        _require_tensorflow_backend()
    if name in _MODULES:
        return importlib.import_module(f"tfrecs.{name}")
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"tfrecs.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module 'tfrecs' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOME_OF, *_MODULES, "__version__"])
