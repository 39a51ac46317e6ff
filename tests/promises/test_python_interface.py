"""A program that uses every Python name in c4cc0e4's docs/api.md."""

import dataclasses

import pytest
import requests
from resolvelib import AbstractProvider, BaseReporter, Resolver

from gpu_arch.detect import Detection, Problem, Status, detect
from gpu_arch.errors import GpuArchError
from gpu_arch.model import (
    Capability,
    CudaVersion,
    Evidence,
    Gpu,
    GpuVerdict,
    Group,
    KernelSet,
    Machine,
    Outcome,
    Target,
    Verdict,
    judge,
)
from gpu_arch.scan import Library, Scan, scan
from pip_gpu_arch.provider import Distribution, GpuArchProvider, Rejection
from pip_gpu_arch.variants import VariantProvider
from tests.support.packages import binary, torch_wheel, wheel


def test_judge():
    kernels = KernelSet((Group.parse("sm_80 sm_90"),), cuda=12)
    verdict = judge(kernels, Machine.of("8.6", "12.0", driver="12.8"))
    assert isinstance(verdict, Verdict)
    assert (verdict.outcome, verdict.evidence) == (Outcome.FAILS, Evidence.MEASURED)
    assert (verdict.fails, verdict.works) == (True, False)
    assert verdict.reason == "it has no code for 12.0 (it holds sm_80 sm_90)"
    ampere, blackwell = verdict.gpus
    assert isinstance(ampere, GpuVerdict)
    assert (ampere.gpu, ampere.outcome) == (Gpu(Capability.parse("8.6")), Outcome.RUNS)
    assert (blackwell.outcome, blackwell.reason) == (Outcome.FAILS, verdict.reason)


def test_values_parse_compare_and_are_frozen():
    capability, driver = Capability.parse("sm_86"), CudaVersion.parse("12.8")
    assert (str(capability), str(driver), str(Target.parse("sm_90a"))) == ("8.6", "12.8", "sm_90a")
    assert Group.parse("sm_80 sm_90") == Group.parse("sm_90 sm_80")
    machine = Machine((Gpu(capability),), driver)
    assert {machine} == {Machine.of("8.6", driver="12.8")}
    with pytest.raises(dataclasses.FrozenInstanceError):
        machine.driver = None


@pytest.mark.parametrize(
    ("enum", "values"),
    [
        (Outcome, "cpu runs jit unknown doubtful fails"),
        (Evidence, "measured sibling probed declared none"),
        (Status, "found override no-gpu error"),
    ],
)
def test_enums_keep_their_members(enum, values):
    for value in values.split():
        assert enum[value.upper().replace("-", "_")].value == value


@pytest.mark.parametrize(
    "call", [Capability.parse, CudaVersion.parse, Target.parse, Group.parse, Machine.of, scan]
)
def test_errors_have_one_base(call):
    with pytest.raises(GpuArchError):
        call("banana")


def test_detect(driver, monkeypatch):
    def detect_with(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return detect()

    detection = detect_with(driver("6.1", "12.8"))
    assert isinstance(detection, Detection)
    assert (detection.status, detection.problems) == (Status.FOUND, ())
    assert [str(gpu.capability) for gpu in detection.machine.gpus] == ["6.1"]
    assert detection.machine.driver == CudaVersion.parse("12.8")

    detection = detect_with(driver("6.1", nvml=18, cuda=803))
    assert detection.status is Status.ERROR
    assert isinstance(detection.problems[0], Problem)

    detection = detect_with({"GPU_ARCH_OVERRIDE": "7.0,sm_80", "GPU_ARCH_DRIVER": "12.4"})
    assert detection.status is Status.OVERRIDE
    assert detection.machine == Machine.of("7.0", "8.0", driver="12.4")


def test_scan(tmp_path, serve):
    files = {"libcore.so": binary("ampere_with_ptx"), "libold.so": binary("maxwell_to_hopper")}
    path = wheel(tmp_path, "mylib", "1", files)
    for location in (path, str(path), f"{serve(tmp_path).url}/{path.name}"):
        result = scan(location)
        assert isinstance(result, Scan)
        core, old = result.libraries
        assert isinstance(core, Library)
        assert (core.name, old.name) == ("libcore.so", "libold.so")
        assert isinstance(core.groups[0], Group)
        assert core.shares[Target.parse("sm_80")] == 1
        assert judge(result.kernel_set(), Machine.of("6.1")).works
        assert judge(result.kernel_set(core=["libcore*"]), Machine.of("6.1")).fails


class Yours(AbstractProvider):
    def __init__(self, candidates):
        self.candidates = candidates

    def identify(self, requirement_or_candidate):
        return "torch"

    def get_preference(self, identifier, **state):
        return 0

    def find_matches(self, identifier, requirements, incompatibilities):
        return self.candidates

    def is_satisfied_by(self, requirement, candidate):
        return True

    def get_dependencies(self, candidate):
        return []


def resolve(provider):
    return Resolver(provider, BaseReporter()).resolve(["torch"]).mapping["torch"]


WHEELS = [f"torch-{v}-cp311-cp311-manylinux_2_28_x86_64.whl" for v in ("2.8.0", "2.7.1")]


def test_the_provider_judges_by_the_shipped_catalog():
    provider = GpuArchProvider(Yours(WHEELS), Distribution, machine=Machine.of("6.1"))
    assert resolve(provider) == WHEELS[1]
    [rejection] = provider.rejections
    candidate, verdict = rejection
    assert isinstance(rejection, Rejection)
    assert (rejection.candidate, rejection.verdict) == (candidate, verdict)
    assert candidate == WHEELS[0]
    assert verdict.reason.startswith("it has no code for 6.1")


def test_the_provider_leaves_alone_what_is_not_described():
    provider = GpuArchProvider(Yours(WHEELS), lambda _: None, machine=Machine.of("6.1"))
    assert (resolve(provider), provider.rejections) == (WHEELS[0], [])


def test_the_provider_detects_probes_and_warns(tmp_path, serve, monkeypatch):
    new = torch_wheel(tmp_path, "91.0", "turing_to_blackwell").name
    old = torch_wheel(tmp_path, "90.0", "maxwell_to_hopper").name
    url = serve(tmp_path).url
    warnings = []

    def describe(filename):
        return Distribution(filename, location=f"{url}/{filename}", sha256=None)

    def provider():
        yours = Yours([new, old])
        return GpuArchProvider(yours, describe, session=requests.Session(), warn=warnings.append)

    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "6.1")
    assert resolve(provider()) == old
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "6,1")
    resolve(provider())
    assert "6,1" in "".join(warnings)


def test_the_variant_provider(monkeypatch):
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "6.1")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "12.8")
    provider = VariantProvider()
    every = {config.name: config for config in provider.get_all_configs()}
    supported = {config.name: config.values for config in provider.get_supported_configs()}
    assert (provider.namespace, every["cuda"].multi_value) == ("gpu_arch", False)
    assert {"12", "any"} <= set(supported["cuda"])
    assert "13" not in supported["cuda"]
    assert "none" in every["sm_61"].values
    assert "none" not in supported["sm_61"]
    assert {"none", "ptx_12.9"} <= set(supported["sm_120"])
    assert "none" in supported["after_12"]
