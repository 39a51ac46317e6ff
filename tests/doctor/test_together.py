"""Each check of a whole environment fires where it must, and is quiet where all is well."""

import io
import zlib

import pytest

from tests.support.ecosystem import CUDNN, NEW, OLD, cuda_packages
from tests.support.packages import LINUX, binary, cuda_wheel, linked_to, wheel

PASCAL = ("GTX 1080",)
FIX = ("--format", "text", "--fix", "--yes")


@pytest.fixture
def env(make_environment, _ecosystem, monkeypatch):
    folder, catalog = _ecosystem
    made = make_environment(pip="pip")
    made._wheels = folder
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog))
    # This index has none of the libraries that these two borrow.
    monkeypatch.setenv("GPU_ARCH_ACCEPT", "links.cupy-cuda12x, links.onnxruntime-gpu")
    for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, str(folder))
    return made


@pytest.fixture
def unfit(env):
    return env.install("torch", "torchaudio", "cupy-cuda13x", "onnxruntime-gpu")


def runtime_wheel(folder, major):
    files = {f"nvidia/cuda_runtime/lib/libcudart.so.{major}": binary("cpu")}
    return wheel(folder, f"nvidia-cuda-runtime-cu{major}", f"{major}.0", files, tag=LINUX)


def test_one_repair_mends_the_whole_environment(unfit):
    findings = unfit.doctor(*PASCAL).json["findings"]
    assert len([one for one in findings if one["status"] == "fail" and not one["cause"]]) == 1
    said = unfit.doctor(*PASCAL, *FIX)
    expected = "cupy-cuda12x==14.2.0 onnxruntime-gpu==1.26.0 torch==2.7.1 torchaudio==2.7.1"
    assert (said.code, cuda_packages(unfit.folder)) == (0, expected), said.out


def test_the_release_that_fails_on_disk_is_not_offered(env, monkeypatch):
    monkeypatch.delenv("GPU_ARCH_CATALOG")  # the shipped one says that this release fits
    env.install(f"{CUDNN}==9.5.1.17")
    assert "9.5.1.17" not in env.plan("12.0")
    said = env.doctor("12.0", *FIX)
    assert (said.code, env.installed()) == (0, {f"{CUDNN}==9.10.2.21"}), said.out


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("cupy-cuda13x cupy-cuda12x", "cupy-cuda12x==14.3.0"),
        ("old-app", "old-app==1.0 torch==2.1.2"),
    ],
)
def test_fix_ends_with_what_the_index_has_that_fits(env, monkeypatch, request_, expected):
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", "off")
    said = env.install(*request_.split()).doctor("6.1", *FIX, driver="12.9")
    assert (said.code, cuda_packages(env.folder)) == (0, expected), said.out + said.err


def test_no_release_is_named_that_only_the_catalog_has(env):
    said = env.install("torchvision", "xformers").doctor("6.1", "-v", driver="12.9")
    assert (said.code, "0.22.0" in said.out, "2.7.0" in said.out) == (1, False, False)
    said = env.doctor("6.1", *FIX, driver="12.9")
    assert (said.code, "0.22.0" in said.out, "gpu-arch suggest" in said.out) == (1, False, True)


def test_a_dependent_with_no_release_that_fits_leads_to_suggest(env):
    said = env.install("reserved").doctor("6.1", *FIX, driver="12.9")
    assert said.code == 2
    assert "`gpu-arch suggest reserved --gpu 6.1 --driver 12.9`" in said.err


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_fix_asks_first(unfit, monkeypatch, answer):
    before = cuda_packages(unfit.folder)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    said = unfit.doctor(*PASCAL, "--format", "text", "--fix")
    assert (said.code, cuda_packages(unfit.folder), "Run this?" in said.out) == (1, before, True)


@pytest.mark.parametrize(("version", "status"), [("2.11.0", "fail"), ("2.7.1", None)])
def test_a_companion_must_be_for_the_torch_beside_it(env, version, status):
    said = env.install("torch==2.7.1", f"torchaudio=={version}").doctor("8.6")
    assert said.problems.get("companion.torchaudio") == status
    if status:
        assert "install  torchaudio 2.7.1\n" in env.plan("8.6")


@pytest.mark.parametrize(("provided", "is_cured"), [(12, False), (10, True)])
def test_a_linked_runtime_must_be_where_the_loader_looks(env, tmp_path, provided, is_cured):
    files = {"fastops/__init__.py": "", "fastops/_C.so": linked_to("links_runtime", 10)}
    env.install(wheel(tmp_path, "fastops", "1", files, tag=LINUX))
    env.install(runtime_wheel(tmp_path, provided))
    said = env.doctor("8.6", "--format", "text")
    assert (said.code, "[links.fastops]" in said.out) == (1, True)
    assert ("Write a preload file" in said.out) == is_cured


@pytest.mark.parametrize(
    ("request_", "gpu", "status"),
    [("jax", "8.6", "warn"), ("jax[cuda13]", "8.6", None), ("jax", None, None)],
)
def test_jax_with_no_plugin_leaves_a_gpu_unused(env, request_, gpu, status):
    assert env.install(request_).doctor(gpu).problems.get("jax.build") == status


