"""`toolkit --install` on a local channel, whose nvcc starts a real one."""

import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.packages import conda_package
from tests.support.server import dripping_body
from tests.support.toolkits import data_folder_with_nvcc_12

PROGRAM = (
    "import sys, gpu_arch.cli, gpu_arch.toolkit.installed as installed\n"
    "installed.DEFAULT_HOME, installed.USUAL_HOMES = '', ()\n"
    "sys.exit(gpu_arch.cli.main(['toolkit', '--gpu', 'V100', *sys.argv[1:]]))"
)


def write_channel(channel):
    (real,) = data_folder_with_nvcc_12().glob("*/*/*/bin/nvcc")
    for name in ("cuda-version", "cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev"):
        conda_package(channel, name, "12.6")
    conda_package(channel, "libcublas-dev", "12.6", files={"lib/large": bytes(1 << 20)})
    script = {"bin/nvcc": f'#!/bin/sh\nexec {real} "$@"\n'}
    conda_package(channel, "cuda-nvcc", "12.6.85", files=script)


@pytest.fixture
def channel(serve, tmp_path, monkeypatch):
    write_channel(tmp_path / "channels" / "conda-forge")
    server = serve(tmp_path / "channels")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    return server


@pytest.fixture
def toolkit(channel, run):
    return lambda *arguments, **options: run(sys.executable, "-c", PROGRAM, *arguments, **options)


def stored():
    return sorted(path.name for path in Path(os.environ["XDG_DATA_HOME"]).glob("*/toolkits-1/*"))


def test_it_asks_installs_once_and_is_removed(toolkit, channel):
    declined = toolkit("--install", input="n\n")
    assert (declined.returncode, "MB to download" in declined.stdout, stored()) == (1, True, [])
    assert toolkit("--install", input="y\n").returncode == 0
    assert stored() == ["cuda-12.6", "lock"]

    channel.sent.clear()
    assert (toolkit("--install", "--yes").returncode, dict(channel.sent)) == (0, {})
    assert "Removed cuda-12.6" in toolkit("--remove").stdout
    assert (stored(), toolkit().returncode) == ([], 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_does_not_count_and_a_second_ends_it(number, toolkit, channel):
    reached, released = threading.Event(), threading.Event()

    def stall(handler):
        if "libcublas" in handler.path:
            reached.set()
            released.wait(60)

    channel.fault = stall
    command = [sys.executable, "-c", PROGRAM, "--install", "--yes"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        assert reached.wait(60)
        child.send_signal(number)
        assert b"Traceback" not in child.communicate(timeout=30)[1]
    released.set()
    assert toolkit().returncode == 1
    assert toolkit("--install", "--yes").returncode == 0


def test_an_install_leaves_the_toolkit_that_another_finished_meanwhile(toolkit, channel):
    command = [sys.executable, "-u", "-c", PROGRAM, "--install"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as asking:
        assert b"MB to download" in asking.stdout.readline()
        assert toolkit("--install", "--yes").returncode == 0
        channel.close()
        asking.communicate(b"y\n", timeout=60)
    assert (asking.returncode, toolkit().returncode) == (0, 0)


@pytest.mark.parametrize("dripping", ["repodata", "libcublas"])
def test_an_install_gives_up_on_a_server_that_drips(channel, run, dripping):
    channel.fault = lambda handler: dripping in handler.path and dripping_body(handler)
    impatient = (
        "import gpu_arch.toolkit.fetch as fetch, gpu_arch.net.channel as channel\n"
        "fetch._SECONDS_TO_PROGRESS, channel.run_rattler.__defaults__ = 0.3, (1.5,)\n"
    )
    done = run(sys.executable, "-c", impatient + PROGRAM, "--install", "--yes", timeout=20)
    assert (done.returncode, "too slow" in done.stderr) == (2, True)
    assert "cuda-12.6" not in stored()


def test_a_full_disk_leaves_no_toolkit(toolkit):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))

    failed = toolkit("--install", "--yes", preexec_fn=limit)
    assert (failed.returncode, "has room" in failed.stderr) == (2, True)
    assert "cuda-12.6" not in stored()
    assert toolkit("--install", "--yes").returncode == 0
