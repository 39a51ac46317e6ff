"""PyTorch's indexes, as `setup` turns them on. The ecosystem stands in for PyPI."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.support.ecosystem import OLD, cuda_packages
from tests.support.packages import torch_wheel, wheel
from tests.support.server import PytorchIndex
from tests.uv.projects import PROJECT, write_script

FILE = Path("pyproject.toml")


def installed():
    return cuda_packages(Path(".venv"))


@pytest.fixture
def beside_pypi(stored_auto, ecosystem, monkeypatch, tmp_path):
    line = f"import gpu_arch.net.pip_settings as s; s.PYPI_URL = {ecosystem.index_url!r}"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(line)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("line", "gpu", "torch"),
    [
        ("pip install torch torchvision", "8.6", "2.16.0"),
        ("pip install torch --index COMPANY", "6.1", "2.7.1"),
        ("pip install torch --no-index -f FOLDER", "6.1", "2.7.1"),
        ("pip install torch --offline -f FOLDER", "6.1", "2.7.1"),
        ("pip install torch --no-deps", "6.1", "2.7.1"),
        ("sync", "6.1", "2.7.1"),
    ],
)
def test_it_is_not_contacted(ours, beside_pypi, ecosystem, mirror, line, gpu, torch):
    FILE.write_text(PROJECT % '"torch"')
    line = line.replace("COMPANY", f"{ecosystem.url}/own").replace("FOLDER", str(ecosystem.folder))
    done = ours(line, gpu, "13.0")
    assert (installed().split()[0], mirror.asked) == (f"torch=={torch}", []), done.stderr


@pytest.mark.parametrize("line", ["run script.py", "run --with viewer viewer"])
def test_what_has_no_lock_takes_torch_from_it(ours, beside_pypi, line):
    write_script(Path("script.py"), '"torch"')
    done = ours(line)
    assert done.stdout == "2.14.1+cu126\n", done.stderr


def test_each_add_names_it_for_what_it_has(ours, mirror, use_index, monkeypatch, tmp_path):
    """As on Windows, PyPI has only CPU builds."""
    pypi = torch_wheel(tmp_path / "pypi", "2.14.1", None).parent
    wheel(pypi, "torchvision", "0.29.1", requires=["torch==2.14.1"])
    wheel(pypi, "torchcodec", "0.13.0")
    wheel(pypi, "app-with-vision", "1", requires=["torchvision"])
    monkeypatch.setenv("UV_DEFAULT_INDEX", use_index(pypi).index_url)
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", mirror.pattern)
    FILE.write_text(PROJECT % "")
    done = ours("add torch torchcodec")
    assert installed() == "torch==2.14.1+cu126 torchcodec==0.13.0", done.stderr
    done = ours("add app-with-vision")
    assert "torchvision==0.29.1+cu126" in installed(), done.stderr


@pytest.mark.parametrize("command", ["add", "pip install"])
def test_an_index_that_fails_is_one_warning(ours, beside_pypi, mirror, command):
    FILE.write_text(PROJECT % "")
    mirror.second_host.fault = lambda handler: handler.reply(403) or True
    done = ours(f"{command} torch")
    (warning,) = [line for line in done.stderr.splitlines() if "warning" in line]
    assert (installed(), "your own index" in warning) == ("torch==2.7.1", True)
    assert "sources" not in FILE.read_text()


def test_hashes_keep_their_files(ours, mirror, use_index, monkeypatch, tmp_path):
    cpu = torch_wheel(tmp_path / "pypi", "2.14.1", None)
    monkeypatch.setenv("UV_DEFAULT_INDEX", use_index(cpu.parent).index_url)
    digest = hashlib.sha256(cpu.read_bytes()).hexdigest()
    Path("r.txt").write_text(f"torch==2.14.1 --hash=sha256:{digest}\n")
    done = ours(f"pip install -r r.txt --torch-index {mirror.pattern}")
    assert (installed(), mirror.asked) == ("torch==2.14.1", []), done.stderr


def test_a_cuda_wheel_for_aarch64_may_have_no_local_version(ours, use_index, monkeypatch, tmp_path):
    pypi, own, tag = tmp_path / "pypi", tmp_path / "own", "py3-none-manylinux_2_28_aarch64"
    torch_wheel(pypi, "2.9.0", None, tag=tag)
    torch_wheel(own, "2.9.0+cu126", OLD, "12.6", tag=tag)
    wheel(own, "torchvision", "0.24.0+cu126", tag="py3-none-win_amd64")
    for folder in (pypi, own):
        wheel(folder, "torchvision", "0.24.0", {"from": folder.name}, ["torch==2.9.0"], tag=tag)
    monkeypatch.setenv("UV_DEFAULT_INDEX", use_index(pypi).index_url)
    index = PytorchIndex(own)
    platform = "--python-platform aarch64-manylinux_2_28 --gpu 9.0 --driver 12.6"
    done = ours(f"pip install torchvision --target to {platform} --torch-index {index.pattern}")
    index.close()
    assert Path("to/from").read_text() == "own", done.stderr
    assert Path("to/torch-2.9.0+cu126.dist-info").exists()


@pytest.mark.parametrize(("command", "more"), [("sync", ""), ("install -r", "--generate-hashes")])
def test_the_pins_that_compile_writes_are_found(ours, beside_pypi, command, more):
    Path("r.in").write_text("torchvision\n")
    ours(f"pip compile r.in -o r.txt {more}").check_returncode()
    done = ours(f"pip {command} r.txt")
    assert installed() == "torch==2.14.1+cu126 torchvision==0.29.1+cu126", done.stderr
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("gpu", "line", "is_used"),
    [("6.1", "", True), ("8.6", "", False), ("6.1", "--extra-index-url COMPANY", False)],
)
def test_suggest_follows_the_same_rule(
    uv, gpu_arch, beside_pypi, ecosystem, mirror, gpu, line, is_used
):
    Path("r.txt").write_text(line.replace("COMPANY", f"{ecosystem.url}/own") + "\ntorch\n")
    done = gpu_arch("suggest", "-r", "r.txt", "--gpu", gpu, "--driver", "13.0")
    assert (done.returncode, bool(mirror.asked)) == (0, is_used), done.stdout + done.stderr
