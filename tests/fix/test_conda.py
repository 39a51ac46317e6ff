"""Each file that `fix` writes is solved by its own tool, with no plugin, to a set that fits."""

# ruff: noqa: F811

import os
import shlex
from pathlib import Path

import pytest
import tomlkit
import yaml

from tests.doctor.environments import cli  # noqa: F401
from tests.resolve.conda_channel import _conda_site, conda_site  # noqa: F401
from tests.support.conda import Conda
from tests.support.hosts import conda_prefix
from tests.support.packages import binary, conda_package

#: The builds with kernels that run on each GPU. Written out, so that we are not our own oracle.
RUN_ON = {
    "6.1": "libcudnn-99.10 libtorch-90.0 libtorch-91.0 simulator-1",
    "7.0": "libcudnn-99.10 libtorch-90.0 libtorch-91.0 libtorch-92.0 simulator-1",
    "12.0": "libcudnn-99.10 libcudnn-99.11 libtorch-92.0 libtorch-93.0 simulator-2",
}
ENVIRONMENT = """\
name: app
channels:
  - conda-forge
dependencies:
  - python=3.12  # ours
"""
PIP_SECTION = "  - pip\n  - pip:\n    - --no-index\n"
WORKSPACE = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64", "osx-arm64"]\n'


def assert_fits(stems, gpu):
    with_kernels = [stem for stem in stems if stem.startswith(("lib", "simulator"))]
    assert with_kernels
    for stem in with_kernels:
        assert stem.rpartition("-")[0] in RUN_ON[gpu].split(), stems
        assert "cpu" not in stem


@pytest.fixture
def fix(cli, conda_site):
    def run(name, text, gpu, code=0):
        Path(name).write_text(text)
        machine = ["--gpu", gpu, "--driver", "13.0"]
        run.said = cli("fix", name, "--write", *machine)
        assert run.said.code == code, run.said
        if not code:
            assert "needs no change" in cli("fix", name, *machine).out
            assert cli("check", "-r", name, *machine).code == 0
        return Path(name).read_text()

    return run


@pytest.fixture
def solve(run, conda_site, tmp_path):
    """`solve(tool, *arguments)` gives the builds of a dry run, like `cudnn-99.10-h0`."""

    def dry_run(tool, *arguments):
        env = {"CONDA_OVERRIDE_CUDA": "13.0", "MAMBA_ROOT_PREFIX": tmp_path / "mamba"}
        words = [*arguments, "--dry-run", "--json", "--name", "app"]
        if tool == "micromamba":
            program = conda_prefix("micromamba", "micromamba") / "bin/micromamba"
            done = run(program, *words, "--channel-alias", conda_site.as_uri(), env=env)
        else:
            done = Conda(run, tmp_path / "conda")(
                *words, env={**env, "GPU_ARCH_MODE": "off"}, cwd=tmp_path
            )
        assert done.returncode == 0, done.stdout + done.stderr
        if "actions" not in done.json:
            specs = [spec for spec in done.json["dependencies"] if isinstance(spec, str)]
            return {spec.rpartition("::")[2].replace("==", "-").replace("=", "-") for spec in specs}
        links = done.json["actions"]["LINK"]
        return {"{name}-{version}-{build_string}".format_map(record) for record in links}

    return dry_run


@pytest.fixture
def pixi_lock(run, conda_site, tmp_path):
    """The builds of each environment and platform, as real pixi locks the folder's file."""

    def lock():
        # pixi has no alias for channels, so a copy of the file has their addresses.
        (name,) = [path.name for path in tmp_path.glob("*.toml")]
        text = (tmp_path / name).read_text()
        for channel in ("conda-forge", "pytorch"):
            text = text.replace(f'"{channel}"', f'"{(conda_site / channel).as_uri()}"')
        (tmp_path / "copy").mkdir()
        (tmp_path / "copy" / name).write_text(text)
        program = conda_prefix("pixi", "pixi") / "bin/pixi"
        done = run(
            program, "lock", cwd=tmp_path / "copy", env={"PIXI_CACHE_DIR": tmp_path / "cache"}
        )
        assert done.returncode == 0, text + done.stderr
        builds = {}
        document = yaml.safe_load((tmp_path / "copy/pixi.lock").read_text())
        for environment, locked in document["environments"].items():
            for subdir, files in locked["packages"].items():
                builds[environment, subdir] = {Path(file["conda"]).stem for file in files}
        return builds

    return lock


