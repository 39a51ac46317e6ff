import pytest

from gpu_arch.catalog.store import Catalog
from gpu_arch.judge.kinds.companions import mismatches
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Machine
from gpu_arch.packages.metadata import Package


@pytest.mark.parametrize(
    ("companion", "requires", "torch", "agree"),
    [
        ("torchaudio 2.11.0", [], "2.7.1", False),
        ("torchaudio 2.11.0", [], "2.16.0", True),
        ("torchaudio 2.11.1", ["torch>=2.11"], "2.12.1", False),
        ("torchaudio 2.11.1", ["torch>=2.11"], "2.13.0", True),
        ("torchaudio 2.7.1", ["torch==2.7.1"], "2.7.1+cu126", True),
        ("torchaudio 2.7.1", ["torch (==2.7.1)"], "2.8.0", False),
        ("torchvision 0.15.0", ["torch==2.0.0+cu117"], "2.0.0+cu117", True),
        ("torchcodec 0.7.0", [], "2.8.0a0+git1234", True),
        ("torchcodec 0.7.0", [], "2.9.0", False),
        ("torchcodec 0.10.0.dev20260101", [], "2.10.0.dev20260101+cu128", True),
        ("torchcodec 9.0", [], "3.0", True),
        ("xformers 0.0.30", ["torch==2.7.0"], "2.8.0", True),
    ],
)
def test_a_companion_goes_by_its_metadata_and_its_rule(companion, requires, torch, agree):
    name, version = companion.split()
    packages = [
        Package("pypi", name, version, requires=tuple(requires)),
        Package("pypi", "torch", torch),
    ]
    flaws = list(mismatches(ReleaseSet(map(Member, packages)), Machine(()), Catalog().rules))
    assert (not flaws) is agree
