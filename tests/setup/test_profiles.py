"""The block in a shell's profile, and the hook that it leads every Python to."""

import os
import sys

import pytest

from tests.doctor.environments import cli  # noqa: F401
from tests.support.hosts import ROOT, Venv, conda_prefix

SHOW = "import sys; print(type(sys.meta_path[0]).__name__, getattr(sys, 'other', None))"


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "it's $my home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SHELL", "/bin/bash")
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def hook(cli, home):  # noqa: F811
    cli("shell-hook", "--folder", home / "hook")
    return home / "hook"


@pytest.mark.parametrize(
    "content",
    [None, b"", b"a\n", b"no line end", b"a\r\nb\r\n", b"# Jos\xe9\n\n", "a\r\n".encode("utf-16")],
)
def test_it_can_be_repeated_and_is_undone_byte_for_byte(cli, home, content):  # noqa: F811
    profile = home / ".bashrc"
    if content is not None:
        profile.write_bytes(content)
    assert f"Added a block to {profile}" in cli("enable", "--user").out
    once = profile.read_bytes()
    assert once.startswith(content or b"#")
    assert ("already" in cli("enable", "--user").out, profile.read_bytes()) == (True, once)
    cli("disable", "--user")
    assert (profile.read_bytes() if profile.exists() else None) == content
    assert not list(home.rglob("*.py*"))


def test_what_was_added_after_the_block_stays(cli, home):  # noqa: F811
    profile = home / ".bashrc"
    profile.write_text("first")
    cli("enable", "--user")
    profile.write_text(profile.read_text() + "last\n")
    cli("disable", "--user")
    assert profile.read_text() == "first\nlast\n"


@pytest.mark.parametrize("end", ["kept", "lost"])
@pytest.mark.parametrize(
    ("shell", "file", "mine"),
    [
        ("bash", ".bashrc", "case x in\n  *) export MINE=1 ;;\nesac\n"),
        ("fish", ".config/fish/config.fish", "if true\n    set -gx MINE 1\nend\n"),
    ],
)
def test_only_the_lines_that_we_wrote_are_removed(cli, home, run, shell, file, mine, end):  # noqa: F811
    program = conda_prefix("shells", "zsh", "fish") / "bin" / shell if shell != "bash" else shell
    profile, marker = home / file, "# <<< gpu-arch <<<\n"

    def variables():
        done = run(
            program, "-i", "-c", "printenv MINE PYTHONPATH", input="", start_new_session=True
        )
        return done.stdout.splitlines()

    cli("enable", "--user", "--shell", shell)
    edited = profile.read_text().replace(marker, mine + (marker if end == "kept" else "")) + "#\n"
    profile.write_text(edited)
    cli("disable", "--user")
    assert profile.read_text() == f"{mine}#\n"

    profile.write_text(edited)
    assert cli("enable", "--user", "--shell", shell).code == 0
    assert variables() == ["1", str(home / ".local" / "share" / "gpu-arch" / "hook")]
    cli("disable", "--user")
    assert (profile.read_text(), variables()) == (f"{mine}#\n", ["1"])


def test_a_script_that_the_user_has_changed_is_theirs(cli, home):  # noqa: F811
    profile = home / ".bashrc"
    cli("enable", "--user")
    lines = profile.read_text().replace("esac", "  other) mine ;;\nesac").splitlines(keepends=True)
    profile.write_text("".join(lines))
    cli("enable", "--user")
    assert "still names the hook's folder" in cli("disable", "--user").out
    assert profile.read_text() == "".join(lines[2:-1])


def test_a_block_is_still_ours_after_an_editor_has_changed_the_line_ends(cli, home):  # noqa: F811
    profile = home / ".bashrc"
    profile.write_text("first\n")
    cli("enable", "--user")
    profile.write_bytes(profile.read_bytes().replace(b"\n", b"\r\n"))
    assert "already" in cli("enable", "--user").out
    cli("disable", "--user")
    assert profile.read_bytes() == b"first\r\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize("earlier", [[], ["/mine"]])
def test_the_shell_puts_the_folder_first_and_once(cli, home, run, shell, earlier):  # noqa: F811
    program = conda_prefix("shells", "zsh", "fish") / "bin" / shell if shell != "bash" else shell
    cli("enable", "--user", "--shell", shell)
    nested = f"{program} -i -c 'printenv PYTHONPATH'"
    env = {"PYTHONPATH": earlier[0]} if earlier else {}
    done = run(program, "-i", "-c", nested, env=env, input="", start_new_session=True)
    folder = home / ".local" / "share" / "gpu-arch" / "hook"
    assert done.stdout.splitlines()[-1].split(":") == [str(folder), *earlier]


def test_an_unknown_shell_is_refused(cli, home):  # noqa: F811
    said = cli("enable", "--user", "--shell", "tcsh")
    assert (said.code, list(home.iterdir())) == (2, [])


def test_another_sitecustomize_still_runs(hook, run, tmp_path):
    venv = Venv(tmp_path / "venv", pip=None, with_project=False)
    assert run(venv.python, "-c", SHOW, env={"PYTHONPATH": hook}).stdout == "_PipFinder None\n"
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.other = 'ran'")
    done = run(venv.python, "-c", SHOW, env={"PYTHONPATH": f"{hook}{os.pathsep}{tmp_path}"})
    assert (done.stdout, done.stderr) == ("_PipFinder ran\n", "")


def test_a_sitecustomize_of_the_users_is_not_written_over(cli, tmp_path):  # noqa: F811
    (tmp_path / "sitecustomize.py").write_text("mine")
    assert cli("shell-hook", "bash", "--folder", tmp_path).code == 2
    assert (tmp_path / "sitecustomize.py").read_text() == "mine"


@pytest.mark.parametrize("version", ["2.7", "3.6"])
def test_it_is_harmless_in_an_old_python(hook, run, version):
    python = conda_prefix(f"python-{version}", f"python={version}") / "bin" / "python"
    done = run(python, "-c", "print(1)", env={"PYTHONPATH": hook})
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_it_is_silent_once_gpu_arch_is_gone(hook, run, ecosystem, driver, tmp_path):
    module = hook / "_gpu_arch_user_hook.py"
    module.write_text(module.read_text().replace(str(ROOT), str(tmp_path)))
    venv = Venv(tmp_path / "venv", with_project=False)
    done = run(
        venv.python, "-m", "pip", "install", "torch", env=driver("6.1") | {"PYTHONPATH": hook}
    )
    assert (venv.installed(), done.stderr) == ({"torch==2.16.0"}, "")


def test_a_start_of_python_loads_no_module_of_ours(hook, run):
    show = (sys.executable, "-c", "import sys; print(*sys.modules)")
    plain, hooked = run(*show), run(*show, env={"PYTHONPATH": hook})
    added = set(hooked.stdout.split()) - set(plain.stdout.split())
    assert added - {"sitecustomize"} == set()
