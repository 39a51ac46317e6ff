"""Resolves that are not an install for this machine."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.pip_hook.sources import source_release


def test_pip_compile_is_filtered_only_for_named_gpus(index, venv, run, driver, tmp_path):
    tools = Path(find_spec("piptools").origin).parent.parent
    (venv.site_packages / "tools.pth").write_text(f"{tools}\n")
    venv.gpu_arch("enable")
    (tmp_path / "requirements.in").write_text("torch\n")
    compile_ = (venv.python, "-m", "piptools", "compile", "-q", "--cache-dir", tmp_path / "cache")
    lock = tmp_path / "requirements.txt"
    assert run(*compile_, env=driver("6.1"), cwd=tmp_path).said == []
    assert "torch==2.16.0" in lock.read_text()
    named = run(*compile_, env={"GPU_ARCH_OVERRIDE": "6.1"}, cwd=tmp_path)
    assert "torch==2.7.1" in lock.read_text(), named.stderr


@pytest.mark.parametrize(
    ("pip", "options"),
    [("pip==23.2", []), ("pip", []), ("pip", ["--use-feature=inprocess-build-deps"])],
)
def test_an_unfit_build_requirement_is_one_warning(
    index, new_environment, driver, tmp_path, pip, options
):
    venv = new_environment(pip=pip)
    venv.gpu_arch("enable")
    source_release(tmp_path, "extension", "1", ["torch==2.4.1"])
    done = venv.pip("install", "extension", "-f", tmp_path, *options, env=driver("12.0"))
    assert venv.installed() == {"extension==1"}, done.stderr
    (warning,) = done.said
    assert "build requirement is let through, though torch 2.4.1" in warning


def test_a_build_gets_the_torch_that_an_install_would(index, venv, driver, tmp_path):
    venv.gpu_arch("enable")
    source_release(tmp_path, "extension", "1", ["torch"])
    venv.pip("install", "extension", "-f", tmp_path, env=driver("6.1")).check_returncode()
    assert [name[:11] for name in index.sent if name.startswith("torch")] == ["torch-2.7.1"]
