"""`fix` says that a file needs no change only if it has judged it."""

from pathlib import Path

import pytest

WORKSPACE_LOCK = """\
version = 1
requires-python = ">=3.10"
manifest = { members = ["app"] }

[[package]]
name = "app"
version = "1.0"
source = { virtual = "app" }
dependencies = [{ name = "torch" }]
metadata = { requires-dist = [{ name = "torch" }] }

[[package]]
name = "torch"
version = "2.1.2"
source = { registry = "https://example.org/simple" }
wheels = [{ url = "https://example.org/torch-2.1.2-cp311-cp311-manylinux1_x86_64.whl" }]
"""


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("some-trainer\n", ["--offline"], "could not be read"),
        ("no-such-package\n", [], "no-such-package"),
        ("torch @ git+https://example.invalid/torch\n", [], "built from source"),
        ("torch==2.7.1\ntorch-source @ git+https://example.invalid/x\n", [], None),
    ],
)
def test_with_nothing_judged_it_could_not_tell(fix, text, options, reason):
    fix("r.txt", text, "6.1", *options, code=2 if reason else 0)
    if reason:
        assert "could not tell what r.txt needs" in fix.said.err
        assert reason in fix.said.err
        assert "needs no change" not in fix.said.out
    else:
        assert "Not judged: torch-source" in fix.said.out


def test_the_json_has_the_reason_too(fix):
    fix("r.txt", "some-trainer\n", "6.1", "--offline", "--json", code=2)
    assert fix.said.json["notes"][-1].startswith("could not tell")


def test_a_pyproject_that_only_configures_tools_is_passed_over(fix, cli):
    Path("pyproject.toml").write_text("[tool.black]\nline-length = 100\n")
    Path("requirements.txt").write_text("torch==2.1.2\n")
    assert cli("fix", "--gpu", "12.0", "--json").json["files"] == ["requirements.txt"]


@pytest.mark.parametrize("groups", ["", "[dependency-groups]\ndev = []\n"])
def test_a_workspace_root_that_is_no_project_is_judged_by_its_lock(fix, cli, groups):
    Path("pyproject.toml").write_text(f'[tool.uv.workspace]\nmembers = ["app"]\n{groups}')
    Path("uv.lock").write_text(WORKSPACE_LOCK)
    for gpu, code in (("8.6", 0), ("12.0", 1)):
        options = ("--gpu", gpu, "--driver", "13.0", "--offline", "--python-version", "3.11")
        checked = cli("check", "-r", "pyproject.toml", *options)
        assert (checked.code, "torch 2.1.2" in checked.out) == (code, True), checked
        fixed = cli("fix", *options)
        assert (fixed.code, "--upgrade-package 'torch>=2.8.0'" in fixed.out) == (
            code,
            bool(code),
        ), fixed
