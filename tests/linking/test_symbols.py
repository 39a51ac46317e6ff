"""Each verdict on ELF is held against the real loader."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpu_arch.base.source import LocalFile
from gpu_arch.catalog.store import Catalog
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.linking.facts import Certainty, Linking
from gpu_arch.linking.inspection import inspect_wheel
from tests.linking.compiled import (
    NEW,
    OLD,
    extension,
    extension_files,
    install,
    library,
    named,
    really,
    torch_files,
)
from tests.support.packages import wheel

WINDOWS = Path(__file__).with_name("windows")


@pytest.fixture(autouse=True)
def _torch(site):
    install(site, "torch", "2.7.1", torch_files(NEW))


def test_the_symbol_is_named_on_which_the_import_fails(site, inspect):
    install(site, "stale", "1", extension_files("stale", OLD))
    install(site, "fresh", "1", extension_files("fresh", NEW))
    facts = inspect()
    (fact,) = facts.symbols
    assert (fact.package.name, fact.torch.version) == ("stale", "2.7.1")
    assert (fact.symbols, fact.certainty) == ((OLD,), Certainty.MEASURED)
    assert {Path(file).parent.name for file in facts.extensions} == {"stale", "fresh"}
    assert really(site, "import stale").endswith(f"undefined symbol: {OLD}")
    assert not really(site, "import fresh")


def test_an_extension_for_cuda_does_not_load_beside_a_cpu_torch(site, inspect):
    install(site, "ext", "1", {"ext/_C.so": extension(NEW, named("libc10_cuda.so"))})
    (fact,) = inspect().symbols
    assert (fact.libraries, fact.certainty) == (("libc10_cuda.so",), Certainty.MEASURED)
    assert "libc10_cuda.so: cannot open" in really(site, "import torch; CDLL('ext/_C.so')")


def weak():
    source = f"int {OLD}(void) __attribute__((weak)); void *f(void) {{ return {OLD}; }}"
    return library(source=source, links=(named("libc10.so", NEW),))


QUIET = {
    "one library for each torch": lambda: {
        "ext/torch-2.3/_C.so": extension(OLD),
        "ext/torch-2.7/_C.so": extension(NEW),
    },
    "a back end for what is absent": lambda: {
        "ext/_ffmpeg.so": extension(f"{NEW} av_open", named("libavcodec.so.1", "av_open")),
        "ext/_rocm.so": extension(OLD, named("libtorch_hip.so")),
        "ext/_C.so": extension(NEW),
    },
    "Python's own symbols": lambda: {"ext/_C.so": extension(f"{NEW} Py_IncRef")},
    "a weak symbol": lambda: {"ext/_C.so": weak()},
    "its own additions to torch's namespace": lambda: {
        "ext/libadded.so": library("libadded.so", OLD),
        "ext/_C.so": library(uses=OLD, links=(named("libc10.so", NEW), named("libadded.so", OLD))),
    },
}


@pytest.mark.parametrize("case", QUIET)
def test_what_loads_raises_no_alarm(site, inspect, case):
    files = QUIET[case]()
    install(site, "ext", "1", files)
    assert inspect() == Linking(extensions=inspect().extensions)
    loaded = [path for path in files if path.endswith(("added.so", "_C.so")) and "2.3" not in path]
    assert not really(site, f"import torch; [CDLL(path) for path in {loaded}]")


@pytest.mark.parametrize(
    ("files", "certainty"),
    [
        ({"ext/torch-2.2/_C.so": OLD, "ext/torch-2.3/_C.so": OLD}, Certainty.POSSIBLE),
        ({"ext/_C.so": NEW, "ext/_io.so": NEW, "ext/_rare.so": OLD}, Certainty.LIKELY),
    ],
)
def test_it_is_not_certain_where_the_package_may_do_without(site, inspect, files, certainty):
    install(site, "ext", "1", {path: extension(symbol) for path, symbol in files.items()})
    assert [fact.certainty for fact in inspect().symbols] == [certainty]


def test_without_torch_an_extension_is_said_to_be_unchecked(site, inspect):
    install(site, "ext", "1", extension_files("ext", OLD))
    (site / "torch/lib/libc10.so").unlink()
    facts = inspect()
    assert not facts.symbols
    assert facts.unchecked == ("torch's libraries were not found",)


def test_condas_packages_are_read_too(site, inspect, tmp_path):
    (site / "torch-2.7.1.dist-info/METADATA").unlink()
    (site / "_C.so").write_bytes(extension(OLD))
    (tmp_path / "conda-meta").mkdir()
    for name, file in ("libtorch", "torch/lib/libc10.so"), ("ext", "_C.so"):
        record = {"name": name, "version": "1", "build": "0", "depends": ["libtorch"]}
        record["files"] = [f"site-packages/{file}"]
        (tmp_path / f"conda-meta/{name}.json").write_text(json.dumps(record))
    (fact,) = inspect().symbols
    assert (fact.package.name, fact.torch.name, fact.symbols) == ("ext", "libtorch", (OLD,))


@pytest.mark.parametrize(("symbol", "missing"), [(OLD, [(OLD,)]), (NEW, [])])
def test_a_wheel_is_judged_in_place_of_its_installed_release(site, tmp_path, symbol, missing):
    install(site, "ext", "1", extension_files("ext", OLD))
    files = {**extension_files("ext", symbol), "../outside.so": extension(OLD)}
    file = LocalFile(str(wheel(tmp_path, "ext", "2", files)))
    package, facts = inspect_wheel(file, installed_packages([str(site)]), Catalog().rules, {})
    assert [fact.symbols for fact in facts.symbols] == missing
    assert (package.version, len(facts.extensions)) == ("2", 1)


def test_imports_on_windows(site, inspect):
    c10, runtime = ((WINDOWS / name).read_bytes() for name in ("c10.dll", "cudart64_110.dll"))
    install(site, "ext", "1", {"ext/_C.pyd": (WINDOWS / "extension.pyd").read_bytes()})

    install(site, "torch", "2.7.1", {"torch/lib/c10.dll": c10.replace(b"_v1", b"_v2")})
    assert [fact.symbols for fact in inspect().symbols] == [("torch_check_v1",)]

    install(site, "torch", "2.7.1", {"torch/lib/c10.dll": c10})
    facts = inspect()
    ((missing,),) = (fact.libraries for fact in facts.libraries)
    assert not facts.symbols
    assert (missing.name, missing.provider.wheel) == (
        "cudart64_110.dll",
        "nvidia-cuda-runtime-cu11",
    )

    (site / "cudart64_110.dll").write_bytes(runtime)
    assert inspect(PATH=str(site)).libraries  # Python leaves PATH out of its search
    files = {"torch/lib/c10.dll": c10, "torch/lib/cudart64_110.dll": runtime}
    install(site, "torch", "2.7.1", files)
    assert not inspect().libraries


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_damaged_library_is_no_crash(site, inspect, data):
    originals = {
        "ext/_C.so": extension(NEW),
        "ext/_C.pyd": (WINDOWS / "extension.pyd").read_bytes(),
        "torch/lib/libc10.so": library("libc10.so", NEW, version="V1"),
        "torch/lib/c10.dll": (WINDOWS / "c10.dll").read_bytes(),
    }
    path = data.draw(st.sampled_from(sorted(originals)))
    damaged = bytearray(originals[path])
    used = [at for at, byte in enumerate(damaged) if byte]
    for at in data.draw(st.lists(st.sampled_from(used), min_size=4, max_size=20)):
        damaged[at : at + 2] = data.draw(st.binary(min_size=2, max_size=2))
    for name in "ext", "torch":
        files = {key: value for key, value in originals.items() if key.startswith(name)}
        install(site, name, "2.7.1", files)
    (site / path).write_bytes(damaged)
    facts = inspect()
    assert {fact.package.name for fact in facts.symbols} <= {"ext"}
