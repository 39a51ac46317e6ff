"""The two promises: c4cc0e4's documented interface keeps working, and what users stored opens.

These tests pass on c4cc0e4 and on every later commit, so they use no private name. They check
fields and exit codes, and leave the wording free. A test of the interface changes only with an
upgrade step in CHANGELOG.md. A stored sample never changes.
"""

import os
import shutil
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from tests.conftest import Finished


@pytest.fixture
def stored(tmp_path):
    """A copy of the samples, in a folder for each commit, and of the packages in them."""
    return shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored")


@pytest.fixture
def site_catalog(stored, monkeypatch):
    """Covers mylib: 1.0 is for Maxwell to Hopper, and 2.0 for Ampere and, by PTX, later GPUs."""
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(stored / "312e5dc" / "site.json"))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the `gpu-arch` script's entry point in this process, and checks its exit code."""
    [script] = entry_points(group="console_scripts", name="gpu-arch")

    def run(*arguments, code=0, env=None):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["gpu-arch", *map(os.fspath, arguments)])
            for name, value in (env or {}).items():
                patch.setenv(name, str(value))
            with pytest.raises(SystemExit) as stopped:
                sys.exit(script.load()())
        done = Finished(arguments, stopped.value.code or 0, *capsys.readouterr())
        assert done.returncode == code, done.stdout + done.stderr
        assert "internal error" not in done.stderr
        if "--json" in arguments and done.stdout:
            assert done.json["schema"] == 1
        return done

    return run
