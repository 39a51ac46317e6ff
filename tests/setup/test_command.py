"""`gpu-arch setup`: what it asks, what it writes, and that it is whole or undone."""

import json
import os
import resource
import shutil
import signal
import sys
import threading

import pytest

from gpu_arch.base.settings import load_settings
from gpu_arch.base.terminal import command_line
from gpu_arch.net import pip_settings
from pip_gpu_arch.setting_up import proposal
from tests.setup.homes import LINK, conda_base, contents, users_venv

#: It sends itself a signal just before it would put the profile in place.
INTERRUPTED = """
import os, sys
from gpu_arch.cli import main
def interrupt(event, arguments):
    if event == "os.rename" and arguments[1].endswith(".bashrc"):
        os.kill(os.getpid(), int(sys.argv[1]))
sys.addaudithook(interrupt)
sys.exit(main(["setup", "--yes"]))
"""


@pytest.mark.parametrize(
    "profile",
    [None, b"", b"no line end", b"# Jos\xe9\r\n\r\n", "a\r\n".encode("utf-16")],
)
def test_it_can_be_repeated_and_is_undone_byte_for_byte(setup, home, profile):
    if profile is not None:
        (home / ".bashrc").write_bytes(profile)
    before = contents(home)
    assert "uv is protected" in setup("--yes", "--torch-index", "auto").stdout
    once = contents(home)
    assert once[".bashrc"].startswith(profile or b"if")
    assert ("nothing to change" in setup().stdout, contents(home)) == (True, once)
    assert (setup("--undo").returncode, contents(home)) == (0, before)
    assert setup("--undo").stdout == "Nothing was set up.\n"


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_it_shows_what_it_would_write_and_writes_nothing_unasked(setup, home, answer):
    before = contents(home)
    said = setup(input=answer)
    assert (said.returncode, contents(home)) == (1, before)
    assert str(home / "v") in said.stdout
    assert str(home / ".bashrc") in said.stdout


def test_undo_keeps_what_the_user_added_and_finds_links_that_spread(setup, home, tmp_path):
    (home / ".bashrc").write_text("first")
    setup("--yes")
    outside = users_venv(tmp_path / "outside", pip=None)
    assert (outside.site_packages / LINK).exists()
    (home / "v").rename(home / "moved")
    mine = home / ".local" / "lib" / "python3.9" / "site-packages" / "mine.py"
    mine.touch()
    (home / ".bashrc").write_text((home / ".bashrc").read_text() + "last\n")
    setup("--undo")
    assert (list(tmp_path.rglob("*gpu?arch*")), mine.exists()) == ([], True)
    assert (home / ".bashrc").read_text() == "first\nlast\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_or_what_undo_removes(setup, home, as_user, number):
    (home / ".bashrc").write_text("mine\n")
    before = contents(home)
    assert as_user(sys.executable, "-c", INTERRUPTED, int(number)).returncode
    if number == signal.SIGKILL:
        assert contents(home) != before
        setup("--undo")
    assert contents(home) == before


def test_a_full_disk_leaves_nothing(setup, home):
    (home / ".bashrc").write_text("# mine\n" * 20_000)
    before = contents(home)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = setup("--yes", preexec_fn=limit)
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
        assert (said.returncode, cure in said.stderr, contents(home)) == (2, True, before)


def test_a_record_of_schema_1_is_undone(setup, home):
    (home / ".bashrc").write_text("mine\n. x  # added by gpu-arch setup\n")
    entry = {"kind": "break-and-line", "path": str(home / ".bashrc"), "purpose": "uv"}
    record = home / ".local" / "share" / "gpu-arch" / "setup.json"
    record.parent.mkdir(parents=True)
    record.write_text(json.dumps({"schema": 1, "python": "/gone", "entries": [entry]}))
    setup("--undo")
    assert ((home / ".bashrc").read_text(), record.exists()) == ("mine", False)


