"""Every entry point gives each scenario the same answer."""

from pathlib import Path

import pytest
import yaml

from tests.one_judge.conftest import chief, commands_in, write_project

SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_text())


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_scenario(scenario, commands, monkeypatch):
    gpu, driver = scenario["machine"]
    commands.machine = ("--gpu", gpu, "--driver", driver)
    request = scenario["request"].split()
    constraints = scenario.get("constraint", "").split()
    write_project(request, constraints)
    Path("cap.txt").write_text("\n".join(constraints))
    monkeypatch.setenv("PIP_CONSTRAINT", "cap.txt")
    monkeypatch.setenv("UV_CONSTRAINT", "cap.txt")

    # The plain set: as a request, in files, locked, listed and installed.
    commands.uv("sync", "-q").check_returncode()
    Path("list.txt").write_text(commands.uv("pip", "list", "-q").stdout)
    checks = {"arguments": commands.ours("check", *request)}
    for name in ("requirements.txt", "pyproject.toml", "uv.lock", "list.txt"):
        checks[name] = commands.ours("check", "-r", name)
    codes = {name: said.code for name, said in checks.items()}
    codes["doctor"] = commands.ours("doctor", "--python", ".venv").code
    codes["fix"] = commands.ours("fix", "requirements.txt").code
    codes["uv sync"] = commands.filtered_uv("sync", "--reinstall").returncode
    assert codes == dict.fromkeys(codes, 0 if scenario["works"] else 1)

    # What the installers take with us.
    by_pip, pip_said = commands.pip(*request)
    by_uv, uv_said = commands.uv_pip(*request)
    assert by_pip == by_uv, (pip_said, uv_said)
    assert (by_pip and chief(by_pip)) == scenario.get("takes"), pip_said

    # What is advised.
    if scenario["works"]:
        return
    texts = {"suggest": commands.ours("suggest", *request).out, "check": checks["arguments"].out}
    if not by_pip:
        texts |= {"pip": pip_said, "uv": uv_said}
    for name, text in texts.items():
        advised = {chief(commands.run_advice(command)) for command in commands_in(text)}
        assert advised == set(filter(None, [scenario.get("advised")])), (name, text)
    fixed = commands.ours("fix", "requirements.txt", "--write")
    assert fixed.code == (0 if "advised" in scenario else 1), fixed
    if "advised" in scenario:
        assert chief(commands.plain_uv_pip("-r", "requirements.txt")) == scenario["advised"]
