"""A project's `[tool.gpu-arch]` names the GPUs that it is locked for, on any machine."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.uv.projects import PROJECT, files_in, follow, write_project

FILE = Path("pyproject.toml")
NO_GPU = {"FAKE_GPUS": ""}
RTX_5090 = {"FAKE_GPUS": "12.0", "FAKE_DRIVER": "13000"}


def write_for(gpus, dependencies='"viewer"'):
    FILE.write_text(PROJECT % dependencies + f"[tool.gpu-arch]\ngpus = {gpus}\n")


def locked(name="torch"):
    return re.search(rf'name = "{name}"\nversion = "(.+)"', Path("uv.lock").read_text())[1]


@pytest.mark.parametrize("machine", [NO_GPU, RTX_5090], ids=["laptop", "5090"])
@pytest.mark.parametrize("command", ["lock", "sync", "add charm"])
def test_any_machine_locks_for_all_of_the_projects_gpus(typed, machine, command):
    write_for(["V100", "RTX 5090"])
    done = typed(f"uv {command}", machine)
    assert locked() == "2.10.0", done.stderr


def test_a_mac_locks_for_linux(uv, run):
    write_for(["GTX 1060"], "\"onnxruntime-gpu; sys_platform == 'linux'\"")
    program = (
        "import sys, sysconfig, pip_gpu_arch.uv.launch as launch; sysconfig.get_config_vars(); "
    )
    program += "sys.platform = 'darwin'; launch.uv()"
    done = run(sys.executable, "-c", program, "sync")
    assert locked("onnxruntime-gpu") == "1.26.0", done.stderr


def test_a_project_with_no_table_and_no_gpu_is_left_alone(typed):
    FILE.write_text(PROJECT % '"viewer"')
    assert (typed("uv lock", NO_GPU).said, locked()) == ([], "2.16.0")


def test_a_flag_beats_the_table(typed):
    write_for(["V100"])
    typed("uv lock --gpu 6.1", NO_GPU)
    assert locked() == "2.7.1"


def test_an_install_fits_this_machine_too(typed):
    write_for(["V100"])
    done = typed("uv sync")
    assert cuda_packages(Path(".venv")) == "torch==2.7.1 viewer==1.0", done.stderr


def test_a_lock_that_fits_this_machine_is_installed(typed, uv):
    write_for(["V100", "RTX 5090"])
    uv("lock")
    assert typed("uv sync", NO_GPU).returncode == 1
    assert (typed("uv sync", RTX_5090).returncode, locked()) == (0, "2.16.0")


def test_one_command_adds_a_gpu_to_the_team(typed):
    write_for(["RTX 5090"], "")
    typed("uv add torch", RTX_5090)
    shutil.rmtree(".venv")
    v100 = {"FAKE_GPUS": "7.0"}
    follow(typed("uv sync", v100), typed, env=v100).check_returncode()
    assert (cuda_packages(Path(".venv")), locked()) == ("torch==2.10.0", "2.10.0")
    typed("uv lock --upgrade", RTX_5090)
    assert (locked(), typed("gpu-arch check", NO_GPU).returncode) == ("2.10.0", 0)


def test_where_no_build_serves_all_the_sets_that_would_are_named(typed):
    write_for(["GTX 1060", "RTX 5090"])
    before = files_in(Path())
    done = typed("uv sync", NO_GPU)
    assert (done.returncode, files_in(Path()), "gpu-arch fix" in done.stderr) == (1, before, False)
    assert re.search(r"2\.7\.1.*GTX 1060.*2\.16\.0.*RTX 5090", done.stderr, re.DOTALL), done.stderr


def test_a_faulty_table_is_named_and_stops_nothing(typed):
    write_for('["V1000"]')
    done = typed("uv lock")
    assert (done.returncode, locked(), "tool.gpu-arch" in done.said[0]) == (0, "2.7.1", True)


def test_a_lock_for_gpus_that_no_build_serves_is_refused(typed):
    write_for(["GTX 1060", "RTX 5090"], '"torch", "torchvision"')
    done = typed("uv lock", NO_GPU)
    assert (done.returncode, "No one build serves" in done.stderr) == (1, True), done.stderr


def test_a_first_lock_does_not_take_the_misfit_that_is_installed(typed, uv):
    write_for(["V100"], '"torch"')
    uv("venv")
    uv("pip", "install", "torch")
    assert (typed("uv sync", RTX_5090).returncode, locked()) == (0, "2.10.0")


def test_the_one_command_keeps_the_users_options_and_writes_no_pin(typed, uv, ecosystem):
    project = write_project(Path("sub"), more='[project.optional-dependencies]\nml = ["torch"]\n')
    where = f"--no-index -f {ecosystem.folder}"
    uv("lock", "--directory", "sub", *where.split())
    follow(typed(f"uv sync --directory sub --extra ml {where}"), typed).check_returncode()
    assert (cuda_packages(Path("sub/.venv")), "==" in project.read_text()) == (
        "torch==2.7.1",
        False,
    )
    assert ecosystem.url not in Path("sub/uv.lock").read_text()


def test_check_judges_the_lock_whatever_pip_is_told_and_whatever_was_added(typed, uv):
    write_for(["V100"])
    uv("lock")
    Path("c.txt").write_text("torch<2.11\n")
    assert typed("PIP_CONSTRAINT=c.txt gpu-arch check", NO_GPU).returncode == 1
    uv("lock", "-P", "torch==2.7.1")
    write_for(["RTX 5090"], '"viewer", "unrelated"')
    assert typed("gpu-arch check", NO_GPU).returncode == 1
