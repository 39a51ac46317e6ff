"""Known misfits cost no second solve, and a wrong forecast costs only time."""

import pytest

from tests.conda_plugin.channels import HOSTS, chosen, plan, write_channel

pytestmark = pytest.mark.parametrize("host", HOSTS[:3])
TOOLKITS = ["three-toolkits"]
INDIRECT = ["indirect", "main"]


@pytest.fixture
def pascal(machine, catalog):
    return machine("6.1") | {"GPU_ARCH_CATALOG": catalog}


@pytest.mark.parametrize(
    ("using", "request_", "expected"),
    [
        (["main"], "app cupy plain", {"app": "1.0", "libcudnn": "9.10", "cupy": "13.6"}),
        (["main"], "pytorch=*=cuda*", {"libtorch": "2.4"}),
        (["main"], "cudnn cuda-version=13", {"libcudnn": "9.10", "cuda-version": "13.0"}),
        (TOOLKITS, "cupy", {"cupy": "13.6", "cuda-version": "12.9"}),
        (TOOLKITS, "legacy", {"legacy": "2.0", "cuda-version": "11.8"}),
    ],
)
def test_a_request_that_is_held_back_is_solved_once(
    host, using, request_, expected, new_conda, pascal
):
    done = plan(new_conda(host, using), *request_.split(), env=pascal)
    assert expected.items() <= chosen(done).items()
    assert (done.solves, "Set aside" in done.stderr) == (1, True)


def test_an_environment_is_added_to_and_updated_in_one_solve(host, new_conda, pascal):
    conda = new_conda(host)
    conda("create", "-n", "x", "plain", env=pascal)
    for command in ("install app", "update app", "install cupy", "update --all"):
        done = conda(*command.split(), "-n", "x", env=pascal)
        assert (done.solves, "Set aside" in done.stderr) == (1, True), command
    assert {"app": "1.0 0", "cupy": "13.6 cuda12"}.items() <= conda.installed("x").items()


@pytest.mark.parametrize("request_", ["cudnn<9.11", "cudnn capped", "picky plain=1", "plain"])
def test_what_the_request_rules_out_is_not_set_aside(host, request_, new_conda, pascal):
    done = plan(new_conda(host, INDIRECT), *request_.split(), env=pascal)
    assert (done.returncode, done.solves, done.said) == (0, 1, [])


def test_what_the_driver_rules_out_is_not_set_aside(host, new_conda, machine):
    done = plan(new_conda(host), "cupy", env=machine("6.1", "12.9"))
    assert (chosen(done)["cupy"], done.solves) == ("13.6", 1)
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
    ("request_", "expected", "words"),
    [
        ("cudnn deep", {"deep": "1.0", "libcudnn": "9.10"}, "OLDER deep 1.0, because deep 2.0"),
        ("patchy", {"patchy": "1.0", "libcudnn": "9.10"}, "OLDER patchy 1.0, because patchy 3.0"),
        ("cupy trainer", {"cupy": "13.6", "pytorch": "2.8"}, "cpu_0 is a CPU build"),
    ],
)
def test_what_was_not_foreseen_is_still_told(host, request_, expected, words, new_conda, pascal):
    done = plan(new_conda(host, INDIRECT), *request_.split(), env=pascal)
    assert expected.items() <= chosen(done).items()
    assert words in done.stderr


def test_the_newest_toolkit_costs_no_release_of_a_dependency(host, new_conda, pascal):
    done = plan(new_conda(host, [*TOOLKITS, "indirect"]), "cupy", "legacy-user", env=pascal)
    assert {"legacy": "2.0", "cuda-version": "11.8"}.items() <= chosen(done).items()


def test_a_solution_is_used_again_when_conda_s_own_was_needed(host, new_conda, pascal):
    assert plan(new_conda(host, INDIRECT), "cudnn", "deep", env=pascal).solves == 2


def test_a_forecast_that_leaves_no_solution_blocks_nothing(host, new_conda, pascal):
    conda = new_conda(host, [*TOOLKITS, "indirect"])
    done = conda("create", "-n", "x", "cupy", "old-tool", env=pascal)
    assert (conda.installed("x")["cupy"], done.said) == ("13.6 cuda11", [])
    assert done.stdout.rpartition("Solving environment")[2].splitlines()[0].endswith("done")


def test_a_failure_that_is_not_ours_keeps_its_words(host, new_conda, pascal, machine):
    conda = new_conda(host)
    ours, own = (plan(conda, "cudnn", "broken", env=env) for env in (pascal, machine("")))
    assert (ours.returncode, ours.json["message"]) == (1, own.json["message"])
