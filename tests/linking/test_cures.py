"""One ordinary command ends with a package that loads, as the real loader shows."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gpu_arch.linking import preload
from tests.linking import compiled
from tests.linking.compiled import library, named, opens
from tests.support.hosts import conda_prefix, pip_folder
from tests.support.packages import LINUX, binary, wheel
from tests.uv.conftest import profile, typed  # noqa: F401
from tests.uv.projects import PROJECT, files_in, tool_wheel, write_project

CUBLAS, PART = "libcublas.so.12", "libcublasLt.so.12"
WHEEL = "nvidia-cublas-cu12"
LOADS = "import ctypes\nassert ctypes.CDLL(__path__[0] + '/_C.so').run()\nprint('loaded')\n"
HASHES = "echo speech-gpu | $REAL pip compile -q --generate-hashes - -o r.txt"
BARRED = f"echo '{WHEEL}<0' > c.txt; (echo -c c.txt; echo speech-gpu) > r.txt"
AMPERE = {"FAKE_GPUS": "8.6"}


def cublas_wheel(folder, name=WHEEL, version="12.9"):
    """As in some real wheels, nothing leads from one library to the one beside it."""
    part = named(PART, "cublasLtCreate")
    main = library(CUBLAS, "cublasCreate", uses="cublasLtCreate", links=(part,))
    files = {f"nvidia/cublas/lib/{CUBLAS}": main, f"nvidia/cublas/lib/{PART}": part[1]}
    return wheel(folder, name, version, files, tag=LINUX)


def linked():
    return library(defines="run", uses="cublasCreate", links=(named(CUBLAS, "cublasCreate"),))


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    cublas_wheel(folder)

    wheel(folder, "nvidia-cublas-cu11", "11.12", {"nvidia/cublas/include/cublas.h": ""})
    for name, main, requires in [
        ("speech-gpu", opens(CUBLAS), []),
        ("infer-gpu", linked(), [f"{WHEEL}~=12.0; extra == 'cuda'", "charm; extra == 'test'"]),
        (
            "whole-gpu",
            library(
                defines="run", flags=compiled.rpath("../nvidia/cublas/lib"), links=(named(CUBLAS),)
            ),
            [WHEEL],
        ),
    ]:
        top = name.removesuffix("-gpu")
        files = {f"{top}/__init__.py": LOADS, f"{top}/_C.so": main}
        wheel(folder, name, "1", files, requires, ["cuda", "test"], tag=LINUX)
    tool_wheel(folder, "talker", "1", "import speech", ["speech-gpu"])
    for name, kernels in ("twin-gpu", "maxwell_to_blackwell"), ("twin", "cpu"):
        wheel(folder, name, "1", {"twin/state.so": binary(kernels)}, tag=LINUX)
    return folder


@pytest.fixture
def shell(typed, packages, serve, monkeypatch):  # noqa: F811
    """Runs a line after `setup` on an RTX 3090, where `$PIP` is the newest pip with our hook."""
    index = serve(packages, metadata=True).index_url
    monkeypatch.setenv("UV_DEFAULT_INDEX", index)
    monkeypatch.setenv("PIP_INDEX_URL", index)
    pip = f"env PYTHONPATH={pip_folder('pip')} gpu-arch pip --python .venv/bin/python"
    return lambda line, env=AMPERE, **options: typed(
        f"uv venv -q --allow-existing; {line}",
        env | {"PIP": pip, "REAL": shutil.which("uv")},
        **options,
    )


def python_of(version):
    return conda_prefix(f"python-{version}", f"python={version}") / "bin" / "python"


def site():
    return next(Path(".venv").glob("lib/*/site-packages"))


def names():
    return sorted(path.name.partition("-")[0] for path in site().glob("*.dist-info"))


@pytest.mark.parametrize("install", ["$PIP install", "uv pip install"])
@pytest.mark.parametrize(("name", "added"), [("speech", WHEEL), ("infer", "infer-gpu[cuda]")])
def test_a_missing_library_is_added_and_loads(shell, install, name, added):
    done = shell(f"{install} -q {name}-gpu; .venv/bin/python -c 'import {name}'")
    assert (done.stdout, f"Added {added}," in done.said[0]) == ("loaded\n", True), done.stderr
    assert (len(done.said), names()) == (2, sorted([f"{name}_gpu", "nvidia_cublas_cu12"]))


@pytest.mark.parametrize(
    "line",
    [
        "uv run --with talker talker",
        "uvx talker",
        "uv tool install -q talker; ~/talker",
        "uv init -q --script s.py; uv add -q --script s.py speech-gpu; "
        "echo 'import speech' >> s.py; uv run s.py | grep loaded",
    ],
)
def test_an_environment_of_uvs_own_gets_it_too(shell, line):
    done = shell(line)
    assert done.stdout == "loaded\n", done.stderr


@pytest.mark.parametrize(
    ("listed", "line"), [("", "add speech-gpu"), ('"speech-gpu"', "sync --no-dev")]
)
def test_in_a_project_the_next_sync_keeps_it(shell, listed, line):
    Path("pyproject.toml").write_text(PROJECT % listed)
    done = shell(f"uv {line}; $REAL sync --locked; .venv/bin/python -c 'import speech'")
    assert done.stdout == "loaded\n", done.stderr
    assert f"{WHEEL}==12.* ; sys_platform == 'linux'" in Path("pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("table", "option"),
    [("project.optional-dependencies", "--extra"), ("dependency-groups", "--group")],
)
def test_it_goes_into_the_list_that_needs_it_and_no_index_does(shell, table, option):
    Path("pyproject.toml").write_text(PROJECT % "" + f'[{table}]\ngpu = ["talker"]\n')
    done = shell(f"uv sync {option} gpu; .venv/bin/python -c 'import speech'; $REAL sync --locked")
    assert (done.stdout, names()) == ("loaded\n", []), done.stderr
    assert "into pyproject.toml" in done.stderr
    assert "127.0.0.1" not in Path("pyproject.toml").read_text()


def test_a_members_library_goes_into_that_member(shell):
    root = write_project(Path.cwd(), more='[tool.uv.workspace]\nmembers = ["member"]\n')
    member = write_project(Path("member"), '"speech-gpu"')
    done = shell("uv sync --package member; .venv/bin/python -c 'import speech'")
    assert done.stdout == "loaded\n", done.stderr
    assert (WHEEL in root.read_text(), WHEEL in member.read_text()) == (False, True)


def test_a_library_that_the_project_excludes_is_not_written_down(shell):
    text = PROJECT % '"speech-gpu"' + f'[tool.uv]\nexclude-dependencies = ["{WHEEL}"]\n'
    Path("pyproject.toml").write_text(text)
    shell("uv sync")
    assert (Path("pyproject.toml").read_text(), names()) == (text, ["speech_gpu"])


@pytest.mark.parametrize(
    "line",
    [
        "uv pip install --no-deps speech-gpu talker; uv pip install talker; .venv/bin/talker",
        "uv pip install talker; uv pip install --exact talker; .venv/bin/talker",
        "uv tool install -q talker; uv tool upgrade -q talker; ~/talker",
    ],
)
def test_a_later_command_brings_back_what_is_missing(shell, line):
    done = shell(line)
    assert done.stdout == "loaded\n", done.stderr


@pytest.mark.parametrize("line", ["uv remove twin", "$REAL remove twin --no-sync; uv sync"])
def test_a_gpu_build_keeps_the_files_that_go_with_its_twin(shell, line):
    Path("pyproject.toml").write_text(PROJECT % '"twin", "twin-gpu"')
    done = shell(f"uv sync; {line}")
    assert names() == ["twin_gpu"], done.stderr
    assert (site() / "twin" / "state.so").read_bytes() == binary("maxwell_to_blackwell")


def test_pips_report_lists_the_added_library(shell):
    done = shell("$PIP install speech-gpu --report report.json")
    listed = json.loads(Path("report.json").read_text())["install"]
    found = [(item["metadata"]["name"], item["requested"]) for item in listed]
    assert found == [("speech-gpu", True), (WHEEL, False)], done.stderr


def test_the_teams_lock_stays_as_it_is(shell):
    Path("pyproject.toml").write_text(PROJECT % '"speech-gpu"')
    shell("$REAL lock")
    before = files_in(Path())
    done = shell("uv sync")
    assert files_in(Path()) | {".venv": []} == before
    assert f"To mend it: uv add '{WHEEL}==12.*'" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "$PIP install --no-deps speech-gpu",
        "uv pip install --no-deps speech-gpu",
        f"{HASHES}; $PIP install -r r.txt",
        f"{HASHES}; uv pip install -r r.txt",
        "echo speech-gpu > r.txt; uv pip sync r.txt",
        "GPU_ARCH_MODE=warn uv pip install speech-gpu",
        f"{BARRED}; $PIP install -r r.txt",
        f"{BARRED}; uv pip install -r r.txt",
        f"echo {WHEEL} > x.txt; uv pip install --excludes x.txt speech-gpu",
    ],
)
def test_where_nothing_may_be_added_the_user_is_told(shell, line):
    done = shell(line)
    assert (names(), "which nothing here provides" in done.said[-1]) == (["speech_gpu"], True)


@pytest.mark.parametrize("install", ["$PIP install -q", "uv pip install"])
def test_an_addition_that_fails_is_told_with_its_cause(shell, install):
    done = shell(f"{BARRED}; {install} -r r.txt")
    assert (done.stdout, "tried just now, and failed: " in done.stderr) == ("", True)


def test_a_wheel_that_would_overwrite_anothers_files_is_not_added(shell):
    done = shell("uv pip install speech-gpu nvidia-cublas-cu11")
    assert names() == ["nvidia_cublas_cu11", "speech_gpu"]
    assert "that is built for nvidia-cublas-cu11" in done.stderr


@pytest.mark.parametrize("case", ["its own run path", "the system's", "no GPU"])
def test_what_works_today_gets_nothing_more(shell, packages, case):
    shutil.unpack_archive(next(packages.glob("*cu12*")), "system", "zip")
    line = "uv pip install speech-gpu"
    if case == "its own run path":
        line = "uv pip install whole-gpu"
    elif case == "the system's":
        line = f"LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD/system/nvidia/cublas/lib {line}"
    done = shell(line, {"FAKE_GPUS": ""} if case == "no GPU" else AMPERE)
    is_whole = case == "its own run path"
    assert (done.said, list(site().glob("*preload*")), len(names())) == ([], [], 1 + is_whole)


@pytest.mark.parametrize("install", ["$PIP install", "uv pip install", "uv add"])
def test_the_gpu_build_ends_on_top(shell, install):
    Path("pyproject.toml").write_text(PROJECT % "")
    done = shell(f"{install} twin-gpu; {install} twin")
    assert (site() / "twin/state.so").read_bytes() == binary("maxwell_to_blackwell"), done.stderr
    assert "Installed twin-gpu 1 again" in done.said[-1]


def test_a_private_build_is_not_swapped_for_the_indexs(shell, tmp_path):
    """Its kernels are not those that the catalog has of that release."""
    files = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": binary("maxwell_to_blackwell")}
    files["onnxruntime/capi/state.so"] = binary("maxwell_to_blackwell")
    private = tmp_path / "private"
    private.mkdir()
    wheel(private, "onnxruntime-gpu", "1.26.0", files, tag=LINUX)
    wheel(private, "onnxruntime", "1.26.0", {"onnxruntime/capi/state.so": binary("cpu")}, tag=LINUX)
    install = f"pip install --no-index -f {private}"
    done = shell(f"$REAL {install} onnxruntime-gpu; uv {install} onnxruntime")
    assert "install the same file again" in done.stderr


@pytest.fixture
def cured(shell):
    shell("uv pip install speech-gpu").check_returncode()
    return site().absolute()


def test_the_preload_file_needs_nothing_and_costs_other_imports_nothing(cured, run):
    copy = shutil.copytree(cured, "a copy")
    shutil.rmtree(".venv")
    start = f"import site, sys; site.addsitedir({str(copy)!r}); "
    for python in sys.executable, *map(python_of, ["3.8", "3.15"]):
        assert run(python, "-S", "-c", start + "import speech").stdout == "loaded\n"
    others = (
        "import json, importlib.util as u; u.find_spec('speech'); print('ctypes' in sys.modules)"
    )
    assert run(sys.executable, "-S", "-c", start + others).stdout == "False\n"

    shutil.rmtree(Path(copy, "nvidia"))
    Path(copy, "speech/__init__.py").write_text("")
    done = run(sys.executable, "-S", "-c", start + "import speech")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_second_run_changes_nothing_and_an_unneeded_file_goes(cured, shell):
    paths = list(map(Path, preload.paths_in(str(cured))))
    times = [path.stat().st_mtime_ns for path in paths]
    assert shell("uv pip install --reinstall-package speech-gpu speech-gpu").said == []
    assert [path.stat().st_mtime_ns for path in paths] == times
    shell("uv pip uninstall speech-gpu; uv pip install whole-gpu")
    assert not any(path.exists() for path in paths)


@pytest.mark.parametrize("failing", [0, 1, 2])
@pytest.mark.parametrize("trouble", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_python_still_starts_if_the_write_is_cut_short(
    tmp_path, run, monkeypatch, failing, trouble
):
    calls, sync = [], os.fsync

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing + 1:
            raise trouble
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    table = {"speech": ["nvidia/a.so"]}
    with pytest.raises(type(trouble)):
        preload.write(str(tmp_path), table)
    done = run(sys.executable, "-S", "-c", f"import site; site.addsitedir({str(tmp_path)!r})")
    assert (done.stderr, preload.written(str(tmp_path))) == ("", {})
    preload.write(str(tmp_path), table)
    assert preload.written(str(tmp_path)) == table
