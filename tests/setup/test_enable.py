"""gpu-arch as a tool, with `enable` or `gpu-arch pip` in place of `setup`."""

import os
import re
import subprocess
import sys

import pytest

from tests.setup.homes import LINK, conda_base, contents, cudnn_channel
from tests.support.conda import Conda
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import REAL_ENVIRONMENT, ROOT, Venv, pip_folder
from tests.support.users import OTHER_USER, needs_root

FIT = "torch==2.7.1"
#: It runs its first argument just before it would write the link, the last file.
DISTURBED = """
import os, resource, signal, sys
from gpu_arch.cli import main
def disturb(event, arguments):
    if event == "open" and ".pth." in str(arguments[0]):
        exec(sys.argv[1])
sys.addaudithook(disturb)
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def shell(tool, uv, as_user, driver, monkeypatch, tmp_path):
    """Runs a line in a new bash, on a machine with a GTX 1060."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("PATH", os.pathsep.join([str(tool), os.defpath]))
    monkeypatch.setenv("SHELL", "/bin/bash")
    env = driver("6.1", "12.9")
    return lambda line: as_user("bash", "-i", "-c", line, env=env, input="", start_new_session=True)


@pytest.fixture
def venv(tmp_path):
    made = Venv(tmp_path / "v", with_project=False)
    made.activate = "source v/bin/activate"
    return made


@needs_root
def test_other_users_inherit_the_link_until_it_is_disabled(shell, venv, run, driver, tmp_path):
    before = set(venv.site_packages.iterdir())
    assert "cannot read" not in shell("umask 077; gpu-arch enable --python v").stderr
    added = set(venv.site_packages.iterdir()) - before
    assert {path.stat().st_mode & 0o777 for path in added} == {0o644}
    assert not list((tmp_path / "home").rglob("*gpu?arch*"))

    theirs = tmp_path / "theirs"
    theirs.mkdir()
    OTHER_USER.give(theirs)
    env = driver("6.1", "12.9") | {"HOME": theirs, "PYTHONPATH": pip_folder("pip")}
    run(*OTHER_USER.command(venv.python, "-m", "venv", "--without-pip", theirs / "v"), env=env)
    install = OTHER_USER.command(theirs / "v/bin/python", "-m", "pip", "install", "--dry-run")
    assert "torch-2.7.1" in run(*install, "torch", env=env).stdout
    shell("gpu-arch disable --python v")
    done = run(*install, "torch", env=env)
    assert ("torch-2.16.0" in done.stdout, done.stderr) == (True, "")


def test_setup_and_its_undo_leave_an_enabled_venv_as_it_is(setup, home, as_user):
    venv = Venv(home / "enabled", pip=None, with_project=False)
    as_user(sys.executable, "-m", "gpu_arch", "enable", "--python", venv.python)
    link = (venv.site_packages / LINK).read_text()
    for option in ("--yes", "--undo"):
        setup(option)
        assert (venv.site_packages / LINK).read_text() == link


def test_enable_is_whole_or_undone_and_can_be_repeated(as_user, tmp_path):
    venv = Venv(tmp_path / "v", pip=None, with_project=False)
    arguments = ("enable", "--python", venv.python)
    before = contents(tmp_path)
    for trouble, code in (
        ("os.kill(os.getpid(), signal.SIGTERM)", 130),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))", 2),
    ):
        done = as_user(sys.executable, "-c", DISTURBED, trouble, *arguments)
        assert (done.returncode, contents(tmp_path)) == (code, before)

    enable = (sys.executable, "-m", "gpu_arch", *arguments)
    as_user(*enable).check_returncode()
    once = contents(tmp_path)
    assert (as_user(*enable).returncode, contents(tmp_path)) == (0, once)


def test_as_a_tool_it_installs_into_the_active_environment(shell, venv, tool, tmp_path):
    done = shell(f"{venv.activate}; gpu-arch pip install torch")
    assert (cuda_packages(tmp_path / "v"), len(done.said)) == (FIT, 1)
    assert not list(tool.parent.glob("tools/*/lib/*/site-packages/torch"))
    refusal = shell(f"{venv.activate}; gpu-arch pip install torch==2.16.0").stderr
    assert "This fits: gpu-arch pip install torch==2.7.1" in refusal


