"""The `tfrecs` command: arguments in, tables out."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from tfrecs.cli.arguments import parse_arguments

_OPTIONS = (
    "user|item|time|rating|label|quantity|weight|cutoff|sep|encoding|header|sheet|dayfirst|min_rating|"
    "min_interactions|items|users|attributes|knowledge|links|checkpoint"
)
REFUSED = 3  # The exit status for a model that was not published.
_USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError)


def _for_the_shell(message: object) -> str:
    """One line, in which the API's `encoding=` is the command's `--encoding`."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2]
        if name in ("header", "dayfirst") and value:
            return f"--{name}" if value == "True" else f"--no-{name}"
        return f"--{name} {'none' if value == 'False' else value}".strip()

    pattern = rf"(?<![\w'\"/])({_OPTIONS})=('[^']*'|\w*)"
    return re.sub(pattern, flag, " ".join(str(message).split()))


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print(f"tfrecs: warning: {_for_the_shell(message)}", file=sys.stderr)


def _get_notes(error: BaseException) -> list[str]:
    return getattr(error, "__notes__", [])


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    from tfrecs.cli import commands  # Only now, so that --help is instant.
    from tfrecs.io import output

    if isinstance(sys.stdout, io.TextIOWrapper) and options.command != "recommend":
        sys.stdout.reconfigure(line_buffering=True)  # A log file shows the progress.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            with redirect_stdout(sys.stderr if options.json else sys.stdout):
                results = getattr(commands, options.command)(options)
            if options.json:
                output.write_json(results, sys.stdout)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt as error:
        print("tfrecs: interrupted", *_get_notes(error), sep="\n", file=sys.stderr)
        return 130
    except _USER_ERRORS as error:
        if options.traceback:
            raise
        message = "\n".join([_for_the_shell(error), *_get_notes(error)])
        if options.json:
            output.write_json({"error": message}, sys.stdout)
        print(f"tfrecs: error: {message}", file=sys.stderr)
        return 1
    if "error" in results:
        print(f"tfrecs: {results['error']}", file=sys.stderr)
    return REFUSED * ("error" in results)
