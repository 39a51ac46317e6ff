"""`check` judges the very releases that the project's own tool locks, before and after a fix."""

import json
import os
import re
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import tomli
import yaml

from tests.doctor.environments import cli  # noqa: F401
from tests.support.hosts import conda_prefix, pip_folder
from tests.support.packages import conda_package

PYTHON = "{}.{}".format(*sys.version_info)
PROJECT = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
RANGE = PROJECT + 'dependencies = ["torch>=2.7"]\n'
BROUGHT = PROJECT + 'dependencies = ["old-app>=2"]\n'
YESTERDAY = (datetime.now(timezone.utc) - timedelta(days=1)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
UPLOADED = {
    "2.8.0": "2025-08-06T14:00:00.5Z",
    "2.10.0": "2025-12-21T00:00:00Z",
    "2.16.0": YESTERDAY,
}
EARLY = 'exclude-newer = "2025-07-01T00:00:00Z"\n'


@pytest.fixture
def dated(ecosystem):
    """The ecosystem's index, with upload times."""

    def with_times(handler):
        if not handler.path.startswith("/simple/"):
            return False
        page = json.loads(ecosystem.json_page(handler.path.split("/")[2]))
        for file in page["files"]:
            name, version = file["filename"].split("-")[:2]
            file["upload-time"] = (
                name == "torch" and UPLOADED.get(version)
            ) or "2025-01-01T00:00:00Z"
        kind = "application/vnd.pypi.simple.v1+json"
        handler.reply(200, json.dumps(page).encode(), Content_Type=kind)
        return True

    ecosystem.fault = with_times
    return ecosystem


@pytest.fixture
def judged(cli, tmp_path, monkeypatch):  # noqa: F811
    """The release of each package that `check` judges. Nothing may be passed over."""
    monkeypatch.chdir(tmp_path)

    def check(name="pyproject.toml", *more):
        said = cli("check", "-r", name, "--gpu", "8.6", "--json", *more).json
        assert not [note for note in said["notes"] if "Not taken" in note]
        builds = [build for result in said["results"] for build in (result, *result["brings"])]
        return {build["name"]: build["version"] for build in builds}

    return check


def torch_in(lock):
    packages = tomli.loads(Path(lock).read_text())["package"]
    return [package["version"] for package in packages if package["name"] == "torch"]


@pytest.mark.parametrize(
    ("project", "settings", "release"),
    [
        (RANGE, 'resolution = "lowest-direct"', "2.7.0"),
        (BROUGHT, 'resolution = "lowest-direct"', "2.16.0"),
        (BROUGHT, 'resolution = "lowest"', "2.8.0"),
        (RANGE, 'exclude-newer = "2025-08-08"', "2.8.0"),
        (BROUGHT, EARLY + 'exclude-newer-package = { torch = "P3D" }', "2.10.0"),
        (RANGE, EARLY + "exclude-newer-package = {\n  Torch = false,\n}", "2.16.0"),
        (RANGE, EARLY + '[[tool.uv.index]]\nurl = "URL"\nexclude-newer = false', "2.16.0"),
    ],
    ids=range(7),
)
def test_uv(uv, dated, judged, monkeypatch, project, settings, release):
    if "URL" in settings:
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        settings = settings.replace("URL", dated.index_url) + "\ndefault = true"
    Path("pyproject.toml").write_text(f"{project}[tool.uv]\n{settings}\n")
    uv("lock").check_returncode()
    assert torch_in("uv.lock") == [release]
    assert judged()["torch"] == judged("uv.lock")["torch"] == release


def test_uv_takes_a_fit_from_before_the_cutoff_after_a_fix(uv, dated, cli):  # noqa: F811
    settings = '[tool]\nuv = {\n  resolution = "lowest",\n  exclude-newer = "7 days",\n}\n'
    Path("pyproject.toml").write_text(RANGE + settings)
    assert cli("fix", "--write", "--gpu", "12.0").code == 0
    uv("lock").check_returncode()
    assert torch_in("uv.lock") == ["2.8.0"]

    Path("pyproject.toml").write_text(f"{RANGE}[tool.uv]\n{EARLY}")
    assert "No edit makes it fit" in cli("fix", "--gpu", "12.0").out


def test_gpu_arch_uv_filters_a_project_in_toml_1_1(uv, gpu_arch, tmp_path):
    Path("pyproject.toml").write_text(RANGE + "[tool]\nuv = {\n  package = false,\n}\n")
    done = gpu_arch("uv", "pip", "compile", "pyproject.toml", env={"GPU_ARCH_OVERRIDE": "6.1"})
    assert "torch==2.7.1" in done.stdout, done.stderr


def test_a_tomlkit_that_cannot_edit_the_file_is_named(gpu_arch, tmp_path):
    (tmp_path / "pyproject.toml").write_text(RANGE + "[tool]\nuv = {\n  package = false,\n}\n")
    env = {"PYTHONPATH": pip_folder("tomlkit==0.13.3")}
    done = gpu_arch("fix", "--gpu", "6.1", "--offline", cwd=tmp_path, env=env)
    assert (done.returncode, "upgrade tomlkit" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("project", "more", "verdict"),
    [
        (RANGE, [], "unknown"),
        (RANGE, ["--no-deps"], "unknown"),
        (RANGE, ["--offline"], "unknown"),
        (RANGE.replace(">=2.7", "==2.7.0"), ["--offline"], "runs"),
    ],
    ids=range(4),
)
def test_with_no_upload_times_only_a_pin_has_a_verdict(uv, cli, project, more, verdict):  # noqa: F811
    Path("pyproject.toml").write_text(f"{project}[tool.uv]\n{EARLY}")
    [result] = cli("check", "-r", "pyproject.toml", "--gpu", "8.6", "--json", *more).json["results"]
    assert result["verdict"] == verdict
    assert ("could not tell" in result["reason"]) == (verdict == "unknown")


@pytest.fixture
def lock_with(run, tmp_path):
    def lock(tool, *requirements):
        env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), tmp_path / "home")
        folders = [str(pip_folder(text)) for text in requirements or [tool]]
        env |= {"PYTHONPATH": os.pathsep.join(folders), "VIRTUAL_ENV": sys.prefix}
        env |= {"POETRY_KEYRING_ENABLED": "false", "PDM_CHECK_UPDATE": "false"}
        done = run(sys.executable, "-m", tool, "lock", env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return torch_in(f"{tool}.lock")

    return lock


def test_poetry_joins_both_ranges(ecosystem, judged, lock_with, cli):  # noqa: F811
    Path("pyproject.toml").write_text(
        f'{RANGE}[tool.poetry.dependencies]\ntorch = {{ version = "<2.7.1 || ^1" }}\n'
        f'[[tool.poetry.source]]\nname = "local"\nurl = "{ecosystem.index_url}"\n'
    )
    assert lock_with("poetry") == ["2.7.0"]
    assert judged()["torch"] == judged("poetry.lock")["torch"] == "2.7.0"
    # `poetry add` would leave the second range in the way.
    assert "poetry add" not in cli("check", "-r", "pyproject.toml", "--gpu", "12.0").out
    assert cli("fix", "--write", "--gpu", "12.0").code == 0
    assert "2.8.0" in lock_with("poetry")
    assert judged()["torch"] == judged("poetry.lock")["torch"] == "2.8.0"


def test_pdm(ecosystem, judged, lock_with):
    Path("pyproject.toml").write_text(
        f'{BROUGHT}[tool.pdm.resolution.overrides]\ntorch = "<2.8"\n'
        f'[[tool.pdm.source]]\nname = "pypi"\nurl = "{ecosystem.index_url}"\n'
    )
    # This PDM allows hishel 2, and cannot run with it.
    assert lock_with("pdm", "hishel==1.4.0", "pdm==2.29.4") == ["2.7.1"]
    assert judged()["torch"] == judged("pdm.lock")["torch"] == "2.7.1"


def test_pixi(judged, run, tmp_path):
    channel = tmp_path / "channel"
    for name in ("alpha", "beta", "gamma"):
        for version in "123":
            conda_package(channel, name, version)
    Path("pixi.toml").write_text(
        f'[workspace]\nname = "app"\nchannels = ["{channel.as_uri()}"]\nplatforms = ["linux-64"]\n'
        '[dependencies]\nalpha = "*"\nbeta = "1.*"\ngamma = "*"\n[constraints]\ngamma = "<3"\n'
        '[target.linux-64.dependencies]\nbeta = "2.*"\n'
        '[feature.old.dependencies]\nalpha = "<2"\n[environments]\ndefault = ["old"]\n'
    )
    program = conda_prefix("pixi", "pixi") / "bin/pixi"
    run(program, "lock", env={"PIXI_CACHE_DIR": tmp_path / "cache"}).check_returncode()
    packages = yaml.safe_load(Path("pixi.lock").read_text())["packages"]
    locked = dict(re.findall(r"(\w+)-(\d)-0\.conda", " ".join(p["conda"] for p in packages)))
    assert locked == {"alpha": "1", "beta": "2", "gamma": "2"}
    assert judged("pixi.toml", "--extra", "default") == locked
