"""Each verdict is held against the real loader."""

import pytest

from gpu_arch.catalog.store import Catalog
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.linking.facts import Certainty, Linking
from gpu_arch.linking.inspection import inspect_environment
from gpu_arch.linking.nvidia import nvidia_library
from tests.linking.compiled import (
    CUBLAS,
    CUBLAS_FOLDER,
    CUSPARSE,
    JITLINK,
    NEW,
    RUNTIME,
    RUNTIME_PATH,
    cublas,
    extension,
    install,
    install_cublas,
    jitlink,
    library,
    links_cublas,
    named,
    opens,
    really,
    rpath,
    runpath,
    torch_with_cublas,
    torch_with_jitlink,
)

LOAD = "CDLL('app/_C.so')"


def test_a_linked_library_is_missing_until_the_loader_finds_it(site, inspect):
    install(site, "app", "1", {"app/_C.so": links_cublas()})
    (fact,) = inspect().libraries
    assert [one.provider.requirement for one in fact.libraries] == ["nvidia-cublas-cu11==11.*"]
    assert (fact.is_linked, fact.cuda, fact.certainty) == (True, 11, Certainty.MEASURED)

    install(site, "nvidia-cuda-runtime-cu12", "12.4", {RUNTIME_PATH: library(RUNTIME)})
    (fact,) = inspect().libraries
    assert (fact.installed_cuda, fact.certainty) == (12, Certainty.MEASURED)

    install_cublas(site)
    folder = str(site / CUBLAS_FOLDER)
    assert [fact.libraries[0].folder for fact in inspect().libraries] == [folder]
    assert f"{CUBLAS}: cannot open" in really(site, LOAD)

    assert inspect(LD_LIBRARY_PATH=folder) == Linking()
    assert not really(site, LOAD, LD_LIBRARY_PATH=folder)


@pytest.mark.parametrize(("search", "is_found"), [(rpath, True), (runpath, False)])
def test_only_rpath_serves_the_libraries_below(site, inspect, search, is_found):
    middle = named("libmiddle.so", uses="cublasCreate", links=(cublas(),))
    source = '__attribute__((section(".nv_fatbin"))) const char kernels[4096] = {0};'
    top = library(links=(middle,), source=source, flags=search(".", f"../{CUBLAS_FOLDER}"))
    install(site, "app", "1", {"app/_C.so": top, "app/libmiddle.so": middle[1]})
    install_cublas(site)
    assert (not inspect().libraries) == (not really(site, LOAD)) == is_found


def test_the_runtime_is_needed_by_whichever_library_links_it(site, inspect):
    install(site, "nvidia-cuda-runtime-cu12", "12.4", {RUNTIME_PATH: library(RUNTIME)})
    calls = library(links=(named("libcudart.so.11.0"),))
    install(site, "app", "1", {"app/kernels.so": opens("plugin.so"), "app/_C.so": calls})
    assert [fact.certainty for fact in inspect().libraries] == [Certainty.LIKELY]
    assert "libcudart.so.11.0: cannot open" in really(site, LOAD)


def test_the_systems_libraries_count(site, inspect, tmp_path):
    install(site, "app", "1", {"app/_C.so": links_cublas()})
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64" / CUBLAS).write_bytes(cublas()[1])
    assert inspect().libraries
    # The loader knows nothing of CUDA_HOME. NVIDIA's pathfinder does.
    assert inspect(CUDA_HOME=str(tmp_path)).libraries
    assert really(site, LOAD, CUDA_HOME=str(tmp_path))
    install(site, "app", "1", {"app/_C.so": links_cublas()}, ["cuda-pathfinder"])
    assert not inspect(CUDA_HOME=str(tmp_path)).libraries
    install(site, "app", "1", {"app/_C.so": links_cublas()})
    assert not inspect(LD_PRELOAD=str(tmp_path / "lib64" / CUBLAS)).libraries
    path = bytes(tmp_path / "lib64" / CUBLAS)
    (tmp_path / "ld.so.cache").write_bytes(b"glibc-ld.so.cache1.1\1\0\0\0" + path + b"\0")
    assert not inspect().libraries


