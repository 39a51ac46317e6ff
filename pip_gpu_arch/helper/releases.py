"""pip's candidates and files, as `hook/candidates.py` describes them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpu_arch.base.names import PYPI
from gpu_arch.judge.sets import Member
from gpu_arch.judge.sources import OfferedFile
from gpu_arch.judge.wheels import Distribution
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package
from pip_gpu_arch.helper.history import Dependency, Tried


class Described(NamedTuple):
    """A release whose metadata pip has."""

    name: str
    version: str
    requires: Sequence[str]
    extras: Sequence[str] = ()
    extras_asked: Sequence[str] = ()
    #: The fields of a `Distribution`. An installed release has none.
    file: Sequence[Any] = ()
    #: Where pip has put that file, if it has fetched it.
    path: str | None = None
    #: The name and specifier of each that applies. They are given only with pip's history.
    dependencies: Sequence[Sequence[str]] = ()

    @property
    def package(self) -> Package:
        return Package(PYPI, self.name, self.version, requires=tuple(self.requires))

    @property
    def member(self) -> Member:
        return Member(self.package, extras_declared=frozenset(self.extras))

    @property
    def distribution(self) -> Distribution | None:
        return Distribution(*self.file) if self.file else None

    @property
    def tried(self) -> Tried:
        needs = [Dependency(name, partial(allows, range_)) for name, range_ in self.dependencies]
        return Tried(self.name, self.version, tuple(needs))


class Archive(NamedTuple):
    """The file that pip would install from."""

    file: Distribution
    path: str | None
    #: Whether it was named by its URL or path, so that pip has no other to take.
    is_direct: bool

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Archive:
        return cls(Distribution(*fields[0]), *fields[1:])


class Result(NamedTuple):
    """What a round has come to, by name."""

    chosen: dict[str, Described]
    #: Those that are not installed yet.
    new: dict[str, Archive]


def offered_file(fields: Sequence[Any]) -> OfferedFile:
    version, file, source, is_yanked = fields
    return OfferedFile(version, Distribution(*file), source, is_yanked)


def allows(specifier: str, version: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(version_of(version), prereleases=True)
    except InvalidSpecifier:  # an older pip takes some that PEP 440 does not
        return True


def wheel_version(file: Distribution) -> str:
    return file.filename.split("-")[1]
