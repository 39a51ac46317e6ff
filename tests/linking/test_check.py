"""`check WHEEL` holds a wheel against the torch of the active environment."""

import json

import pytest

from gpu_arch.cli import main
from tests.linking.compiled import NEW, OLD, extension_files, install, really, torch_files
from tests.support.packages import LINUX, wheel


@pytest.fixture
def check(site, monkeypatch, capsys):
    install(site, "torch", "2.7.1", torch_files(NEW))
    monkeypatch.setenv("PYTHONPATH", str(site))

    def run_check(*arguments):
        code = main(["check", *map(str, arguments), "--gpu", "8.6", "--no-deps", "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run_check


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_wheel_for_another_torch_fails_before_it_is_installed(
    check, site, tmp_path, serve, is_remote
):
    files = extension_files("ext", OLD)
    path = wheel(tmp_path / "wheels", "ext", "1", files, ["torch"], tag=LINUX)
    location = f"{serve(path.parent, ranges=False).url}/{path.name}" if is_remote else path
    code, answer = check(location)
    (result,) = answer["results"]
    assert (code, result["verdict"]) == (1, "fails")
    assert "beside torch 2.7.1, its _C.so has an undefined symbol" in result["reason"]
    install(site, "ext", "1", files)
    assert OLD in really(site, "import ext")


def test_a_wheel_for_this_torch_passes_and_another_pythons_is_not_held_against_it(check, tmp_path):
    code, answer = check(wheel(tmp_path, "ext", "2", extension_files("ext", NEW), tag=LINUX))
    assert code == 0
    assert "torch 2.7.1, which is installed, has every symbol that ext 2 needs." in answer["notes"]

    stale = wheel(tmp_path, "ext", "1", extension_files("ext", OLD), tag=LINUX)
    assert check(stale, "--python-version", "3.9")[0] == 0
