"""Hold the result of a scan, convert it to a kernel set, and store it as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from gpu_arch.model import Evidence, Group, KernelSet, Target
from gpu_arch.model.architectures import PTX_DRIVERS, driver_for
from gpu_arch.model.kernels import KernelPart
from gpu_arch.model.targets import merge_groups, target_shares
from gpu_arch.model.versions import PtxIsa
from gpu_arch.packages.metadata import Package
from gpu_arch.scan.links import is_cuda_library, oldest_runtime

# A library with a smaller share of the fatbin bytes cannot decide its package's verdict.
_NEGLIGIBLE = 0.001
# Beyond this number, smaller libraries with the same targets are merged under one name.
_MAX_NAMED = 48
_POOL = "*"
_LOOSE_SUFFIXES = (".cubin", ".fatbin", ".ptx")


def is_core(member: str, patterns: Sequence[str]) -> bool:
    """Tell whether a path ends in one of a rule's patterns, like `pkg/_C.so`, ignoring case."""
    parts = member.replace("\\", "/").lower().split("/")
    for pattern in patterns:
        wanted = pattern.lower().split("/")
        if len(wanted) <= len(parts) and all(map(fnmatchcase, parts[-len(wanted) :], wanted)):
            return True
    return False


@dataclass(frozen=True)
class Library:
    """A binary: its fatbins, and the file names of the CUDA libraries that it links."""

    name: str
    groups: tuple[Group, ...]
    fatbins: int
    links: tuple[str, ...] = ()

    @property
    def runtime(self) -> int | None:
        """The major of the CUDA runtime that it links."""
        runtime = oldest_runtime(self.links)
        return runtime.major if runtime else None

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    @property
    def shares(self) -> dict[Target, float]:
        return target_shares(self.groups)


