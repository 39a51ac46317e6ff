"""PyTorch's indexes, on request. A mirror on loopback stands in for them."""

from tests.support.ecosystem import cuda_packages
from tests.support.packages import wheel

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


def test_an_older_pin_still_installs(ecosystem, mirror, venv, driver):
    env = driver("6.1", "12.9") | {"GPU_ARCH_TORCH_INDEX": mirror.pattern}
    venv.install("detector", "torchvision<0.23", env=env)
    assert installed(venv) == "detector==8.0 torch==2.7.1 torchvision==0.22.1 unrelated==2"


def test_a_mirror_that_has_nothing_is_one_warning(ecosystem, mirror, venv, driver):
    pattern = mirror.url + "/absent/{tag}"
    done = venv.install("--torch-index", pattern, "torch", env=driver("6.1", "12.9"))
    assert installed(venv) == "torch==2.7.1"
    assert "offers no torch, so your own index is used" in done.said[0]


def test_a_malformed_setting_is_refused(venv):
    done = venv.install("--torch-index", "https://example.org/whl", "torch")
    assert (done.returncode, "{tag}" in done.stderr) == (2, True)
