"""Holding torch back never moves the user's own `app` to a stranger's project of that name."""

import shlex
import shutil

import pytest

from tests.pip_hook.sources import CODE, strangers_sdist
from tests.support.packages import torch_wheel, wheel

FILES = {"app.py": CODE}
UNFIT = "torch==2.16.0"


@pytest.fixture
def public(tmp_path, use_index, monkeypatch):
    folder = tmp_path / "public"
    torch_wheel(folder, "2.7.1", "maxwell_to_hopper")
    torch_wheel(folder, "2.16.0", "turing_to_blackwell", "13.0")
    use_index(folder)
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "6.1")
    return folder


@pytest.fixture
def private(tmp_path, monkeypatch):
    folder = tmp_path / "private"
    wheel(folder, "app", "3", FILES, [UNFIT])
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def test_a_strangers_sdist_is_not_run_and_not_advised(public, private, any_venv):
    trace = strangers_sdist(public, "app", "2")
    wheel(public, "app", "1", FILES)
    done = any_venv.install("app")
    assert (done.returncode, any_venv.installed(), trace.exists()) == (1, set(), False)
    assert "may be another project" in done.stderr
    assert "app==" not in done.stderr


def test_an_older_release_comes_from_the_same_source(public, private, venv):
    trace = strangers_sdist(public, "app", "2")
    wheel(public, "app", "1", {"stranger.py": CODE})
    wheel(private, "app", "1", FILES, ["torch"])
    done = venv.install("app")
    assert (venv.installed(), trace.exists()) == ({"app==1", "torch==2.7.1"}, False), done.stderr


def test_an_older_parent_does_not_lead_to_another_source(public, private, venv):
    wheel(private, "parent", "2", FILES, [UNFIT, "app==3"])
    wheel(private, "parent", "1", FILES, ["app"])
    wheel(public, "app", "99", FILES)
    assert (venv.install("parent").returncode, venv.installed()) == (1, set())


def test_an_installed_package_is_not_replaced_from_an_index(public, tmp_path, venv):
    trace = strangers_sdist(public, "app", "2")
    venv.pip("install", "--no-deps", wheel(tmp_path, "app", "3", FILES, [UNFIT]))
    done = venv.install("app")
    assert (done.returncode, venv.installed(), trace.exists()) == (1, {"app==3"}, False)


def test_a_wheelhouse_and_pips_own_choice_of_source_stand(public, private, venv):
    shutil.copy(*private.iterdir(), public)
    wheel(public, "app", "2", FILES, ["torch", "other<2"])
    wheel(private, "app", "1", FILES)
    # pip leaves the folder's `other` for a reason of its own.
    wheel(private, "other", "2", {"other.py": CODE}, ["missing"])
    wheel(public, "other", "1", {"other.py": CODE})
    assert venv.would_install("app", "other") == {"app==2", "other==1", "torch==2.7.1"}


def test_advice_names_no_strangers_release(public, private, gpu_arch, tmp_path):
    wheel(public, "app", "2", FILES)
    done = gpu_arch("suggest", "app")
    assert (done.returncode, "app==" in done.stdout) == (1, False)

    wheel(private, "app", "1", FILES, ["torch"])
    (tmp_path / "requirements.txt").write_text("app==3\n")
    gpu_arch("fix", "--write", tmp_path / "requirements.txt").check_returncode()
    assert "app==1" in (tmp_path / "requirements.txt").read_text()


def test_advice_pins_a_dependency_that_would_change_its_source(public, private, gpu_arch, venv):
    wheel(private, "parent", "1", {"parent.py": CODE}, ["app", "torch"])
    wheel(public, "app", "2", FILES)
    wheel(private, "app", "1", FILES, ["torch"])
    words = shlex.split(gpu_arch("suggest", "parent", "--json").json["command"])
    assert "app-1 " in venv.pip(*words[1:], "--dry-run").stdout.splitlines()[-1]


def test_another_python_is_not_advised_for_a_strangers_release(public, private, gpu_arch):
    (universal,) = private.iterdir()
    universal.unlink()
    wheel(private, "app", "3", FILES, [UNFIT], tag="cp311-none-any")
    wheel(public, "app", "2", FILES)
    done = gpu_arch("suggest", "app", "--python-version", "3.11")
    assert (done.returncode, "install app" in done.stdout + done.stderr) == (1, False)
    assert "another Python" not in done.stdout
