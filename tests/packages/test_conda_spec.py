"""conda's specs as rattler reads them for us, and as we write them, held to conda's answers."""

import itertools
import json
import subprocess

import pytest

from gpu_arch.errors import InputError
from gpu_arch.packages.conda_spec import CondaSpec, conda_version_key
from tests.support.conda import conda_with_plugin

VERSIONS = (
    "0.9 1 1.0.0 1.2dev1 1.2a1 1.2rc1 1.2.0a0 1.2 1.2.0 1.2+cu118 1.2+cu126 1.2.post1 1.2post1 "
    "1.2.3 1.2.3.4 1.2_5 1.10 1.20 1.1.1_ 1.1.1w 2 2.0.a0 3.1 9.20.0.48 2024a 1!0.1"
).split()
BUILDS = ["0", "cuda126_h1_3", "cpu_mkl_0"]
SPECS = [
    *("lib", "LIB", "lib *", "lib=*", "lib 1.2", "lib=1.2", "lib==1.2", "lib =1.2", "lib 1.2*"),
    *("lib 1.2.*", "lib==1.2.*", "lib 1.2 0", "lib=1.2=0", "lib=1.2=cuda*", "lib=1.2.*=*mkl*"),
    *("lib==1.2=0", "lib=*=cuda126*", "lib * cpu*", "lib>=1,<2|3.*", "lib >= 1.2, < 2.0a0"),
    *("lib>1.2", "lib<=1.2", "lib!=1.2", "lib!=1.2.*", "lib~=1.2.0", "lib>=1.2.*", "lib>=1.2=cpu*"),
    *("lib 0.9|1.2.*,<1.2.3", "lib>=1.2 cuda*", "lib==1.2+cu118", "lib>=1!0", "lib 1.1.1w"),
    *("lib[version='>=1.2,<2']", 'lib[version="1.2.*", build=cuda*]', "lib=1.2[build=0]"),
    *("lib[version=1.2]", "lib==9.20.0.48", "lib=1.2|3.1", "lib[build='^cpu.*$']"),
]

ASK_CONDA = """
import json, sys
from conda.models.match_spec import MatchSpec
from conda.models.records import PackageRecord
from conda.models.version import VersionOrder

specs, versions, builds = json.load(sys.stdin)
records = [
    PackageRecord(name="lib", version=version, build=build, build_number=0)
    for version in versions for build in builds
]
matches = {
    spec: [f"{r.version} {r.build}" for r in records if MatchSpec(spec).match(r)] for spec in specs
}
print(json.dumps({"matches": matches, "sorted": sorted(versions, key=VersionOrder)}))
"""


def rewritten(text):
    return str(CondaSpec.parse(text))


@pytest.fixture(scope="module")
def conda_says():
    command = [conda_with_plugin() / "bin/python", "-c", ASK_CONDA]
    question = json.dumps([[*SPECS, *map(rewritten, SPECS)], VERSIONS, BUILDS])
    return json.loads(subprocess.check_output(command, input=question, text=True))


@pytest.mark.parametrize("text", SPECS)
def test_a_spec_matches_what_it_matches_for_conda(conda_says, text):
    spec = CondaSpec.parse(text)
    candidates = list(itertools.product(VERSIONS, BUILDS))
    ours = [f"{version} {build}" for version, build in candidates if spec.matches(version, build)]
    assert spec.name == "lib"
    assert ours
    assert ours == conda_says["matches"][text]
    assert ours == conda_says["matches"][rewritten(text)]


def test_versions_sort_as_they_do_for_conda(conda_says):
    ours = sorted(VERSIONS, key=conda_version_key)
    assert ours == conda_says["sorted"]


def test_equal_versions_are_one_key_and_a_malformed_one_sorts_first():
    assert len({conda_version_key("1.2"), conda_version_key("1.2.0")}) == 1
    assert min(["0dev", "1..2", "0"], key=conda_version_key) == "1..2"


@pytest.mark.parametrize(
    ("text", "plain"),
    [("lib=2.4", "2.4"), ("lib 2.4.*", "2.4"), ("lib==2.4.1=0", "2.4.1"), ("lib>=2.4", "")],
)
def test_the_plain_version(text, plain):
    assert CondaSpec.parse(text).plain_version == plain


def test_a_channel_is_kept_apart():
    spec = CondaSpec.parse("https://example.org:8000/site/linux-64::lib>=1,<2|3.*")
    assert spec == CondaSpec("lib", ">=1,<2|3.*", "", "https://example.org:8000/site")
    assert CondaSpec.parse("lib[channel=nvidia/label/x]").channel == "nvidia/label/x"


def test_flags_and_other_fields_are_kept():
    spec = CondaSpec.parse("lib>=2[flags=[cuda, 'blas:*'], build_number='>=3']")
    assert (spec.versions, spec.flags) == (">=2", ("cuda", "blas:*"))
    assert str(spec) == "lib>=2[build_number='>=3', flags=[cuda, blas:*]]"
    assert CondaSpec.parse(str(spec)) == spec


@pytest.mark.parametrize(
    "text", ["", ">=1", "lib>=", "lib 1 2 3", "lib[version]", "lib 1..2", "lib/1", "lib=1;2"]
)
def test_what_is_not_a_spec_is_refused(text):
    with pytest.raises(InputError, match="not a conda spec"):
        CondaSpec.parse(text)
