"""Defines `WorkingSet`: releases that work, and the requirements that lead an installer to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_arch.base.names import normalize
from gpu_arch.base.settings import AUTO
from gpu_arch.judge.decision import is_avoided
from gpu_arch.judge.flaw import Flaw
from gpu_arch.model import Evidence, Outcome
from gpu_arch.packages.interpreter import release_of, version_of

if TYPE_CHECKING:
    from gpu_arch.resolve.prebuilt import Prebuilt


class CudaPackage(NamedTuple):
    name: str
    version: str
    outcome: Outcome
    evidence: Evidence
    cuda: int | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def pinned(requirement: Requirement, version: str) -> Requirement:
    """Return a copy of a requirement that allows only one version."""
    exact = Requirement(str(requirement))
    exact.name = normalize(exact.name)
    exact.specifier = SpecifierSet(f"=={version_of(version)}")
    return exact


@dataclass(frozen=True)
class WorkingSet:
    #: The packages in it that have a rule, those that were asked for first.
    packages: tuple[CudaPackage, ...]
    #: The request as it was.
    request: tuple[Requirement, ...]
    #: What must stand in place of a requirement, by its name. None drops it.
    changes: Mapping[str, Requirement | None]
    #: Pins on dependencies that the request does not name.
    additions: tuple[Requirement, ...]
    #: The requirements that allowed no fit as they were written.
    moved: frozenset[str]
    unfollowed: tuple[str, ...] = ()
    #: The unfollowed packages that are not sdists: no file of them was found, or could be read.
    unlisted: frozenset[str] = frozenset()
    #: The version of each requested package, except frameworks and their companions.
    applications: Mapping[str, str] = field(default_factory=dict)
    #: One of a publisher's indexes, and the packages that come from there.
    index_url: str = ""
    from_index: tuple[str, ...] = ()
    #: The value of `--torch-index` that enables that index.
    index_setting: str = AUTO
    #: The flaws that no choice of releases avoids.
    flaws: tuple[Flaw, ...] = ()
    #: The requested packages without a rule that are older than a plain installer's.
    held_back: frozenset[str] = frozenset()
    #: Where a framework has moved, the compiled packages that nothing ties to its release.
    dependents: tuple[str, ...] = ()
    #: Requirements that nothing in the request brings, each with the package that needs it.
    libraries: tuple[tuple[Requirement, str], ...] = ()
    #: Wheels to take in place of sdists. They are in none of the fields above.
    prebuilt: Prebuilt | None = None

    @property
    def release(self) -> Version:
        """Return the framework's release, for a set from its publisher's index."""
        return release_of(self.version_of(self.from_index[0]) or "0")

    @property
    def failures(self) -> list[Flaw]:
        return [flaw for flaw in self.flaws if flaw.fails]

    @property
    def unmet(self) -> list[Flaw]:
        """Return the flaws that an installer would have tried to avoid."""
        return list(filter(is_avoided, self.flaws))

    @property
    def renamed(self) -> dict[str, str]:
        """Return the new name of each package that gives way to another of the same project."""
        names = {old: normalize(new.name) for old, new in self.changes.items() if new}
        return {old: new for old, new in names.items() if old != new}

    def version_of(self, name: str) -> str | None:
        for package in self.packages:
            if package.name == name:
                return package.version
        return None

    def requirements(self) -> list[Requirement]:
        """Return the whole request, with every CUDA package in it pinned."""
        requirements = []
        for asked in self.request:
            changed = self.changes.get(normalize(asked.name), asked)
            version = self.version_of(normalize(changed.name)) if changed else None
            if changed:
                requirements.append(pinned(changed, version) if version else changed)
        libraries = [library for library, _ in self.libraries]
        return list(dict.fromkeys([*requirements, *self.additions, *libraries]))

    @property
    def index_tag(self) -> str:
        if not self.index_url:
            return ""
        return (self.version_of(self.from_index[0]) or "").partition("+")[2]
