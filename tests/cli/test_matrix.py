from xml.etree import ElementTree

import pytest

from tests.doctor.conftest import *  # noqa: F403

RELEASES = "torch>=2.7,<=2.8.0"
PASCAL = ("--gpu", "6.1", "--platform", "linux_x86_64")


@pytest.fixture
def matrix(cli):
    return lambda *arguments: cli("matrix", *arguments)


def test_without_colour_the_words_and_this_machine_can_be_read(matrix):
    lines = [line.split() for line in matrix(RELEASES, *PASCAL).out.splitlines()]
    assert lines[3][:5] == ["Release", "CUDA", "3.7", "5.2", "[6.1]"]
    assert lines[4] == ["2.8.0", "12", "-", "-", "[-]", *["yes"] * 8, "measured"]
    assert lines[5] == "2.7.0 to 2.7.1 12 - yes [yes] yes yes yes yes yes yes - - measured".split()


def test_a_terminal_gets_colour(matrix, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[32myes" in matrix(RELEASES, *PASCAL).out


def test_an_unusual_gpu_gets_a_column_and_the_driver_counts_only_there(matrix):
    said = matrix("torch==2.8.0", *PASCAL, "--gpu", "12.1", "--driver", "11.8", "--json")
    verdicts = said.json["rows"][0]["verdicts"]
    assert (verdicts["12.0"], verdicts["12.1"]) == ("runs", "fails")


def test_a_projects_publisher_index_is_labelled_as_declared(matrix):
    (row,) = matrix("torch==2.7.0", "--source", "cu128", *PASCAL, "--json").json["rows"]
    assert (row["versions"], row["evidence"]) == (["2.7.0+cu128"], "declared")


def test_a_conda_name_shows_the_package_that_has_the_kernels(matrix):
    rows = matrix("pytorch==2.10.0", *PASCAL, "--json").json["rows"]
    assert {(row["name"], row["cuda"], row["verdicts"]["6.1"]) for row in rows} == {
        ("libtorch", 12, "runs"),
        ("libtorch", 13, "fails"),
    }


def test_markdown_is_a_table(matrix):
    lines = matrix(RELEASES, *PASCAL, "--format", "markdown").out.splitlines()
    assert r"| Pascal \[6.1\] |" in lines[2]
    assert lines[4].startswith("| 2.8.0 | 12 | - | - | - | yes |")


def test_svg_is_well_formed_whatever_the_title_holds(matrix):
    picture = ElementTree.fromstring(matrix(RELEASES, *PASCAL, "--format", "svg").out)
    words = list(filter(str.strip, picture.itertext()))
    assert "<=2.8.0" in words[0]
    assert (words.count("yes"), words.count("-"), words.count("[6.1]")) == (16, 6, 1)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["numpy"], "use one of bitsandbytes, ctranslate2, cudnn"),
        (["torch", "--source", "cu1"], "cu126"),
        (["torch>999"], "check the version"),
        (["to rch"], "write it like torch"),
    ],
)
def test_what_cannot_be_drawn_gets_a_remedy(matrix, arguments, remedy):
    said = matrix(*arguments, *PASCAL)
    assert (said.code, said.out) == (2, "")
    assert remedy in said.err
