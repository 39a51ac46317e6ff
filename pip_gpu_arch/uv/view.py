"""Gathers one command's request, files and environment, for the judge and for advice."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.locations import url_filename
from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.base.settings import project_values, settings_of
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge.wheels import Distribution
from gpu_arch.net.index import Index, IndexOptions, ProjectFiles
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.packages.platforms import this_platform
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.listing import Listing, Locked, Wanted
from gpu_arch.projects.manifests.pip_file import PipReader
from gpu_arch.projects.manifests.uv import root_of
from gpu_arch.projects.manifests.uv_settings import UvSettings
from gpu_arch.report.commands import Invocation, Tool
from pip_gpu_arch.helper.job import Asked
from pip_gpu_arch.uv.arguments import INSTALLATION, Arguments
from pip_gpu_arch.uv.folders import records_in, version_in
from pip_gpu_arch.uv.indexes import Indexes
from pip_gpu_arch.uv.output import Answer, UvPin
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.tool_question import OverlayQuestion

if TYPE_CHECKING:
    from gpu_arch.resolve.offers import Offers

#: The options that name requirements, which advice writes anew.
_REQUIREMENTS = {"--editable", "--requirements", "--with"}
#: Those of `uv sync`, `uv lock` and `uv run` that hold for the `uv add` that we advise.
_ALSO_FOR_ADD = {"--default-index", "--extra-index-url", "--find-links", "--index", "--index-url"}
_ALSO_FOR_ADD |= {"--no-index", "--package", "--project", "--python"}
_LOCATION = re.compile(r"[/\\]|^\.|\.(whl|gz|zip)$")
_SECRET = re.compile(r"(?i)pass|token|secret|key")


class View:
    """The facts about one command. `first` is uv's first answer, which may name the Python."""

    def __init__(
        self, question: Question, settings: UvSettings, context: Context, first: Answer
    ) -> None:
        self._question = question
        self._context = context
        self._files: dict[UvPin, Distribution] = {}
        self._locks: dict[str, Listing] = {}
        self.settings = settings
        self.interpreter = _interpreter(question, settings, first)
        self.indexes = Indexes(question, settings, context.rules, self.interpreter.python)

    # The request.

    def asked(self, first: Trial) -> Asked:
        """Return the request in a form that advice can repeat."""
        question = self._question
        listing, kept, files = self._request
        requirements = list(map(str, self.requirements))
        invocation = _invocation_of(question, kept, files, listing.may_hold)
        if question.arguments.command == ("pip", "install"):
            installed = {name: one.package.version for name, one in self.installed.items()}
            invocation = replace(invocation, installed=installed)
        for name, location in invocation.locations.items():
            requirements.append(f"{name}=={url_filename(location).split('-')[1]}")

        constraints = list(map(str, listing.constraints))
        constraint_files: dict[str, str] = {}
        paths = question.arguments.values("--constraints") + os.getenv("UV_CONSTRAINT", "").split()
        for path in paths:
            limits = Listing(self.interpreter)
            with contextlib.suppress(GpuArchError):
                PipReader(limits).include(path, path, "", constraining=True)
            constraints += map(str, limits.constraints)
            if not question.uv.is_in_scratch(path):
                constraint_files |= {normalize(one.name): path for one in limits.constraints}
        brought = {name: pin.version for name, pin in first.pins.items()}
        return Asked(requirements, invocation, constraints, constraint_files, brought)

    def asked_by_project(self, path: str) -> Asked:
        """Return what the members of a project's workspace require of the covered packages."""
        root = root_of(path)
        listing = Listing(self.interpreter, installer="uv")
        with contextlib.suppress(GpuArchError):  # a workspace's root may list nothing
            (listing,) = read_listings([root.path if root else path], listing)
        wanted = [one.requirement for one in listing.wanted(*listing.groups_seen)]
        requirements = []
        for requirement in (*wanted, *listing.constraints, *listing.overrides):
            if self._context.rules.covering(PYPI, normalize(requirement.name)):
                requirements.append(str(requirement))
        question, team = self._question, None
        with contextlib.suppress(GpuArchError):  # the user has been told of a faulty table
            team = settings_of(project_values(question.records_gpus))
        # `--extra` and the like say what to sync, except to the commands that edit the project.
        is_edit = question.arguments.command[0] in ("add", "remove", "version")
        kept = (
            _ALSO_FOR_ADD
            | {"--active"}
            | (set() if is_edit or not question.is_installing else INSTALLATION)
        )
        options = question.arguments.only(kept - {"--project", "--check"})
        options += (
            ["--inexact"]
            if question.starts_program and options and "--exact" not in options
            else []
        )
        invocation = Invocation(question.installer, tuple(options))
        return Asked(requirements, invocation, team=team if team and team.gpus else None)

    @property
    def requirements(self) -> list[Requirement]:
        return [wanted.requirement for wanted in self._request[0].wanted()]

    @cached_property
    def asked_for(self) -> set[str]:
        return {entry.name for entry in self._request[0].entries}

    @property
    def located(self) -> set[str]:
        """The requested packages that come from a URL, a path or a repository."""
        return {one.name for one in self._request[0].entries if not isinstance(one.what, Wanted)}

    @cached_property
    def _request(self) -> tuple[Listing, list[str], dict[str, str]]:
        """The readable requirements, the words for their files, and the file of each."""
        listing = Listing(self.interpreter, IndexOptions(), groups=frozenset())
        kept: list[str] = []
        files: dict[str, str] = {}
        for words, path in self._question.sources():
            known = len(listing.entries)
            with contextlib.suppress(GpuArchError):
                (listing,) = read_listings([path], listing)
            # Our copy of a pipe is gone when we end.
            if not self._question.uv.is_in_scratch(path):
                kept += words
                files |= {entry.name: path for entry in listing.entries[known:]}
        for text in self._question.requirements:
            listing.add_requirement("", text)
        return listing, kept, files

    # The files behind uv's answer.

    def files(self, pins: Collection[UvPin], limits: Limits) -> dict[str, Distribution]:
        """Return the file that uv takes for each release. An sdist has only its name."""
        unknown = [pin for pin in pins if pin not in self._files and not pin.url]
        locks = self._locks_for(unknown, limits)
        while any(pin not in self._files for pin in unknown) and (lock := next(locks, None)):
            for entry in lock.entries:
                version = entry.asked.partition("==")[2]
                for pin in unknown:
                    if entry.name == pin.name and version_of(version) == version_of(pin.version):
                        self._files[pin] = self._file_of(entry.what, pin)

        files = {}
        for pin in pins:
            if pin.url:
                files[pin.name] = Distribution(url_filename(pin.url), pin.url)
            elif pin in self._files:
                files[pin.name] = self._files[pin]
            elif self._context.rules.covering(PYPI, pin.name):
                raise GpuArchError(f"uv did not say which file of {pin.name} it takes")
            else:
                files[pin.name] = _sdist_named(pin)
        return files

    def covered_files(self, trial: Trial, limits: Limits) -> dict[str, Distribution]:
        rules = self._context.rules
        pins = [pin for pin in trial.pins.values() if rules.covering(PYPI, pin.name)]
        return self.files(pins, limits)

    def _locks_for(self, pins: Sequence[UvPin], limits: Limits) -> Iterator[Listing]:
        """Yield locks that may name the files of some releases, the cheapest first."""
        path = self._question.lock_with(limits)
        if not path:
            from gpu_arch.projects.manifests.pylock import read_pylock

            listing = self._blank()
            for document in self.indexes.lock_of(pins, limits):
                read_pylock(document, listing)
            yield listing
            path = self._question.lock_on_copy(limits)
        if path:
            if path not in self._locks:
                (self._locks[path],) = read_listings([path], self._blank())
            yield self._locks[path]

    def _blank(self) -> Listing:
        return Listing(self.interpreter, python_is_fixed=True)

    def _file_of(self, what: object, pin: UvPin) -> Distribution:
        files = what.files if isinstance(what, Locked) else ()
        wheel = self.interpreter.choose(files, SpecifierSet(), pre=True)
        if not wheel:
            return _sdist_named(pin)
        return Distribution(wheel.filename, wheel.location, wheel.sha256)

    def archive_of(self, pin: UvPin, limits: Limits) -> str | None:
        """Return the location of a release's wheel, or else of its sdist."""
        wheel = self.files([pin], limits)[pin.name]
        if wheel.location:
            return wheel.location
        for document in self.indexes.lock_of([pin], limits):
            for package in document.tables("packages"):
                return package.table("sdist").text("url") or package.table("sdist").text("path")
        return None

    def requires_nothing(self, pin: UvPin, limits: Limits) -> bool:
        """Tell whether a release requires nothing."""
        wheel = self.files([pin], limits)[pin.name]
        artifact = Artifact.named(wheel.filename, wheel.sha256, wheel.location)
        if artifact:
            return not self.with_requirements(artifact).requires
        documents = self.indexes.lock_of([pin], limits, follows=True)
        return [len(document.tables("packages")) for document in documents] == [1]

    def with_requirements(self, wheel: Artifact) -> Package:
        """Return a release with what it requires, which uv does not tell. Nothing is downloaded."""
        from gpu_arch.resolve.metadata import requirements_of

        opener = None if self._is_offline else self.client.opener
        context = replace(self._context, opener=opener, download=None)
        return replace(wheel.package, requires=requirements_of(wheel, context) or ())

    # The environment.

    @cached_property
    def _folders(self) -> list[str]:
        return self._question.environment_folders()

    @cached_property
    def installed(self) -> dict[str, Installed]:
        """The installed packages that a rule covers."""
        names = self._context.rules.covered_names(PYPI)
        return {package.name: package for package in installed_packages(self._folders, names=names)}

    @cached_property
    def installed_releases(self) -> dict[str, Package]:
        """Every installed package. Only those that a rule covers have their requirements."""
        releases = {}
        for name, record in records_in(self._folders).items():
            releases[name] = Package(PYPI, name, version_in(record))
        for name, installed in self.installed.items():
            releases[name] = installed.package
        return releases

    @cached_property
    def installed_by_url(self) -> set[str]:
        records = records_in(self._folders)
        return {name for name in records if os.path.isfile(f"{records[name]}/direct_url.json")}

    # The indexes' pages, which an install that fits does not read.

    @cached_property
    def client(self) -> Index:
        """The client that probes wheels, with the credentials from uv's index addresses."""
        return Index(replace(self.indexes.connection, extra_index_urls=self.indexes.addresses()))

    def versions_at(self, page: str) -> Sequence[str]:
        try:
            wheels = Index(self.indexes.connection.for_links(page)).wheels(page.split("/")[-2])
        except GpuArchError:
            return []
        return [wheel.version for wheel in wheels if self.interpreter.rank(wheel) is not None]

    def project_files(self, name: str) -> ProjectFiles:
        offer = self.offers.first_of(name, self.indexes.of(name))
        return ProjectFiles(offer.wheels, offer.sdists, sources=offer.sources)

    @cached_property
    def offers(self) -> Offers:
        from gpu_arch.resolve.offers import Offers, SearchTimer

        # The advice that asks for the pages shows its own progress.
        return Offers(self._context, self._is_offline, SearchTimer(lambda _: None))

    @property
    def _is_offline(self) -> bool:
        return self._question.arguments.is_on("--offline")


