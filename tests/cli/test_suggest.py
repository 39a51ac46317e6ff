import shlex

import pytest


@pytest.fixture
def suggest(gpu_arch):
    def suggestion(arguments, platform="linux_x86_64"):
        where = ("--platform", platform, "--python-version", "3.11")
        return gpu_arch("suggest", "--json", *where, *arguments.split())

    return suggestion


def versions(found):
    return [f"{package['name']} {package['version']}" for package in found["packages"]]


@pytest.mark.parametrize(
    ("arguments", "packages"),
    [
        ("torch --gpu 6.1 --driver 13.0", ["torch 2.7.1", "nvidia-cudnn-cu12 9.5.1.17"]),
        ("torch --gpu 8.6 --driver 12.4", ["torch 2.10.0", "nvidia-cudnn-cu12 9.10.2.21"]),
        ("nvidia_cudnn_cu12 --gpu 6.1", ["nvidia-cudnn-cu12 9.10.2.21"]),
        ("torch nvidia-cudnn-cu12<9.5 --gpu 6.1", ["torch 2.6.0", "nvidia-cudnn-cu12 9.1.0.70"]),
    ],
)
def test_the_newest_builds_that_fit_together(suggest, arguments, packages):
    assert versions(suggest(arguments).json) == packages


def test_a_newer_fit_on_another_index_is_a_labelled_alternative(suggest):
    found = suggest("Torch[opt-einsum] --gpu 6.1").json
    assert shlex.split(found["command"]) == ["pip", "install", "torch[opt-einsum]==2.7.1"]
    assert "'torch[opt-einsum]==2.7.1'" in found["command"]
    other = found["alternatives"][0]
    assert other["packages"][0]["evidence"] == "declared"
    assert other["index_url"].endswith("/cu126")


def test_on_windows_the_cpu_only_wheel_is_never_offered(suggest):
    found = suggest("torch --gpu 8.6", "win_amd64").json
    assert "+cu" in found["packages"][0]["version"]
    assert "--index-url" in found["command"]


def test_when_nothing_fits_it_says_what_fits_each_gpu(suggest):
    done = suggest("torch<2.9 --gpu 3.7 --gpu 12.0")
    assert (done.returncode, done.json["packages"]) == (1, [])
    assert [versions(gpu)[0] for gpu in done.json["gpus"]] == ["torch 2.0.1", "torch 2.8.0"]
