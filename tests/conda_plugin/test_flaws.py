"""conda acts on what the judge finds, by its strength and whatever its kind."""

import hashlib
import shlex

import pytest

from tests.conda_plugin.channels import HOSTS, chosen, plan, scanned, write_channel

A_NEW_KIND = """
from gpu_arch.judge.flaw import Flaw, Move, Strength

def cursed(releases, machine, rules):
    for member in releases:
        if (member.name, member.version) == ("plain", "2.0"):
            yield Flaw("cursed", member, "is cursed", Strength("{}"), moves=(Move(member),))

KINDS = [cursed]
"""
WITH_ITS_FILE = """
from gpu_arch.judge import decision, kinds

kinds.__path__.append({!r})
decision.KINDS = decision.find_kinds()
"""
CUDA_129 = ["cuda-version >=12.9,<13"]
WITHOUT_A_RULE = {
    "cuda-version 12.6 0": {},
    "cuda-version 12.9 0": {},
    "llm 1 cuda126_0": {"code": "maxwell_to_hopper", "depends": ["cuda-version 12.6.*"]},
    "llm 2 cuda129_0": {"code": "turing_to_blackwell", "depends": CUDA_129, "build_number": 1},
    "llm 3 cuda129_0": {"code": "turing_to_blackwell", "depends": CUDA_129, "build_number": 1},
    "llm 3 cpu_0": {},
    "chat 1 cuda126_0": {"depends": ["llm 1.*"]},
    "chat 2 cuda129_0": {"depends": ["llm >=3"], "build_number": 1},
    "chat 2 cpu_0": {"depends": ["llm"]},
}


def remedy(report):
    return shlex.split(report.partition("To replace them: conda ")[2].splitlines()[0])


@pytest.mark.parametrize(
    ("strength", "taken", "is_refused"),
    [("filter", "1.0", True), ("prefer", "1.0", False), ("warn", "2.0", False)],
)
def test_a_new_kind_of_flaw_is_acted_on(strength, taken, is_refused, new_conda, machine, tmp_path):
    (tmp_path / "cursed.py").write_text(A_NEW_KIND.format(strength))
    conda, env = new_conda(), machine("8.6") | {"TEST_PRELUDE": WITH_ITS_FILE.format(str(tmp_path))}
    free, pinned = plan(conda, "plain", env=env), conda("create", "-n", "x", "plain=2", env=env)
    assert chosen(free) == {"plain": taken}
    assert pinned.returncode == is_refused
    for done in (free, pinned):
        assert done.stderr.count("is cursed") == 1

    conda("create", "-n", "y", "plain", env=machine(""))
    report = conda("doctor", "-n", "y", env=env).stdout
    assert "plain 2.0 0 is cursed" in report.partition("will not run")[2]
    if strength != "warn":
        conda(*remedy(report), env=env).check_returncode()
        assert conda.installed("y") == {"plain": "1.0 0"}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    channel = write_channel(folder / "channel", WITHOUT_A_RULE)
    return channel, scanned(channel, folder)


@pytest.mark.parametrize("host", HOSTS[:3])
def test_a_measured_build_gives_way_to_a_cuda_build_that_fits(host, measured, new_conda, machine):
    channel, catalog = measured
    conda, env = new_conda(host, [channel]), machine("6.1") | {"GPU_ARCH_CATALOG": catalog}
    done = plan(conda, "llm", env=env)
    assert (chosen(done)["llm"], done.solves) == ("1", 3)
    assert ["llm 1, the newest that runs" in line for line in done.said] == [True]

    # Its dependent is not to fall to the CPU either.
    assert chosen(plan(conda, "chat", env=env))["chat"] == "1"

    done = plan(conda, "llm>=2=cuda*", env=env)
    assert chosen(done)["llm"] == "3"
    assert ["warning: llm 3 cuda129_0 will not run" in line for line in done.said] == [True]


