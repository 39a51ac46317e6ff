import os
import sys

from tests.doctor.environments import NEW, OLD, OLD_CUDNN, library_wheel, paste
from tests.support.conda import conda_with_plugin
from tests.support.packages import binary, conda_package, torch_wheel, wheel

REPAIRED = {
    f"torch=={OLD}",
    f"nvidia-cudnn-cu12=={OLD_CUDNN}",
    "nvidia-cusparselt-cu12==1",
    "torchvision==1",
}


def test_pips_repair_replaces_torch_and_its_companions_and_removes_leftovers(make_environment):
    env = make_environment(pip="pip").pip_install("torchvision")
    finding = env.doctor("6.1").findings["kernels.torch"]
    assert finding["runnable"]
    paste(finding["action"])
    assert env.installed() == REPAIRED
    assert "warn" not in paste(finding["verify"]).stdout


def test_going_back_restores_the_files_that_an_upgrade_wrote_over(env):
    said = env.install("torchvision==1").install("torchvision==2").doctor("6.1")
    assert said.findings["packages.overlap"]["cause"] == "kernels.torch"
    env.follow(said.findings["kernels.torch"])
    assert (env.installed(), env.doctor("6.1").problems) == (REPAIRED, {})


def test_a_library_that_another_package_needs_is_not_removed(env, tmp_path):
    env.install("torch", wheel(tmp_path, "jax-plugin", "1", requires=["nvidia-cublas"]))
    assert "nvidia-cublas" not in env.plan("6.1")


def test_a_package_from_a_file_is_never_fetched_from_an_index_by_its_name(env, tmp_path):
    env.install(library_wheel(tmp_path, "private", "1", "turing_to_blackwell", [f"torch=={NEW}"]))
    findings = env.doctor("6.1").findings
    assert "private" not in env.plan("6.1")
    assert "build it from source" in findings["kernels.private"]["action"]


def test_when_nothing_fits_there_is_no_command(env):
    env.install("torch")
    finding = env.doctor("2.0").findings["kernels.torch"]
    assert not finding["runnable"]
    assert finding["action"].startswith("No known build of torch")
    finding = env.doctor("12.0", driver="9.0").findings["kernels.torch"]
    assert finding["action"].startswith("Update the NVIDIA driver")


def test_a_conda_build_is_identified_and_repaired_with_conda(env, cli, tmp_path, monkeypatch):
    channel, site = tmp_path / "channel", "lib/python{}.{}/site-packages".format(*sys.version_info)
    for version, cuda, kernels in (
        ("98", "12.6", "maxwell_to_hopper"),
        ("99", "13.0", "with_strays"),
    ):
        build = f"cuda{cuda.replace('.', '')}_0"
        conda_package(
            channel, "libtorch", version, build, {"lib/libtorch_cuda.so": binary(kernels)}
        )
        files = {
            f"{site}/torch/__init__.py": "",
            f"{site}/torch/version.py": f"cuda = {cuda!r}\n",
            f"{site}/torch-{version}.dist-info/METADATA": f"Name: torch\nVersion: {version}\n",
            f"{site}/torch-{version}.dist-info/INSTALLER": "pip",
        }
        depends = [f"libtorch {version} {build}"]
        conda_package(channel, "pytorch", version, build, files, depends=depends)
    assert cli("catalog", "build", "--folder", channel, "-o", tmp_path / "conda.json").code == 0
    (tmp_path / "condarc").write_text(f"channels: [{channel.as_uri()}]\nregister_envs: false\n")
    conda = conda_with_plugin() / "condabin"
    for name, value in {
        "GPU_ARCH_CATALOG": tmp_path / "conda.json",
        "CONDARC": tmp_path / "condarc",
        "CONDA_PKGS_DIRS": tmp_path / "pkgs",
        "CONDA_ALWAYS_YES": "1",
        "PATH": os.pathsep.join([str(env.python.parent), str(conda), os.environ["PATH"]]),
        "GPU_ARCH_MODE": "off",
    }.items():
        monkeypatch.setenv(name, str(value))
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta" / "history").touch()
    paste(f"conda install -p '{env.folder}' pytorch")

    said = env.doctor("6.1")
    assert said.problems == {"kernels.conda.libtorch": "fail"}
    assert said.findings["torch.build"]["summary"] == "pytorch 99 is a CUDA 13.0 build from conda"
    env.follow(said.findings["kernels.conda.libtorch"])
    assert env.doctor("6.1").problems == {}

    summary = env.install(f"torch=={NEW}").doctor().findings["torch.build"]["summary"]
    assert "says CUDA 13.0 but conda's record pytorch 98 cuda126_0 says CUDA 12.6" in summary


def test_a_package_that_is_named_like_an_option_reaches_no_command(env, tmp_path):
    env.install(torch_wheel(tmp_path, "2.10.0", "volta_to_blackwell"))
    record = env.site_packages / "x-1.dist-info"
    record.mkdir()
    name = "--index-url=http://127.0.0.1/other"
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 1\nRequires-Dist: torch==2.10.0\n")
    plan = env.plan("6.1")
    assert ("torch 2.7." in plan, "127.0.0.1" in plan) == (True, False)
