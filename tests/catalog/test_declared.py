"""The rows for PyTorch's own indexes."""

import pytest

from gpu_arch.base.settings import load_settings
from gpu_arch.context import Context
from gpu_arch.evidence import contents_of
from gpu_arch.model import Machine
from gpu_arch.packages.artifact import Artifact


@pytest.mark.parametrize(
    ("version", "platform", "gpu", "outcome"),
    [
        ("2.8.0+cu128", "win_amd64", "6.1", "runs"),
        ("2.8.0+cu128", "linux_x86_64", "6.1", "fails"),
        ("2.8.0+cu129", "win_amd64", "6.1", "fails"),
        ("2.9.0+cu129", "win_amd64", "12.0", "runs"),
        ("2.7.1+cu128", "linux_aarch64", "8.0", "fails"),
        ("2.10.0+cu130", "linux_aarch64", "11.0", "runs"),
        ("2.8.0+cu126", "win_amd64", "5.2", "fails"),
        ("2.8.0+cu126", "linux_x86_64", "5.2", "runs"),
        ("2.7.0+cu128", "win_amd64", "5.2", "runs"),
        ("2.6.0+cu126", "win_amd64", "12.0", "fails"),
        ("2.6.0+cu118", "win_amd64", "12.0", "jit"),
    ],
)
def test_windows_builds_have_targets_of_their_own(version, platform, gpu, outcome):
    wheel = Artifact.named(f"torch-{version}-cp311-cp311-{platform}.whl")
    verdict = contents_of(wheel, Context.create(load_settings())).verdict(Machine.of(gpu))
    assert (verdict.outcome, verdict.evidence) == (outcome, "declared")
