import json

import pytest

from tests.support.hosts import Venv
from tests.support.packages import cudnn_wheel, sdist, torch_wheel, wheel

CUDNN_12, CUDNN_13 = "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """A small copy of what the real index has."""
    to = tmp_path_factory.mktemp("wheels")
    torch_wheel(to, "2.4.1", "maxwell_to_hopper", requires=[f"{CUDNN_12}==9.1.0.70"])
    torch_wheel(to, "2.7.1", "maxwell_to_hopper", requires=[f"{CUDNN_12}==9.1.0.70"])
    torch_wheel(to, "2.10.0", "volta_to_blackwell", requires=[f"{CUDNN_12}==9.10.2.21"])
    torch_wheel(to, "2.16.0", "turing_to_blackwell", "13.0", [f"{CUDNN_13}==9.24.0.43"])
    cudnn_wheel(to, "9.1.0.70", "maxwell_to_hopper")
    cudnn_wheel(to, "9.10.2.21", "maxwell_to_blackwell")
    cudnn_wheel(to, "9.11.0.98", "with_strays")
    cudnn_wheel(to, "9.24.0.43", "turing_to_blackwell", cuda=13)
    for name, version in [
        ("torch", "0.1.2"),
        ("torch", "2.4.1"),
        (CUDNN_12, "0.0.1"),
        (CUDNN_12, "9.10.9"),
        (CUDNN_12, "9.11.0.98"),
    ]:
        sdist(to, name, version)
    for version, torch in (("0.22.1", "2.7.1"), ("0.25.0", "2.10.0"), ("0.31.0", "2.16.0")):
        wheel(to, "torchvision", version, requires=[f"torch=={torch}"])
    wheel(to, "detector", "1", requires=["torchvision"])
    wheel(to, "detector", "2", requires=["torchvision>=0.31"])
    wheel(to, "jax", "0.9", requires=[f"{CUDNN_12}>=9.8; extra == 'cuda12'"], extras=["cuda12"])
    wheel(to, "unrelated", "1")
    return to


@pytest.fixture(scope="session")
def site_catalog(wheels, gpu_arch, tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "site.json"
    gpu_arch("catalog", "build", "--folder", wheels, "-o", path).check_returncode()
    return path


@pytest.fixture
def index(wheels, site_catalog, use_index, monkeypatch):
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(site_catalog))
    return use_index(wheels)


class Environment(Venv):
    def __init__(self, folder, run, **options):
        super().__init__(folder, **options)
        self._run = run

    def pip(self, *arguments, **options):
        return self._run(self.python, "-m", "pip", *arguments, **options)

    def gpu_arch(self, *arguments, **options):
        return self._run(self.python, "-m", "gpu_arch", *arguments, **options)

    def install(self, *arguments, **options):
        return self.gpu_arch("pip", "install", *arguments, **options)

    def would_install(self, *arguments, **options):
        done = self.install("--dry-run", "-q", "--report", "-", *arguments, **options)
        if done.returncode:
            return None
        found = (item["metadata"] for item in json.loads(done.stdout)["install"])
        return {f"{metadata['name']}=={metadata['version']}" for metadata in found}


@pytest.fixture
def new_environment(tmp_path_factory, run):
    return lambda **options: Environment(tmp_path_factory.mktemp("venv"), run, **options)


@pytest.fixture
def venv(new_environment):
    return new_environment()


@pytest.fixture(params=["pip==23.2", "pip"])
def any_venv(request, new_environment):
    """With an older pip and the newest. The oldest, in test_old_hosts.py, have no `--dry-run`."""
    return new_environment(pip=request.param)
