"""Calls into pip from the helper process, and gives types to the JSON that comes back.

Each method of `RemotePip` is answered by `hook/wrappers.py` or `hook/client.py`.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from wsgiref.headers import Headers

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpu_arch.base.names import PYPI
from gpu_arch.base.source import CHUNK
from gpu_arch.base.terminal import printable
from gpu_arch.errors import GpuArchError
from gpu_arch.judge.sets import Member
from gpu_arch.judge.sources import OfferedFile
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.net import http
from gpu_arch.packages.artifact import InstalledFiles
from gpu_arch.packages.interpreter import version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.report.commands import Invocation
from pip_gpu_arch.helper.job import Asked
from pip_gpu_arch.hook.channel import JsonChannel

if TYPE_CHECKING:
    from gpu_arch.net.index import ProjectFiles


class PipRequest(NamedTuple):
    """The hook's description of a resolve, which it sends before its first question."""

    purpose: str
    installer: Sequence[str]
    python: Sequence[int]
    #: The tag that `--platform` gives.
    platform: str | None
    #: The packages that the user named.
    asked_for: Sequence[str]
    follows_dependencies: bool
    upgrades: bool
    is_verbose: bool = False
    #: Whether PyPI is pip's only index.
    is_pypi: bool = False
    #: The packages with prebuilt wheels that the user's options do not hold to other files.
    may_be_prebuilt: Sequence[str] = ()


class PipRelease(NamedTuple):
    """A candidate whose metadata pip has, as `hook/candidates.py` describes it."""

    name: str
    version: str
    requires: Sequence[str]
    extras: Sequence[str] = ()
    extras_asked: Sequence[str] = ()
    #: The fields of a `Distribution`. An installed release has none.
    file: Sequence[Any] = ()
    #: Where pip has put that file, if it has fetched it.
    path: str | None = None
    #: The name and specifier of each active dependency. Only pip's history has them.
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


class Archive(NamedTuple):
    """The file that pip would install from."""

    file: Distribution
    path: str | None
    #: Whether it was named by its URL or path, so that pip has no other to take.
    is_direct: bool

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Archive:
        return cls(Distribution(*fields[0]), *fields[1:])


class RoundResult(NamedTuple):
    """The releases that one run of pip's resolver has chosen, by name."""

    chosen: dict[str, PipRelease]
    #: The files of the releases that are not installed yet.
    new: dict[str, Archive]


class PipFailedError(Exception):
    """pip has failed by itself. The hook holds the error, and raises it again."""


class RemotePip:
    def __init__(self, channel: JsonChannel) -> None:
        self._channel = channel
        self._call = channel.call

    def say(self, message: str) -> None:
        self._channel.post("say", printable_lines(message))

    # Rounds.

    def resolve(self, limited: Sequence[str], also_wanted: Sequence[str]) -> bool:
        """Run pip's resolver, which also asks about the `limited` packages. Return its success."""
        return bool(self._call("resolve", limited, also_wanted))

    def result(self) -> RoundResult:
        answer = self._call("result")
        new = {name: Archive.of(fields) for name, fields in answer["new"].items()}
        return RoundResult(_by_name(answer["chosen"]), new)

    def download(self, name: str) -> Archive:
        fields = self._call("download", name)
        if not fields:
            raise PipFailedError
        return Archive.of(fields)

    def complete(self) -> None:
        if not self._call("complete"):
            raise PipFailedError

    def history(self) -> tuple[list[PipRelease], list[PipRelease]]:
        """Return the releases that pip has tried, in its order, and those it has chosen."""
        tried, chosen = self._call("history")
        return [PipRelease(**fields) for fields in tried], list(_by_name(chosen).values())

    def forget_history(self) -> None:
        self._call("forget_history")

    def unfiltered(self) -> dict[str, PipRelease]:
        """Return what plain pip would take. This resolves again, so it may be slow."""
        return _by_name(self._call("unfiltered"))

    # The request, the environment and the indexes.

    def asked(self, installer: Sequence[str]) -> Asked:
        asked = self._call("asked")
        invocation = Invocation(
            (*installer[:-1], asked["command"]),
            tuple(asked["options"]),
            tuple(asked["kept"]),
            asked["files"],
            asked["locations"],
            markers=asked["markers"],
            installed=self.installed if asked["command"] == "install" else {},
        )
        return Asked(asked["requirements"], invocation, asked["constraints"], asked["limited_in"])

    @cached_property
    def installed(self) -> dict[str, str]:
        """The installed versions, by name."""
        return dict(self._call("installed"))

    def installed_package(self, name: str) -> Package:
        return PipRelease(**self._call("installed_release", name)).package

    def installed_files(self, name: str) -> InstalledFiles:
        return InstalledFiles(self.installed_package(name), *self._call("installed_files", name))

    def offers(self, name: str) -> list[OfferedFile]:
        """Return the files of a package that pip's indexes have for the target Python."""
        return list(map(offered_file, self._call("offers", name)))

    def install_more(
        self, requirements: Sequence[str], constraints: Sequence[str], options: Sequence[str]
    ) -> bool:
        """Have a second pip install into the same place. Raise GpuArchError if it fails."""
        cause = self._channel.call("install_more", requirements, constraints, options)
        if cause:
            raise GpuArchError(cause)
        return True

    def project_files(self, name: str) -> ProjectFiles:
        from gpu_arch.net.index import ProjectFiles

        sources: dict[str, set[str]] = {}
        files = ProjectFiles([], {}, sources=sources)
        for version, file, source, is_yanked in self.offers(name):
            sources.setdefault(file.location or "", set()).add(source)
            artifact = replace(artifact_of(file), location=file.location, yanked=is_yanked)
            files.add(artifact if artifact.is_wheel else replace(artifact, version=version))
        return files

    def versions_at(self, page: str) -> list[str]:
        return list(self._call("versions_at", page))

    @contextmanager
    def opener(self, url: str, headers: Mapping[str, str]) -> Iterator[http.Response]:
        """Fetch a URL through pip's session, which has the user's proxy and credentials."""
        reply = self._fetch(url, "open", url, {**http.FILE_HEADERS, **headers}, http.TIMEOUT, CHUNK)

        def chunks() -> Iterator[bytes]:
            while chunk := self._fetch(url, "read", reply["number"])["chunk"]:
                yield base64.b64decode(chunk)

        any_case = cast("Mapping[str, str]", Headers(list(reply["headers"].items())))
        try:
            yield http.Response(reply["status"], any_case, chunks())
        finally:
            self._channel.call_aside("close", reply["number"])

    def _fetch(self, url: str, step: str, *arguments: Any) -> Any:
        with http.as_fetch_error(url):
            answer = self._channel.call_aside(step, *arguments)
            if "failure" in answer:
                kind, text = answer["failure"]
                # Clients' errors are told apart by the names of their classes.
                raise type(kind, (Exception,), {})(text)
        return answer


def offered_file(fields: Sequence[Any]) -> OfferedFile:
    version, file, source, is_yanked = fields
    return OfferedFile(version, Distribution(*file), source, is_yanked)


def allows(specifier: str, version: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(version_of(version), prereleases=True)
    except InvalidSpecifier:  # an older pip takes some that PEP 440 does not
        return True


def printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def _by_name(releases: Sequence[Mapping[str, Any]]) -> dict[str, PipRelease]:
    return {fields["name"]: PipRelease(**fields) for fields in releases}
