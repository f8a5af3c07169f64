"""Writes files, whole or not at all."""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pandas.io.common import get_handle

from tfrecs.io.files import FORMATS

SCRATCH_PREFIX = (
    ".partial-"  # Versions, which are written under their directory's lock.
)
FILE_SCRATCH_PREFIX = ".writing-"
# A spreadsheet runs a cell that starts so, unless it is a plain negative number.
_FORMULA = r"(?!-\d+(?:\.\d+)?\Z)(?:\s*[=+@\-＝＋－＠]|[\t\r])"


def local_path(path: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. `gs://a` would otherwise become a folder `gs:`."""
    if re.match(r"[A-Za-z][\w+.-]+:[/\\]", os.fspath(path)):
        raise ValueError(
            f"{path} is not on a local disk. Use a local or mounted folder, and copy it "
            "to or from the object store yourself."
        )
    return Path(path).expanduser()


@contextmanager
def scratch_folder(parent: Path, prefix: str = SCRATCH_PREFIX) -> Iterator[Path]:
    """A hidden folder that is removed afterwards. Unlike `mkdtemp`'s, it does not make
    what is moved out of it private on Windows."""
    folder = parent / f"{prefix}{uuid.uuid4().hex[:12]}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once the block succeeds.

    A link is followed, and an existing file's mode is kept.
    """
    given = local_path(path)
    target = given.resolve()
    with scratch_folder(target.parent, FILE_SCRATCH_PREFIX) as folder:
        partial = folder / given.name
        if target.is_file():  # Before any content, which may be private.
            partial.touch(0o600)
        yield partial
        if target.is_file():
            shutil.copymode(target, partial)
        partial.replace(target)


def write_csv(
    frames: Iterable[pd.DataFrame], file: TextIO, separator: str = ","
) -> None:
    """Text that would run as a formula gets an apostrophe in front."""
    for number, frame in enumerate(frames):
        texts = frame.select_dtypes("string").astype(object)
        for column, cells in texts.items():
            frame[column] = cells.mask(cells.str.match(_FORMULA), "'" + cells)
        frame = frame.astype({"score": float}).round({"score": 8})
        # Quoted text stays one cell in a spreadsheet that splits on semicolons.
        frame.to_csv(
            file,
            sep=separator,
            header=number == 0,
            index=False,
            quoting=csv.QUOTE_NONNUMERIC,
            lineterminator="\n",
        )


def write_json(results: Mapping[str, Any], file: TextIO) -> None:
    """One object of strict JSON. Frames under `lists` are written as they come."""
    if "lists" not in results:
        text = json.dumps(
            results, default=lambda v: v.item() if hasattr(v, "item") else str(v)
        )
        print(json.dumps(json.loads(text, parse_constant=lambda _: None)), file=file)
        return
    pieces = (
        frame.to_json(orient="records")[1:-1]
        for frame in results["lists"]
        if len(frame)
    )
    first = next(pieces, "")  # An error comes before anything is written.
    file.write(f'{{"lists": [{first}')
    file.writelines(f",{piece}" for piece in pieces)
    file.write("]}\n")


def write(frames: Iterator[pd.DataFrame], path: Path) -> None:
    """Writes Parquet, TSV or CSV, as the name says."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if not suffixes & {*FORMATS["parquet"], ".csv", ".tsv"}:
        raise ValueError(f"{path} must end in .csv, .tsv or .parquet.")
    with replacing(path) as partial:
        if not suffixes & FORMATS["parquet"]:
            with get_handle(
                partial, "w", encoding="utf-8", compression="infer"
            ) as file:
                write_csv(frames, file.handle, "\t" if ".tsv" in suffixes else ",")
            return
        tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
        first = next(tables)
        with pyarrow.parquet.ParquetWriter(partial, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
