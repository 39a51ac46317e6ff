import hashlib
import re
import shlex
import shutil

import pytest

from tests.support.hosts import ROOT, pip_folder
from tests.support.packages import torch_wheel

OLD = "torch-2.4.1-py3-none-manylinux1_x86_64.whl"


def test_the_commands_in_a_refusal_work(index, new_environment, driver):
    machine = driver("6.1,12.0")
    refusal = new_environment().install("torch", env=machine).stderr
    offers = re.findall(r"set (GPU_ARCH_OVERRIDE)=(\S+) and run: gpu-arch (.*)", refusal)
    assert len(offers) == 2
    for variable, value, command in offers:
        venv = new_environment()
        done = venv.gpu_arch(*shlex.split(command), env={**machine, variable: value})
        assert (done.returncode, done.said) == (0, [])
        assert command.split()[-1] in venv.installed()


def test_requirement_and_constraint_files(index, venv, driver, tmp_path):
    (tmp_path / "r.txt").write_text("Torch\n", encoding="utf-16")
    (tmp_path / "c.txt").write_text("torch!=2.7.1\n")
    found = venv.would_install("-r", "r.txt", "-c", "c.txt", env=driver("6.1"), cwd=tmp_path)
    assert "torch==2.4.1" in found


def test_hashes(index, wheels, any_venv, driver, tmp_path):
    digest = hashlib.sha256((wheels / OLD).read_bytes()).hexdigest()
    (tmp_path / "r.txt").write_text(f"torch==2.4.1 --hash=sha256:{digest}\n")
    request = ("--no-deps", "-r", tmp_path / "r.txt")
    assert any_venv.would_install(*request, env=driver("8.6")) == {"torch==2.4.1"}
    assert "too old for your" in any_venv.install(*request, env=driver("12.0")).stderr


@pytest.mark.parametrize("form", ["{folder}/{file}", "{url}/{file}", "torch @ {url}/{file}"])
def test_direct_urls_and_local_wheels_are_refused(index, wheels, any_venv, driver, form):
    request = form.format(folder=wheels, url=index.url, file=OLD)
    done = any_venv.install("--no-deps", request, env=driver("12.0"))
    assert (done.returncode, any_venv.installed()) == (1, set())
    assert index.sent[OLD] <= 1  # a URL has no hash, so the file's size is asked for
    assert "This fits" in done.stderr


@pytest.mark.parametrize("way", ["path", "find-links", "index"])
def test_a_self_built_wheel_is_judged_by_its_own_contents(
    index, venv, driver, serve, tmp_path, way
):
    own = torch_wheel(tmp_path, "2.4.1", "volta_to_blackwell")
    request = {
        "path": [own],
        "find-links": ["--no-index", "-f", tmp_path, "torch"],
        "index": ["-i", serve(tmp_path).index_url, "torch"],
    }[way]
    assert own.name == OLD
    assert venv.would_install(*request, env=driver("12.0")) == {"torch==2.4.1"}
    assert venv.would_install(*request, env=driver("6.1")) is None


@pytest.mark.parametrize("ranges", [True, False], ids=["probed", "declared"])
def test_the_wheel_that_pip_would_really_take_is_judged(
    venv, driver, use_index, serve, tmp_path, ranges
):
    torch_wheel(tmp_path / "cu118", "2.7.0+cu118", "maxwell_to_hopper", "11.8")
    torch_wheel(tmp_path / "cu128", "2.7.0+cu128", "volta_to_blackwell", "12.8")
    use_index(tmp_path / "cu118", ranges=ranges)
    both = ("torch==2.7.0", "--extra-index-url", serve(tmp_path / "cu128", ranges=ranges).index_url)
    assert venv.would_install(*both, env=driver("12.0")) == {"torch==2.7.0+cu128"}
    assert venv.would_install(*both, env=driver("6.1")) == {"torch==2.7.0+cu118"}
    done = venv.install("-v", "torch==2.7.0", env=driver("12.0"))
    assert done.returncode == 1
    assert ("declared, not measured]" in done.stderr) is not ranges


def test_an_installed_misfit_is_replaced_only_when_asked_for(index, any_venv, driver):
    any_venv.pip("install", "torch").check_returncode()
    assert any_venv.install("unrelated", env=driver("6.1")).said == []
    on_top = any_venv.install("detector", env=driver("6.1"))
    assert "torch 2.16.0 will not run" in on_top.stderr
    assert "torch==2.16.0" in any_venv.installed()
    assert (
        "Replacing the installed torch 2.16.0"
        in any_venv.install("torch", env=driver("6.1")).stderr
    )
    assert [one for one in any_venv.installed() if one.startswith("torch=")] == ["torch==2.7.1"]
    any_venv.install("--upgrade", "torch", env=driver("6.1")).check_returncode()
    assert "torch==2.7.1" in any_venv.installed()


def test_a_misfit_is_replaced_by_a_fit_of_the_same_version(index, any_venv, driver, tmp_path):
    stray = {"torch/old.py": ""}
    any_venv.pip("install", torch_wheel(tmp_path, "2.7.1", "volta_to_blackwell", files=stray))
    any_venv.install("torch", env=driver("6.1")).check_returncode()
    assert not (any_venv.site_packages / "torch/old.py").exists()
    assert "replacing" not in any_venv.install("torch", env=driver("6.1")).stderr


