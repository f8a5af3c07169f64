"""A model directory and its state, which is that of its live version."""

from __future__ import annotations

import os
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrecs
from tfrecs.data.read_options import ReadOptions
from tfrecs.io.output import local_path
from tfrecs.serving import versions
from tfrecs.serving.locking import lock_directory
from tfrecs.serving.retraining.options import BuildOptions

if TYPE_CHECKING:
    from tfrecs.models.recommender import Recommender

STATE_KEYS = ("reading", "build", "item_attributes", "user_attributes")


class ModelDirectory:
    """The parent directory of numbered versions.

    The state is stored in each version, so it is published atomically with the model.
    Read it under `lock`, since another job may publish a version at any other time.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        for parent in (self.path, *self.path.parents):
            if parent.is_file():
                raise ValueError(f"{parent} is a file. Pass a directory for the model.")
        versions.check_parent_directory(self.path)

    def lock(self) -> AbstractContextManager[None]:
        return lock_directory(self.path)

    def find_live_version(self) -> Path | None:
        """Return the highest version that tfrecs wrote, if there is one."""
        return next(reversed(versions.exports(self.path).values()), None)

    def get_description(self) -> dict[str, Any]:
        """Return the live version's description, which is empty without one."""
        version = self.find_live_version()
        return {} if version is None else versions.description(version)

    def get_read_options(self) -> ReadOptions | None:
        """Return how the log was read. Releases before 0.4.0 did not record it."""
        options = self.get_description().get("reading")
        return None if options is None else ReadOptions(**options)

    def get_build_options(self) -> BuildOptions | None:
        """Return how the model was built, if `tfrecs train` recorded it."""
        options = self.get_description().get("build")
        return None if options is None else BuildOptions(**options)

    def publish(
        self, model: Recommender, metrics: dict[str, float], notes: dict[str, Any]
    ) -> Path:
        """Export the model as the next version. If that fails, save it and raise."""
        try:
            return tfrecs.export(
                model,
                self.path,
                metrics=metrics,
                notes=notes,
                with_model=True,
                verbose=True,
            )
        except (OSError, RuntimeError) as error:
            raise OSError(f"{error} {self._save_unpublished(model)}") from error

    def _save_unpublished(self, model: Recommender) -> str:
        for uses_temporary in (False, True):  # The directory's disk may be full.
            with suppress(OSError, RuntimeError):
                parent = (
                    tempfile.mkdtemp(prefix="tfrecs-") if uses_temporary else self.path
                )
                path = Path(parent, "unpublished.keras")
                model.save(path)
                return f"The model is kept as {path}."
        return "The model could not be saved either."


def load_model(version: Path) -> Recommender:
    """Load the `.keras` model of a version directory."""
    path = versions.model_file(version)
    if path is None:
        raise FileNotFoundError(
            f"The version {version} has no .keras model. Publish one with tfrecs train, "
            "or with tfrecs.export(model, directory, with_model=True)."
        )
    return tfrecs.load(path)
