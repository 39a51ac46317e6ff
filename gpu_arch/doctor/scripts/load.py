"""Loads a few fatbins from the named libraries through the driver, on each GPU."""

import ctypes
import json
import mmap
import os
import struct
import sys

_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_HEADER = struct.Struct("<8xQ")
# A library may have a fatbin for each GPU, so many are tried, from all over it.
_TRIED, _ENOUGH = 64, 3


def _tell(**fields: object) -> None:
    print("\ngpu-arch " + json.dumps(fields), flush=True)


def _fatbins(path: str) -> "list[bytes]":
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        extents = []
        start = data.find(_MAGIC)
        while 0 <= start <= len(data) - _HEADER.size:
            end = start + _HEADER.size + _HEADER.unpack_from(data, start)[0]
            if end <= len(data):
                extents.append((start, end))
            start = data.find(_MAGIC, end if end <= len(data) else start + 1)
        step = max(1, len(extents) // _TRIED)
        return [data[start:end] for start, end in extents[::step][:_TRIED]]


def _load(paths: "list[str]") -> None:
    _tell(step="starting CUDA")
    count = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    except OSError as error:
        return _tell(end="no-cuda", error=str(error))
    if status:
        return _tell(end="no-cuda", error="CUDA error " + str(status))

    fatbins = [fatbin for path in paths for fatbin in _fatbins(path)]
    for index in range(count.value):
        _tell(step="loading its code on GPU " + str(index))
        context, module = ctypes.c_void_p(), ctypes.c_void_p()
        status = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), index)
        status = status or cuda.cuCtxSetCurrent(context)
        loaded = 0
        for fatbin in [] if status else fatbins:
            status = cuda.cuModuleLoadData(ctypes.byref(module), fatbin)
            loaded += not status
            if loaded == _ENOUGH:
                break
        cause = "no kernel image is available" if status == 209 else "CUDA error " + str(status)
        _tell(gpu=index, error="" if loaded else cause)
    return _tell(end="ran", error="")


_load(sys.argv[1:])
os._exit(0)  # shutting CUDA down can hang
