"""Two logical devices, and two worker processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import tfrecs
from tests.conftest import exhaustive, trained


def start(*arguments, **env):
    command = [sys.executable, "-m", "tests.distributed_job", *map(str, arguments)]
    env["TF_NUM_INTEROP_THREADS"] = "2"  # Replicas wait for each other.
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | env
    )


def cluster(*arguments_of_each):
    with (
        socket.create_server(("127.0.0.1", 0)) as a,
        socket.create_server(("127.0.0.1", 0)) as b,
    ):
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]
    configs = (
        {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": at}}
        for at in (0, 1)
    )
    return [
        start("workers", *arguments, TF_CONFIG=json.dumps(config), no_proxy="127.0.0.1")
        for arguments, config in zip(arguments_of_each, configs, strict=True)
    ]


def results(processes):
    try:
        return [
            json.loads(process.communicate(timeout=400)[0]) for process in processes
        ]
    finally:
        for process in processes:
            process.kill()


def assert_as_good_as_one_process(found, test, folder):
    for name, result in found.items():
        assert result["ndcg"] == pytest.approx(
            tfrecs.evaluate(trained(name), test)["ndcg@10"], abs=0.04
        )
    assert [path.name for path in (folder / "export").iterdir() if path.is_dir()] == [
        "1"
    ]


@pytest.mark.parametrize("names", ["MF", exhaustive("NeuMF,CFNet,KNI,SeqCFNet")])
def test_mirrored_devices(names, test, tmp_path):
    (found,) = results([start("mirrored", tmp_path, names)])
    assert_as_good_as_one_process(found, test, tmp_path)


@pytest.mark.parametrize("names", ["SeqCFNet", exhaustive("NeuMF,CFNet,KNI")])
def test_two_workers_resume_after_one_is_killed(names, test, tmp_path):
    chief, victim = cluster((tmp_path, names), (tmp_path, names, 4))
    try:
        assert victim.wait(200) == -signal.SIGKILL
    finally:
        for process in (chief, victim):
            process.kill()
            process.communicate()
    first, second = results(cluster((tmp_path, names), (tmp_path, names)))
    assert first == second and first[names.split(",")[0]]["first_epoch"] in (3, 4)
    assert_as_good_as_one_process(first, test, tmp_path)
