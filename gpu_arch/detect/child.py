"""Asks the driver's libraries for the GPUs. It runs as a script, since they can hang or crash.

Arguments: the folder that holds pynvml, then the libraries to ask. Prints a line of JSON for each,
and stops at the first that finds a GPU. Imports nothing of gpu-arch, to start quickly.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys

_CUDA_STUB, _CUDA_NO_DEVICE, _CUDA_MISMATCHES = 34, 100, (803, 804)
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class _Answer:
    def __init__(self) -> None:
        self.driver = 0
        self.gpus: list[tuple[str, int, int]] = []
        self.problems: list[tuple[str, str]] = []
        #: For the CUDA library: what `cuInit` gave, and the file that was loaded.
        self.status: int | None = None
        self.path = ""


def _ask_nvml(answer: _Answer) -> None:
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        kind = {
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no-driver",
            pynvml.NVML_ERROR_NO_PERMISSION: "no-device",
            pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "mismatch",
        }.get(error.value, "failed")
        answer.problems.append((kind, f"NVML: {error}"))
        return
    for version in (
        pynvml.nvmlSystemGetCudaDriverVersion_v2,
        pynvml.nvmlSystemGetCudaDriverVersion,
    ):
        try:
            answer.driver = answer.driver or version()
        except pynvml.NVMLError:
            continue
    forbidden = 0
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                forbidden += 1  # as under a batch scheduler, which has given it to another job
                continue
            kind = "lost" if error.value == pynvml.NVML_ERROR_GPU_IS_LOST else "failed"
            answer.problems.append((kind, f"GPU {index}: {error}"))
            continue
        try:
            name = os.fsdecode(pynvml.nvmlDeviceGetName(handle))
        except (pynvml.NVMLError, UnicodeDecodeError):  # some WSL drivers return garbage
            name = ""
        answer.gpus.append((name, major, minor))
    if not count:
        answer.problems.append(("no-device", "the driver sees no GPU"))
    elif forbidden == count:
        answer.problems.append(("no-device", "this user may open none of the GPUs"))


def _ask_cuda(answer: _Answer) -> None:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        answer.problems.append(("no-driver", "there is no CUDA driver library"))
        return
    value = ctypes.c_int()
    status = answer.status = cuda.cuInit(0)
    answer.path = _loaded_path("libcuda.so")
    if status in (0, _CUDA_NO_DEVICE) and not cuda.cuDriverGetVersion(ctypes.byref(value)):
        answer.driver = value.value
    status = status or cuda.cuDeviceGetCount(ctypes.byref(value))
    if status == _CUDA_STUB:
        answer.problems.append(("no-driver", "the CUDA driver library is only a stub"))
    elif status == _CUDA_NO_DEVICE or not (status or value.value):
        answer.problems.append(("no-device", "the driver sees no GPU"))
    elif status in _CUDA_MISMATCHES:
        answer.problems.append(("mismatch", "the CUDA library does not match the loaded driver"))
    elif status:
        answer.problems.append(("failed", f"the CUDA driver library gave error {status}"))
    for index in range(0 if status else value.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        status = (
            cuda.cuDeviceGet(ctypes.byref(device), index)
            or cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
            or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        )
        if status:
            answer.problems.append(("lost", f"GPU {index}: CUDA error {status}"))
            continue
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        answer.gpus.append((name.value.decode(errors="replace"), major.value, minor.value))


def _loaded_path(name: str) -> str:
    try:
        with open("/proc/self/maps") as maps:
            return next((line.split(maxsplit=5)[-1].strip() for line in maps if name in line), "")
    except OSError:
        return ""


def _main(pynvml_folder: str, *libraries: str) -> None:
    sys.path.append(pynvml_folder)
    for library in libraries:
        answer = _Answer()
        try:
            {"nvml": _ask_nvml, "cuda": _ask_cuda}[library](answer)
        except ImportError:
            answer.problems.append(("no-driver", "nvidia-ml-py is not installed"))
        except Exception as error:
            answer.problems.append(("failed", f"{library}: {error}"))
        print("\ngpu-arch " + json.dumps(vars(answer)), flush=True)
        if answer.gpus and answer.driver and all(kind == "lost" for kind, _ in answer.problems):
            break
    os._exit(0)  # unloading a driver library can hang too


if __name__ == "__main__":
    _main(*sys.argv[1:])
