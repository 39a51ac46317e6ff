"""Imports the named framework, and runs an operation on each GPU.

It announces each step first, to show where a crash or a hang was. Each `_start_` function
returns the GPUs and the operation.
"""

import importlib
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# An ONNX model: y = x + x, for four floats.
_DOUBLING_MODEL = (
    b'\x08\x07:5\n\x0e\n\x01x\n\x01x\x12\x01y"\x03Add\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x04"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x04B\x02\x10\r"
)
_ONNX_CUDA = "CUDAExecutionProvider"


def _start_torch(torch: "Any") -> "Any":
    torch.cuda.init()

    def operation(index: int) -> "Any":
        device = "cuda:" + str(index)
        total = (torch.ones(4, device=device) * 2).sum().item()
        if hasattr(torch, "nn"):  # a convolution goes through cuDNN
            image = torch.ones(1, 1, 8, 8, device=device)
            torch.nn.functional.conv2d(image, torch.ones(1, 1, 3, 3, device=device)).sum().item()
        return total

    return range(torch.cuda.device_count()), operation


def _start_jax(jax: "Any") -> "Any":
    def operation(device: "Any") -> "Any":
        return float((jax.device_put(jax.numpy.ones(4), device) * 2).sum())

    return jax.devices("cuda"), operation


def _start_tensorflow(tensorflow: "Any") -> "Any":
    tensorflow.config.set_soft_device_placement(False)

    def operation(device: "Any") -> "Any":
        with tensorflow.device(device.name):
            return float(tensorflow.reduce_sum(tensorflow.ones(4) * 2))

    return tensorflow.config.list_logical_devices("GPU"), operation


def _start_cupy(cupy: "Any") -> "Any":
    def operation(index: int) -> "Any":
        with cupy.cuda.Device(index):
            return float((cupy.ones(4) * 2).sum())

    return range(cupy.cuda.runtime.getDeviceCount()), operation


def _start_onnxruntime(onnxruntime: "Any") -> "Any":
    session = onnxruntime.InferenceSession(_DOUBLING_MODEL, providers=[_ONNX_CUDA])

    def operation(_: int) -> "Any":
        ones = importlib.import_module("numpy").ones(4, "float32")
        return float(session.run(None, {"x": ones})[0].sum())

    # It falls back on the CPU without an error.
    return [0] if _ONNX_CUDA in session.get_providers() else [], operation


def _tell(**fields: object) -> None:
    print("\ngpu-arch " + json.dumps(fields), flush=True)


def _exercise(name: str) -> None:
    _tell(step="importing " + name)
    module = importlib.import_module(name)
    _tell(step="starting CUDA")
    try:
        devices, operation = globals()["_start_" + name](module)
    except Exception as error:
        return _tell(end="no-cuda", error=str(error))
    for index, device in enumerate(devices):
        _tell(step="running an operation on GPU " + str(index))
        try:
            total = operation(device)
            _tell(gpu=index, error="" if total == 8 else "2 + 2 + 2 + 2 came to " + str(total))
        except Exception as error:
            _tell(gpu=index, error=str(error) or type(error).__name__)
    if not devices:
        return _tell(end="no-cuda", error=name + " sees no GPU")
    return _tell(end="ran", error="")


_exercise(sys.argv[1])
os._exit(0)  # shutting CUDA down can hang
