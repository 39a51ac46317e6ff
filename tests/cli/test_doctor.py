import re

import pytest

from tests.doctor.conftest import *  # noqa: F403
from tests.doctor.environments import NEW


def test_a_healthy_report_is_a_few_lines(env):
    lines = env.install("torch").doctor("8.6", "--format", "text").out.splitlines()
    # Whether this machine has those two is none of the test's business.
    lines = [line for line in lines if not re.match(r"note +(conda|uv) is not", line)]
    assert lines[2:] == [
        "note     pip is not protected: run `gpu-arch setup`",
        f"pass     torch {NEW} is a CUDA 13.0 build; the CUDA code of 4 packages fits; "
        "1 package imports; 5 other checks",
        "untested torch.runtime (add --runtime)",
    ]


def test_the_problem_comes_first_in_three_lines_with_a_command_to_paste(env):
    env.install("torch")
    lines = env.doctor("6.1", "--format", "text").out.splitlines()
    assert lines[2].startswith(
        f"fail     torch {NEW} will not run: it needs a newer GPU than your "
    )
    assert lines[2].endswith("[kernels.torch], and 2 more for the same reason")
    assert [line[9:] for line in lines[3:6]] == [
        "Look for a build of torch for your GPU:",
        f"gpu-arch doctor --gpu 6.1 --driver 13.0 --python '{env.python}' --fix",
        "",
    ]
    assert "nvidia-cudnn-cu13" in env.doctor("6.1", "--format", "text", "-v").out
    assert sum(line.startswith("fail") for line in lines) == 1
    assert lines[-2].endswith(f"{NEW} is a CUDA 13.0 build; 1 package imports; 5 other checks")


def test_every_finding_has_the_public_fields_and_its_cause_comes_before_it(env):
    findings = env.install("torchvision").doctor("6.1", "--runtime").json["findings"]
    fields = {"id", "status", "summary", "confidence", "evidence", "action", "verify", "cause"}
    for number, finding in enumerate(findings):
        assert fields <= set(finding)
        assert finding["cause"] in (None, *(earlier["id"] for earlier in findings[:number]))
        assert finding["verify"].startswith("gpu-arch doctor ")
        assert finding["action"] or finding["status"] != "fail"
    assert len({finding["id"] for finding in findings}) == len(findings)


def test_markdown_has_the_fix_and_a_table_and_leaves_the_home_folder_out(env, monkeypatch):
    monkeypatch.setenv("HOME", str(env.folder.parent))
    report = env.install("torch").doctor("6.1", "--format", "markdown").out
    assert f"| kernels.torch | fail | high | torch {NEW} will not run" in report
    assert re.search(r"a build of torch(.|\n)*```\w*\ngpu-arch doctor .* --fix\n```", report)
    assert str(env.folder.parent) not in report


@pytest.mark.parametrize(("form", "shown"), [("text", r"1\x1b[2J|<b>"), ("markdown", r"\|\<b\>")])
def test_a_hostile_version_stays_text(env, form, shown):
    env.install("torchvision==1")
    metadata = env.site_packages / "torchvision-1.dist-info" / "METADATA"
    metadata.write_text("Name: torchvision\nVersion: 1\x1b[2J|<b>\n")
    report = env.doctor("12.0", "--format", form, "--verbose").out
    assert shown in report
    assert "\x1b" not in report


@pytest.mark.parametrize(
    "arguments", [("--python", ""), ("--runtime-timeout", "nan"), ("--json", "--format", "text")]
)
def test_bad_arguments_get_one_line(cli, arguments):
    said = cli("doctor", *arguments)
    assert (said.code, said.out, said.err.count("\n")) == (2, "", 1)


def test_by_default_it_inspects_its_own_environment(gpu_arch):
    done = gpu_arch("doctor", "--gpu", "8.6", "--json")
    assert {one["python"] for one in done.json["findings"]} == {None, done.args[0]}
