"""Each kind of hook file reaches pip, and no other program."""

import json

import pytest

from gpu_arch.doctor.hooked import ask_python
from gpu_arch.files import save
from pip_gpu_arch.setting_up import hook_files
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
    return Venv(tmp_path / "a spacé" / "venv", with_project=False)


def link(venv):
    save(hook_files.central_hook_path(), hook_files.central_hook_text())
    save(hook_files.link_path(str(venv.site_packages)), hook_files.link_line())


@pytest.mark.parametrize("kind", ["environment", "user", "central"])
def test_neither_coverage_nor_a_program_that_imports_pip_sees_it(
    kind, venv, run, tmp_path, monkeypatch
):
    (venv.site_packages / "packaging.py").write_text("WHOSE = 'its own'\n")
    (venv.site_packages / "coverage.pth").write_text(f"{pip_folder('coverage')}\n")
    (tmp_path / "program.py").write_text(IMPORTS_PIP)
    if kind == "environment":
        hook_files.write_environment_hook(str(venv.site_packages), has_gpu_arch=False)
    elif kind == "user":
        hook_files.write_user_hook(str(tmp_path / "hook"))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hook"))
    else:
        link(venv)

    coverage = (venv.python, "-m", "coverage")
    done = run(*coverage, "run", "--omit", f"{pip_folder('pip')}/*", "program.py", cwd=tmp_path)
    modules = ["_gpu_arch_pip_hook"] if kind == "environment" else []
    assert (done.json, done.stderr) == (["its own", "SourceFileLoader", modules, True], "")
    report = json.loads(run(*coverage, "json", "-q", "-o", "-", cwd=tmp_path).stdout)
    assert list(report["files"]) == ["program.py"]
    hooked = ask_python(str(venv.python))
    assert (hooked.kind, hooked.is_filtered) == (kind, True)


def test_a_link_filters_until_the_central_hook_is_deleted(index, venv, run, driver):
    link(venv)
    run(venv.python, "-m", "pip", "install", "--no-deps", "torch", env=driver("6.1"))
    assert venv.installed() == {"torch==2.7.1"}
    hook_files.remove([hook_files.central_hook_path()])
    assert run(venv.python, "-X", "dev", "-c", "pass").stderr == ""
    assert ask_python(str(venv.python))[:2] == ("", False)
