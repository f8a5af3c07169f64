"""What the commands read. Files are read before TensorFlow is loaded, so that a mistake
in them is reported at once."""

from __future__ import annotations

import gc
import importlib
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrecs
from tfrecs.data.attribute_schema import match_columns
from tfrecs.data.corpus import Corpus
from tfrecs.data.graph import Side
from tfrecs.data.holdout import HoldOut, hold_out
from tfrecs.data.read_options import ReadOptions
from tfrecs.data.reading import warn_if_sparse
from tfrecs.io.roles import split_weight
from tfrecs.names import COLUMN_ROLES
from tfrecs.serving import versions
from tfrecs.serving.retraining import directory
from tfrecs.serving.retraining.log_reading import Purpose, read_log
from tfrecs.serving.retraining.options import Tables

if TYPE_CHECKING:
    from tfrecs.models.recommender import Recommender


def load_tensorflow() -> None:
    """TensorFlow's native code logs to standard error before any setting applies."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    gc.set_threshold(
        100_000
    )  # The import and tracing make millions of lasting objects.
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            tensorflow = importlib.import_module("tensorflow")
            tensorflow.get_logger().setLevel("ERROR")
            tensorflow.config.list_logical_devices()
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def get_read_options(options: Namespace) -> ReadOptions:
    """Return the reading options that were passed."""
    values: dict[str, Any] = {
        name: getattr(options, name) for name in (*COLUMN_ROLES, "weight", "min_rating")
    }
    values = {
        name: False if value == "none" else value for name, value in values.items()
    }
    values["weight"], values["event_weights"] = split_weight(values["weight"])
    return ReadOptions(
        **values,
        sep="\t" if options.sep in ("\\t", "tab") else options.sep,
        encoding=options.encoding,
        header=options.header,
        sheet=options.sheet,
        dayfirst=options.dayfirst,
        min_interactions=options.min_interactions,
    )


def read_rows(
    options: Namespace,
    recorded: ReadOptions | None = None,
    purpose: Purpose = "train",
    corpus: Corpus | None = None,
    paths: Sequence[Any] | None = None,
) -> tfrecs.Interactions:
    """Read the log at `paths` or `options.files`, with a model's recorded options."""
    if recorded is not None:
        print(f"Recorded reading options: {recorded.to_dict()}")
    stored = None if corpus is None else corpus.events
    requested = get_read_options(options)
    rows = read_log(paths or options.files, requested, recorded, purpose, stored)
    print(f"Read {rows.describe()}".replace("quantity=False", "--quantity none"))
    if purpose == "train":
        warn_if_sparse(rows)
    return rows


def _get_encoding(options: Namespace, recorded: ReadOptions | None) -> str:
    return options.encoding or (recorded or ReadOptions()).encoding or "utf-8"


def read_table(
    options: Namespace,
    side: Side,
    corpus: Corpus | None = None,
    recorded: ReadOptions | None = None,
) -> tfrecs.ItemTable | None:
    """Read `--items` or `--users`, checked against the schema that `corpus` has."""
    path = getattr(options, f"{side}s")
    id_column = getattr(options, f"{side}s_id")
    columns = options.attributes if side == "item" else None
    if path is None:
        if id_column or columns:
            raise ValueError(f"There is no {side} table. Pass it as --{side}s.")
        return None
    attributes = None if corpus is None else corpus.tables.get(side)
    table_class = tfrecs.ItemTable if side == "item" else tfrecs.UserTable
    try:
        table = table_class(
            path,
            id_column,
            encoding=_get_encoding(options, recorded),
            dayfirst=options.dayfirst,
            _schema=None if attributes is None else attributes.schema,
        )
    except ValueError as error:
        raise ValueError(str(error).replace(f" {side}=", f" --{side}s-id")) from error
    return table.only(columns) if columns else table


def read_tables(
    options: Namespace,
    corpus: Corpus | None = None,
    recorded: ReadOptions | None = None,
) -> Tables:
    """Read `--items`, `--users` and `--knowledge`."""
    knowledge = None
    if options.knowledge:
        encoding = _get_encoding(options, recorded)
        knowledge = tfrecs.KnowledgeGraph(
            options.knowledge, links=options.links, encoding=encoding
        )
    items = read_table(options, "item", corpus, recorded)
    return Tables(items, read_table(options, "user", corpus, recorded), knowledge)


def check_graph_options(options: Namespace, models: Sequence[str | None]) -> None:
    if "KNI" not in models and (options.knowledge or options.links):
        raise ValueError(
            "Only the model kni uses a graph. Choose it, or leave the graph out."
        )


def split_rows(
    rows: tfrecs.Interactions, options: Namespace, seed: int
) -> HoldOut | None:
    if options.split == "none" and options.cutoff is None:
        return None
    split = hold_out(rows, options.split, cutoff=options.cutoff, seed=seed)
    print(split.description)
    return split


def load_model(path: Path) -> Recommender:
    """Load a `.keras` file, or the model of a directory's live version."""
    version = versions.version_folder(path) if path.expanduser().is_dir() else None
    load_tensorflow()
    return tfrecs.load(path) if version is None else directory.load_model(version)


def get_filters(options: Namespace, column_names: Sequence[str]) -> dict[str, Any]:
    """Return those of `allow`, `deny`, `where` and `without` that were passed."""
    filters = {name: getattr(options, name) for name in ("allow", "deny")}
    for name in ("where", "without"):
        for text in getattr(options, name) or ():
            column, value = _split_filter(text, column_names)
            filters.setdefault(name, {}).setdefault(column, []).append(value)
    return {name: values for name, values in filters.items() if values is not None}


def _split_filter(text: str, column_names: Sequence[str]) -> tuple[str, str]:
    """Split `COLUMN=VALUE` after the longest known name, since a name may contain `=`."""
    positions = [index for index, character in enumerate(text) if character == "="]
    known = [
        index for index in positions if match_columns([text[:index]], column_names)
    ]
    position = known[-1] if known else positions[0]
    return text[:position], text[position + 1 :]
