"""The one fake: NVIDIA's driver libraries."""

import shutil
import subprocess
from pathlib import Path

from tests.support.hosts import conda_prefix

SOURCE = Path(__file__).with_name("driver.c")


class FakeDriver:
    def __init__(self, folder):
        self.folder = folder
        gcc = shutil.which("gcc") or conda_prefix("gcc", "gcc") / "bin" / "gcc"
        for library, flags in (("libnvidia-ml.so.1", []), ("libcuda.so.1", ["-DCUDA"])):
            (folder / library).mkdir()
            target = folder / library / library
            subprocess.run([gcc, "-shared", "-fPIC", *flags, SOURCE, "-o", target], check=True)

    def __call__(self, gpus, driver="13.0", *, nvml="", cuda="", log=""):
        """The variables that give a child process these GPUs.

        `nvml` and `cuda` say how a library fails: "hang", "crash", an error code, or None if it
        is not installed.
        """
        major, minor = map(int, driver.split("."))
        states = {"libnvidia-ml.so.1": nvml, "libcuda.so.1": cuda}
        present = [str(self.folder / name) for name, state in states.items() if state is not None]
        return {
            "LD_LIBRARY_PATH": ":".join(present),
            "FAKE_GPUS": gpus,
            "FAKE_DRIVER": str(major * 1000 + minor * 10),
            "FAKE_NVML": str(nvml or ""),
            "FAKE_CUDA": str(cuda or ""),
            "FAKE_LOG": str(log),
        }
