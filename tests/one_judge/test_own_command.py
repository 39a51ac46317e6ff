"""Advice is the user's own command, and the real tool ends with a fit when it runs it."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.one_judge.conftest import assert_is_short, chief, write_project
from tests.pip_hook.sources import CODE, source_release
from tests.support.packages import wheel


@pytest.fixture
def commands(commands, monkeypatch):
    commands.machine = ("--gpu", "6.1", "--driver", "12.9")
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", "off")
    return commands


@pytest.fixture
def application(monkeypatch, tmp_path):
    """Its only release pins a torch that does not fit, which only a build of its sdist shows."""
    built = wheel(tmp_path, "docext", "1", {"docext.py": CODE}, ["torch==2.16.0"])
    source_release(tmp_path / "more", "docext", "1", sources={built.name: built.read_bytes()})
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "more"))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "more"))


def advised(said):
    """Return the words of the one command, after `gpu-arch` and less the machine's options."""
    assert_is_short(said)
    found = re.findall(r": gpu-arch ((?:pip|uv|fix|suggest) .*)", said)
    assert len(found) == 1, said
    command = found[0]
    assert " --gpu 6.1 --driver 12.9" in command
    return shlex.split(command.replace(" --gpu 6.1 --driver 12.9", ""))


def test_pips_options_are_kept_and_its_passwords_are_not(commands):
    index = os.environ["PIP_INDEX_URL"]
    secret = index.replace("://", "://me:hunter2@")
    _, said = commands.pip("-Ut", "to", "torch==2.16.0", f"--index-url={secret}", "unrelated")
    words = " ".join(advised(said))
    assert f"install -Ut to --index-url={index.replace('://', '://****@')} --dry-run" in words
    assert (words.endswith(" torch==2.7.1 unrelated"), "hunter2" in said) == (True, False)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("tool install viewer --with torch==2.16.0", "tool install --with torch==2.7.1 viewer"),
        ("tool run --with torch==2.16.0 viewer -x", "tool run --with torch==2.7.1 viewer -x"),
    ],
)
def test_uvs_command_is_kept(commands, typed, expected):
    machine, commands.machine = commands.machine, ()
    command, verb, *rest = typed.split()
    words = advised(commands.filtered_uv(command, verb, *machine, *rest).stderr)
    assert words == ["uv", *expected.split()]
    done = commands.filtered_uv(command, verb, *machine, *words[3:])
    assert (done.returncode, done.said) == (0, []), done.stderr


def test_markers_are_kept(commands):
    rest = ['charm; sys_platform == "win32"', 'unrelated; python_version >= "3.9"']
    request = ['torch==2.16.0; os_name != "none"', *rest]
    write_project([])
    for said in (commands.filtered_uv("add", *request).stderr, commands.pip(*request)[1]):
        assert set(advised(said)[-3:]) == {'torch==2.7.1; os_name != "none"', *rest}


@pytest.mark.parametrize(
    ("gpu", "driver", "asked", "expected"),
    [
        ("8.6", "11.4", "torch", r"With a CUDA 12 driver \(525 or newer\): .* torch==2.10.0"),
        ("12.0", "12.8", "vllm", r"With a CUDA 13 driver .* vllm==0.35.0"),
    ],
)
def test_the_least_driver_is_named_and_no_release_that_the_index_lacks(
    commands, gpu, driver, asked, expected
):
    commands.machine = ("--gpu", gpu, "--driver", driver)
    said = commands.pip(asked)[1]
    assert re.search(expected, said), said


def test_an_index_that_the_filter_adds_is_not_advised(commands, mirror, monkeypatch):
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", mirror.pattern)
    for install in (commands.pip, commands.uv_pip):
        words = advised(install("torch==2.16.0", "detector")[1])
        assert "index-url" not in " ".join(words)
        taken, said = install(*words[words.index("detector") - 1 :])
        assert {"torch==2.14.1+cu126", "unrelated==2"} <= (taken or set()), said


