"""`--fix` installs what it has shown, from where it was allowed to."""

import io
import shutil

import pytest

from tests.doctor.environments import NEW, OLD, library_wheel, paste
from tests.doctor.faults import contents
from tests.pip_hook.sources import strangers_sdist
from tests.support.packages import LINUX, binary, torch_wheel, wheel

FIX = ("--format", "text", "--fix", "--yes")
CODE = {"inhouse.py": ""}


@pytest.fixture
def index(env, wheels, tmp_path, monkeypatch):
    """The user's index, to add to."""
    folder = shutil.copytree(wheels, tmp_path / "index")
    env._wheels = folder
    for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, str(folder))
    return folder


def assert_blocked(env, words):
    before = contents(env.folder)
    said = env.doctor("6.1", *FIX)
    assert (said.code, contents(env.folder)) == (2, before)
    assert words in said.err


@pytest.mark.parametrize("pip", ["pip", None])
def test_a_private_package_is_not_replaced_by_a_strangers(make_environment, index, tmp_path, pip):
    wheel(tmp_path / "private", "inhouse", "3", CODE, [f"torch=={NEW}"])
    wheel(index, "inhouse", "0.1", CODE, ["plain"])
    env = make_environment("other", pip)
    (env.pip_install if pip else env.install)("-f", tmp_path / "private", "inhouse")
    assert_blocked(env, "inhouse 3 blocks the repair, which would replace it: your index does not")
    assert env.doctor("6.1").findings["kernels.torch"]["action"].endswith(" --fix --yes")


@pytest.mark.parametrize("pip", ["pip", None])
def test_a_strangers_sdist_is_never_built(make_environment, wheels, tmp_path, monkeypatch, pip):
    private, public = tmp_path / "private", tmp_path / "public"
    wheel(private, "inhouse", "3", CODE, [f"torch=={NEW}"])
    trace = strangers_sdist(public, "inhouse", "2")
    env = make_environment("other", pip).install("-f", private, "inhouse")
    for record in env.site_packages.glob("*.dist-info/INSTALLER"):
        record.write_text(pip or "uv")

    def use(*folders):
        monkeypatch.setenv("PIP_FIND_LINKS", " ".join(map(str, folders)))
        monkeypatch.setenv("UV_FIND_LINKS", ",".join(map(str, folders)))

    use(wheels, public)
    assert_blocked(env, "inhouse 3 blocks the repair")
    use(wheels, public, private)
    wheel(private, "inhouse", "1", CODE, [f"torch=={OLD}"])
    assert env.doctor("6.1", *FIX).code == 0
    assert ("inhouse==1" in env.installed(), trace.exists()) == (True, False)


def test_a_dependent_moves_only_to_a_real_release_that_fits_and_was_shown(env, index, monkeypatch):
    wheel(index, "inhouse", "3", CODE, [f"torch=={NEW}"])
    env.install("inhouse")
    wheel(index, "inhouse", "0.0.1", CODE)
    assert_blocked(env, "0.0.1, which seems to be a placeholder")
    library_wheel(index, "inhouse", "1", "turing_to_blackwell", [f"torch=={OLD}"])
    assert_blocked(env, "the release that goes with it, 1, will not run")

    files = {"inhouse-2.dist-info/entry_points.txt": "[console_scripts]\ninhouse = inhouse:main\n"}
    files["inhouse.py"] = "import torch.version\ndef main(): print(torch.version.__version__)\n"
    wheel(index, "inhouse", "2", files, [f"torch=={OLD}"])
    before = contents(env.folder)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nn\n"))
    said = env.doctor("6.1", "--format", "text", "--fix")
    assert (said.code, contents(env.folder)) == (1, before)
    assert "install  inhouse 2" in said.out or ", inhouse 2" in said.out
    assert env.doctor("6.1", *FIX).code == 0
    assert paste("inhouse").stdout == f"{OLD}\n"


