"""Finds the indexes that a uv command uses, and has uv name the file for each release."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.catalog.rules import Rules
from gpu_arch.errors import GpuArchError
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.listing import Listing, Wanted, beside
from gpu_arch.projects.manifests.pip_file import PipReader
from gpu_arch.projects.manifests.uv_settings import UvSettings, index_table
from gpu_arch.projects.manifests.values import Table, parse_toml, read_toml
from gpu_arch.resolve.publisher_index import is_on_pypi
from pip_gpu_arch.uv.arguments import CONNECTION
from pip_gpu_arch.uv.output import UvPin
from pip_gpu_arch.uv.project_question import ProjectQuestion
from pip_gpu_arch.uv.question import Limits, Question
from pip_gpu_arch.uv.tool_question import script_lines, uv_data_folder

_Places = tuple[IndexOptions, ...]
_SINGLE_SETTINGS = (
    "cert config-file exclude-newer index-strategy index-url python-platform torch-backend"
)
_NOT_FOR_SCRIPTS = ("UV_FROZEN", "UV_LOCKED", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_PYTHON")


def settings_of(question: Question) -> UvSettings:
    """Return uv's settings as a command has them, with its own options on top."""
    arguments = question.arguments
    here = os.path.join(os.getcwd(), "")
    given: dict[str, object] = {
        "index": [index_table(word, False) for word in arguments.values("--index")]
        + [index_table(word, True) for word in arguments.values("--default-index")],
        "extra-index-url": arguments.values("--extra-index-url"),
        "find-links": [beside(here, link) for link in arguments.values("--find-links")],
        "allow-insecure-host": arguments.values("--allow-insecure-host")
        + arguments.values("--trusted-host"),
    }
    for key in ("no-config", "no-deps", "no-index", "no-sources", "universal"):
        if arguments.has(f"--{key}"):
            given[key] = True
    for key in _SINGLE_SETTINGS.split():
        for value in arguments.values(f"--{key}"):
            given[key] = value
    return UvSettings.for_command(
        given, question.settings_folder, question.reads_pip_table, question.script
    )


def _connection(settings: UvSettings) -> IndexOptions:
    """Return how uv connects: whom it trusts, and the certificate that it shows."""
    hosts = settings.texts("allow-insecure-host") + os.getenv("UV_INSECURE_HOST", "").split()
    return IndexOptions(
        # uv also takes a URL for a host.
        trusted_hosts=tuple(host.rpartition("://")[2].partition("/")[0] for host in hosts),
        cert=settings.text("cert") or os.getenv("SSL_CERT_FILE") or None,
        client_cert=os.getenv("SSL_CLIENT_CERT") or None,
    )


def _logins() -> list[str]:
    """Return the addresses that `uv auth login` has stored, each with its credentials."""
    folder = os.getenv("UV_CREDENTIALS_DIR") or os.path.join(uv_data_folder(), "credentials")
    path = os.path.join(folder, "credentials.toml")
    addresses = []
    with contextlib.suppress(GpuArchError):  # there is none, or uv says what is wrong with it
        for login in read_toml(path).tables("credential"):
            user, password = (quote(login.text(key), safe="") for key in ("username", "password"))
            addresses.append(login.text("service").replace("://", f"://{user}:{password}@", 1))
    return addresses


def fetch_text(question: Question, url: str) -> str:
    """Fetch a script as uv would. It is empty if that fails, which uv then reports."""
    options = replace(_connection(settings_of(question)), extra_index_urls=tuple(_logins()))
    with contextlib.suppress(GpuArchError), Index(options).opener(url, {}) as response:
        return b"".join(response.chunks).decode(errors="replace")
    return ""


