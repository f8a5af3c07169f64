"""Copies of the feeds that have not been published, kept in the model directory.

A feed is copied before its job starts, because the next export usually overwrites the
file. So no refusal, error or kill loses its rows.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecs.io.files import find_files
from tfrecs.io.output import replacing
from tfrecs.serving.locking import is_abandoned

PENDING_DIRECTORY = "pending"
_RECORD_FILE = "feed.json"


@dataclass(frozen=True)
class PendingFeed:
    """One job's copy of a feed.

    Attributes:
        directory: Holds the copy, and a record of its digest, command and reason.
        paths, source_paths: The copy of each path that was passed, and the originals.
        command: The shell command that applies the copy.
    """

    directory: Path
    paths: list[Path]
    source_paths: list[Path]
    digest: str
    command: str

    def keep(self, reason: str) -> None:
        """Record why the feed was not published."""
        self._write_record(reason)
        self._remove_earlier_copies()

    def remove(self) -> None:
        """Delete the copy, once its rows are stored."""
        self._remove_earlier_copies()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _write_record(self, reason: str | None) -> None:
        record = {"digest": self.digest, "command": self.command, "reason": reason}
        with replacing(self.directory / _RECORD_FILE) as partial:
            partial.write_text(json.dumps(record, indent=2), "utf-8")

    def _remove_earlier_copies(self) -> None:
        """Delete other copies of these files, unless a running job may need them."""
        for record in list_pending_feeds(self.directory.parent.parent):
            directory = record["directory"]
            is_source = (
                self.source_paths[0].resolve().is_relative_to(directory.resolve())
            )
            is_copy = record["digest"] == self.digest and directory != self.directory
            if is_copy and (record["reason"] is not None or is_source):
                shutil.rmtree(directory, ignore_errors=True)


def save_feed(
    model_directory: Path,
    paths: Sequence[str],
    format_command: Callable[[list[Path]], str],
) -> PendingFeed:
    """Copy the feed at `paths`. `format_command` gets the paths of the copy."""
    source_paths = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]
    source_files = []
    for path, source_path in zip(paths, source_paths, strict=True):
        files = find_files(path)  # Raises if there is no table at the path.
        if source_path.is_dir():
            source_files += [Path(os.path.abspath(str(file.path))) for file in files]
        else:
            source_files.append(source_path)
    parent = model_directory.absolute() / PENDING_DIRECTORY
    parent.mkdir(exist_ok=True)
    for directory in parent.iterdir():
        if not (directory / _RECORD_FILE).exists() and is_abandoned(directory):
            shutil.rmtree(directory, ignore_errors=True)
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    directory = parent / f"{timestamp}-{uuid.uuid4().hex[:6]}"
    # A feed may have columns that the model does not store, such as e-mail addresses.
    directory.mkdir(mode=0o700)
    # Relative paths are kept, since a directory such as `date=2024-03-01` is a column.
    root = os.path.commonpath([path.parent for path in source_paths])
    digest = hashlib.sha256()
    try:
        for source_file in source_files:
            copy = directory / "files" / source_file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_file, copy)
            digest.update(bytes(source_file.relative_to(root).parent))
            with copy.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    copies = [directory / "files" / path.relative_to(root) for path in source_paths]
    command = format_command(copies)
    feed = PendingFeed(directory, copies, source_paths, digest.hexdigest(), command)
    feed._write_record(None)
    return feed


def list_pending_feeds(model_directory: Path) -> list[dict[str, Any]]:
    """Return each feed's record, oldest first. A running or killed job's has no reason."""
    records = []
    parent = model_directory.absolute() / PENDING_DIRECTORY
    for path in sorted(parent.glob(f"*/{_RECORD_FILE}")):
        try:
            record = json.loads(path.read_text("utf-8"))
        except FileNotFoundError:  # Its job has just published it.
            continue
        records.append({"directory": path.parent, **record})
    return records
