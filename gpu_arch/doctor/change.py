"""A repair as data: what is removed, which releases are installed, and from where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpu_arch.evidence.installed import Installed


@dataclass(frozen=True)
class Pin:
    """One release. `index_url` is a publisher's index or its mirror; without one, the user's."""

    name: str
    version: str
    #: conda's build string, which may be a pattern.
    build: str = ""
    extras: tuple[str, ...] = ()
    index_url: str = ""

    @classmethod
    def of(cls, installed: Installed, index_url: str = "") -> Pin:
        package = installed.package
        return cls(package.name, package.version, package.build, index_url=index_url)

    def __str__(self) -> str:
        return f"{self.name} {self.version} {self.build}".strip()


@dataclass(frozen=True)
class Change:
    """For the wheels of one environment, or for its conda packages."""

    is_conda: bool = False
    removed: tuple[Pin, ...] = ()
    #: These come with what they require.
    installed: tuple[Pin, ...] = ()
    #: Requirements whose release the installer picks, such as a package that pins the old torch.
    unpinned: tuple[str, ...] = ()
    #: Installed releases whose files are put back, alone and last, so that they lie on top.
    restored: tuple[Pin, ...] = ()

    @property
    def index_urls(self) -> list[str]:
        urls = [pin.index_url for pin in (*self.installed, *self.restored) if pin.index_url]
        return list(dict.fromkeys(urls))


def merged(changes: Iterable[Change]) -> Change:
    """Several changes of one kind as one. A release that is replaced or removed is not restored."""
    is_conda = False
    removed: dict[str, Pin] = {}
    installed: dict[str, Pin] = {}
    restored: dict[str, Pin] = {}
    unpinned: list[str] = []
    for change in changes:
        is_conda = change.is_conda
        unpinned += change.unpinned
        for pin in change.removed:
            removed.setdefault(pin.name, pin)
        for pin in change.installed:
            installed.setdefault(pin.name, pin)
        for pin in change.restored:
            restored.setdefault(pin.name, pin)
    for name in (*removed, *installed):
        restored.pop(name, None)
    return Change(
        is_conda,
        tuple(removed.values()),
        tuple(installed.values()),
        tuple(dict.fromkeys(unpinned)),
        tuple(restored.values()),
    )
