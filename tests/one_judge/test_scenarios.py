"""Every entry point gives each scenario the same answer."""

from pathlib import Path

import pytest

from tests.one_judge.conftest import assert_is_short, chief, commands_in, write_project
from tests.one_judge.table import action_of, scenarios
from tests.support.packages import LINUX, binary, torch_wheel, wheel


@pytest.fixture
def commands(commands, scenario, monkeypatch, tmp_path):
    gpu, driver = scenario["machine"]
    commands.machine = ("--gpu", gpu, "--driver", driver)
    for label, fields in scenario.get("wheels", {}).items():
        name, version = label.split()
        if name == "torch":
            torch_wheel(tmp_path / "more", version, fields.get("code"))
        else:
            code = binary(fields.get("code", "cpu"))
            wheel(tmp_path / "more", name, version, {f"{name}/lib{name}.so": code}, tag=LINUX)
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "more"))
        monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "more"))
    return commands


@scenarios()
def test_scenario(scenario, commands, monkeypatch):
    request = scenario["request"].split()
    constraints = scenario.get("constraint", "").split()
    write_project(request, constraints)
    Path("cap.txt").write_text("\n".join(constraints))
    monkeypatch.setenv("PIP_CONSTRAINT", str(Path("cap.txt").resolve()))
    monkeypatch.setenv("UV_CONSTRAINT", str(Path("cap.txt").resolve()))

    # The plain set: as a request, in files, locked, listed and installed.
    codes = {"fix": commands.ours("fix", "requirements.txt").code}
    checks = {"arguments": commands.ours("check", *request)}
    for name in ("requirements.txt", "pyproject.toml"):
        checks[name] = commands.ours("check", "-r", name)
    commands.uv("sync", "-q").check_returncode()
    plain = commands.uv("pip", "freeze", "-q").stdout
    Path("list.txt").write_text(commands.uv("pip", "list", "-q").stdout)
    for name in ("uv.lock", "list.txt"):
        checks[name] = commands.ours("check", "-r", name)
    codes |= {name: said.code for name, said in checks.items()}
    checks["doctor"] = commands.ours("doctor", "--python", ".venv")
    codes["doctor"] = checks["doctor"].code
    assert [name for name, said in checks.items() if "sm_" in said.out] == []
    assert codes == dict.fromkeys(codes, 0 if scenario["works"] else 1)
    assert scenario.get("says", "") in checks["arguments"].out

    # What the installers do with us.
    results = commands.by_every_installer(request, constraints, scenario.get("on_disk"))
    for name, (taken, said) in results.items():
        assert action_of(taken, said, set(plain.split())) == scenario["action"], (name, said)
        assert (taken and chief(taken)) == scenario.get("takes"), (name, said)
        assert scenario.get("says", "") in said, name
        assert_is_short(said)

    # What is advised.
    if scenario["works"]:
        return
    texts = {"suggest": commands.ours("suggest", *request).out, "check": checks["arguments"].out}
    if "advised" not in scenario:
        texts["check -r"] = checks["requirements.txt"].out
    if scenario["action"] == "refuse":
        texts |= {name: results[name][1] for name in ("pip", "uv pip")}
    for name, text in texts.items():
        installs = [command for command in commands_in(text) if " install " in command]
        advised = {chief(commands.run_advice(command)) for command in installs}
        assert advised == set(filter(None, [scenario.get("advised")])), (name, text)
    fixed = commands.ours("fix", "requirements.txt", "--write")
    assert fixed.code == (0 if "advised" in scenario else 1), fixed
    if "advised" in scenario:
        assert chief(commands.plain_uv_pip("-r", "requirements.txt")) == scenario["advised"]


@scenarios("locked")
def test_a_current_lock_is_judged(scenario, commands):
    write_project(scenario["request"].split())
    commands.uv("lock", "--upgrade-package", scenario["locked"]).check_returncode()
    codes = {
        "check": commands.ours("check", "-r", "pyproject.toml").code,
        "fix": commands.ours("fix", "pyproject.toml").code,
    }
    assert codes == dict.fromkeys(codes, 0 if scenario["works"] else 1)
    done = commands.filtered_uv("sync")
    assert action_of(None if done.returncode else (), done.stderr, ()) == scenario["action"]

    # uv would not keep to a lock that lacks a requirement, or that has one too many.
    write_project(["torch>2.8"])
    assert "2.7.1 (" not in commands.ours("check", "-r", "pyproject.toml").out
    write_project([])
    assert "torch" not in commands.ours("check", "-r", "pyproject.toml").out
