"""Preferences reach the user: pip and uv take the set that loads, and `suggest` writes it."""

import json
import re
import shlex

import pytest

from tests.support.hosts import Venv
from tests.support.packages import LINUX, torch_wheel, wheel

CODE = {"module.py": "def work():\n    return 1\n"}
AMPERE = ("--gpu", "8.6", "--driver", "13.5")
VOLTA = ("--gpu", "7.0", "--driver", "12.9")
PASCAL = ("--gpu", "6.1", "--driver", "12.9")


@pytest.fixture(scope="module")
def more_wheels(tmp_path_factory):
    to = tmp_path_factory.mktemp("more")
    for name, version in [("numpy", "1.26"), ("numpy", "2.4"), ("xformers", "0.0.36")]:
        wheel(to, name, version, CODE)
    for version in ("0.17", "0.18"):
        wheel(to, "torchao", version, CODE)
    for version, least in [("1", "2.0"), ("2", "2.8"), ("3", "2.8"), ("4", "2.9"), ("5rc1", "2")]:
        wheel(to, "models", version, CODE, [f"torch>={least}; extra == 'torch'"], ["torch"])
    return to


@pytest.fixture(autouse=True)
def _index(ecosystem, more_wheels, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(more_wheels))
    monkeypatch.setenv("UV_FIND_LINKS", str(more_wheels))


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("venv"))


CHOICES = [
    (
        "torch==2.1.2 numpy",
        AMPERE,
        "torch==2.1.2 numpy<2",
        "numpy==1.26",
    ),
    (
        "torch torchao models",
        PASCAL,
        "torch==2.7.1 torchao<0.18 models==1",
        "models==1 torch==2.7.1 torchao==0.17",
    ),
    (
        "xformers onnxruntime-gpu",
        AMPERE,
        "xformers==0.0.35 onnxruntime-gpu==1.26.0 torch==2.10.0",
        "onnxruntime-gpu==1.26.0 torch==2.10.0 xformers==0.0.35",
    ),
    # The releases between that with no kernels and that which fits are misfits.
    ("xformers", VOLTA, "xformers==0.0.30 torch==2.7.0", "torch==2.7.0 xformers==0.0.30"),
]


@pytest.mark.parametrize(("request_", "machine", "written", "taken"), CHOICES)
def test_every_command_comes_to_the_set_that_loads(
    request_, machine, written, taken, cli, uv, run, gpu_arch, venv
):
    suggested = cli("suggest", *request_.split(), *machine, "--json").json
    assert (shlex.split(suggested["command"])[2:], suggested["flaws"]) == (written.split(), [])

    install = ("install", "--dry-run", *request_.split(), *machine)
    by_pip = run(venv.python, "-m", "gpu_arch", "pip", *install, "-q", "--report", "-")
    chosen = (item["metadata"] for item in json.loads(by_pip.stdout)["install"])
    assert {"{name}=={version}".format(**one) for one in chosen} >= set(taken.split())

    by_uv = gpu_arch("uv", "pip", *install, "--python", venv.python)
    assert set(re.findall(r"^ \+ (\S+)", by_uv.stderr, re.MULTILINE)) >= set(taken.split())
    assert "warning" not in (by_pip.stderr + by_uv.stderr).lower()


@pytest.mark.parametrize(
    ("asked", "is_told"), [("speech", False), ("torchcodec", False), ("torchcodec==0.14.0", True)]
)
def test_a_companion_that_nothing_serves_is_told_only_if_a_cuda_release_is_taken(
    asked, is_told, tmp_path, monkeypatch, uv, gpu_arch, venv
):
    wheel(tmp_path, "torchcodec", "0.14.0" if is_told else "0.7.0", CODE)
    wheel(tmp_path, "speech", "2", CODE, ["torchcodec", "torch==2.8.0"])
    wheel(tmp_path, "speech", "1", CODE, ["torch"])
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    for host in (["pip"], ["uv", "pip"]):
        done = gpu_arch(*host, "install", "--dry-run", asked, *PASCAL, "--python", venv.python)
        assert done.returncode == 0, done.stderr
        assert ("no known release of torchcodec" in done.stderr) == is_told


def test_falling_back_on_a_release_that_brings_no_torch_is_told(
    tmp_path, monkeypatch, cli, uv, gpu_arch, venv
):
    wheel(tmp_path, "tuner", "2", CODE, ["torch>=2.8"])
    wheel(tmp_path, "tuner", "1", CODE)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    told = "tuner 1 brings no torch, unlike tuner 2, and may fail without one"
    for host in (["pip"], ["uv", "pip"]):
        done = gpu_arch(*host, "install", "--dry-run", "tuner", *PASCAL, "--python", venv.python)
        assert (done.returncode, f"gpu-arch: warning: {told}" in done.said) == (0, True)
    assert cli("suggest", "tuner", *PASCAL, "--json").json["flaws"] == [told]


def test_only_a_certain_flaw_fails(cli):
    certain = cli("check", "torch==2.1.2", "numpy==2.4", *AMPERE)
    assert (certain.code, "Numpy is not available" in certain.out) == (1, True)
    possible = cli("check", "torch==2.7.1", "onnxruntime-gpu", *AMPERE)
    assert (possible.code, "onnxruntime-gpu==1.26.0" in possible.out) == (0, True)


def test_a_preference_stays_inside_the_users_pins(cli):
    found = cli("suggest", "torch", "models==4", *PASCAL, "--json").json
    assert found["command"] == "pip install torch==2.7.1 models==4"
    assert found["flaws"] == ["models 4 asks for torch>=2.9, and may not work with torch 2.7.1"]


def test_fix_writes_the_bounds(cli, tmp_path):
    file = tmp_path / "requirements.txt"
    file.write_text("torch==2.1.2\nnumpy>=1.20\n")
    assert cli("fix", file, "--write", *AMPERE).code == 0
    assert file.read_text().split()[:2] == ["torch==2.1.2", "numpy<2,>=1.20"]


def test_fix_names_what_is_compiled_against_the_torch_that_it_moves(cli, tmp_path, monkeypatch):
    torch_wheel(tmp_path, "2.7.2", "maxwell_to_hopper", requires=["its-own-jit==1"])
    wheel(tmp_path, "its-own-jit", "1", CODE, ["torch"], tag=LINUX)
    wheel(tmp_path, "loose-ops", "1", CODE, ["torch>=2"], tag=LINUX)
    wheel(tmp_path, "pure", "1", CODE, ["torch>=2"])
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    file = tmp_path / "requirements.txt"
    file.write_text("torch==2.16.0\nloose-ops\npure\n")
    said = cli("fix", file, *PASCAL)
    assert "+torch==2.7.2" in said.out
    assert "compiled against torch: loose-ops\n" in said.out + said.err


def test_no_companion_is_advised_from_an_index_that_lacks_it(cli):
    def command(torch):
        where = ("--offline", "--platform", "linux_x86_64", "--python-version", "3.12")
        return cli("suggest", torch, "torchaudio==2.11.0", *AMPERE, *where).out

    assert "torchaudio==2.11.0 --index-url" in command("torch==2.12.1+cu130")
    assert "torch==2.12.1+cu132 torchaudio==2.11.0" not in command("torch==2.12.1+cu132")
