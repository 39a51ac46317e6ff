"""Recognises NVIDIA's libraries by name, and names the packages that provide them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.catalog.rules import Rules
from gpu_arch.linking.facts import Provider
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package

#: From this CUDA major on, the toolkit's wheels have no `-cu12` in their names.
_FIRST_WITHOUT_SUFFIX = 13
_FIRST_WITH_WHEELS = 11
_FOLLOWS_CUDA = {major: major for major in range(9, 20)}


class NvidiaProject(NamedTuple):
    #: A pattern for its libraries' names, without `lib` and what follows the name.
    stems: str
    wheel: str
    conda: str
    #: The CUDA major that each major of the library belongs to, where there is only one.
    cuda_of_major: Mapping[int, int] = {}
    #: Whether it is released with the toolkit. The others keep the suffix.
    is_toolkit: bool = True
    #: The wheel's releases that have the library, where its major does not tell.
    releases: str = ""


_NVIDIA_PROJECTS = (
    NvidiaProject("cudart", "nvidia-cuda-runtime", "cuda-cudart", _FOLLOWS_CUDA),
    NvidiaProject("cublas(lt)?", "nvidia-cublas", "libcublas", _FOLLOWS_CUDA),
    NvidiaProject("cufftw?", "nvidia-cufft", "libcufft", {10: 11, 11: 12, 12: 13}),
    NvidiaProject("curand", "nvidia-curand", "libcurand"),
    NvidiaProject("cusolver(mg)?", "nvidia-cusolver", "libcusolver", {12: 13}),
    NvidiaProject("cusparse", "nvidia-cusparse", "libcusparse", {11: 11}),
    NvidiaProject("nvrtc", "nvidia-cuda-nvrtc", "cuda-nvrtc", _FOLLOWS_CUDA),
    NvidiaProject("nvjitlink", "nvidia-nvjitlink", "libnvjitlink", _FOLLOWS_CUDA),
    NvidiaProject("cupti", "nvidia-cuda-cupti", "cuda-cupti", _FOLLOWS_CUDA),
    NvidiaProject("npp[a-z]+", "nvidia-npp", "libnpp", _FOLLOWS_CUDA),
    NvidiaProject("nvjpeg", "nvidia-nvjpeg", "libnvjpeg", _FOLLOWS_CUDA),
    NvidiaProject("nvtoolsext", "nvidia-nvtx", "cuda-nvtx", releases="<12.9"),
    NvidiaProject("cufile", "nvidia-cufile", "libcufile", releases="==1.*"),
    NvidiaProject("cudnn(_[a-z]+)*", "nvidia-cudnn", "cudnn", is_toolkit=False),
    NvidiaProject("nccl", "nvidia-nccl", "nccl", is_toolkit=False),
    NvidiaProject("cusparselt", "nvidia-cusparselt", "cusparselt", is_toolkit=False),
    NvidiaProject("nvshmem_host", "nvidia-nvshmem", "libnvshmem3", is_toolkit=False),
    NvidiaProject("cudss", "nvidia-cudss", "libcudss", is_toolkit=False),
    NvidiaProject("cutensor(mg)?", "cutensor", "cutensor", is_toolkit=False),
)
#: The major of a library under each CUDA, where that is not CUDA's own.
_MAJORS = {
    "cufft": {11: 10, 12: 11, 13: 12},
    "curand": {11: 10, 12: 10, 13: 10},
    "cusolver": {12: 11, 13: 12},
    "cusparse": {13: 12},
}
_STEMS = "|".join(project.stems for project in _NVIDIA_PROJECTS)
#: Versioned file names, as they appear in a program that opens the library at run time.
NVIDIA_ELF_NAME = re.compile(rf"lib(?:{_STEMS})\.so(?:\.\d+)+(?=\0)".encode(), re.IGNORECASE)
NVIDIA_PE_NAME = re.compile(rf"(?:{_STEMS})(?:64)?(?:_\d+)+\.dll(?=\0)".encode(), re.IGNORECASE)
_NAME_PARTS = re.compile(r"lib(\D+)\.so\.(\d+)[.\d]*|(\D+?)(?:64)?_(\d+)[_.\d]*\.dll")


class NvidiaLibrary(NamedTuple):
    stem: str
    major: int
    project: NvidiaProject

    @property
    def cuda(self) -> int | None:
        return self.project.cuda_of_major.get(self.major)

    def provider(self, cuda: int | None) -> Provider:
        """Name its packages. `cuda` is its user's major, since some libraries serve several."""
        project = self.project
        cuda = self.cuda or cuda
        if not cuda or cuda < _FIRST_WITH_WHEELS:
            return Provider("", "", project.conda)
        is_plain = project.is_toolkit and cuda >= _FIRST_WITHOUT_SUFFIX
        wheel = project.wheel if is_plain else f"{project.wheel}-cu{cuda}"
        return Provider(wheel, project.releases or f"=={self.major}.*", project.conda)


@cache
def nvidia_library(name: str) -> NvidiaLibrary | None:
    parts = _NAME_PARTS.fullmatch(name.lower())
    if not parts:
        return None
    stem, major = parts[1] or parts[3], int(parts[2] or parts[4])
    if parts[3] and 100 <= major < 1000:
        major //= 10  # cudart64_110.dll and nvrtc64_120_0.dll have the minor too
    for project in _NVIDIA_PROJECTS:
        if re.fullmatch(project.stems, stem):
            return NvidiaLibrary(stem, major, project)
    return None


def declared_libraries(package: Package, rules: Rules) -> list[str]:
    """Return the libraries that a wheel's rule says it needs, like `cublas` and `cudnn.9`."""
    rule = rules.of(PYPI, package.name) if package.ecosystem != CONDA else None
    for releases, names in rule.libraries.releases if rule and rule.libraries else ():
        if SpecifierSet(releases).contains(version_of(package.version), prereleases=True):
            return names.split()
    return []


def file_name(declared: str, cuda: int, is_windows: bool) -> str:
    """Name the file of a library that a rule declares, like `cublas` or `cudnn.9`."""
    stem, _, given = declared.partition(".")
    major = given or str(_MAJORS.get(stem, {}).get(cuda, cuda))
    if is_windows:
        with_minor = {"nvrtc": "112_0" if cuda == 11 else f"{cuda}0_0"}
        with_minor |= {"cudart": "110"} if cuda == 11 else {}
        return f"{stem}64_{with_minor.get(stem, major)}.dll"
    with_minor = {"cudart": "11.0", "nvrtc": "11.2"} if cuda == 11 else {}
    return f"lib{stem}.so.{with_minor.get(stem, major)}"


def cuda_major(file_names: Iterable[str]) -> int | None:
    """Return the newest CUDA major that the names of some libraries imply."""
    majors = []
    for name in file_names:
        library = nvidia_library(name)
        if library and library.cuda:
            majors.append(library.cuda)
    return max(majors, default=None)
