"""Exclusive access to a model directory, across threads and processes."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from tfrecs.io.output import FILE_SCRATCH_PREFIX, SCRATCH_PREFIX, scratch_folder
from tfrecs.serving import versions

LOCK_FILE = ".lock"
# Files are written without the lock, so their scratch directories may be in use.
ABANDONED_AFTER_SECONDS = 24 * 3600


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create the directory, wait for its lock, and remove what killed jobs left in it.

    The lock is reentrant, and the operating system releases it if the process dies.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory.resolve() / LOCK_FILE, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Waiting for another job on {directory}", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        if lock.lock_counter == 1:
            _remove_leftovers(directory)
        yield
    finally:
        lock.release()


@contextmanager
def stage_version(directory: Path) -> Iterator[Path]:
    """Yield a scratch directory to write the next version in, under the lock.

    A first export takes no lock, so that it leaves no file if it fails. It has no state
    that another job could change.
    """
    if versions.versions(directory) or (directory / LOCK_FILE).exists():
        with lock_directory(directory), scratch_folder(directory) as scratch:
            yield scratch
    else:
        with scratch_folder(directory, FILE_SCRATCH_PREFIX) as scratch:
            yield scratch


def is_abandoned(path: Path) -> bool:
    """Return whether a path has been unmodified for `ABANDONED_AFTER_SECONDS`."""
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS
    return False


def _remove_leftovers(directory: Path) -> None:
    scratch_paths = list(directory.glob(f"{SCRATCH_PREFIX}*"))
    scratch_paths += filter(is_abandoned, directory.glob(f"{FILE_SCRATCH_PREFIX}*"))
    for path in scratch_paths:
        shutil.rmtree(path, ignore_errors=True)
    for path in directory.glob("model-*.keras"):
        if path.is_symlink() and not path.exists():
            path.unlink()
