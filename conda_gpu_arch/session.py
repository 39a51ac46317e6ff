"""Holds the settings, the GPUs and the catalog of one conda command, for all our hooks."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache, cached_property
from types import FrameType
from typing import TYPE_CHECKING

from conda.base.context import context

from conda_gpu_arch import configuration
from conda_gpu_arch.host import native_subdir
from gpu_arch.base import terminal
from gpu_arch.base.names import CONDA
from gpu_arch.base.settings import OFF, Settings
from gpu_arch.judge.conda.records import TOOLKIT, Record, declared_ranges

if TYPE_CHECKING:
    from gpu_arch.catalog.store import Catalog
    from gpu_arch.detect import Detection
    from gpu_arch.judge.conda.builds import CondaBuilds
    from gpu_arch.net.http import Response


#: Set by a fault of ours, for the rest of the process.
_stepped_aside = False


class Session:
    def __init__(self, settings: Settings, warning: str | None, mistake: str | None) -> None:
        self.settings = settings
        #: What is wrong with a configuration file.
        self.warning = warning
        #: What is wrong with a variable or a value in `.condarc`, which `settings` leaves out.
        self.mistake = mistake
        self.say = terminal.once()
        #: The builds that the user has had a verdict on, as `name-version-build`.
        self.told: set[str] = set()
        #: For each environment that the command may change, what it held before.
        self.before: dict[str, set[tuple[str, int]]] = {}
        #: Whether the command is one that installs packages.
        self.installing = False

    @cached_property
    def detection(self) -> Detection:
        from gpu_arch.detect import detect

        for notice in self.settings.notices:
            self.say(notice)
        return detect(self.settings)

    @cached_property
    def catalog(self) -> Catalog:
        from gpu_arch.catalog.store import Catalog

        return Catalog(self.settings.catalogs, self.say)

    @cached_property
    def builds(self) -> CondaBuilds:
        from gpu_arch.context import Context
        from gpu_arch.judge.conda.builds import CondaBuilds

        shared = Context.create(
            self.settings, self.say, catalog=self.catalog, detect=lambda: self.detection
        )
        return CondaBuilds(shared if context.offline else shared.probing_with(_open), allows)

    @cached_property
    def watched(self) -> frozenset[str]:
        """Return the names of the covered packages, and `cuda-version`."""
        return self.catalog.rules.covered_names(CONDA) | {TOOLKIT}

    def concerns(self, record: Record) -> bool:
        """Tell cheaply whether a build may need a verdict."""
        if record.name in self.watched or declared_ranges(record):
            return True
        return self.catalog.has_rows(CONDA, record.name)

    def has_machine(self, subdirs: Iterable[str]) -> bool:
        """Tell whether packages for these platforms are meant for the GPUs that we know of."""
        if configuration.overrides_say_no_gpu():
            return False
        if self.settings.gpus:
            return True
        return {"noarch", native_subdir()}.issuperset(subdirs) and not in_conda_build()

    def applies(self, subdirs: Iterable[str]) -> bool:
        """Tell whether builds for these platforms are to be judged."""
        if self.settings.mode == OFF or _stepped_aside:
            return False
        return self.has_machine(subdirs) and not in_conda_build()

    def mistake_can_stop(self) -> bool:
        """Tell whether a malformed setting might have had builds judged, were it correct."""
        if not self.mistake or _stepped_aside:
            return False
        return not configuration.overrides_say_no_gpu() and not in_conda_build()

    def warn_of_mistake(self) -> None:
        """Warn of a malformed setting that has no bearing on this command."""
        if self.mistake:
            self.say(f"warning: {self.mistake}. It is ignored for this command.")

    def has_gpus(self) -> bool:
        """Tell whether there is a GPU. Without one, the rest of gpu-arch is never loaded."""
        if not self.detection.machine.gpus and not self.detection.trouble:
            return False
        return self.builds.filter.active

    def watch(self, prefix: str) -> None:
        """Note what an environment holds, to tell afterwards what the command has installed."""
        if prefix not in self.before:
            self.before[prefix] = conda_meta(prefix)


_session_for = cache(Session)


def current() -> Session:
    """Return the session for the present settings. A program that embeds conda may change them."""
    host = configuration.read_settings()
    mistake = str(host.mistake) if host.mistake else None
    session = _session_for(host.settings, host.warning, mistake)
    if session.warning:
        session.say(session.warning)
    return session


def has_stepped_aside() -> bool:
    return _stepped_aside


def step_aside(error: Exception, *lines: str) -> None:
    """Give up after a fault of ours, with one warning. With no GPU nothing is lost, or said."""
    global _stepped_aside
    if _stepped_aside:
        return
    _stepped_aside = True
    session = current()
    if session.detection.machine.gpus:
        from gpu_arch.report.words import stepped_aside

        cure = "; reinstall gpu-arch" if isinstance(error, ModuleNotFoundError) else ""
        session.say("\n".join([stepped_aside(error) + cure, *lines]))


def conda_meta(prefix: str) -> set[tuple[str, int]]:
    """Return the names and modification times of an environment's records."""
    try:
        with os.scandir(os.path.join(prefix, "conda-meta")) as entries:
            return {(entry.name, entry.stat().st_mtime_ns) for entry in entries}
    except OSError:
        return set()


def in_conda_build() -> bool:
    """Tell whether conda-build is running. Every command imports it, so only the stack shows."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("conda_build."):
        frame = frame.f_back
    return bool(frame) or os.environ.get("CONDA_BUILD") == "1"


def allows(spec: str, version: str) -> bool:
    """Match a version against a spec by conda's own rules, which are what a publisher means."""
    from conda.models.match_spec import MatchSpec

    versions = MatchSpec(spec).version
    return not versions or bool(versions.match(version))


def _open(url: str, headers: Mapping[str, str]) -> AbstractContextManager[Response]:
    from conda.gateways.connection.session import get_session

    from gpu_arch.net.http import requests_opener

    return requests_opener(get_session(url))(url, headers)
