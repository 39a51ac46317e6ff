import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_arch.model import (
    Capability,
    CudaVersion,
    Gpu,
    Group,
    KernelSet,
    Machine,
    Outcome,
    Target,
    judge,
)
from gpu_arch.model.architectures import KNOWN_CAPABILITIES, canonical
from gpu_arch.model.kernels import KernelPart
from gpu_arch.model.targets import merge_groups


def kernels(*groups, cuda=None, core=True):
    pairs = (group if isinstance(group, tuple) else (group, 1) for group in groups)
    return KernelSet(tuple(Group.parse(*pair) for pair in pairs), cuda, core)


def outcome(build, *gpus, driver=None):
    return judge(build, Machine.of(*gpus, driver=driver)).outcome.value


@pytest.mark.parametrize(
    ("target", "gpus", "expected"),
    [
        ("sm_50", "5.0 5.2 5.3", "runs"),
        ("sm_50", "3.7 6.0", "fails"),
        ("sm_53", "5.0 5.2", "fails"),
        ("sm_86", "8.6 8.7 8.8 8.9", "runs"),
        ("sm_86", "8.0 9.0", "fails"),
        ("sm_87", "8.7", "runs"),
        ("sm_87", "8.9", "doubtful"),
        ("compute_80", "8.0 9.0 12.1 14.0", "jit"),
        ("compute_80", "7.5", "fails"),
        ("sm_90a", "9.0", "runs"),
        ("sm_100a", "10.3 12.0", "fails"),
        ("compute_90a", "9.0", "jit"),
        ("compute_90a", "10.0", "fails"),
        ("sm_100f", "10.0 10.3 10.7 10.9", "runs"),
        ("sm_100f", "10.1 11.0 12.0", "fails"),
        ("sm_103f", "10.0", "fails"),
        ("sm_120f", "12.0 12.1", "runs"),
        ("sm_121f", "12.0", "fails"),
        ("compute_100f", "10.3", "jit"),
        ("compute_100f", "12.0", "fails"),
        ("sm_100", "10.1 11.0", "fails"),
        ("sm_101", "10.1 11.0", "runs"),
        ("sm_101", "10.3", "fails"),
        ("sm_110a", "10.1", "runs"),
        ("sm_130", "13.0 13.4", "runs"),
    ],
)
def test_where_a_target_runs(target, gpus, expected):
    assert {outcome(kernels(target), gpu) for gpu in gpus.split()} == {expected}


def test_desktop_code_runs_on_tegra_with_a_caution():
    assert "caution" in judge(kernels("sm_80"), Machine.of("8.7")).reason
    assert "caution" not in judge(kernels("sm_80 sm_87"), Machine.of("8.7")).reason


@pytest.mark.parametrize(
    ("targets", "cuda", "expected"),
    [
        ("sm_80 sm_90", 11, "doubtful"),
        ("sm_80 sm_90", 12, "doubtful"),
        ("sm_80 sm_90", 13, "runs"),
        ("sm_80 sm_87", 12, "runs"),
        ("sm_80 compute_80", 12, "doubtful"),
        ("compute_80", 13, "jit"),
        ("sm_72 compute_72", 11, "jit"),
        ("sm_90", 12, "fails"),
    ],
)
def test_a_jetson_orin_may_not_load_desktop_code_of_cuda_12(targets, cuda, expected):
    assert outcome(kernels(targets, cuda=cuda), "8.7") == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("sm_90/zstd", {"12.3": "fails", "12.4": "runs", None: "runs"}),
        ("compute_80:8.0/zstd", {"12.3": "fails", "12.4": "jit"}),
        ("sm_90 compute_90:8.8/zstd", {"12.0": "runs"}),
        ("sm_90/concat:13.5", {"13.0": "fails", "13.1": "doubtful", "13.4": "doubtful"}),
        ("sm_90/concat:13.5", {"13.5": "runs", "14.0": "runs", None: "runs"}),
        ("sm_90/concat:13.4", {"13.3": "doubtful", "13.4": "runs"}),
        ("sm_90/concat:13.0", {"13.0": "fails", "13.3": "doubtful"}),
        ("sm_90/concat", {"13.4": "doubtful", "14.0": "runs"}),
        ("compute_90:9.5/concat:13.5", {"13.2": "fails", "13.5": "jit"}),
        ("sm_80/concat:13.5", {"13.2": "fails", "13.5": "fails"}),
    ],
)
def test_the_way_an_entry_is_packed_asks_for_a_driver(entries, expected):
    build = kernels(entries)
    assert {driver: outcome(build, "9.0", driver=driver) for driver in expected} == expected


