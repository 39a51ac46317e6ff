"""Which tables of a pixi manifest hold here, and what each environment is solved with."""

import pytest

from gpu_arch.errors import InputError
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.listing import Listing

WORKSPACE = '[workspace]\nchannels = ["conda-forge"]\nplatforms = [%s]\n'
LINUX = WORKSPACE % '"linux-64"'
NAMED = WORKSPACE % (
    '"linux-64", { name = "cuda-linux", platform = "linux-64", cuda = "12.9" },'
    '{ name = "cuda-win", platform = "win-64", cuda = { driver = "13", arch = "8.6" } }'
)
TORCH = '\ntorch = "==2.4.1"\n'


@pytest.fixture
def read(tmp_path):
    def run(text, platform="linux_x86_64", groups=None):
        (tmp_path / "pixi.toml").write_text(text)
        blank = Listing(Interpreter(platform=platform), groups=groups)
        return read_listings([str(tmp_path / "pixi.toml")], blank)[0]

    return run


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (LINUX + "[environments.gpu.pypi-dependencies]", ["gpu"]),
        (
            NAMED + '[feature.gpu]\nplatforms = ["cuda-linux"]\n[feature.gpu.pypi-dependencies]',
            ["gpu"],
        ),
        (NAMED + '[feature.gpu]\nplatforms = ["cuda-win"]\n[feature.gpu.pypi-dependencies]', []),
        (NAMED + '[target."cuda-*".pypi-dependencies]', [""]),
        (NAMED + '[target."*-win".pypi-dependencies]', []),
        (NAMED + "[target.linux-64.pypi-dependencies]", [""]),
    ],
)
def test_the_tables_that_hold_on_this_platform_are_read(read, text, found):
    assert [entry.group for entry in read(text + TORCH).entries] == found


def test_a_platform_states_its_cuda(read):
    assert read(NAMED).conda_environments[0].cuda == "12.9"
    assert read(NAMED, "win_amd64").conda_environments[0].cuda == "13"
    assert read(LINUX).conda_environments[0].cuda == ""


def test_a_dependency_of_the_workspace_is_as_if_written_in_place(read):
    spec = 'pytorch = { version = "2.1.0", build = "cuda118*", flags = ["cuda"] }\n'
    inherited = "[dependencies]\npytorch = { workspace = true }\n"
    (entry,) = read(f"{LINUX}[workspace.dependencies]\n{spec}{inherited}").entries
    assert entry.what == read(f"{LINUX}[dependencies]\n{spec}").entries[0].what
    assert str(entry.what) == "pytorch=2.1.0=cuda118*[flags=[cuda]]"
    with pytest.raises(InputError, match=r"\[workspace.dependencies\] does not list it"):
        read(LINUX + inherited)


def test_an_environment_joins_what_its_features_say(read):
    text = f"""{LINUX}
        [constraints]
        cudnn = "<9.11"
        [feature.gpu]
        channels = ["nvidia", {{ channel = "late", priority = -1 }}]
        system-requirements = {{ cuda = "12", libc = {{ family = "glibc", version = "2.34" }} }}
        [feature.mac]
        platforms = ["osx-arm64"]
        [feature.test]
        [environments]
        train = ["test", "gpu"]
        apple = ["mac", "test"]
        lint = {{ features = ["test"], no-default-feature = true }}
    """
    default, train, lint = read(text).conda_environments
    assert (default.groups, default.cuda, default.is_for_cpu) == (("",), "", True)
    assert (train.groups, train.cuda, train.glibc) == (("", "test", "gpu"), "12", "2.34")
    assert train.channels == ("nvidia", "conda-forge", "late")
    assert (list(map(str, train.constraints)), lint.constraints) == (["cudnn<9.11"], ())
    assert read(text, groups=frozenset(["train"])).conda_environments == [train]