@pytest.mark.parametrize(
    ("gpu", "specs", "fixed", "tools"),
    [
        (
            "7.0",
            ["pytorch>=91,<95", "torchvision"],
            [
                "pytorch=92.0=cuda129*",
                "torchvision=0.92=cuda129*",
                "cuda-version=12.9",
                "cudnn=99.10",
            ],
            ["conda", "micromamba"],
        ),
        ("6.1", ["pytorch=92"], ["pytorch=91.0=cuda126*", "cudnn=99.10"], ["micromamba"]),
        ("12.0", ["trainer"], ["trainer", "pytorch=93.0=cuda130*"], ["conda", "micromamba"]),
        ("6.1", ["simulator"], ["simulator=1=cuda126*"], ["micromamba"]),
    ],
)
def test_an_environment_is_solved_to_a_fit(fix, solve, gpu, specs, fixed, tools):
    text = fix("env.yml", ENVIRONMENT + "".join(f"  - {spec}\n" for spec in specs), gpu)
    assert text == ENVIRONMENT + "".join(f"  - {spec}\n" for spec in fixed)
    for tool in tools:
        stems = solve(tool, "env", "create", "--file", "env.yml")
        assert_fits(stems, gpu)
        assert "python-3.12.4-0" in stems


def test_a_pin_is_added_before_the_pip_section_which_keeps_its_margin(fix, solve):
    text = fix("env.yml", f"{ENVIRONMENT}  - trainer\n{PIP_SECTION}", "12.0")
    assert text.endswith("  - pip\n  - pytorch=93.0=cuda130*\n  - pip:\n    - --no-index\n")
    assert_fits(solve("micromamba", "env", "create", "--file", "env.yml"), "12.0")


def test_an_environment_leaves_the_pytorch_channel(fix, solve):
    """There is no channel `nvidia` here, so the catalog has to say that the file fails."""
    text = "channels:\n  - pytorch\n  - nvidia\ndependencies:\n"
    text += "  - pytorch::pytorch=2.1.0\n  - pytorch-cuda=12.1  # why\n  - pip\n"
    assert fix("env.yml", text, "12.0").splitlines()[:6] == [
        "channels:",
        "  - conda-forge",
        "dependencies:",
        "  - pytorch=92.0=cuda129*",
        "  # why",
        "  - pip",
    ]
    assert "Changed, since nothing fits as asked: pytorch" in fix.said.out
    assert_fits(solve("micromamba", "env", "create", "--file", "env.yml"), "12.0")


def test_an_export_moves_as_a_whole(fix, solve):
    specs = "cuda-version=13.0=0 cudnn=99.11=h1 libcudnn=99.11=h1 libtorch=93.0=cuda130_h0"
    specs += " python=3.12.4=0 pytorch=93.0=cuda130_py312_h0"
    heading = "# $ conda create --name <env> --file <this file>\n"
    text = fix("export.txt", heading + "\n".join(specs.split()), "7.0")
    assert text.startswith(heading)
    assert "python=3.12.4=0\n" in text
    assert_fits(solve("conda", "create", "-c", "conda-forge", "--file", "export.txt"), "7.0")


@pytest.mark.parametrize("installer", ["mamba", "micromamba"])
def test_suggest_gives_the_command_of_a_mamba(cli, conda_site, solve, installer):
    said = cli("suggest", "simulator", "--installer", installer, "--gpu", "6.1", "--json")
    program, verb, *words = shlex.split(said.json["command"])
    assert (program, verb) == (installer, "install")
    assert_fits(solve("micromamba", "create", *words), "6.1")


def test_a_file_that_no_edit_cures_is_left_as_it_is(fix):
    text = f"{ENVIRONMENT}  - pytorch\n"
    assert fix("env.yml", text, "3.7", code=1) == text
    assert "No known conda build fits" in fix.said.out