def test_advice_minds_what_is_installed(commands):
    present = ("detector", "torchaudio", "cupy-cuda13x")
    commands.uv("pip", "install", "-p", commands.venv.python, *present).check_returncode()
    assert "detector torchaudio==2.7.1 torch==2.7.1" in commands.pip("detector")[1]
    assert "torchaudio==2.7.1" in advised(commands.uv_pip("torch==2.16.0")[1])
    assert "once you uninstall cupy-cuda13x: " in commands.uv_pip("cupy-cuda13x")[1]
    said = commands.uv_pip("torch", "torchcodec")[1]
    assert ("(2.16.0 needs" in said, "no known release" in said) == (True, False), said


def test_a_command_that_reads_only_files_is_sent_to_the_file(commands):
    Path("requirements.in").write_text("torch==2.16.0\n")
    words = advised(commands.filtered_uv("pip", "compile", "requirements.in").stderr)
    assert commands.ours(*words).code == 0
    assert "torch==2.7.1" in commands.filtered_uv("pip", "compile", "requirements.in").stdout


def test_a_pin_among_the_constraints_is_moved_in_its_file(commands):
    Path("cap.txt").write_text("torch==2.16.0\n")
    for install in (commands.pip, commands.uv_pip):
        words = advised(install("torch", "-c", "cap.txt")[1])
        assert words == ["fix", "cap.txt", "--write"]
    assert commands.ours(*words).code == 0
    assert chief(commands.plain_uv_pip("torch", "-c", "cap.txt")) == "torch==2.7.1"


def test_a_pin_that_only_a_build_shows_is_overridden_too(commands, application):
    assert "not tested: put torch==2.7.1 in overrides.txt" in commands.uv_pip("docext")[1]
    assert advised(commands.pip("docext")[1])[-1] == "torch==2.7.1"


@pytest.mark.parametrize("requirement", ["torch", "torch==2.16.0"])
def test_a_workspace_with_an_unfit_lock_is_cured_from_its_root(commands, requirement):
    Path("member").mkdir()
    write_project([requirement], folder=Path("member"))
    root = "" if "==" in requirement else '[project]\nname = "root"\nversion = "1"\n'
    Path("pyproject.toml").write_text(root + '[tool.uv.workspace]\nmembers = ["member"]\n')
    commands.uv("lock").check_returncode()
    words = advised(commands.filtered_uv("sync", "--all-packages").stderr)
    assert (words[:2], commands.ours(*words).code) == (["fix", "--sync"], 0)
    again = commands.uv("sync", "--all-packages", "--locked", "--reinstall-package", "torch")
    assert "~ torch==2.7.1" in again.stderr


def test_details_come_with_v_and_an_index_that_is_off_is_not_named(commands, run):
    pip = ("-m", "gpu_arch", "pip", "--python", commands.venv.python, "install", "--dry-run")
    by_pip = run(commands.tool.python, *pip, "torch", "-v", *commands.machine).stderr
    for said in (by_pip, commands.uv_pip("torch", "-v")[1]):
        assert "Installing torch 2.7.1, the newest that runs on your GPU 6.1 (2.16.0" in said
        assert ("sm_90" in said, "TORCH_INDEX" in said) == (True, False)
    assert "sm_90" in commands.ours("check", "torch", "--verbose").out
    assert "/whl/" not in commands.ours("suggest", "torch").out


def test_a_search_that_runs_out_of_time_still_names_the_next_step(commands):
    (commands.tool.site_packages / "last.pth").write_text(
        "import gpu_arch.resolve.offers as timer; timer.SearchTimer.deadline = "
        "lambda self, none=timer.Deadline(0): none\n"
    )
    words = advised(commands.uv_pip("torch==2.16.0")[1])
    assert "pip install torch==2.7.1" in commands.ours(*words).out


def test_fix_reads_a_plain_project_from_the_index_that_only_uv_is_given(commands, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    Path("pyproject.toml").write_text('[project]\nname="a"\nversion="1"\ndependencies=["viewer"]\n')
    assert commands.ours("fix", "--write").code == 0
    assert "+ torch==2.7.1" in commands.uv("sync").stderr
