"""`gpu-arch setup`: what it asks, what it writes, and that it is whole or undone."""

import json
import os
import resource
import shutil
import signal
import site
import sys
import threading

import pytest

from gpu_arch.doctor import protection
from gpu_arch.settings import load_settings
from gpu_arch.terminal import command_line
from pip_gpu_arch.setting_up import proposal, venvs
from tests.doctor.environments import cli  # noqa: F401
from tests.setup.homes import BASE_PYTHON, conda_base, contents
from tests.support.hosts import Venv, conda_prefix

LINK = "_gpu_arch_link.pth"
#: It sends itself a signal just before it would put the profile, the last file, in place.
INTERRUPTED = """
import os, sys
from gpu_arch.cli import main
def interrupt(event, arguments):
    if event == "os.rename" and arguments[1].endswith(".bashrc"):
        os.kill(os.getpid(), int(sys.argv[1]))
sys.addaudithook(interrupt)
sys.exit(main(["setup", "--yes"]))
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It has a venv. The PATH has a Python, and uv."""
    folder = tmp_path / "it's $my homé"
    (folder / "v" / "lib" / "python3.11" / "site-packages").mkdir(parents=True)
    (folder / "v" / "pyvenv.cfg").write_text("version = 3.11.7\n")
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python").symlink_to(BASE_PYTHON)
    for name in ("uv", "uvx"):
        (programs / name).symlink_to(shutil.which(name, path=os.path.dirname(sys.executable)))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.setattr(site, "USER_BASE", None)  # it is kept from Python's start
    places = "XDG_CONFIG_HOME XDG_DATA_HOME ZDOTDIR PYTHONPATH PYTHONUSERBASE GPU_ARCH_CONFIG"
    for name in places.split():
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def setup(cli, home):  # noqa: F811
    return lambda *options: cli("setup", *options)


@pytest.mark.parametrize(
    "profile",
    [None, b"", b"a\n", b"no line end", b"a\r\nb\r\n", b"# Jos\xe9\n\n", "a\r\n".encode("utf-16")],
)
def test_it_can_be_repeated_and_is_undone_byte_for_byte(setup, home, profile):
    if profile is not None:
        (home / ".bashrc").write_bytes(profile)
    before = contents(home)
    assert "uv is protected" in setup("--yes", "--torch-index", "auto").out
    once = contents(home)
    assert once[".bashrc"].startswith(profile or b"if")
    assert ("nothing to change" in setup().out, contents(home)) == (True, once)
    assert (setup("--undo").code, contents(home)) == (0, before)
    assert setup("--undo").out == "Nothing was set up.\n"


@pytest.mark.parametrize("answer", ["n", "", EOFError])
def test_it_shows_what_it_would_write_and_writes_nothing_unasked(setup, home, monkeypatch, answer):
    def reply(question):
        if answer is EOFError:
            raise EOFError
        return answer

    monkeypatch.setattr("builtins.input", reply)
    before = contents(home)
    said = setup()
    assert (said.code, contents(home)) == (1, before)
    assert str(home / "v") in said.out
    assert str(home / ".bashrc") in said.out


def test_undo_keeps_what_the_user_added_and_finds_links_that_spread(setup, home, tmp_path):
    (home / ".bashrc").write_text("first")
    setup("--yes")
    outside = Venv(tmp_path / "outside", pip=None, with_project=False, python=BASE_PYTHON)
    assert (outside.site_packages / LINK).exists()
    (home / "v").rename(home / "moved")
    mine = home / ".local" / "lib" / "python3.9" / "site-packages" / "mine.py"
    mine.touch()
    (home / ".bashrc").write_text((home / ".bashrc").read_text() + "last\n")
    setup("--undo")
    assert (list(tmp_path.rglob("*gpu?arch*")), mine.exists()) == ([], True)
    assert (home / ".bashrc").read_text() == "first\nlast\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_or_what_undo_removes(setup, home, run, number):
    (home / ".bashrc").write_text("mine\n")
    before = contents(home)
    assert run(sys.executable, "-c", INTERRUPTED, int(number)).returncode
    if number == signal.SIGKILL:
        assert contents(home) != before
        setup("--undo")
    assert contents(home) == before


