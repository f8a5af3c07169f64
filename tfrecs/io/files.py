"""Finds the files behind paths, folders and archives, and opens them."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds

FilePath = str | os.PathLike[str]
FORMATS = {
    "parquet": {".parquet", ".pq", ".parq"},
    "json": {".jsonl", ".ndjson", ".json"},
    "workbook": {".xlsx", ".xlsm", ".xls", ".ods"},
    "text": {".csv", ".tsv", ".txt", ".dat"},
}


class File(NamedTuple):
    """A file, and the values that folders such as `date=2024-03-01` give its rows."""

    path: Path | zipfile.Path
    partition: dict[str, Any]

    @property
    def format(self) -> str:
        suffixes = {suffix.lower() for suffix in self.path.suffixes}
        if not suffixes:  # Hive's shards have none.
            with self.path.open("rb") as content:
                return "parquet" if content.read(4) == b"PAR1" else "text"
        return next((name for name, own in FORMATS.items() if own & suffixes), "other")

    @property
    def typed(self) -> bool:
        """Whether the format tells the number 1 from the text "1"."""
        return self.format in ("parquet", "json")


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Puts the file's name before whatever goes wrong while it is read."""
    try:
        yield
    except UnicodeError as error:
        cause = str(error)
        if isinstance(error, UnicodeDecodeError):  # Its position is within one piece.
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            cause = f"{near!r} is not {error.encoding}"
        raise ValueError(
            f"{path}: It cannot be decoded ({cause}). Pass its encoding as encoding=, "
            'such as "latin-1", "cp1252" or "utf-16".'
        ) from None
    except (ValueError, LookupError) as error:
        raise ValueError(f"{path}: {error}") from None
    except (FileNotFoundError, PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:  # Each decompressor and workbook reader has its own.
        raise ValueError(f"{path}: The file is damaged: {error}") from error


def _within(place: Path) -> list[Any]:
    """The tables in a folder or an archive, which are those of its best format."""
    if place.is_dir():  # Arrow leaves out names that start with `.` or `_`.
        names = ds.dataset(place, pa.schema([])).files
        paths: list[Any] = [Path(name) for name in sorted(names)]
    elif place.suffix.lower() == ".zip" and place.exists():
        archive = zipfile.ZipFile(place)
        hidden = re.compile(r"(^|/)(\.\w|__MACOSX|_SUCCESS|_temporary|$)").search
        paths = [zipfile.Path(archive, n) for n in archive.namelist() if not hidden(n)]
    else:
        return [place] if place.is_file() else []
    paths = [p for p in paths if p.stem.lower() not in ("readme", "license", "licence")]
    formats = [File(path, {}).format for path in paths]
    best = next((f for f in ("parquet", "text", *FORMATS) if f in formats), "other")
    return [path for path, own in zip(paths, formats, strict=True) if own == best]


def find_files(source: FilePath | Iterable[FilePath]) -> list[File]:
    """The files that one path or several stand for."""
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not given:
        raise ValueError("The list of files is empty. Pass at least one path.")
    places, files = [Path(each).expanduser() for each in given], []
    base = os.path.commonpath([os.path.abspath(place) for place in places])
    for place in places:
        with naming(place):
            paths = _within(place)
        if not paths:
            raise FileNotFoundError(
                f"{place} is neither a file nor a folder of tables."
            )
        for path in paths:
            below = Path(os.path.relpath(str(path), base)).as_posix()
            keys = dict.fromkeys(re.findall(r"([^/=]+)=[^/]*/", below), pa.string())
            values = ds.partitioning(pa.schema(keys), flavor="hive").parse(below)
            files.append(
                File(path, keys.fromkeys(keys) | ds.get_partition_keys(values))
            )
    return files
