import pytest

from gpu_arch.catalog.store import Catalog
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Machine
from gpu_arch.packages.metadata import Package


@pytest.mark.parametrize(
    ("others", "gpu", "driver", "expected"),
    [
        ("cupy-cuda12x", "8.6", "12.4", [("prefer", "<12.5")]),
        ("cupy-cuda12x", "8.6", "12.6", []),
        ("cupy-cuda12x torch", "8.6", "12.4", [("warn", "<12.5")]),
        ("openmm", "12.0", "13.0", [("warn", ">=12.8")]),
        ("cupy-cuda11x", "8.6", "12.4", []),
        ("torch", "8.6", "12.4", []),
    ],
)
def test_an_nvrtc_is_held_to_the_machine_beside_its_users(others, gpu, driver, expected):
    packages = [Package("pypi", name, "9") for name in others.split()]
    packages.append(Package("pypi", "nvidia-cuda-nvrtc-cu12", "12.6.77"))
    releases = ReleaseSet(map(Member, packages))
    found = flaws(releases, Machine.of(gpu, driver=driver), Catalog().rules)
    assert [(flaw.strength.value, flaw.moves[0].within) for flaw in found] == expected