def test_a_failure_to_unpack_names_the_driver_that_would_do():
    verdict = judge(kernels("sm_90/zstd", cuda=12), Machine.of("9.0", driver="12.2"))
    assert "zstd-compressed code that needs driver CUDA 12.4" in verdict.reason


def test_a_library_of_which_the_driver_cannot_unpack_a_part_is_doubtful():
    build = kernels(("sm_80 sm_90", 90), ("sm_90/zstd", 10))
    assert outcome(build, "9.0", driver="12.2") == "doubtful"
    assert outcome(build, "8.0", driver="12.2") == outcome(build, "9.0", driver="12.4") == "runs"


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("kind16_0", {"6.1": "unknown", "12.0": "unknown"}),
        ("kind16_100", {"9.0": "fails", "10.0": "unknown", "12.0": "unknown"}),
        ("sm_90 kind16_100", {"8.0": "fails", "9.0": "runs", "10.0": "unknown"}),
    ],
)
def test_an_entry_of_an_unknown_kind_may_serve_its_architecture_and_later(entries, expected):
    assert {gpu: outcome(kernels(entries), gpu) for gpu in expected} == expected


def test_code_that_is_mostly_ptx_is_not_said_to_be_only_ptx():
    build = kernels(("compute_70", 95), ("sm_80", 5), core=False)
    assert "8.0 mostly through PTX" in judge(build, Machine.of("8.0")).reason
    assert "9.0 only through PTX" in judge(build, Machine.of("9.0")).reason


@pytest.mark.parametrize(
    ("isa", "too_old", "enough"),
    [
        ("7.8", "11.7", "11.8"),
        ("8.6", "12.6", "12.7"),
        ("8.8", "12.8", "12.9"),
        ("9.9", "13.4", "13.9"),
    ],
)
def test_ptx_needs_a_driver_that_knows_its_isa(isa, too_old, enough):
    build = kernels(f"compute_75:{isa}")
    assert outcome(build, "8.6", driver=enough) == outcome(build, "8.6") == "jit"
    verdict = judge(build, Machine.of("8.6", driver=too_old))
    assert verdict.fails
    assert "needs driver" in verdict.reason


def test_machine_code_needs_only_the_drivers_major():
    build = kernels("sm_86 compute_86:8.8", cuda=12)
    assert [outcome(build, "8.6", driver=d) for d in ("11.8", "12.0", "13.0")] == [
        "fails",
        "runs",
        "runs",
    ]


@pytest.mark.parametrize(
    ("runtime", "driver", "expected"),
    [
        ("10.2", "10.1", "fails"),
        ("10.2", "10.2", "runs"),
        ("10.1", "10.2", "runs"),
        ("10.2", "11.0", "runs"),
        ("11.8", "11.0", "runs"),
    ],
)
def test_the_drivers_minor_counts_only_before_cuda_11(runtime, driver, expected):
    build = KernelSet((Group.parse("sm_60"),), runtime=CudaVersion.parse(runtime))
    assert outcome(build, "6.1", driver=driver) == expected


def test_an_unmeasured_build_fails_only_where_its_cuda_rules_it_out():
    verdict = judge(KernelSet.unmeasured(13), Machine.of("6.1", driver="13.0"))
    assert (verdict.outcome.value, verdict.evidence.value) == ("fails", "declared")
    assert outcome(KernelSet.unmeasured(12), "3.7") == "fails"
    assert outcome(KernelSet.unmeasured(13), "7.5") == "unknown"
    assert outcome(KernelSet.unmeasured(12), "5.0") == "unknown"
    assert outcome(KernelSet.unmeasured(), "3.5", driver="9.0") == "unknown"


def test_a_cpu_build_is_cpu_whatever_the_driver():
    assert outcome(KernelSet(cuda=13), "6.1", driver="11.0") == "cpu"


def test_core_libraries_are_judged_fatbin_by_fatbin():
    halves = kernels(("sm_37 sm_50", 55), ("sm_35 sm_50", 45))
    assert (outcome(halves, "3.7"), outcome(halves, "3.5")) == ("runs", "fails")
    assert outcome(kernels(("sm_37", 49), ("sm_35", 51)), "3.5") == "doubtful"
    assert outcome(kernels(("sm_75", 90), ("sm_60", 10)), "6.1") == "fails"
    assert outcome(kernels(("sm_90", 999), ("compute_52", 1)), "12.0") == "fails"


