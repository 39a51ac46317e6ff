"""The link reaches pip, and no other program."""

import json
import os
import sys

import pytest

from gpu_arch.doctor.python import probe_hook
from pip_gpu_arch.setting_up import hook_files, steps
from tests.support.hosts import Venv, pip_folder

IMPORTS_PIP = """
import json, sys
from pip._internal.cli import main_parser, req_command
import packaging
loader = type(req_command.__loader__).__name__
ours = [name for name in sys.modules if "gpu_arch" in name]
print(json.dumps([packaging.WHOSE, loader, ours, hasattr(req_command, "_gpu_arch_hooked")]))
"""


@pytest.fixture
def venv(tmp_path):
    venv = Venv(tmp_path / "a spacé" / "venv", with_project=False)
    steps.write_all(hook_files.enable_steps(str(venv.site_packages), sys.version_info[:2]))
    return venv


def test_neither_coverage_nor_a_program_that_imports_pip_sees_it(venv, run, tmp_path):
    (venv.site_packages / "packaging.py").write_text("WHOSE = 'its own'\n")
    (venv.site_packages / "coverage.pth").write_text(f"{pip_folder('coverage')}\n")
    (tmp_path / "program.py").write_text(IMPORTS_PIP)

    coverage = (venv.python, "-m", "coverage")
    done = run(*coverage, "run", "--omit", f"{pip_folder('pip')}/*", "program.py", cwd=tmp_path)
    assert (done.json, done.stderr) == (["its own", "SourceFileLoader", [], True], "")
    report = json.loads(run(*coverage, "json", "-q", "-o", "-", cwd=tmp_path).stdout)
    assert list(report["files"]) == ["program.py"]
    assert probe_hook(str(venv.python)).is_filtered


def test_a_link_filters_until_the_central_hook_is_deleted(index, venv, run, driver):
    run(venv.python, "-m", "pip", "install", "--no-deps", "torch", env=driver("6.1"))
    assert venv.installed() == {"torch==2.7.1"}
    os.unlink(hook_files.enabled_hook(str(venv.site_packages)))
    assert run(venv.python, "-X", "dev", "-c", "pass").stderr == ""
    assert probe_hook(str(venv.python))[1:3] == (False, False)
