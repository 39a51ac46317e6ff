"""What the judge makes of the facts, as the look after an install words it."""

import json
import shlex

import pytest

from gpu_arch.base.settings import read_host_settings
from gpu_arch.context import Context
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.disk import installed_set
from gpu_arch.judge.kinds.loading import harmless, unchecked
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Machine
from gpu_arch.projects.check.after_install import Finisher, finish_install, warnings_after_conda
from tests.linking import compiled
from tests.linking.compiled import (
    CUBLAS,
    JITLINK,
    MODULE,
    NEW,
    OLD,
    ONE,
    install,
    install_build,
    install_cublas,
    jitlink,
    library,
    really,
    torch_with_cublas,
    torch_with_jitlink,
)
from tests.support.packages import binary

pytestmark = pytest.mark.usefixtures("inspect")


def warnings(context, names, folders):
    return finish_install(context, names, folders, (), Finisher())


@pytest.fixture
def context(monkeypatch):
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "8.6")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Context.create(read_host_settings().settings)


@pytest.fixture
def after(context, site):
    return lambda *names: warnings(context, names, [str(site)])


@pytest.fixture
def judged(context, site):
    """The kind of each flaw of the site and whether it fails, and the kinds that are harmless."""

    def judge(gpus=context.machine.gpus):
        releases = installed_set(installed_packages([str(site)]), context)
        arguments = releases, Machine(gpus), context.rules
        found = [(flaw.kind, flaw.fails) for flaw in flaws(*arguments)]
        return found, [flaw.kind for flaw in harmless(*arguments)]

    return judge


def test_an_install_that_moves_torch_looks_at_the_extensions_that_were_there(site, after, judged):
    install(site, "torch", "2.7.1", compiled.torch_files(NEW))
    install(site, "ext", "1", compiled.extension_files("ext", OLD))
    install(site, "numpy", "2.0", {"numpy/core.so": library()})
    (warning,) = after("torch")
    assert warning.startswith("warning: ext 1 is built for another torch: beside torch 2.7.1")
    assert after("ext") == [warning]
    assert after("numpy") == []
    assert judged() == judged(gpus=()) == ([("symbols", True)], [])


def test_what_a_rule_or_the_metadata_explains_is_not_said_again(site, judged):
    install(site, "torch", "2.7.1", compiled.torch_files(NEW))
    install(site, "torchao", "0.11.0", compiled.extension_files("torchao", OLD))
    install(site, "torchaudio", "2.3.1", compiled.extension_files("ta", OLD), ["torch==2.3.1"])
    assert judged() == ([("companion", True)], ["symbols"])


def test_an_install_without_cuda_does_not_ask_the_driver(site):
    context = Context.create(read_host_settings().settings, detect=lambda: pytest.fail("asked"))
    install(site, "numpy", "2.0", {"numpy/core.so": library()})
    assert warnings(context, ["numpy"], [str(site)]) == []
    install(site, "torch", "2.7.1", compiled.torch_files(NEW))
    install(site, "scipy", "1", {"scipy/_C.so": library()})
    assert warnings(context, ["scipy"], [str(site)]) == []


def test_a_missing_library_is_led_to_its_cure(site, after, judged, run):
    install(site, "app", "1", {"app/_C.so": compiled.opens(CUBLAS)})
    assert judged() == ([("library", False)], [])
    assert judged(gpus=()) == ([], ["library"])
    assert "To mend it: pip install 'nvidia-cublas-cu11==11.*'" in after("app")[0]

    install_cublas(site)
    line = after("app")[0].rpartition("run: ")[2]
    path = run("sh", "-c", f"{line}; printenv LD_LIBRARY_PATH").stdout.strip()
    assert not really(site, "assert CDLL('app/_C.so').run()", LD_LIBRARY_PATH=path)


def test_a_package_gets_the_release_of_a_library_that_it_asks_for(site, after):
    torch_with_cublas(site, "nvidia-cublas-cu11==11.11")
    assert "To mend it: pip install nvidia-cublas-cu11==11.11" in after("torch")[0]


def test_no_library_is_advised_in_place_of_one_that_another_needs(site, after):
    files = {"nvidia/libcudnn.so.9": library(), compiled.RUNTIME_PATH: library()}
    install(site, "nvidia-cudnn-cu12", "9.1", files)
    install(site, "app", "1", {"app/_C.so": compiled.opens("libcudnn_ops_infer.so.8")})
    (warning,) = after("app")
    assert "a release of app that is built for nvidia-cudnn-cu12 9.1" in warning
    assert "pip install" not in warning