def test_a_full_disk_leaves_nothing(home, gpu_arch):
    (home / ".bashrc").write_text("# mine\n" * 20_000)
    before = contents(home)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = gpu_arch("setup", "--yes", preexec_fn=limit)
    assert (done.returncode, contents(home)) == (2, before)
    assert f"cannot write {home / '.bashrc'}" in done.said[0]


@pytest.mark.parametrize(
    ("text", "cure"), [('{"schema": 2}', "upgrade it"), ('{"schema": 1, "ent', "delete it")]
)
def test_a_record_that_cannot_be_read_stops_it(setup, home, text, cure):
    record = home / ".local" / "share" / "gpu-arch" / "setup.json"
    record.parent.mkdir(parents=True)
    record.write_text(text)
    before = contents(home)
    for said in (setup("--yes"), setup("--undo")):
        assert (said.code, cure in said.err, contents(home)) == (2, True, before)


def test_a_record_of_schema_1_is_undone(setup, home):
    (home / ".bashrc").write_text("mine\n. x  # added by gpu-arch setup\n")
    entry = {"kind": "break-and-line", "path": str(home / ".bashrc"), "purpose": "uv"}
    record = home / ".local" / "share" / "gpu-arch" / "setup.json"
    record.parent.mkdir(parents=True)
    record.write_text(json.dumps({"schema": 1, "python": "/gone", "entries": [entry]}))
    setup("--undo")
    assert ((home / ".bashrc").read_text(), record.exists()) == ("mine", False)


def test_only_the_option_stores_pytorchs_index(setup, home):
    setup("--yes")
    assert load_settings().publisher_index == ""
    mirror = "https://me:secret@example.org/whl/{tag}"
    for value in ("auto", mirror):
        assert "secret" not in setup("--yes", "--torch-index", value).out
        assert load_settings().publisher_index == value
    assert setup("--yes", "--torch-index", "cu126").code == 2


def test_it_says_when_the_block_of_enable_is_no_longer_needed(setup, cli):  # noqa: F811
    cli("enable", "--user")
    assert "no longer needed" in setup("--yes").out
    cli("disable", "--user")
    again = setup("--yes").out
    assert ("no longer needed" in again, "nothing to change" in again) == (False, True)


def test_what_is_left_out_is_not_protected(setup, home):
    site_packages = conda_base(home / "miniforge3") / "lib" / "python3.12" / "site-packages"
    assert setup("--yes", "--no-conda", "--no-uv").out.splitlines()[-2:] == [
        "conda is not protected: run `gpu-arch setup`",
        "uv is not protected: run `gpu-arch setup`, or type `gpu-arch uv` for `uv`",
    ]
    assert not [*site_packages.glob("*gpu_arch*"), *home.glob(".bashrc")]


def test_for_a_conda_that_cannot_be_written_it_says_what_to_ask(setup, home, monkeypatch):
    base = conda_base(home / "miniforge3")
    # Permissions do not bind root, who may be running this.
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).startswith(str(base)))
    said = setup("--yes")
    command = command_line(["gpu-arch", "enable", "--conda", str(base)])
    assert f"ask its owner to install gpu-arch and run `{command}`" in said.out
    assert (said.code, list(base.glob("lib/*/site-packages/*gpu_arch*"))) == (0, [])


