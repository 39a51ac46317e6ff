"""`gpu-arch uv pip` and `uv tool` end as our pip does."""

import shlex
from pathlib import Path

import pytest

from tests.support.ecosystem import CUDNN, NEW, OLD, cuda_packages
from tests.support.packages import cuda_wheel, cudnn_wheel, sdist, torch_wheel, wheel

TRIO = "torch torchvision torchaudio"


def installed():
    return cuda_packages(Path(".venv"))


@pytest.mark.parametrize(
    ("gpu", "version", "request_", "result"),
    [
        ("6.1", "12.9", TRIO, "torch==2.7.1 torchaudio==2.7.1 torchvision==0.22.1"),
        ("8.6", "12.8", TRIO, "torch==2.10.0 torchaudio==2.10.0 torchvision==0.25.0"),
        ("6.1", "12.9", "xformers", "torch==2.7.0 xformers==0.0.30"),
        ("8.6", "12.8", "torch torchcodec", "torch==2.10.0 torchcodec==0.10.0"),
        ("8.6", "13.5", "torch==2.7.1 torchaudio", "torch==2.7.1 torchaudio==2.7.1"),
        ("8.6", "13.5", "torch torchcodec==0.5", "torch==2.7.1 torchcodec==0.5"),
    ],
)
def test_the_set_fits_and_is_reported_once(ours, gpu, version, request_, result):
    done = ours(f"pip install -q {request_}", gpu, version)
    assert installed() == result, done.stderr
    assert len(done.said) == 1, done.stderr
    assert all(pin.replace("==", " ") in done.stderr for pin in result.split())


@pytest.mark.parametrize(("gpu", "env"), [("8.6", {}), ("", {}), ("6.1", {"GPU_ARCH_MODE": "off"})])
def test_where_there_is_nothing_to_do_the_result_is_uvs_own(ours, gpu, env):
    done = ours(f"pip install {TRIO}", gpu, "13.5", env)
    assert (installed(), done.said) == ("torch==2.16.0 torchaudio==2.11.1 torchvision==0.29.2", [])


def test_in_the_mode_warn_an_unfit_torch_gets_one_cure(ours, tmp_path):
    numpy = wheel(tmp_path / "more", "numpy", "2.4.6")
    done = ours(
        f"pip install torch==2.1.2 numpy -f {numpy.parent}",
        "12.0",
        "13.0",
        {"GPU_ARCH_MODE": "warn"},
    )
    assert ("needs numpy<2" in done.stderr, done.stderr.count("This fits")) == (True, 1), (
        done.stderr
    )


def test_in_the_mode_warn_a_misfit_goes_in(ours):
    done = ours("pip install torch", env={"GPU_ARCH_MODE": "warn"})
    assert (installed(), "will not run" in done.said[0]) == ("torch==2.16.0", True)


@pytest.mark.parametrize(
    ("request_", "gpu", "result"),
    [
        (
            "torch==2.1.2 torchvision unrelated",
            "12.0",
            "torch==2.8.0 torchvision==0.23.0 unrelated==2",
        ),
        ("jax[cuda13]", "6.1", "jax-cuda12-plugin==0.10.2 jax==0.10.2"),
    ],
)
def test_a_refusal_has_a_command_that_works(ours, request_, gpu, result):
    done = ours(f"pip install {request_}", gpu, "13.0")
    assert (done.returncode, installed()) == (1, "")
    command = done.stderr.partition("This fits: gpu-arch uv ")[2].splitlines()[0]
    ours(" ".join(shlex.split(command)), gpu, "13.0")
    assert installed() == result


def test_uvs_own_failure_is_left_to_uv(ours):
    done = ours("pip install absent")
    assert (done.returncode, done.said, "absent" in done.stderr) == (1, [], True)


def test_an_installed_misfit_is_replaced_and_its_companion_follows(ours, uv):
    uv("pip", "install", "torch", "torchcodec")
    done = ours("pip install torch")
    assert installed() == "torch==2.7.1 torchcodec==0.5", done.stderr


