"""With the classic solver, since libmamba does not run under Wine."""

import json

import pytest

from tests.windows.user import GIVEN, Environment


@pytest.fixture
def conda(user, packages, project):
    settings = {
        "channels": [(packages / "channel").as_uri()],
        "pkgs_dirs": [str(project / "pkgs")],
        "solver": "classic",
        "always_yes": True,
        "register_envs": False,
        "notify_outdated_conda": False,
        "number_channel_notices": 0,
        "report_errors": False,
    }
    (project / "condarc").write_text(json.dumps(settings))
    base = GIVEN["conda"]
    variables = {"path": [base / "Scripts"], "CONDARC": project / "condarc", "VIRTUAL_ENV": ""}
    # To find this out, conda would start a second Python each time.
    variables["CONDA_OVERRIDE_CUDA"] = "12.9"
    return Environment(user, project / "env", **variables)


def cudnn_in(environment):
    (record,) = environment.folder.glob("conda-meta/libcudnn-*.json")
    return record.name.split("-")[1]


def test_plain_conda_takes_a_fit_after_the_set_up(conda):
    assert f"conda is protected: {GIVEN['conda']}" in conda.user.set_up.stdout
    done = conda(f'conda create -q -p "{conda.folder}" cudnn')
    assert cudnn_in(conda) == "9.10"
    assert "Installing cudnn 9.10" in done.stderr


def test_an_environment_is_repaired_with_conda(conda):
    conda(f'conda create -q -p "{conda.folder}" cudnn', FAKE_GPUS="8.6")
    assert cudnn_in(conda) == "9.11"
    conda(f'gpu-arch doctor --python "{conda.folder}" --fix --yes')
    assert cudnn_in(conda) == "9.10"
