"""Builds that the catalog does not list, and installs that involve no solve."""

import hashlib
import random
import shlex

import pytest

from tests.conda_plugin.channels import HOSTS, chosen, plan, write_channel
from tests.support.packages import binary, conda_package

TORCH = "lib/libtorch_cuda.so"
BALLAST = {"lib/ballast": random.Random(0).randbytes(1 << 20)}


@pytest.mark.parametrize("host", HOSTS[:3])
def test_the_start_of_an_unknown_build_is_read(host, new_conda, machine, serve, tmp_path):
    for version, code in (("1", "maxwell_to_hopper"), ("2", "with_strays"), ("3", "with_strays")):
        files = {TORCH: binary(code), **BALLAST}
        conda_package(tmp_path / "far", "libtorch", version, "cuda120_0", files)
    server = serve(tmp_path / "far")
    conda = new_conda(host, [server.url.replace("//", "//me:secret@")])
    done = plan(conda, "-v", "libtorch", env=machine("6.1"))
    assert chosen(done) == {"libtorch": "1"}
    assert "[read from the start of the file]" in done.stderr
    assert "secret" not in done.stderr
    assert 0 < server.sent["libtorch-3-cuda120_0.conda"] < 1 << 19

    server.sent.clear()
    assert chosen(plan(conda, "libtorch", env=machine("6.1"))) == {"libtorch": "1"}
    assert not any(name.endswith(".conda") for name in server.sent)


def test_twins_are_judged_without_reading_them(new_conda, machine, serve, gpu_arch, tmp_path):
    measured = {"libtorch 2 cuda120_h1234567_0": {"code": "with_strays"}}
    catalog = tmp_path / "catalog.json"
    folder = write_channel(tmp_path / "measured", measured) / "linux-64"
    assert gpu_arch("catalog", "build", "--folder", folder, "-o", catalog).returncode == 0
    cuda = {"depends": ["cuda-version >=12,<13"]}
    published = {
        "cuda-version 12.9 0": {},
        "libtorch 1 cpu_0": {},
        "libtorch 2 cuda120_h89abcde_1": {},
        # The shipped catalog has NVIDIA's wheels of these two releases.
        "libcudnn 9.10.2.21 h0": cuda,
        "libcudnn 9.11.0.98 h0": cuda,
    }
    server = serve(write_channel(tmp_path / "far", published))
    env = machine("6.1") | {"GPU_ARCH_CATALOG": catalog}
    done = plan(new_conda(using=[server.url]), "-v", "libtorch", "libcudnn", env=env)
    assert (chosen(done)["libtorch"], chosen(done)["libcudnn"]) == ("1", "9.10.2.21")
    assert done.stderr.count("[measured on a twin of this file]") == 2
    assert not any(name.endswith(".conda") for name in server.sent)


@pytest.mark.parametrize("host", ["newest/libmamba", "24.11/classic"])
def test_what_stays_unknown_is_scanned_once_installed(host, new_conda, machine, serve, tmp_path):
    for version, code in (("1", "maxwell_to_hopper"), ("2", "with_strays")):
        files = {**BALLAST, TORCH: binary(code)}
        conda_package(tmp_path / "far", "libtorch", version, "cuda120_0", files)
    conda = new_conda(host, [serve(tmp_path / "far").url])
    first = conda("create", "-n", "first", "libtorch", env=machine("6.1"))
    assert conda.installed("first") == {"libtorch": "2 cuda120_0"}
    assert ["is not known" in first.said[0], "will not run" in first.said[1]] == [True, True]
    assert chosen(plan(conda, "libtorch", env=machine("6.1"))) == {"libtorch": "1"}


def test_probing_stops_after_a_few_unfit_builds(new_conda, machine, serve, tmp_path):
    builds = {f"libtorch {number} cuda120_0": {"code": "with_strays"} for number in range(1, 21)}
    server = serve(write_channel(tmp_path / "far", builds))
    done = new_conda(using=[server.url])("create", "-n", "x", "libtorch", env=machine("6.1"))
    assert done.returncode == 1
    assert "unread" in done.stderr
    assert sum(name.endswith(".conda") for name in server.sent) == 6