@dataclass(frozen=True)
class Scan:
    """The CUDA content of a file or folder.

    `libraries` hold kernels, and `host_libraries` only link CUDA. `provides` lists the file names
    of NVIDIA's libraries that it contains.
    """

    libraries: tuple[Library, ...] = ()
    package: Package = field(default_factory=Package)
    evidence: Evidence = Evidence.MEASURED
    host_libraries: tuple[Library, ...] = ()
    provides: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        binaries: Iterable[Library | None],
        package: Package | None = None,
        file_names: Iterable[str] = (),
    ) -> Scan:
        """Build a scan from a package's binaries. `file_names` may list all of its paths."""
        found = list(filter(None, binaries))
        names = {path.replace("\\", "/").rpartition("/")[2] for path in file_names}
        return cls(
            tuple(binary for binary in found if binary.fatbins),
            package or Package(),
            host_libraries=tuple(binary for binary in found if not binary.fatbins),
            provides=tuple(sorted(filter(is_cuda_library, names))),
        )

    @property
    def links(self) -> frozenset[str]:
        """The CUDA libraries that any of its binaries links."""
        binaries = self.libraries + self.host_libraries
        return frozenset(name for binary in binaries for name in binary.links)

    def core_libraries(self, patterns: Sequence[str]) -> list[Library]:
        return [library for library in self.libraries if is_core(library.name, patterns)]

    def kernel_set(self, core: Sequence[str] = (), majority: bool = True) -> KernelSet:
        """Return the code of the libraries that match `core`, or of all of them if none does.

        With `majority`, most of the matching code must load. Otherwise the best library decides.
        """
        named = self.core_libraries(core)
        libraries = named or list(self.libraries)
        runtime = oldest_runtime(self.links)
        if not libraries:
            no_code = KernelSet((), self._cuda_of([]), evidence=self.evidence)
            return replace(no_code, links_runtime=bool(runtime), runtime=runtime)
        groups = _groups_of(libraries)
        if not groups:
            return replace(KernelSet.unmeasured(self._cuda_of(libraries)), only_lto=True)

        by_majority = bool(named) and majority
        sets = _judged_together(libraries, by_majority)
        parts = tuple(KernelPart(_groups_of(members), self._cuda_of(members)) for members in sets)
        cuda = min((part.cuda for part in parts if part.cuda), default=None)
        # A library with no CUDA major of its own is assumed to match the others.
        parts = tuple(KernelPart(part.groups, part.cuda or cuda) for part in parts)
        if by_majority and len(parts) == 1:
            parts = ()
        return KernelSet(groups, cuda, by_majority, self.evidence, parts, runtime=runtime)

    def _cuda_of(self, libraries: Sequence[Library]) -> int | None:
        """Infer the CUDA major that libraries were built with, trying the best evidence first."""
        if self.package.built_with_cuda:
            return self.package.built_with_cuda
        if runtimes := [library.runtime for library in libraries if library.runtime]:
            return min(runtimes)
        if by_ptx := _cuda_of_ptx(libraries):
            # PTX may be older than the toolkit that packed it, as cuFFT's is.
            return max(by_ptx, self.package.built_for_cuda or 0)
        if runtime := oldest_runtime(self.links):
            return runtime.major
        package = self.package
        return package.built_for_cuda or _cuda_of_ptx(self.libraries) or package.stated_cuda

    def measurements(self) -> dict[str, Any]:
        """Return the measurements as the fields of a catalog row, omitting empty ones."""
        fields = {
            "libraries": list(map(_library_json, _pooled(self.libraries))),
            "host_libraries": list(map(_library_json, _pooled(self.host_libraries))),
            "provides": list(self.provides),
            "built_with_cuda": self.package.built_with_cuda,
        }
        return {key: value for key, value in fields.items() if value}

    @classmethod
    def from_measurements(cls, fields: dict[str, Any], package: Package) -> Scan:
        """Read a scan from the fields of a catalog row, ignoring unknown fields."""
        built_with_cuda = optional_int(fields.get("built_with_cuda"))
        return cls(
            tuple(map(_parse_library, _list(fields, "libraries"))),
            replace(package, built_with_cuda=built_with_cuda),
            host_libraries=tuple(map(_parse_library, _list(fields, "host_libraries"))),
            provides=tuple(map(str, _list(fields, "provides"))),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "libraries": list(map(_library_json, self.libraries)),
            "host_libraries": list(map(_library_json, self.host_libraries)),
            "provides": list(self.provides),
            "package": asdict(self.package),
            "evidence": self.evidence.value,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Scan:
        stated = data["package"]
        texts = ("ecosystem", "name", "version", "build", "subdir", "requires_python")
        values: dict[str, Any] = {key: str(stated[key]) for key in texts}
        for key in ("requires", "constrains"):
            values[key] = tuple(map(str, stated[key]))
        fields = {**data, "built_with_cuda": stated["built_with_cuda"]}
        scan = cls.from_measurements(fields, Package(**values))
        return replace(scan, evidence=Evidence(data["evidence"]))


def _groups_of(libraries: Iterable[Library]) -> tuple[Group, ...]:
    return merge_groups(group for library in libraries for group in library.groups)


def _cuda_of_ptx(libraries: Iterable[Library]) -> int | None:
    """Return the major of the toolkit that wrote the newest PTX."""
    isas: set[PtxIsa] = set()
    for library in libraries:
        for group in library.groups:
            isas.update(target.isa for target in group.targets if target.isa)
    # PTX that is older than any toolkit we know says nothing.
    driver = driver_for(max(isas)) if isas else None
    return driver.major if driver and driver >= PTX_DRIVERS[0] else None


def _judged_together(libraries: list[Library], by_majority: bool) -> list[list[Library]]:
    """Split libraries into the sets that are each judged as a whole."""
    if not by_majority:
        pooled = _pooled(libraries)
        sizes = [library.size for library in pooled]
        least = min(_NEGLIGIBLE * sum(sizes), max(sizes))
        return [[library] for library in pooled if library.size >= least]
    # A package that links several CUDA runtimes loads only one of them.
    runtimes = {library.runtime for library in libraries if library.runtime and library.groups}
    sets = []
    for runtime in sorted(runtimes):
        sets.append([library for library in libraries if library.runtime in (None, runtime)])
    return sets or [libraries]


def _pooled(libraries: Iterable[Library]) -> list[Library]:
    """Keep the largest libraries, and merge the others where they have the same groups and links.

    Some packages have thousands of loose cubins. Pooling them again changes nothing.
    """
    kept: list[Library] = []
    pools: dict[object, list[Library]] = {}
    for library in sorted(libraries, key=_importance):
        if library.name != _POOL and len(kept) < _MAX_NAMED:
            kept.append(library)
        else:
            likeness = (library.links, frozenset(map(str, library.groups)))
            pools.setdefault(likeness, []).append(library)
    for members in pools.values():
        groups = _groups_of(members)
        fatbins = sum(member.fatbins for member in members)
        kept.append(Library(_POOL, groups, fatbins, members[0].links))
    return sorted(kept, key=lambda kept: (kept.name, kept.links, list(map(str, kept.groups))))


def _importance(library: Library) -> tuple[bool, int, str]:
    """Sort large libraries first and loose cubins last, so that a core library keeps its name."""
    return library.name.endswith(_LOOSE_SUFFIXES), -library.size, library.name


def _library_json(library: Library) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": library.name}
    if library.fatbins:
        fields["fatbins"] = library.fatbins
        fields["groups"] = {str(group): group.size for group in library.groups}
    if library.links:
        fields["links"] = list(library.links)
    return fields


def _parse_library(fields: dict[str, Any]) -> Library:
    name = str(fields["name"])
    links = tuple(map(str, _list(fields, "links")))
    groups = parse_groups(fields.get("groups", {}))
    return Library(name, groups, optional_int(fields.get("fatbins")) or 0, links)


def _list(fields: dict[str, Any], key: str) -> list[Any]:
    value = fields.get(key, [])
    if not isinstance(value, list):
        raise ValueError(f"its {key} must be a list")
    return value


def parse_groups(sizes: dict[str, Any]) -> tuple[Group, ...]:
    """Read stored groups: `{"sm_80 compute_80:8.4": bytes}`."""
    for names, size in sizes.items():
        if type(size) is not int or size <= 0 or not names.strip():
            raise ValueError(f"the group {names!r} needs targets and a size above zero")
    groups = tuple(Group.parse(names, size) for names, size in sizes.items())
    if len(set(map(str, groups))) < len(groups):
        raise ValueError("two of its groups have the same targets")
    return groups


def optional_int(value: object) -> int | None:
    if value is None or (type(value) is int and value >= 0):
        return value
    raise ValueError(f"{value!r} is not a whole number")
