"""Requirements that a build backend takes from files are judged and fixed in those files."""

from pathlib import Path

import pytest

PROJECT = '[project]\nname = "app"\nversion = "1"\n'
DYNAMIC = PROJECT + 'dynamic = ["dependencies", "optional-dependencies"]\n'
SETUPTOOLS = (
    '[tool.setuptools.dynamic]\ndependencies = { file = "main.txt" }\n'
    'optional-dependencies.gpu = { file = ["gpu.txt"] }\n'
)
HATCH = (
    '[tool.hatch.metadata.hooks.requirements_txt]\nfiles = ["main.txt"]\n'
    'optional-dependencies.gpu = ["gpu.txt"]\n'
)


@pytest.mark.parametrize("tables", [SETUPTOOLS, HATCH + "[tool.uv]\n"], ids=["pip", "uv"])
def test_the_named_file_is_edited(fix, tables):
    Path("main.txt").write_text("unrelated\n")
    Path("gpu.txt").write_text("torch==2.16.0  # new\njax[cuda12]\n")
    record = '\n[tool.gpu-arch]\ngpus = ["6.1"]\n' if "[tool.uv]" in tables else ""
    assert fix("pyproject.toml", DYNAMIC + tables, "6.1") == DYNAMIC + tables + record
    assert Path("main.txt").read_text() == "unrelated\n"
    assert Path("gpu.txt").read_text().startswith("torch==2.7.")


def test_what_is_brought_is_pinned_beside_its_parent(fix):
    Path("main.txt").write_text("unrelated\n")
    Path("gpu.txt").write_text("viewer")
    fix("pyproject.toml", DYNAMIC + SETUPTOOLS, "6.1")
    assert Path("gpu.txt").read_text().startswith("viewer\ntorch==2.7.1")


def test_a_named_file_that_is_absent_is_an_error(fix):
    fix("pyproject.toml", DYNAMIC + SETUPTOOLS, "6.1", code=2)
    assert "main.txt is not a file" in fix.said.err
