"""Finds the CUDA toolkits on this machine, and the host compiler that they would run."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpu_arch.base.data import data_folder
from gpu_arch.base.processes import output_of
from gpu_arch.model import Capability, CudaVersion

#: The variables that choose a toolkit. CMake's CUDACXX names nvcc itself, and not its folder.
CHOOSING_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDACXX")
HOST_VARIABLES = ("NVCC_CCBIN", "CUDAHOSTCXX", "CC", "CXX")
ON_PATH, USUAL_FOLDER, CONDA_ENVIRONMENT, OURS = "PATH", "system", "conda", "gpu-arch"
#: This file is written last, so a folder without it is left from an interrupted install.
READY = "gpu-arch-ready"
DEFAULT_HOME = "/usr/local/cuda"
USUAL_HOMES = (
    "/usr/local/cuda-*",
    "/opt/cuda",
    "/opt/nvidia/hpc_sdk/*/*/cuda/*",
    "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*",
)
_NVCC = "nvcc.exe" if os.name == "nt" else "nvcc"
_NEWEST_GCC = re.compile(r"#\s*if\s+__GNUC__\s*>\s*(\d+)")


class HostCompiler(NamedTuple):
    """A gcc. `variable` is the environment variable that chose it, if any."""

    path: str
    major: int
    variable: str = ""


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    version: CudaVersion
    #: Where it was found: ON_PATH, USUAL_FOLDER, CONDA_ENVIRONMENT, OURS or a variable's name.
    origin: str
    #: The GPUs that it has machine code for. Empty for an nvcc before 11.1, which does not say.
    capabilities: frozenset[Capability] = frozenset()
    #: The newest major of gcc that it accepts, where its headers say.
    newest_gcc: int | None = None
    #: A host compiler that came with it.
    own_gcc: HostCompiler | None = None

    @property
    def home(self) -> str:
        return os.path.dirname(os.path.dirname(self.nvcc))

    @property
    def target(self) -> str:
        """Return the folder with its `include` and `lib`. conda puts them under `targets`."""
        if not os.path.exists(os.path.join(self.home, "include", "cuda_runtime.h")):
            for folder in glob.glob(os.path.join(glob.escape(self.home), "targets", "*-linux")):
                return folder
        return self.home

    def __str__(self) -> str:
        return f"nvcc {self.version} at {self.nvcc}"


def our_folder() -> str:
    """Return the folder of the toolkits that we fetch. Its number versions the layout."""
    return os.path.join(data_folder(), "toolkits-1")


def default_toolkit(variables: Mapping[str, str]) -> Toolkit | None:
    """Return the toolkit that a build finds by itself."""
    for nvcc, origin in _where_builds_look(variables):
        toolkit = _read_toolkit(nvcc, origin)
        # A build does not look further if the user's choice is wrong.
        if toolkit or origin in CHOOSING_VARIABLES:
            return toolkit
    return None


def all_toolkits(variables: Mapping[str, str]) -> Iterator[Toolkit]:
    """Yield each toolkit lazily, since describing one starts its nvcc."""
    seen = set()
    for nvcc, origin in [*_where_builds_look(variables), *_other_places(variables)]:
        if os.path.realpath(nvcc) not in seen:
            seen.add(os.path.realpath(nvcc))
            toolkit = _read_toolkit(nvcc, origin)
            if toolkit:
                yield toolkit


def is_complete(prefix: str) -> bool:
    """Tell whether one of our toolkits was installed to the end, and its nvcc starts."""
    return os.path.exists(os.path.join(prefix, READY)) and bool(
        _read_toolkit(_nvcc_in(prefix), OURS)
    )


def host_compiler(variables: Mapping[str, str]) -> HostCompiler | None:
    """Return the gcc that nvcc would run, or None if that is absent or is not gcc."""
    variable = next((name for name in HOST_VARIABLES if variables.get(name, "").strip()), "")
    # With a launcher, as in `ccache gcc`, the compiler comes last.
    command = variables[variable].split()[-1] if variable else "g++"
    path = shutil.which(command, path=variables.get("PATH"))
    return _gcc_at(path, variable) if path else None


def _where_builds_look(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name in CHOOSING_VARIABLES:
        value = variables.get(name)
        if value:
            yield value if name == "CUDACXX" else _nvcc_in(value), name
    on_path = shutil.which("nvcc", path=variables.get("PATH"))
    if on_path:
        yield on_path, ON_PATH
    yield _nvcc_in(DEFAULT_HOME), USUAL_FOLDER


def _other_places(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    prefix = variables.get("CONDA_PREFIX")
    if prefix:
        yield _nvcc_in(prefix), CONDA_ENVIRONMENT
    for pattern in USUAL_HOMES:
        for home in sorted(glob.glob(pattern), reverse=True):
            yield _nvcc_in(home), USUAL_FOLDER
    for ready in sorted(glob.glob(os.path.join(glob.escape(our_folder()), "*", READY))):
        yield _nvcc_in(os.path.dirname(ready)), OURS


def _nvcc_in(home: str) -> str:
    return os.path.join(home, "bin", _NVCC)


def _read_toolkit(nvcc: str, origin: str) -> Toolkit | None:
    release = re.search(r"release (\d+\.\d+)", output_of(nvcc, "--version"))
    if not release:
        return None
    codes = re.findall(r"^sm_\d+$", output_of(nvcc, "--list-gpu-code"), re.MULTILINE)
    home = os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
    own_gccs = glob.glob(os.path.join(glob.escape(home), "bin", "*-conda-linux-gnu-g++"))
    return Toolkit(
        nvcc,
        CudaVersion.parse(release[1]),
        origin,
        frozenset(map(Capability.parse, codes)),
        _newest_gcc(glob.escape(home)),
        _gcc_at(own_gccs[0]) if own_gccs else None,
    )


def _newest_gcc(home: str) -> int | None:
    for include in ("include", "targets/*/include"):
        for path in glob.glob(os.path.join(home, include, "crt", "host_config.h")):
            with open(path, encoding="utf-8", errors="replace") as header:
                limit = _NEWEST_GCC.search(header.read())
                if limit:
                    return int(limit[1])
    return None


def _gcc_at(path: str, variable: str = "") -> HostCompiler | None:
    macros = output_of(path, "-dM", "-E", "-x", "c", os.devnull)
    major = re.search(r"^#define __GNUC__ (\d+)", macros, re.MULTILINE)
    # clang defines that too, and nvcc holds it to other limits.
    if not major or "__clang__" in macros:
        return None
    return HostCompiler(path, int(major[1]), variable)
