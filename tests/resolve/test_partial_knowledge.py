"""Advice where an index, an sdist or a platform gives less than a wheel's full metadata."""

import io
import tarfile

import pytest

from tests.support.ecosystem import MIDDLE, OLD
from tests.support.packages import torch_wheel, wheel

CODE = {"module.py": "def work():\n    return 1\n"}
PASCAL = ("--gpu", "6.1", "--driver", "12.9")
NEEDS_OLD_TORCH = "Requires-Dist: torch<91\n"


def write_sdist(folder, version, files):
    with tarfile.open(folder / f"speech-{version}.tar.gz", "w:gz") as tar:
        for name, text in {**files, "speech/work.py": CODE["module.py"]}.items():
            member = tarfile.TarInfo(f"speech-{version}/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))


@pytest.mark.parametrize(
    ("files", "torch", "unfollowed"),
    [
        ({"PKG-INFO": f"Metadata-Version: 2.2\n{NEEDS_OLD_TORCH}"}, ["90"], []),
        ({"PKG-INFO": f"Metadata-Version: 2.1\n{NEEDS_OLD_TORCH}"}, ["90"], ["speech"]),
        (
            {
                "PKG-INFO": "Name: speech",
                "speech.egg-info/requires.txt": "torch<91\n[gpu]\ntorch>99",
            },
            ["90"],
            ["speech"],
        ),
        ({"PKG-INFO": "Metadata-Version: 2.4\nDynamic: requires-dist\n"}, [], ["speech"]),
    ],
)
def test_an_sdist_is_read_once_for_what_it_states(
    files, torch, unfollowed, cli, use_index, tmp_path
):
    torch_wheel(tmp_path, "90", OLD)
    torch_wheel(tmp_path, "91", OLD)
    write_sdist(tmp_path, "1", files)
    server = use_index(tmp_path)
    for _ in range(2):
        said = cli("suggest", "speech", *PASCAL, "--json")
        assert [package["version"] for package in said.json["packages"]] == torch
        assert (said.code, said.json["unfollowed"]) == (0, unfollowed)
    assert server.sent["speech-1.tar.gz"] == (tmp_path / "speech-1.tar.gz").stat().st_size


def test_fix_moves_an_sdist_that_rules_out_the_fit(cli, use_index, tmp_path):
    torch_wheel(tmp_path, "90", OLD)
    torch_wheel(tmp_path, "91", MIDDLE)
    write_sdist(tmp_path, "1", {"PKG-INFO": f"Metadata-Version: 2.1\n{NEEDS_OLD_TORCH}"})
    write_sdist(tmp_path, "2", {"PKG-INFO": "Metadata-Version: 2.1\n"})
    use_index(tmp_path)
    file = tmp_path / "requirements.txt"
    file.write_text("torch==90\nspeech==1\n")
    said = cli("fix", file, "--write", "--gpu", "12.0")
    assert file.read_text().split() == ["torch==91", "speech==2"]
    assert "Not followed, so they may not allow these releases: speech" in said.out


def test_offline_a_pin_that_must_move_to_an_unknown_release_gives_no_advice(cli, tmp_path):
    file = tmp_path / "requirements.txt"
    file.write_text("tensorflow==2.10.0\nkeras==2.10.0\n")
    where = ("--platform", "linux_x86_64", "--python-version", "3.10", "--offline")
    said = cli("fix", file, "--write", "--gpu", "9.0", *where)
    assert (said.code, "Cannot tell what fits: keras" in said.out) == (1, True), said
    assert file.read_text() == "tensorflow==2.10.0\nkeras==2.10.0\n"


@pytest.mark.parametrize(("newest_needs", "count"), [("torch", 1), ("torch===2.7.1", 0)])
def test_a_newer_framework_is_not_worth_an_older_application(
    newest_needs, count, ecosystem, serve, cli, tmp_path, monkeypatch
):
    wheel(tmp_path, "app", "1", CODE, ["torch"])
    wheel(tmp_path, "app", "2", CODE, [newest_needs])
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", serve(tmp_path).index_url)
    found = cli("suggest", "app", "torch", *PASCAL, "--json").json
    assert min(len(found["alternatives"]), 1) == count


def test_an_index_that_refuses_one_name_is_asked_for_the_next(
    ecosystem, serve, cli, tmp_path, monkeypatch
):
    def refuses_what_it_lacks(handler):
        name = handler.path.removeprefix("/simple/").strip("/")
        is_lacking = handler.path.startswith("/simple/") and name not in ("app", "inner")
        return is_lacking and not handler.reply(403)

    wheel(tmp_path, "app", "1", CODE, ["unrelated", "inner"])
    wheel(tmp_path, "inner", "1", CODE, ["torch"])
    server = serve(tmp_path, fault=refuses_what_it_lacks)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.index_url)
    said = cli("check", "unrelated", "app", *PASCAL)
    assert (said.code, "it brings torch" in said.out) == (1, True), said
    assert said.err.count("HTTP 403") == 1


def test_a_release_for_the_platform_is_named_where_the_pinned_one_has_none(
    cli, use_index, tmp_path
):
    torch_wheel(tmp_path, "90", OLD, tag="py3-none-win_amd64")
    torch_wheel(tmp_path, "91", OLD)
    use_index(tmp_path)
    assert cli("suggest", "torch==90", *PASCAL, "--json").json["command"].endswith("torch==91")
    said = cli("check", "torch==90", *PASCAL)
    assert "torch 91 has one" in said.out + said.err
