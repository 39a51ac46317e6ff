import os
import sys

import pytest

from gpu_arch.base.pythons import default_python
from tests.doctor.environments import OLD

MACHINE = ("--gpu", "8.6", "--driver", "13.0", "--json")


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_an_interpreter_whose_python_was_removed_cannot_be_started(cli, tmp_path):
    (tmp_path / "python").symlink_to(tmp_path / "gone")
    said = cli("doctor", "--python", tmp_path / "python", *MACHINE)
    assert (said.code, said.problems) == (1, {"python.starts": "fail"})
    assert "gone" in said.findings["python.starts"]["evidence"][1]
    assert said.findings["torch.build"]["cause"] == "python.starts"


def test_an_interpreter_that_starts_and_crashes_is_another_finding(env, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    said = env.doctor()
    assert said.problems == {"python.inspected": "fail"}
    assert said.findings["python.starts"]["status"] == "pass"
    assert said.findings["python.inspected"]["action"] == "Unset PYTHONHOME."


@pytest.mark.parametrize(
    ("body", "words"),
    [("kill -SEGV $$", "SIGSEGV"), ("exec sleep 60", "hangs"), ("echo hello", "not a Python")],
)
def test_how_an_interpreter_ended_is_told(cli, tmp_path, monkeypatch, body, words):
    monkeypatch.setenv("GPU_ARCH_TIMEOUT", "1")
    said = cli("doctor", "--python", script(tmp_path / "python", body), *MACHINE)
    assert words in str(said.findings["python.inspected"])


def test_with_no_import_nothing_in_the_environment_is_run(env, tmp_path, monkeypatch):
    env.install(f"torch=={OLD}")
    trap = f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n"
    for name in ("trap.pth", "sitecustomize.py", "torch/__init__.py"):
        (env.site_packages / name).write_text(trap)
    (tmp_path / "json.py").write_text(trap)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert env.doctor("8.6", "--no-import").findings["kernels.torch"]["status"] == "pass"
    assert not (tmp_path / "ran").exists()


def test_a_torch_on_pythonpath_hides_the_environments_own(make_environment, monkeypatch):
    other = make_environment("other").install(f"torch=={OLD}")
    env = make_environment().install("torch")
    monkeypatch.setenv("PYTHONPATH", str(other.site_packages))
    assert OLD in env.doctor().findings["kernels.torch"]["summary"]


def test_two_venvs_of_one_python_are_not_the_same_python(make_environment):
    inactive, active = make_environment("a"), make_environment("b")
    assert inactive.python.resolve() == active.python.resolve()
    assert inactive.doctor().problems == {"python.on-path": "warn"}
    assert active.doctor().findings["python.on-path"]["status"] == "pass"


def test_a_shim_counts_as_the_python_that_it_starts(env, tmp_path, monkeypatch):
    shim = script(tmp_path / "shims" / "python", f'exec "{env.python}" "$@"')
    monkeypatch.setenv("PATH", str(shim.parent))
    assert env.doctor().findings["python.on-path"]["status"] == "pass"


def test_several_environments_are_each_reported_and_none_need_be_the_shells(make_environment, cli):
    old, new = (
        make_environment("a").install(f"torch=={OLD}"),
        make_environment("b").install("torch"),
    )
    pythons = ("--python", old.folder, "--python", new.python)
    said = cli("doctor", *pythons, "--gpu", "6.1", "--driver", "13.0", "--json")
    statuses = {(one["python"], one["id"]): one["status"] for one in said.json["findings"]}
    assert statuses[str(old.python), "kernels.torch"] == "pass"
    assert statuses[str(new.python), "kernels.torch"] == "fail"
    assert statuses[str(old.python), "python.on-path"] == "not-applicable"


def test_installed_as_a_tool_the_doctor_inspects_the_shells_python(env, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert default_python() == sys.executable
    (tmp_path / "pipx_metadata.json").touch()
    assert default_python() == os.fspath(env.python)
