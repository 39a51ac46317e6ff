"""The catalogs, cache, settings, hooks and profile blocks that 312e5dc left on its users' disks."""

import json
import os
import shutil
import site

import pytest

from tests.promises.test_stored_files import verdicts
from tests.promises.write_stored_312e5dc import HOME, TOOL
from tests.support.hosts import ROOT, Venv, conda_prefix

LINUX = ("--platform", "linux_x86_64")
PROFILES = (".bashrc", ".zshrc", ".profile", ".config/fish/config.fish")
POWERSHELL = ".config/powershell/Microsoft.PowerShell_profile.ps1"


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """The environment that gpu-arch was installed in as a tool, after an upgrade to this commit."""
    venv = Venv(tmp_path_factory.mktemp("tool"), pip=None)
    for package in ("gpu_arch", "pip_gpu_arch"):
        (venv.site_packages / package).symlink_to(ROOT / package)
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
    (venv.site_packages / "other_dependencies.pth").write_text("".join(lines))
    return venv


@pytest.fixture
def files(stored):
    return stored / "312e5dc"


@pytest.fixture
def home(files, tool, monkeypatch):
    """Puts this machine's paths into the hooks and profiles, and moves into that home."""
    folder = files / "home"
    for path in [*folder.rglob("*"), *(files / "hook").iterdir()]:
        if path.is_file():
            text = path.read_text()
            path.write_text(text.replace(HOME, str(folder)).replace(TOOL, str(tool.site_packages)))
    monkeypatch.setenv("HOME", str(folder))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path / "venv", with_project=False)


@pytest.fixture
def taken(venv, files, stored, run, use_index, tmp_path):
    """The release that plain pip takes for a Pascal card, started directly or by a shell."""
    use_index(stored / "wheels")
    install = f"{venv.python} -m pip install --dry-run -q --report - mylib"

    def ask(*shell, first="", **variables):
        env = {"GPU_ARCH_CONFIG": files / "gpu-arch.conf", **variables}
        command = [*shell, "-c", first + install] if shell else install.split()
        done = run(*command, env=env, cwd=tmp_path, input="", start_new_session=True)
        [item] = json.loads(done.stdout[done.stdout.index("{") :])["install"]
        return item["metadata"]["version"]

    return ask


@pytest.mark.parametrize("name", ["site.json", "catalog"])
def test_the_catalog_gives_every_build_and_is_added_to(cli, files, stored, tmp_path, name):
    def assert_whole(catalog):
        env = {"GPU_ARCH_CATALOG": catalog}
        for version, gpu, verdict in [("1.0", "6.1", "runs"), ("2.0", "12.0", "jit")]:
            done = cli("check", f"mylib=={version}", "--gpu", gpu, "--offline", "--json", env=env)
            assert verdicts(done) == {("mylib", version): (verdict, "measured")}
        cli("check", "mylib==1.0", "--gpu", "12.0", "--offline", env=env, code=1)
        [patch] = cli("patch", "mylib", "--json", env=env).json["patches"]
        assert patch["spec"] == "__cuda_arch >=8.0"

    assert_whole(files / name)
    cli("catalog", "merge", files / name, "-o", tmp_path / "merged.json")
    assert_whole(tmp_path / "merged.json")
    output = f"{files}/catalog/" if name == "catalog" else files / name
    cli("catalog", "build", "--folder", stored / "wheels", "-o", output)
    assert_whole(files / name)


def test_a_rule_and_a_row_that_a_site_wrote_itself(cli, files):
    env = {"GPU_ARCH_CATALOG": f"{files / 'site.json'}{os.pathsep}{files / 'by-hand.json'}"}
    cli("check", "mylib==1.0", "--gpu", "6.1", "--offline", env=env)
    done = cli("check", "mylib==1.0", "--gpu", "5.2", "--offline", env=env, code=1)
    assert "half floats" in done.stdout
    rows = cli("matrix", "mylib<1", *LINUX, "--json", env=env).json["rows"]
    assert [(row["evidence"], row["verdicts"]["7.0"]) for row in rows] == [("declared", "runs")]


def test_the_settings_and_the_cache_answer_for_files_that_are_out_of_reach(cli, files):
    settings = {"GPU_ARCH_CONFIG": files / "gpu-arch.conf"}
    wheels = ["check", "-r", files / "pylock.toml", "--offline", "--json"]
    conda = ["check", "-r", files / "explicit.txt", *LINUX, "--offline", "--json"]
    for check in (wheels, conda):
        without_cache = verdicts(cli(*check, env=settings))
        assert {verdict for verdict, _ in without_cache.values()} == {"unknown"}

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GPU_ARCH_CACHE")
        done = cli(*wheels, "--gpu", "7.0", env=settings, code=1)
        assert verdicts(done) == {
            ("mylib", "3.0"): ("fails", "probed"),
            ("other", "1.0"): ("runs", "measured"),
        }
        done = cli(*conda, env=settings, code=1)
    assert verdicts(done) == {("mylib", "3.0"): ("fails", "probed")}
    machine = done.json["machine"]
    assert [gpu["capability"] for gpu in machine["gpus"]] == ["6.1", "7.0"]
    assert (machine["driver"], "gpu-arch.conf" in done.stderr) == ("12.4", False)


@pytest.mark.parametrize("style", ["requirements", "uv", "conda"])
def test_its_constraints_are_written_again_without_force(cli, files, style):
    path = files / f"constraints-{style}"
    before = path.read_text()
    cli("constraints", "--gpu", "7.0", *LINUX, "--format", style, "-o", path)
    assert path.read_text() != before


def test_the_hook_of_another_environment_filters_until_it_is_disabled(
    cli, files, home, venv, taken
):
    shutil.copytree(files / "hook", venv.site_packages, dirs_exist_ok=True)
    assert taken() == "1.0"
    assert taken(GPU_ARCH_MODE="off") == "2.0"
    cli("disable", "--python", venv.python)
    assert not list(venv.site_packages.glob("*gpu_arch*"))


def test_the_users_hook_filters_before_and_after_another_enable(cli, home, taken):
    assert taken("bash", "-i") == "1.0"
    cli("enable", "--user", "--shell", "bash")
    assert (home / ".bashrc").read_text().count(">>> gpu-arch >>>") == 1
    assert taken("bash", "-i") == "1.0"
    cli("disable", "--user")
    assert (home / ".bashrc").read_text() == "export BEFORE=mine\n"


def test_the_users_hook_filters_in_fish_and_is_removed_whole(cli, home, taken):
    assert taken(conda_prefix("shells", "zsh", "fish") / "bin" / "fish") == "1.0"
    cli("disable", "--user")
    assert [name for name in (*PROFILES, POWERSHELL) if (home / name).exists()] == [".bashrc"]
    assert (home / ".bashrc").read_text() == "export BEFORE=mine\n"
    assert not (home / ".local" / "share" / "gpu-arch" / "hook").exists()


def test_a_clusters_hook_filters_before_and_after_it_is_written_again(cli, home, taken):
    folder = home / "cluster" / "hook"
    assert taken("sh", first=f". {home}/cluster/gpu-arch.sh; ") == "1.0"
    cli("shell-hook", "bash", "--folder", folder)
    # A module file or a Dockerfile only sets the variable.
    assert taken(PYTHONPATH=folder) == "1.0"
