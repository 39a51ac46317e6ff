import pytest

from gpu_arch.catalog.store import Catalog
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.linking import loader
from gpu_arch.linking.facts import Linking
from gpu_arch.linking.inspection import inspect_environment


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    return folder


@pytest.fixture
def inspect(site, tmp_path, monkeypatch):
    """`inspect(**variables)` gives the facts of `site`, on a system with no CUDA of its own."""
    monkeypatch.setattr(loader, "LOADER_CACHE", str(tmp_path / "ld.so.cache"))
    monkeypatch.setattr(loader, "DEFAULT_TOOLKIT", "")

    def facts(**variables):
        packages = installed_packages([str(site)], [str(tmp_path)])
        return sum(inspect_environment(packages, Catalog().rules, variables).values(), Linking())

    return facts
