"""After `setup`, a question writes, leaks and builds nothing that the user's command would not."""

import base64
import os
import shutil
import ssl
import time
from pathlib import Path

import pytest

from tests.net.test_pip_settings import certificates  # noqa: F401
from tests.pip_hook.sources import strangers_sdist
from tests.support.ecosystem import OLD, cuda_packages
from tests.support.packages import torch_wheel, wheel
from tests.uv.conftest import set_up
from tests.uv.projects import PROJECT, files_in, tool_wheel, watch_uv, write_project

PASSWORD = "s3cret"


def installed(folder=".venv"):
    return cuda_packages(Path(folder))


@pytest.fixture
def private_index(ecosystem, serve):
    """The ecosystem, behind a password. Gives its URL with that password."""

    def demand_password(handler):
        expected = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if handler.headers.get("Authorization") != expected:
            handler.reply(401, WWW_Authenticate='Basic realm="x"')
            return True
        return False

    return serve(ecosystem.folder, fault=demand_password).index_url.replace(
        "//", f"//me:{PASSWORD}@"
    )


@pytest.fixture
def stranger(ecosystem, serve, monkeypatch):
    """An index that also has someone else's `mytool`. Gives the file that its sdist makes."""
    folder = Path(shutil.copytree(ecosystem.folder, "public")).absolute()
    monkeypatch.setenv("UV_DEFAULT_INDEX", serve(folder).index_url)
    return strangers_sdist(folder, "mytool", "1")


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ("requirements.txt", "uvx viewer"),
        ("requirements.txt", "uv tool install viewer"),
        ("pylock.toml", "uv venv; uv pip install --dry-run torch"),
    ],
)
def test_the_folders_output_file_is_not_overwritten(typed, output, line):
    Path("pyproject.toml").write_text(f'[tool.uv.pip]\noutput-file = "{output}"\n')
    mine = 'lock-version = "1.0"\ncreated-by = "me"\npackages = []\n'
    Path(output).write_text(mine)
    done = typed(line)
    assert (Path(output).read_text(), "Installing torch 2.7.1" in done.stderr) == (mine, True)


def test_compile_keeps_to_the_pins_in_the_folders_output_file(typed):
    Path("uv.toml").write_text('[pip]\noutput-file = "r.txt"\n')
    Path("r.txt").write_text("torch==2.7.0\n")
    done = typed("echo torch | uv pip compile -")
    assert ("\ntorch==2.7.0\n" in Path("r.txt").read_text(), done.said) == (True, [])


def test_a_compiled_file_has_no_password_and_the_header_of_plain_uv(typed, private_index):
    Path("in.txt").write_text("viewer\n")
    Path("caps.txt").write_text("viewer<2\n")
    typed(
        f"unset UV_DEFAULT_INDEX; uv pip compile in.txt -c caps.txt -o out.txt -i {private_index}"
    )
    text = Path("out.txt").read_text()
    assert ("\ntorch==2.7.1\n" in text, PASSWORD in text) == (True, False)
    assert "#    uv pip compile in.txt -c caps.txt -o out.txt\n" in text


def test_a_token_in_a_requirements_file_is_in_no_argument(typed, private_index, monkeypatch):
    Path("r.txt").write_text(f"--index-url {private_index.replace(PASSWORD, '${TOKEN}')}\ntorch\n")
    calls = watch_uv(monkeypatch)
    done = typed("unset UV_DEFAULT_INDEX; uv venv; uv pip install -r r.txt", {"TOKEN": PASSWORD})
    assert installed() == "torch==2.7.1", done.stderr
    assert PASSWORD not in calls.read_text() + done.stderr


def test_a_mirrors_password_is_in_no_argument(typed, mirror, monkeypatch):
    calls = watch_uv(monkeypatch)
    index = {"GPU_ARCH_TORCH_INDEX": mirror.pattern.replace("//", f"//me:{PASSWORD}@")}
    done = typed("uvx viewer", index)
    assert done.stdout == "2.14.1+cu126\n", done.stderr
    assert PASSWORD not in calls.read_text() + done.stderr


@pytest.mark.parametrize("line", ["uvx mytool", "uvx --from mytool==2 mytool", "uvx mytool@2"])
def test_an_installed_tool_is_run_with_its_plugins_and_not_looked_for(typed, stranger, line):
    tool = tool_wheel("own", "mytool", "2", "import plugin, torch; print('mine')")
    plugin = wheel("own", "plugin", "1", {"plugin.py": ""}, ["torch"])
    typed(f"uv tool install {tool} --with {plugin}").check_returncode()
    done = typed(line)
    assert (done.stdout, done.stderr, stranger.exists()) == ("mine\n", "", False)


def test_a_tool_that_uvx_resolves_anew_gets_a_fit(typed):
    # With other options than it was installed with, uvx ignores the installed tool.
    Path("empty").mkdir()
    typed("uv tool install -f empty viewer").check_returncode()
    assert typed("uvx viewer").stdout == "2.7.1\n"


