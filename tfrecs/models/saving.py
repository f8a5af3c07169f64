"""The saved format: its version, the migration from earlier ones, and `load`."""

from __future__ import annotations

import copy
import json
import math
import os
import zipfile
import zlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfrecs.io.output import local_path, replacing

# Raise this with any change to the config or the weights' layout. `migrated` then brings
# an older config up to date, and `Lookup.load_own_variables` its data.
FORMAT_VERSION = 3

serializable = keras.saving.register_keras_serializable("tfrecs")


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """A model's config in the current format."""
    version = config.get("format_version")
    if version is None:
        raise ValueError(
            "This is not a tfrecs model. Open it with keras.saving.load_model."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The model was saved in format {version}, and this tfrecs reads up to "
            f"{FORMAT_VERSION}. Upgrade tfrecs."
        )
    config = copy.deepcopy(config)
    if version == 1:
        stages = config["recipe"]["stages"]
        for stage in stages:
            (stage["blocks"] or {}).pop("untouched_negatives", None)
        config["recipe"]["validated"] = all(stage["blocks"] for stage in stages)
        if not config["recipe"]["validated"]:  # Training in pairs ignored these.
            config["recipe"] |= {"l2": 0, "table_l2": 0}
        config |= {"outcome": {}, "terms": [], "sizes": [*config["sizes"], {}]}
    return config


def infer_training_on_load(model: Any) -> None:
    """Format 1 has no mark of training, but every step moves the head's offset."""
    head = model.head

    def load_once(store: Any) -> None:
        del head.load_own_variables
        head.load_own_variables(store)
        start = np.float32(-math.log(model.recipe.ratio(model.corpus.histories)))
        model.trained = bool(head.offset.numpy()[0] != start)

    head.load_own_variables = load_once


def writing(
    filepath: str | os.PathLike[str], overwrite: bool
) -> AbstractContextManager[Path]:
    path = local_path(filepath)
    if path.suffix != ".keras":
        raise ValueError(
            f"{path} must end in .keras. For a SavedModel, call tfrecs.export."
        )
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
    return replacing(path)


def load(path: str | os.PathLike[str]) -> Any:
    """Opens a `.keras` file from `model.save`, with its ids and histories.

    Example:
        >>> tfrecs.load("model.keras").recommend("u1")
    """
    file = local_path(path)
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist.")
    try:
        with zipfile.ZipFile(file) as archive:
            migrated(json.loads(archive.read("config.json"))["config"])
            if archive.testzip() or len(archive.namelist()) < 3:
                raise zipfile.BadZipFile
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        IsADirectoryError,
        json.JSONDecodeError,
    ):
        raise ValueError(
            f"{file} is not a whole .keras file. Pass one that model.save wrote, or copy it "
            "again; an export is opened with tfrecs.serving.Export."
        ) from None
    return keras.saving.load_model(file)
