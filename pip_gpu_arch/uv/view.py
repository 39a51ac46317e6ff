"""What uv sees for one request: its indexes, the files behind its pins, and what is installed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from packaging.specifiers import SpecifierSet

from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.locations import url_filename
from gpu_arch.manifests import read_listings
from gpu_arch.manifests.listing import Listing, Locked
from gpu_arch.net.index import Index, IndexOptions, ProjectFiles
from gpu_arch.packages.interpreter import Interpreter, version_of
from gpu_arch.packages.platforms import this_platform
from gpu_arch.policy.wheels import Distribution
from pip_gpu_arch.uv.program import Pin, listing_of_lock
from pip_gpu_arch.uv.requests import Limits, Request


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
            words = ["pip", "compile", "-", "--no-deps", "--format", "pylock.toml"]
            words += [*self._request.index_options, *self._index_lines]
            words += [f"--find-links={link}" for link in limits.links]
            answer = self._request.uv.ask(words, "".join(lines).encode())
            lock = listing_of_lock(answer, Listing(replace(self.interpreter, python=(3, 6))))
            self.interpreter = lock.interpreter if answer.succeeded else self.interpreter
        for pin in unknown:
            self._files[pin] = file_in(lock, pin)
        return {pin.name: self._files[pin] for pin in pins}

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

    def installed(self, names: Collection[str]) -> dict[str, Installed]:
        request = self._request
        if not request.has_environment or not names:
            return {}
        folders = request.uv.folders_of(names, request.environment_options)
        return {package.name: package for package in installed_packages(folders, names=names)}

    def versions_at(self, page: str) -> Sequence[str]:
        try:
            wheels = Index(IndexOptions().for_links(page)).wheels(page.split("/")[-2])
        except GpuArchError:
            return []
        return [wheel.version for wheel in wheels if self.interpreter.rank(wheel) is not None]

    def project_files(self, name: str) -> ProjectFiles:
        """For advice."""
        from gpu_arch.plan.offers import Offers

        offers = Offers(self._context, self._request.arguments.has("--offline"))
        offer = offers.first_of(name, self._indexes)
        return ProjectFiles(offer.wheels, offer.sdists)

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
        given: dict[str, object] = {
            "extra-index-url": arguments.values("--index") + arguments.values("--extra-index-url"),
            "find-links": arguments.values("--find-links"),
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
