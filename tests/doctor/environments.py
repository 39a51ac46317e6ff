"""Small real environments, a site catalog of small wheels, and the command run in this process."""

import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import pytest
from uv import find_uv_bin

from gpu_arch.cli import main
from tests.support.hosts import Venv
from tests.support.packages import LINUX, binary, cudnn_wheel, torch_wheel, wheel

UV = find_uv_bin()
#: These lie between real releases, so the shipped catalog has nothing nearer to offer.
OLD, NEW, CPU = "2.7.9", "2.7.10", "2.7.9+cpu"
OLD_CUDNN, NEW_CUDNN = "9.5.9", "9.5.10"


@dataclass
class Said:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        return {finding["id"]: finding for finding in self.json["findings"]}

    @property
    def problems(self):
        statuses = {name: finding["status"] for name, finding in self.findings.items()}
        return {n: s for n, s in statuses.items() if s in ("fail", "warn", "unknown")}

    @property
    def verdicts(self):
        return [(r["name"], r["version"] or "", r["verdict"]) for r in self.json["results"]]


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        return Said(code, *capsys.readouterr())

    return run


def library_wheel(folder, name, version, kernels, requires=(), path=None):
    path = path or f"{name.replace('-', '_')}/_C.so"
    return wheel(folder, name, version, {path: binary(kernels)}, requires, tag=LINUX)


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """A CUDA 12 torch for Maxwell to Hopper, and a CUDA 13 one for Turing to Blackwell."""
    folder = tmp_path_factory.mktemp("wheels")
    pins = [f"nvidia-cudnn-cu12=={OLD_CUDNN}", "nvidia-cusparselt-cu12==1"]
    torch_wheel(folder, OLD, "maxwell_to_hopper", "12.6", pins)
    pins = [f"nvidia-cudnn-cu13=={NEW_CUDNN}", "nvidia-cusparselt-cu13==1", "nvidia-cublas==13"]
    torch_wheel(folder, NEW, "turing_to_blackwell", "13.0", pins)
    cudnn_wheel(folder, OLD_CUDNN, "maxwell_to_blackwell")
    cudnn_wheel(folder, "9.5.11", "with_strays")
    cudnn_wheel(folder, NEW_CUDNN, "turing_to_blackwell", cuda=13)
    for major in (12, 13):
        path = "nvidia/cusparselt/lib/libcusparseLt.so.0"
        library_wheel(folder, f"nvidia-cusparselt-cu{major}", "1", "turing_to_blackwell", path=path)
    library_wheel(folder, "nvidia-cublas", "13", "turing_to_blackwell")
    library_wheel(folder, "torchvision", "1", "maxwell_to_hopper", [f"torch=={OLD}"])
    library_wheel(folder, "torchvision", "2", "turing_to_blackwell", [f"torch=={NEW}"])
    wheel(folder, "accelerate", "1", {"accelerate.py": ""}, ["torch>=2"])
    wheel(folder, "plain", "1", {"plain.py": ""})
    return folder


@pytest.fixture(scope="session")
def site_catalog(wheels, tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "site.json"
    names = ("torch", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    assert main(["catalog", "build", *names, "--folder", str(wheels), "-o", str(path)]) == 0
    return path


@pytest.fixture
def catalog(site_catalog, monkeypatch):
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(site_catalog))
    return site_catalog


class Environment(Venv):
    """An active virtual environment without gpu-arch."""

    def __init__(self, folder, wheels, cli, pip=None):
        super().__init__(folder, pip=pip, with_project=False)
        self.folder, self._wheels, self._cli = folder, wheels, cli

    def install(self, *arguments):
        """With uv, which is much the quicker."""
        command = [UV, "pip", "install", "-q", "--no-cache", "--python", self.python]
        links = ["--no-index", "--find-links", self._wheels]
        subprocess.run([*command, *links, *arguments], check=True)
        return self

    def pip_install(self, *arguments):
        subprocess.run([self.python, "-m", "pip", "install", "-q", *arguments], check=True)
        return self

    def doctor(self, gpu="8.6", *more, driver="13.0"):
        machine = ("--gpu", gpu, "--driver", driver) if gpu else ()
        output = () if "--format" in more else ("--json",)
        return self._cli("doctor", "--python", self.python, *machine, *output, *more)

    def follow(self, finding):
        """Run the command that a finding gives."""
        program, *words = shlex.split(finding["action"])
        said = self._cli(*words)
        assert (program, said.code) == ("gpu-arch", 0), said

    def plan(self, gpu):
        """What `--fix` would do, if the user agreed."""
        with mock.patch("sys.stdin", io.StringIO()):
            said = self.doctor(gpu, "--format", "text", "--fix")
        assert "--fix would" in said.out, said
        return said.out.partition("--fix would")[2]


@pytest.fixture
def make_environment(tmp_path, wheels, catalog, cli, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels))
    monkeypatch.setenv("UV_FIND_LINKS", str(wheels))
    # Whatever nvcc this machine has stays out of the reports.
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "no toolkit"))
    (tmp_path / "uv.toml").write_text("no-index = true\nno-cache = true\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))

    def make(name="my env", pip=None):
        made = Environment(tmp_path / name, wheels, cli, pip)
        folders = (made.python.parent, os.path.dirname(sys.executable), os.path.dirname(UV))
        monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
        return made

    return make


@pytest.fixture
def env(make_environment):
    return make_environment()


def paste(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done
