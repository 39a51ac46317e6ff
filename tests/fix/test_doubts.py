"""`fix` says that a file needs no change only if it has judged it."""

from pathlib import Path

import pytest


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
