"""What we use of `backports.zstd`, made of `zstandard`.

It is for the plugin inside a conda that has only the latter. gpu-arch's own `backports.zstd` is
compiled for another Python, and nothing is installed into conda.
"""

from __future__ import annotations

from importlib import import_module

_zstandard = import_module("zstandard")
ZstdError = _zstandard.ZstdError
#: zstandard takes no limit on its output. This much input gives 32 MB at most.
_BITE = 1024


class DecompressionParameter:
    window_log_max = "window_log_max"


class ZstdDecompressor:
    def __init__(self, options: dict[str, int]) -> None:
        window = 1 << options[DecompressionParameter.window_log_max]
        self._frame = _zstandard.ZstdDecompressor(max_window_size=window).decompressobj()
        self._input = bytearray()
        self._output = bytearray()

    def decompress(self, data: bytes, size: int) -> bytes:
        self._input += data
        while self._input and len(self._output) < size and not self._frame.eof:
            self._output += self._frame.decompress(self._input[:_BITE])
            del self._input[:_BITE]
        chunk = bytes(self._output[:size])
        del self._output[:size]
        return chunk

    @property
    def eof(self) -> bool:
        return bool(self._frame.eof) and not self._output

    @property
    def needs_input(self) -> bool:
        return not self._input and not self._output

    @property
    def unused_data(self) -> bytes:
        return bytes(self._frame.unused_data + self._input)
