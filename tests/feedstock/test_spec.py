"""The specs that we write and read, held to conda's, libmamba's and rattler's own matching."""

import json
import subprocess

import pytest
import rattler
from hypothesis import example, given, settings
from hypothesis import strategies as st

from conda_gpu_arch.feedstock.spec import Claim, Coverage, exact_spec
from gpu_arch.errors import InputError
from gpu_arch.model import Capability, Gpu, Group, KernelSet, Machine, Target, judge
from gpu_arch.model.architectures import KNOWN_CAPABILITIES
from tests.support.conda import conda_with_plugin

#: Known GPUs, unknown ones between them, and ones far beyond any target.
CAPABILITIES = [Capability(major, minor) for major in (*range(2, 17), 40) for minor in range(10)]

MATCHERS = """
import json, sys
from conda.models.match_spec import MatchSpec
from conda.models.records import PackageRecord
from libmambapy import specs

versions = sys.argv[1:]
records = [PackageRecord.virtual_package("__cuda_arch", version, "0") for version in versions]
for line in sys.stdin:
    conda, mamba = MatchSpec(line.strip()), specs.MatchSpec.parse(line.strip())
    print(json.dumps({
        "conda": [record.version for record in records if conda.match(record)],
        "libmamba": [v for v in versions if mamba.version.contains(specs.Version.parse(v))],
    }), flush=True)
"""


@pytest.fixture(scope="module")
def accepted_by():
    """Gives, for a spec, the capabilities that each client accepts."""
    versions = list(map(str, CAPABILITIES))
    build = rattler.BuildString("0")
    records = [rattler.PackageRecord("__cuda_arch", v, build, 0, "noarch") for v in versions]
    command = [conda_with_plugin() / "bin/python", "-c", MATCHERS, *versions]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as conda:

        def ask(spec, strict=False):
            print(spec, file=conda.stdin, flush=True)
            ours = rattler.MatchSpec(spec, strict=strict)
            by_rattler = [str(record.version) for record in records if ours.matches(record)]
            return {**json.loads(conda.stdout.readline()), "rattler": by_rattler}

        yield ask


def accepted_by_us(spec):
    return list(map(str, filter(Claim([spec]).accepts, CAPABILITIES)))


targets = st.builds(
    Target,
    st.sampled_from([*KNOWN_CAPABILITIES, Capability(10, 1), Capability(8, 2), Capability(14, 9)]),
    st.sampled_from([False, False, False, True]),
    st.sampled_from(["", "", "a", "f"]),
)
groups = st.builds(Group, st.frozensets(targets, min_size=1, max_size=9), st.integers(1, 9))


@settings(max_examples=150)
@given(st.builds(KernelSet, st.lists(groups, min_size=1, max_size=3).map(tuple), core=...))
@example(KernelSet((Group.parse("sm_50 sm_90a sm_100a compute_121"),)))
@example(KernelSet((Group.parse("sm_75 sm_80 sm_90a sm_100f sm_120"),)))
@example(KernelSet((Group.parse("sm_52 sm_61 sm_89 sm_90"),)))
def test_every_client_accepts_exactly_what_the_model_accepts(accepted_by, kernels):
    model = [str(c) for c in CAPABILITIES if judge(kernels, Machine((Gpu(c),))).works]
    spec = exact_spec(Coverage(kernels))
    assert bool(spec) == bool(model)
    if spec:
        assert accepted_by(spec, strict=True) == dict.fromkeys(
            ("conda", "libmamba", "rattler"), model
        )
        assert accepted_by_us(spec) == model


@settings(max_examples=40)
@given(groups)
def test_no_comparison_can_be_left_out(group):
    spec = exact_spec(Coverage(KernelSet((group,))))
    ranges = [text.split(",") for text in spec.partition(" ")[2].split("|")]
    for comparisons in ranges:
        for index, comparison in enumerate(comparisons):
            rest = [r if r is not comparisons else r[:index] + r[index + 1 :] for r in ranges]
            shorter = "|".join(",".join(r) for r in rest if r)
            assert accepted_by_us(f"__cuda_arch {shorter}") != accepted_by_us(spec), comparison


versions = st.sampled_from("7 7.5 7.5.0 8.0 8.6.1 9 9.0a0 10.0.a0 10.1 12 13a".split())
comparisons = st.one_of(
    st.builds("".join, st.tuples(st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), versions)),
    st.sampled_from("8.* 8.6.* !=10.* 7.5 9 ~=8.6 >=9.*".split()),
)
ranges = st.lists(comparisons, min_size=1, max_size=3).map(",".join)


@settings(max_examples=200)
@given(st.lists(ranges, min_size=1, max_size=3).map("|".join))
def test_a_declaration_is_read_as_conda_reads_it(accepted_by, text):
    spec = f"__cuda_arch {text}"
    assert accepted_by_us(spec) == accepted_by(spec)["conda"]


@pytest.mark.parametrize(
    "spec",
    [
        "__cuda_arch>=7.5",
        "__cuda_arch >= 7.5, < 9",
        "__cuda_arch=8",
        "__cuda_arch =8.6",
        "__cuda_arch 8*",
        "__cuda_arch 8.6 0",
        "__cuda_arch=8.6=0",
        "__cuda_arch >=8 *",
        "__cuda_arch >=8 a100",
        "__cuda_arch <0.0a0",
        "__cuda_arch[version='>=7.5,<9']",
    ],
)
def test_every_layout_of_a_declaration_is_read_as_conda_reads_it(accepted_by, spec):
    assert accepted_by_us(spec) == accepted_by(spec)["conda"]


def test_parentheses_group():
    assert accepted_by_us("__cuda_arch (7.5|9.*),<9.2") == ["7.5", "9.0", "9.1"]


@pytest.mark.parametrize(
    "text", [">=", ">=8,", "(8", "8)", "8||9", "~=8", "(" * 1500, "8 0 0", ">=sm_75", "8.x"]
)
def test_a_malformed_declaration_is_an_error(text):
    with pytest.raises(InputError, match="cannot read the declaration"):
        Claim([f"__cuda_arch {text}"])
