"""PyTorch's indexes, on request. A mirror on loopback stands in for them."""

import pytest

from tests.support.ecosystem import OLD, cuda_packages
from tests.support.packages import cuda_wheel, torch_wheel, wheel
from tests.support.server import PytorchIndex, dripping_body

REQUEST = ("torch", "torchvision", "unrelated")


def installed(venv):
    return cuda_packages(venv.python.parent.parent)


def test_only_torch_and_its_companions_come_from_there(ecosystem, mirror, any_venv, driver):
    done = any_venv.install("--torch-index", mirror.pattern, *REQUEST, env=driver("6.1", "12.9"))
    expected = "torch==2.14.1+cu126 torchvision==0.29.1+cu126 unrelated==2"
    assert installed(any_venv) == expected, done.stderr


def test_it_is_off_by_default_and_is_offered(ecosystem, venv, driver):
    done = venv.install(*REQUEST, env=driver("6.1", "12.9"))
    assert installed(venv) == "torch==2.7.1 torchvision==0.22.1 unrelated==2"
    assert "GPU_ARCH_TORCH_INDEX=auto" in done.stderr


def test_it_is_not_offered_at_the_cost_of_an_older_application(
    ecosystem, venv, driver, serve, tmp_path
):
    code = {"app.py": "def work():\n    return 1\n"}
    wheel(tmp_path, "app", "1", code, ["torch"])
    wheel(tmp_path, "app", "2", code, ["torch<2.8"])
    wheel(tmp_path, "app", "3", code, ["torch>=2.8", "kernels"])
    wheel(tmp_path, "kernels", "1", code, ["torch>=2.15"])
    extra = ("--extra-index-url", serve(tmp_path).index_url)
    done = venv.install("app", *extra, env=driver("6.1", "12.9"))
    assert {"app==2", "torch==2.7.1"} <= venv.installed()
    assert "TORCH_INDEX" not in done.stderr


@pytest.mark.parametrize(
    ("words", "gpu", "expected"),
    [
        ("detector torchvision<0.23", "6.1", "torch==2.7.1 torchvision==0.22.1"),
        ("torchvision torch==2.14.1+cu126", "8.6", "torch==2.14.1+cu126 torchvision==0.29.1+cu126"),
    ],
)
def test_a_pin_decides(ecosystem, mirror, venv, driver, words, gpu, expected):
    env = driver(gpu, "13.0") | {"GPU_ARCH_TORCH_INDEX": mirror.pattern}
    done = venv.install(*words.split(), env=env)
    assert expected in installed(venv), done.stderr


@pytest.mark.parametrize(
    ("words", "gpu", "torch"),
    [
        ("torchvision torch", "8.6", "2.16.0"),
        ("torchaudio torch==2.7.1", "6.1", "2.7.1"),
        ("torch --extra-index-url COMPANY", "6.1", "2.7.1"),
        ("torch --no-index -f FOLDER", "6.1", "2.7.1"),
        ("torchcodec torch", "6.1", "2.14.1+cu126"),
    ],
)
def test_a_stored_auto_counts_beside_pypi_where_that_has_no_fit(
    stored_auto, ecosystem, mirror, venv, driver, words, gpu, torch
):
    as_pypi = f"import pip._internal.models.index as i; i.PyPI.simple_url = {ecosystem.index_url!r}"
    (venv.site_packages / "pypi.pth").write_text(as_pypi)
    words = words.replace("COMPANY", f"{ecosystem.url}/own")
    words = words.replace("FOLDER", str(ecosystem.folder))
    done = venv.install(*words.split(), env=driver(gpu, "13.0"))
    assert f"torch=={torch}" in venv.installed(), done.stderr
    assert bool(mirror.asked) == ("+" in torch)


def test_an_applications_pin_chooses_the_index_where_pypi_has_only_cpu_builds(
    use_index, venv, driver, tmp_path
):
    pypi, own = tmp_path / "pypi", tmp_path / "own"
    for torch, vision, tag in (("2.5.1", "0.20.1", "cu124"), ("2.14.1", "0.29.1", "cu126")):
        torch_wheel(pypi, torch, None)
        wheel(pypi, "torchvision", vision, requires=[f"torch=={torch}"])
        torch_wheel(own, f"{torch}+{tag}", OLD, "12.4")
        cuda_wheel(own, "torchvision", f"{vision}+{tag}", OLD, 12, [f"torch=={torch}"])
    wheel(pypi, "app", "1", requires=["torch==2.5.1"])
    use_index(pypi)
    index = PytorchIndex(own)
    words = ("--torch-index", index.pattern, "torch", "torchvision", "app")
    done = venv.install(*words, env=driver("6.1", "12.9"))
    index.close()
    assert installed(venv) == "app==1 torch==2.5.1+cu124 torchvision==0.20.1+cu124", done.stderr


def test_an_index_that_fails_is_one_warning(ecosystem, mirror, venv, driver):
    mirror.trouble = dripping_body
    env = driver("6.1", "12.9") | {"GPU_ARCH_PROBE_TIMEOUT": "0.5"}
    done = venv.install("--torch-index", mirror.pattern, *REQUEST, env=env, timeout=30)
    assert installed(venv) == "torch==2.7.1 torchvision==0.22.1 unrelated==2"
    (warning,) = [line for line in done.stderr.splitlines() if "warning" in line.lower()]
    assert warning.endswith("so your own index is used")


def test_a_malformed_setting_is_refused(venv):
    done = venv.install("--torch-index", "https://example.org/whl", "torch")
    assert (done.returncode, "{tag}" in done.stderr) == (2, True)
