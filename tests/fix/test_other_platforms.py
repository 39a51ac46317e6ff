"""A project that resolved for a platform before a fix resolves to the same there after it."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import tomlkit
import yaml
from packaging.markers import Marker

from tests.support.ecosystem import CUDNN
from tests.support.hosts import pip_folder
from tests.support.packages import torch_wheel, wheel

LINUX, MAC, INTEL_MAC = "x86_64-unknown-linux-gnu", "aarch64-apple-darwin", "x86_64-apple-darwin"
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
JAX = "jax[cuda12]; sys_platform == 'linux'"
FITTING_CUDNN = f"{CUDNN}==9.10.2.21"


@pytest.fixture(scope="module")
def wheels(_ecosystem, tmp_path_factory):
    """As on PyPI, torch for Intel Macs ended early, and cuDNN never had a wheel for any Mac."""
    folder = shutil.copytree(_ecosystem[0], tmp_path_factory.mktemp("platforms") / "wheels")
    torch_wheel(folder, "2.1.2", None, tag="py3-none-macosx_10_9_x86_64")
    for version in ("2.1.2", "2.7.1", "2.8.0", "2.16.0"):
        torch_wheel(folder, version, None, tag="py3-none-macosx_11_0_arm64")
    code = {"module.py": "x = 1\n"}
    wheel(folder, "solver", "1", code, [f"{JAX} and extra == 'gpu'", "jax"], extras=["gpu"])
    wheel(folder, "studio", "1", code, ["solver[gpu]"])
    # Each platform's wheel has its own requirements, and no marker.
    wheel(folder, "native", "1", code, [CUDNN], tag="py3-none-manylinux1_x86_64")
    wheel(folder, "native", "1", code, tag="py3-none-macosx_11_0_arm64")
    return folder


@pytest.fixture
def index(fix, uv, wheels, use_index, monkeypatch):
    server = use_index(wheels)
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.index_url)
    return server


@pytest.fixture
def resolve(index, uv):
    def compile_for(platform, *arguments):
        options = ["--python-platform", platform, "-p", sys.executable, "--no-header"]
        done = uv("pip", "compile", *arguments, *options)
        assert done.returncode == 0, done.stderr
        return set(re.findall(r"^\S+==\S+", done.stdout, re.MULTILINE))

    return compile_for


@pytest.mark.parametrize(
    ("text", "gpu", "other", "fit"),
    [
        (f"{JAX}\njax; sys_platform != 'linux'\n", "6.1", MAC, FITTING_CUDNN),
        ("studio\n", "6.1", MAC, FITTING_CUDNN),
        ("native\n", "6.1", MAC, FITTING_CUDNN),
        ("viewer\n", "6.1", INTEL_MAC, "torch==2.7.1"),
        ("torch==2.1.2  # as in the paper\n", "12.0", INTEL_MAC, "torch==2.8.0"),
        ("torch>=2.7\ntorch>=2.8; sys_platform == 'darwin'\n", "6.1", MAC, "torch==2.7.1"),
    ],
)
def test_requirements(fix, resolve, text, gpu, other, fit):
    Path("r.txt").write_text(text)
    before = resolve(other, "r.txt")
    fix("r.txt", None, gpu)
    assert resolve(other, "r.txt") == before
    assert fit in resolve(LINUX, "r.txt")


def test_an_edit_that_holds_everywhere_gets_no_marker(fix, index):
    assert fix("r.txt", "torch>=2.7\n", "6.1") == "torch==2.7.1\n"


def test_the_pip_section_of_an_environment(fix, resolve):
    text = f"dependencies:\n  - pip:\n      - torch\n      - {JAX}\n"
    [section] = yaml.safe_load(fix("environment.yml", text, "6.1"))["dependencies"]
    Path("r.txt").write_text("\n".join(section["pip"]))
    assert resolve(INTEL_MAC, "r.txt") == {"torch==2.1.2"}
    assert "torch==2.16.0" not in resolve(LINUX, "r.txt")


@pytest.mark.parametrize("tool", ["", "[tool.uv]\n", "[tool.pdm.resolution]\n"])
def test_an_extra_in_the_standard_tables(fix, resolve, tool):
    text = PROJECT + 'dependencies = ["unrelated"]\n[dependency-groups]\nml = ["unrelated"]\n'
    text += f'[project.optional-dependencies]\nml = ["{JAX}"]\n{tool}'
    fix("pyproject.toml", text, "6.1")
    assert resolve(MAC, "pyproject.toml", "--extra", "ml") == {"unrelated==2"}
    assert resolve(LINUX, "pyproject.toml") == {"unrelated==2"}
    assert FITTING_CUDNN in resolve(LINUX, "pyproject.toml", "--extra", "ml")


@pytest.mark.parametrize("publisher_index", [False, True])
def test_uvs_constraints_and_sources(fix, resolve, mirror, publisher_index):
    options = ["--torch-index", mirror.pattern] if publisher_index else []
    fix("pyproject.toml", PROJECT + 'dependencies = ["torch"]\n[tool.uv]\n', "6.1", *options)
    assert resolve(INTEL_MAC, "pyproject.toml") == {"torch==2.1.2"}
    fit = "torch==2.14.1+cu126" if publisher_index else "torch==2.7.1"
    assert fit in resolve(LINUX, "pyproject.toml")


@pytest.fixture
def poetry_locks(fix, index, run, tmp_path):
    """Fixes a project, and gives what Poetry's lock installs on a platform, with some extras."""

    def lock(text, *options):
        start = "[tool.poetry]\npackage-mode = false\n"
        start += f'[[tool.poetry.source]]\nname = "local"\nurl = "{index.index_url}"\n'
        fix("pyproject.toml", start + text, *options)
        env = {"PYTHONPATH": pip_folder("poetry"), "POETRY_KEYRING_ENABLED": "false"}
        env["POETRY_VIRTUALENVS_CREATE"] = "false"
        done = run(sys.executable, "-m", "poetry", "lock", env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return installed

    def installed(platform, extra="", group="main"):
        found = set()
        for package in tomlkit.parse(Path("poetry.lock").read_text()).unwrap()["package"]:
            marker = package.get("markers")
            marker = marker.get(group) if isinstance(marker, dict) else marker
            environment = {"sys_platform": platform, "platform_machine": "x86_64", "extra": extra}
            if group in package["groups"] and (not marker or Marker(marker).evaluate(environment)):
                found.add(f"{package['name']}=={package['version']}")
        return found

    return lock


def test_poetrys_platform_and_optional(poetry_locks):
    text = '[tool.poetry.dependencies]\npython = "^3.10"\n'
    text += 'jax = {version = "*", extras = ["cuda12"], platform = "linux", optional = true}\n'
    installed = poetry_locks(text + '[tool.poetry.extras]\nml = ["jax"]\n', "6.1")
    assert (installed("linux"), installed("darwin", "ml")) == (set(), set())
    assert FITTING_CUDNN in installed("linux", "ml")


def test_poetrys_moved_pin(poetry_locks):
    installed = poetry_locks(
        '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "2.1.2"\n', "12"
    )
    assert (installed("linux"), installed("darwin")) == ({"torch==2.8.0"}, {"torch==2.1.2"})


def test_poetrys_group_and_source_beside_standard_tables(poetry_locks, mirror):
    text = PROJECT + 'dependencies = ["torch"]\n[tool.poetry.group.ml.dependencies]\n'
    text += 'jax = {version = "*", extras = ["cuda12"], python = ">=3.10", platform = "linux"}\n'
    installed = poetry_locks(text, "6.1", "--torch-index", mirror.pattern)
    assert installed("linux") == {"torch==2.14.1+cu126"}
    assert installed("darwin") == {"torch==2.16.0"}
    assert FITTING_CUDNN in installed("linux", group="ml")


def test_pixi_gets_the_edit_in_this_platforms_target(fix, index):
    text = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64", "osx-64", "win-64"]\n'
    text += '[pypi-dependencies]\ntorch = ">=2"\n'
    text += '[feature.ml.target.linux.pypi-dependencies]\njax = {extras = ["cuda12"]}\n'
    fixed = tomlkit.parse(fix("pixi.toml", text, "6.1")).unwrap()
    here = fixed.pop("target")["linux-64"]
    assert here["pypi-dependencies"]["torch"].startswith("==2.7")
    assert CUDNN in fixed["feature"]["ml"]["target"].pop("linux-64")["pypi-dependencies"]
    assert fixed == tomlkit.parse(text).unwrap()


def test_uv_keeps_the_source_of_another_platform(fix, index, resolve, mirror):
    text = PROJECT + 'dependencies = ["torch"]\n[tool.uv.sources]\n'
    text += "torch = [{index = 'mac', marker = \"sys_platform == 'darwin'\"}]\n"
    text += f'[[tool.uv.index]]\nname = "mac"\nurl = "{index.index_url}"\nexplicit = true\n'
    assert 'index = "mac"' in fix("pyproject.toml", text, "6.1", "--torch-index", mirror.pattern)
    assert resolve(MAC, "pyproject.toml") == {"torch==2.16.0"}
    assert resolve(LINUX, "pyproject.toml") == {"torch==2.14.1+cu126"}


def test_a_renamed_package_keeps_its_variant_for_another_platform(fix, index):
    text = "[tool.poetry.dependencies]\ncupy-cuda13x = [\n"
    text += (
        '  {version = "*", platform = "linux"},\n  {version = "14.2.0", platform = "win32"},\n]\n'
    )
    assert tomlkit.parse(fix("pyproject.toml", text, "6.1"))["tool"]["poetry"]["dependencies"] == {
        "cupy-cuda13x": {"version": "14.2.0", "platform": "win32"},
        "cupy-cuda12x": {"version": "*", "platform": "linux"},
    }
