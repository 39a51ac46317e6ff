"""A repair as data: what is removed, which releases are installed, and from where."""

from __future__ import annotations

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
class Search:
    """For a package's release that is free of one flaw. Only its files can tell."""

    name: str
    finding_id: str
    #: Whether only a release with a compiled extension will do.
    needs_extension: bool
    #: What to tell the user if there is none.
    otherwise: str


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
    searched: Search | None = None

    @property
    def index_urls(self) -> list[str]:
        urls = [pin.index_url for pin in (*self.installed, *self.restored) if pin.index_url]
        return list(dict.fromkeys(urls))
