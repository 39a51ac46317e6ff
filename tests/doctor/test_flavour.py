import pytest

from tests.doctor.environments import CPU, NEW, OLD
from tests.support.packages import binary, torch_wheel, wheel


def test_without_torch_or_a_need_for_it_the_torch_checks_do_not_apply(env):
    said = env.install("plain").doctor("8.6", "--runtime")
    statuses = {one["status"] for name, one in said.findings.items() if name.startswith("torch.")}
    assert (said.code, said.problems, statuses) == (0, {}, {"not-applicable"})


def test_a_torch_that_only_an_extra_needs_is_not_missing(env, tmp_path):
    needs = ['torch; extra == "gpu"', 'torch; sys_platform == "win32"']
    assert env.install(wheel(tmp_path, "app", "1", requires=needs)).doctor().problems == {}


def test_a_missing_torch_is_installed_in_the_release_that_is_needed(env):
    said = env.install("--no-deps", "torchvision==1").doctor()
    assert said.problems == {"torch.installed": "fail"}
    assert said.findings["torch.build"]["cause"] == "torch.installed"
    env.follow(said.findings["torch.installed"])
    assert f"torch=={OLD}" in env.installed()
    assert env.doctor().problems == {}


def test_signals_that_agree_give_high_confidence(env):
    build = env.install("torch").doctor().findings["torch.build"]
    assert (build["summary"], build["confidence"]) == (f"torch {NEW} is a CUDA 13.0 build", "high")
    assert len(build["evidence"]) == 3


def test_one_signal_gives_less_confidence(env, tmp_path):
    files = {"torch/__init__.py": "", "torch/version.py": "cuda = '11.8'\n"}
    build = env.install(wheel(tmp_path, "torch", "2", files)).doctor().findings["torch.build"]
    assert (build["summary"], build["confidence"]) == ("torch 2 is a CUDA 11.8 build", "medium")


@pytest.mark.parametrize(("tag", "claim"), [("cpu", "CPU"), ("cu118", "CUDA 11.8")])
def test_strong_signals_that_conflict_are_named(env, tmp_path, tag, claim):
    said = env.install(torch_wheel(tmp_path, f"2+{tag}", "maxwell_to_hopper", "12.6")).doctor()
    assert (said.code, said.problems) == (0, {"torch.build": "unknown"})
    conflict = f"torch/version.py says CUDA 12.6 but the version tag +{tag} says {claim}"
    assert conflict in said.findings["torch.build"]["summary"]


def test_a_cpu_build_fails_only_where_there_is_a_gpu(env, tmp_path, driver, monkeypatch):
    for name, value in driver("").items():
        monkeypatch.setenv(name, value)
    env.install(torch_wheel(tmp_path, CPU, None))
    assert env.doctor(None).findings["torch.build"]["status"] == "pass"
    said = env.doctor("6.1")
    assert (said.code, said.problems) == (1, {"torch.build": "fail"})
    # The same release: an installer takes the CPU build to satisfy it, unless that is removed.
    env.follow(said.findings["torch.build"])
    assert env.doctor("6.1").findings["torch.build"]["summary"].endswith("CUDA 12.6 build")


def test_a_rocm_build_is_named_and_not_judged(env, tmp_path):
    files = {
        "torch/version.py": "cuda: Optional[str] = None\nhip: Optional[str] = '6.3.42131'\n",
        "torch/lib/libtorch_hip.so": binary("cpu"),
    }
    said = env.install(torch_wheel(tmp_path, "2.7.1+rocm6.3", None, files=files)).doctor()
    assert (said.code, said.problems) == (0, {})
    assert "ROCm 6.3 build" in said.findings["torch.build"]["summary"]
