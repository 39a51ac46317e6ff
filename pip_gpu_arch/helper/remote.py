"""pip, as the helper sees it: each method is a call to `hook/wrappers.py` or `hook/client.py`."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from wsgiref.headers import Headers

from gpu_arch.base.source import CHUNK
from gpu_arch.base.terminal import printable
from gpu_arch.judge.sources import OfferedFile
from gpu_arch.net import http
from gpu_arch.packages.artifact import Artifact, InstalledFiles
from gpu_arch.packages.metadata import Package
from gpu_arch.report.commands import Invocation
from pip_gpu_arch.helper.job import Asked
from pip_gpu_arch.helper.releases import Archive, Described, Result, offered_file
from pip_gpu_arch.hook.channel import JsonChannel

if TYPE_CHECKING:
    from gpu_arch.net.index import ProjectFiles


class Request(NamedTuple):
    """What the hook says of a resolve before it asks anything."""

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


class PipFailedError(Exception):
    """pip has an error of its own, which the hook keeps."""


class RemotePip:
    def __init__(self, channel: JsonChannel) -> None:
        self._channel = channel
        self._call = channel.call

    def say(self, message: str) -> None:
        self._channel.post("say", printable_lines(message))

    # Rounds.

    def resolve(self, limited: Sequence[str], also_wanted: Sequence[str]) -> bool:
        """Whether pip has a result. It asks about each release of the `limited` packages too."""
        return bool(self._call("resolve", limited, also_wanted))

    def result(self) -> Result:
        answer = self._call("result")
        new = {name: Archive.of(fields) for name, fields in answer["new"].items()}
        return Result(_by_name(answer["chosen"]), new)

    def download(self, name: str) -> Archive:
        fields = self._call("download", name)
        if not fields:
            raise PipFailedError
        return Archive.of(fields)

    def complete(self) -> None:
        if not self._call("complete"):
            raise PipFailedError

    def history(self) -> tuple[list[Described], list[Described]]:
        """What pip has tried, in its order, and what it has chosen."""
        tried, chosen = self._call("history")
        return [Described(**fields) for fields in tried], list(_by_name(chosen).values())

    def forget_history(self) -> None:
        self._call("forget_history")

    def unfiltered(self) -> dict[str, Described]:
        """What plain pip would take. It may be slow."""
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
        )
        return Asked(asked["requirements"], invocation, asked["constraints"], asked["limited_in"])

    @cached_property
    def installed(self) -> dict[str, str]:
        """Versions, by name."""
        return dict(self._call("installed"))

    def installed_package(self, name: str) -> Package:
        return Described(**self._call("installed_release", name)).package

    def installed_files(self, name: str) -> InstalledFiles:
        return InstalledFiles(self.installed_package(name), *self._call("installed_files", name))

    def offers(self, name: str) -> list[OfferedFile]:
        """What pip's indexes have of a package, for the Python that it installs for."""
        return list(map(offered_file, self._call("offers", name)))

    def project_files(self, name: str) -> ProjectFiles:
        from gpu_arch.net.index import ProjectFiles

        sources: dict[str, set[str]] = {}
        files = ProjectFiles([], {}, sources=sources)
        for version, file, source, is_yanked in self.offers(name):
            sources.setdefault(file.location or "", set()).add(source)
            wheel = Artifact.named(file.filename, file.sha256, file.location)
            if wheel:
                files.wheels.append(replace(wheel, yanked=is_yanked))
            elif not is_yanked:
                files.sdists[version] = file.location or ""
        return files

    def versions_at(self, page: str) -> list[str]:
        return list(self._call("versions_at", page))

    @contextmanager
    def opener(self, url: str, headers: Mapping[str, str]) -> Iterator[http.Response]:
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


def printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def _by_name(releases: Sequence[Mapping[str, Any]]) -> dict[str, Described]:
    return {fields["name"]: Described(**fields) for fields in releases}
