"""One request, put to every entry point. Real pip and uv run whatever is advised."""

import json
import re
import shlex
import sysconfig
from pathlib import Path

import pytest

from tests.doctor.environments import cli  # noqa: F401
from tests.support.hosts import Venv

CHIEF = ("torch", "torchvision", "torchaudio", "torchcodec", "xformers", "numpy")
_COMMAND = re.compile(
    r"(?:: |^ +)((?:gpu-arch )?(?:uv )?pip (?:--python \S+ )?install .*|gpu-arch fix .*)"
)
#: Advice that takes more than its command. test_own_command.py follows it.
_WITH_MORE = "(?i)with a (CUDA .*|newer )driver|CPU only|have not tested"


def chief(pins):
    return " ".join(sorted(pin for pin in pins if pin.partition("==")[0] in CHIEF))


def assert_is_short(said):
    """Each of our messages has at most three lines, and no list of targets."""
    for message in re.findall(r"(?m)^gpu-arch: .*(?:\n  .*)*", said):
        assert (message.count("\n") < 3, "sm_" in message) == (True, False), message


def commands_in(text):
    """Those for the user's own index and machine."""
    lines = [
        line for line in text.splitlines() if "/whl/" not in line and "--torch-index" not in line
    ]
    for_this_machine = [line for line in lines if not re.search(_WITH_MORE, line)]
    return [found[1] for found in map(_COMMAND.search, for_this_machine) if found]


class Commands:
    """Runs in a scratch folder, for one machine."""

    def __init__(self, run, cli, uv, folder):  # noqa: F811
        self._run, self._cli, self.uv = run, cli, uv
        # gpu-arch runs from this venv, with all its dependencies, and installs into the other.
        self.tool = Venv(folder / "tool", pip=None, with_project=False)
        ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
        (self.tool.site_packages / "installed.pth").write_text(ours)
        self.venv = Venv(folder / "venv", with_project=False)
        self.machine = ()
        self._taken = {}

    def ours(self, *arguments):
        return self._cli(*arguments, *self.machine)

    def pip(self, *arguments):
        """A dry run through the filter: the pins or None, and the messages."""
        ours = ("gpu_arch", "pip", "--python", self.venv.python, "install")
        return self._pip(self.tool.python, *ours, *arguments, *self.machine)

    def filtered_uv(self, *arguments):
        return self._run(self.tool.python, "-m", "gpu_arch", "uv", *arguments, *self.machine)

    def uv_pip(self, *arguments):
        done = self.filtered_uv("pip", "install", *self._dry_run, *arguments)
        return _pins_of_uv(done), done.stderr

    def by_every_installer(self, request, constraints=(), for_real=False):
        """What each takes, and its messages. The projects are left in `added` and `synced`."""
        results = {}
        for name, listed, words in (
            ("added", [], ["add", *request]),
            ("synced", request, ["sync"]),
        ):
            Path(name).mkdir(exist_ok=True)
            write_project(listed, constraints, Path(name))
            done = self.filtered_uv("--directory", name, *words)
            results[f"uv {words[0]}"] = _pins_of_uv(done), done.stderr
        if not for_real:
            return results | {"pip": self.pip(*request), "uv pip": self.uv_pip(*request)}

        done = self.filtered_uv("pip", "install", "-p", self.venv.python, "--target=to", *request)
        results["uv pip"] = _pins_of_uv(done), done.stderr
        ours = ("gpu_arch", "pip", "--python", self.venv.python, "install")
        results["pip"] = self._pip(self.tool.python, *ours, *request, *self.machine, dry_run=False)
        return results

    def plain_uv_pip(self, *arguments):
        return _pins_of_uv(self.uv("pip", "install", *self._dry_run, *arguments))

    def run_advice(self, command):
        """What the installer that a command names takes for it, unfiltered."""
        words = shlex.split(re.sub(r"^gpu-arch | --python \S+| --dry-run| --gpu.*", "", command))
        if words[0] == "uv":
            return self.plain_uv_pip(*words[3:])
        files = [Path(word).read_text() for word in words if word.endswith(".txt")]
        key = (*words, *files)
        if key not in self._taken:
            self._taken[key] = self._pip(self.venv.python, *words)[0]
        return self._taken[key]

    @property
    def _dry_run(self):
        return "--dry-run", "--python", self.venv.python

    def _pip(self, python, *words, dry_run=True):
        options = ["--dry-run"] if dry_run else []
        done = self._run(python, "-m", *words, *options, "-q", "--report", "-")
        if done.returncode:
            return None, done.stderr
        chosen = (item["metadata"] for item in json.loads(done.stdout)["install"])
        return {f"{package['name']}=={package['version']}" for package in chosen}, done.stderr


def _pins_of_uv(done):
    if done.returncode:
        return None
    return set(re.findall(r"^ \+ (\S+==\S+)", done.stderr, re.MULTILINE))


@pytest.fixture
def commands(run, cli, uv, tmp_path):  # noqa: F811
    return Commands(run, cli, uv, tmp_path)


def write_project(request, constraints=(), folder=Path()):
    (folder / "requirements.txt").write_text("\n".join(request))
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
        f"dependencies = {json.dumps(request)}\n"
        f"[tool.uv]\nconstraint-dependencies = {json.dumps(list(constraints))}\n"
    )
