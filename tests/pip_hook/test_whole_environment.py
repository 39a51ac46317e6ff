"""Every CUDA package of a request fits, and goes with the others."""

import shlex

import pytest

from tests.support.ecosystem import NEW, OLD
from tests.support.packages import cuda_wheel, torch_wheel

TRIO = "torch torchvision torchaudio"


def cuda_packages(venv):
    return " ".join(sorted(pin for pin in venv.installed() if not pin.startswith("nvidia")))


def about_the_set(done):
    """Less the warning that onnxruntime's libraries are missing, as this index has none."""
    return [line for line in done.said if "nothing here provides" not in line]


@pytest.mark.parametrize(
    ("gpu", "version", "request_", "result"),
    [
        ("6.1", "12.9", TRIO, "torch==2.7.1 torchaudio==2.7.1 torchvision==0.22.1"),
        ("8.6", "12.8", TRIO, "torch==2.10.0 torchaudio==2.10.0 torchvision==0.25.0"),
        ("6.1", "12.9", "xformers", "torch==2.7.0 xformers==0.0.30"),
        ("6.1", "13.0", "onnxruntime-gpu", "onnxruntime-gpu==1.26.0"),
        ("8.6", "12.8", "torch torchcodec", "torch==2.10.0 torchcodec==0.10.0"),
        ("8.6", "13.5", "torch==2.7.1 torchaudio", "torch==2.7.1 torchaudio==2.7.1"),
        ("8.6", "13.5", "torch torchcodec==0.5", "torch==2.7.1 torchcodec==0.5"),
    ],
)
def test_the_set_fits_and_is_reported_once(gpu, version, request_, result, ecosystem, venv, driver):
    done = venv.install(*request_.split(), env=driver(gpu, version))
    assert cuda_packages(venv) == result, done.stderr
    assert len(about_the_set(done)) == 1, done.stderr
    assert all(pin.replace("==", " ") in done.stderr for pin in result.split())
    # xformers holds torch below the newest release that fits.
    assert "2.7.0, the newest" not in done.stderr


def test_no_byte_of_a_rejected_wheel_is_fetched(ecosystem, any_venv, driver):
    any_venv.install(*TRIO.split(), env=driver("6.1", "12.9"))
    fetched = {"==".join(name.split("-")[:2]).replace("_", "-") for name in ecosystem.sent}
    assert fetched == any_venv.installed()


@pytest.mark.parametrize(
    ("gpu", "request_"),
    [("8.6", TRIO), ("7.5", "onnxruntime-gpu vllm"), ("", "torch==2.7.1 torchaudio torchcodec")],
)
def test_if_the_newest_fit_or_there_is_no_gpu_the_result_is_pips_own(
    gpu, request_, ecosystem, venv, new_environment, driver
):
    done = venv.install(*request_.split(), env=driver(gpu, "13.5"))
    plain = new_environment(with_project=False)
    plain.pip("install", *request_.split()).check_returncode()
    assert (venv.installed(), about_the_set(done)) == (plain.installed(), [])


@pytest.mark.parametrize(
    ("version", "companion", "taken"),
    [("13.5", "torchcodec", "0.5"), ("12.8", "torchaudio", "2.7.1")],
)
def test_a_companion_follows_the_installed_torch(
    version, companion, taken, ecosystem, any_venv, driver
):
    any_venv.pip("install", "torch==2.7.1")
    any_venv.install(companion, env=driver("8.6", version))
    assert cuda_packages(any_venv) == f"torch==2.7.1 {companion}=={taken}"


def test_keeping_the_installed_torch_holds_nothing_else_back(ecosystem, venv, driver):
    venv.pip("install", "torch==2.1.2")
    venv.install("torchvision", "old-app", env=driver("8.6", "12.8"))
    assert cuda_packages(venv) == "old-app==3.0 torch==2.10.0 torchvision==0.25.0"


def test_installed_companions_move_with_a_torch_that_we_replace(ecosystem, any_venv, driver):
    any_venv.pip("install", *TRIO.split(), "torchcodec")
    any_venv.install("torch", env=driver("6.1", "12.9"))
    assert cuda_packages(any_venv) == (
        "torch==2.7.1 torchaudio==2.7.1 torchcodec==0.5 torchvision==0.22.1"
    )


def test_a_companion_that_the_user_leaves_behind_gets_a_command(ecosystem, venv, driver):
    env = driver("8.6", "13.5")
    venv.pip("install", "torch", "torchcodec")
    done = venv.install("torch==2.7.1", env=env)
    assert "torchcodec 0.13.0 is built for torch>=2.11" in done.said[0]
    venv.gpu_arch(*first_command(done), env=env)
    assert cuda_packages(venv) == "torch==2.7.1 torchcodec==0.5"


