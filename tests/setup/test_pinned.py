"""`constraints --format conda`, saved as `conda-meta/pinned` and read by the real solvers."""

import pytest

from tests.doctor.environments import cli  # noqa: F401
from tests.support.conda import Conda
from tests.support.hosts import conda_prefix
from tests.support.packages import conda_package


@pytest.fixture(scope="module")
def channel(tmp_path_factory):
    """With versions that conda-forge has, of which the catalog has measured some CUDA builds."""
    folder = tmp_path_factory.mktemp("channel")
    conda_package(folder, "libfaiss", "1.9.0", "cpu_0")
    conda_package(folder, "faiss-cpu", "1.9.0", depends=["libfaiss 1.9.0 cpu*"])
    conda_package(folder, "torchvision", "0.28.0", "cpu_0")
    for version in ("9.8.0.87", "9.10.2.21", "9.11.0.98", "9.20.0.48", "99"):
        conda_package(folder, "cudnn", version)
    for version in ("12.9", "13.0"):
        conda_package(folder, "cuda-version", version)
    return folder


@pytest.fixture
def install(cli, channel, run, tmp_path):  # noqa: F811
    prefix = tmp_path / "env"
    (prefix / "conda-meta").mkdir(parents=True)
    (prefix / "conda-meta" / "history").touch()

    def dry_run(solver, gpu, *specs):
        pins = cli("constraints", "--format", "conda", "--gpu", gpu, "--platform", "linux-64").out
        (prefix / "conda-meta" / "pinned").write_text(pins)
        request = ["install", "-p", prefix, "--override-channels", "-c", channel.as_uri()]
        request += ["--dry-run", "--json", *specs]
        if solver == "micromamba":
            program = conda_prefix("micromamba", "micromamba") / "bin" / "micromamba"
            done = run(program, *request, env={"MAMBA_ROOT_PREFIX": tmp_path, "HOME": tmp_path})
        else:
            done = Conda(run, tmp_path / "conda")(*request)
        assert done.returncode == 0, done.stdout + done.stderr
        return {record["name"]: record["version"] for record in done.json["actions"]["LINK"]}

    return dry_run


@pytest.mark.parametrize("solver", ["micromamba", "conda"])
def test_cudnn_and_the_toolkit_fit_and_cpu_builds_are_not_barred(install, solver):
    assert install(solver, "V100", "cudnn", "cuda-version", "faiss-cpu", "torchvision") == {
        "cudnn": "9.10.2.21",
        "cuda-version": "12.9",
        "faiss-cpu": "1.9.0",
        "libfaiss": "1.9.0",
        "torchvision": "0.28.0",
    }


def test_a_release_is_not_barred_for_its_build_with_another_cuda(install):
    """Of 9.8, the catalog has conda's build for CUDA 11. The one for CUDA 12 serves Blackwell."""
    assert install("micromamba", "RTX 5090", "cudnn=9.8") == {"cudnn": "9.8.0.87"}
    assert install("micromamba", "RTX 5090", "cudnn") == {"cudnn": "99"}
