"""uv's commands ask the one judge about the whole set."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.support.packages import sdist, wheel
from tests.uv.projects import PROJECT

CODE = {"module.py": "def work():\n    return 1\n"}
#: gpu-arch with one more kind: `addon` 2 is a flaw beside torch.
WITH_A_KIND = """
import sys
from gpu_arch.cli import main
from gpu_arch.judge import decision, flaw

def too_new(releases, machine, rules):
    one, torch = releases.get("addon"), releases.get("torch")
    if one and torch and one.version == "2":
        strength, moves = flaw.Strength(sys.argv[1]), (flaw.Move(one),)
        yield flaw.Flaw("too-new", one, "is too new", strength, beside=(torch,), moves=moves)

decision.KINDS.append(too_new)
sys.exit(main(["uv", *sys.argv[2:]]))
"""


def installed():
    return cuda_packages(Path(".venv"))


@pytest.fixture
def with_a_kind(ours, run, driver, monkeypatch, tmp_path):
    for version in ("1", "2"):
        wheel(tmp_path / "own", "addon", version, CODE)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "own"))

    def start(strength, line):
        words = [sys.executable, "-c", WITH_A_KIND, strength, *line.split()]
        return run(*words, env=driver("8.6", "13.5"))

    return start


def test_an_extra_that_another_package_asks_for_is_not_lost(ours):
    wheel("own", "model", "1", CODE, ["jax[cuda13]"])
    done = ours("pip install -f own model", "6.1", "13.0")
    assert (done.returncode, installed(), "has no extra 'cuda13'" in done.stderr) == (1, "", True)


@pytest.mark.parametrize("oldest", ["wheel", "sdist", "metapackage"])
def test_a_placeholder_is_no_way_round(ours, oldest):
    wheel("own", "model", "2", CODE, ["torch>=2.10"])
    if oldest == "sdist":
        sdist("own", "model", "0.1")
    else:
        wheel("own", "model", "0.1", requires=["unrelated"] if oldest == "metapackage" else [])
    done = ours("pip install -f own model")
    expected = (0, False) if oldest == "metapackage" else (1, True)
    assert (done.returncode, "empty placeholder" in done.stderr) == expected, done.stderr


def test_sync_stops_a_companion_for_another_torch(ours):
    Path("pyproject.toml").write_text(PROJECT % '"torch==2.7.1", "torchaudio==2.11.0"')
    done = ours("sync", "8.6", "13.5")
    assert (done.returncode, installed(), "beside torch 2.7.1" in done.stderr) == (1, "", True)


def test_advice_keeps_the_users_file_and_works(ours):
    Path("r.txt").write_text("unrelated<2\n")
    done = ours("pip install -r r.txt torch==2.16.0")
    words = shlex.split(done.stderr.partition("This fits: gpu-arch uv ")[2].splitlines()[0])
    assert ("r.txt" in words, "unrelated<2" in words) == (True, False)
    ours(" ".join(words))
    assert installed() == "torch==2.7.1 unrelated==1"


def test_a_projects_own_pin_is_left_to_fix(ours):
    Path("pyproject.toml").write_text(PROJECT % '"torch==2.16.0"')
    done = ours("pip install -e .")
    assert (done.returncode, "gpu-arch fix" in done.stderr) == (1, True), done.stderr


def test_a_preference_moves_only_what_is_new(with_a_kind, uv):
    done = with_a_kind("prefer", "pip install torch addon")
    assert installed() == "addon==1 torch==2.16.0", done.stderr
    uv("pip", "install", "addon==2")
    done = with_a_kind("prefer", "pip install torch==2.10.0")
    assert (installed(), len(done.said)) == ("addon==2 torch==2.10.0", 1), done.stderr
    assert "warning: addon 2 is too new" in done.said[0]
