"""A command with no CUDA in it is plain uv's: the same files, output, exit code and requests."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.pip_hook.sources import source_release
from tests.support.packages import wheel
from tests.uv.projects import files_in, tool_wheel, watch_uv, write_project

SHOW = "import os, signal, sys; print(sys.argv[1:], sorted(os.environ.items()), os.getcwd())"
SIGNALS = "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd"
#: The folder's `[tool.uv]` settings, and a line for the shell.
CASES = [
    ("", "uv pip install charm built"),
    ("", "uv pip install -qUr r.txt --target there --dry-run"),
    ("", "echo charm | uv -n pip install -r - -c <(echo 'charm<2')"),
    ("", "UV_CONSTRAINT=<(echo 'charm<2') uv pip install charm"),
    ("", "uv add --config-file <(echo \"resolution = 'lowest'\") charm"),
    ("", "echo 'print(1)' | uv run -"),
    ("dev-dependencies = ['charm']", "uv run charm"),
    ("", "uv pip install absent"),
    ("", "uv pip install --no-such-option charm"),
    ("", "uv pip sync r.txt --strict"),
    ("", "uv pip compile r.txt -o out.txt --generate-hashes"),
    ("", "uv --directory sub pip compile ../r.txt -o pylock.toml"),
    ("pip.output-file = 'out.txt'", "uv pip compile r.txt"),
    ("pip.output-file = 'r.txt'", "uv pip install charm"),
    ("pip.output-file = 'r.txt'", "uvx clock"),
    ("pip.no-deps = true", "uv pip install clock"),
    ("find-links = ['sub']", "uv add inhouse"),
    ("no-index = true", "uvx clock"),
    ("no-index = true", "uv sync"),
    ("managed = false", "uv run echo ran"),
    ("no-such-setting = 1", "uv run echo ran"),
    ("workspace.members = ['sub']", "uv add --package sub --dev built"),
    ("", "uv add -r r.txt --optional more --bounds exact"),
    ("", "uv add absent"),
    ("", "uv add --script own.py charm"),
    ("", "uv lock --dry-run"),
    ("", "cd sub; uv lock -U"),
    ("", "uv sync --locked"),
    ("", "UV_WORKING_DIR=sub uv sync --no-dev"),
    ("", "uv run sub/main.py --gpu 0 'a b' $'\\xff'"),
    ("", "uv run own.py"),
    ("", "uv run --locked echo ran"),
    ("", "uv run --isolated --with built -m built"),
    ("", "echo typed | uv run cat"),
    ("", "uv run sh -c 'exit 7'"),
    ("", "uv run sh -c 'kill -TERM $$'"),
    ("", f'uv run sh -c "{SIGNALS}"'),
    ("", f'trap "" HUP; uvx python -c "import os; os.system(\\"{SIGNALS}\\")"'),
    ("", f'f() {{ :; }}; export -f f; LC_ALL=C env a.b=1 uv run python -c "{SHOW}"'),
    ("", "uvx clock@1 --gpu 0"),
    ("", "uvx --from ./sub/inhouse-1-py3-none-any.whl --with charm python -V"),
    ("", "uvx absent"),
    ("", "uvx own.py"),
    ("", "uvx --help"),
    ("", "uv tool install clock --with built"),
    ("", "$REAL tool install -q clock --with 'charm==1'; uv tool upgrade clock"),
    ("", "uv tool upgrade --all"),
    ("", "uv remove unrelated"),
    ("", "uv version --bump minor"),
    ("", "uv export -o pylock.toml"),
    ("", "uv tree --package unrelated -d 1"),
    ("", "$REAL add -q --script own.py charm; uv run own.py"),
    ("", 'uv lock --script "$PWD/own.py"'),
    ("", "cat own.py | uv run -"),
    ("", "uv run --no-project --with-requirements r.txt -m charm"),
    ("", "uv venv -c --prompt mine"),
]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    for name in ("charm", "unrelated"):
        for version in ("1", "2"):
            wheel(folder, name, version, {f"{name}.py": ""})
    tool_wheel(folder, "clock", "1", "import sys; print(sys.argv[1:])", ["unrelated"])
    source_release(folder, "built", "1")
    return folder


@pytest.fixture
def outcome(uv, run, driver, profile, serve, packages, tmp_path, monkeypatch):
    """Runs a line in a new project and a new home, with the shims or without."""
    requests = []
    index = serve(packages, metadata=True, fault=lambda handler: requests.append(handler.path))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.index_url)
    monkeypatch.setenv("GPU_ARCH_CATALOG", "")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "home"))
    monkeypatch.setenv("REAL", shutil.which("uv"))
    app, calls = tmp_path / "app", watch_uv(monkeypatch)
    for name in ("uv", "uvx"):  # as the real ones are no scripts, these must keep every variable
        script = calls.with_name(name)
        script.write_text(script.read_text().replace("#!/bin/sh", "#!/bin/bash -p"))
    gpus = driver("6.1", "12.9", log=tmp_path / "detected")

    def start(settings, line, has_shims):
        for folder in (app, tmp_path / "home", tmp_path / "uv-cache"):
            shutil.rmtree(folder, ignore_errors=True)
        (tmp_path / "home").mkdir()
        write_project(app, '"unrelated"', f"[tool.uv]\n{settings}\n")
        write_project(app / "sub", '"charm"')
        wheel(app / "sub", "inhouse", "1")
        (app / "r.txt").write_text("charm<2\n")
        (app / "own.py").write_text("# /// script\n# dependencies = []\n# ///\n")
        (app / "sub" / "main.py").write_text("import charm, sys; print(ascii(sys.argv))")
        uv("venv", "--no-config", cwd=app).check_returncode()
        requests.clear()
        calls.write_text("")

        prefix = f". {profile}" if has_shims else ":"
        done = run("bash", "-c", f"{prefix}\n{line}", env=gpus, cwd=app)
        shims = re.escape(str(profile.parent)) + "/gpu-arch/bin:"
        output = [steady(re.sub(shims, "", text)) for text in (done.stdout, done.stderr)]
        left = list((tmp_path / "home").glob("gpu-arch*"))
        result = done.returncode, output, files_in(app), set(requests), left
        return result, len(calls.read_bytes().splitlines())

    return start


def steady(text):
    """Less the times and scratch names, and the lines that depend on what uv has in its cache."""
    text = re.sub(r" in [\d.]+m?s|\.tmp\w{6}|\('_', '[^']*'\),? ?", "", text)
    return re.sub(r"(?m)^ *(Prepared|Would download|Building|Built) .*\n", "", text)


@pytest.mark.parametrize(("settings", "line"), CASES)
def test_it_ends_as_plain_uv_does_after_one_question_at_most(outcome, tmp_path, settings, line):
    plain, plain_starts = outcome(settings, line, has_shims=False)
    ours, our_starts = outcome(settings, line, has_shims=True)
    assert ours == plain
    # uv must find a member, name a path, say which project it takes, or resolve `--with` apart.
    more = {"add --package": 2, "--from ./": 1, "sub/main.py": 1, "d --with": 1, "r.txt -m": 1}
    assert our_starts - plain_starts <= 1 + sum(more[sign] for sign in more if sign in line)
    assert not (tmp_path / "detected").exists()


@pytest.mark.parametrize("line", ["pip install charm", "add charm", "run true", "tool run python"])
def test_no_catalog_and_no_judge_is_loaded(uv, run, line):
    write_project(Path.cwd(), '"unrelated"')
    uv("venv")
    program = "from pip_gpu_arch.uv.launch import uv; uv()"
    words = [sys.executable, "-X", "importtime", "-c", program, *line.split()]
    done = run(*words, env={"GPU_ARCH_CATALOG": "", "GPU_ARCH_OVERRIDE": "6.1"}, input="")
    assert "pip_gpu_arch.uv.dispatch" in done.stderr
    assert not re.findall(r"gpu_arch\.(?:catalog|model|detect|judge|cli)", done.stderr)
