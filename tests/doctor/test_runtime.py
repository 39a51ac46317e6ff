"""What torch does depends on a GPU, so a few lines that do the same stand in for its module."""

import pytest

TORCH = """
import os, time
{on_import}
class cuda:
    def init():
        {on_init}
    def device_count():
        return 2

class ones:
    def __init__(self, count, device):
        self.count = count
        if device == "cuda:1":
            {on_second_gpu}
    def __mul__(self, factor):
        return ones(self.count * factor, None)
    def sum(self):
        return self
    def item(self):
        return self.count
"""
NO_KERNEL = "raise RuntimeError('CUDA error: no kernel image is available for execution')"


@pytest.fixture
def run_torch(env):
    def run(gpu="8.6", *more, **steps):
        steps = {"on_import": "", "on_init": "pass", "on_second_gpu": "pass", **steps}
        env.install("torch")
        (env.site_packages / "torch" / "__init__.py").write_text(TORCH.format(**steps))
        return env.doctor(gpu, "--runtime", *more).findings["torch.runtime"]

    return run


def test_without_the_flag_it_is_not_tested(env):
    finding = env.install("torch").doctor().findings["torch.runtime"]
    assert finding["status"] == "not-tested"
    assert finding["verify"].endswith("--runtime")


def test_success_is_an_operation_on_each_gpu(env, run_torch):
    finding = run_torch()
    assert finding["status"] == "pass"
    assert finding["evidence"] == ["result: success", "GPU 0: ok", "GPU 1: ok"]
    assert "ran an operation on 2 GPUs" in env.doctor("8.6", "--runtime", "--format", "text").out


@pytest.mark.parametrize(
    ("steps", "result", "words"),
    [
        ({"on_import": "import libcudnn"}, "import-failed", "No module named 'libcudnn'"),
        ({"on_import": "os.abort()"}, "crashed", "crashed while importing torch"),
        ({"on_second_gpu": "os.abort()"}, "crashed", "on GPU 1"),
        ({"on_init": "raise RuntimeError('driver too old')"}, "no-cuda", "driver too old"),
        ({"on_second_gpu": NO_KERNEL}, "no-kernel-image", "GPU 0: ok"),
        ({"on_second_gpu": "raise MemoryError('out of memory')"}, "error", "out of memory"),
        ({"on_second_gpu": "self.count = 0"}, "error", "came to 0"),
    ],
)
def test_failures_are_told_apart(run_torch, steps, result, words):
    finding = run_torch(**steps)
    assert (finding["status"], finding["evidence"][0]) == ("fail", f"result: {result}")
    assert words in str(finding)
    assert finding["cause"] == ("torch.import" if "on_import" in steps else None)


def test_a_torch_that_hangs_is_stopped(run_torch):
    finding = run_torch("8.6", "--runtime-timeout", "0.5", on_import="time.sleep(600)")
    assert finding["evidence"][0] == "result: timeout"


def test_a_missing_kernel_image_points_to_the_kernels_on_disk(run_torch):
    finding = run_torch("6.1", on_second_gpu=NO_KERNEL)
    assert (finding["cause"], finding["runnable"]) == ("kernels.torch", True)