def test_it_says_which_environment_where_none_is_active(shell, venv, tmp_path):
    done = shell(f"PATH={venv.python.parent}:$PATH gpu-arch pip --version")
    assert str(venv.python) in done.said[0]


def test_a_venv_with_no_pip_gets_a_clear_answer(shell):
    done = shell(
        f"uv venv -p {sys.executable}; source .venv/bin/activate; gpu-arch pip install torch"
    )
    assert (done.returncode, "has no pip; use `gpu-arch uv" in done.said[0]) == (2, True)


@pytest.mark.parametrize("where", ["", "--python v"])
def test_enable_adds_a_hook_and_no_package(shell, venv, tmp_path, where):
    for name in ("packaging", "pynvml"):
        (venv.site_packages / f"{name}.py").write_text("raise SystemExit('the user has another')")
    before = set(venv.site_packages.iterdir())
    start = "" if where else f"{venv.activate};"
    assert str(tmp_path / "v") in shell(f"{start} gpu-arch enable {where}").stdout
    assert shell("v/bin/python -m pip freeze").stdout == ""
    shell("v/bin/python -m pip install torch")
    assert cuda_packages(tmp_path / "v") == FIT
    shell(f"{start} gpu-arch disable {where}; v/bin/python -m pip install -U torch")
    assert cuda_packages(tmp_path / "v") == "torch==2.16.0"
    assert not [path for path in set(venv.site_packages.iterdir()) - before if "gpu" in path.name]


def test_the_commands_of_the_documented_dockerfile(ecosystem, run, tmp_path, monkeypatch):
    """The image's folders lie in a scratch one, and gpu-arch comes from this checkout."""
    text = (ROOT / "docs" / "containers.md").read_text()
    dockerfile, with_conda = re.findall(r"```dockerfile\n(.*?)```", text, re.DOTALL)
    Venv(tmp_path / "image", with_project=False)
    pip = tmp_path / "image" / "bin" / "pip"
    pip.write_text(f'#!/bin/sh\nexec {pip.with_name("python")} -m pip "$@"\n')
    pip.chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(pip.parent), os.defpath]))
    (tmp_path / "requirements.txt").write_text("torch\ntorchvision\n")
    ways_out = ("PIP_", "HTTPS_PROXY", "NO_PROXY")
    real_index = {k: v for k, v in REAL_ENVIRONMENT.items() if k.startswith(ways_out)}

    lines = dockerfile.replace("\\\n", " ").replace("/opt/", f"{tmp_path}/opt/").splitlines()
    for instruction, _, rest in (line.partition(" ") for line in lines):
        if instruction in ("ENV", "ARG"):
            name, _, value = rest.partition("=")
            monkeypatch.setenv(name, os.path.expandvars(value.strip('"')))
        elif instruction == "COPY" and rest.startswith("gpu-arch "):
            (tmp_path / "opt").mkdir()
            (tmp_path / rest.split()[1]).symlink_to(ROOT)
        elif instruction == "RUN" and "gpu-arch-source" in rest:
            clean = {k: v for k, v in os.environ.items() if not k.startswith(ways_out)}
            subprocess.run(rest, shell=True, check=True, env=clean | real_index)
        elif instruction == "RUN":
            run("sh", "-c", rest, cwd=tmp_path).check_returncode()
    assert cuda_packages(tmp_path / "image") == f"{FIT} torchvision==0.22.1"

    # An image with conda has these lines too.
    base = conda_base(tmp_path / "opt" / "conda")
    conda = Conda(run, tmp_path / "user", [cudnn_channel(tmp_path / "channel")], base)
    for line in with_conda.replace("/opt/", f"{tmp_path}/opt/").splitlines():
        command = line.removeprefix("RUN ")
        run("sh", "-c", command, env=conda.environment()).check_returncode()
    assert conda.installed("app")["cudnn"] == "9.10 h0"