@pytest.mark.parametrize("entry", ['">=91"', '{ version = "*", channel = "conda-forge" }'])
def test_pixi_gets_cuda_here_and_macos_keeps_what_it_had(fix, pixi_lock, entry):
    text = f'{WORKSPACE}\n[dependencies]\npython = "3.12.*"\npytorch = {entry}\n'
    fixed = fix("pixi.toml", text, "7.0")
    assert fixed.startswith(text)
    assert tomlkit.parse(fixed)["system-requirements"] == {"cuda": "12"}
    builds = pixi_lock()
    assert_fits(builds["default", "linux-64"], "7.0")
    assert "libtorch-94.0-cpu_h0" in builds["default", "osx-arm64"]


def test_pixi_gets_cuda_and_not_an_ancient_build_that_needs_none(fix, cli, tmp_path, monkeypatch):
    channel, catalog = tmp_path / "channel", tmp_path / "catalog.json"
    files = {"lib/libtorch_cuda.so": binary("maxwell_to_hopper")}
    conda_package(channel, "pytorch", "80.0", "cuda112_0", files)
    conda_package(channel, "pytorch", "81.0", "cuda126_0", files, depends=["__cuda"])
    conda_package(channel, "pytorch", "82.0", "cpu_0")
    assert cli("catalog", "build", "--folder", channel / "linux-64", "-o", catalog).code == 0
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog))
    text = WORKSPACE.replace("conda-forge", channel.as_uri())
    fixed = fix("pixi.toml", text + '[target.linux-64.dependencies]\npytorch = "*"\n', "6.1")
    assert ("==81.0" in fixed, "cuda" in tomlkit.parse(fixed)["system-requirements"]) == (
        True,
        True,
    )


def test_only_pixis_environment_for_gpus_is_changed(fix, pixi_lock):
    text = f"""{WORKSPACE}
[dependencies]
pytorch = "*"

[feature.gpu]
platforms = ["linux-64"]
system-requirements = {{ cuda = "12" }}

[environments]
gpu = ["gpu"]
"""
    fix("pixi.toml", text, "6.1")
    builds = pixi_lock()
    assert_fits(builds["gpu", "linux-64"], "6.1")
    assert "libtorch-94.0-cpu_h0" in builds["default", "linux-64"] & builds["default", "osx-arm64"]


def test_pixi_leaves_the_pytorch_channel_in_a_pyproject(fix, pixi_lock):
    text = """\
[project]
name = "app"
version = "1"

[tool.pixi.workspace]
channels = ["pytorch", "conda-forge"]
platforms = ["linux-64"]

[tool.pixi.dependencies]
pytorch = { version = "2.1.0", channel = "pytorch" }
pytorch-cuda = "12.1.*"
"""
    assert "pytorch-cuda" not in fix("pyproject.toml", text, "12.0")
    assert_fits(pixi_lock()["default", "linux-64"], "12.0")


def test_a_cuda_build_that_pixi_cannot_lock_gets_its_system_requirement(fix, pixi_lock):
    text = (
        WORKSPACE + '[target.linux.dependencies]\nsimulator = { version = "1", build = "cuda*" }\n'
    )
    fix("pixi.toml", text, "6.1")
    assert_fits(pixi_lock()["default", "linux-64"], "6.1")


def test_a_named_platform_gets_the_pin_and_the_cuda(fix):
    """The pixi that is tested with is older than these tables, so only our own solve reads it."""
    text = """\
[workspace]
channels = ["conda-forge"]
platforms = [{ name = "gpu", platform = "linux-64" }, "osx-arm64"]
dependencies = { pytorch = ">=91" }

[dependencies]
pytorch = { workspace = true }
"""
    fixed = tomlkit.parse(fix("pixi.toml", text, "12.0")).unwrap()
    assert fixed["workspace"]["platforms"][0]["cuda"] == "13"
    assert fixed["dependencies"] == {"pytorch": {"workspace": True}}
    pin = {"version": "==93.0", "build": "cuda130*"}
    assert fixed["target"] == {"gpu": {"dependencies": {"pytorch": pin}}}