class Indexes:
    """The indexes that one command takes each package from."""

    def __init__(
        self, question: Question, settings: UvSettings, rules: Rules, python: tuple[int, int]
    ) -> None:
        self._python = python
        self._question = question
        self._settings = settings
        self._rules = rules

    @cached_property
    def _listing(self) -> Listing:
        listing = Listing(options=self.connection)
        reader = PipReader(listing)
        # Only `uv pip` obeys the options in a requirements file.
        if self._question.reads_pip_table:
            for path in (*self._question.files, *self._question.arguments.values("--constraints")):
                with contextlib.suppress(GpuArchError):
                    if not path.endswith((".toml", ".py", ".cfg")):
                        reader.include(path, path, "", constraining=False)
        self._settings.apply_to_requirements(listing)
        if listing.options.no_index:
            listing.indexes = (listing.options,)
        return listing

    @property
    def usual(self) -> _Places:
        """Where uv looks, in order, for a package that has no index of its own."""
        return self._listing.indexes

    @property
    def has_hashes(self) -> bool:
        return any(wanted.hashes for wanted in self._listing.wanted())

    def is_from_source(self, name: str) -> bool:
        """Tell whether the user asks for a package's sdist."""
        arguments = self._question.arguments
        words = [*arguments.values("--no-binary-package"), os.getenv("UV_NO_BINARY_PACKAGE", "")]
        if self._question.reads_pip_table:
            words += arguments.values("--no-binary")
        elif arguments.is_on("--no-binary"):
            return True
        names = self._listing.from_source.union(map(normalize, re.split("[, ]", " ".join(words))))
        return not names.isdisjoint([name, ":all:"])

    @property
    def has_cutoff(self) -> bool:
        """Whether there is an `exclude-newer`. uv does not apply it to the pages that we add."""
        return bool(self._listing.cutoffs.usual)

    @property
    def is_pypi(self) -> bool:
        if self._has_backend or self.has_cutoff:
            return False
        return is_on_pypi(chain(self.usual, *self._explicit.values()), self._rules)

    @property
    def connection(self) -> IndexOptions:
        return _connection(self._settings)

    def addresses(self) -> tuple[str, ...]:
        """Return the addresses whose credentials uv sends to the same host for files."""
        urls: list[str] = []
        for places in (self.usual, *self._explicit.values()):
            for place in places:
                urls += filter(None, [place.index_url, *place.extra_index_urls, *place.find_links])
        urls += _logins()
        # The client takes the address that is most alike, which must then have the credentials.
        return tuple([url for url in urls if "@" in url] or urls)

    def of(self, name: str) -> _Places:
        return self._explicit.get(name, self.usual)

    @property
    def has_several_sources(self) -> bool:
        first, *others = self.usual
        return bool(others or first.extra_index_urls or first.find_links or self._has_backend)

    @property
    def _has_backend(self) -> bool:
        is_project = isinstance(self._question, ProjectQuestion)
        return not is_project and bool(self._settings.text("torch-backend"))

    @cached_property
    def _explicit(self) -> dict[str, _Places]:
        """The indexes that `[tool.uv.sources]` gives to single packages."""
        question = self._question
        paths = [path for _, path in question.sources() if path.endswith("pyproject.toml")]
        if isinstance(question, ProjectQuestion):
            paths = [question.project_file]
        explicit: dict[str, _Places] = {}
        for path in () if self._settings.flag("no-sources") else paths:
            with contextlib.suppress(GpuArchError):
                (listing,) = read_listings([path], Listing(options=self.connection, installer="uv"))
                for entry in listing.entries:
                    if isinstance(entry.what, Wanted) and entry.what.indexes != listing.indexes:
                        explicit[entry.name] = explicit.get(entry.name, ()) + entry.what.indexes
        return {name: places for name, places in explicit.items() if places}

    def lock_of(
        self, pins: Collection[UvPin], limits: Limits, follows: bool = False
    ) -> list[Table]:
        """Return `pylock.toml` documents for releases, and with `follows` their dependencies."""
        groups: dict[_Places, list[UvPin]] = defaultdict(list)
        for pin in pins:
            rule = self._rules.covering(PYPI, pin.name) and self._rules.publisher_of(pin.name)
            tag = pin.version.partition("+")[2]
            if rule and tag and self._has_backend:
                groups[(IndexOptions(rule.index_url(tag)),)].append(pin)
            else:
                groups[self.of(pin.name)].append(pin)

        documents = []
        for places, group in groups.items():
            # A package's own index may be for an extra that this command does not install.
            own = [] if places == self.usual else [(place,) for place in places]
            for attempt in dict.fromkeys([*own, self.usual]):
                if document := self._export(group, attempt, limits, follows):
                    documents.append(document)
                    break
        return documents

    def _export(
        self, pins: Sequence[UvPin], places: _Places, limits: Limits, follows: bool
    ) -> Table | None:
        """Have uv lock a scratch script. With blank metadata it reads and builds no file."""
        question = self._question
        blanks = [f"{{name = {json.dumps(pin.name)}}}" for pin in pins if not follows]
        exact = [f"{pin.name}==={pin.version}" for pin in pins]
        lines = script_lines(exact, {"dependency-metadata": f"[{', '.join(blanks)}]"})
        lines.insert(1, '# requires-python = ">={}.{}.99"'.format(*self._python))
        script = question.uv.write("files.py", lines)

        words = ["export", "--script", script, "--format", "pylock.toml", "--prerelease", "allow"]
        words += ["--python", sys.executable, "--project", question.settings_folder]
        words += ["--index-strategy", self._settings.text("index-strategy") or "first-index"]
        words += ["--no-index"] if all(place.no_index for place in places) else []
        arguments = question.arguments.without({"--offline", "--project", "--python"})
        words += arguments.only(CONNECTION - {"--managed-python"} | {"--keyring-provider"})
        variables = variables_for(places, limits) | {"SSL_CERT_FILE": self.connection.cert}
        # The question has just read these pages, so they are in uv's cache unless that is off.
        answer = question.uv.ask([*words, "--offline"], variables)
        if not answer.succeeded and not question.arguments.has("--offline"):
            answer = question.uv.ask(words, variables)
        return parse_toml(script, answer.output) if answer.succeeded else None


def variables_for(places: _Places, limits: Limits) -> dict[str, str | None]:
    """Return the variables that name indexes. Unlike arguments, they keep passwords private."""
    urls, links = [], list(limits.links)
    for place in places:
        links += place.find_links
        if not place.no_index:
            urls += [*place.extra_index_urls, place.index_url]
    *first, last = [url and _as_url(url) for url in urls] or [None]
    return {
        **dict.fromkeys(_NOT_FOR_SCRIPTS),
        "UV_INDEX": " ".join(filter(None, first)) or None,
        "UV_DEFAULT_INDEX": last,
        "UV_FIND_LINKS": ",".join(map(_as_url, links)) or None,
    }


def _as_url(location: str) -> str:
    return location if "://" in location else Path(location).absolute().as_uri()
