"""What differs between systems. These tests run on Linux, Windows and macOS alike."""

import shlex
import sys

import pytest

from gpu_arch.base.terminal import command_line
from gpu_arch.detect import detect
from gpu_arch.packages.platforms import platform_of
from gpu_arch.scan import scan
from gpu_arch.scan.result import is_core
from tests.support.packages import BINARIES, wheel

HOSTILE = ["torch[a]>=2", "a b; rm $(x) `y`", "it's"]


def test_a_posix_command_survives_the_shell():
    assert shlex.split(command_line(HOSTILE, windows=False)) == HOSTILE


def test_a_windows_command_is_quoted_for_cmd_and_powershell():
    assert command_line(["pip", "torch>=2", '%X%"&$y'], windows=True) == 'pip "torch>=2" "_X__&_y"'


def test_dll_names_match_in_any_case_and_with_backslashes():
    assert is_core(r"Library\bin\CUDNN_ops64_9.DLL", ["cudnn_ops64_*.dll"])


@pytest.mark.parametrize(
    ("tags", "platform"),
    [
        ("win-64 win_amd64 win-amd64", "win_amd64"),
        ("linux-64 manylinux1_x86_64 manylinux_2_17_x86_64.manylinux2014_x86_64", "linux_x86_64"),
        ("linux-aarch64 manylinux2014_aarch64", "linux_aarch64"),
    ],
)
def test_a_platform_has_one_name(tags, platform):
    assert set(map(platform_of, tags.split())) == {platform}


def test_a_file_url_is_a_path(tmp_path):
    path = tmp_path / "a b \xe9.dll"
    path.write_bytes((BINARIES / "windows.dll").read_bytes())
    assert scan(path.as_uri()).kernel_set().cuda == 12


def test_macos_has_no_gpu_and_starts_no_child(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(sys, "executable", "there is none")
    assert detect().status == "no-gpu"


def test_detection_and_the_pip_hook_work_on_this_system(gpu_arch, tmp_path):
    assert gpu_arch("detect", "--json").json["status"] in ("found", "no-gpu")
    path = wheel(
        tmp_path,
        "torch",
        "9",
        {"torch/lib/torch_cuda.dll": (BINARIES / "windows.dll").read_bytes()},
    )
    install = ("pip", "install", "--dry-run", path, "--gpu")
    assert [gpu_arch(*install, gpu).returncode for gpu in ("6.1", "12.0")] == [0, 1]
