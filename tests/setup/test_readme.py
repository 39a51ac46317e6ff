"""The README's commands, run as a new user with a GTX 1060. Both indexes are on loopback."""

import re

from tests.setup.homes import users_venv
from tests.setup.test_once import enter
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import ROOT

README = (ROOT / "README.md").read_text()


def commands_of(block):
    return [line.partition("#")[0].strip() for line in block.splitlines()]


def test_the_set_up_and_the_install_print_what_it_shows(
    tool, as_user, ecosystem, stored_auto, mirror, driver, monkeypatch, tmp_path
):
    install, set_up = commands_of(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)[0])
    command, *shown = re.findall(r"```console\n\$ (.*?)```", README, re.DOTALL)[0].splitlines()
    assert install == "uv tool install ."  # the fixture `tool` has run it
    enter(tmp_path / "home", tool, monkeypatch)
    venv = users_venv(tmp_path / "home" / "venv")
    as_user(*set_up.split(), input="y\n").check_returncode()

    as_pypi = f"import pip._internal.models.index as i; i.PyPI.simple_url = {ecosystem.index_url!r}"
    (venv.site_packages / "pypi.pth").write_text(as_pypi)
    gpu = driver("6.1", "12.9") | {"FAKE_NAME": "NVIDIA GeForce GTX 1060 6GB"}
    done = as_user(venv.python, "-m", *command.split(), "--quiet", env=gpu)
    said = done.stderr.replace(mirror.url, "https://download.pytorch.org")
    assert (done.returncode, said.splitlines()) == (0, shown), said
    assert "torch==2.14.1+cu126" in cuda_packages(tmp_path / "home" / "venv")