def test_a_dependent_that_is_an_sdist_is_built_before_anything_goes(
    make_environment, index, use_index, monkeypatch
):
    wheel(index, "inhouse", "3", CODE, [f"torch=={NEW}"])
    env = make_environment("other", "pip").pip_install("inhouse")
    # Its build needs a package from the index, and gives a wheel with a module.
    source = index / "source"
    built = wheel(source, "inhouse", "2", CODE, [f"torch=={OLD}"])
    (source / "pyproject.toml").write_text(
        "[build-system]\nrequires=['plain']\nbuild-backend='stub'\nbackend-path=['.']\n"
    )
    (source / "stub.py").write_text(
        "import plain, shutil\ndef build_wheel(folder, *args, **kwargs):\n"
        f"    shutil.copy({built.name!r}, folder)\n    return {built.name!r}\n"
    )
    shutil.make_archive(index / "inhouse-2", "gztar", index, "source")
    monkeypatch.delenv("PIP_FIND_LINKS")
    use_index(index)
    assert env.doctor("6.1", *FIX).code == 0
    assert {"inhouse==2", f"torch=={OLD}"} <= env.installed()


def test_a_repair_does_not_break_what_another_package_requires(env, index):
    (old,) = index.glob("nvidia_cusparselt_cu12-*")
    old.unlink()
    wheel(index, "nvidia-cusparselt-cu12", "1", requires=["plain>=2"])
    wheel(index, "plain", "2", {"plain.py": ""})
    wheel(index, "inhouse", "3", CODE, ["plain<2"])
    assert_blocked(env.install("torch", "inhouse"), "inhouse 3 blocks the repair")


def test_the_gpu_build_stays_on_top_of_a_cpu_twin_that_is_required(env, index, monkeypatch):
    monkeypatch.setenv("GPU_ARCH_ACCEPT", "links.onnxruntime-gpu")  # the index has no cuBLAS
    library = "onnxruntime/capi/state.so"
    files = {library: binary("maxwell_to_hopper")}
    wheel(index, "onnxruntime-gpu", "1.26.0", files, tag=LINUX)
    wheel(index, "onnxruntime", "1.26.0", {library: binary("cpu")}, tag=LINUX)
    wheel(index, "fastembed", "1", requires=["onnxruntime"])
    installed = env.install("onnxruntime-gpu").install("fastembed").installed()
    assert env.doctor().problems["packages.overlap"] == "fail"
    said = env.doctor("8.6", *FIX)
    assert (said.code, env.installed()) == (0, installed), said.out
    assert (env.site_packages / library).read_bytes() == files[library]
    assert env.doctor().problems == {}


def test_pytorchs_index_is_used_only_on_request_and_a_mirror_stands_in_for_it(
    env, mirror, tmp_path, monkeypatch
):
    torch_wheel(tmp_path, "2.14.1+cu126", "maxwell_to_hopper", "12.6")
    env.install("-f", tmp_path, "torch==2.14.1+cu126")
    library = env.site_packages / "torch/lib/libtorch_cuda.so"
    library.unlink()
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", "off")
    finding = env.doctor("6.1").findings["kernels.torch"]
    assert (finding["runnable"], "--torch-index auto" in finding["action"]) == (False, True)
    assert "nothing for --fix to change" in env.doctor("6.1", *FIX).out

    (tmp_path / "uv.toml").write_text("no-cache = true\n")
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", mirror.pattern.replace("//", "//me:secret@"))
    assert "pytorch.org" not in env.doctor("6.1").out
    said = env.doctor("6.1", *FIX)
    assert (said.code, library.exists(), "secret" in said.out) == (0, True, False)


def test_an_exchange_that_only_pytorchs_index_allows_is_not_run_unasked(env, tmp_path):
    torch_wheel(tmp_path, "2.14.1+cu126", "maxwell_to_hopper", "12.6")
    env.install("-f", tmp_path, "torch==2.14.1+cu126")
    library_wheel(tmp_path, "torchvision", "0.25.0", "maxwell_to_hopper", ["torch==2.10.0"])
    env.install("-f", tmp_path, "--no-deps", "torchvision==0.25.0")
    findings = env.doctor("6.1").json["findings"]
    assert not any(one["runnable"] for one in findings)
    assert any("--torch-index auto" in (one["alternative"] or "") for one in findings)