def test_a_companion_follows_the_installed_torch(ours, uv):
    uv("pip", "install", "torch==2.7.1")
    ours("pip install torchcodec")
    assert installed() == "torch==2.7.1 torchcodec==0.5"


def test_the_users_own_constraints_still_hold(ours):
    Path("caps.txt").write_text("torch<2.7.1\nunrelated<2\n")
    ours("pip install torch unrelated", "8.6", "12.8", {"UV_CONSTRAINT": "caps.txt"})
    assert installed() == "torch==2.7.0 unrelated==1"


def test_sync_refuses_a_misfit_and_takes_a_fit(ours):
    Path("r.txt").write_text("torch==2.16.0\n")
    assert (ours("pip sync r.txt").returncode, installed()) == (1, "")
    ours("pip sync -", input="torch\n")
    assert installed() == "torch==2.7.1"


def test_compile_writes_a_fit_and_no_path_of_ours(ours):
    Path("r.in").write_text("detector\n")
    done = ours("pip compile r.in -o r.txt")
    text = Path("r.txt").read_text()
    assert ("\ntorch==2.7.1\n" in text, "Taking torch 2.7.1" in done.stderr) == (True, True)
    assert "#    uv pip compile r.in -o r.txt\n" in text
    assert "constraints" not in text


def test_a_lock_for_other_machines_is_left_alone(ours):
    Path("r.in").write_text("torch\n")
    assert "torch==2.16.0" in ours("pip compile --universal r.in").stdout


def test_tools_get_a_fit(ours, run, tmp_path):
    assert ours("tool run viewer --gpu 12.0").stdout == "2.7.1\n"
    ours("tool install viewer@1.0")
    assert run(tmp_path / "home" / "viewer").stdout == "2.7.1\n"


def test_other_commands_pass_straight_through(ours, uv):
    assert ours("--version").stdout == uv("--version").stdout
    assert ours("pip list --gpu 6.1 --format json").json == []


def test_a_sites_own_build_is_judged_by_its_bytes_and_not_its_name(ours, tmp_path):
    own = torch_wheel(tmp_path / "own", "2.16.0", OLD).parent
    ours(f"pip install --no-index --find-links {own} torch")
    assert installed() == "torch==2.16.0"


def test_a_misfit_that_is_named_by_its_file_is_refused(ours, tmp_path):
    done = ours(f"pip install {torch_wheel(tmp_path / 'own', '3.0', NEW)}")
    assert (done.returncode, installed()) == (1, "")


def test_a_package_with_no_rule_is_looked_over_afterwards(ours, tmp_path):
    done = ours(f"pip install {cuda_wheel(tmp_path / 'own', 'fastops', '1', NEW)}")
    assert "fastops 1 will not run" in done.said[0]


@pytest.mark.parametrize("by_constraints", [False, True])
def test_no_stub_sdist_gets_through(ours, uv, gpu_arch, tmp_path, by_constraints):
    folder = cudnn_wheel(tmp_path / "own", "9.10.2.21", "maxwell_to_blackwell").parent
    cudnn_wheel(folder, "9.11.0.98", "with_strays")
    sdist(folder, CUDNN, "9.10.9")
    request = f"pip install --no-index --find-links {folder} {CUDNN}"
    if by_constraints:
        gpu_arch("constraints", "--gpu", "6.1", "-o", "c.txt")
        done = uv(*request.split(), "-c", "c.txt")
    else:
        done = ours(request)
    assert f"+ {CUDNN}==9.10.2.21" in done.stderr


def test_on_request_only_torch_and_its_companions_come_from_its_publisher_index(ours, mirror):
    done = ours(f"pip install --torch-index {mirror.pattern} detector")
    expected = "detector==8.0 torch==2.14.1+cu126 torchvision==0.29.1+cu126 unrelated==2"
    assert installed() == expected, done.stderr
