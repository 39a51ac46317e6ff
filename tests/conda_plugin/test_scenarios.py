"""Runs scenarios.yaml, which explains its own fields."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.conda_plugin.channels import HOSTS

SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_text())
#: A catalog changes nothing for those that meet no package with kernels.
WITH_KERNELS = [name for name, one in SCENARIOS.items() if re.search("cudnn|torch", str(one))]


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("host", [*HOSTS, "24.11-mamba1/libmamba"])
def test_scenario(host, name, new_conda, machine):
    play(SCENARIOS[name], host, new_conda, machine)


@pytest.mark.parametrize("name", WITH_KERNELS)
@pytest.mark.parametrize("host", HOSTS[:3])
def test_scenario_with_the_builds_in_a_catalog(host, name, new_conda, machine, catalog):
    """Known misfits are excluded all at once, which must change nothing but the time."""
    play(SCENARIOS[name], host, new_conda, machine, GPU_ARCH_CATALOG=catalog)


def play(scenario, host, new_conda, machine, **settings):
    conda = new_conda(host, scenario.get("channels", ["main"]))
    meta = conda.folder / "envs" / "x" / "conda-meta"
    if given := scenario.get("given"):
        assert conda("create", "-n", "x", *given.split(), env=machine("")).returncode == 0
    for file, text in scenario.get("files", {}).items():
        ((meta if file == "pinned" else conda.folder) / file).write_text(text)

    done = None
    for step in scenario["steps"]:
        if "follow" in step:
            printed = done.stderr.partition(step["follow"])[2].strip().splitlines()[0]
            program, *arguments = shlex.split(printed)
            assert program == "conda"
        else:
            arguments = step["run"].split()
        before = conda.installed("x")
        done = conda(*arguments, env=machine(scenario["gpus"]) | settings | step.get("env", {}))
        shown = f"{arguments}\n{done.stdout}\n{done.stderr}"

        assert done.returncode == (1 if step.get("fails") else 0), shown
        expected = before if step.get("fails") else step["gives"]
        assert {package: conda.installed("x").get(package) for package in expected} == expected, (
            shown
        )
        assert re.search(".*".join(map(re.escape, step.get("says", ()))), done.stderr, re.S), shown
        assert bool(done.said) == ("says" in step), shown
        if "-v" not in arguments:
            assert not re.search(r"sm_\d|^gpu-arch: .*(\n  .*){3}", done.stderr, re.M), shown
        assert "nothing more is filtered" not in done.stderr, shown

    for file in meta.glob("*"):
        ours = re.search(r"gpu.arch|__gpu", file.read_text().replace(str(conda.folder), ""), re.I)
        assert not ours, file
