import pytest

from tests.conda_plugin.channels import CHANNELS, scanned, write_channel
from tests.conda_plugin.warm import Warm
from tests.conftest import Finished
from tests.support.conda import RELEASES, Conda, conda_with_plugin


@pytest.fixture(scope="session")
def channels(tmp_path_factory):
    """The folders of the channels in channels.yaml, by name."""
    folder = tmp_path_factory.mktemp("channels")
    return {name: write_channel(folder / name, packages) for name, packages in CHANNELS.items()}


@pytest.fixture(scope="session")
def catalog(channels, tmp_path_factory):
    """A site catalog with the builds of the channel `main`."""
    return scanned(channels["main"], tmp_path_factory.mktemp("catalog"))


@pytest.fixture(scope="session")
def hosts():
    """`hosts(release)` gives a conda's prefix, and a quick way to run it."""
    started = {}

    def host(release):
        if release not in started:
            prefix = conda_with_plugin(f"conda-{release}", RELEASES[release])
            started[release] = prefix, Warm(prefix, Finished)
        return started[release]

    yield host
    for _, warm in started.values():
        warm.close()


@pytest.fixture
def new_conda(hosts, channels, tmp_path):
    """`new_conda("24.11/classic", ["main"], **condarc)`"""

    def make(host="newest/libmamba", using=("main",), folder=tmp_path, **condarc):
        release, solver = host.split("/")
        prefix, warm = hosts(release)
        using = [channels.get(channel, channel) for channel in using]
        return Conda(warm, folder, using, prefix, solver=solver, **condarc)

    return make


@pytest.fixture(scope="session")
def machine(driver):
    """As `driver`, but spares conda the second Python that it starts to find `__cuda`."""
    return lambda gpus, version="13.0", **faults: {
        **driver(gpus, version, **faults),
        "CONDA_OVERRIDE_CUDA": version,
    }
