import pytest

from gpu_arch.catalog.store import Catalog
from gpu_arch.evidence import contents_of_row
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Machine

CATALOG = Catalog(with_user_copy=False)


@pytest.mark.parametrize(
    ("ecosystem", "name", "version", "gpu", "fails"),
    [
        ("pypi", "nvidia-cudnn-cu12", "8.9.7.29", "12.0", True),
        ("conda", "cudnn", "8.9.7.29", "12.0", True),
        ("pypi", "nvidia-cudnn-cu11", "9.1.0.70", "12.0", True),
        ("pypi", "nvidia-cudnn-cu12", "9.1.0.70", "12.0", False),
        ("pypi", "nvidia-cudnn-cu12", "8.9.7.29", "9.0", False),
    ],
)
def test_only_cudnn_9_for_cuda_12_reaches_a_newer_gpu(ecosystem, name, version, gpu, fails):
    machine = Machine.of(gpu, driver="13.0")
    row = next(row for row in CATALOG.builds(ecosystem, name) if row.version == version)
    assessment = Assessment.of(row.artifact(), contents_of_row(row, CATALOG.rules), machine)
    releases = ReleaseSet([Member(row.artifact().package, assessment)])
    found = flaws(releases, machine, CATALOG.rules)
    assert [(flaw.kind, flaw.fails) for flaw in found] == [("unusable-ptx", True)] * fails
