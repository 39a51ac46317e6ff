"""Every entry point gives each scenario the same answer."""

import re
import shlex
from pathlib import Path

import pytest

from tests.one_judge.conftest import assert_is_short, chief, commands_in, write_project
from tests.one_judge.table import action_of, scenarios
from tests.pip_hook.sources import CODE, source_release
from tests.support.packages import LINUX, binary, torch_wheel, wheel


def publish(folder, name, version, code=None, requires=(), sdist=False, tag=LINUX):
    if name == "torch":
        torch_wheel(folder, version, code, tag=tag)
    elif sdist:
        built = wheel(folder.parent, name, version, {f"{name}.py": CODE}, requires)
        stated = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"
        stated += "".join(f"Requires-Dist: {text}\n" for text in requires)
        sources = {built.name: built.read_bytes(), "PKG-INFO": stated.encode()}
        source_release(folder, name, version, sources=sources)
    else:
        files = {f"{name}/lib{name}.so": binary(code or "cpu")}
        wheel(folder, name, version, files, requires, tag=tag)


@pytest.fixture
def commands(commands, scenario, serve, monkeypatch, tmp_path):
    gpu, driver = scenario["machine"]
    commands.machine = ("--gpu", gpu, "--driver", driver)
    more = tmp_path / "more"
    for label, fields in scenario.get("wheels", {}).items():
        publish(more, *label.split(), **fields)

    def refuse_what_it_lacks(handler):
        page = re.fullmatch("/simple/(.*?)/?", handler.path)
        return page and not any(more.glob(f"{page[1]}-*")) and not handler.reply(403)

    if scenario.get("refuses"):
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", serve(more, fault=refuse_what_it_lacks).index_url)
    elif more.exists():
        monkeypatch.setenv("PIP_FIND_LINKS", str(more))
        monkeypatch.setenv("UV_FIND_LINKS", str(more))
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
        assert_advice_is_the_users_own(results, "advised" in scenario or "override" in scenario)
    if "override" in scenario:
        said = texts["uv pip"]
        assert f"not tested: put {scenario['override']} in overrides.txt" in said
        Path("overrides.txt").write_text(scenario["override"])
        taken = commands.run_advice(said.partition("and run: ")[2].splitlines()[0])
        assert chief(taken) == scenario["override"]
        assert set(request) <= {pin.partition("==")[0] for pin in taken}
        assert "with GPU_ARCH_MODE=warn, then run" in texts["pip"]
    for name, text in texts.items():
        installs = [command for command in commands_in(text) if " install " in command]
        advised = {chief(commands.run_advice(command)) for command in installs}
        assert advised == set(filter(None, [scenario.get("advised")])), (name, text)
    fixed = commands.ours("fix", "requirements.txt", "--write")
    assert fixed.code == (0 if "advised" in scenario else 1), fixed
    if "advised" in scenario:
        assert chief(commands.plain_uv_pip("-r", "requirements.txt")) == scenario["advised"]


def assert_advice_is_the_users_own(results, has_cure):
    """A refusal's command keeps the installer and its options. A project is not sent to pip."""
    for name in ("pip", "uv pip"):
        advised = re.findall(r"gpu-arch ((?:uv )?pip) (.*)", results[name][1])
        assert advised or not has_cure, results[name]
        for installer, words in advised:
            assert (installer, "--dry-run" in shlex.split(words)) == (name, True), words
    for name in ("uv add", "uv sync"):
        assert "pip install" not in results[name][1], results[name]


@scenarios("asks")
def test_a_question(scenario, commands):
    write_project(scenario["request"].split())
    said = commands.ours(*scenario["asks"].split())
    assert (said.code, scenario["says"] in said.out) == (scenario["code"], True), said
    if "never_says" in scenario:
        assert scenario["never_says"] not in said.out + said.err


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
