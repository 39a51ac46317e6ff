"""How often conda solves, and that only what it really chose is set aside."""

import shlex

import pytest

from tests.conda_plugin.channels import HOSTS, chosen, plan, write_channel

pytestmark = pytest.mark.parametrize("host", HOSTS[:3])
TOOLKITS = ["three-toolkits"]
INDIRECT = ["indirect", "main"]


@pytest.fixture
def pascal(machine, catalog):
    return machine("6.1") | {"GPU_ARCH_CATALOG": catalog}


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ("app cupy plain", {"app": "1.0", "libcudnn": "9.10", "cupy": "13.6"}),
        ("pytorch=*=cuda*", {"libtorch": "2.4"}),
        ("cudnn cuda-version=13", {"libcudnn": "9.10", "cuda-version": "13.0"}),
    ],
)
def test_a_request_that_is_held_back_is_solved_twice(host, specs, expected, new_conda, pascal):
    done = plan(new_conda(host), *specs.split(), env=pascal)
    assert expected.items() <= chosen(done).items()
    assert (done.solves, "the newest that runs" in done.stderr) == (2, True)


@pytest.mark.parametrize("specs", ["cudnn<9.11", "cudnn capped", "picky plain=1", "plain"])
def test_a_request_that_fits_is_solved_once(host, specs, new_conda, pascal):
    done = plan(new_conda(host, INDIRECT), *specs.split(), env=pascal)
    assert (done.returncode, done.solves, done.said) == (0, 1, [])


def test_what_the_driver_rules_out_is_not_set_aside(host, new_conda, machine):
    done = plan(new_conda(host), "cupy", env=machine("6.1", "12.9"))
    assert chosen(done)["cupy"] == "13.6"
    assert bool(done.said) == ("classic" in host)  # which does not hold cuda-version to the driver


def test_what_the_environment_rules_out_is_not_set_aside(host, new_conda, pascal):
    conda = new_conda(host, INDIRECT)
    conda("create", "-n", "x", "capped", env=pascal)
    for command in ("install addon", "update cudnn", "update --all"):
        done = conda(*command.split(), "-n", "x", env=pascal)
        assert (done.returncode, done.said) == (0, []), command


@pytest.mark.parametrize("priority", ["strict", "flexible"])
def test_a_lesser_channel_is_not_set_aside(host, priority, new_conda, pascal, tmp_path):
    own = write_channel(tmp_path / "own", {"cupy 1.0 0": {}})
    done = plan(new_conda(host, [own, "main"], channel_priority=priority), "cupy", env=pascal)
    assert (chosen(done), done.said) == ({"cupy": "1.0"}, [])


@pytest.mark.parametrize(
    ("specs", "expected", "words"),
    [
        ("cudnn deep", {"deep": "1.0", "libcudnn": "9.10"}, "deep is held back to 1.0: deep 2.0"),
        ("patchy", {"patchy": "1.0", "libcudnn": "9.10"}, "patchy is held back to 1.0: patchy 3.0"),
        ("cupy trainer", {"cupy": "13.6", "pytorch": "2.8"}, "the CPU build of libtorch 2.8"),
    ],
)
def test_a_change_far_from_the_request_is_told(host, specs, expected, words, new_conda, pascal):
    done = plan(new_conda(host, INDIRECT), *specs.split(), env=pascal)
    assert expected.items() <= chosen(done).items()
    assert words in done.stderr


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ("cupy", {"cupy": "13.6", "cuda-version": "12.9"}),
        ("legacy", {"legacy": "2.0", "cuda-version": "11.8"}),
        ("cupy legacy-user", {"legacy": "2.0", "cuda-version": "11.8"}),
        ("cupy old-tool", {"cupy": "13.6", "cuda-version": "11.8"}),
    ],
)
def test_the_newest_toolkit_that_costs_no_release_is_taken(
    host, specs, expected, new_conda, pascal
):
    done = plan(new_conda(host, [*TOOLKITS, "indirect"]), *specs.split(), env=pascal)
    assert expected.items() <= chosen(done).items()


def test_a_failure_that_is_not_ours_keeps_its_words(host, new_conda, pascal, machine):
    conda = new_conda(host)
    ours, own = (plan(conda, "cudnn", "broken", env=env) for env in (pascal, machine("")))
    assert (ours.returncode, ours.json["message"]) == (1, own.json["message"])
    assert ours.solves == own.solves


def test_build_strings_may_end_in_their_variant(host, new_conda, machine, tmp_path):
    builds = {
        "libtorch 1 h1_0_cuda": {"code": "maxwell_to_hopper"},
        "libtorch 2 h2_0_cuda": {"code": "volta_to_blackwell"},
        "libtorch 3 h3_0_cpu": {},
    }
    conda, pascal = new_conda(host, [write_channel(tmp_path / "own", builds)]), machine("6.1")
    assert plan(conda, "libtorch=3", env=pascal).stderr.strip().endswith("'libtorch=1=*_cuda'")
    refusal = plan(conda, "libtorch=2", env=pascal).json["message"]
    assert ("libtorch=1=*_cuda" in refusal, "_cpu" in refusal) == (True, False)
    too_old = plan(conda, "libtorch=2", env=machine("3.5")).json["message"]
    _, *words = shlex.split(too_old.partition("For the CPU only:")[2].splitlines()[0])
    assert chosen(conda(*words, env=machine("3.5"))) == {"libtorch": "3"}