def _sdist_named(pin: UvPin) -> Distribution:
    return Distribution(f"{pin.name}-{pin.version}.tar.gz")


def _interpreter(question: Question, settings: UvSettings, first: Answer) -> Interpreter:
    """Return the Python and platform that uv resolves for. By default they are ours."""
    interpreter = Interpreter(
        platform=question.platform or _platform(settings.text("python-platform"))
    )
    versions = [*question.arguments.values("--python-version"), question.python(first)]
    for folder in question.environment_folders():
        versions.append(os.path.basename(os.path.dirname(folder)))
    for version in versions:
        major, _, rest = version.removeprefix("python").partition(".")
        minor = rest.partition(".")[0]
        if major.isdigit() and minor.isdigit():
            return replace(interpreter, python=(int(major), int(minor)))
    return interpreter


def _platform(name: str) -> str:
    """Translate uv's name of a platform, which is like `x86_64-manylinux_2_28` or `windows`."""
    is_arm = name.startswith("aarch64")
    if "windows" in name:
        return "win_arm64" if is_arm else "win_amd64"
    if "linux" in name:
        return "linux_aarch64" if is_arm else "linux_x86_64"
    return "macos" if name else this_platform()


def _invocation_of(
    question: Question, kept: Sequence[str], files: Mapping[str, str], holds: Callable[[str], bool]
) -> Invocation:
    """Describe the command. `kept` names its files, and `files` has each requirement's file.

    `holds` evaluates a marker.
    """
    arguments, command = question.arguments, question.arguments.command
    directory = question.uv.directory_option
    is_overlay = isinstance(question, OverlayQuestion)
    if command[0] not in ("pip", "tool", "add") and not is_overlay:
        return Invocation(question.installer, (*directory, *arguments.only(_ALSO_FOR_ADD)))

    # Our copy of a pipe is gone when we end.
    parts = [part for part in arguments.parts if not question.uv.is_in_scratch(part.value)]
    arguments = arguments._replace(parts=tuple(parts))
    options = (*directory, *arguments.without(_REQUIREMENTS).options())
    as_typed, markers = [], {}
    for text in question.requirements:
        marker = text.partition(";")[2].strip()
        if _LOCATION.search(text) or not holds(marker):
            as_typed.append(text)
        else:
            markers[normalize(required_name(text))] = marker
    invocation = Invocation(("gpu-arch", "uv", *command), options, files=files, markers=markers)
    if command in (("pip", "compile"), ("pip", "sync")):
        return replace(invocation, kept=tuple(arguments.operands), takes_requirements=False)
    if command[-1] in ("upgrade", "update"):
        name = normalize(required_name(arguments.operands[0]))
        installer = ("gpu-arch", "uv", "tool", "install")
        return replace(invocation, installer=installer, tool=Tool(name, (name,)))
    if command[0] == "tool" or is_overlay:
        return _for_tool(invocation, arguments, as_typed)

    # A wheel stands for a pin, which advice may change. Any other location stays.
    words, locations = list(kept), {}
    for text in as_typed:
        if text.endswith(".whl"):
            locations[normalize(url_filename(text).partition("-")[0])] = text
        elif text not in words:
            words.append(text)
    return replace(invocation, kept=tuple(words), locations=locations)


def _for_tool(invocation: Invocation, arguments: Arguments, as_typed: Sequence[str]) -> Invocation:
    operand = [*arguments.operands, "python"][0]
    # `uv run` starts a program that is none of its requirements.
    source = [*arguments.values("--from"), operand][0] if arguments.command[0] == "tool" else ""
    kept = []
    for text in as_typed:
        kept += [] if text == source else ["--with", text]
    options = invocation.options
    if source and not _LOCATION.search(source):
        # Advice names the release with a `--from` of its own.
        typed = arguments.only({"--from"})
        options = tuple(word for word in options if word not in typed)
        operand = operand if typed else required_name(operand)
    # The program's own arguments are repeated, unless they may hold a password.
    rest = () if any(map(_SECRET.search, arguments.rest)) else arguments.rest
    tool = Tool(normalize(required_name(source)), (operand, *rest))
    return replace(invocation, options=options, kept=tuple(kept), tool=tool)
