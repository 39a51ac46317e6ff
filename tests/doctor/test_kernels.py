import json

import pytest

from tests.doctor.environments import NEW_CUDNN, OLD, OLD_CUDNN, library_wheel
from tests.support.packages import LINUX, binary, torch_wheel, wheel
from tests.support.toolkits import nvcc_13


def test_a_healthy_environment_gives_no_warning_though_an_optional_library_misfits(env):
    said = env.install("torchvision==1").doctor("6.1")
    assert (said.code, said.problems) == (0, {})
    assert "only for sparse tensors" in said.findings["kernels.nvidia-cusparselt-cu12"]["summary"]


def test_what_fails_with_torch_points_to_it_and_comes_after_it(env):
    said = env.install("torchvision").doctor("6.1")
    first, *rest = (one for one in said.json["findings"] if one["status"] == "fail")
    assert (said.code, first["id"], first["cause"]) == (1, "kernels.torch", None)
    names = ("nvidia-cublas", "nvidia-cudnn-cu13", "torchvision")
    assert {one["id"]: one["cause"] for one in rest} == {
        f"kernels.{name}": "kernels.torch" for name in names
    }


def test_every_gpu_and_the_driver_count(env):
    env.install("torch")
    assert env.doctor("8.6,12.0").code == 0
    assert env.doctor("6.1,12.0").code == 1
    said = env.doctor("8.6", driver="12.8")
    assert "needs a CUDA 13 driver" in said.findings["kernels.torch"]["summary"]


def test_a_package_without_a_rule_is_judged_too(env, tmp_path):
    env.install("torch", library_wheel(tmp_path, "extension", "1", "maxwell_to_hopper", ["torch"]))
    assert env.doctor("8.6").problems == {}
    said = env.doctor("12.0")
    assert said.problems == {"kernels.extension": "fail"}
    assert 'TORCH_CUDA_ARCH_LIST="12.0"' in said.findings["kernels.extension"]["action"]


@pytest.mark.parametrize(("kernels", "problems"), [("with_strays", ["fail"]), ("cpu", [])])
def test_stray_kernels_do_not_save_a_package_without_a_rule(env, tmp_path, kernels, problems):
    said = env.install(library_wheel(tmp_path, "extension", "1", kernels)).doctor("6.1")
    assert (said.code, list(said.problems.values())) == (len(problems), problems)


def test_an_nvcc_that_cannot_serve_is_a_note(env, tmp_path, monkeypatch):
    env.install(f"torch=={OLD}", library_wheel(tmp_path, "ops", "1", "turing_to_blackwell"))
    assert "toolkit.serves" not in env.doctor("6.1").findings
    monkeypatch.setenv("CUDA_HOME", str(nvcc_13()))
    findings = env.doctor("6.1").findings
    assert findings["toolkit.serves"]["status"] == "pass"
    for text in (findings["toolkit.serves"]["summary"], findings["kernels.ops"]["action"]):
        assert "gpu-arch toolkit --install" in text


def test_a_library_that_a_fitting_torch_pins_is_a_note_until_another_version_replaces_it(
    env, tmp_path
):
    libraries = [library_wheel(tmp_path, "nvidia-curand", v, "turing_to_blackwell") for v in "12"]
    torch = torch_wheel(tmp_path, "2", "maxwell_to_hopper", requires=["nvidia-curand==1"])
    assert env.install(torch, libraries[0]).doctor("6.1").problems == {}
    said = env.install("--no-deps", libraries[1]).doctor("6.1")
    assert said.problems == {"kernels.nvidia-curand": "fail"}


def test_a_library_is_not_judged_by_a_stub_in_its_sections(env, tmp_path):
    """cuFFT keeps its real code among its data."""
    library = binary("suffixes") + binary("maxwell_to_hopper") * 30
    env.install(wheel(tmp_path, "nvidia-cufft", "1", {"libcufft.so.12": library}, tag=LINUX))
    assert env.doctor("8.6").findings["kernels.nvidia-cufft"]["status"] == "pass"


def test_a_package_with_a_library_for_each_cuda_needs_only_one_to_fit(env, tmp_path):
    cuda_13 = binary("maxwell_to_blackwell").replace(b"libcudart.so.12", b"libcudart.so.13")
    files = {"bnb/cuda130.so": cuda_13, "bnb/cuda126.so": binary("maxwell_to_hopper")}
    env.install(wheel(tmp_path, "bitsandbytes", "1", files, tag=LINUX))
    assert env.doctor(driver="12.8").problems == {}
    assert env.doctor(driver="11.8").problems == {"kernels.bitsandbytes": "fail"}