def test_an_extension_has_what_torch_loaded_and_is_not_blamed_for_what_torch_lacks(site, inspect):
    torch_with_cublas(site)
    install(site, "app", "1", {"app/_C.so": extension(NEW, cublas())})
    (fact,) = inspect().libraries
    assert (fact.package.name, fact.certainty) == ("torch", Certainty.MEASURED)
    assert f"{CUBLAS}: cannot open" in really(site, "import torch")

    install_cublas(site)
    assert not inspect().libraries
    assert not really(site, f"import torch; {LOAD}")


def test_a_library_that_is_opened_by_name(site, inspect):
    run = f"assert {LOAD}.run()"
    install(site, "app", "1", {"app/_C.so": opens(CUBLAS, "libnccl.so.2", "libcuda.so.1")})
    (fact,) = inspect().libraries
    assert [one.name for one in fact.libraries] == [CUBLAS]
    assert (fact.is_linked, fact.certainty) == (False, Certainty.LIKELY)

    install(site, "app", "1", {"app/_C.so": opens("libcublas.so.10", CUBLAS)})
    assert really(site, run)
    install_cublas(site)
    assert not inspect(LD_LIBRARY_PATH=str(site / CUBLAS_FOLDER)).libraries
    torch_with_cublas(site)
    # What torch has loaded serves only a package that imports torch.
    for source, is_found in ("import torch", True), ("def later(): import torch", False):
        files = {"app/__init__.py": "from . import part", "app/part.py": source}
        install(site, "app", "1", {**files, "app/_C.so": opens(CUBLAS)})
        assert (not inspect().libraries) == (not really(site, f"import app; {run}")) == is_found


@pytest.mark.parametrize(("marker", "is_found"), [("", True), ('; extra == "cuda"', False)])
def test_a_package_is_trusted_to_load_only_the_wheels_that_it_requires(
    site, inspect, marker, is_found
):
    loads = f"import ctypes\ndef load(): ctypes.CDLL('{CUBLAS_FOLDER}/{CUBLAS}')\n"
    files = {"app/__init__.py": loads + "load()" * is_found, "app/_C.so": links_cublas()}
    install(site, "app", "1", files, [f"nvidia-cublas-cu11{marker}"])
    install_cublas(site)
    assert (not inspect().libraries) == (not really(site, f"import app; {LOAD}")) == is_found


def test_pythons_own_rpath_is_inherited(tmp_path, inspect):
    site = tmp_path / "lib/python3.12/site-packages"
    install(site, "app", "1", {"app/_C.so": links_cublas()})
    (tmp_path / "lib" / CUBLAS).write_bytes(cublas()[1])
    (tmp_path / "bin").mkdir()
    for search, is_found in (rpath, True), (runpath, False):
        (tmp_path / "bin/python").write_bytes(library(flags=search("../lib")))
        (facts,) = inspect_environment(
            installed_packages([str(site)]), Catalog().rules, {}
        ).values()
        assert (not facts.libraries) == is_found


def test_a_rule_names_what_a_package_opens_and_which_file_does(site, inspect):
    """TensorFlow's run path has all of its libraries but one, though another file's has that."""
    stems = {"cudart": 12, "cublas": 12, "cufft": 11, "cusolver": 11, "cusparse": 12, "cudnn": 9}
    folders = [f"../nvidia/{stem}/lib" for stem in stems]
    kernels = '__attribute__((section(".nv_fatbin"))) const char kernels[40960] = {0};'
    files = {
        "tensorflow/__init__.py": "",
        "tensorflow/libtensorflow_cc.so.2": library(source=kernels, flags=runpath(folders.pop(3))),
        "tensorflow/libtensorflow_framework.so.2": library(flags=runpath(*folders)),
    }
    install(site, "tensorflow", "2.21.0", files, ['nvidia-cublas-cu12; extra == "and-cuda"'])
    assert (len(inspect().libraries[0].libraries), inspect().preloads) == (6, ())
    for stem, major in stems.items():
        name = f"lib{stem}.so.{major}"
        install(site, f"nvidia-{stem}-cu12", "1", {f"nvidia/{stem}/lib/{name}": library(name)})
    assert inspect().preloads == ("nvidia/cusolver/lib/libcusolver.so.11",)


