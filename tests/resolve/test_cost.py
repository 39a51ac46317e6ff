"""What the plan fetches, how far it searches, and what it says meanwhile."""

import pytest

from gpu_arch.net.deadline import Deadline
from gpu_arch.resolve.offers import CUT_SHORT
from tests.support.packages import wheel
from tests.support.server import delayed

CODE = {"module.py": "def work():\n    return 1\n"}
PASCAL = ("--gpu", "6.1", "--driver", "12.9")


@pytest.fixture
def own_index(ecosystem, serve, monkeypatch, tmp_path):
    """Serves `tmp_path` beside the ecosystem."""

    def start(**options):
        server = serve(tmp_path, **options)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.index_url)
        return server

    return start


def answers_anything(handler):
    if handler.path.endswith(".metadata"):
        handler.reply(200, b"<html>Sign in</html>")
        return True
    return False


@pytest.mark.parametrize(
    ("options", "is_fetched"),
    [({"metadata": True}, False), ({}, True), ({"fault": answers_anything}, True)],
)
def test_a_metadata_file_spares_the_wheel(options, is_fetched, own_index, cli, tmp_path):
    wheel(tmp_path, "app", "1", CODE, ["torch"])
    server = own_index(ranges=False, **options)
    assert cli("suggest", "app", *PASCAL, "--json").json["command"].endswith("app torch==2.7.1")
    assert bool(server.sent) is is_fetched


def test_another_index_keeps_the_application_newest(own_index, cli, tmp_path):
    """Even if a package that has nothing to do with CUDA must go a long way back for it."""
    wheel(tmp_path, "speech", "1", CODE, ["torch"])
    wheel(tmp_path, "speech", "2", CODE, ["torch~=2.8.0", "models", "unrelated<2"])
    wheel(tmp_path, "models", "1", CODE)
    for version in range(2, 46):
        wheel(tmp_path, "models", str(version), CODE, ["unrelated>=2"])
    own_index(metadata=True)
    found = cli("suggest", "speech", *PASCAL, "--json").json
    assert found["command"] == "pip install speech torch==2.7.1"
    assert "speech torch==2.8.0+cu126 " in found["alternatives"][0]["command"]


def test_a_search_for_alternatives_that_is_cut_short_says_so(ecosystem, cli, monkeypatch):
    whole = cli("suggest", "torch", *PASCAL, "--json")
    assert (bool(whole.json["alternatives"]), CUT_SHORT in whole.err) == (True, False)

    monkeypatch.setattr("gpu_arch.resolve.offers.SearchTimer.deadline", lambda _: Deadline(0))
    cut = cli("suggest", "torch", *PASCAL, "--json")
    assert (cut.code, cut.json["command"]) == (0, "pip install torch==2.7.1")
    assert (cut.json["alternatives"], cut.err.count(CUT_SHORT)) == ([], 1)


def test_a_long_wait_shows_progress(own_index, cli, monkeypatch):
    monkeypatch.setattr("gpu_arch.resolve.offers.SLOW", 0.1)
    own_index(fault=delayed(0.5))
    said = cli("suggest", "unrelated", *PASCAL)
    assert (said.code, "now at unrelated ..." in said.err) == (0, True)


def test_a_search_in_vain_fetches_a_placeholder_once_for_each_python(ecosystem, cli):
    paths = []
    ecosystem.metadata, ecosystem.fault = True, lambda handler: paths.append(handler.path)
    assert cli("suggest", "reserved", "--gpu", "6.1", "--driver", "13.0").code == 1
    fetched = [path for path in paths if "reserved-0.0.1" in path and "metadata" not in path]
    assert 1 <= len(fetched) <= 8


def test_an_old_sdist_is_no_way_round_a_misfit(own_index, cli, tmp_path):
    wheel(tmp_path, "app", "2", CODE, ["torch>=2.8"])
    (tmp_path / "app-1.tar.gz").write_bytes(bytes(100_000))  # too large for a placeholder
    own_index(metadata=True)
    said = cli("suggest", "app", *PASCAL)
    assert (said.code, "torch 2.14.1+cu126" in said.out) == (0, True), said


@pytest.mark.parametrize(("beside", "is_offered"), [("unrelated", True), ("vllm", False)])
def test_an_override_is_offered_only_if_no_misfit_is_left(
    beside, is_offered, own_index, cli, tmp_path
):
    wheel(tmp_path, "app", "1", CODE, ["torch==2.16.0", beside])
    own_index(metadata=True)
    said = cli("suggest", "app", *PASCAL)
    assert (said.code, "It may work with torch 2.7.1" in said.out) == (1, is_offered), said
