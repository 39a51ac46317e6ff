"""What follows from a scan's measurements: the library that decides, and the CUDA major."""

import json

import pytest

from gpu_arch.model import Group, Machine, judge
from gpu_arch.packages.metadata import Package
from gpu_arch.scan import Library, Scan, scan
from gpu_arch.scan.library import read_binary
from tests.hardware.recording import FATBINS
from tests.support.packages import BINARIES, binary, conda_package, wheel

GPUS = ("6.1", "7.5", "8.0", "8.6", "9.0", "10.0", "12.0")


def library(name, groups, runtime=None):
    links = (f"libcudart.so.{runtime}",) if runtime else ()
    parsed = tuple(Group.parse(entries, size) for entries, size in groups.items())
    return Library(name, parsed, len(parsed), links)


def outcome(kernels, gpu, driver=None):
    return judge(kernels, Machine.of(gpu, driver=driver)).outcome.value


def linking(major, name):
    return binary(name).replace(b"libcudart.so.12", b"libcudart.so.%d" % major)


GENERAL = library("pkg/_C.so", {"sm_75 sm_80 sm_90 sm_120": 100})
ATTENTION = library("pkg/attention/_C.so", {"sm_90a": 800, "compute_80": 100})


def test_the_best_library_decides():
    kernels = Scan((GENERAL, ATTENTION)).kernel_set()
    outcomes = [outcome(kernels, gpu) for gpu in GPUS]
    assert outcomes == ["fails", "runs", "runs", "runs", "runs", "fails", "runs"]


def test_the_targets_shown_are_those_that_the_verdicts_rest_on():
    kernels = Scan((GENERAL, ATTENTION)).kernel_set()
    assert " ".join(map(str, kernels.targets)) == "sm_75 sm_80 sm_90 sm_90a sm_120"


@pytest.mark.parametrize(
    ("loads", "expected"), [(19, "fails"), (20, "doubtful"), (29, "doubtful"), (30, "runs")]
)
def test_the_share_of_the_best_library_that_must_load(loads, expected):
    only = library("x.so", {"sm_60 sm_90": loads, "sm_90": 100 - loads})
    assert outcome(Scan((only,)).kernel_set(), "6.1") == expected


@pytest.mark.parametrize(("size", "expected"), [(9, "fails"), (11, "runs")])
def test_a_negligible_library_cannot_speak_for_its_package(size, expected):
    libraries = (library("big.so", {"sm_90": 10_000}), library("tiny.so", {"sm_60": size}))
    assert outcome(Scan(libraries).kernel_set(), "6.1") == expected


def test_named_libraries_decide_by_majority_or_by_the_best_of_them():
    bundled = library("pkg.libs/libnvjpeg.so", {"sm_60 sm_75": 500})
    measured = Scan((GENERAL, ATTENTION, bundled))
    assert outcome(measured.kernel_set(), "6.1") == "runs"
    assert outcome(measured.kernel_set(["_C.so"], majority=False), "6.1") == "fails"
    assert outcome(measured.kernel_set(["_C.so"], majority=False), "7.5") == "runs"
    assert outcome(measured.kernel_set(["_C.so"]), "7.5") == "fails"
    assert outcome(measured.kernel_set(["pkg/_C.so"]), "7.5") == "runs"


def test_thousands_of_loose_cubins_are_judged_together():
    cubins = [library(f"{number}.cubin", {"sm_100a": 10}) for number in range(3000)]
    kernels = Scan((*cubins, library("x.so", {"sm_80": 100}))).kernel_set()
    assert [outcome(kernels, gpu) for gpu in ("8.0", "9.0", "10.0")] == ["runs", "fails", "runs"]


@pytest.mark.parametrize("majority", [True, False])
def test_with_a_library_for_each_major_a_gpu_needs_the_driver_of_one_that_serves_it(majority):
    old = library("lib_cuda118.so", {"sm_60 sm_80": 10}, runtime=11)
    new = library("lib_cuda130.so", {"sm_80 sm_120": 10}, runtime=13)
    kernels = Scan((old, new)).kernel_set(["lib_cuda*.so"], majority)
    assert kernels.cuda == 11
    assert outcome(kernels, "8.0", "11.8") == outcome(kernels, "12.0", "13.0") == "runs"
    assert "needs a CUDA 13 driver" in judge(kernels, Machine.of("12.0", driver="12.8")).reason


def test_the_linked_runtime_outweighs_the_ptx(tmp_path):
    files = {"x.so": linking(13, "ampere_with_ptx")}
    kernels = scan(wheel(tmp_path, "x", "1", files)).kernel_set()
    assert (outcome(kernels, "8.0", "12.9"), outcome(kernels, "8.0", "13.0")) == ("fails", "runs")


def test_the_ptx_outweighs_a_wheels_dependencies():
    package = Package("pypi", "xgboost", "2.1.3", requires=("nvidia-nccl-cu12",))
    kernels = Scan((library("x.so", {"sm_80 compute_90:7.8": 1}),), package).kernel_set()
    assert (kernels.cuda, outcome(kernels, "8.0", "11.8")) == (11, "runs")


def test_ptx_that_is_older_than_its_package_does_not_lower_the_major(tmp_path):
    files = {"x.ptx": binary("compute_75.ptx")}
    named = wheel(tmp_path, "x-cu13", "1", files)
    pinned = conda_package(tmp_path, "x", "1", files=files, depends=["cuda-version >=13,<14"])
    assert scan(named).kernel_set().cuda == scan(pinned).kernel_set().cuda == 13


def test_a_wheel_that_only_links_a_runtime_needs_its_driver(tmp_path):
    kernels = scan(wheel(tmp_path, "x", "1", {"x.so": linking(13, "links_runtime")})).kernel_set()
    assert (outcome(kernels, "8.0", "12.8"), outcome(kernels, "8.0", "13.0")) == ("fails", "cpu")
    # No kernel of its own can be too new for a GPU.
    assert outcome(kernels, "6.1", "13.0") == "cpu"


def test_a_wheel_that_only_depends_on_cuda_needs_no_driver(tmp_path):
    path = wheel(tmp_path, "x-cu13", "1", {"x.so": binary("cpu")}, ["nvidia-cublas-cu13"])
    assert outcome(scan(path).kernel_set(), "8.0", "11.8") == "cpu"


@pytest.mark.parametrize(
    ("file", "linked"),
    [("links_runtime.so", "libcudart.so.12"), ("windows.dll", "cudart64_12.dll")],
)
def test_a_runtime_that_is_only_mentioned_is_not_linked(file, linked):
    assert scan(BINARIES / file).links == {linked}
    assert read_binary(str(BINARIES / file), file).links == (linked,)


def test_a_catalog_row_holds_all_that_a_verdict_needs(tmp_path):
    files = {f"{fatbin.stem}.fatbin": fatbin.read_bytes() for fatbin in FATBINS.glob("*.fatbin")}
    files |= {"host.so": linking(13, "links_runtime"), "x.so": binary("maxwell_to_hopper")}
    whole = scan(wheel(tmp_path, "x", "1", files))
    row = json.loads(json.dumps(whole.measurements()))
    assert Scan.from_measurements(row, whole.package).kernel_set() == whole.kernel_set()
