"""Which compiler serves, among real ones."""

import os
import shutil

import pytest

from gpu_arch.base.settings import load_settings
from gpu_arch.context import Context
from gpu_arch.model import Capability, CudaVersion, Machine
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.building import explain_compiler
from gpu_arch.toolkit.demand import Demand, Framework
from gpu_arch.toolkit.installed import CMAKE, OTHER, TORCH, Toolkit, host_compiler
from tests.support.toolkits import nvcc_13

RELEASES = [CudaVersion.parse(text) for text in "12.0 12.4 12.6 12.8 12.9 13.0 13.3".split()]


@pytest.mark.parametrize(
    ("torch", "gpu", "driver", "best"),
    [
        ("12.6", "7.0", "13.0", "12.6"),
        ("12.5", "8.6", "13.0", "12.4"),
        ("12.6", "12.0", "13.0", "12.8"),
        ("13.0", "7.0", "13.0", None),
        ("13.0", "8.6", "12.8", None),
        ("11.8", "8.6", "12.8", None),
        ("12.8", "10.7", "13.4", None),
        (None, "7.0", "13.0", "12.9"),
        (None, "8.6", "12.7", "12.6"),
        (None, "8.6", None, "13.3"),
    ],
)
def test_the_release_goes_by_torch_the_gpu_and_the_driver(torch, gpu, driver, best):
    framework = Framework("torch", "2", CudaVersion.parse(torch)) if torch else None
    chosen = Demand(Machine.of(gpu, driver=driver), framework).best_among(RELEASES)
    assert (chosen and str(chosen)) == best


@pytest.fixture
def ask(cli, with_torch):
    return lambda cuda, gpu, *more: cli(
        "toolkit", "--python", with_torch(cuda).python, "--gpu", gpu, *more
    )


def test_the_machines_own_is_judged_and_the_cure_is_named(ask):
    said = ask("12.6", "V100", "--json")
    (toolkit,) = said.json["toolkits"]
    assert [one["kind"] for one in toolkit["objections"]] == ["wrong-major", "unknown-gpu"]
    assert (said.code, said.json["needed"]) == (1, {"major": 12, "lowest": "12.0"})
    assert said.json["cure"].endswith("gpu-arch toolkit --install --gpu 7.0")
    assert ask("13.0", "8.6").code == 0


def test_ours_is_shared_and_used_unless_the_user_has_chosen(ask, fetched, monkeypatch):
    assert ask("12.4", "V100", "--json").json["used"] == str(fetched / "bin" / "nvcc")
    assert ask("12.1", "8.6", "--install").code == 0

    monkeypatch.setenv("CUDA_HOME", str(nvcc_13()))
    said = ask("12.6", "V100")
    assert (said.code, "Unset CUDA_HOME, and nvcc 12.6" in said.out) == (1, True)


def test_a_host_compiler_that_is_too_new_gives_way_to_the_toolkits_own(
    ask, fetched, tmp_path, monkeypatch
):
    (gcc_15,) = (nvcc_13() / "bin").glob("*-g++")
    (tmp_path / "gcc").symlink_to(gcc_15)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    (toolkit,) = ask("12.6", "V100", "--json").json["toolkits"]
    assert toolkit["host_compiler"].startswith(str(fetched))

    monkeypatch.setenv("CXX", str(gcc_15))
    assert "Set CXX to gcc 13 or earlier" in ask("12.4", "V100").out


@pytest.mark.parametrize(
    ("builder", "release", "variables", "chosen_by"),
    [
        (TORCH, "12.6", {"CC": "ccache NEW -pthread"}, "CC"),
        (TORCH, "12.6", {"CC": "gcc", "CXX": "NEW"}, "CXX"),
        (TORCH, "12.6", {"CUDAHOSTCXX": "NEW"}, None),
        (TORCH, "12.6", {"CC": "gcc", "NVCC_CCBIN": "NEW"}, None),
        (CMAKE, "12.6", {"CC": "NEW", "CXX": "NEW"}, None),
        (CMAKE, "12.6", {"CUDAHOSTCXX": "NEW"}, "CUDAHOSTCXX"),
        (OTHER, "12.6", {"NVCC_CCBIN": "NEW"}, "NVCC_CCBIN"),
        (OTHER, "12.4", {"NVCC_CCBIN": "NEW"}, None),
        (OTHER, "12.4", {"NVCC_PREPEND_FLAGS": "-O2 -ccbin=NEW"}, "NVCC_PREPEND_FLAGS"),
        (OTHER, "12.4", {"NVCC_APPEND_FLAGS": "-ccbin NEW -allow-unsupported-compiler"}, None),
    ],
)
def test_the_host_compiler_is_the_one_that_the_build_would_run(
    builder, release, variables, chosen_by, tmp_path
):
    (gcc_15,) = (nvcc_13() / "bin").glob("*-g++")
    given = {name: value.replace("NEW", str(gcc_15)) for name, value in variables.items()}
    toolkit = Toolkit(str(tmp_path / "bin" / "nvcc"), CudaVersion.parse(release), "PATH")
    gcc = host_compiler(given | {"PATH": os.defpath}, builder, toolkit)
    assert (gcc.variable if gcc and gcc.path == str(gcc_15) else None) == chosen_by


def test_debians_nvcc_runs_its_own_gcc(tmp_path):
    wrapper = tmp_path / "lib" / "nvidia-cuda-toolkit" / "bin" / "gcc"
    wrapper.parent.mkdir(parents=True)
    wrapper.symlink_to(shutil.which("gcc"))
    toolkit = Toolkit(str(tmp_path / "bin" / "nvcc"), CudaVersion(12, 0), "PATH")
    assert host_compiler(os.environ, OTHER, toolkit).path == str(wrapper)


@pytest.mark.parametrize(("gpu", "serves"), [("12.1", True), ("10.3", False)])
def test_torch_clamps_a_gpu_to_the_newest_target(gpu, serves):
    cuda, machine = CudaVersion(12, 8), Machine.of(gpu)
    toolkit = Toolkit("nvcc", cuda, "PATH", frozenset(map(Capability.parse, ["10.0", "12.0"])))
    assert Demand(machine).objections(toolkit, None)
    assert bool(Demand(machine, Framework("torch", "2", cuda)).objections(toolkit, None)) != serves


def test_it_says_where_cmake_differs(ask, fetched, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(fetched))
    assert "Builds with CMake get nvcc 12.6" in ask("12.6", "V100").out
    monkeypatch.setenv("CUDACXX", "nvcc")
    assert "A build with CMake would fail: nvcc 13.0" in ask("12.4", "V100").out


@pytest.mark.parametrize(
    ("cuda", "words"),
    [("11.8", "Install NVIDIA's CUDA Toolkit 11"), ("13.0", "First get a torch that fits")],
)
def test_where_there_is_none_to_fetch_it_says_what_to_do(ask, cuda, words):
    said = ask(cuda, "V100", "--install", "--yes")
    assert (said.code, words in said.err) == (2, True)


def test_a_failed_builds_cure_holds_where_its_torch_is_in_no_environment(cli, monkeypatch):
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "8.6")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "13.0")
    torch = Framework("torch", "2.7.1", CudaVersion(12, 6))
    compilers = Compilers(Context.create(load_settings()), torch, os.environ)
    _, cure = explain_compiler("mismatches the version that was used to compile", compilers)
    words = cure.partition("--install ")[2].split()
    said = cli("toolkit", *words, "--json").json
    assert (said["needed"]["major"], said["cure"]) == (12, cure)
