"""The numbered folders that a server watches: publishing, rolling back and pruning."""

from __future__ import annotations

import datetime
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfrecs.io.output import replacing, scratch_folder

DESCRIPTION, MODEL = Path("assets.extra/tfrecs.json"), Path("assets.extra/model.keras")
_USED = re.compile(r"\.version-(\d+)|model-(\d+)\.keras").fullmatch


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def versions(base: Path) -> dict[int, Path]:
    """Whatever the server would take for a version: any name that is an integer."""
    names = sorted(base.iterdir()) if base.is_dir() else []
    found = {int(c.name): c for c in names if c.name.strip().lstrip("+").isdecimal()}
    return dict(sorted(found.items()))


def exports(base: Path) -> dict[int, Path]:
    """The versions that tfrecs wrote."""
    return {
        n: path for n, path in versions(base).items() if (path / DESCRIPTION).exists()
    }


def version_folder(path: str | os.PathLike[str]) -> Path:
    """The folder itself if it is a version, or else its highest version."""
    folder = Path(path).expanduser()
    if not (folder / "saved_model.pb").exists() and (found := versions(folder)):
        folder = found[max(found)]
    if not (folder / "saved_model.pb").exists():
        raise FileNotFoundError(
            f"{folder} holds no export. Pass the folder that tfrecs.export wrote to."
        )
    return folder


def description(version: Path) -> dict[str, Any]:
    return dict(json.loads((version / DESCRIPTION).read_text("utf-8")))


def _beside(version: Path) -> Path:
    return version.parent / f"model-{version.name}.keras"


def model_file(version: Path) -> Path | None:
    """The version's `.keras` model. 0.2.0 wrote it beside the version only."""
    return next((p for p in (version / MODEL, _beside(version)) if p.is_file()), None)


def _claim(base: Path) -> Path:
    """A number that has never been used here. A hidden file remembers the last."""
    while True:
        marks = {p: int(m[1] or m[2]) for p in base.iterdir() if (m := _USED(p.name))}
        number = max([0, *versions(base), *marks.values()]) + 1
        with suppress(FileExistsError):
            (base / f".version-{number}").touch(exist_ok=False)
            for mark in marks:
                if mark.name.startswith("."):
                    mark.unlink(missing_ok=True)
            return base / str(number)


def publish(folder: Path, base: Path) -> Path:
    """Renames a whole version into place. `model-N.keras` is a link into it, made
    beforehand, so the two appear in the same instant."""
    while True:
        target, linked = _claim(base), False
        if (folder / MODEL).exists():
            with suppress(OSError):  # Windows and some mounts have no links.
                _beside(target).symlink_to(target.name / MODEL)
                linked = True
        try:
            folder.rename(target)
        except OSError:
            if linked:
                _beside(target).unlink()
            if target.exists():  # Another export has taken the number.
                continue
            raise
        if (target / MODEL).exists() and not linked:
            with suppress(OSError), replacing(_beside(target)) as partial:
                shutil.copyfile(target / MODEL, partial)
        return target


def check_parent_directory(base: Path) -> None:
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{base} is itself a version. Pass its parent folder.")


def get_origin(version: Path) -> int:
    """Return the number of the version that this one restores, or else its own."""
    return int(description(version).get("restores", version.name))


def find_rollback_target(base: Path, number: int | None = None) -> Path:
    """Return version `number` or, by default, the one before the live version's origin."""
    paths = exports(base)
    live_number = max(versions(base))
    if number is None:
        origin = get_origin(paths[live_number]) if live_number in paths else live_number
        number = max((n for n in paths if n < origin), default=None)
    if number not in paths:
        raise ValueError(
            f"There is no such earlier version: {base} has {list(paths)}. Choose one with --to."
        )
    return paths[number]


def publish_copy(version: Path) -> Path:
    """Publish a copy of a version under the next number."""
    with scratch_folder(version.parent) as scratch:
        copy = shutil.copytree(version, scratch / "version")
        model_path = model_file(version)
        if model_path is not None and not (copy / MODEL).exists():
            shutil.copyfile(model_path, copy / MODEL)
        changes = {"created": now(), "restores": get_origin(version)}
        text = json.dumps(description(version) | changes, indent=2)
        (copy / DESCRIPTION).write_text(text, "utf-8")
        return publish(copy, version.parent)


def prune(base: Path, keep: int) -> list[int]:
    """Deletes all but the latest versions, with their models, and returns their numbers."""
    old = list(exports(base).items())[:-keep]
    for _, version in old:
        with scratch_folder(base) as scratch:  # So that no half of one is ever seen.
            version.rename(scratch / "version")
            _beside(version).unlink(missing_ok=True)
    return [number for number, _ in old]


def listing(base: Path) -> list[dict[str, Any]]:
    """Each version's number, model, date, verdict and figures."""
    names = ("model", "created", "restores", "verdict", "metrics")
    told = {number: description(path) for number, path in exports(base).items()}
    return [
        {"version": n, **{name: each.get(name) for name in names}}
        for n, each in told.items()
    ]