QUIET = {
    "the driver": lambda: {"app/_C.so": library(links=(named("libcuda.so.1"), cublas()))},
    "an optional back end": lambda: {
        "app/_C.so": library(links=(cublas(),), source="const char large[9999] = {1};"),
        "app/_sparse.so": library(links=(named("libcusparse.so.11"),)),
    },
    "a library for each CUDA": lambda: {
        "app/_cuda110.so": links_cublas(),
        "app/_cuda102.so": library(links=(named("libcublas.so.10"),)),
    },
}


@pytest.mark.parametrize("case", QUIET)
def test_what_is_rightly_absent_raises_no_alarm(site, inspect, case):
    install(site, "app", "1", QUIET[case]())
    install_cublas(site)
    assert inspect(LD_LIBRARY_PATH=str(site / CUBLAS_FOLDER)) == Linking()


PRELOAD = f"ctypes.CDLL('nvidia/nvjitlink/lib/{JITLINK}')\n"


@pytest.mark.parametrize(
    ("first", "preload", "certainty"),
    [
        ((2,), "", Certainty.MEASURED),
        ((4, "another_version"), "", Certainty.MEASURED),
        ((2,), f"try: pass\nexcept OSError: {PRELOAD}", Certainty.MEASURED),
        ((2,), PRELOAD, Certainty.POSSIBLE),
        ((6,), "", None),
    ],
)
def test_an_older_library_that_the_variable_puts_first(
    site, inspect, tmp_path, first, preload, certainty
):
    torch_with_jitlink(site, preload)
    (tmp_path / JITLINK).write_bytes(jitlink(*first)[1])
    variables = {"LD_LIBRARY_PATH": str(tmp_path)}
    facts = inspect(**variables).older
    assert [fact.certainty for fact in facts] == ([certainty] if certainty else [])
    assert bool(really(site, "import torch", **variables)) == (certainty is Certainty.MEASURED)
    for fact in facts:
        assert (fact.symbols, fact.needed_by) == (("__nvJitLinkCreate_12_4",), CUSPARSE)
        assert (fact.is_from_variable, fact.holder.name) == (True, "nvidia-nvjitlink-cu12")
    assert inspect() == Linking()


def test_a_lower_version_that_lacks_nothing_is_only_possibly_a_flaw(site, inspect, tmp_path):
    torch_with_jitlink(site)
    (tmp_path / f"{JITLINK}.3.1").write_bytes(jitlink(4)[1])
    (tmp_path / JITLINK).symlink_to(f"{JITLINK}.3.1")
    (fact,) = inspect(LD_LIBRARY_PATH=str(tmp_path)).older
    assert (fact.symbols, fact.certainty) == ((), Certainty.POSSIBLE)


def test_the_environments_own_copy_may_be_too_old(site, inspect):
    torch_with_jitlink(site)
    (site / "nvidia/nvjitlink/lib" / JITLINK).write_bytes(jitlink(1)[1])
    (fact,) = inspect().older
    assert (fact.is_from_variable, fact.certainty) == (False, Certainty.MEASURED)
    assert fact.symbols[0] in really(site, "import torch")


@pytest.mark.parametrize(
    ("name", "requirement"),
    [
        ("libcudart.so.11.0", "nvidia-cuda-runtime-cu11==11.*"),
        ("cudart64_110.dll", "nvidia-cuda-runtime-cu11==11.*"),
        ("nvrtc64_120_0.dll", "nvidia-cuda-nvrtc-cu12==12.*"),
        ("cublasLt64_13.dll", "nvidia-cublas==13.*"),
        ("libcufft.so.12", "nvidia-cufft==12.*"),
        ("libcurand.so.10", "nvidia-curand-cu12==10.*"),
        ("libnvToolsExt.so.1", "nvidia-nvtx-cu12<12.9"),
        ("libcutensor.so.1", "cutensor-cu12==1.*"),
        ("libcudnn_ops_infer.so.8", "nvidia-cudnn-cu12==8.*"),
        ("libcudart.so.10.2", ""),
    ],
)
def test_the_wheel_that_provides_a_library(name, requirement):
    assert nvidia_library(name).provider(cuda=12).requirement == requirement
