"""Defines `Context`: the settings, catalog, machine and network access of one command."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

from gpu_arch.base import terminal
from gpu_arch.base.settings import AUTO, Settings, read_host_settings
from gpu_arch.base.source import LocalFile, Progress
from gpu_arch.catalog.cache import ScanCache
from gpu_arch.catalog.rules import Rule, Rules
from gpu_arch.catalog.store import Catalog
from gpu_arch.detect import Detection, Status, detect
from gpu_arch.model import Machine
from gpu_arch.net.deadline import Deadline, LimitedOpener
from gpu_arch.net.http import Opener
from gpu_arch.packages.artifact import Artifact

#: Shows that something long, with this description, is under way.
Activity = Callable[[str], AbstractContextManager[Progress | None]]
#: Gives a whole copy of a remote file, for as long as it is being read.
Download = Callable[[Artifact, Progress | None], AbstractContextManager[LocalFile]]

_BYTES_WORTH_ANNOUNCING = 1 << 22


@dataclass(frozen=True)
class Context:
    settings: Settings
    catalog: Catalog
    cache: ScanCache
    #: Prints each message once.
    say: terminal.Say
    #: Asks the driver when it is first called, which many commands never do.
    detect: Callable[[], Detection]
    activity: Activity
    #: Without an opener nothing is probed, and without `download` nothing is fetched whole.
    opener: Opener | None = None
    download: Download | None = None

    @classmethod
    def create(
        cls,
        settings: Settings,
        say: terminal.Say = terminal.say,
        *,
        catalog: Catalog | None = None,
        detect: Callable[[], Detection] | None = None,
        activity: Activity | None = None,
    ) -> Context:
        """Create an offline context. A host passes the catalog and detection that it has."""
        say = terminal.once(say)
        return cls(
            settings,
            catalog or Catalog(settings.catalogs, say),
            ScanCache(settings.cache, say),
            say,
            detect or cache(partial(_detect, settings, say)),
            activity or partial(_announce_if_long, say),
        )

    @property
    def detection(self) -> Detection:
        return self.detect()

    @property
    def machine(self) -> Machine:
        return self.detection.machine

    @property
    def machine_options(self) -> tuple[str, ...]:
        """Return the options that name this machine to another command of ours."""
        if self.detection.status is not Status.OVERRIDE:
            return ()
        options = []
        for gpu in self.machine.distinct:
            options += ["--gpu", str(gpu.capability)]
        if self.machine.driver:
            options += ["--driver", str(self.machine.driver)]
        return tuple(options)

    @property
    def rules(self) -> Rules:
        return self.catalog.rules

    def publisher_index_url(self, rule: Rule, tag: str) -> str:
        """Return the URL of one of a publisher's indexes, or of the user's mirror of it."""
        mirror = self.settings.publisher_index
        if tag and rule.indexes and mirror not in ("", AUTO):
            return mirror.replace("{tag}", tag)
        return rule.index_url(tag)

    def prebuilt_index_url(self, tag: str) -> str:
        """Return the URL of one of the indexes with prebuilt wheels, or of the user's mirror."""
        pattern, rule = self.settings.prebuilt_index, self.rules.with_prebuilt
        if pattern == AUTO and rule and rule.prebuilt:
            pattern = rule.prebuilt.indexes
        return pattern.replace("{tag}", tag)

    def for_machine(self, machine: Machine) -> Context:
        detection = Detection(Status.OVERRIDE, machine)
        return replace(self, detect=lambda: detection)

    def with_this_machine(self) -> Context:
        """Add this machine's GPUs and driver to those that a project's table has named."""
        own = read_host_settings().settings
        if own == self.settings:
            return self
        here = replace(self, detect=partial(_detect, own, self.say))
        return here.with_gpus_of(self.settings)

    def with_gpus_of(self, named: Settings) -> Context:
        """Add the GPUs that some settings name, and take their driver if it is the older one."""

        def detect_both() -> Detection:
            for notice in named.notices:
                self.say(notice)
            return self.detection.joined(Machine(named.cards, named.driver))

        settings = self.settings._replace(gpus_file=named.gpus_file or self.settings.gpus_file)
        return replace(self, settings=settings, detect=cache(detect_both))

    def probing_with(self, opener: Opener) -> Context:
        """Allow range requests under a deadline, for use inside pip, conda or uv."""
        seconds = self.settings.probe_timeout
        notice = f"the server is slow; waiting up to {seconds:g} s to read what its builds hold ..."
        deadline = Deadline(seconds, partial(self.say, notice))
        return replace(self, opener=LimitedOpener(opener, deadline))

    def fetching_with(self, opener: Opener) -> Context:
        """Allow requests and whole downloads with no deadline, for our own commands."""
        return replace(self, opener=opener, download=partial(_temporary_copy, opener))


def _detect(settings: Settings, say: terminal.Say) -> Detection:
    for notice in settings.notices:
        say(notice)
    detection = detect(settings)
    for notice in detection.notices:
        say(notice)
    return detection


def _temporary_copy(
    opener: Opener, artifact: Artifact, progress: Progress | None
) -> AbstractContextManager[LocalFile]:
    from gpu_arch.net.remote import downloaded

    return downloaded(artifact.location or "", opener, artifact.sha256, progress)


@contextmanager
def _announce_if_long(say: terminal.Say, description: str) -> Iterator[Progress]:
    """Announce a long read in one line. A host owns the terminal, so there is no bar."""
    bytes_read = 0

    def progress(amount: int, _total: int) -> None:
        nonlocal bytes_read
        bytes_read += amount
        if bytes_read > _BYTES_WORTH_ANNOUNCING:
            say(f"{description} ...")

    yield progress
