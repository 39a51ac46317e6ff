"""One sample of each format that users keep, as `write_stored.py` had its release write it."""

import json
import os
import shutil
import sys
import sysconfig
import zipfile

import pytest

from tests.hardware.recording import Recording
from tests.promises import write_stored
from tests.support.hosts import ROOT, Venv

LINUX = ("--platform", "linux_x86_64")
LINK = "_gpu_arch_link.pth"


def verdicts(done):
    return {(r["name"], r["version"]): (r["verdict"], r["evidence"]) for r in done.json["results"]}


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.parametrize("name", ["35204cb/site.json", "312e5dc/site.json", "312e5dc/catalog/"])
def test_a_catalog_is_read_merged_and_added_to_without_loss(cli, stored, tmp_path, name):
    def assert_whole(catalog):
        env = {"GPU_ARCH_CATALOG": catalog}
        for version, gpu, verdict in [
            ("1.0", "6.1", "runs"),
            ("1.0", "12.0", "fails"),
            ("2.0", "12.0", "jit"),
        ]:
            check = ["check", f"mylib=={version}", "--gpu", gpu, "--offline", "--json"]
            done = cli(*check, env=env, code=int(verdict == "fails"))
            assert verdicts(done) == {("mylib", version): (verdict, "measured")}
        [patch] = cli("patch", "mylib", "--json", env=env).json["patches"]
        assert patch["spec"] == "__cuda_arch >=8.0"
        # Only a package with a rule is held back.
        done = cli("suggest", "mylib", "--gpu", "6.1", "--offline", "--json", env=env)
        assert done.json["command"] == "pip install mylib==1.0"

    catalog = f"{stored}/{name}"
    assert_whole(catalog)
    cli("catalog", "merge", catalog, "-o", tmp_path / "merged.json")
    assert_whole(tmp_path / "merged.json")
    cli("catalog", "build", "--folder", stored / "wheels", "-o", catalog)
    assert_whole(catalog)


def test_the_rules_of_catalog_1_are_upgraded_to_what_core_writes(cli, stored, tmp_path):
    cli("catalog", "merge", stored / "35204cb" / "site.json", "-o", tmp_path / "upgraded.json")
    upgraded = json.loads((tmp_path / "upgraded.json").read_text())
    later = json.loads((stored / "312e5dc" / "site.json").read_text())
    assert (upgraded["schema"], upgraded["projects"]) == (2, later["projects"])


def test_a_rule_and_a_row_that_a_site_wrote_itself(cli, stored):
    files = [stored / "312e5dc" / name for name in ("site.json", "by-hand.json")]
    env = {"GPU_ARCH_CATALOG": os.pathsep.join(map(str, files))}
    cli("check", "mylib==1.0", "--gpu", "6.1", "--offline", env=env)
    done = cli("check", "mylib==1.0", "--gpu", "5.2", "--offline", env=env, code=1)
    assert "half floats" in done.stdout
    rows = cli("matrix", "mylib<1", *LINUX, "--json", env=env).json["rows"]
    assert [(row["evidence"], row["verdicts"]["7.0"]) for row in rows] == [("declared", "runs")]


def test_the_settings_name_the_gpus_and_the_catalog(cli, stored, monkeypatch):
    monkeypatch.delenv("GPU_ARCH_CONFIG")
    monkeypatch.delenv("GPU_ARCH_CACHE")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(stored / "35204cb"))
    done = cli("check", "mylib==2.0", "--offline", "--json", code=1)
    machine = done.json["machine"]
    assert [gpu["capability"] for gpu in machine["gpus"]] == ["6.1", "7.0"]
    assert machine["driver"] == "12.4"
    assert "gpu-arch.conf" not in done.stderr


def test_a_hardware_recording_keeps_its_machine_and_every_outcome(stored):
    path = stored / "312e5dc" / "recording.json"
    recording = Recording.read(path)
    assert (recording.capability, recording.driver_release) == ("9.0", "580.178.04")
    rows = json.loads(path.read_text())["outcomes"]
    assert list(recording.results.values()) == [row["result"] for row in rows]


@pytest.fixture
def home(stored, monkeypatch):
    """The home in which c4cc0e4's `setup` ran, after an upgrade to this commit."""
    folder = stored / "c4cc0e4" / "home"
    places = {
        write_stored.HOME: folder,
        write_stored.PYTHON: sys.executable,
        write_stored.SOURCE: ROOT,
        write_stored.LIBRARIES: sysconfig.get_path("purelib"),
    }
    write_stored.replace_paths(folder, places)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SHELL", "/bin/bash")
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "GPU_ARCH_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    return folder


def test_the_setup_filters_pip_with_no_further_step(home, stored, site_catalog, run, tmp_path):
    venv = Venv(tmp_path / "venv", with_project=False)
    shutil.copy(next((home / "later").rglob(LINK)), venv.site_packages)
    install = ["-m", "pip", "install", "mylib", "--find-links", stored / "wheels"]
    run(venv.python, *install, env={"GPU_ARCH_OVERRIDE": "6.1"}, cwd=tmp_path)
    assert venv.installed() == {"mylib==1.0"}


def test_the_setup_and_an_inherited_link_are_undone(home, gpu_arch):
    assert list((home / "later").rglob(LINK))
    gpu_arch("setup", "--undo").check_returncode()
    assert files_in(home) == {".bashrc": write_stored.BASHRC.encode()}


def test_a_killed_repair_is_seen_and_undone(cli, stored, site_catalog, tmp_path):
    venv = Venv(tmp_path / "venv", pip=None, with_project=False)
    shutil.copytree(stored / "c4cc0e4" / "site-packages", venv.site_packages, dirs_exist_ok=True)
    # mylib 2.0 fits this GPU, so no new repair follows the undoing.
    doctor = ["doctor", "--python", venv.python, "--gpu", "8.6", "--driver", "12.8", "--offline"]
    findings = cli(*doctor, "--json", code=1).json["findings"]
    assert {one["id"]: one["status"] for one in findings}["repair.unfinished"] == "fail"

    cli(*doctor, "--fix", "--yes")
    assert sorted(os.listdir(venv.site_packages)) == ["mylib", "mylib-2.0.dist-info"]
    with zipfile.ZipFile(stored / "wheels" / "mylib-2.0-py3-none-any.whl") as wheel:
        for name in ("mylib/libmylib.so", "mylib-2.0.dist-info/METADATA"):
            assert (venv.site_packages / name).read_bytes() == wheel.read(name)


def test_a_fetched_toolkit_serves_until_it_is_removed(cli, stored):
    data = stored / "c4cc0e4" / "data"
    nvcc = data / "gpu-arch" / "toolkits-1" / "cuda-12.6" / "bin" / "nvcc"
    env = {"XDG_DATA_HOME": data}
    done = cli("toolkit", "--gpu", "V100", "--driver", "12.6", "--json", env=env)
    assert [one["serves"] for one in done.json["toolkits"] if one["nvcc"] == str(nvcc)] == [True]
    cli("toolkit", "--remove", env=env)
    assert files_in(data) == {}