def test_a_python_that_skips_the_link_is_not_called_protected(setup, home, monkeypatch):
    setup("--yes")
    base = conda_base(home / "embedded")
    python = base / "bin" / "python"
    assert "pip is protected" in protection.check_pip(str(python)).summary
    monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert "run `gpu-arch enable --python" in protection.check_pip(str(python)).summary
    monkeypatch.delenv("PYTHONNOUSERSITE")
    python.with_name("python._pth").write_text("../lib/python3.12\n../lib/python3.12/lib-dynload\n")
    assert "use `gpu-arch pip --python" in protection.check_pip(str(python)).summary


def test_the_search_ends_in_time_even_if_a_folder_hangs(home, monkeypatch):
    (home / "a" / "mount").mkdir(parents=True)
    (home / "loop").symlink_to(home)
    assert venvs.search(str(home)) == ([str(home / "v")], True)
    plain, is_back = os.scandir, threading.Event()

    def scandir(path):
        if path.endswith("mount"):
            is_back.wait()
        return plain(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert venvs.search(str(home), seconds=1) == ([str(home / "v")], False)
    is_back.set()


def test_the_active_venv_is_linked_wherever_it_is_and_python_2_never(home, tmp_path, monkeypatch):
    active = shutil.copytree(home / "v", tmp_path / "active")
    monkeypatch.setenv("VIRTUAL_ENV", str(active))
    (home / "v" / "pyvenv.cfg").write_text("version_info = 2.7.18.final.0\n")
    proposed = proposal.Proposal()
    proposal.add_pip(proposed)
    assert [line for line in proposed.changes if "the venv" in line] == [
        f"pip: a link in the venv {active}"
    ]


@pytest.mark.parametrize("shell", ["sh", "zsh", "fish"])
def test_each_shell_sends_only_installs_through_us_and_outlives_us(setup, home, run, shell):
    program = "/bin/sh" if shell == "sh" else conda_prefix("shells", "zsh", "fish") / "bin" / shell
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHELL", str(program))
        setup("--yes")
    # Only gpu-arch knows --gpu, and refuses this one.
    lines = "uv pip install --gpu nonsense x; uvx --gpu nonsense x; uv pip list --gpu nonsense"
    command = (program, "-l" if shell == "sh" else "-i", "-c")
    path = f"export PATH='{os.environ['PATH']}'; "  # a login shell sets its own
    done = run(*command, path + lines + "; uvx -V", input="", start_new_session=True)
    assert (len(done.said), done.stderr.count("unexpected argument")) == (2, 1), done.stderr
    assert done.stdout.splitlines()[-1].startswith("uvx ")

    (functions,) = home.glob(".local/share/gpu-arch/uv.*")
    functions.write_text(functions.read_text().replace(sys.executable, "/gone"))
    done = run(*command, path + lines, input="", start_new_session=True)
    assert (done.said, done.stderr.count("unexpected argument")) == ([], 3)


def test_in_powershell_every_argument_reaches_uv(setup, home, run, tool, monkeypatch):
    pwsh = conda_prefix("powershell", "powershell") / "bin" / "pwsh"
    monkeypatch.setenv("SHELL", str(pwsh))
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], str(tool), os.defpath]))
    setup("--yes")
    (home / ".config" / "powershell" / "Microsoft.PowerShell_profile.ps1").read_text("ascii")
    lines = "uv pip install --gpu nonsense x; uv run --no-project echo a,b -- c"
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": 1, "POWERSHELL_UPDATECHECK": "Off"}
    done = run(pwsh, "-NonInteractive", "-Command", lines, env=quiet, input="", cwd=home)
    assert (len(done.said), done.stdout) == (1, "a,b -- c\n"), done.stderr


def test_a_quoted_program_is_called_in_powershell_and_not_in_cmd(monkeypatch):
    words = [r"C:\a b\python.exe", "-V"]
    monkeypatch.delenv("PROMPT", raising=False)
    assert command_line(words, windows=True) == r'& "C:\a b\python.exe" -V'
    monkeypatch.setenv("PROMPT", "$P$G")
    assert command_line(words, windows=True) == r'"C:\a b\python.exe" -V'