@pytest.mark.parametrize(
    ("nvrtc", "gpu", "beside", "words"),
    [
        ("12.9.86", "8.6", "cupy-cuda12x", "newer than the driver"),
        ("12.4.127", "12.0", "cupy-cuda12x", "older than GPU"),
        ("12.8.93", "12.0", "cupy-cuda12x", None),
        ("12.9.86", "8.6", "unrelated", None),
    ],
)
def test_nvrtc_must_suit_the_driver_and_the_gpu(env, tmp_path, nvrtc, gpu, beside, words):
    env.install(beside, wheel(tmp_path, "nvidia-cuda-nvrtc-cu12", nvrtc))
    finding = env.doctor(gpu, driver="12.8").findings.get("nvrtc.nvidia-cuda-nvrtc-cu12")
    assert words in finding["summary"] if words else finding is None


@pytest.mark.parametrize(
    ("gpu", "value", "status"), [("9.0", "1", "fail"), ("9.0", "0", None), ("8.6", "1", None)]
)
def test_ptx_is_of_no_use_where_it_is_disabled(env, tmp_path, monkeypatch, gpu, value, status):
    monkeypatch.setenv("CUDA_DISABLE_PTX_JIT", value)
    said = env.install(cuda_wheel(tmp_path, "fastops", "1", "ampere_with_ptx")).doctor(gpu)
    assert said.problems.get("kernels.fastops") == status
    assert ("CUDA_DISABLE_PTX_JIT" in said.out) == bool(status)


@pytest.fixture
def on(env, driver, monkeypatch):
    def examine(*more, **faults):
        for name, value in driver("8.6", **faults).items():
            monkeypatch.setenv(name, value)
        return env.doctor(None, *more)

    return examine


@pytest.mark.parametrize(
    ("fault", "cure"),
    [(803, "loader's path"), (804, "reboot will not help"), (34, "NVIDIA_DRIVER_CAPABILITIES")],
)
def test_a_fault_that_nvml_hides_gets_its_own_cure(on, fault, cure):
    said = on(cuda=fault)
    ((name, status),) = said.problems.items()
    assert (status, cure in said.findings[name]["action"]) == ("fail", True)


@pytest.mark.parametrize(("fate", "status"), [("runs", "pass"), ("209", "fail")])
def test_runtime_has_the_driver_load_a_packages_own_code(
    env, on, tmp_path, monkeypatch, fate, status
):
    data = binary(OLD)
    start = data.index(bytes.fromhex("50ed55ba"))
    fatbin = data[start : start + 16 + int.from_bytes(data[start + 8 : start + 16], "little")]
    (tmp_path / "loads").write_text(f"{zlib.crc32(fatbin)} {fate}\n")
    monkeypatch.setenv("FAKE_LOADS", str(tmp_path / "loads"))
    env.install(cuda_wheel(tmp_path, "fastops", "1", OLD))
    (env.site_packages / "fastops" / "__init__.py").write_text("raise SystemExit('imported')")
    assert on("--runtime").findings["fastops.runtime"]["status"] == status


CUPY = """
import contextlib, types
runtime = types.SimpleNamespace(getDeviceCount=lambda: 1)
cuda = types.SimpleNamespace(runtime=runtime, Device=contextlib.nullcontext)
class ones(list):
    def __init__(self, count):
        %s
    def __mul__(self, factor):
        return self
    def sum(self):
        return 8
"""


@pytest.mark.parametrize(
    ("step", "result"),
    [("pass", "success"), ("raise OSError('CUDA_ERROR_NO_BINARY_FOR_GPU')", "no-kernel-image")],
)
def test_runtime_runs_other_frameworks_too(env, step, result):
    env.install("cupy-cuda12x")
    (env.site_packages / "cupy.py").write_text(CUPY % step)
    finding = env.doctor("8.6", "--runtime").findings["cupy.runtime"]
    assert finding["evidence"][0] == f"result: {result}"


def test_it_says_whether_an_environment_is_protected(env, cli):
    assert "not protected" in env.doctor().findings["python.protected"]["summary"]
    cli("enable", "--python", env.python)
    assert "pip is protected" in env.doctor().findings["python.protected"]["summary"]


@pytest.mark.parametrize(("beside", "is_kept"), [("torch==2.7.1", False), ("unrelated", True)])
def test_a_repair_keeps_an_extra_unless_torch_brought_its_libraries(env, tmp_path, beside, is_kept):
    requires = [f"{CUDNN}; extra == 'cudnn'"]
    file = cuda_wheel(tmp_path, "onnxruntime-gpu", "1.32.0", NEW, 13, requires, ["cudnn"])
    env.install(f"{file}[cudnn]", beside)
    plan = env.plan("6.1")
    assert ("onnxruntime-gpu[cudnn]" in plan, " 1.26.0" in plan) == (is_kept, True)
