"""A program that uses the commands, flags, exit codes and JSON fields that 312e5dc added."""

import sys
from pathlib import Path

import pytest

from tests.promises.test_commands import LINUX, PASCAL, assert_holds
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import Venv
from tests.support.packages import binary, conda_package

BLACKWELL = ("--gpu", "RTX 5090", "--driver", "13.0")
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_lists_the_commands(cli):
    assert {"fix", "shell-hook", "uv"} <= set(cli("--help").stdout.split())


@pytest.mark.parametrize(
    "arguments",
    [
        "check -r Dockerfile --gpu 6.1",
        "check torch --gpu 6.1 --torch-index banana",
        "constraints --gpu 6.1 -o Dockerfile",
        "enable --python missing",
        "fix --gpu 6.1",
        "fix missing.txt --gpu 6.1",
        "shell-hook banana",
        "suggest torch --gpu 6.1 --installer banana",
        "uv pip install --gpu banana torch",
    ],
)
def test_a_job_that_cannot_be_done_exits_with_2(cli, arguments):
    Path("Dockerfile").write_text("FROM python:3.12\n")
    assert cli(*arguments.split(), code=2).stderr


def test_cards_and_drivers_go_by_their_names(cli):
    names = ["--gpu", "gtx1060, Tesla V100-SXM2-32GB", "--driver", "550.54.15"]
    gpus = [{"name": str, "capability": "6.1"}, {"name": str, "capability": "7.0"}]
    assert_holds(cli("detect", *names, "--json").json, {"driver": "12.4", "gpus": gpus})


def test_check_follows_dependencies_unless_told_not_to(cli, ecosystem):
    [result] = cli("check", "viewer", *PASCAL, "--json", code=1).json["results"]
    assert_holds(result, {"verdict": "fails", "brings": [{"name": "torch", "version": "2.16.0"}]})
    cli("check", "viewer", "--no-deps", *PASCAL, env={"GPU_ARCH_PROBE_TIMEOUT": "30"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "2.16.0"\n'),
        ("pyproject.toml", PROJECT + '[tool.pdm.dev-dependencies]\nml = ["torch==2.16.0"]\n'),
        ("pixi.toml", '[workspace]\nchannels = []\n[pypi-dependencies]\ntorch = "==2.16.0"\n'),
        ("cog.yaml", "build:\n  python_packages:\n    - torch==2.16.0\n"),
        ("list.txt", "Package Version\n------- -------\ntorch   2.16.0\n"),
    ],
)
def test_check_reads_more_kinds_of_file(cli, ecosystem, name, text):
    Path(name).write_text(text)
    done = cli("check", "-r", name, *PASCAL, "--json", code=1)
    assert_holds(done.json["results"], [{"name": "torch", "verdict": "fails"}])


def test_suggest(cli, ecosystem, mirror):
    Path("r.txt").write_text("torch==2.1.2\n")
    assert_holds(
        cli("suggest", "-r", "r.txt", *BLACKWELL, "--json").json,
        {
            "packages": [{"name": "torch", "version": "2.8.0", "verdict": "runs"}],
            "command": "pip install torch==2.8.0",
            "moved": ["torch"],
            "unfollowed": [],
            "python": None,
        },
    )
    for installer in ("pip", "uv", "poetry", "pdm", "pixi"):
        done = cli("suggest", "torch", "--installer", installer, *PASCAL, "--json")
        assert done.json["command"].startswith(f"{installer} ")
        assert "torch==2.7.1" in done.json["command"]
    done = cli("suggest", "cudnn", "--installer", "conda", *PASCAL, *LINUX, "--json")
    assert done.json["command"].startswith("conda ")

    by_flag = cli("suggest", "torch", "--torch-index", mirror.pattern, *PASCAL, "--json")
    variable = {"GPU_ARCH_TORCH_INDEX": mirror.pattern}
    for done in (by_flag, cli("suggest", "torch", *PASCAL, "--json", env=variable)):
        assert done.json["index_url"] == mirror.pattern.format(tag="cu126")


