import json
import sys
from pathlib import Path

import pytest
from hypothesis import assume, given, settings

from gpu_arch.model import Gpu, Machine, judge
from gpu_arch.model.architectures import KNOWN_CAPABILITIES, oldest_capability
from pip_gpu_arch import variants
from tests.model.test_verdict import builds, drivers, st
from tests.support.packages import binary, wheel

PYPROJECT = """
[variant.default-priorities]
namespace = ["gpu_arch"]
[variant.providers.gpu_arch]
requires = ["gpu-arch"]
plugin-api = "pip_gpu_arch.variants:VariantProvider"
"""
CHOOSE = """
import json, sys
from variantlib.api import get_variants_by_priority
print(*(one.label for one in get_variants_by_priority(variants_json=json.load(open(sys.argv[1])))))
"""
KERNELS = {
    "old": "maxwell_to_hopper",
    "new": "volta_to_blackwell",
    "both": "maxwell_to_blackwell",
    "ptx": "ampere_with_ptx",
}


@pytest.fixture(scope="module")
def published(tmp_path_factory, gpu_arch, run):
    """The index of variant wheels that variantlib makes from our properties."""
    folder = tmp_path_factory.mktemp("variants")
    variantlib = Path(sys.executable).with_name("variantlib")
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / "dist").mkdir()
    for label, kernels in KERNELS.items():
        plain = wheel(folder / label, "demo", "1", {"libdemo.so": binary(kernels)})
        properties = [
            f"--property={line}" for line in gpu_arch("variant", plain).stdout.splitlines()
        ]
        options = ("-f", plain, "-o", "dist", "--variant-label", label, "--no-isolation")
        done = run(variantlib, "make-variant", *options, *properties, cwd=folder)
        assert done.returncode == 0, done.stderr
    run(variantlib, "generate-index-json", "-d", "dist", cwd=folder).check_returncode()
    return folder / "dist" / "demo-1-variants.json"


@pytest.mark.parametrize(
    ("gpus", "version", "faults", "labels"),
    [
        ("6.1", "13.0", {}, {"old", "both"}),
        ("12.0", "13.0", {}, {"new", "both", "ptx"}),
        ("12.0", "12.8", {}, {"new", "both"}),
        ("6.1,12.0", "13.0", {}, {"both"}),
        ("14.0", "15.0", {}, {"ptx"}),
        ("8.6", "11.8", {}, set()),
        ("", "13.0", {}, set()),
        ("8.6", "13.0", {"nvml": 18, "cuda": 803}, set()),
    ],
)
def test_variantlib_offers_just_the_wheels_that_fit(
    published, run, driver, gpus, version, faults, labels
):
    done = run(sys.executable, "-c", CHOOSE, published, env=driver(gpus, version, **faults))
    assert (done.returncode, set(done.stdout.split()) - {"null"}) == (0, labels)


@pytest.mark.parametrize("gpus", ["12.0", "8.6,12.0"])
def test_machine_code_ranks_above_ptx(published, run, driver, gpus):
    done = run(sys.executable, "-c", CHOOSE, published, env=driver(gpus, "13.0"))
    assert done.stdout.split()[-2:] == ["ptx", "null"]


def test_a_wheel_without_ptx_ranks_first_where_none_has_native_properties(
    published, run, driver, tmp_path
):
    index = json.loads(published.read_text())
    for variant in index["variants"].values():
        features = variant["gpu_arch"]
        variant["gpu_arch"] = {name: features[name] for name in features if "native" not in name}
    (tmp_path / "variants.json").write_text(json.dumps(index))
    done = run(sys.executable, "-c", CHOOSE, tmp_path / "variants.json", env=driver("12.0", "13.0"))
    assert done.stdout.split()[0] != "ptx"


@settings(max_examples=40)
@given(builds, st.lists(st.sampled_from(KNOWN_CAPABILITIES[4:]), min_size=1, max_size=2), drivers)
def test_a_variant_is_supported_exactly_where_its_code_works(build, gpus, driver):
    machine = Machine(tuple(map(Gpu, gpus)), driver)
    assume(min(gpus) >= oldest_capability(build.cuda))  # no compiler makes anything else
    supported = {
        f"gpu_arch :: {one.name} :: {value}"
        for one in variants._configs(machine)
        for value in one.values
    }
    assert (set(variants.properties_of(build)) <= supported) == judge(build, machine).works
