"""`--fix` with real pip, uv, conda and micromamba, under a signal, a full disk and a second run."""

import json
import os
import re
import shlex
import shutil
import signal
import sys

import pytest

from tests.doctor.environments import NEW, OLD, OLD_CUDNN
from tests.doctor.faults import (
    TOO_LARGE,
    as_user,
    contents,
    fix_command,
    on_a_small_disk,
    signal_before,
)
from tests.support.conda import conda_with_plugin
from tests.support.hosts import conda_prefix
from tests.support.packages import binary, conda_package, wheel
from tests.support.users import OTHER_USER, needs_root

FIX = ("--format", "text", "--fix", "--yes")
REPAIRED = {f"torch=={OLD}", f"nvidia-cudnn-cu12=={OLD_CUDNN}", "nvidia-cusparselt-cu12==1"}


def unfit(make_environment, installer):
    env = make_environment(pip="pip" if installer == "pip" else None).install("torch")
    # uv is much the quicker at filling it. The records say which installer repairs it.
    for record in env.site_packages.glob("*.dist-info/INSTALLER"):
        record.write_text(installer)
    return env


def cut_short(env, number, run, folder):
    """By then the old files are gone, and some of the new ones are in place."""
    variables = signal_before(env.site_packages / "torch/version.py", number, folder)
    return run(*as_user(folder), *fix_command(env), env=variables, start_new_session=True)


@pytest.mark.parametrize(("installer", "number"), [("pip", signal.SIGINT), ("uv", signal.SIGTERM)])
def test_a_signal_leaves_the_environment_as_it_was(
    make_environment, run, tmp_path, installer, number
):
    env = unfit(make_environment, installer)
    before = contents(env.folder)
    assert cut_short(env, number, run, tmp_path).returncode == 130
    assert contents(env.folder) == before


def test_after_sigkill_the_next_run_sees_the_half_done_repair_and_finishes_it(
    make_environment, run, tmp_path
):
    env = unfit(make_environment, "uv")
    assert cut_short(env, signal.SIGKILL, run, tmp_path).returncode == -signal.SIGKILL
    half_done = contents(env.folder)
    said = env.doctor("6.1")
    assert (said.code, said.problems["repair.unfinished"]) == (1, "fail")
    assert said.findings["repair.unfinished"]["action"].endswith(" --fix --yes")

    # Neither a journal of a later format, nor a torch that was installed since, is touched.
    journal = env.site_packages / ".gpu-arch-repair/journal.json"
    stored = journal.read_text()
    journal.write_text(json.dumps({**json.loads(stored), "format": 2}))
    assert "from a later gpu-arch" in env.doctor("6.1", *FIX).err
    journal.write_text(stored)
    (env.site_packages / "torch-3.dist-info").mkdir()
    assert "torch-3.dist-info was installed after" in env.doctor("6.1", *FIX).err
    (env.site_packages / "torch-3.dist-info").rmdir()
    assert contents(env.folder) == half_done

    env.install("plain")
    done = run(*as_user(tmp_path), *fix_command(env))
    assert (done.returncode, env.installed()) == (0, {*REPAIRED, "plain==1"})
    repaired = contents(env.folder)
    assert "nothing for --fix to change" in env.doctor("6.1", *FIX).out
    assert contents(env.folder) == repaired
    assert not journal.parent.exists()


def test_a_journal_of_format_1_is_undone(env):
    work = env.site_packages / ".gpu-arch-repair"
    (work / "old").mkdir(parents=True)
    (work / "old" / "0").write_text("old")
    (env.site_packages / "added.py").write_text("new")
    journal = '{"format": 1, "old": ["app/lost.py"], "new": ["added.py"], "records": []}'
    (work / "journal.json").write_text(journal)
    assert env.doctor("6.1", *FIX).code == 0
    assert os.listdir(env.site_packages) == ["app"]
    assert (env.site_packages / "app" / "lost.py").read_text() == "old"


def import_as_root(env, run):
    run(env.python, "-c", "import torch.version").check_returncode()
    return env.site_packages / "torch" / "__pycache__"


@needs_root
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_roots_bytecode_stops_a_repair_before_it_starts(make_environment, run, tmp_path, installer):
    env = unfit(make_environment, installer)
    command = [*as_user(tmp_path), *fix_command(env)]
    cache = import_as_root(env, run)
    before = contents(env.folder)
    done = run(*command)
    assert (done.returncode, contents(env.folder)) == (2, before)
    assert f"{cache}, which belongs to root" in done.stderr

    remedy = re.search(r"`sudo (chown .*)`", done.stderr)[1]
    run(*shlex.split(remedy)).check_returncode()
    assert (run(*command).returncode, env.installed()) == (0, REPAIRED)


