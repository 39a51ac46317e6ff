"""The pins that `setup` stores, as the real micromamba and the real conda read them."""

# ruff: noqa: F811

import errno
import os

import pytest

from pip_gpu_arch.setting_up import steps
from tests.doctor.environments import cli  # noqa: F401
from tests.setup.homes import contents
from tests.support.conda import conda_with_plugin
from tests.support.hosts import conda_prefix
from tests.support.packages import conda_package

SETUP = ("setup", "--yes", "--no-uv", "--torch-index", "off", "--prebuilt-index", "off")
PINS = ".mamba/mambarc.d/gpu-arch.yaml"


@pytest.fixture(scope="module")
def channel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("channel")
    for version in ("12.9", "13.0"):
        conda_package(folder, "cuda-version", version)
        conda_package(folder, "cuda-nvrtc", version, depends=[f"cuda-version {version}.*"])
        conda_package(folder, "cupy", version, depends=[f"cuda-nvrtc {version}.*"])
    for version in ("9.10.2.21", "9.20.0.48"):
        conda_package(folder, "cudnn", version)
    for version in ("1", "2"):
        conda_package(folder, "plain", version)
    return folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Its user has a V100, and a micromamba that is only a shell function."""
    folder = tmp_path / "home"
    (folder / "envs" / "empty" / "conda-meta").mkdir(parents=True)
    (folder / "envs" / "empty" / "conda-meta" / "history").touch()
    (folder / ".local" / "share" / "gpu-arch").mkdir(parents=True)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "PYTHONUSERBASE", "GPU_ARCH_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "HOME": folder,
        "PATH": os.defpath,
        "MAMBA_EXE": conda_prefix("micromamba", "micromamba") / "bin" / "micromamba",
        "MAMBA_ROOT_PREFIX": folder,
        "GPU_ARCH_OVERRIDE": "V100",
        "GPU_ARCH_DRIVER": "13.0",
    }.items():
        monkeypatch.setenv(name, str(value))
    # pip's link is tested elsewhere, and would go into the site-packages of this very process.
    monkeypatch.setattr("pip_gpu_arch.setting_up.proposal.add_pip", lambda plan: None)
    return folder


@pytest.fixture
def mamba(run, home, channel):
    def linked(*words):
        options = ["--yes", "--json", "--override-channels", "-c", channel.as_uri()]
        done = run(os.environ["MAMBA_EXE"], *words, *options)
        assert done.returncode == 0, done.stdout + done.stderr
        return {record["name"]: record["version"] for record in done.json["actions"]["LINK"]}

    return linked


@pytest.fixture
def doctor(cli, home):
    def finding():
        findings = cli("doctor", "-n", "empty", "--json").json["findings"]
        (found,) = [one for one in findings if one["id"] == "mamba.protected"]
        return f"{found['status']}: {found['summary']}"

    return finding


def test_the_pins_join_the_users_own_and_conda_does_not_read_them(cli, mamba, doctor, home, run):
    (home / ".condarc").write_text("pinned_packages: [plain <2]\n")
    (home / ".mambarc").write_text("pinned_packages: [cudnn 9.*]\n")
    assert "mamba is not protected: run `gpu-arch setup`" in doctor()
    assert "mamba is covered by pins" in cli(*SETUP).out
    assert mamba("create", "-n", "new", "--dry-run", "cudnn", "cupy", "plain") == {
        "cudnn": "9.10.2.21",
        "cupy": "12.9",
        "cuda-nvrtc": "12.9",
        "cuda-version": "12.9",
        "plain": "1",
    }
    conda = conda_with_plugin() / "condabin" / "conda"
    shown = run(conda, "config", "--show", "pinned_packages", "--json").json
    assert shown == {"pinned_packages": ["plain <2"]}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_the_file_is_written_once_and_whole_and_is_taken_back(cli, home, monkeypatch, error):
    before, save = contents(home), steps.save

    def failing_save(path, *rest):
        save(path, *rest)
        if path.endswith(PINS):
            raise error

    with monkeypatch.context() as patch:
        patch.setattr(steps, "save", failing_save)
        assert cli(*SETUP).code
    assert contents(home) == before
    cli(*SETUP)
    written = contents(home)
    assert PINS in written
    assert ("nothing to change" in cli(*SETUP).out, contents(home)) == (True, written)
    assert (cli("setup", "--undo").code, contents(home)) == (0, before)


def test_an_environment_with_a_newer_cuda_still_takes_another_package(cli, mamba, doctor):
    cli(*SETUP)
    mamba("create", "-n", "newer", "--no-pin", "cuda-version=13.0")
    assert doctor() == "warn: mamba's pins are out of date"
    assert "newer has a cuda-version that does not fit" in cli(*SETUP).out
    assert mamba("install", "-n", "newer", "--dry-run", "plain") == {"plain": "2"}
    assert mamba("create", "-n", "new", "--dry-run", "cupy")["cupy"] == "12.9"


def test_pins_for_another_machine_are_noticed_and_replaced(cli, doctor, home, monkeypatch):
    cli(*SETUP)
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "8.6")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "12.4")
    assert doctor().startswith("warn: mamba's pins were written for GPU 7.0")
    cli(*SETUP)
    assert doctor().startswith("pass: mamba is covered")

    # A login node leaves them, and a newer driver needs none.
    with monkeypatch.context() as patch:
        patch.delenv("GPU_ARCH_OVERRIDE")
        assert "no GPU was found here" in cli(*SETUP).out
    monkeypatch.setenv("GPU_ARCH_DRIVER", "13.0")
    assert doctor().startswith("warn: mamba's pins were written for")
    assert "mamba needs no pins" in cli(*SETUP).out
    assert not (home / PINS).exists()


@pytest.mark.parametrize(
    ("files", "variables", "said"),
    [
        ({}, {"GPU_ARCH_OVERRIDE": ""}, "no GPU was found or named"),
        ({}, {"GPU_ARCH_MODE": "warn"}, "mode is warn"),
        ({".condarc": "pinned_packages: [cuda-version 13.*]\n"}, {}, "your own pin"),
        ({"env/conda-meta/pinned": "# mine\ncuda-version 13.*\n"}, {}, "your own pin"),
        ({PINS: "pinned_packages: [plain <2]\n"}, {}, "is not ours"),
    ],
)
def test_no_pin_is_written_against_the_users_will(cli, home, monkeypatch, files, variables, said):
    listed = {"env/conda-meta/history": "", ".conda/environments.txt": f"{home / 'env'}\n"}
    for name, text in (listed | files).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    before = contents(home).get(PINS)
    assert said in cli(*SETUP).out
    assert contents(home).get(PINS) == before
    cli("setup", "--undo")
    assert contents(home).get(PINS) == before


def test_an_environment_that_conda_does_not_list_is_found(doctor, monkeypatch):
    conda = conda_with_plugin() / "condabin" / "conda"
    monkeypatch.setenv("CONDA_EXE", str(conda))
    assert doctor().startswith("pass")