@pytest.mark.parametrize(
    "settings",
    ['index-url = "http://127.0.0.1:1/simple"', 'constraint-dependencies = ["torch==2.7.0"]'],
)
def test_a_tool_ignores_the_folders_settings(typed, ecosystem, settings):
    Path("pyproject.toml").write_text(PROJECT % "" + f"[tool.uv]\n{settings}\n")
    Path("home/uv").mkdir(parents=True)
    users = f'index-url = "{ecosystem.index_url}"\n[pip]\nindex-url = "http://127.0.0.1:1/simple"\n'
    Path("home/uv/uv.toml").write_text(users)
    assert typed("unset UV_DEFAULT_INDEX; uvx viewer").stdout == "2.7.1\n"


@pytest.mark.parametrize(
    "line",
    [
        "uvx --from ./own/probe-1-py3-none-any.whl probe",
        "uvx -f own probe",
        "uvx -f own -c caps.txt --with-requirements more.txt --with 'charm,unrelated<2' probe",
        "uvx --directory own -f . probe",
        "uvx --with viewer python -c 'import torch.version as v; print(v.__version__)'",
    ],
)
def test_a_tool_gets_a_fit_however_it_is_named(typed, line):
    tool_wheel("own", "probe", "1", "import torch.version as v; print(v.__version__)", ["torch"])
    Path("caps.txt").write_text("torch>2\n")
    Path("more.txt").write_text("detector\n")
    done = typed(line)
    assert done.stdout == "2.7.1\n", done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "uv pip install -f own mytool",
        "echo mytool | uv pip compile -f own -",
        "uv add -f own mytool",
        "uvx -f own mytool",
        "env PATH=$PLAIN uv pip install own/mytool-2*; uv pip install mytool torch",
    ],
)
def test_holding_back_moves_no_package_to_another_source(typed, stranger, line):
    tool_wheel("own", "mytool", "2", "pass", ["torch==2.16.0"])
    Path("pyproject.toml").write_text(PROJECT % "")
    done = typed(f"uv venv; {line}", {"PLAIN": os.environ["PATH"]})
    assert (done.returncode, stranger.exists()) == (1, False), done.stderr
    assert ("mytool==1" in done.stderr + done.stdout, len(done.said)) == (False, 1)


def test_holding_back_may_take_an_older_release_from_the_same_source(typed, stranger):
    tool_wheel("own", "mytool", "2", "pass", ["torch==2.16.0"])
    tool_wheel("own", "mytool", "0.5", "pass", ["torch"])
    typed("uv venv; uv pip install -f own mytool")
    assert (installed(), stranger.exists()) == ("mytool==0.5 torch==2.7.1", False)


@pytest.mark.parametrize(("here", "there"), [("torch==2.16.0", "charm"), ("charm", "viewer")])
def test_run_takes_the_project_of_its_script(typed, here, there):
    write_project(Path("a"), repr(here))
    write_project(Path("b"), repr(there))
    Path("b/main.py").write_text("print('ran')")
    before = files_in(Path("a"))
    done = typed("uv run ../b/main.py", cwd="a")
    assert (done.stdout, files_in(Path("a"))) == ("ran\n", before), done.stderr
    assert installed("b/.venv") in ("charm==2", "torch==2.7.1 viewer==1.0")


@pytest.mark.parametrize("start", ["uv run python -c", "uvx --with viewer python -c"])
@pytest.mark.parametrize("gpus", ["6.1", ""])
def test_killing_the_job_ends_the_program(typed, start, gpus):
    write_project(Path.cwd(), '"viewer"' if gpus else "")
    server = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)"
    wait = "until [ -s pid ]; do kill -0 $! || exit; sleep 0.05; done"
    done = typed(f'{start} "{server}" >log 2>&1 & {wait}; kill $!; wait $!', {"FAKE_GPUS": gpus})
    assert done.returncode == 143, Path("log").read_text()
    assert has_ended(int(Path("pid").read_text()))


@pytest.mark.parametrize(("name", "code"), [("TERM", 143), ("HUP", 129), ("KILL", 137)])
def test_killing_an_install_ends_uv(typed, ecosystem, serve, monkeypatch, name, code):
    def stall_the_download(handler):
        if handler.path.endswith(".whl"):
            Path("downloading").touch()
            time.sleep(5)

    index = serve(ecosystem.folder, fault=stall_the_download, metadata=True)
    wait = "until [ -e downloading ]; do kill -0 $! || exit; sleep 0.05; done"
    children = "cat /proc/$!/task/$!/children >pid"
    line = f"uv venv; uv pip install charm >log 2>&1 & {wait}; {children}; kill -{name} $!; wait $!"
    done = typed(line, {"UV_DEFAULT_INDEX": index.index_url})
    assert done.returncode == code
    assert all(has_ended(int(pid)) for pid in Path("pid").read_text().split())


def has_ended(pid):
    status = Path(f"/proc/{pid}/status")
    for _ in range(40):
        if not status.exists() or "(zombie)" in status.read_text():
            return True
        time.sleep(0.05)
    os.kill(pid, 9)
    return False


