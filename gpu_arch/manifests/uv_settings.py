"""uv's settings: its variables, a project's `uv.toml` or `[tool.uv]`, and the user's `uv.toml`.

Which of them count depends on the command. `uv lock` and `uv sync` take only indexes from outside
the project, while `uv pip` also takes constraints, overrides and `torch-backend`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import quote

from gpu_arch.manifests import known_keys
from gpu_arch.manifests.cutoffs import parse_cutoff
from gpu_arch.manifests.known_keys import name_others
from gpu_arch.manifests.listing import Listing, Wanted, beside, merged
from gpu_arch.manifests.pip_file import PipReader
from gpu_arch.manifests.uv_rules import read_rules
from gpu_arch.manifests.values import Table, read_toml
from gpu_arch.names import normalize
from gpu_arch.net.index import IndexOptions

_TRUE = ("1", "y", "yes", "t", "true", "on")
_FROM_VARIABLES = "exclude-newer index-url index-strategy prerelease resolution torch-backend"
#: The values that are followed. An empty one stands for uv's default.
_CHOICES = {
    "resolution": ("", "highest", "lowest", "lowest-direct"),
    "index-strategy": ("", "first-index", "unsafe-best-match"),
}
_NAMED_INDEX = re.compile(r"(?:(?P<name>[\w.-]+)=)?(?P<url>.*)", re.DOTALL)


@dataclass(frozen=True)
class _Index:
    url: str
    name: str = ""
    is_default: bool = False
    is_explicit: bool = False
    is_flat: bool = False


class UvSettings:
    """`layers` are tables of settings, from the highest rank to the lowest."""

    def __init__(self, layers: list[Table]) -> None:
        self._layers = layers
        self._indexes = []
        names = set()
        for layer in layers:
            for index in _indexes_in(layer):
                if not index.name or index.name not in names:
                    self._indexes.append(index)
                    names.add(index.name)

    @classmethod
    def for_project(cls, own: Table, root_path: str) -> UvSettings:
        """The settings of `uv lock` and `uv sync`, for the project whose `[tool.uv]` is `own`.

        In a workspace they are those of its root.
        """
        files = _files(os.path.dirname(root_path))
        if any(os.path.abspath(own.path) == file.path for file in files):
            return cls([_variables(), *files])
        # A project keeps its own indexes even where another file hides its other settings.
        indexes = Table({"index": own.values.get("index", [])}, own.path, "tool.uv.")
        if os.path.basename(own.path) != "pyproject.toml":
            indexes = own  # A copy under another name is read as if it stood in its place.
        return cls([_variables(), indexes, *files])

    @classmethod
    def for_uv_pip(cls) -> UvSettings:
        return cls.for_command({}, os.curdir, is_pip=True)

    @classmethod
    def for_command(cls, options: dict[str, object], folder: str, is_pip: bool) -> UvSettings:
        """Return the settings of a command in a folder. For `uv pip`, `[pip]` tables come first."""
        given = Table(options, "uv's options")
        layers = [given, _variables()]
        for file in _files(folder, given):
            layers += [file.table("pip"), file] if is_pip else [file]
        return cls(layers)

    def text(self, key: str) -> str:
        for layer in self._layers:
            if key in layer:
                return layer.text(key)
        return ""

    def path(self, key: str) -> str:
        for layer in self._layers:
            if key in layer:
                return beside(layer.path, layer.text(key))
        return ""

    def flag(self, key: str) -> bool:
        return any(layer.flag(key) for layer in self._layers)

    def texts(self, key: str) -> list[str]:
        return [text for layer in self._layers for text in layer.texts(key)]

    def set_choice_of_releases(self, listing: Listing) -> None:
        """Set which of an index's releases uv takes, and name the settings that are not known."""
        listing.resolution = self.text("resolution")
        # What is read later replaces what was read earlier.
        for layer in reversed(self._layers):
            self._read_cutoffs(layer, listing)
            _read_source_builds(layer, listing)
            is_pip_table = layer.origin("").endswith("pip.")
            name_others(layer, known_keys.UV_PIP if is_pip_table else known_keys.UV, listing)
            for index in layer.tables("index"):
                name_others(index, known_keys.UV_INDEX, listing)
            for key, choices in _CHOICES.items():
                if layer.text(key) not in choices:
                    listing.pass_over(layer.origin(key))

    def _read_cutoffs(self, layer: Table, listing: Listing) -> None:
        cutoffs = listing.cutoffs
        if "exclude-newer" in layer:
            cutoffs.usual = _cutoff(layer, "exclude-newer", listing)
        packages = layer.table("exclude-newer-package")
        for name in packages:
            cutoffs.by_package[normalize(name)] = _cutoff(packages, name, listing)
        for table, index in zip(layer.tables("index"), _indexes_in(layer), strict=False):
            if "exclude-newer" in table:
                url = self._options(index, listing).index_url or index.url
                cutoffs.by_index[url] = _cutoff(table, "exclude-newer", listing)

    def set_indexes(self, listing: Listing) -> None:
        """Set where packages come from. With no default index of uv's, pip's stands in."""
        links = list(listing.options.find_links)
        for layer in self._layers:
            links += [beside(layer.path, link) for link in layer.texts("find-links")]
        pre = listing.options.pre or self.text("prerelease") == "allow"
        listing.options = replace(listing.options, find_links=tuple(links), pre=pre)
        if self.flag("no-index"):
            listing.options = replace(listing.options, no_index=True)
            listing.indexes = (listing.options,)
            return

        ordered = []
        for index in self._indexes:
            if not index.is_default and not index.is_explicit:
                ordered.append(self._options(index, listing))
        defaults = [index for index in self._indexes if index.is_default]
        last = listing.options
        if defaults:
            last = self._options(defaults[0], listing)
            last = replace(last, find_links=(*last.find_links, *links))
        elif self._proxy_for(_Index("", "pypi")):
            last = replace(last, index_url=self._proxy_for(_Index("", "pypi")))
        listing.indexes = (*ordered, last)
        if self.text("index-strategy") == "unsafe-best-match":
            listing.indexes = (merged(listing.indexes),)

    def named_index(self, name: str, listing: Listing) -> IndexOptions | None:
        for index in self._indexes:
            if index.name == name:
                return self._options(index, listing)
        return None

    def apply_to_requirements(self, listing: Listing) -> None:
        """Have what was read from requirements files be taken as `uv pip install` takes it."""
        in_files = listing.options
        listing.options = replace(in_files, extra_index_urls=())
        self.set_indexes(listing)
        extra_indexes = [in_files.for_index(url) for url in in_files.extra_index_urls]
        listing.indexes = (*extra_indexes, *listing.indexes)
        if self.text("index-strategy") == "unsafe-best-match":
            listing.indexes = (merged(listing.indexes),)
        listing.torch_backend = self.text("torch-backend")
        self.set_choice_of_releases(listing)

        for layer in self._layers:
            read_rules(layer, listing)
        for path in os.environ.get("UV_CONSTRAINT", "").split():
            PipReader(listing).include("UV_CONSTRAINT", path, "", constraining=True)
        for path in os.environ.get("UV_OVERRIDE", "").split():
            overriding = Listing(listing.interpreter)
            PipReader(overriding).include("UV_OVERRIDE", path, "", constraining=True)
            listing.overrides += overriding.constraints

        entries = [entry for entry in listing.entries if entry.name not in listing.excluded]
        listing.entries = []
        for entry in entries:
            listing.entries.append(entry)
            if isinstance(entry.what, Wanted):
                listing.revise_last(replace(entry.what, indexes=listing.indexes))

    def _options(self, index: _Index, listing: Listing) -> IndexOptions:
        url = self._proxy_for(index) or _with_credentials(index)
        if index.is_flat:
            return listing.options.for_links(url)
        return listing.options.for_index(url)

    def _proxy_for(self, index: _Index) -> str:
        for layer in self._layers:
            for proxy in layer.tables("proxy-index"):
                if index.name and proxy.text("proxy-for") == index.name:
                    return proxy.text("url")
        return ""