def test_fix(cli, ecosystem):
    path = Path("requirements.txt")
    path.write_text("torch==2.1.2\n")
    options = [*BLACKWELL, *LINUX, "--python-version", "3.12", "--torch-index", "off", "--json"]
    expected = {"files": [path.name], "diff": str, "written": False, "notes": list, "renew": None}
    done = cli("fix", *options, code=1)
    assert_holds(done.json, expected)
    assert ("+torch==2.8.0" in done.json["diff"], path.read_text()) == (True, "torch==2.1.2\n")

    assert_holds(cli("fix", path, "--write", *options).json, {**expected, "written": True})
    assert path.read_text() == "torch==2.8.0\n"
    assert cli("fix", path, "--offline", *options).json["files"] == []

    Path("r.in").write_text("torch\n")
    Path("r.txt").write_text(f"torch==2.1.2 --hash=sha256:{'0' * 64}\n")
    done = cli("fix", "r.txt", "--write", *options, code=1)
    assert_holds(done.json, {"files": [], "renew": str})


def test_constraints(cli):
    conda = ["constraints", "--format", "conda", *PASCAL, *LINUX]
    done = cli(*conda, "--json")
    assert_holds(done.json, {"constraints": list, "limits": list})
    assert any(line.startswith("cudnn ") for line in done.json["constraints"])
    Path("pinned").write_text("mine\n")
    cli(*conda, "-o", "pinned", "--force")
    assert set(done.json["constraints"]) <= set(Path("pinned").read_text().splitlines())


def test_declare_and_verify_for_a_platform(cli, tmp_path):
    done = cli("declare", "8.0+PTX", "--platform", "linux-aarch64", "--format", "spec")
    assert done.stdout == "__cuda_arch >=8.0\n"
    files = {"lib/libfoo.so": binary("ampere_with_ptx")}
    package = conda_package(tmp_path, "foo", "1", files=files)
    assert (
        cli("declare", package, "--platform", "linux-64", "--format", "spec").stdout == done.stdout
    )


def test_doctor_fixes(cli, ecosystem, run, tmp_path):
    venv = Venv(tmp_path / "venv", with_project=False)
    run(venv.python, "-m", "pip", "install", "torch==2.16.0").check_returncode()
    doctor = ["doctor", "--python", venv.python, *PASCAL]
    findings = cli(*doctor, "--json", code=1).json["findings"]
    assert "python.protected" in {finding["id"] for finding in findings}
    cli(*doctor, "--fix", "--yes")
    assert cuda_packages(tmp_path / "venv") == "torch==2.7.1"


def test_uv(uv, gpu_arch, tmp_path):
    Path("pyproject.toml").write_text(PROJECT)
    uv("venv", "-p", sys.executable).check_returncode()
    refused = gpu_arch("uv", "pip", "install", "torch==2.16.0", *PASCAL, "--torch-index", "off")
    assert (refused.returncode, cuda_packages(tmp_path / ".venv")) == (1, "")
    assert gpu_arch("uv", "add", "torch", *PASCAL).returncode == 0
    assert cuda_packages(tmp_path / ".venv") == "torch==2.7.1"
    assert gpu_arch("uv", "run", *PASCAL, "python", "-c", "exit(7)").returncode == 7


def test_enable_for_another_environment_and_shell_hook(cli, ecosystem, mirror, run, tmp_path):
    venv = Venv(tmp_path / "venv", with_project=False)
    install = f"{venv.python} -m pip install torch"
    pascal = {"GPU_ARCH_OVERRIDE": "GTX 1060", "GPU_ARCH_DRIVER": "12.8"}
    cli("enable", "--python", tmp_path / "venv")
    assert run(*f"{install}==2.16.0".split(), env=pascal).returncode == 1
    cli("disable", "--python", tmp_path / "venv")

    script = cli("shell-hook", "sh", "--folder", tmp_path / "hook").stdout
    run("sh", "-c", f"{script}\n{install}", env={**pascal, "GPU_ARCH_TORCH_INDEX": mirror.pattern})
    assert cuda_packages(tmp_path / "venv") == "torch==2.14.1+cu126"