def test_another_platform_is_filtered_only_for_named_gpus(index, venv, driver, tmp_path):
    request = ("torch", "--platform", "manylinux1_x86_64", "--no-deps", "--target", tmp_path)
    assert venv.would_install(*request, env=driver("6.1")) == {"torch==2.16.0"}
    assert venv.would_install(*request, "--gpu", "7.0", env=driver("6.1")) == {"torch==2.10.0"}


def test_a_cpu_build_that_was_not_asked_for_is_said_loudly(venv, driver, use_index, tmp_path):
    torch_wheel(tmp_path, "2.10.0", None, tag="py3-none-win_amd64")
    use_index(tmp_path)
    windows = ("--platform", "win_amd64", "--no-deps", "--gpu", "8.6", "-d", tmp_path / "to")
    said = venv.gpu_arch("pip", "download", "torch", *windows).stderr
    assert "warning: torch 2.10.0 is a CPU build" in said
    assert re.search(r"pip download --platform win_amd64 .* torch==[\d.]+\+cu\d+ --index-url", said)
    torch_wheel(tmp_path, "2.10.0+cpu", None)
    assert venv.install("torch", env=driver("8.6")).said == []


@pytest.mark.parametrize("own_pip", ["pip", "pip==23.2", None])
def test_another_environment_is_served_with_python(index, new_environment, driver, own_pip):
    tool = new_environment(pip=own_pip)
    other = new_environment(pip=None if own_pip else "pip", with_project=False)
    done = tool.install("--python", other.python, "torch", env=driver("6.1"))
    assert ("torch==2.7.1" in other.installed(), tool.installed()) == (True, set()), done.stderr
    refusal = tool.install("--python", other.python, "torch==2.16.0", env=driver("6.1")).stderr
    assert f"gpu-arch pip --python {other.python} install torch==2.7.1" in refusal


def test_enable_makes_plain_pip_filter_and_disable_undoes_it(index, any_venv, driver, tmp_path):
    before = set(any_venv.site_packages.glob("*.*"))
    any_venv.gpu_arch("enable").check_returncode()
    for command in ("download", "wheel"):
        (tmp_path / command).mkdir()
        words = (command, "--no-deps", "torch")
        done = any_venv.pip(*words, env=driver("6.1"), cwd=tmp_path / command)
        assert "Taking torch 2.7.1" in done.stderr
        assert [path.name[:11] for path in (tmp_path / command).iterdir()] == ["torch-2.7.1"]
    assert len(any_venv.install("--dry-run", "--no-deps", "torch", env=driver("6.1")).said) == 1
    any_venv.gpu_arch("disable").check_returncode()
    assert set(any_venv.site_packages.glob("*.*")) == before
    any_venv.pip("install", "torch", env=driver("6.1"))
    assert "torch==2.16.0" in any_venv.installed()


def test_plain_pip_lock_follows_a_configuration_file(index, venv, tmp_path):
    venv.gpu_arch("enable")
    (tmp_path / "conf").write_text("override = 7.0\ndriver = 12.8\n")
    locked = venv.pip("lock", "torch", "-q", "-o", "-", env={"GPU_ARCH_CONFIG": tmp_path / "conf"})
    assert 'version = "2.10.0"' in locked.stdout


def test_what_enable_leaves_after_an_uninstall_is_harmless(index, venv, driver, tmp_path):
    venv.gpu_arch("enable")
    hook = venv.site_packages / "gpu-arch-pip-hook.py"
    hook.write_text(hook.read_text().replace(str(ROOT), str(tmp_path)))
    done = venv.pip("install", "torch", env=driver("6.1"), cwd=tmp_path)
    assert (done.stderr, "torch==2.16.0" in venv.installed()) == ("", True)


def test_a_malformed_override_stops_plain_pip(index, venv):
    venv.gpu_arch("enable")
    done = venv.pip("install", "torch", env={"GPU_ARCH_OVERRIDE": "banana"})
    assert (done.returncode, done.stderr.count("\n"), venv.installed()) == (1, 1, set())
    assert "GPU_ARCH_OVERRIDE: 'banana'" in done.stderr


@pytest.mark.parametrize(
    "moved", ["_make_candidate_from_link", "_installed_dists", "make_resolver"]
)
def test_a_pip_whose_internals_have_moved_warns_once_and_installs(
    index, venv, driver, tmp_path, moved
):
    copy = shutil.copytree(pip_folder("pip") / "pip", tmp_path / "pip")
    for path in (copy / "_internal").rglob("*.py"):
        if moved in path.read_text():
            path.write_text(path.read_text().replace(moved, "elsewhere"))
    done = venv.install("torch", env={**driver("6.1"), "PYTHONPATH": tmp_path})
    assert (len(done.said), "torch==2.16.0" in venv.installed()) == (1, True)
    assert moved in done.said[0]


def test_a_broken_site_catalog_is_one_warning_and_leaves_the_filter_on(
    index, venv, driver, tmp_path
):
    (tmp_path / "site.json").write_text('{"schema": 1, "builds": [{}]}')
    done = venv.install("torch", env={**driver("6.1"), "GPU_ARCH_CATALOG": tmp_path / "site.json"})
    assert sum("without a catalog" in line for line in done.said) == 1
    assert "torch==2.7.1" in venv.installed()