def test_pytorchs_index_is_stored_beside_pypi_and_a_choice_stays(setup, home, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    before = contents(home)
    said = setup("--yes").stdout
    assert ("`torch_index = auto`" in said, "`prebuilt_index = auto`" in said) == (True, True)
    assert load_settings().stored_as_auto == ("torch_index", "prebuilt_index")
    setup("--yes", "--torch-index", "off")
    assert load_settings().prebuilt_index == "auto"
    setup("--yes", "--prebuilt-index", "off")
    assert load_settings().prebuilt_index == ""
    assert "nothing to change" in setup().stdout
    assert not load_settings().offers_publisher_index
    assert (setup("--undo").returncode, contents(home)) == (0, before)


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("PIP_INDEX_URL", "URL"),
        ("PIP_EXTRA_INDEX_URL", "URL"),
        ("PIP_NO_INDEX", "1"),
        ("UV_DEFAULT_INDEX", "URL"),
        ("UV_INDEX", "URL"),
        (".config/pip/pip.conf", "[install]\nindex-url = URL"),
        (".config/uv/uv.toml", "[[index]]\nurl = 'URL'"),
        (".config/uv/uv.toml", "[pip]\nindex-url = 'URL'"),
        (".config/uv/uv.toml", "damaged ="),
        (".config/gpu-arch.conf", "torch_index = off\nprebuilt_index = off"),
    ],
)
def test_pytorchs_index_is_not_planned_beside_another(home, monkeypatch, place, text):
    def is_planned():
        plan = proposal.SetupPlan()
        proposal.add_indexes(plan, {})
        return bool(plan.changes)

    monkeypatch.delenv("PIP_NO_INDEX")
    # The machine's own settings are left out.
    monkeypatch.setattr(pip_settings, "_pip_files", lambda: [home / ".config/pip/pip.conf"])
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home / "site"))
    (home / "site/uv").mkdir(parents=True)
    (home / "site/uv/uv.toml").touch()
    assert is_planned()
    text = text.replace("URL", "http://127.0.0.1/simple")
    if place.isupper():
        monkeypatch.setenv(place, text)
    else:
        (home / place).parent.mkdir(parents=True)
        (home / place).write_text(text)
    assert not is_planned()


def test_beside_another_index_only_the_option_stores_pytorchs(setup, home):
    setup("--yes")
    assert load_settings().publisher_index == ""
    mirror = "https://me:secret@example.org/whl/{tag}"
    for value in ("auto", mirror):
        assert "secret" not in setup("--yes", "--torch-index", value).stdout
        assert load_settings().publisher_index == value
    assert setup("--yes", "--torch-index", "cu126").returncode == 2


def test_what_is_left_out_is_not_protected(setup, home):
    site_packages = conda_base(home / "miniforge3") / "lib" / "python3.12" / "site-packages"
    assert setup("--yes", "--no-conda", "--no-uv").stdout.splitlines()[-2:] == [
        "conda is not protected: run `gpu-arch setup`",
        "uv is not protected: run `gpu-arch setup`, or type `gpu-arch uv` for `uv`",
    ]
    assert not [*site_packages.glob("*gpu_arch*"), *home.glob(".bashrc")]


def test_for_a_conda_that_cannot_be_written_it_says_what_to_ask(setup, home):
    base = conda_base(home / "miniforge3")
    (base / "lib" / "python3.12" / "site-packages").chmod(0o555)
    said = setup("--yes")
    command = command_line(["gpu-arch", "enable", "--conda", str(base)])
    assert f"ask its owner to install gpu-arch and run `{command}`" in said.stdout
    assert (said.returncode, list(base.glob("lib/*/site-packages/*gpu_arch*"))) == (0, [])


def test_a_python_that_skips_the_link_is_not_called_protected(setup, home, monkeypatch):
    python = conda_base(home / "embedded") / "bin" / "python"
    monkeypatch.setenv("PATH", str(python.parent))
    only_pip = ("--yes", "--no-conda")
    assert "pip is protected" in setup(*only_pip).stdout
    assert "run `gpu-arch enable --python" in setup(*only_pip, env={"PYTHONNOUSERSITE": 1}).stdout
    python.with_name("python._pth").write_text("../lib/python3.12\n../lib/python3.12/lib-dynload\n")
    assert "use `gpu-arch pip --python" in setup(*only_pip).stdout


def test_the_search_ends_in_time_even_if_a_folder_hangs(home, monkeypatch):
    (home / "a" / "mount").mkdir(parents=True)
    (home / "loop").symlink_to(home)
    assert proposal.search_for_venvs(str(home)) == ([str(home / "v")], True)
    plain, is_back = os.scandir, threading.Event()

    def scandir(path):
        if path.endswith("mount"):
            is_back.wait()
        return plain(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert proposal.search_for_venvs(str(home), seconds=1) == ([str(home / "v")], False)
    is_back.set()


def test_the_active_venv_is_linked_wherever_it_is_and_python_2_never(setup, home, tmp_path):
    active = shutil.copytree(home / "v", tmp_path / "active")
    (home / "v" / "pyvenv.cfg").write_text("version_info = 2.7.18.final.0\n")
    lines = setup(env={"VIRTUAL_ENV": active}).stdout.splitlines()
    assert [line for line in lines if "the venv" in line] == [f"  pip: a link in the venv {active}"]


def test_a_quoted_program_is_called_in_powershell_and_not_in_cmd(monkeypatch):
    words = [r"C:\a b\python.exe", "-V"]
    monkeypatch.delenv("PROMPT", raising=False)
    assert command_line(words, windows=True) == r'& "C:\a b\python.exe" -V'
    monkeypatch.setenv("PROMPT", "$P$G")
    assert command_line(words, windows=True) == r'"C:\a b\python.exe" -V'
