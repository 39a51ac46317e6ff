"""Which GPUs conda installs for: virtual packages, overrides and settings."""

import pytest
import yaml

from tests.conda_plugin.channels import HOSTS, chosen, plan, write_channel
from tests.support.conda import Conda, conda_with_plugin

RELEASES = ["newest/libmamba", "24.11/libmamba"]


def virtual(conda, env):
    done = conda("info", "--json", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    packages = done.json["virtual_pkgs"]
    return {name: f"{version}={build}" for name, version, build in packages if "cuda" in name}


@pytest.mark.parametrize("host", RELEASES)
def test_cuda_arch_is_the_lowest_gpu(host, new_conda, driver):
    found = virtual(new_conda(host), driver("12.0,6.1", "13.0"))
    assert found == {"__cuda": "13.0=0", "__cuda_arch": "6.1=0"}


@pytest.mark.parametrize("host", RELEASES)
@pytest.mark.parametrize(
    ("variables", "cuda", "arch"),
    [
        ({"GPU_ARCH_MODE": "off"}, "13.0=0", "6.1=0"),
        ({"GPU_ARCH_OVERRIDE": "8.6"}, "13.0=0", "8.6=0"),
        ({"GPU_ARCH_OVERRIDE": "8.6", "CONDA_OVERRIDE_CUDA_ARCH": "sm_75"}, "13.0=0", "7.5=0"),
        ({"GPU_ARCH_DRIVER": "12.4"}, "13.0=0", "6.1=0"),
        ({"CONDA_OVERRIDE_CUDA_ARCH": ""}, "13.0=0", None),
        ({"CONDA_OVERRIDE_CUDA": "", "CONDA_OVERRIDE_CUDA_ARCH": "7.5"}, None, None),
        ({"CONDA_OVERRIDE_CUDA": "12.4"}, "12.4=0", "6.1=0"),
        ({"FAKE_GPUS": ""}, "13.0=0", None),
        ({"CONDA_SUBDIR": "linux-aarch64"}, "13.0=0", None),
    ],
)
def test_overrides_decide_the_virtual_packages(host, variables, cuda, arch, new_conda, machine):
    found = virtual(new_conda(host), machine("6.1") | variables)
    assert (found.get("__cuda"), found.get("__cuda_arch")) == (cuda, arch)


COUNT_RECORDS = """
from unittest.mock import patch
from conda.base.context import context
from conda.models.records import PackageRecord

context.__init__()
with patch.object(PackageRecord, "virtual_package", wraps=PackageRecord.virtual_package) as make:
    names = [record.name for record in context.plugin_manager.get_virtual_package_records()]
print(make.call_count - len(names), "__cuda_arch" in names)
"""


@pytest.mark.parametrize("host", RELEASES)
def test_no_record_is_made_to_be_thrown_away(host, new_conda, driver, run):
    conda = new_conda(host)
    env = conda.environment() | driver("6.1", "13.0")
    done = run(conda.prefix / "bin" / "python", "-c", COUNT_RECORDS, env=env, cwd=conda.folder)
    assert done.stdout.split() == ["0", "True"], done.stderr


def test_condarc_can_hide_cuda_and_with_it_cuda_arch(new_conda, driver):
    conda = new_conda(override_virtual_packages={"cuda": ""})
    assert virtual(conda, driver("6.1", "13.0")) == {}


@pytest.mark.parametrize("host", RELEASES)
def test_named_gpus_give_no_cuda_arch_without_a_working_driver(host, new_conda, driver):
    env = driver("", cuda=100) | {"GPU_ARCH_OVERRIDE": "6.1"}
    assert virtual(new_conda(host), env) == {}


def test_condarc_can_override_cuda_arch(new_conda, machine):
    conda = new_conda(override_virtual_packages={"cuda_arch": "7.0"})
    assert virtual(conda, machine("8.6"))["__cuda_arch"] == "7.0=0"
    assert chosen(plan(conda, "cudnn", env=machine("8.6")))["cudnn"] == "9.10"


@pytest.mark.parametrize("host", RELEASES)
def test_a_login_node_gets_the_builds_of_its_target(host, new_conda, machine):
    conda, wanted = new_conda(host), ["cupy", "cudnn", "needy", "pytorch=*=cuda*"]
    named = {"GPU_ARCH_OVERRIDE": "6.1", "GPU_ARCH_DRIVER": "13.0"}
    on_target = chosen(plan(conda, *wanted, env=machine("6.1")))
    assert chosen(plan(conda, *wanted, env=named)) == on_target
    assert on_target["cupy"] == "13.6"


def test_naming_only_the_gpus_warns_that_there_is_no_cuda(new_conda, driver):
    done = plan(new_conda(), "cudnn", env=driver("") | {"GPU_ARCH_OVERRIDE": "6.1"})
    assert chosen(done)["cudnn"] == "9.10"
    assert "conda sees no __cuda" in done.said[0]


@pytest.mark.parametrize("host", RELEASES)
@pytest.mark.parametrize("gpus", [7.0, "7.0,8.6", [7.0, 8.6]])
def test_settings_are_read_from_condarc(host, gpus, new_conda):
    conda = new_conda(host, plugins={"gpu_arch_override": gpus, "gpu_arch_driver": 12.9})
    assert virtual(conda, {}) == {"__cuda": "12.9=0", "__cuda_arch": "7.0=0"}


def test_variables_beat_condarc(new_conda, machine):
    conda = new_conda(plugins={"gpu_arch_mode": "off"})
    off = plan(conda, "cudnn", env=machine("6.1"))
    assert (chosen(off)["cudnn"], off.said) == ("9.11", [])
    on = plan(conda, "cudnn", env=machine("6.1") | {"GPU_ARCH_MODE": "filter"})
    assert chosen(on)["cudnn"] == "9.10"


def test_with_no_gpu_conda_is_as_without_the_plugin(new_conda, driver):
    conda, wanted = new_conda(), ["app", "cupy", "pytorch", "ranged"]
    ours = plan(conda, *wanted, env=driver(""))
    own = conda(
        "--no-plugins",
        "create",
        "-n",
        "x",
        "--dry-run",
        "--json",
        "--solver=classic",
        *wanted,
        env=driver(""),
    )
    assert (chosen(ours), ours.stderr) == (chosen(own), "")


def test_another_platform_is_filtered_only_for_named_gpus(new_conda, machine, tmp_path):
    arm = {"subdir": "linux-aarch64"}
    packages = {"cuda-version 12.9 0": arm, "cuda-version 13.0 0": arm}
    packages["cupy 1 0"] = {**arm, "depends": ["cuda-version"]}
    conda = new_conda(using=[write_channel(tmp_path / "arm", packages)])
    arguments = ["--platform", "linux-aarch64", "cupy"]
    local = plan(conda, *arguments, env=machine("6.1"))
    assert (chosen(local)["cuda-version"], local.said) == ("13.0", [])
    named = plan(conda, *arguments, env=machine("8.6") | {"GPU_ARCH_OVERRIDE": "6.1"})
    assert chosen(named)["cuda-version"] == "12.9"


def test_a_solve_for_conda_build_is_not_filtered(run, channels, machine, tmp_path):
    prefix = conda_with_plugin("conda-build", "conda conda-build")
    conda = Conda(run, tmp_path, [channels["main"]], prefix)
    recipe = {
        "package": {"name": "built", "version": "1"},
        "build": {"script": f"ls $PREFIX/conda-meta > {tmp_path / 'host'}"},
        "requirements": {"host": ["cudnn", "cupy", "ranged"]},
    }
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe" / "meta.yaml").write_text(yaml.safe_dump(recipe))
    done = conda("build", "recipe", "--croot", "built", "--no-test", env=machine("6.1"))
    assert (done.returncode, done.said) == (0, []), done.stdout + done.stderr
    host = set((tmp_path / "host").read_text().replace(".json", "").split())
    assert {"libcudnn-9.11-h0", "cupy-14.0-cuda13", "ranged-2.0-0"} <= host
    assert chosen(plan(conda, "cudnn", env=machine("6.1")))["cudnn"] == "9.10"


@pytest.mark.parametrize("host", HOSTS[:3])
def test_detection_runs_once_a_command(host, new_conda, machine, tmp_path):
    log = tmp_path / "calls"
    assert new_conda(host)("create", "-n", "x", "app", "cupy", env=machine("6.1", log=log)).said
    assert len(log.read_text().splitlines()) == 1


def test_a_failed_detection_gives_one_warning(new_conda, machine):
    done = new_conda()("create", "-n", "x", "cudnn", env=machine("6.1", nvml=18, cuda=803))
    assert done.returncode == 0
    assert ["cannot detect the GPUs" in line for line in done.said] == [True]


def test_a_driver_number_that_is_not_listed_leaves_the_filter_on(new_conda, tmp_path):
    (tmp_path / "gpu-arch.conf").write_text("override = 6.1\ndriver = 990.10")
    env = {"GPU_ARCH_CONFIG": tmp_path / "gpu-arch.conf"}
    done = plan(new_conda(), "cudnn", "needy", env=env)
    assert (chosen(done)["cudnn"], chosen(done)["needy"]) == ("9.10", "1.0")
    assert ["990.10" in line for line in done.said if "warning" in line] == [True]