@pytest.mark.parametrize(
    ("version", "more", "is_in_platform"),
    [
        ("0.71.0", "", True),
        ("0.69.0", "", False),
        ("0.71.0", 'requires-pixi = ">=0.50"\n', False),
        ("0.69.0", 'requires-pixi = ">=0.72,<1"\n', True),
        ("0.71.0", '[system-requirements]\nlibc = "2.28"\n', False),
    ],
)
def test_cuda_is_stated_as_the_users_pixi_reads_it(
    fix, tmp_path, monkeypatch, version, more, is_in_platform
):
    (tmp_path / "pixi").write_text(f"#!/bin/sh\necho pixi {version}\n")
    (tmp_path / "pixi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    text = f'{WORKSPACE}{more}[dependencies]\nsimulator = "1.*"\n'
    fixed = tomlkit.parse(fix("pixi.toml", text, "6.1")).unwrap()
    platform = {"platform": "linux-64", "cuda": "12"} if is_in_platform else "linux-64"
    assert fixed["workspace"]["platforms"] == [platform, "osx-arm64"]
    assert ("cuda" in fixed.get("system-requirements", {})) != is_in_platform


@pytest.mark.parametrize("oldest", ["0.66", "0.65"])
def test_one_unfit_build_is_barred_by_a_pattern(fix, cli, pixi_lock, tmp_path, monkeypatch, oldest):
    channel, catalog = tmp_path / "channel", tmp_path / "catalog.json"
    for number, code in enumerate(["maxwell_to_hopper", *["turing_to_blackwell"] * 2]):
        files = {"lib/libsimulator.so": binary(code)}
        conda_package(channel, "simulator", "1", f"cuda126_{number}", files, build_number=number)
    assert cli("catalog", "build", "--folder", channel / "linux-64", "-o", catalog).code == 0
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog))
    text = WORKSPACE.replace("conda-forge", channel.as_uri())
    text += f'requires-pixi = ">={oldest}"\n[target.linux-64.dependencies]\nsimulator = "*"\n'

    fixed = fix("pixi.toml", text, "6.1")
    is_barred = 'build = "^(?!cuda126_2$)(?!cuda126_1$).*$"' in fixed
    assert is_barred == ('simulator = "*"' in fixed) == (oldest == "0.66")
    assert pixi_lock()["default", "linux-64"] == {"simulator-1-cuda126_0"}


def test_a_platform_names_the_gpu_unless_a_flag_or_a_variable_does(cli, conda_site, monkeypatch):
    gpu = '{ platform = "linux-64", cuda = { driver = "13.0", arch = "6.1" } }'
    text = WORKSPACE.replace('"linux-64"', gpu)
    text += '[dependencies]\nsimulator = { version = "*", build = "cuda*" }\n'
    Path("pixi.toml").write_text(text)
    check = ("check", "-r", "pixi.toml")
    assert (cli(*check).code, cli(*check, "--gpu", "8.6").code) == (1, 0)
    with monkeypatch.context() as patch:
        patch.setenv("GPU_ARCH_OVERRIDE", "8.6")
        assert cli(*check).code == 0
    said = cli("fix", "pixi.toml", "--write")
    assert (said.code, cli(*check).code) == (0, 0)
    assert "the GPU 6.1 that pixi.toml names" in said.err
    assert gpu in Path("pixi.toml").read_text()

    Path("pixi.toml").write_text(text.replace(gpu, f"{gpu}, {gpu.replace('6.1', '8.6')}"))
    assert "names several GPUs" in cli(*check).err


def test_an_edit_that_would_break_another_environment_is_not_made(fix):
    text = WORKSPACE.replace(', "osx-arm64"', "") + '[dependencies]\ntrainer = "*"\n'
    text += '[feature.cpu.dependencies]\npytorch = { version = "*", build = "cpu*" }\n'
    text += '[environments]\ncpu = ["cpu"]\n'
    assert fix("pixi.toml", text, "12.0", code=1) == text
    assert "would break the default feature and cpu" in fix.said.out


def test_a_system_requirement_that_is_no_version_is_an_error(fix):
    fix(
        "pixi.toml",
        WORKSPACE + '[system-requirements]\ncuda = ">= 12"\n[dependencies]\ncudnn = "*"\n',
        "6.1",
        2,
    )
    assert "write it like cuda = '12'" in fix.said.err


def test_pixi_keeps_a_channel_that_another_platform_needs(fix):
    text = WORKSPACE.replace('"conda-forge"', '"pytorch", "conda-forge"')
    text += '[dependencies]\npytorch = "2.1.0"\n'
    assert fix("pixi.toml", text, "12.0", code=1) == text
    assert "would break osx-arm64" in fix.said.out
