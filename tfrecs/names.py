"""The names of the models and of a log's roles, known without importing TensorFlow."""

from __future__ import annotations

COLUMN_ROLES = ("user", "item", "time", "rating", "label", "quantity")
MODELS = (
    "MF",
    "GMF",
    "MLP",
    "NeuMF",
    "DMF",
    "CFNetRL",
    "CFNetML",
    "CFNet",
    "SeqCFNet",
    "NI",
    "KNI",
    "Popularity",
)


def model_name(spelling: str) -> str:
    """`cfnet-rl`, `cfnet_rl` and `CFNetRL` all give `CFNetRL`. `auto` is a name too."""
    plain = spelling.replace("-", "").replace("_", "").casefold()
    for name in (*MODELS, "auto"):
        if name.casefold() == plain:
            return name
    raise ValueError(
        f"There is no model {spelling!r}. Choose auto, or one of {', '.join(MODELS)}."
    )
