import pytest

from gpu_arch.base.settings import load_settings
from gpu_arch.context import Context
from gpu_arch.evidence import contents_of
from gpu_arch.model import Machine
from gpu_arch.packages.artifact import Artifact
from tests.support.packages import cuda_wheel


@pytest.fixture
def context():
    return Context.create(load_settings())


@pytest.mark.parametrize("gpu", ["8.6", "6.1"])
def test_a_package_that_compiles_at_run_time_is_not_judged_by_what_it_bundles(
    gpu, context, tmp_path
):
    path = cuda_wheel(tmp_path, "triton", "3", "turing_to_blackwell")
    verdict = contents_of(Artifact.named(path.name, location=str(path)), context).verdict(
        Machine.of(gpu)
    )
    assert (verdict.outcome, verdict.reason) == ("unknown", "it compiles its kernels at run time")


def test_the_cuda_major_can_rule_out_a_package_that_compiles_at_run_time(context):
    wheel = Artifact.named("openmm_cuda_12-8.3-py3-none-any.whl")
    assert contents_of(wheel, context).verdict(Machine.of("3.7")).fails


@pytest.mark.parametrize(
    ("version", "build", "is_declared"),
    [
        ("1.7.1", "py3.8_cuda11.0.221_cudnn8.0.5_0", True),
        ("2.1.0", "py3.11_cuda12.1_cudnn8.9.2_0", True),
        ("2.1.0", "py3.11_cuda12.10_cudnn8.9.2_0", False),
    ],
)
def test_a_declared_row_settles_an_old_conda_file_by_words_of_its_build(
    context, version, build, is_declared
):
    artifact = Artifact.named(f"pytorch-{version}-{build}.tar.bz2", "0" * 64, subdir="linux-64")
    contents = contents_of(artifact, context)
    assert (contents.settled, contents.kernels.evidence == "declared") == (is_declared, is_declared)
