"""A setting that may change what is installed is either followed or named."""

from pathlib import Path

import pytest

from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.uv_settings import parse_cutoff
from tests.doctor.environments import cli  # noqa: F401

PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["torch==2.8.0"]\n'
PIXI = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
GROUPED = '[environments]\na = { solve-group = "g" }\n'


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "XDG_CONFIG_HOME", "PIXI_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


def passed_over(files):
    """The first file is the one that is given."""
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    [listing] = read_listings([next(iter(files))])
    return [note.rpartition(", ")[2] for note in listing.notes if note.startswith("Not taken")]


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ('[tool.uv]\npackage = true\nlink-mode = "copy"\nno-sources = false', []),
        ('[tool.uv]\nfork-strategy = "requires-python"\n[tool.ruff]\nfix = true', []),
        ('[tool.uv]\nfork-strategy = "fewest"', ["tool.uv.fork-strategy"]),
        ("[tool.uv]\nof-next-year = 1", ["tool.uv.of-next-year"]),
        ('[tool.uv]\nresolution = "middle"', ["tool.uv.resolution"]),
        ('[tool.uv]\nexclude-newer = "3 months"', ["tool.uv.exclude-newer"]),
        ('[[tool.uv.index]]\nurl = "wheels"\nonly = ["a"]', ["tool.uv.index.only"]),
        ("[tool.poetry]\npackage-mode = false\n[tool.poetry.group.a]\noptional = true", []),
        ("[tool.poetry.dependencies]\na = { newest = 1 }", ["tool.poetry.dependencies.a.newest"]),
        ('[tool.pdm.resolution]\nexclude-newer = "7d"', ["tool.pdm.resolution.exclude-newer"]),
    ],
)
def test_in_a_project(tables, named):
    assert passed_over({"pyproject.toml": PROJECT + tables}) == named


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"pyproject.toml": PROJECT, "uv.toml": "no-sources = true"}, ["no-sources"]),
        (
            {"pyproject.toml": PROJECT + "[tool.poetry]", "poetry.toml": "solver.age = 7"},
            ["solver.age"],
        ),
        ({"pixi.toml": PIXI + GROUPED + '[tasks]\na = "b"\n[activation.env]\nA = "b"'}, []),
        ({"pixi.toml": PIXI + GROUPED + 'b = {solve-group = "g"}'}, ["environments.b.solve-group"]),
        ({"pixi.toml": PIXI + 'exclude-newer = "7d"'}, ["workspace.exclude-newer"]),
        ({"pixi.toml": PIXI + '[target.unix.dev]\na = "b"'}, ["target.unix.dev"]),
        ({"pixi.toml": PIXI + '[dependencies]\na = { md5 = "0" }'}, ["dependencies.a.md5"]),
        ({"pixi.toml": PIXI, ".pixi/config.toml": 'mirrors = { a = ["b"] }'}, ["mirrors"]),
        ({"environment.yml": "name: a\nprefix: /a\ndependencies: [a]\npins: [b]"}, ["pins"]),
        ({"pylock.toml": 'lock-version = "1.0"\npackages = []\nvariants = ["a"]'}, ["variants"]),
    ],
)
def test_in_other_files(files, named):
    assert passed_over(files) == named


@pytest.mark.parametrize("words", [["check", "-r"], ["suggest", "-r"], ["fix"]])
def test_each_command_names_it(cli, words):  # noqa: F811
    Path("pyproject.toml").write_text(PROJECT + "[tool.uv]\nof-next-year = 1")
    said = cli(*words, "pyproject.toml", "--gpu", "8.6", "--offline")
    assert "tool.uv.of-next-year" in said.out + said.err


@pytest.mark.parametrize("command", ["check", "suggest"])
def test_pips_own_cutoff_is_named(cli, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PIP_UPLOADED_PRIOR_TO", "P3D")
    said = cli(command, "torch==2.8.0", "--gpu", "8.6", "--offline", "--installer", "pip")
    assert "may change what is installed: pip's configuration, uploaded-prior-to" in (
        said.out + said.err
    )


@pytest.mark.parametrize("text", ["", "soon", "P1M", "1 week or so", "2025-13-01", "999999999 w"])
def test_a_cutoff_that_makes_no_sense_is_not_guessed_at(text):
    with pytest.raises(ValueError, match=r"duration|range|month"):
        parse_cutoff(text)
