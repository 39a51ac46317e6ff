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
_CCBIN_FLAG = re.compile(r"""(?:-ccbin|--compiler-bindir)[= ]\s*["']?([^\s"']+)""")
#: An earlier nvcc may not read NVCC_CCBIN.
FIRST_WITH_CCBIN_VARIABLE = CudaVersion(12, 6)


class Builder(NamedTuple):
    """A kind of build, by the variables that it reads."""

    #: These choose its toolkit, ahead of PATH. CUDACXX names nvcc itself, and not its folder.
    choosing: tuple[str, ...]
    #: It passes this one to nvcc as the host compiler.
    host: str = ""


TORCH = Builder(("CUDA_HOME", "CUDA_PATH"), "CC")
CMAKE = Builder(("CUDACXX",), "CUDAHOSTCXX")
#: A script or a Makefile that runs nvcc itself, or a build that we cannot see.
OTHER = Builder((*TORCH.choosing, *CMAKE.choosing))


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


def default_toolkit(variables: Mapping[str, str], builder: Builder) -> Toolkit | None:
    """Return the toolkit that a build finds by itself."""
    for nvcc, origin in _where_builds_look(variables, builder):
        toolkit = _read_toolkit(nvcc, origin)
        # A build does not look further if the user's choice is wrong.
        if toolkit or origin in builder.choosing:
            return toolkit
    return None


def all_toolkits(variables: Mapping[str, str]) -> Iterator[Toolkit]:
    """Yield each toolkit lazily, since describing one starts its nvcc."""
    seen = set()
    for nvcc, origin in [*_where_builds_look(variables, OTHER), *_other_places(variables)]:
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


def chosen_host(variables: Mapping[str, str], builder: Builder, toolkit: Toolkit) -> str:
    """Return the variable that chooses nvcc's host compiler, if any. The last `-ccbin` counts."""
    names = ["NVCC_APPEND_FLAGS", builder.host, "NVCC_PREPEND_FLAGS"]
    if toolkit.version >= FIRST_WITH_CCBIN_VARIABLE:
        names.append("NVCC_CCBIN")
    return next((name for name in names if _compiler_in(variables, name)), "")


def host_compiler(
    variables: Mapping[str, str], builder: Builder, toolkit: Toolkit
) -> HostCompiler | None:
    """Return the newest gcc that a build holds against the toolkit's limit, if there is one."""
    chosen = chosen_host(variables, builder, toolkit)
    # Debian's nvcc runs a wrapper of its own, which starts a gcc that it accepts.
    wrappers = os.path.join(toolkit.home, "lib", "nvidia-cuda-toolkit", "bin")
    commands = {chosen: _compiler_in(variables, chosen) or shutil.which("gcc", path=wrappers)}
    if builder is TORCH and _compiler_in(variables, "CXX"):
        commands["CXX"] = _compiler_in(variables, "CXX")  # torch checks this one itself
    flags = variables.get("NVCC_PREPEND_FLAGS", "") + variables.get("NVCC_APPEND_FLAGS", "")
    if "-allow-unsupported-compiler" in flags:
        del commands[chosen]

    found = []
    for variable, command in commands.items():
        if command and os.path.isdir(command):
            command = os.path.join(command, "gcc")
        path = shutil.which(command or "gcc", path=variables.get("PATH"))
        found.append(_gcc_at(path, variable) if path else None)
    return max(filter(None, found), key=lambda gcc: (gcc.major, gcc.variable), default=None)


def _compiler_in(variables: Mapping[str, str], name: str) -> str:
    value = variables.get(name, "")
    if name.endswith("_FLAGS"):
        words = _CCBIN_FLAG.findall(value)
    else:
        # With a launcher, as in `ccache gcc -pthread`, the compiler is the last before the options.
        words = value.partition(" -")[0].split()
    return words[-1] if words else ""


def _where_builds_look(variables: Mapping[str, str], builder: Builder) -> Iterator[tuple[str, str]]:
    for name in builder.choosing:
        value = variables.get(name)
        if value and name == "CUDACXX":
            command = value.partition(" -")[0]  # it may hold arguments
            yield shutil.which(command, path=variables.get("PATH")) or command, name
        elif value:
            yield _nvcc_in(value), name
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
