"""The helper process: when it starts, what follows if it fails, and that it ends with its pip."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_arch.base.names import PYPI
from gpu_arch.base.settings import configuration_files
from gpu_arch.catalog.store import Catalog, user_copy_path
from pip_gpu_arch.hook import covered
from pip_gpu_arch.hook.cuda_code import wheel_has_cuda_code
from pip_gpu_arch.setting_up.hook_files import this_tool
from tests.support.ecosystem import NEW
from tests.support.packages import LINUX, binary, wheel

IMPATIENT_PIP = """
import sys
from pip._internal.cli import main, req_command
from pip_gpu_arch.hook import attach, client
from pip_gpu_arch.setting_up.hook_files import this_tool
client.PATIENCE = 3
attach(req_command, ("pip", "install"), this_tool())
sys.exit(main.main())
"""
BRIEF = {"GPU_ARCH_TIMEOUT": "0.1", "GPU_ARCH_PROBE_TIMEOUT": "0.1"}


def helper_of(pip):
    (child,) = Path(f"/proc/{pip.pid}/task/{pip.pid}/children").read_text().split()
    return int(child)


def has_ended(pid):
    for _ in range(300):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.1)
    return False


@pytest.fixture
def at_torch_page(index, venv):
    """Installs torch, and calls `act(pip, helper)` when pip asks the index for it."""

    def install(act, *program):
        helpers = []

        def fault(handler):
            if handler.path.endswith("/torch/") and not helpers:
                helpers.append(helper_of(pip))
                act(pip.pid, helpers[0])

        index.fault = fault
        env = os.environ | BRIEF | {"GPU_ARCH_OVERRIDE": "6.1", "GPU_ARCH_DRIVER": "12.9"}
        command = [venv.python, *program, "install", "--no-deps", "torch"]
        pip = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        said = pip.communicate(timeout=120)[1].decode()
        assert has_ended(helpers[0])
        return pip.returncode, said.splitlines()

    return install


@pytest.mark.parametrize(
    ("sent", "program", "cause"),
    [
        (signal.SIGKILL, ("-m", "gpu_arch", "pip"), "has ended"),
        (signal.SIGSTOP, ("-c", IMPATIENT_PIP), "has not answered"),
    ],
    ids=["dies", "hangs"],
)
def test_a_lost_helper_is_one_warning_and_pips_own_result(
    at_torch_page, venv, sent, program, cause
):
    code, (warning,) = at_torch_page(lambda _, helper: os.kill(helper, sent), *program)
    assert (code, venv.installed()) == (0, {"torch==2.16.0"})
    assert f"nothing is filtered, because of this error: the helper process {cause}" in warning


def test_it_does_not_outlive_a_pip_that_is_killed(at_torch_page):
    outcome = at_torch_page(lambda pip, _: os.kill(pip, signal.SIGKILL), "-m", "gpu_arch", "pip")
    assert outcome == (-signal.SIGKILL, [])


def test_it_starts_once_and_only_for_what_concerns_a_gpu(index, venv, driver, tmp_path):
    starts = tmp_path / "starts"
    starts.touch()
    line = f"import os, sys; sys.flags.isolated and os.system('echo $PPID >> {starts}')\n"
    (venv.site_packages / "count.pth").write_text(line)
    venv.gpu_arch("enable")
    compiled = wheel(tmp_path, "compiled", "1", {"compiled.so": binary("cpu")}, tag=LINUX)
    with_rule = wheel(tmp_path, "triton", "1")
    env = driver("6.1", log=tmp_path / "log")

    def helpers(*request):
        starts.write_text("")
        venv.pip("install", *request, env=env).check_returncode()
        return len(set(starts.read_text().split()))

    assert (helpers("unrelated", compiled, with_rule), (tmp_path / "log").exists()) == (0, False)
    assert (helpers("detector"), (tmp_path / "log").read_text()) == (1, "nvmlInit\n")
    assert helpers("--force-reinstall", "unrelated", compiled) == 0
    assert helpers("--force-reinstall", with_rule) == 1


def test_the_hook_finds_the_rules_where_the_helper_does(monkeypatch, tmp_path):
    def write_rule(path, name):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps({"schema": 2, "projects": {name: {"pypi": [name]}}}))

    write_rule(user_copy_path(), "Of_The.User")
    write_rule(tmp_path / "site.json", "of-the-site")
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(tmp_path / "site.json"))
    names = covered.CoveredPackages(SimpleNamespace(tool=this_tool())).names
    assert names == Catalog([str(tmp_path / "site.json")]).rules.covered_names(PYPI)
    assert {"torch", "of-the-user", "of-the-site"} <= names
    monkeypatch.delenv("GPU_ARCH_CONFIG")
    assert set(covered._configuration_files()) == set(configuration_files())


@pytest.mark.parametrize(("kernels", "shows"), [(NEW, True), ("cpu", False)])
def test_cuda_code_shows_in_the_names_of_a_library(tmp_path, kernels, shows):
    path = wheel(tmp_path, "some", "1", {"some/lib.so.1": binary(kernels)})
    assert wheel_has_cuda_code(str(path)) is shows
