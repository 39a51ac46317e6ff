"""What `setup` writes is safe from other users, and they from it."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.setup.homes import BASE_PYTHON, LINK, conda_base
from tests.support.hosts import ROOT, Venv, pip_folder
from tests.support.packages import cudnn_wheel
from tests.support.users import OTHER_USER, USER, needs_root

MIRROR = "http://me:hunter22@127.0.0.1:9/whl/{tag}"


@pytest.fixture
def own_tool(home):
    """The Python of a gpu-arch in the user's home. As after `uv tool install`, no bytecode."""
    venv = Venv(home / "tool", pip=None)
    (venv.site_packages / "gpu_arch_checkout.pth").unlink()
    (home / "tool" / "uv-receipt.toml").touch()
    sources = [ROOT / "gpu_arch", ROOT / "pip_gpu_arch", ROOT / "conda_gpu_arch"]
    for link in [path for path in venv.site_packages.iterdir() if path.is_symlink()]:
        sources.append(link.resolve())
        link.unlink()
    for source in sources:
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, venv.site_packages / source.name, ignore=ignored)
        else:
            shutil.copy(source, venv.site_packages)
    # The rest is not on the way of `setup` or of a plain install.
    (venv.site_packages / "rest.pth").write_text(f"{Path(find_spec('rich').origin).parents[1]}\n")
    return venv.python


def below(folder, condition):
    return [path for path in folder.rglob("*") if not path.is_symlink() and condition(path.stat())]


@pytest.mark.parametrize("settings", [None, "mode = warn\n"])
def test_a_password_is_neither_shown_nor_left_for_others_to_read(setup, home, settings):
    file = home / ".config" / "gpu-arch.conf"
    if settings:
        file.parent.mkdir()
        file.write_text(settings)
    done = setup("--yes", "--torch-index", MIRROR, umask=0o022)
    refused = setup(f"--torch-index={MIRROR.removesuffix('{tag}')}")
    assert "hunter22" not in done.stdout + done.stderr + refused.stdout + refused.stderr
    holders = [
        path for path in home.rglob("*") if path.is_file() and b"hunter22" in path.read_bytes()
    ]
    assert (holders, file.stat().st_mode & 0o077) == ([file], 0)

    file.chmod(0o644)
    setup("--yes")
    assert file.stat().st_mode & 0o077 == 0


def test_under_umask_000_others_can_write_nothing(own_tool, home, as_user):
    def setup():
        as_user(own_tool, "-m", "gpu_arch", "setup", "--yes", "--torch-index", "off", **options)

    options = {"umask": 0, "cwd": home}
    setup()
    assert below(home, lambda status: status.st_mode & 0o022) == []

    as_user(BASE_PYTHON, "-m", "venv", "--without-pip", "new", **options)
    (link,) = home.glob(f"new/lib/*/site-packages/{LINK}")
    data = home / ".local" / "share" / "gpu-arch"
    assert link.stat().st_mode & 0o022 == 0
    assert below(home / ".local", lambda status: status.st_mode & 0o022) == []

    # An earlier release left them so.
    for path in (data, *data.iterdir()):
        path.chmod(0o777 if path.is_dir() else 0o666)
    setup()
    assert below(home / ".local", lambda status: status.st_mode & 0o022) == []


@needs_root
def test_root_leaves_nothing_in_the_users_home(
    own_tool, home, as_user, run, driver, use_index, tmp_path_factory, monkeypatch
):
    as_user(own_tool, "-B", "-m", "gpu_arch", "setup", "--yes", cwd=home).check_returncode()
    for cache in list(home.rglob("__pycache__")):
        if cache.is_dir():
            shutil.rmtree(cache)
    roots = tmp_path_factory.mktemp("roots")
    # No catalog has these, so they are scanned, and the scans would be cached.
    cudnn_wheel(roots / "index", "90.1", "maxwell_to_blackwell")
    use_index(cudnn_wheel(roots / "index", "90.2", "with_strays").parent)
    for name in ("GPU_ARCH_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)

    run(BASE_PYTHON, "-m", "venv", "--without-pip", roots / "v").check_returncode()
    install = ("-m", "pip", "install", "--target", roots / "t", "nvidia-cudnn-cu12")
    done = run(BASE_PYTHON, *install, env=driver("6.1") | {"PYTHONPATH": pip_folder("pip")})
    assert "Installing nvidia-cudnn-cu12 90.1" in done.stderr
    assert below(home, lambda status: status.st_uid != USER.uid) == []
    assert list(roots.rglob(LINK)) == []

    refused = run(own_tool, "-m", "gpu_arch", "setup", "--yes", cwd=home)
    assert (refused.returncode, "as that user" in refused.stderr) == (2, True)
    assert below(home, lambda status: status.st_uid != USER.uid) == []


@needs_root
def test_a_log_of_roots_does_not_leave_new_venvs_unprotected(setup, home, run_as_user):
    setup("--yes")
    (home / ".local" / "share" / "gpu-arch" / "inherited-1.txt").touch(0o644)
    run_as_user(BASE_PYTHON, "-m", "venv", "--without-pip", home / "new")
    assert list(home.glob(f"new/lib/*/site-packages/{LINK}"))


@needs_root
def test_another_users_venv_and_conda_get_no_link(home, run_as_user, run, tmp_path):
    venv = shutil.copytree(home / "v", tmp_path / "shared" / "venv")
    base = conda_base(tmp_path / "shared" / "conda")
    nested = shutil.copytree(home / "v", home / "theirs")
    OTHER_USER.give(tmp_path / "shared", nested)
    for folder in (venv, base, nested):
        for site_packages in folder.glob("lib/python3.1[12]/site-packages"):
            site_packages.chmod(0o775)

    env = {"VIRTUAL_ENV": venv, "CONDA_EXE": base / "bin" / "conda"}
    said = run_as_user(sys.executable, "-m", "gpu_arch", "setup", "--yes", env=env).stdout
    assert [*(tmp_path / "shared").rglob("_gpu_arch*"), *nested.rglob("_gpu_arch*")] == []
    assert said.count("belongs to another user") == 2
    assert "conda is not protected: it is not yours to change" in said

    # Nor does one that they make with a Python of mine, even if they can write my log.
    run_as_user(BASE_PYTHON, "-m", "venv", "--without-pip", home / "mine")
    os.chmod(home / ".local" / "share" / "gpu-arch" / "inherited-1.txt", 0o664)
    run(*OTHER_USER.command(home / "mine/bin/python", "-m", "venv", "--without-pip", venv / "new"))
    assert ((venv / "new" / "pyvenv.cfg").exists(), list(venv.rglob(LINK))) == (True, [])
