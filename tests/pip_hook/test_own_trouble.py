"""Our settings, our output and our bugs must not stop pip, or leave it half filtered."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hosts import pip_folder

#: How many of our functions get a fault. 1000 is all of them, and takes minutes.
FAULTS = int(os.environ.get("TEST_FAULT_SAMPLES", "8"))


@pytest.mark.parametrize("content", [b"abc\0\0", b"overide = 7.0", b"schema = 2", None])
def test_a_faulty_file_is_one_warning(index, venv, driver, tmp_path, content):
    if content:
        (tmp_path / "conf").write_bytes(content)
    env = {**driver("6.1"), "GPU_ARCH_CONFIG": tmp_path / "conf"}
    assert venv.gpu_arch("enable", env=env).returncode == 0
    done = venv.install("--no-deps", "unrelated", "torch", env=env)
    assert (len(done.said), venv.installed()) == (1, {"unrelated==1", "torch==2.16.0"})


def test_a_malformed_variable_stops_only_what_it_governs(index, venv):
    env = {"GPU_ARCH_DRIVER": "banana"}
    assert venv.install("unrelated", env=env).stderr == ""
    stopped = venv.install("torchvision", env=env)
    assert (stopped.returncode, venv.installed()) == (2, {"unrelated==1"})
    assert "GPU_ARCH_DRIVER: 'banana'" in stopped.stderr
    assert venv.install("unrelated", "--gpu", "banana").returncode == 2


def exit_code(venv, redirection, *arguments, **variables):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", venv.python, "-m", *arguments]
    env = {**os.environ, "PYTHONUNBUFFERED": "", **variables}
    return subprocess.run(command, env=env, capture_output=True, timeout=60).returncode


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ">&-", ">/dev/full"])
def test_a_broken_stream_gives_plain_pips_exit_code(index, venv, driver, redirection):
    request = ("pip", "install", "--dry-run", "--no-deps", "torch")
    plain = exit_code(venv, redirection, *request)
    assert exit_code(venv, redirection, "gpu_arch", *request, **driver("6.1")) == plain
    venv.gpu_arch("enable")
    assert exit_code(venv, redirection, *request, **driver("6.1")) == plain


def test_a_broken_installation_and_a_full_stream_do_not_stop_pip(index, venv, tmp_path):
    venv.gpu_arch("enable")
    (tmp_path / "gpu_arch.py").write_text("raise RuntimeError\n")
    request = ("pip", "--no-input", "install", "unrelated")
    variables = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
    assert exit_code(venv, "2>/dev/full", *request, **variables) == 0


def test_an_old_resolvelib_costs_only_the_advice(index, venv, run, driver):
    venv.gpu_arch("enable")
    env = {**driver("6.1"), "PYTHONPATH": pip_folder("resolvelib==1.0.1")}
    done = venv.pip("install", "torchvision", env=env)
    assert "torch==2.7.1" in venv.installed()
    assert "Installing torch 2.7.1" in done.stderr
    refused = venv.pip("install", "torch==2.16.0", env=env)
    assert (refused.returncode, "2.16.0" in refused.said[0]) == (1, True)
    assert "is filtered" not in done.stderr + refused.stderr
    run(sys.executable, "-c", "import pip_gpu_arch.provider", env=env).check_returncode()


@pytest.mark.parametrize(
    ("pip", "request_", "ours"),
    [("pip", "torchvision", "torch-2.7.1"), ("pip==23.2", "torchvision==0.31.0", None)],
)
def test_after_any_fault_the_result_is_ours_and_explained_or_pips_own(
    index, new_environment, run, pip, request_, ours
):
    script = Path(__file__).with_name("inject_faults.py")
    command = (new_environment(pip=pip).python, script, FAULTS, "install", "--dry-run", request_)
    output = run(*command, env={"GPU_ARCH_OVERRIDE": "6.1"}, timeout=900).stdout
    sound, *faulty = map(json.loads, output.splitlines())
    assert sound["code"] == (0 if ours else 1)
    stepped_aside = 0
    for outcome in faulty:
        said = outcome["err"]
        assert "Traceback" not in said, (outcome["fault"], said)
        taken = outcome["out"].partition("Would install")[2]
        if "torch-2.16.0" in taken:
            stepped_aside += 1
            assert "torchvision-0.31.0" in taken
            assert said.count("gpu-arch: ") == 1, (outcome["fault"], said)
            assert "RuntimeError" in said or "process has ended" in said, (outcome["fault"], said)
        else:
            assert taken == sound["out"].partition("Would install")[2], outcome["fault"]
            assert outcome["code"] == sound["code"], outcome["fault"]
            assert "2.16.0" in said, (outcome["fault"], said)
            assert "is filtered" not in said, (outcome["fault"], said)
    assert 0 < stepped_aside < len(faulty)
