"""Recognise NVIDIA's libraries by name, and predict where ld.so(8) or Windows finds a library."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import Provider
from gpu_arch.linking.site import Site
from gpu_arch.scan.pe import PeTables
from gpu_arch.scan.tables import Tables

#: From this CUDA major on, the toolkit's wheels have no `-cu12` in their names.
_FIRST_WITHOUT_SUFFIX = 13
_FIRST_WITH_WHEELS = 11
LOADER_CACHE = "/etc/ld.so.cache"
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
DEFAULT_TOOLKIT = "/usr/local/cuda"
_TOOLKIT_FOLDERS = ("lib64", "lib", "extras/CUPTI/lib64", "bin", "bin/x64")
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
    NvidiaProject("nvtoolsext", "nvidia-nvtx", "cuda-nvtx"),
    NvidiaProject("cufile", "nvidia-cufile", "libcufile"),
    NvidiaProject("cudnn(_[a-z]+)*", "nvidia-cudnn", "cudnn", is_toolkit=False),
    NvidiaProject("nccl", "nvidia-nccl", "nccl", is_toolkit=False),
    NvidiaProject("cusparselt", "nvidia-cusparselt", "cusparselt", is_toolkit=False),
    NvidiaProject("nvshmem_host", "nvidia-nvshmem", "libnvshmem3", is_toolkit=False),
    NvidiaProject("cudss", "nvidia-cudss", "libcudss", is_toolkit=False),
    NvidiaProject("cutensor(mg)?", "cutensor", "cutensor", is_toolkit=False),
)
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
        if project.is_toolkit and cuda >= _FIRST_WITHOUT_SUFFIX:
            # These wheels share one name across CUDA majors, so the version must select one.
            releases = f"=={self.major}.*" if self.major > 1 else ""
            return Provider(project.wheel, releases, project.conda)
        releases = f"=={self.major}.*" if self.stem.startswith("cudnn") else ""
        return Provider(f"{project.wheel}-cu{cuda}", releases, project.conda)


@cache
def nvidia_library(file_name: str) -> NvidiaLibrary | None:
    parts = _NAME_PARTS.fullmatch(file_name.lower())
    if not parts:
        return None
    stem, major = parts[1] or parts[3], int(parts[2] or parts[4])
    if parts[3] and 100 <= major < 1000:
        major //= 10  # cudart64_110.dll and nvrtc64_120_0.dll have the minor too
    for project in _NVIDIA_PROJECTS:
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


#: Paths to try, each with whether it comes from LD_LIBRARY_PATH.
_Candidates = Iterator[tuple[str, bool]]
_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})")


class FoundLibrary(NamedTuple):
    tables: Tables
    #: Whether LD_LIBRARY_PATH led to it.
    is_from_variable: bool


class Link(NamedTuple):
    """One library's dependency on another. `found` is None if the loader would not find it."""

    importer: Tables
    name: str
    found: FoundLibrary | None


class Loader:
    """A simulated loader. `variables` is the environment that the program would start with."""

    def __init__(self, site: Site, variables: Mapping[str, str]) -> None:
        self._site = site
        self._variables = variables

    def load(self, root: Tables, package: Installed, loaded: dict[str, FoundLibrary]) -> list[Link]:
        """List, in order, the links to NVIDIA's and the environment's libraries below `root`.

        Names in `loaded` are not searched for again, and each library found is added to it.
        """
        links = []
        brought = self._site.within_reach(package)
        pending = deque([(root, _own_folders(root, root.rpath))])
        while pending:
            importer, inherited = pending.popleft()
            for name in importer.needed:
                if not nvidia_library(name) and not self._site.copies(name):
                    continue
                found = loaded.get(name)
                if not found and (found := self.find(name, importer, brought, inherited)):
                    loaded[name] = found
                    rpath = _own_folders(found.tables, found.tables.rpath)
                    pending.append((found.tables, [*rpath, *inherited]))
                links.append(Link(importer, name, found))
        return links

    def find(
        self, name: str, importer: Tables, brought: set[Installed], rpath: Sequence[str]
    ) -> FoundLibrary | None:
        """Search for a library. `rpath` covers the importer and the libraries that loaded it."""
        is_pe = isinstance(importer, PeTables)
        paths = self._on_windows(name, importer) if is_pe else self._on_linux(name, importer, rpath)
        for candidates in (paths, self._known_to_package(name, brought)):
            for path, is_from_variable in candidates:
                tables = self._site.tables(os.path.normpath(path))
                # The loader passes over a library for another processor.
                if tables and tables.machine == importer.machine:
                    return FoundLibrary(tables, is_from_variable)
        return None

    def _on_linux(self, name: str, importer: Tables, rpath: Sequence[str]) -> _Candidates:
        for path in re.split("[: ]", self._variables.get("LD_PRELOAD", "")):
            if os.path.basename(path).startswith(name):
                yield path, False
        if not importer.runpath:
            yield from _within(rpath, name)
        library_path = re.split("[:;]", self._variables.get("LD_LIBRARY_PATH", ""))
        yield from _within(library_path, name, is_from_variable=True)
        yield from _within(_own_folders(importer, importer.runpath), name)
        for path in self._cached_paths:
            if path.endswith(f"/{name}"):
                yield path, False
        yield from _within(_SYSTEM_FOLDERS, name)

    def _on_windows(self, name: str, importer: Tables) -> _Candidates:
        """Yield Windows paths. Python searches PATH only for a DLL that a library opens itself."""
        system = os.path.join(self._variables.get("SYSTEMROOT", "C:/Windows"), "System32")
        yield from _within([os.path.dirname(importer.file.path), system], name)
        yield from _within(self._variables.get("PATH", "").split(os.pathsep), name)

    def _known_to_package(self, name: str, brought: set[Installed]) -> _Candidates:
        """Yield paths that a package may load itself: in dependencies, conda or a toolkit."""
        for copy in self._site.copies(name):
            if copy.holder in brought or copy.holder.is_conda:
                yield copy.path, False
        homes = [self._variables.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
        for home in filter(None, [*homes, DEFAULT_TOOLKIT]):
            folders = [os.path.join(home, folder) for folder in _TOOLKIT_FOLDERS]
            yield from _within(folders, name)

    @cached_property
    def _cached_paths(self) -> list[str]:
        """The paths in ld.so's cache. Every format of the cache ends with them as plain strings."""
        try:
            with open(LOADER_CACHE, "rb") as file:
                return [os.fsdecode(text) for text in file.read().split(b"\0") if b".so" in text]
        except OSError:
            return []


def _within(folders: Sequence[str], name: str, is_from_variable: bool = False) -> _Candidates:
    for folder in filter(None, folders):
        yield os.path.join(folder, name), is_from_variable


def _own_folders(tables: Tables, folders: Sequence[str]) -> list[str]:
    origin = os.path.dirname(tables.file.path)
    return [origin.join(_ORIGIN.split(folder)) for folder in folders]
