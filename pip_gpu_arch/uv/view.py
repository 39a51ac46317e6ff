"""What uv sees for one request: its indexes, the files behind its pins, and what is installed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.locations import url_filename
from gpu_arch.manifests import read_listings
from gpu_arch.manifests.listing import Listing, Locked, beside
from gpu_arch.manifests.pip_file import PipReader
from gpu_arch.names import PYPI
from gpu_arch.net.index import Index, IndexOptions, ProjectFiles
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import Interpreter, version_of
from gpu_arch.packages.metadata import Package
from gpu_arch.packages.platforms import this_platform
from gpu_arch.policy.wheels import Distribution
from pip_gpu_arch.helper.job import Asked
from pip_gpu_arch.uv.program import Answer, Pin, listing_of_lock, pins_in, sdist_in
from pip_gpu_arch.uv.requests import Limits, Request, Trial

if TYPE_CHECKING:
    from gpu_arch.plan.offers import Offers

#: The options that decide which files uv sees.
_SOURCES = {
    "--default-index",
    "--extra-index-url",
    "--find-links",
    "--index",
    "--index-url",
    "--no-index",
}


class View:
    def __init__(self, request: Request, context: Context) -> None:
        self._request = request
        self._context = context
        self._files: dict[Pin, Distribution] = {}
        #: Its Python is right once `files` has been called.
        self.interpreter = Interpreter(platform=_platform(request))

    @cached_property
    def listing(self) -> Listing:
        """As much of the request as can be read. uv says what is wrong with the rest."""
        listing = Listing(self.interpreter, IndexOptions())
        for path in filter(os.path.isfile, self._request.files):
            with contextlib.suppress(GpuArchError):
                (listing,) = read_listings([path], replace(listing, groups=frozenset()))
        for text in self._request.requirements:
            listing.add_requirement("", text)
        return listing

    @cached_property
    def client(self) -> Index:
        """For probing, with the credentials in the addresses that uv was given."""
        arguments = self._request.arguments
        urls = [*arguments.values("--extra-index-url"), *arguments.values("--index-url")]
        urls += [*arguments.values("--index"), *arguments.values("--default-index")]
        return Index(IndexOptions(extra_index_urls=tuple(urls)))

    def files(self, pins: Collection[Pin], limits: Limits) -> dict[str, Distribution]:
        """A dry run names only releases. A lock of those has their files, with hashes."""
        unknown = [pin for pin in pins if pin not in self._files]
        lines = [f"{pin.name}=={pin.version}\n" for pin in unknown if not pin.url]
        lock = Listing()
        if lines:
            links = [f"--find-links={link}" for link in limits.links]
            answer = self._compile(lines, "--no-deps", "--format", "pylock.toml", *links)
            lock = listing_of_lock(answer, Listing(replace(self.interpreter, python=(3, 6))))
            self.interpreter = lock.interpreter if answer.succeeded else self.interpreter
        for pin in unknown:
            self._files[pin] = file_in(lock, pin)
        return {pin.name: self._files[pin] for pin in pins}

    def covered_files(self, trial: Trial, limits: Limits) -> dict[str, Distribution]:
        rules = self._context.rules
        pins = [pin for pin in trial.pins.values() if rules.covering(PYPI, pin.name)]
        return self.files(pins, limits)

    def archive_of(self, pin: Pin) -> str | None:
        """A release's wheel, or else its sdist."""
        wheel = self.files([pin], Limits())[pin.name]
        if wheel.location:
            return wheel.location
        line = f"{pin.name}=={pin.version}\n"
        return sdist_in(self._compile([line], "--no-deps", "--format", "pylock.toml"))

    def stands_alone(self, pin: Pin) -> bool:
        """Whether a release requires nothing."""
        answer = self._compile([f"{pin.name}=={pin.version}\n"])
        return list(pins_in(answer.output)) == [pin.name]

    def _compile(self, lines: Sequence[str], *options: str) -> Answer:
        words = ["pip", "compile", "-", *options, *self._request.index_options, *self._index_lines]
        return self._request.uv.ask(words, "".join(lines).encode())

    @property
    def _index_lines(self) -> list[str]:
        """The options in the request's own files."""
        options = self.listing.options
        words = [f"--extra-index-url={url}" for url in options.extra_index_urls]
        words += [f"--find-links={link}" for link in options.find_links]
        if options.index_url and not self._request.arguments.has("--index-url", "--default-index"):
            words.append(f"--index-url={options.index_url}")
        if options.no_index and not self._request.arguments.has("--no-index"):
            words.append("--no-index")
        return words

    @cached_property
    def installed(self) -> dict[str, Installed]:
        """The covered packages."""
        request = self._request
        if not request.has_environment:
            return {}
        names = self._context.rules.covered_names(PYPI)
        folders = request.uv.folders_of(names, request.environment_options)
        return {package.name: package for package in installed_packages(folders, names=names)}

    @cached_property
    def installed_releases(self) -> dict[str, Package]:
        """All of them. Only the metadata of the covered ones is read."""
        request = self._request
        if not request.has_environment:
            return {}
        frozen = request.uv.ask(["pip", "freeze", *request.environment_options])
        releases = {}
        for pin in pins_in(frozen.output).values():
            releases[pin.name] = Package(PYPI, pin.name, pin.version)
        for name, installed in self.installed.items():
            releases[name] = installed.package
        return releases

    def asked(self) -> Asked:
        """The request in a form that advice can repeat. A project stands for its requirements."""
        request = self._request
        listing = Listing(self.interpreter, IndexOptions(), groups=frozenset())
        kept = request.arguments.only(_SOURCES)
        files: dict[str, str] = {}
        for words, path in request.sources():
            known = len(listing.entries)
            with contextlib.suppress(GpuArchError):
                (listing,) = read_listings([path], listing)
            if not request.is_our_copy(path):
                kept += words
                files |= {entry.name: path for entry in listing.entries[known:]}
        for text in request.requirements:
            listing.add_requirement("", text)
        for path in request.arguments.values("--constraints"):
            with contextlib.suppress(GpuArchError):
                PipReader(listing).include(path, path, "", constraining=True)
            kept += [] if request.is_our_copy(path) else ["-c", path]
        for path in os.getenv("UV_CONSTRAINT", "").split():
            with contextlib.suppress(GpuArchError):
                PipReader(listing).include(path, path, "", constraining=True)
        requirements = [str(wanted.requirement) for wanted in listing.wanted()]
        return Asked(requirements, list(map(str, listing.constraints)), tuple(kept), files)

    def versions_at(self, page: str) -> Sequence[str]:
        try:
            wheels = Index(IndexOptions().for_links(page)).wheels(page.split("/")[-2])
        except GpuArchError:
            return []
        return [wheel.version for wheel in wheels if self.interpreter.rank(wheel) is not None]

    def project_files(self, name: str) -> ProjectFiles:
        offer = self._offers.first_of(name, self._indexes)
        return ProjectFiles(offer.wheels, offer.sdists)

    @cached_property
    def _offers(self) -> Offers:
        from gpu_arch.plan.offers import Offers  # an install that fits reads no page
        from gpu_arch.plan.watch import Watch

        # The advice that asks for the pages shows its own progress.
        return Offers(
            self._context, self._request.arguments.has("--offline"), Watch(lambda _: None)
        )

    def with_requirements(self, wheel: Artifact) -> Package:
        """uv does not tell what a release requires. No wheel is downloaded to find out."""
        from gpu_arch.plan.metadata import requirements_of

        opener = None if self._request.arguments.has("--offline") else self.client.opener
        context = replace(self._context, opener=opener, download=None)
        return replace(wheel.package, requires=requirements_of(wheel, context) or ())

    @property
    def has_several_sources(self) -> bool:
        first, *others = self._indexes
        has_backend = self._request.arguments.has("--torch-backend") or os.getenv(
            "UV_TORCH_BACKEND"
        )
        return bool(others or first.extra_index_urls or first.find_links or has_backend)

    @cached_property
    def _indexes(self) -> tuple[IndexOptions, ...]:
        from gpu_arch.manifests.uv_settings import UvSettings

        arguments = self._request.arguments
        here = os.path.join(os.getcwd(), "")
        given: dict[str, object] = {
            "extra-index-url": arguments.values("--index") + arguments.values("--extra-index-url"),
            "find-links": [beside(here, link) for link in arguments.values("--find-links")],
            "no-index": arguments.has("--no-index"),
        }
        for url in arguments.values("--index-url") + arguments.values("--default-index"):
            given["index-url"] = url
        listing = replace(self.listing, entries=[])
        UvSettings.for_uv_pip(given).apply_to_requirements(listing)
        return listing.indexes

    @cached_property
    def asked_for(self) -> set[str]:
        return {entry.name for entry in self.listing.entries}


def file_in(lock: Listing, pin: Pin) -> Distribution:
    """An sdist's name stands for a release that has no wheel."""
    if pin.url:
        return Distribution(url_filename(pin.url), pin.url)
    for entry in lock.entries:
        if entry.name != pin.name or not isinstance(entry.what, Locked):
            continue
        wheel = lock.interpreter.choose(entry.what.files, SpecifierSet(), pre=True)
        if wheel and version_of(wheel.version) == version_of(pin.version):
            return Distribution(wheel.filename, wheel.location, wheel.sha256)
    return Distribution(f"{pin.name}-{pin.version}.tar.gz")


def _platform(request: Request) -> str:
    """uv names a platform like `x86_64-manylinux_2_28`, or just `windows`."""
    for name in request.arguments.values("--python-platform"):
        is_arm = name.startswith("aarch64")
        if "windows" in name:
            return "win_arm64" if is_arm else "win_amd64"
        if "linux" in name:
            return "linux_aarch64" if is_arm else "linux_x86_64"
        return "macos"
    return this_platform()