def test_the_cudnn_inside_a_torch_wheel_counts(env, tmp_path):
    files = {"torch/lib/libcudnn_ops.so.9": binary("with_strays")}
    env.install(torch_wheel(tmp_path, "2", "maxwell_to_hopper", files=files))
    assert env.doctor("8.6").problems == {}
    assert "it has cudnn inside" in env.doctor("6.1").findings["kernels.torch"]["summary"]


@pytest.mark.parametrize("style", ["editable", "develop"])
def test_an_extension_built_in_place_is_found_in_its_source_folder(env, tmp_path, style):
    source = tmp_path / "source"
    for name, kernels in (("ops/_C.so", "maxwell_to_hopper"), ("build/old.so", "with_strays")):
        (source / name).parent.mkdir(parents=True)
        (source / name).write_bytes(binary(kernels))
    if style == "editable":
        env.install(wheel(tmp_path, "ops", "1"))
        origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
        (env.site_packages / "ops-1.dist-info" / "direct_url.json").write_text(origin)
    else:
        (source / "ops.egg-info").mkdir()
        (source / "ops.egg-info" / "PKG-INFO").write_text("Name: ops\nVersion: 1\n")
        (env.site_packages / "easy-install.pth").write_text(f"{source}\n")
    assert env.doctor("8.6").findings["kernels.ops"]["status"] == "pass"
    assert env.doctor("12.0").problems == {"kernels.ops": "fail"}


def test_an_upgraded_cudnn_is_put_back_to_the_one_that_torch_pins(env):
    said = env.install(f"torch=={OLD}").install("nvidia-cudnn-cu12==9.5.11").doctor("6.1")
    assert said.problems == {"kernels.nvidia-cudnn-cu12": "fail"}
    env.follow(said.findings["kernels.nvidia-cudnn-cu12"])
    assert f"nvidia-cudnn-cu12=={OLD_CUDNN}" in env.installed()


@pytest.mark.parametrize("harm", ["lost", "damaged"])
def test_a_lost_or_damaged_library_is_put_back(env, harm):
    env.install(f"torch=={OLD}")
    library = env.site_packages / "nvidia/cudnn/lib/libcudnn_ops.so.9"
    library.unlink() if harm == "lost" else library.write_bytes(library.read_bytes()[:5000])
    finding = env.doctor().findings["kernels.nvidia-cudnn-cu12"]
    assert finding["status"] == "fail"
    assert harm in finding["summary"]
    env.follow(finding)
    assert env.doctor().problems == {}


def test_two_cudnns_that_overwrite_each_other_are_found_and_mended(env):
    env.install(f"torch=={OLD}")
    assert env.doctor("6.1").findings["packages.overlap"]["status"] == "pass"
    said = env.install(f"nvidia-cudnn-cu13=={NEW_CUDNN}").doctor("6.1")
    assert said.problems == {"packages.overlap": "fail", "kernels.nvidia-cudnn-cu12": "fail"}
    assert said.findings["kernels.nvidia-cudnn-cu12"]["cause"] == "packages.overlap"
    env.follow(said.findings["packages.overlap"])
    assert env.doctor("6.1").problems == {}


def test_leftovers_whose_files_were_overwritten_only_warn(env):
    said = env.install("torch").install(f"torch=={OLD}").doctor()
    assert (said.code, said.problems) == (0, {"packages.overlap": "warn"})
    env.follow(said.findings["packages.overlap"])
    assert env.doctor().problems == {}


def test_packages_without_cuda_code_may_overlap(env, tmp_path):
    for name in ("opencv-python", "opencv-python-headless"):
        env.install(library_wheel(tmp_path, name, "1", "cpu", path="cv2/cv2.so"))
    assert env.doctor().problems == {}


def test_files_that_are_links_into_an_installers_cache_are_read(env, tmp_path):
    library = env.install(f"torch=={OLD}").site_packages / "torch/lib/libtorch_cuda.so"
    library.symlink_to(library.rename(tmp_path / library.name))
    assert env.doctor("12.0").problems == {"kernels.torch": "fail"}


def test_a_cuda_torch_whose_code_cannot_be_found_is_no_pass(env, tmp_path):
    files = {"torch/__init__.py": "", "torch/version.py": "cuda = '12.6'\n"}
    said = env.install(wheel(tmp_path, "torch", "2", files)).doctor()
    assert said.problems == {"kernels.torch": "unknown"}


def test_broken_records_do_not_stop_the_examination(env):
    env.install("torch", "plain")
    for name in ("RECORD", "direct_url.json", "INSTALLER"):
        (env.site_packages / "plain-1.dist-info" / name).write_bytes(b'"\xff.so\n[')
    (env.site_packages / "empty-1.dist-info").mkdir()
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta" / "broken.json").write_text("[1]")
    assert env.doctor().findings["kernels.torch"]["status"] == "pass"