def first_command(done):
    lines = [line for line in done.stderr.splitlines() if ": gpu-arch pip install " in line]
    return shlex.split(lines[0].rpartition(": gpu-arch ")[2])


@pytest.mark.parametrize(
    ("gpu", "request_", "result"),
    [
        ("6.1", "cupy-cuda13x", "cupy-cuda12x==14.3.0"),
        ("6.1", "jax[cuda13] unrelated", "jax-cuda12-plugin==0.10.2 jax==0.10.2 unrelated==2"),
        ("8.6", "torch==2.7.1 torchaudio==2.11.0", "torch==2.7.1 torchaudio==2.7.1"),
    ],
)
def test_a_refusal_gives_a_command_that_works(gpu, request_, result, ecosystem, venv, driver):
    done = venv.install(*request_.split(), env=driver(gpu, "13.0"))
    assert (done.returncode, venv.installed()) == (1, set())
    venv.gpu_arch(*first_command(done), env=driver(gpu, "13.0"))
    assert cuda_packages(venv) == result


def test_a_pair_that_is_forced_or_let_through_gets_a_warning(ecosystem, new_environment, driver):
    pair = ("torch==2.7.1", "torchaudio==2.11.0")
    for options, variables in ((["--no-deps"], {}), ([], {"GPU_ARCH_MODE": "warn"})):
        venv = new_environment()
        done = venv.install("-v", *options, *pair, env=driver("8.6") | variables)
        assert cuda_packages(venv) == " ".join(pair)
        assert "cannot be imported beside torch 2.7.1 [declared" in done.stderr


def test_a_torch_from_its_publisher_index_is_not_replaced_for_a_companion(
    ecosystem, venv, driver, tmp_path
):
    venv.pip("install", torch_wheel(tmp_path, "2.14.1+cu126", OLD))
    done = venv.install("torchvision", env=driver("6.1", "12.9"))
    assert (done.returncode, cuda_packages(venv)) == (1, "torch==2.14.1+cu126")
    assert first_command(done)[-1].endswith("/whl/cu126")


def test_where_no_release_serves_the_gpu_that_is_said_at_once(ecosystem, venv, driver):
    done = venv.install("vllm", env=driver("6.1", "12.9"))
    assert (done.returncode, dict(ecosystem.sent)) == (1, {})
    assert "no known release of vllm runs on your" in done.said[0]


def test_a_package_that_is_much_used_on_the_cpu_goes_in_with_a_warning(ecosystem, venv, driver):
    done = venv.install("warp-lang", env=driver("8.6", "12.8"))
    assert (done.returncode, venv.installed()) == (0, {"warp-lang==1.20.1"})
    (warning,) = done.said
    assert "will not run" in warning
    assert "warp-lang==1.17.0" in done.stderr


@pytest.mark.parametrize("metadata", [False, True])
def test_an_unknown_release_is_read_from_the_download_that_pip_installs(
    metadata, use_index, any_venv, driver, tmp_path
):
    fit = cuda_wheel(tmp_path, "onnxruntime-gpu", "90.0", OLD)
    unfit = cuda_wheel(tmp_path, "onnxruntime-gpu", "91.0", NEW)
    server = use_index(tmp_path, metadata=metadata)
    done = any_venv.install("onnxruntime-gpu", env=driver("6.1"))
    assert any_venv.installed() == {"onnxruntime-gpu==90.0"}, done.stderr
    assert server.sent == {path.name: path.stat().st_size for path in (fit, unfit)}

    server.sent.clear()
    any_venv.install("--force-reinstall", "onnxruntime-gpu", env=driver("6.1"))
    assert set(server.sent) == {fit.name}


def test_whole_reads_are_bounded_too(use_index, venv, driver, tmp_path):
    cuda_wheel(tmp_path, "onnxruntime-gpu", "90.0", OLD)
    for minor in range(8):
        cuda_wheel(tmp_path, "onnxruntime-gpu", f"91.{minor}", NEW)
    server = use_index(tmp_path, metadata=True)
    done = venv.install("onnxruntime-gpu", env=driver("6.1"))
    assert (done.returncode, len(server.sent)) == (1, 6)
    assert "run the command again" in done.stderr
    venv.install("onnxruntime-gpu", env=driver("6.1"))
    assert venv.installed() == {"onnxruntime-gpu==90.0"}


def test_an_unknown_wheel_at_a_url_is_refused_once_it_is_read(serve, venv, driver, tmp_path):
    path = cuda_wheel(tmp_path, "onnxruntime-gpu", "91.0", NEW)
    done = venv.install(f"{serve(tmp_path).url}/{path.name}", env=driver("6.1"))
    assert (done.returncode, venv.installed()) == (1, set())
    assert "needs a newer GPU" in done.stderr
