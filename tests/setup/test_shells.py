"""After `setup`, each shell finds our `uv` and `uvx` before uv's own."""

import os
import shutil

import pytest

from tests.setup.homes import contents
from tests.support.hosts import conda_prefix

DEBIAN_PROFILE = """\
if [ -n "$BASH_VERSION" ] && [ -f "$HOME/.bashrc" ]; then . "$HOME/.bashrc"; fi
PATH="$HOME/.local/bin:$PATH"
"""
#: What uv's installer adds to a profile comes to this.
UV_LINE = 'case :$PATH: in *:"$HOME/.local/bin":*) ;; *) PATH="$HOME/.local/bin:$PATH" ;; esac\n'


@pytest.fixture
def shims(home, tmp_path):
    """uv's own programs are where its installer puts them too."""
    shutil.copytree(tmp_path / "bin", home / ".local" / "bin", symlinks=True)
    return str(home / ".local" / "share" / "gpu-arch" / "bin")


@pytest.fixture
def shell(as_user):
    def last_line(*command):
        done = as_user(*command, input="", start_new_session=True)
        return done.stdout.splitlines()[-1]

    return last_line


@pytest.mark.parametrize("name", ["bash", "sh", "zsh", "fish"])
def test_the_shims_come_first_and_once(setup, home, shims, shell, as_user, name):
    program = shutil.which(name) or conda_prefix("shells", "zsh", "fish") / "bin" / name
    (home / ".profile").write_text(DEBIAN_PROFILE)
    for file in (".bashrc", ".zshrc", ".zprofile"):
        (home / file).write_text('PATH="$HOME/.local/bin:$PATH"\n')
    (home / ".config/fish/conf.d").mkdir(parents=True)
    (home / ".config/fish/conf.d/uv.fish").write_text("set -x PATH $HOME/.local/bin $PATH\n")
    (home / ".local/share/fish/generated_completions").mkdir(parents=True)
    setup("--yes", env={"SHELL": program})

    inner = "-l" if name == "sh" else "-i"
    for command in (
        ("-l", "-c", "printenv PATH"),
        (inner, "-c", f"{program} {inner} -c 'printenv PATH'"),
    ):
        folders = shell(program, *command).split(os.pathsep)
        assert (folders[0], folders.count(shims), "" in folders) == (shims, 1, False)

    # A script is reached too. Only gpu-arch knows --gpu, and refuses this one.
    script = "sh -c 'uv pip install --gpu nonsense x; uvx -V'"
    done = as_user(program, "-l", "-c", script, input="", cwd=home)
    assert (len(done.said), done.stdout.startswith("uvx ")) == (1, True), done.stderr


def test_a_line_that_uvs_installer_adds_later_is_noticed_and_overtaken(setup, home, shims, shell):
    profile = home / ".bashrc"
    profile.write_text("# no line end")
    setup("--yes")
    profile.write_text(profile.read_text() + UV_LINE)
    path = shell("bash", "-i", "-c", "printenv PATH")
    said = setup("--yes", env={"PATH": path}).stdout
    assert f"uv is not protected: {home / '.local/bin/uv'} comes before {shims}" in said

    path = shell("bash", "-i", "-c", "printenv PATH")
    assert f"uv is protected: {shims}/uv\n" in setup(env={"PATH": path}).stdout
    setup("--undo")
    assert profile.read_text() == f"# no line end\n{UV_LINE}"


def test_bash_gets_its_line_in_the_login_file_that_it_reads(setup, home, shims, shell):
    (home / ".bash_profile").write_text(DEBIAN_PROFILE)
    before = contents(home)
    setup("--yes")
    assert shell("bash", "-l", "-c", "command -v uv") == f"{shims}/uv"
    setup("--undo")
    assert contents(home) == before


def test_it_says_when_uv_is_too_old(setup, tmp_path):
    assert "Upgrade it" not in setup().stdout
    uv = tmp_path / "bin" / "uv"
    uv.unlink()
    uv.write_text("#!/bin/sh\necho uv 0.4.30\n")
    uv.chmod(0o755)
    assert f"{uv} is uv 0.4.30, and gpu-arch needs" in setup().stdout


def test_the_shims_go_once_uv_has_gone(setup, shims, tmp_path):
    setup("--yes")
    (tmp_path / "bin" / "uv").unlink()
    said = setup("--yes", env={"PATH": os.pathsep.join([shims, os.environ["PATH"]])}).stdout
    assert ("uv was not found" in said, os.listdir(shims)) == (True, [])


def test_in_powershell_every_argument_reaches_uv(setup, home, as_user, tool, monkeypatch):
    pwsh = conda_prefix("powershell", "powershell") / "bin" / "pwsh"
    monkeypatch.setenv("SHELL", str(pwsh))
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], str(tool)]))
    setup("--yes")
    (home / ".config" / "powershell" / "Microsoft.PowerShell_profile.ps1").read_text("ascii")
    lines = "uv pip install --gpu nonsense x; uv run --no-project echo a,b -- c"
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": 1, "POWERSHELL_UPDATECHECK": "Off"}
    done = as_user(pwsh, "-NonInteractive", "-Command", lines, env=quiet, input="", cwd=home)
    assert (len(done.said), done.stdout) == (1, "a,b -- c\n"), done.stderr
