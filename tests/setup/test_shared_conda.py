"""`enable --conda`, on a conda that a site shares."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpu_arch.cli import main
from pip_gpu_arch.setting_up import hook_files, shared_conda, steps
from pip_gpu_arch.switch import _is_open_to_all
from tests.setup.homes import conda_base, cudnn_channel
from tests.support.conda import Conda
from tests.support.hosts import HOSTS, ROOT, conda_prefix
from tests.support.users import OTHER_USER, USER, needs_root

PASCAL = {"GPU_ARCH_OVERRIDE": "6.1", "GPU_ARCH_DRIVER": "12.9", "CONDA_OVERRIDE_CUDA": "12.9"}


def ours_in(base):
    """Return what is in `lib` beside the links to the kept conda."""
    found = []
    for folder, folders, files in os.walk(base / "lib"):
        found += [Path(folder, name) for name in (*folders, *files)]
    return {path for path in found if not path.is_symlink()}


@pytest.fixture
def site():
    """A folder that every user can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def small_copy(monkeypatch):
    monkeypatch.setattr(shared_conda, "_files_to_copy", lambda: {"a/b.py": Path(__file__)})


@needs_root
def test_a_user_is_filtered_though_the_owners_home_is_closed(site, run):
    base = conda_base(site / "conda")
    if not _is_open_to_all(HOSTS):
        pytest.skip("only root can read the conda of the tests")
    home, before = site / "owner", ours_in(base)
    for package in ("gpu_arch", "pip_gpu_arch", "conda_gpu_arch"):
        shutil.copytree(ROOT / package, home / package, ignore=shutil.ignore_patterns("*.pyc"))
    home.chmod(0o700)
    OTHER_USER.give(home, base)

    def as_owner(*arguments):
        command = OTHER_USER.command(sys.executable, "-B", *arguments)
        return run(*command, cwd=home, env={"HOME": home}, umask=0o077).check_returncode()

    def as_user(*command, **options):
        return run(*USER.command(*command, may_read_all=False), **options)

    conda = Conda(as_user, site / "user", [cudnn_channel(site / "channel")], base)
    conda.environment()
    USER.give(site / "user")
    env = PASCAL | {"GPU_ARCH_CACHE": site / "user" / "cache"}

    # The link of `setup` leads into the owner's home, as that of `enable` once did.
    link = "h.conda_steps(h.conda_python(sys.argv[1])), for_all_users=True"
    modules = "import sys; from pip_gpu_arch.setting_up import hook_files as h, steps"
    as_owner("-c", f"{modules}; steps.write_all({link})", base)
    done = conda("create", "-n", "plain", "cudnn", env=env)
    assert conda.installed("plain")["cudnn"] == "9.11 h0"
    (line,) = done.said
    assert (f"cannot read {home}" in line, "Permission denied" in line) == (True, True)

    as_owner("-m", "gpu_arch", "enable", "--conda", base)
    done = conda("create", "-n", "x", "cudnn", env=env)
    assert conda.installed("x")["cudnn"] == "9.10 h0", done.stderr
    assert ["Installing cudnn 9.10" in line for line in done.said] == [True]
    links = "".join(path.read_text() for path in base.glob("lib/*/site-packages/_gpu_arch*.pth"))
    assert [place for place in (home, ROOT, sys.prefix) if str(place) in links] == []

    shutil.rmtree(home)
    package = site / "channel" / "linux-64" / "libcudnn-9.11-h0.conda"
    assert "sm_75" in conda("gpu-arch", "scan", package, env=env).stdout

    # The base moves to a Python for which nothing was compiled, and whose folder has only our link.
    newer = conda_prefix("python-3.15", "python=3.15") / "bin" / "python"
    program = f"""
import site, sys
site.addsitedir("{base}/lib/python3.15/site-packages")
for finder in list(sys.meta_path):
    if type(finder).__name__ == "_CondaFinder":
        finder.find_spec("conda.plugins.manager")
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.scan import scan
print(CondaSpec.parse("a >1").allows_version("2"), len(scan("{package}").libraries))
"""
    done = as_user(newer, "-I", "-c", program, cwd=site)
    assert done.stdout == "True 1\n", done.stderr

    assert main(["disable", "--conda", str(base)]) == 0
    assert ours_in(base) == before


def test_a_second_run_changes_nothing_and_setup_leaves_it_alone(tmp_path, small_copy):
    base = conda_base(tmp_path / "conda")
    main(["enable", "--conda", str(base)])
    written = {path: path.stat().st_mtime_ns for path in ours_in(base)}
    assert main(["enable", "--conda", str(base)]) == 0
    assert {path: path.stat().st_mtime_ns for path in ours_in(base)} == written
    with pytest.raises(Exception, match="is enabled"):
        hook_files.conda_steps(hook_files.conda_python(str(base)))


def test_a_second_run_opens_a_copy_that_was_closed(tmp_path, small_copy):
    base = conda_base(tmp_path / "conda")
    main(["enable", "--conda", str(base)])
    copies = base / "lib" / "gpu-arch-copy-1"
    copies.chmod(0o700)
    main(["enable", "--conda", str(base)])
    assert copies.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("trouble", ["a signal", "a full disk"])
def test_a_failed_upgrade_keeps_the_earlier_copy(tmp_path, small_copy, monkeypatch, trouble):
    base = conda_base(tmp_path / "conda")
    main(["enable", "--conda", str(base)])
    before = {path: path.is_file() and path.read_bytes() for path in ours_in(base)}
    monkeypatch.setattr(shared_conda, "_files_to_copy", lambda: {"c.py": Path(subprocess.__file__)})

    def save_and_stop(*arguments, save=steps.save):
        monkeypatch.setattr(steps, "save", save)
        save(*arguments)
        os.kill(os.getpid(), 15)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if trouble == "a signal":
        monkeypatch.setattr(steps, "save", save_and_stop)
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        assert main(["enable", "--conda", str(base)]) in (2, 130)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.is_file() and path.read_bytes() for path in ours_in(base)} == before

    assert main(["enable", "--conda", str(base)]) == 0
    assert [path.name for path in base.glob("lib/gpu-arch-copy-1/*/*")] == ["c.py"]


def test_a_conda_that_is_too_old_is_named(tmp_path, capsys):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta" / "conda-23.11.0-py311_1.json").touch()
    assert main(["enable", "--conda", str(tmp_path)]) == 2
    assert "conda 23.11.0 is older than 24.4" in capsys.readouterr().err
