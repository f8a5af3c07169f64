"""The configuration and the commands that take an export to its first request."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path

from google.protobuf import text_encoding

from tfrecs.io.output import replacing

BATCHING = """\
max_batch_size { value: 128 }
batch_timeout_micros { value: 1000 }
max_enqueued_batches { value: 100 }
pad_variable_length_inputs: true
"""


def model_name(base: Path) -> str:
    """The folder's name, in characters that are safe in a URL and a shell."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", base.name) or "model"


def format_command(words: list[str]) -> str:
    """Quoted for this machine's shell. `cmd.exe` has only double quotes."""
    if os.name != "nt":
        return shlex.join(words)
    return " ".join(w if re.fullmatch(r"[\w.:/=-]+", w) else f'"{w}"' for w in words)


def _request(user: str) -> str:
    return json.dumps({"instances": [{"user": user, "k": 10}]})


def instructions(base: Path, user: str) -> str:
    """Shell commands; every path and id in them is quoted."""
    name, inside = model_name(base), f"/models/{model_name(base)}"
    docker = [
        *("docker", "run", "--rm", "-p", "127.0.0.1:8501:8501"),
        *(
            "-v",
            f"{base}:{inside}:ro",
            "-e",
            f"MODEL_NAME={name}",
            "tensorflow/serving",
        ),
    ]
    batching = [
        "--enable_batching",
        f"--batching_parameters_file={inside}/batching.config",
    ]
    server = [
        "tensorflow_model_server",
        "--rest_api_port=8501",
        f"--model_config_file={base / 'models.config'}",
    ]
    # No quoting keeps JSON whole in `cmd.exe`.
    body = f"@{base / 'request.json'}" if os.name == "nt" else _request(user)
    steps = {
        "Serve it to this machine only:": docker,
        "Ask it:": [
            "curl",
            "-d",
            body,
            f"http://localhost:8501/v1/models/{name}:predict",
        ],
        "Or without Docker. This opens ports 8500 and 8501 on every interface, with no "
        "authentication, on a model that holds users' histories:": server,
        "Or with batching, for many small requests. It refuses one of over 128 rows, and "
        "a list sent as [] fails every request in its batch:": [*docker, *batching],
    }
    return "\n".join(
        f"# {title}\n{format_command(words)}" for title, words in steps.items()
    )


def write(base: Path, user: str) -> None:
    """Writes the commands, and the two config files unless they are already there."""
    path = text_encoding.CEscape(bytes(base), as_utf8=False)
    models = (
        f'model_config_list {{\n  config {{\n    name: "{model_name(base)}"\n'
        f'    base_path: "{path}"\n    model_platform: "tensorflow"\n  }}\n}}\n'
    )
    files = {"models.config": models, "batching.config": BATCHING}
    files = {name: text for name, text in files.items() if not (base / name).exists()}
    for name, text in {
        **files,
        **({"request.json": _request(user)} if os.name == "nt" else {}),
        "commands.txt": instructions(base, user) + "\n",
    }.items():
        with replacing(base / name) as partial:
            partial.write_text(text, "utf-8")
