"""The state of an unfinished fit, on disk."""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tfrecs.io.output import local_path, replacing

Arrays = dict[str, list[np.ndarray]]


class StaleCheckpointError(ValueError):
    """The checkpoint at `path` is damaged, or belongs to another fit."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} {cause}. Delete it to start again, or pass another directory as "
            "checkpoint=."
        )
        self.path = path


class Checkpoint:
    """One file, replaced whole after every epoch and removed when the fit ends.

    Args:
        folder: Where the file lives. Every worker reads it.
        job: Names the data and the settings, so that no other fit resumes from it.
        writes: Whether this worker is the one that writes.
    """

    def __init__(self, folder: str | os.PathLike[str], job: str, writes: bool) -> None:
        self._path = local_path(folder) / "tfrecs-checkpoint.npz"
        self._job, self._writes = job, writes
        self._path.parent.mkdir(parents=True, exist_ok=True)

    def save(self, progress: dict[str, Any], arrays: Arrays) -> None:
        if not self._writes:
            return
        sizes = {name: len(group) for name, group in arrays.items()}
        index = json.dumps({"job": self._job, "progress": progress, "sizes": sizes})
        flat: dict[str, Any] = {
            f"{name}.{at}": array
            for name, group in arrays.items()
            for at, array in enumerate(group)
        }
        with replacing(self._path) as partial:
            np.savez(partial, index=np.array(index), **flat)

    def load(self) -> tuple[dict[str, Any], Arrays] | None:
        """The position and the arrays, or None on a first run."""
        if not self._path.exists():
            return None
        try:
            with np.load(self._path) as file:
                index = json.loads(str(file["index"]))
                arrays = {
                    name: [file[f"{name}.{at}"] for at in range(size)]
                    for name, size in index["sizes"].items()
                }
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            raise StaleCheckpointError(self._path, "is damaged") from None
        if index["job"] != self._job:
            raise StaleCheckpointError(
                self._path, "belongs to a fit with other data or settings"
            )
        return index["progress"], arrays

    def remove(self) -> None:
        if self._writes:
            self._path.unlink(missing_ok=True)