def _cutoff(table: Table, key: str, listing: Listing) -> datetime | None:
    try:
        return parse_cutoff(table.values[key])
    except ValueError:
        listing.pass_over(table.origin(key))
        return None


def _read_source_builds(layer: Table, listing: Listing) -> None:
    """`no-binary` is a switch, but in the `[pip]` table a list of packages."""
    names = layer.texts("no-binary-package")
    if isinstance(layer.values.get("no-binary"), list):
        names += layer.texts("no-binary")
    elif layer.flag("no-binary"):
        names.append(":all:")
    listing.from_source.update(map(normalize, names))


def _indexes_in(layer: Table) -> Iterator[_Index]:
    for index in layer.tables("index"):
        yield _Index(
            url=beside(layer.path, index.text("url")),
            name=index.text("name"),
            is_default=index.flag("default"),
            is_explicit=index.flag("explicit"),
            is_flat=index.text("format") == "flat",
        )
    for url in layer.texts("extra-index-url"):
        yield _Index(beside(layer.path, url))
    if layer.text("index-url"):
        yield _Index(beside(layer.path, layer.text("index-url")), is_default=True)


def _with_credentials(index: _Index) -> str:
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index.name.upper())}"
    user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
    if not index.name or not (user or password) or "@" in index.url:
        return index.url
    return index.url.replace("://", f"://{user}:{password}@", 1)