@pytest.mark.parametrize("host", ["newest/libmamba", "24.11/libmamba"])
def test_a_lock_file_is_installed_with_a_warning(host, new_conda, machine, channels):
    conda = new_conda(host)
    names = ["libcudnn-9.11-h0", "cuda-version-13.0-0", "ranged-2.0-0", "plain-1.0-0"]
    urls = [(channels["main"] / "linux-64" / f"{name}.conda").as_uri() for name in names]
    (conda.folder / "lock.txt").write_text("\n".join(["# platform: linux-64", "@EXPLICIT", *urls]))
    done = conda("create", "-n", "x", "--file", "lock.txt", env=machine("6.1"))
    assert (done.returncode, len(conda.installed("x"))) == (0, 4)
    warned = sorted(line.split()[2] for line in done.said if "will not run" in line)
    assert warned == ["cuda-version", "libcudnn", "ranged"]


def test_a_known_misfit_in_a_lock_file_is_named_before_its_download(
    new_conda, machine, serve, gpu_arch, channels, tmp_path
):
    file = channels["main"] / "linux-64" / "libcudnn-9.11-h0.conda"
    catalog = tmp_path / "catalog.json"
    assert gpu_arch("catalog", "build", "--folder", file.parent, "-o", catalog).returncode == 0
    server, conda = serve(channels["main"]), new_conda()
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    (tmp_path / "lock.txt").write_text(f"@EXPLICIT\n{server.url}/linux-64/{file.name}#{digest}\n")
    env = machine("6.1") | {"GPU_ARCH_CATALOG": catalog}
    done = conda("create", "-n", "x", "--dry-run", "--file", "lock.txt", env=env)
    assert "libcudnn 9.11 h0 will not run" in done.said[0]
    assert not server.sent[file.name]


@pytest.mark.parametrize("host", ["newest/libmamba", "24.11/libmamba"])
def test_conda_doctor_finds_misfits_and_their_cure(host, new_conda, machine):
    conda, pascal = new_conda(host), machine("6.1")
    conda("create", "-n", "x", "cudnn=9.11", "cupy", "pytorch", "ranged", env=machine(""))
    report = conda("doctor", "-n", "x", env=pascal).stdout
    for misfit in ("libcudnn 9.11", "cuda-version 13.0", "libtorch 2.8", "ranged 2.0"):
        assert misfit in report.partition("will not run on your Fake GPU 61")[2]
    cure = shlex.split(report.partition("To replace them: ")[2].splitlines()[0])
    assert conda(*cure[1:], env=pascal).returncode == 0
    assert conda.installed("x")["pytorch"] == "2.4 cuda120_0"
    assert "No package is known not to run" in conda("doctor", "-n", "x", env=pascal).stdout


def test_a_misfit_without_a_rule_gets_a_warning_once_it_is_installed(new_conda, machine, tmp_path):
    files = {"lib/libextension.so": binary("turing_to_blackwell")}
    conda_package(tmp_path / "more", "extension", "1", files=files)
    conda = new_conda(using=[tmp_path / "more"])
    done = conda("create", "-n", "x", "extension", env=machine("6.1"))
    assert (done.returncode, conda.installed("x")) == (0, {"extension": "1 0"})
    assert ["extension 1 0 will not run" in line for line in done.said] == [True]
    assert not conda("create", "-n", "y", "extension", env=machine("8.6")).said


@pytest.mark.parametrize(("asked", "built"), [("jax", "jaxlib"), ("tensorflow", "tensorflow")])
def test_other_frameworks_prefer_cuda_too(asked, built, new_conda, machine, tmp_path):
    packages = {f"{built} 2 cpu_py311_0": {}, "jax 2 pyh0_0": {"depends": ["jaxlib"]}}
    files = {"lib/libkernels.so": binary("maxwell_to_hopper")}
    conda_package(tmp_path / "more", built, "1", "cuda120_py311_0", files)
    conda = new_conda(using=[write_channel(tmp_path / "more", packages)])
    done = plan(conda, asked, env=machine("8.6"))
    assert (chosen(done)[built], f"the CUDA build of {built} 1" in done.stderr) == ("1", True)
    assert not plan(conda, asked, f"{built}=*=cpu*", env=machine("8.6")).said
