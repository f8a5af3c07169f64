"""The command line's arguments."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import tfrecs
from tfrecs.names import COLUMN_ROLES, MODELS, model_name

_FEED_OPTIONS = (
    *COLUMN_ROLES,
    "weight",
    "sep",
    "encoding",
    "header",
    "sheet",
    "dayfirst",
    "min_rating",
    "users_id",
    "epochs",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tfrecs: error: {message} (see {self.prog} --help)\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def _models(text: str) -> list[str]:
    try:
        return [model_name(name) for name in text.split(",")]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _model(text: str) -> str:
    return _models(text.replace(",", ";"))[0]


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def _weight(text: str) -> Any:
    """`COLUMN`, `view=1,purchase=5`, or `COLUMN:view=1,purchase=5`."""
    if "=" not in text:
        return text
    column, colon, _ = text.partition("=")[0].rpartition(":")
    pairs = (
        each.rpartition("=") for each in text.removeprefix(column + colon).split(",")
    )
    try:
        return column or None, {event: float(weight) for event, _, weight in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be like view=1,purchase=5, not {text!r}"
        ) from None


def _min_rating(text: str) -> float | str:
    try:
        return text if text == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be a number or none, not {text!r}"
        ) from None


def _add_seen(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--exclude-seen",
        action=argparse.BooleanOptionalAction,
        help="whether to leave out what a user has had (default: unless people come back "
        "for the same items)",
    )


def _rule(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"must be COLUMN=VALUE, not {text!r}")
    return text


def _add_filters(command: argparse.ArgumentParser) -> None:
    _add_seen(command)
    add = partial(
        command.add_argument_group("filters").add_argument, nargs="+", action="extend"
    )
    add("--allow", metavar="ID", help="offer only these items")
    add("--deny", metavar="ID", help="never offer these")
    add = partial(add, type=_rule, metavar="COLUMN=VALUE")
    add("--where", help="offer only items with one of the values in each column")
    add("--without", help="never offer items with such a value, as in in_stock=false")


def _add_publishing(command: argparse.ArgumentParser, judged: bool = True) -> None:
    add = command.add_argument
    add("--keep", type=_positive, metavar="N", help="then delete all but N versions")
    if judged:
        add("--epochs", type=_positive, help="a fixed length of training")
        add(
            "--force",
            action="store_true",
            help="publish even if the data or the model fails the gate",
        )


def _add_files(command: argparse.ArgumentParser, count: str = "+") -> None:
    command.add_argument(
        "files",
        nargs=count,
        metavar="FILE",
        help="CSV, TSV, Parquet, Excel or JSON Lines, or a folder of them",
    )
    add = command.add_argument_group("reading").add_argument
    for role in COLUMN_ROLES:
        optional = "" if role in COLUMN_ROLES[:2] else ", or none"
        optional += " to keep returns" if role == "quantity" else ""
        add(
            f"--{role}",
            metavar="COLUMN",
            help=f"the {role} column's name or position from 0{optional}",
        )
    add(
        "--weight",
        type=_weight,
        metavar="COLUMN",
        help="a column of weights, or weights for event types: [COLUMN:]view=1,purchase=5, "
        "or none",
    )
    add("--sep", help="the separator, if it is not found by itself")
    add("--encoding", help="such as latin-1 (default: utf-8)")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns",
    )
    add("--sheet", help="the sheet of a workbook")
    add(
        "--dayfirst",
        action=argparse.BooleanOptionalAction,
        help="whether 01/02/2024 starts with the day",
    )
    add(
        "--min-rating",
        type=_min_rating,
        metavar="R",
        help="drop rows rated lower, or none",
    )
    add(
        "--min-interactions",
        type=_positive,
        metavar="N",
        help="drop users and items with fewer",
    )


def _add_training(command: argparse.ArgumentParser, more_splits: list[str]) -> None:
    add = command.add_argument
    add(
        "--split",
        choices=["auto", "time", "last", "random", *more_splits],
        default="auto",
        help="what to hold out: the latest fifth, each user's last basket (a random "
        "item without times), or a random fifth (default: the latest fifth if enough "
        "users are in both parts, or else the last basket)",
    )
    add("--cutoff", metavar="DATE", help="hold out the rows from this date or time on")
    add("--seed", type=int, help="(default: 0)")
    _add_tables(command)


def _add_items(command: Any) -> None:
    add = command.add_argument
    add("--items-id", metavar="COLUMN", help="the item table's id column")
    add(
        "--attributes",
        nargs="+",
        metavar="COLUMN",
        help="the item table's columns to use",
    )


def _add_tables(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("tables, and KNI's graph")
    add = group.add_argument
    add("--items", metavar="FILE", help="an item table, such as movies.csv")
    _add_items(group)
    add("--users", metavar="FILE", help="a table of users' attributes")
    add("--users-id", metavar="COLUMN", help="its id column")
    add("--knowledge", metavar="FILE", help="triples of head, relation and tail")
    add("--links", metavar="FILE", help="pairs of item and entity, if their ids differ")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="tfrecs",
        description="From a table of interactions to a recommender that "
        "TensorFlow Serving can run.",
    )
    top.add_argument(
        "--version", action="version", version=f"tfrecs {tfrecs.__version__}"
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, ranks: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument(
            "--traceback", action="store_true", help="show where an error arose"
        )
        added.add_argument(
            "--json",
            action="store_true",
            help="print the results as JSON, and the rest on standard error",
        )
        if ranks:
            added.add_argument(
                "-k",
                "--k",
                type=_positive,
                default=10,
                help="the length of a list (default: 10)",
            )
        return added

    names = ", ".join(MODELS).lower()
    train = command(
        "train", "Measure a model on held-out rows, update it with them and export it."
    )
    _add_files(train)
    _add_training(train, ["none"])
    add = train.add_argument
    add(
        "--model",
        type=_model,
        help=f"{names} (default: the recorded one, or auto, which suits the data)",
    )
    add(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="where versions go (default: saved_models/MODEL)",
    )
    add(
        "--save",
        type=Path,
        metavar="FILE.keras",
        help="a copy of the model itself, beside FOLDER/model-VERSION.keras",
    )
    _add_publishing(train)
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a model option, such as width=64",
    )
    add("--checkpoint", metavar="FOLDER", help="resume an interrupted run from here")
    add(
        "--reset",
        action="store_true",
        help="do not reuse the options and attributes that FOLDER has recorded",
    )

    update = command(
        "update", "Publish the live model again, with new rows or a changed item table."
    )
    update.add_argument("folder", type=Path, metavar="FOLDER")
    _add_files(update, "*")
    _add_tables(update)
    _add_publishing(update)

    rollback = command("rollback", "Make the previous version live again.", ranks=False)
    rollback.add_argument("folder", type=Path, metavar="FOLDER")
    rollback.add_argument(
        "--to", type=_positive, metavar="VERSION", help="another version"
    )
    rollback.add_argument(
        "--restore-items",
        action="store_true",
        help="restore that version's item attributes too (default: keep the current ones)",
    )
    _add_publishing(rollback, judged=False)

    compare = command("compare", "Train several models and the baselines on one split.")
    _add_files(compare)
    _add_training(compare, [])
    _add_seen(compare)
    compare.add_argument(
        "--models",
        type=_models,
        nargs="+",
        metavar="MODEL",
        help=f"{names} (default: mf neumf cfnet, and seqcfnet with times)",
    )
    compare.add_argument(
        "--report", type=Path, metavar="FILE.html", help="write an HTML report"
    )

    model_help = "a .keras file, or a folder that tfrecs train wrote"
    evaluate = command(
        "evaluate", "Measure a saved model, or any system's lists, on new rows."
    )
    evaluate.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help=f"{model_help}, or a table of user, item, and rank or score",
    )
    _add_files(evaluate)
    evaluate.add_argument(
        "--train",
        nargs="+",
        metavar="FILE",
        help="for lists, the rows that they came from",
    )
    _add_seen(evaluate)
    evaluate.add_argument(
        "--cart",
        type=_positive,
        metavar="N",
        help="find the rest of each basket from N items",
    )
    evaluate.add_argument(
        "--negatives", type=_positive, metavar="N", help="rank among N sampled items"
    )

    recommend = command(
        "recommend", "Write recommendations for all users, or for some."
    )
    recommend.add_argument("model", type=Path, metavar="MODEL", help=model_help)
    _add_filters(recommend)
    recommend.add_argument(
        "--users", "--user", nargs="+", metavar="ID", help="only these users"
    )
    recommend.add_argument(
        "--titles", action="store_true", help="add the item table's titles"
    )
    recommend.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=".csv, .tsv or .parquet (default: CSV on standard output)",
    )

    query = command("query", "Answer one request from an export on disk, as JSON.")
    query.add_argument("export", type=Path, metavar="FOLDER")
    query.add_argument("--user", metavar="ID", help="recommend for this user")
    query.add_argument(
        "--item", metavar="ID", help="similar items or, with --user, the pair's score"
    )
    query.add_argument(
        "--history",
        nargs="+",
        metavar="ID",
        help="recommend from these items, oldest first",
    )
    query.add_argument(
        "--basket", nargs="+", metavar="ID", help="the items in the cart"
    )
    query.add_argument(
        "--like", nargs="+", metavar="ID", help="favour items like these"
    )
    _add_filters(query)
    query.add_argument(
        "--exclude", nargs="+", metavar="ID", help="with --user, leave these out"
    )
    query.add_argument(
        "--candidates", nargs="+", metavar="ID", help="with --user, rank these"
    )

    inspect = command(
        "inspect",
        "Show an export's signatures, state, versions and unpublished feeds.",
        ranks=False,
    )
    inspect.add_argument("export", type=Path, metavar="FOLDER")

    demo = command("demo", "Train, export and query a model on generated data.")
    demo.add_argument(
        "--out", type=Path, default=Path("saved_models/demo"), metavar="FOLDER"
    )
    return top


def parse_arguments(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse a command line. The result's `arguments` is the line itself."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    options = parser().parse_args(arguments)
    options.arguments = arguments
    return options


def format_update_options(options: argparse.Namespace) -> list[str]:
    """Return the options of `update` that concern its feed, for any working directory."""
    values = {name: getattr(options, name) for name in _FEED_OPTIONS}
    if isinstance(options.weight, tuple):
        column, event_weights = options.weight
        pairs = ",".join(f"{event}={weight}" for event, weight in event_weights.items())
        values["weight"] = pairs if column is None else f"{column}:{pairs}"
    for name in ("users", "knowledge", "links"):
        path = getattr(options, name)
        values[name] = path and os.path.abspath(os.path.expanduser(path))
    arguments = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            arguments.append(f"--{flag}={value}")
    return arguments