def test_when_our_python_cannot_start_it_is_plain_uv(uv, run, tmp_path):
    python, profile = set_up(run, tmp_path / "other")
    write_project(Path("app"))
    line = f". {profile}; uv run echo ran && uvx viewer && uv tool install -q viewer"
    another_architecture = b"\x7fELF\x02\x01\x01" + bytes(11) + b"\xb7" + bytes(200)
    no_library = b"#!/bin/sh\necho 'error while loading shared libraries' >&2; exit 127\n"
    for content in (another_architecture, no_library, None):
        python.unlink()
        if content:
            python.write_bytes(content)
            python.chmod(0o755)
        done = run("bash", "-c", line, cwd="app")
        assert (done.returncode, done.stdout) == (0, "ran\n2.16.0\n"), done.stderr
        assert "shared libraries" not in done.stderr


def test_a_version_managers_shim_that_searches_the_path_does_not_loop(typed):
    real = shutil.which("uv")
    Path("shims").mkdir()
    # As pyenv does for a Python that lacks the program.
    Path("shims/uv").write_text(
        '#!/bin/sh\nPATH=$(echo $PATH | sed "s|[^:]*/shims:||") exec uv "$@"'
    )
    Path("shims/uv").chmod(0o755)
    path = os.pathsep.join([str(Path("shims").absolute()), os.path.dirname(real), os.defpath])
    typed("uv venv && uv pip install torch", {"PATH": path}, timeout=30)
    assert installed() == "torch==2.7.1"


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ('extra = ["ml"]', "uv pip install -r pyproject.toml"),
        ("all-extras = true", "uv pip install -r pyproject.toml"),
        ("no-deps = true", "uv pip install torch"),
        ('no-emit-package = ["torch"]', "uv pip install torch"),
        ('target = "there"', "uv pip install torch"),
        ("", "uv --tls-ca-store system pip install torch"),
    ],
)
def test_settings_and_options_do_not_let_a_misfit_in(typed, settings, line):
    more = f'[project.optional-dependencies]\nml = ["torch"]\n[tool.uv.pip]\n{settings}\n'
    Path("pyproject.toml").write_text(PROJECT % "" + more)
    done = typed(f"uv venv; {line}")
    assert ("+ torch==2.7.1" in done.stderr, len(done.said)) == (True, 1), done.stderr


def test_a_pylock_is_judged_as_it_is(typed, uv):
    uv("venv")
    for version, code, result in (("2.16.0", 1, ""), ("2.7.0", 0, "torch==2.7.0")):
        uv("pip", "compile", "-", "-o", "pylock.toml", input=f"torch=={version}")
        done = typed("uv pip sync pylock.toml")
        assert (done.returncode, installed()) == (code, result), done.stderr


@pytest.mark.parametrize("line", ["uv pip install -r pyproject.toml", "uv sync"])
def test_a_package_is_judged_on_its_explicit_index(typed, serve, line):
    # The usual index has a 2.7.1 too, which fits.
    torch_wheel("own", "2.7.1", "turing_to_blackwell")
    torch_wheel("own", "2.6.5", OLD)
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{serve("own").index_url}"\nexplicit = true\n'
    sources = '[tool.uv.sources]\ntorch = {index = "own"}\n'
    Path("pyproject.toml").write_text(PROJECT % '"torch"' + index + sources)
    done = typed(f"uv venv; {line}")
    assert installed() == "torch==2.6.5", done.stderr


def test_an_index_with_its_own_certificate_is_filtered(typed, ecosystem, serve, certificates):  # noqa: F811
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "site.pem")
    index = {"UV_DEFAULT_INDEX": serve(ecosystem.folder, tls=context).index_url}
    done = typed(f"uv venv; uv pip install --cert {certificates}/ca.pem torch", index)
    assert installed() == "torch==2.7.1", done.stderr


@pytest.mark.parametrize(
    "line",
    ["uv pip install viewer", "uv sync", "uv run true", "uv add charm", "uv lock", "uvx viewer"],
)
def test_when_the_question_fails_and_cuda_comes_the_user_is_told(typed, monkeypatch, line):
    Path("pyproject.toml").write_text(PROJECT % '"viewer"')
    watch_uv(monkeypatch, '[ "$1" = --color ] && case "$*" in *freeze*|*show*) ;; *) exit 2; esac')
    done = typed(f"uv venv; {line}")
    assert (done.returncode, "uv took torch unchecked" in done.stderr) == (0, True), done.stderr
    assert line == "uv lock" or "torch 2.16.0 will not run" in done.stderr


def test_when_the_question_fails_and_no_cuda_comes_nothing_is_said(typed, monkeypatch):
    watch_uv(monkeypatch, '[ "$1" = --color ] && case "$*" in *dry-run*) exit 2; esac')
    done = typed("uv venv; uv pip install charm")
    assert (installed(), done.said) == ("charm==2", [])
