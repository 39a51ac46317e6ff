"""The plan against real pip: its commands are run, and where all fits it takes what pip takes."""

import json
import shlex

import pytest

from tests.support.hosts import Venv

TRIO = "torch torchvision torchaudio"
NO_RULE = ("unrelated", "detector", "old-app", "jax")


@pytest.fixture(scope="module")
def pip_takes(run, tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("venv"), with_project=False)

    def takes(*arguments):
        done = run(venv.python, "-m", "pip", *arguments, "--dry-run", "-q", "--report", "-")
        assert done.returncode == 0, done.stderr
        chosen = (item["metadata"] for item in json.loads(done.stdout)["install"])
        return {one["name"]: one["version"] for one in chosen if one["name"] not in NO_RULE}

    return takes


@pytest.fixture
def suggest(ecosystem, cli):
    def ask(request, gpu, driver="13.5", *more):
        machine = ("--gpu", gpu, "--driver", driver)
        return cli("suggest", *request.split(), *machine, "--json", *more)

    return ask


def versions(found):
    return {package["name"]: package["version"] for package in found["packages"]}


@pytest.mark.parametrize(
    "request_",
    [TRIO, "detector", "torch<2.9 torchvision", "xformers vllm<0.11", "jax[cuda12] old-app==1.0"],
)
def test_where_nothing_is_unfit_the_packages_are_pips(request_, suggest, pip_takes):
    assert versions(suggest(request_, "8.6").json) == pip_takes("install", *request_.split())


@pytest.mark.parametrize(
    ("request_", "gpu", "driver", "pins", "moved"),
    [
        (TRIO, "6.1", "12.9", "torch==2.7.1 torchvision==0.22.1 torchaudio==2.7.1", ""),
        ("detector", "GTX 1060", "12.9", "detector torch==2.7.1", ""),
        ("torch==2.7.1 torchaudio", "8.6", "13.5", "torch==2.7.1 torchaudio==2.7.1", ""),
        ("cupy-cuda13x unrelated", "6.1", "13.0", "cupy-cuda12x==14.3.0 unrelated", "cupy-cuda13x"),
        ("jax[cuda13]", "6.1", "13.0", "jax[cuda12] nvidia-cudnn-cu12==9.10.2.21", "jax"),
        (
            "torch==2.1.2 torchvision==0.16.2 unrelated==1",
            "RTX 5090",
            "13.0",
            "torch==2.8.0 torchvision==0.23.0 unrelated==1",
            "torch torchvision",
        ),
        ("old-app==1.0", "12.0", "13.0", "old-app==2.0", "old-app"),
    ],
)
def test_plain_pip_gets_the_set_from_the_command(
    request_, gpu, driver, pins, moved, suggest, pip_takes
):
    found = suggest(request_, gpu, driver).json
    _, *arguments = shlex.split(found["command"])
    assert (arguments[1:], found["moved"]) == (pins.split(), moved.split())
    assert pip_takes(*arguments) == versions(found)


def test_an_applications_extra_for_another_cuda_is_offered(suggest, pip_takes):
    command = shlex.split(suggest("sampler[cuda13]", "8.6", "12.4").json["command"])
    assert command[2:] == ["sampler[cuda12]"]
    assert "jax-cuda12-plugin" in pip_takes(*command[1:])


@pytest.mark.parametrize(
    ("installer", "start"),
    [("uv", "uv pip install "), ("poetry", "poetry add "), ("pdm", "pdm add ")],
)
def test_the_command_is_in_the_installers_words(installer, start, suggest):
    found = suggest("torch", "6.1", "12.9", "--installer", installer).json
    assert found["command"] == f"{start}torch==2.7.1"


def test_a_conda_name_gets_a_conda_command(cli):
    said = cli("suggest", "cudnn", "--gpu", "6.1", "--platform", "linux_x86_64", "--json")
    assert said.json["command"].startswith("conda install -c conda-forge cudnn=9.10.2.21")


def test_it_says_when_only_another_python_helps(cli):
    where = ("--platform", "linux_x86_64", "--python-version", "3.14", "--offline")
    said = cli("suggest", "xformers", "--gpu", "6.1", *where)
    assert said.code == 1
    assert "Only with another Python, such as 3.12" in said.out


def test_offline_it_says_what_it_could_not_follow(suggest, ecosystem):
    found = suggest("mystery torch", "6.1", "12.9", "--offline").json
    assert "mystery" in found["unfollowed"]
    assert not ecosystem.sent


def test_no_wheel_that_the_catalog_knows_is_fetched(suggest, ecosystem):
    assert versions(suggest(TRIO, "6.1", "12.9").json)["torch"] == "2.7.1"
    assert not ecosystem.sent


def test_check_says_that_a_cpu_build_leaves_the_gpu_unused(cli):
    where = ("--platform", "win_amd64", "--python-version", "3.12", "--offline")
    said = cli("check", "torch==2.7.1", "--gpu", "RTX 3090", *where)
    assert "is a CPU build" in said.out
    assert "pip install torch==2.7.1+cu128 --index-url" in said.out


def test_on_request_the_set_comes_from_the_projects_publisher_index(suggest, mirror):
    found = suggest("torch torchvision", "6.1", "12.9", "--torch-index", mirror.pattern).json
    assert found["index_url"] == f"{mirror.url}/whl/cu126"
    assert versions(found) == {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126"}


def test_a_command_for_an_unread_index_pins_only_companions_that_it_has(
    ecosystem, cli, mirror, pip_takes
):
    """torchvision 0.29.2 allows torch 2.14.1, but came out after the last build for cu126."""
    said = cli("suggest", *TRIO.split(), "--gpu", "6.1", "--driver", "12.9")
    line = next(line for line in said.out.splitlines() if "/whl/cu126" in line)
    pins = shlex.split(line.partition("pip install")[2].partition("--index-url")[0])

    taken = pip_takes("install", *pins, "--index-url", f"{mirror.url}/whl/cu126")
    assert taken == {
        "torch": "2.14.1+cu126",
        "torchvision": "0.29.1+cu126",
        "torchaudio": "2.11.0+cu126",
    }


def test_an_index_that_is_still_built_for_gives_the_newest_companions(cli):
    said = cli("suggest", *TRIO.split(), "torch==2.15.0+cu134", "--gpu", "8.6", "--offline")
    assert "torchvision==0.29.2 torchaudio==2.11.1" in said.out


def test_a_fault_in_the_filter_gives_no_set(suggest, monkeypatch):
    def broken(*_):
        raise RuntimeError("injected")

    monkeypatch.setattr("gpu_arch.judge.filter.BuildFilter.assess", broken)
    said = suggest("torch", "6.1")
    assert (said.code, said.out, "RuntimeError" in said.err) == (2, "", True)