def test_the_variable_is_named(site, after, tmp_path, monkeypatch):
    torch_with_jitlink(site)
    assert after("torch") == []
    (tmp_path / JITLINK).write_bytes(jitlink(2)[1])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert after("torch")[0].endswith(f"Take {tmp_path} out of LD_LIBRARY_PATH.")


def test_a_new_numpy_is_held_against_what_was_there(site, after):
    # Its rule says so of torch, and so the resolve has told it.
    install(site, "torch", "2.2.2", {"torch/lib/python.so": compiled.numpy_module(ONE)})
    install(site, "onnxruntime-gpu", "1.17", {MODULE: compiled.numpy_module(ONE)})
    install(site, "numpy", "2.0", {"numpy/core.so": library()})
    (warning,) = after("numpy")
    assert "onnxruntime-gpu 1.17 was built for NumPy 1" in warning
    assert shlex.split(warning.rpartition(": ")[2]) == ["pip", "install", "numpy<2"]


def test_the_gpu_build_belongs_on_top_of_a_twin_that_is_required(site, after, judged):
    install_build(site, "onnxruntime-gpu")
    install_build(site, "onnxruntime")
    (warning,) = after("onnxruntime")
    assert "onnxruntime-gpu 1.20 has been overwritten by onnxruntime 1.20" in warning
    assert warning.endswith("pip install --force-reinstall --no-deps onnxruntime-gpu==1.20")
    assert judged() == ([("overwritten", True)], [])

    install_build(site, "onnxruntime-gpu")
    assert after("onnxruntime-gpu") == []
    assert judged() == ([("overwritten", False)], [])
    install(site, "fastembed", "1", {}, ["onnxruntime"])
    assert judged() == ([], [])


def test_files_that_went_with_a_twin_are_a_flaw(site, judged):
    install_build(site, "onnxruntime-gpu")
    (site / MODULE).unlink()
    assert judged() == ([("overwritten", True)], [])


def test_condas_torch_is_held_against_pips_extensions(context, tmp_path):
    site = tmp_path / "lib/python3.12/site-packages"
    install(site, "ext", "1", compiled.extension_files("ext", OLD))
    (tmp_path / "lib/libc10.so").write_bytes(library("libc10.so", NEW))
    record = {"name": "libtorch", "version": "2.7.1", "build": "0", "files": ["lib/libc10.so"]}
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/libtorch-2.7.1-0.json").write_text(json.dumps(record))
    (warning,) = warnings_after_conda(context, ["libtorch"], str(tmp_path))
    assert "ext 1 is built for another torch: beside libtorch 2.7.1" in warning
    assert warnings(context, ["ext"], [str(site)]) == [warning]


def test_what_could_not_be_checked_is_said(site, context):
    install(site, "ext", "1", compiled.extension_files("ext", OLD))
    on_disk = installed_set(installed_packages([str(site)]), context)
    assert unchecked(on_disk, context.rules) == [
        "Whether ext 1 loads was not checked: torch is not installed."
    ]
    install(site, "torch", "2.7.1", {})
    resolved = ReleaseSet(Member(one.package) for one in installed_packages([str(site)]))
    assert "read from installed files" in unchecked(resolved, context.rules)[0]


def test_a_system_library_is_named_with_its_command(site, after, monkeypatch):
    install(site, "torch", "2.7.1", compiled.torch_files(NEW))
    files = {}
    for major in (998, 999):
        ffmpeg = compiled.named(f"libavutil.so.{major}")
        files[f"torchcodec/core{major}.so"] = compiled.extension(NEW, ffmpeg)
    install(site, "torchcodec", "0.5", files)
    (warning,) = after("torchcodec")
    assert "needs FFmpeg" in warning
    assert "Install FFmpeg" in warning
    (site / ffmpeg[0]).write_bytes(ffmpeg[1])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(site))
    assert after("torchcodec") == []


def test_a_library_that_python_code_looks_for_must_be_the_systems(site, after, monkeypatch):
    install(
        site, "gpu4pyscf-cuda12x", "1.9", {"gpu4pyscf/libmain.so": binary("maxwell_to_blackwell")}
    )
    solver = compiled.named("libcusolver.so.11")[1]
    install(site, "nvidia-cusolver-cu12", "11.7", {"nvidia/cusolver/lib/libcusolver.so.11": solver})
    (warning,) = after("gpu4pyscf-cuda12x")
    assert "needs NVIDIA's CUDA Toolkit" in warning
    (site / "libcusolver.so").write_bytes(solver)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(site))
    assert after("gpu4pyscf-cuda12x") == []