@needs_root
@pytest.mark.parametrize("obstacle", ["read-only", "sticky", "new file", "site"])
def test_a_repair_that_could_not_finish_changes_nothing(env, run, tmp_path, obstacle):
    env.install("torch")
    command = [*as_user(tmp_path), *fix_command(env)]
    folder, remedy = env.site_packages / "torch" / "lib", "chown -R"
    if obstacle == "read-only":
        folder.chmod(0o555)
        remedy = "chmod -R u+w"
    elif obstacle == "sticky":
        OTHER_USER.give(folder)
        folder.chmod(0o1777)
    elif obstacle == "new file":
        (env.site_packages / f"torch-{OLD}.dist-info").mkdir()
    else:
        OTHER_USER.give(env.folder)
        remedy = "have that user run the repair"
    before = contents(env.folder)
    done = run(*command)
    assert (done.returncode, contents(env.folder)) == (2, before)
    assert remedy in done.stderr


@needs_root
def test_a_repair_that_stopped_at_roots_bytecode_is_undone(env, run, tmp_path):
    """The journal lists a file that the user could not delete, and so need not put back."""
    env.install("torch")
    work = env.site_packages / ".gpu-arch-repair"
    (work / "old").mkdir(parents=True)
    command = [*as_user(tmp_path), *fix_command(env, gpu="8.6")]
    kept, since = sorted(import_as_root(env, run).iterdir())
    before = {
        path: content
        for path, content in contents(env.folder).items()
        if work not in (path, path.parent)
    }

    shutil.copy2(kept, work / "old" / "0")
    (env.site_packages / "torch/version.py").rename(work / "old" / "1")
    old = [f"torch/__pycache__/{kept.name}", "torch/version.py"]
    journal = {"format": 1, "old": old, "new": [f"torch/__pycache__/{since.name}"], "records": []}
    (work / "journal.json").write_text(json.dumps(journal))
    done = run(*command)
    assert (done.returncode, contents(env.folder)) == (0, before), done.stderr


def test_a_second_repair_keeps_away_while_one_downloads(env, wheels, serve, run, tmp_path):
    second = []

    def start_another(_):
        # The plan reads the index too, before any repair has begun.
        if not second and (env.site_packages / ".gpu-arch-repair").exists():
            second.append(env.doctor("6.1", *FIX))

    env.install("torch")
    (tmp_path / "uv.toml").write_text("no-cache = true\n")
    index = serve(wheels, fault=start_another).index_url
    first = run(*as_user(tmp_path), *fix_command(env), env={"UV_DEFAULT_INDEX": index})
    assert (first.returncode, env.installed()) == (0, REPAIRED)
    assert (second[0].code, "another repair" in second[0].err) == (2, True)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_full_disk_leaves_the_environment_as_it_was(
    make_environment, wheels, run, tmp_path, installer
):
    env = unfit(make_environment, installer)
    links = shutil.copytree(wheels, tmp_path / "links")
    (small,) = links.glob("nvidia_cusparselt_cu12-*")
    small.unlink()
    wheel(links, "nvidia-cusparselt-cu12", "1", {"nvidia/large": TOO_LARGE})
    before = contents(env.folder)
    variables = {"PIP_FIND_LINKS": links, "UV_FIND_LINKS": links}
    done = run(*on_a_small_disk(env.folder), *fix_command(env), env=variables)
    assert (done.returncode, contents(env.folder)) == (2, before)
    assert "The environment is as it was" in done.stderr


def test_a_users_packages_are_repaired_over_a_read_only_prefix(
    make_environment, run, tmp_path, monkeypatch
):
    env = make_environment(pip="pip")
    settings = env.folder / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("packages = false", "packages = true"))
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    env.pip_install("--user", "--ignore-installed", f"torch=={NEW}")

    run("chmod", "-R", "a-w", env.folder)
    done = run(*as_user(tmp_path), *fix_command(env))
    run("chmod", "-R", "u+w", env.folder)
    assert (done.returncode, env.installed()) == (0, set()), done.stderr
    (env.site_packages,) = tmp_path.glob("user/lib/*/site-packages")
    assert env.installed() == REPAIRED


@pytest.fixture
def conda_env(env, cli, run, tmp_path, monkeypatch):
    """It has an unfit pytorch. The one that fits needs a large package, and one for any Python."""
    channel, site = tmp_path / "channel", "lib/python{}.{}/site-packages".format(*sys.version_info)
    script = '[ -z "$SIGNAL" ] || kill -s "$SIGNAL" -- "-$GROUP"\n'
    conda_package(channel, "large", "1", files={"share/large": TOO_LARGE})
    conda_package(channel, "python", "{}.{}.0".format(*sys.version_info))
    files = {"site-packages/pure/__init__.py": ""}
    conda_package(channel, "pure", "1", "0", files, noarch="python", depends=["python"])
    for version, build, kernels, needs in (
        ("98", "cuda126_0", "maxwell_to_hopper", ["large", "pure"]),
        ("99", "cuda130_0", "with_strays", ["python"]),
    ):
        files = {"lib/libtorch_cuda.so": binary(kernels), f"share/only-{version}": ""}
        conda_package(channel, "libtorch", version, build, files)
        files = {f"{site}/torch/__init__.py": version, "bin/.pytorch-post-link.sh": script}
        depends = [f"libtorch {version} {build}", *needs]
        conda_package(channel, "pytorch", version, build, files, depends=depends)
    assert cli("catalog", "build", "--folder", channel, "-o", tmp_path / "conda.json").code == 0
    (tmp_path / "condarc").write_text(f"channels: [{channel.as_uri()}]\nregister_envs: false\n")
    for name, value in {
        "GPU_ARCH_CATALOG": tmp_path / "conda.json",
        "CONDARC": tmp_path / "condarc",
        "CONDA_PKGS_DIRS": tmp_path / "pkgs",
        "HOME": tmp_path,
    }.items():
        monkeypatch.setenv(name, str(value))
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta" / "history").touch()

    def use(tool):
        """It is then the only one on PATH."""
        (tmp_path / "tools").mkdir(exist_ok=True)
        (tmp_path / "tools" / tool.name).symlink_to(tool)
        folders = [env.python.parent, tmp_path / "tools", os.defpath]
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))

    env.use = use
    use(conda_prefix("micromamba", "micromamba") / "bin" / "micromamba")
    run("micromamba", "install", "-y", "-p", env.folder, "pytorch").check_returncode()
    return env