def index_table(word: str, is_default: bool) -> dict[str, object]:
    """Turn an option's or a variable's `URL` or `NAME=URL` into the table of a `uv.toml`."""
    match = _NAMED_INDEX.fullmatch(word)
    assert match
    return {**match.groupdict(""), "default": is_default}


def _variables() -> Table:
    """uv's variables, in the shape of a `uv.toml`."""
    indexes = []
    for variable, is_default in (("UV_INDEX", False), ("UV_DEFAULT_INDEX", True)):
        for word in os.environ.get(variable, "").split():
            indexes.append(index_table(word, is_default))
    values: dict[str, object] = {
        "index": indexes,
        "extra-index-url": os.environ.get("UV_EXTRA_INDEX_URL", "").split(),
        "find-links": [link for link in os.environ.get("UV_FIND_LINKS", "").split(",") if link],
    }
    for key in _FROM_VARIABLES.split():
        value = os.environ.get(f"UV_{key.upper().replace('-', '_')}")
        if value:
            values[key] = value
    return Table(values, "uv's variables")


def _files(folder: str, options: Table | None = None) -> list[Table]:
    """The project's settings, the user's, and the system's."""
    options = options or Table({}, "")
    chosen = options.text("config-file") or os.environ.get("UV_CONFIG_FILE")
    if chosen:
        return [read_toml(chosen)]
    if options.flag("no-config") or os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return []
    files = _nearest_settings(folder)
    for paths in (_user_paths(), _system_paths()):
        existing = [path for path in paths if os.path.isfile(path)]
        if existing:
            files.append(read_toml(existing[0]))
    return files


def _nearest_settings(folder: str) -> list[Table]:
    """uv looks upwards, and in each folder a `uv.toml` hides the settings in `[tool.uv]`."""
    folder = os.path.abspath(folder)
    while True:
        own_file = os.path.join(folder, "uv.toml")
        if os.path.isfile(own_file):
            return [read_toml(own_file)]
        project_file = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(project_file):
            tools = read_toml(project_file).table("tool")
            if "uv" in tools:
                return [tools.table("uv")]
        if os.path.dirname(folder) == folder:
            return []
        folder = os.path.dirname(folder)


def _user_paths() -> list[str]:
    """uv follows XDG on macOS too, so platformdirs would give the wrong folder."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    if os.name == "nt":
        folder = os.environ.get("APPDATA", folder)
    return [os.path.join(folder, "uv", "uv.toml")]


def _system_paths() -> list[str]:
    folders = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    if os.name == "nt":
        folders = [os.environ.get("PROGRAMDATA", r"C:\ProgramData")]
    return [os.path.join(folder, "uv", "uv.toml") for folder in folders]