def test_what_this_machine_has_measured_is_remembered(measured, new_conda, machine, serve):
    server, pascal = serve(measured[0]), machine("6.1")
    conda = new_conda(using=[server.url])
    first = conda("create", "-n", "x", "llm", env=pascal)
    assert ["llm 3 cuda129_0 will not run" in line for line in first.said] == [True]

    # Nothing is known of the older builds. The CPU build is safe, and they are the last resort.
    assert "Installing the CPU build of llm 3" in plan(conda, "-n", "y", "llm", env=pascal).said[0]
    unmeasured = plan(conda, "-n", "y", "llm=*=cuda*", env=pascal)
    assert (chosen(unmeasured)["llm"], "that runs" in unmeasured.stderr) == ("2", False)
    file = measured[0] / "linux-64" / "llm-3-cuda129_0.conda"
    url = f"{server.url}/linux-64/{file.name}#{hashlib.sha256(file.read_bytes()).hexdigest()}"
    assert "will not run" in conda("create", "-n", "y", "--dry-run", url, env=pascal).said[0]

    conda("create", "-n", "old", "llm=1", env=pascal)
    assert chosen(plan(conda, "-n", "y", "llm", env=pascal))["llm"] == "1"

    # A preference leaves alone what conda would.
    kept = conda("install", "-n", "x", "llm", env=pascal)
    assert (conda.installed("x")["llm"], "already installed" in kept.stderr) == (
        "3 cuda129_0",
        True,
    )
    report = conda("doctor", "-n", "x", env=pascal).stdout
    assert "llm 3: it needs a newer GPU" in report
    conda(*remedy(report), env=pascal).check_returncode()
    assert conda.installed("x")["llm"] == "1 cuda126_0"
    conda("update", "-n", "x", "--all", env=pascal)
    assert conda.installed("x")["llm"] == "1 cuda126_0"


def test_the_doctor_reports_a_cpu_build_unless_it_was_asked_for(new_conda, machine):
    conda, ampere = (
        new_conda(using=["newer-on-cpu", "main"], channel_priority="disabled"),
        machine("8.6"),
    )
    conda("create", "-n", "asked", "pytorch=*=cpu*", env=machine(""))
    assert "CPU build" not in conda("doctor", "-n", "asked", env=ampere).stdout

    conda("create", "-n", "x", "pytorch", env=machine(""))
    report = conda("doctor", "-n", "x", env=ampere).stdout
    assert "2.9 cpu_0 is a CPU build" in report.partition("will not run")[2]
    conda(*remedy(report), env=ampere).check_returncode()
    assert conda.installed("x")["pytorch"] == "2.8 cuda129_0"


def test_the_doctor_goes_by_what_packages_ask_of_cuda_arch(new_conda, machine):
    conda, volta = new_conda(using=["cuda-arch"]), machine("7.0")
    conda("create", "-n", "x", "libbar", env=machine(""))
    assert conda.installed("x")["cuda-arch"] == "7.5 cuda13_h0_3"  # the fallback
    assert "No package is known not" in conda("doctor", "-n", "x", env=machine("9.0")).stdout

    report = conda("doctor", "-n", "x", env=volta).stdout
    assert "libbar 2.0: it asks for cuda-arch >=7.5" in report
    conda(*remedy(report), env=volta).check_returncode()
    assert {"libbar": "1.0 h12", "cuda-arch": "7.0 h0_3"}.items() <= conda.installed("x").items()
    # The solver took the highest cuda-arch that it could, and no package needs it.
    assert "No package is known not" in conda("doctor", "-n", "x", env=machine("6.1")).stdout


@pytest.mark.parametrize("host", HOSTS[:3])
def test_updating_all_after_a_move_to_an_older_gpu_goes_down(host, new_conda, machine):
    conda = new_conda(host, ["cuda-arch"])
    conda("create", "-n", "x", "libbar", env=machine("9.0"))
    conda("update", "-n", "x", "--all", env=machine("7.0")).check_returncode()
    assert {"libbar": "1.0 h12", "cuda-arch": "7.0 h0_3"}.items() <= conda.installed("x").items()


@pytest.mark.parametrize("host", HOSTS[:3])
def test_an_nvrtc_that_the_driver_can_follow_is_preferred(host, new_conda, machine):
    conda, older_driver = new_conda(host, ["nvrtc"]), machine("8.6", "12.4")
    done = plan(conda, "openmm", env=older_driver)
    assert chosen(done) == {"openmm": "8.1", "cuda-nvrtc": "12.4.127", "cuda-version": "12.4"}
    assert "Installing cuda-nvrtc 12.4.127 0, since" in done.said[0]
    assert "openmm is held back to 8.1, from 8.2" in done.said[1]

    done = plan(conda, "openmm=8.2", env=older_driver)
    assert chosen(done)["cuda-nvrtc"] == "12.9.86"
    assert ["is newer than the driver" in line for line in done.said] == [True]
