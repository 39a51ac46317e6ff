"""Map the file names of NVIDIA's libraries to the packages that provide them.

The driver's libraries are left out: a login node rightly lacks them, and no package has them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from gpu_arch.linking.facts import Provider

#: From this CUDA major on, the toolkit's wheels have no `-cu12` in their names.
_FIRST_WITHOUT_SUFFIX = 13
_FIRST_WITH_WHEELS = 11
_FOLLOWS_CUDA = {major: major for major in range(9, 20)}


class Project(NamedTuple):
    #: A pattern for its libraries' names, without `lib` and what follows the name.
    stems: str
    wheel: str
    conda: str
    #: The CUDA major that each major of the library belongs to, where there is only one.
    cuda_of_major: Mapping[int, int] = {}
    #: Whether it is released with the toolkit. The others keep the suffix.
    is_toolkit: bool = True


PROJECTS = (
    Project("cudart", "nvidia-cuda-runtime", "cuda-cudart", _FOLLOWS_CUDA),
    Project("cublas(lt)?", "nvidia-cublas", "libcublas", _FOLLOWS_CUDA),
    Project("cufftw?", "nvidia-cufft", "libcufft", {10: 11, 11: 12, 12: 13}),
    Project("curand", "nvidia-curand", "libcurand"),
    Project("cusolver(mg)?", "nvidia-cusolver", "libcusolver", {12: 13}),
    Project("cusparse", "nvidia-cusparse", "libcusparse", {11: 11}),
    Project("nvrtc", "nvidia-cuda-nvrtc", "cuda-nvrtc", _FOLLOWS_CUDA),
    Project("nvjitlink", "nvidia-nvjitlink", "libnvjitlink", _FOLLOWS_CUDA),
    Project("cupti", "nvidia-cuda-cupti", "cuda-cupti", _FOLLOWS_CUDA),
    Project("npp[a-z]+", "nvidia-npp", "libnpp", _FOLLOWS_CUDA),
    Project("nvjpeg", "nvidia-nvjpeg", "libnvjpeg", _FOLLOWS_CUDA),
    Project("nvtoolsext", "nvidia-nvtx", "cuda-nvtx"),
    Project("cufile", "nvidia-cufile", "libcufile"),
    Project("cudnn(_[a-z]+)*", "nvidia-cudnn", "cudnn", is_toolkit=False),
    Project("nccl", "nvidia-nccl", "nccl", is_toolkit=False),
    Project("cusparselt", "nvidia-cusparselt", "cusparselt", is_toolkit=False),
    Project("nvshmem_host", "nvidia-nvshmem", "libnvshmem3", is_toolkit=False),
    Project("cudss", "nvidia-cudss", "libcudss", is_toolkit=False),
    Project("cutensor(mg)?", "cutensor", "cutensor", is_toolkit=False),
)
_STEMS = "|".join(project.stems for project in PROJECTS)
#: Versioned file names, as they appear in a program that opens the library at run time.
ELF_NAME = re.compile(rf"lib(?:{_STEMS})\.so(?:\.\d+)+(?=\0)".encode(), re.IGNORECASE)
PE_NAME = re.compile(rf"(?:{_STEMS})(?:64)?(?:_\d+)+\.dll(?=\0)".encode(), re.IGNORECASE)
_PARTS = re.compile(r"lib(\D+)\.so\.(\d+)[.\d]*|(\D+?)(?:64)?_(\d+)[_.\d]*\.dll")


class NvidiaLibrary(NamedTuple):
    stem: str
    major: int
    project: Project

    @property
    def cuda(self) -> int | None:
        return self.project.cuda_of_major.get(self.major)

    def provider(self, cuda: int | None) -> Provider:
        """Name its packages. `cuda` is its user's major, since some libraries serve several."""
        project = self.project
        cuda = self.cuda or cuda
        if not cuda or cuda < _FIRST_WITH_WHEELS:
            return Provider("", "", project.conda)
        if project.is_toolkit and cuda >= _FIRST_WITHOUT_SUFFIX:
            # These wheels share one name across CUDA majors, so the version must select one.
            releases = f"=={self.major}.*" if self.major > 1 else ""
            return Provider(project.wheel, releases, project.conda)
        releases = f"=={self.major}.*" if self.stem.startswith("cudnn") else ""
        return Provider(f"{project.wheel}-cu{cuda}", releases, project.conda)


@cache
def nvidia_library(file_name: str) -> NvidiaLibrary | None:
    parts = _PARTS.fullmatch(file_name.lower())
    if not parts:
        return None
    stem, major = parts[1] or parts[3], int(parts[2] or parts[4])
    if parts[3] and 100 <= major < 1000:
        major //= 10  # cudart64_110.dll and nvrtc64_120_0.dll have the minor too
    for project in PROJECTS:
        if re.fullmatch(project.stems, stem):
            return NvidiaLibrary(stem, major, project)
    return None


def cuda_major(file_names: Iterable[str]) -> int | None:
    """Return the newest CUDA major that the names of some libraries imply."""
    majors = []
    for name in file_names:
        library = nvidia_library(name)
        if library and library.cuda:
            majors.append(library.cuda)
    return max(majors, default=None)
