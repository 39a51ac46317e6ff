"""A uv project records its GPUs, and one command leaves its files, lock and venv fitting."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli

from gpu_arch.base import files, pythons
from gpu_arch.base.settings import load_settings, project_values
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.model import Machine
from tests.support.ecosystem import cuda_packages

HEAD = '[project]\nname = "%s"\nversion = "1"\nrequires-python = ">=3.10"\n'
APP = HEAD % "app"
SCRIPT = '#!/usr/bin/env python\n# /// script\n# dependencies = ["%s"]\n# \n# ///\nprint("é")\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["libs/*"]\n'


def write(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def locked(path="uv.lock"):
    return {one["name"]: one["version"] for one in tomli.loads(Path(path).read_text())["package"]}


def table():
    return tomli.loads(Path("pyproject.toml").read_text())["tool"].get("gpu-arch")


def snapshot():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture
def unfit(uv):
    """A project that was locked on a newer card than a V100."""
    write({"pyproject.toml": APP + 'dependencies = ["torch"]\n'})
    uv("lock").check_returncode()
    return snapshot()


@pytest.mark.parametrize(
    ("texts", "installed"),
    [
        ({"pyproject.toml": APP + 'dependencies = ["torch>=2.16.0"]\n'}, "torch==2.10.0"),
        ({"pyproject.toml": APP + 'dependencies = ["viewer"]\n'}, "torch==2.10.0 viewer==1.0"),
        ({"pyproject.toml": APP + '[project.optional-dependencies]\ngpu = ["torch"]\n'}, ""),
        ({"pyproject.toml": APP + '[dependency-groups]\ndev = ["torch>=2.16"]\n'}, "torch==2.10.0"),
        (
            {
                "pyproject.toml": WORKSPACE,
                "libs/a/pyproject.toml": HEAD % "a" + 'dependencies = ["torch==2.16.0"]\n',
                "libs/b/pyproject.toml": HEAD % "b" + 'dependencies = ["torchvision>=0.29"]\n',
            },
            "torch==2.10.0 torchvision==0.25.0",
        ),
        (
            {
                "pyproject.toml": APP + 'dependencies = ["lib"]\n[tool.uv.sources]\n'
                'lib = { path = "lib", package = false }\n',
                "lib/pyproject.toml": HEAD % "lib" + 'dependencies = ["torch"]\n',
            },
            "torch==2.10.0",
        ),
    ],
    ids=["bounded", "brought", "extra", "group", "workspace", "only-in-the-lock"],
)
def test_one_command_ends_with_a_lock_and_a_venv_that_fit(uv, cli, tmp_path, texts, installed):
    write(texts)
    uv("lock").check_returncode()
    said = cli("fix", "--sync", "--gpu", "V100", "--driver", "13.0")
    assert (said.code, locked()["torch"]) == (0, "2.10.0"), said
    assert cuda_packages(tmp_path / ".venv") == installed
    assert table() == {"gpus": ["Tesla V100"]}
    uv("lock", "--check").check_returncode()

    before = snapshot()
    assert "needs no change" in cli("fix", "--write").out
    assert snapshot() == before


def test_in_a_members_folder_the_whole_workspace_is_fixed(uv, cli, monkeypatch):
    root = APP + 'dependencies = ["a"]\n[tool.uv.sources]\na = { workspace = true }\n' + WORKSPACE
    member = HEAD % "a" + 'dependencies = ["torch==%s"]\n[tool.uv]\npackage = false\n'
    write({"pyproject.toml": root, "libs/a/pyproject.toml": member % "2.16.0"})
    uv("lock").check_returncode()
    with monkeypatch.context() as inside:
        inside.chdir("libs/a")
        assert cli("fix", "--write", "--gpu", "7.0").code == 0
        assert "runs     torch 2.10.0 (../../uv.lock)" in cli("check").out
    assert Path("libs/a/pyproject.toml").read_text() == member % "2.10.0"
    assert table() == {"gpus": ["7.0"]}


def test_a_lock_moves_no_more_than_it_must_and_the_table_grows(uv, cli):
    start = APP + 'dependencies = [%s]\n[tool.gpu-arch]\ngpus = "8.6"  # ours\n'
    write({"pyproject.toml": start % '"old-app==1.0", "unrelated==1"'})
    uv("lock").check_returncode()
    write({"pyproject.toml": start % '"old-app", "unrelated"'})
    before = snapshot()
    assert cli("fix", "--write", "--gpu", "V100").code == 0
    assert "--write renews uv.lock" in cli("fix", "--gpu", "12.0").out
    assert snapshot() == before

    said = cli("fix", "uv.lock", "--write", "--gpu", "12.0", "--json")
    assert (said.code, said.json["files"]) == (0, ["pyproject.toml", "uv.lock"]), said
    assert (locked()["torch"], locked()["unrelated"]) == ("2.16.0", "1")
    assert table() == {"gpus": ["8.6", "12.0"]}
    assert cli("check").code == 0


def test_a_driver_is_recorded_if_it_was_the_cause(unfit, cli):
    assert cli("check", "--gpu", "8.6", "--driver", "12.8").code == 1
    assert cli("fix", "--write", "--gpu", "8.6", "--driver", "12.8").code == 0
    assert (table(), locked()["torch"]) == ({"gpus": ["8.6"], "driver": "12.8"}, "2.10.0")
    assert cli("fix", "--write", "--gpu", "6.1", "--driver", "13.0").code == 0
    assert (table(), locked()["torch"]) == ({"gpus": ["8.6", "6.1"], "driver": "12.8"}, "2.7.1")


def test_a_script_and_its_lock_are_fixed_and_the_rest_keeps_its_bytes(uv, cli):
    def saved(text):
        return text.replace("\n", "\r\n").encode()

    Path("s.py").write_bytes(saved(SCRIPT % "torch>=2.16.0"))
    uv("lock", "--script", "s.py").check_returncode()
    assert cli("check", "-r", "s.py", "--gpu", "7.0").code == 1
    said = cli("fix", "s.py.lock", "--sync", "--gpu", "7.0")
    assert (said.code, locked("s.py.lock")) == (0, {"torch": "2.10.0"}), said
    recorded = '# [tool.gpu-arch]\n# gpus = ["7.0"]\n# ///\nprint'
    expected = (SCRIPT % "torch==2.10.0").replace("# ///\nprint", recorded)
    assert Path("s.py").read_bytes() == saved(expected)
    assert "runs     torch 2.10.0 (s.py.lock)" in cli("check", "-r", "s.py").out


def test_where_no_build_serves_all_gpus_no_change_is_advised(unfit, cli):
    write(
        {"pyproject.toml": APP + 'dependencies = ["torch"]\n[tool.gpu-arch]\ngpus = [6.1, 12.0]\n'}
    )
    before = snapshot()
    for command in (["check"], ["fix", "--sync"], ["suggest", "torch"]):
        said = cli(*command)
        assert said.code == 1
        assert "torch 2.7.1 runs on the GPU 6.1; torch 2.16.0 runs on the GPU 12.0." in said.out
        assert "gpu-arch fix" not in said.out
        assert "GPU_ARCH_OVERRIDE" not in said.out
    assert snapshot() == before


def test_if_uv_fails_nothing_is_changed(unfit, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "empty-cache"))
    said = cli("fix", "--write", "--gpu", "7.0", "--offline")
    assert (said.code, snapshot()) == (2, unfit)
    assert "run this again without --offline" in said.err


def test_on_a_full_disk_the_files_are_put_back(unfit, cli, monkeypatch):
    def fill_the_disk(*_):
        Path("uv.lock").write_text("version")
        monkeypatch.setattr(files.os, "fsync", lambda _: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
        return 2

    monkeypatch.setattr("gpu_arch.projects.fix.uv_project.UvFix._run", fill_the_disk)
    assert (cli("fix", "--write", "--gpu", "7.0").code, snapshot()) == (2, unfit)


def test_a_signal_ends_uv_and_puts_the_files_back(unfit, monkeypatch, tmp_path):
    write({"slow/uv": "#!/bin/sh\necho half > uv.lock\necho $$ > slow/pid\nexec sleep 60\n"})
    Path("slow/uv").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "slow"), prepend=os.pathsep)
    command = [sys.executable, "-m", "gpu_arch", "fix", "--write", "--gpu", "7.0"]
    with subprocess.Popen(command) as fixing:
        while fixing.poll() is None and not Path("slow/pid").exists():
            time.sleep(0.02)
        fixing.send_signal(signal.SIGTERM)
    assert (fixing.returncode, snapshot()) == (130, unfit)


def test_with_no_uv_the_command_is_given(unfit, cli, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    assert (cli("fix", "--sync", "--gpu", "7.0").code, snapshot()) == (2, unfit)
    said = cli("fix", "--write", "--gpu", "7.0")
    assert "Then renew the lock: uv lock --upgrade-package torch\n" in said.out


@pytest.mark.parametrize(("command", "system"), [("check", "nt"), ("suggest", "posix")])
def test_advice_keeps_a_typed_marker(ecosystem, cli, command, system):
    said = cli(command, f'torch; os_name == "{system}"', "--gpu", "6.1", "--torch-index", "off")
    assert f"""pip install 'torch==2.7.1; os_name == "{system}"'\n""" in said.out


def test_a_member_has_the_table_of_its_root_and_variables_beat_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = WORKSPACE + '[tool.gpu-arch]\ngpus = ["V100", 12.0]\ndriver = 12.10\n'
    write({"pyproject.toml": root, "libs/a/pyproject.toml": APP, "other/pyproject.toml": APP})
    assert project_values("other") == {}
    settings = load_settings(host=project_values("libs/a/src"))
    assert [*map(str, settings.gpus), str(settings.driver)] == ["7.0", "12.0", "12.10"]

    write({"site.conf": "override = 8.6\ndriver = 12.4\n"})
    monkeypatch.setenv("GPU_ARCH_CONFIG", "site.conf")
    both = Context.create(load_settings(host=project_values("."))).with_this_machine()
    assert " ".join(both.machine_options) == "--gpu 7.0 --gpu 8.6 --gpu 12.0 --driver 12.4"

    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "6.1")
    named = Context.create(load_settings(host=project_values("."))).with_this_machine()
    assert named.machine == Machine.of("6.1", driver="12.4")


@pytest.mark.parametrize("line", ["gpu = 8.6", "gpus = [true]", 'gpus = "RTX 1"', "driver = [12]"])
def test_a_mistake_in_the_table_names_the_file(tmp_path, line):
    (tmp_path / "pyproject.toml").write_text(f"[tool.gpu-arch]\n{line}\n")
    with pytest.raises(InputError, match=r"pyproject\.toml, tool\.gpu-arch"):
        project_values(str(tmp_path))


def test_a_tool_finds_the_projects_venv_only_when_asked_about_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pythons, "is_tool", lambda: True)
    write({"pyproject.toml": WORKSPACE, "libs/a/pyproject.toml": APP})
    write({f"{venv}/bin/python": "" for venv in (".venv", "env", "active")})
    assert pythons.default_python("libs/a") == str(tmp_path / ".venv/bin/python")
    assert not pythons.default_python().startswith(str(tmp_path))
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", "env")
    assert pythons.default_python("libs/a") == str(tmp_path / "env/bin/python")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert pythons.default_python("libs/a") == str(tmp_path / "active/bin/python")
