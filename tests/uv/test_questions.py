"""A question writes nothing: a refusal changes no file, and a fit ends as plain uv does."""

import re
import shutil
import sys

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from tests.uv.projects import files_in, write_project

GTX_1060, RTX_3090 = ("6.1", "12.9"), ("8.6", "13.5")
FOR_LOCKS = ["--upgrade", "-qU", "-P torch", "--frozen", "--locked", "UV_FROZEN=1", "UV_LOCKED=1"]
FLAGS = {
    "sync": [*FOR_LOCKS, "--dry-run", "--check", "--extra ml", "--no-install-package torch"],
    "run {} true": [*FOR_LOCKS, "--isolated", "--no-sync", "UV_NO_SYNC=1", "--no-project"],
    "add {} unrelated": [*FOR_LOCKS, "--dev", "--optional ml", "--no-sync", "UV_NO_SYNC=1"],
    "add {} torch==2.16.0": ["--group gpu", "--no-sync", "--raw", "UV_NO_SYNC=1"],
    "pip install {} torch==2.16.0": ["--dry-run", "--upgrade", "--target there", "--no-deps"],
    "pip sync {} new.txt": ["--dry-run", "--reinstall"],
    "pip compile {} new.txt -o out.txt": ["--upgrade", "--generate-hashes", "--universal"],
    "pip compile {} old.txt -o out.txt": ["--no-annotate", "-U"],
}
FOR_ALL = ["-q", "--directory sub", "UV_WORKING_DIR=sub", "--project sub"]


@st.composite
def command_lines(draw):
    command = draw(st.sampled_from(sorted(FLAGS)))
    flags = draw(st.lists(st.sampled_from(FLAGS[command] + FOR_ALL), max_size=2, unique=True))
    return (command if "{}" in command else command + " {}").format(" ".join(flags))


@pytest.fixture
def end_of(uv, run, driver, tmp_path):
    """Runs a line in a new project, in which torch 2.7.1 is locked or nothing is."""
    folder, saved = tmp_path / "app", tmp_path / "saved"
    write_project(folder, '"torch"', '[project.optional-dependencies]\nml = ["warp-lang"]\n')
    (folder / "sub").mkdir()
    for place in (folder, folder / "sub"):
        (place / "new.txt").write_text("torch==2.16.0\n")
        (place / "old.txt").write_text("torch==2.7.1\n")
    uv("venv", cwd=folder).check_returncode()
    uv("lock", "--upgrade-package", "torch==2.7.1", cwd=folder).check_returncode()
    folder.rename(saved)

    def start(program, line, is_locked, machine):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(saved, folder, symlinks=True)
        if not is_locked:
            (folder / "uv.lock").unlink()
        variables = dict(word.split("=") for word in line.split() if word.startswith("UV_"))
        words = [word for word in line.split() if not word.startswith("UV_")]
        before = files_in(folder)
        done = run(*program, *words, env=driver(*machine) | variables, cwd=folder)
        return done, before, files_in(folder)

    return start


def steady(text):
    """Less the times, and the line that depends on what uv has in its cache."""
    return re.sub(r" in [\d.]+m?s|Prepared .*\n|Would download .*\n", "", text)


@settings(
    max_examples=6,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(command_lines(), st.booleans(), st.sampled_from([GTX_1060, RTX_3090]))
@example("sync --upgrade", True, GTX_1060)
@example("run -qU true", True, GTX_1060)
@example("sync --dry-run", False, RTX_3090)
@example("run --isolated true", False, RTX_3090)
@example("run UV_NO_SYNC=1 true", False, GTX_1060)
@example("add torch", False, RTX_3090)
@example("--directory sub pip compile old.txt -o out.txt", True, GTX_1060)
def test_a_refusal_changes_no_file_and_a_fit_is_plain_uv(end_of, line, is_locked, machine):
    ours, before, after = end_of([sys.executable, "-m", "gpu_arch", "uv"], line, is_locked, machine)
    plain, _, after_plain = end_of(["uv"], line, is_locked, machine)
    is_misfit = machine == GTX_1060 and bool(
        re.search(r"torch\W+(version\W+)?2\.16\.0|warp.lang\W+1\.20", f"{after_plain} {plain}")
    )

    if ours.said and ours.returncode:
        assert (is_misfit, ours.returncode, after) == (True, 1, before), ours.stderr
        assert "UV_NO_SYNC" not in line or "add" in line
        return
    assert ours.returncode == plain.returncode, ours.stderr
    if not is_misfit:
        assert (after, steady(ours.stdout)) == (after_plain, steady(plain.stdout)), ours.stderr
        assert steady(ours.stderr) == steady(plain.stderr)
    if machine == GTX_1060:
        assert "torch-2.16.0.dist-info" not in after[".venv"]