def cut_conda_short(env, name, run):
    """pytorch's post-link script sends the signal, when its files are in place."""
    with_group = ["sh", "-c", 'GROUP=$$ exec "$@"', "sh"]
    command = [*as_user(env.folder.parent), *with_group, *fix_command(env)]
    return run(*command, env={"SIGNAL": name}, start_new_session=True)


def test_a_repair_with_micromamba_is_whole_or_undone(conda_env, run):
    env, before = conda_env, contents(conda_env.folder)
    done = run(*on_a_small_disk(env.folder), *fix_command(env))
    assert (done.returncode, contents(env.folder)) == (2, before), done.stderr
    for name in ("INT", "TERM"):
        assert cut_conda_short(env, name, run).returncode == 130
        assert contents(env.folder) == before

    assert cut_conda_short(env, "KILL", run).returncode == -signal.SIGKILL
    assert env.doctor("6.1").problems["repair.unfinished"] == "fail"
    assert env.doctor("6.1", *FIX).code == 0
    assert (env.site_packages / "torch/__init__.py").read_text() == "98"
    assert sorted(os.listdir(env.folder / "share")) == ["large", "only-98"]


def test_a_repair_with_conda_is_undone_after_a_full_disk_and_after_sigkill(conda_env, run):
    env, before = conda_env, contents(conda_env.folder)
    env.use(conda_with_plugin() / "condabin" / "conda")
    done = run(*on_a_small_disk(env.folder), *fix_command(env))
    assert done.returncode == 2
    assert contents(env.folder) == before
    assert cut_conda_short(env, "KILL", run).returncode == -signal.SIGKILL
    assert contents(env.folder) != before
    # On this GPU the old build fits, so nothing follows the undoing.
    assert (env.doctor("8.6", *FIX).code, contents(env.folder)) == (0, before)


@needs_root
def test_a_conda_repair_that_could_not_finish_changes_nothing(conda_env, run, tmp_path):
    command = [*as_user(tmp_path), *fix_command(conda_env)]
    OTHER_USER.give(conda_env.folder / "share")
    before = contents(conda_env.folder)
    done = run(*command)
    assert (done.returncode, contents(conda_env.folder)) == (2, before)
    assert "chown -R" in done.stderr


def test_a_conda_package_is_not_replaced_from_another_channel(conda_env):
    record = conda_env.folder / "conda-meta" / "libtorch-99-cuda130_0.json"
    private = {"channel": "file:///private", "url": "file:///private/linux-64/libtorch.conda"}
    record.write_text(json.dumps({**json.loads(record.read_text()), **private}))
    before = contents(conda_env.folder)
    said = conda_env.doctor("6.1", *FIX)
    assert (said.code, contents(conda_env.folder)) == (2, before)
    assert "libtorch 99 cuda130_0 blocks the repair" in said.err


def test_a_conda_environment_with_no_python_is_repaired(conda_env, cli, run, tmp_path, monkeypatch):
    channel = tmp_path / "channel"
    for version, kernels in (("1", "maxwell_to_hopper"), ("2", "turing_to_blackwell")):
        files = {"lib/libsimulator.so": binary(kernels)}
        conda_package(channel, "simulator", version, "cuda126_0", files)
    catalog = tmp_path / "simulator.json"
    assert cli("catalog", "build", "simulator", "--folder", channel, "-o", catalog).code == 0
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "root"))
    run("micromamba", "create", "-y", "-n", "sim", "simulator").check_returncode()
    prefix, doctor = tmp_path / "root/envs/sim", ("doctor", "--gpu", "6.1", "--driver", "13.0")

    assert "no environment 'other'" in cli(*doctor, "-n", "other").err
    for way in (("-n", "sim"), ("--python", prefix)):
        assert cli(*doctor, *way, "--json").problems == {"kernels.conda.simulator": "fail"}
    # After `micromamba shell init` it may be only a shell function.
    monkeypatch.setenv("MAMBA_EXE", str((tmp_path / "tools/micromamba").readlink()))
    (tmp_path / "tools/micromamba").unlink()
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    assert cli(*doctor, "--fix", "--yes").code == 0
    assert (prefix / "lib/libsimulator.so").read_bytes() == binary("maxwell_to_hopper")