@pytest.mark.parametrize(
    ("loads", "expected"), [(9, "fails"), (10, "doubtful"), (299, "doubtful"), (300, "runs")]
)
def test_where_libraries_were_not_kept_apart_a_smaller_share_will_do(loads, expected):
    assert (
        outcome(kernels(("sm_60", loads), ("sm_90", 1000 - loads), core=False), "6.1") == expected
    )


def test_a_mixed_machine_gets_its_worst_verdict_and_one_for_each_distinct_gpu():
    verdict = judge(kernels("sm_60 sm_90"), Machine.of("9.0", "7.5", "6.1", "9.0"))
    assert verdict.fails
    assert "7.5" in verdict.reason
    assert [judged.outcome.value for judged in verdict.gpus] == ["runs", "fails", "runs"]


capabilities = st.sampled_from([*KNOWN_CAPABILITIES, Capability(10, 1)]) | st.builds(
    Capability, st.integers(7, 13), st.integers(0, 9)
)
targets = st.builds(Target, capabilities, st.booleans(), st.sampled_from(["", "a", "f"]))
groups = st.builds(Group, st.frozensets(targets, min_size=1, max_size=6), st.integers(1, 100))
builds = st.builds(
    KernelSet,
    st.lists(groups, min_size=1, max_size=4).map(tuple),
    st.integers(11, 13),
    st.booleans(),
)
drivers = st.builds(CudaVersion, st.integers(11, 13), st.integers(0, 9))

entry_names = st.sampled_from(["kind16_0", "kind16_90"]) | st.builds(
    str.__add__,
    st.sampled_from(["sm_80", "sm_87", "sm_90", "compute_80:8.4", "compute_90:9.2"]),
    st.sampled_from(["", "/zstd", "/concat", "/concat:13.6"]),
)
packed_groups = st.builds(
    Group.parse, st.lists(entry_names, min_size=1, max_size=3).map(" ".join), st.integers(1, 100)
)
parts = st.builds(
    KernelPart, st.lists(packed_groups, min_size=1, max_size=4).map(tuple), st.integers(11, 13)
)


@st.composite
def builds_of_parts(draw):
    chosen = draw(st.lists(parts, min_size=1, max_size=3))
    all_groups = merge_groups(group for part in chosen for group in part.groups)
    cuda = min(part.cuda for part in chosen)
    return KernelSet(all_groups, cuda, draw(st.booleans()), parts=tuple(chosen))


packed_builds = builds_of_parts()


def loads(target, gpu):
    return not judge(KernelSet((Group(frozenset([target])),)), Machine((Gpu(gpu),))).fails


def test_the_order_of_capabilities_is_partial():
    grid = [Capability(major, minor) for major in range(5, 14) for minor in range(10)]
    above = {low: {high for high in grid if loads(Target(low), high)} for low in grid}
    for low in grid:
        assert low in above[low]
        for high in above[low]:
            assert above[high] <= above[low]
            assert low not in above[high] or canonical(low) == canonical(high)
    assert Capability(9, 0) not in above[Capability(8, 6)]


@given(capabilities, capabilities, st.booleans())
def test_a_reaches_no_further_than_f_nor_f_than_plain_nor_plain_than_ptx(built, gpu, ptx):
    widening = [
        Target(built, ptx, "a"),
        Target(built, ptx, "f"),
        Target(built),
        Target(built, True),
    ]
    reach = [loads(target, gpu) for target in widening]
    assert reach == sorted(reach)


@given(builds, st.lists(capabilities, min_size=1, max_size=4), drivers)
def test_a_machine_fails_exactly_when_one_of_its_gpus_does(build, gpus, driver):
    alone = [judge(build, Machine((Gpu(gpu),), driver)).fails for gpu in gpus]
    assert judge(build, Machine(tuple(map(Gpu, gpus)), driver)).fails == any(alone)


@given(builds | packed_builds, capabilities, drivers, drivers)
def test_a_newer_driver_never_makes_a_verdict_worse(build, gpu, first, second):
    old, new = (judge(build, Machine((Gpu(gpu),), driver)) for driver in sorted((first, second)))
    assert list(Outcome).index(new.outcome) <= list(Outcome).index(old.outcome)


@given(builds)
def test_a_renamed_gpu_gets_one_verdict_under_both_names(build):
    assert outcome(build, "10.1") == outcome(build, "11.0")
