"""Reads uv's settings from its variables, `[tool.uv]`, and the `uv.toml` files.

Which settings count depends on the command. From outside the project, `uv lock` and `uv sync` take
only indexes, while `uv pip` also takes constraints, overrides and `torch-backend`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import quote

from packaging.requirements import Requirement

from gpu_arch.base.files import read_text
from gpu_arch.base.names import normalize
from gpu_arch.base.workspace import script_toml
from gpu_arch.net.index import IndexOptions
from gpu_arch.projects.manifests import known_keys
from gpu_arch.projects.manifests.listing import (
    Listing,
    ScopedRule,
    Wanted,
    beside,
    merged,
    parse_time,
)
from gpu_arch.projects.manifests.pip_file import PipReader
from gpu_arch.projects.manifests.values import Table, parse_toml, read_toml

_TRUE = ("1", "y", "yes", "t", "true", "on")
_FROM_VARIABLES = "exclude-newer index-url index-strategy prerelease resolution torch-backend"
#: The values that are followed. An empty one stands for uv's default.
_CHOICES = {
    "resolution": ("", "highest", "lowest", "lowest-direct"),
    "index-strategy": ("", "first-index", "unsafe-best-match"),
}
_NAMED_INDEX = re.compile(r"(?:(?P<name>[\w.-]+)=)?(?P<url>.*)", re.DOTALL)
_SECONDS_IN_UNIT = {
    **dict.fromkeys("w wk wks week weeks".split(), 7 * 86400),
    **dict.fromkeys("d day days".split(), 86400),
    **dict.fromkeys("h hr hrs hour hours".split(), 3600),
    **dict.fromkeys("m min mins minute minutes".split(), 60),
    **dict.fromkeys("s sec secs second seconds".split(), 1),
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AMOUNT = re.compile(r"(\d{1,9}) *([a-z]+),? *")
#: Before the `T` of ISO 8601, an `M` would be months, which uv refuses.
_ISO_DURATION = re.compile(r"p((?:\d+[wd])*)(?:t((?:\d+[hms])+))?")


class UvSettings:
    """The settings of one uv command. `layers` are tables, from the highest rank to the lowest."""

    def __init__(self, layers: list[Table]) -> None:
        self._layers = layers
        self._indexes = []
        names = set()
        for layer in layers:
            for index in _indexes_in(layer):
                name = index.text("name")
                if not name or name not in names:
                    self._indexes.append(index)
                    names.add(name)

    @classmethod
    def for_project(cls, own: Table, root_path: str) -> UvSettings:
        """Return the settings of `uv lock` and `uv sync` for the `[tool.uv]` table `own`.

        A member of a workspace uses the settings of the workspace's root.
        """
        files = _files(os.path.dirname(root_path), Table({}, ""))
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
    def for_command(
        cls, options: dict[str, object], folder: str, is_pip: bool, script: str = ""
    ) -> UvSettings:
        """Return the settings of a command in a folder. For `uv pip`, `[pip]` tables come first."""
        given = Table(options, "uv's options")
        layers = [given, _variables()]
        if script:
            metadata = parse_toml(script, script_toml(read_text(script)) or "")
            layers.append(metadata.table("tool").table("uv"))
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
        """Set which of an index's releases uv takes, and report the unknown settings."""
        listing.resolution = self.text("resolution")
        # What is read later replaces what was read earlier.
        for layer in reversed(self._layers):
            self._read_cutoffs(layer, listing)
            _read_source_builds(layer, listing)
            is_pip_table = layer.origin("").endswith("pip.")
            listing.report_unknown(layer, known_keys.UV_PIP if is_pip_table else known_keys.UV)
            for index in layer.tables("index"):
                listing.report_unknown(index, known_keys.UV_INDEX)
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
        for index in layer.tables("index"):
            if "exclude-newer" in index:
                url = self._options(index, listing).index_url or _url_of(index)
                cutoffs.by_index[url] = _cutoff(index, "exclude-newer", listing)

    def set_indexes(self, listing: Listing) -> None:
        """Set where packages come from. If uv has no default index, pip's is used."""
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
            if not index.flag("default") and not index.flag("explicit"):
                ordered.append(self._options(index, listing))
        defaults = [index for index in self._indexes if index.flag("default")]
        last = listing.options
        if defaults:
            last = self._options(defaults[0], listing)
            last = replace(last, find_links=(*last.find_links, *links))
        elif self._proxy_for("pypi"):
            last = replace(last, index_url=self._proxy_for("pypi"))
        listing.indexes = (*ordered, last)
        if self.text("index-strategy") == "unsafe-best-match":
            listing.indexes = (merged(listing.indexes),)

    def named_index(self, name: str, listing: Listing) -> IndexOptions | None:
        for index in self._indexes:
            if index.text("name") == name:
                return self._options(index, listing)
        return None

    def apply_to_requirements(self, listing: Listing) -> None:
        """Apply these settings to a listing of requirements files, as `uv pip install` does."""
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

        listing.entries = [entry for entry in listing.entries if entry.name not in listing.excluded]
        for number, entry in enumerate(listing.entries):
            if isinstance(entry.what, Wanted):
                wanted = replace(entry.what, indexes=listing.indexes)
                listing.entries[number] = replace(entry, what=wanted)

    def _options(self, index: Table, listing: Listing) -> IndexOptions:
        url = self._proxy_for(index.text("name")) or _with_credentials(index)
        if index.text("format") == "flat":
            return listing.options.for_links(url)
        return listing.options.for_index(url)

    def _proxy_for(self, name: str) -> str:
        for layer in self._layers:
            for proxy in layer.tables("proxy-index"):
                if name and proxy.text("proxy-for") == name:
                    return proxy.text("url")
        return ""


def _cutoff(table: Table, key: str, listing: Listing) -> datetime | None:
    try:
        return parse_cutoff(table.values[key])
    except ValueError:
        listing.pass_over(table.origin(key))
        return None


def _read_source_builds(layer: Table, listing: Listing) -> None:
    """Read `no-binary`, which is a switch, except in `[pip]` where it lists packages."""
    names = layer.texts("no-binary-package")
    if isinstance(layer.values.get("no-binary"), list):
        names += layer.texts("no-binary")
    elif layer.flag("no-binary"):
        names.append(":all:")
    listing.from_source.update(map(normalize, names))


def _indexes_in(layer: Table) -> Iterator[Table]:
    """Yield a layer's indexes. The older, pip-style settings become `[[index]]` tables."""
    yield from layer.tables("index")
    for url in layer.texts("extra-index-url"):
        yield layer.nested("extra-index-url", {"url": url})
    if layer.text("index-url"):
        yield layer.nested("index-url", {"url": layer.text("index-url"), "default": True})


def _url_of(index: Table) -> str:
    return beside(index.path, index.text("url"))


def _with_credentials(index: Table) -> str:
    name, url = index.text("name"), _url_of(index)
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
    user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
    if not name or not (user or password) or "@" in url:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def index_table(word: str, is_default: bool) -> dict[str, object]:
    """Turn an option's or a variable's `URL` or `NAME=URL` into the table of a `uv.toml`."""
    match = _NAMED_INDEX.fullmatch(word)
    assert match
    return {**match.groupdict(""), "default": is_default}


def _variables() -> Table:
    """Return uv's environment variables in the shape of a `uv.toml`."""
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


def _files(folder: str, options: Table) -> list[Table]:
    """Return the project's, the user's and the system's settings."""
    chosen = options.text("config-file") or os.environ.get("UV_CONFIG_FILE")
    if chosen:
        return [read_toml(chosen)]
    if options.flag("no-config") or os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return []

    # uv follows XDG on macOS too, so platformdirs would give the wrong folder.
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    if os.name == "nt":
        user = os.environ.get("APPDATA", user)
        system = [os.environ.get("PROGRAMDATA", r"C:\ProgramData")]
    files = _nearest_settings(folder)
    for parents in ([user], system):
        for parent in parents:
            path = os.path.join(parent, "uv", "uv.toml")
            if os.path.isfile(path):
                files.append(read_toml(path))
                break
    return files


def _nearest_settings(folder: str) -> list[Table]:
    """Find the nearest settings at or above a folder. `uv.toml` hides `[tool.uv]` beside it."""
    start = Path(os.path.abspath(folder))
    for parent in (start, *start.parents):
        if os.path.isfile(parent / "uv.toml"):
            return [read_toml(str(parent / "uv.toml"))]
        if os.path.isfile(parent / "pyproject.toml"):
            tools = read_toml(str(parent / "pyproject.toml")).table("tool")
            if "uv" in tools:
                return [tools.table("uv")]
    return []


def read_rules(settings: Table, listing: Listing) -> None:
    """Read constraints, overrides and exclusions. The last two can be scoped to a package."""
    for text in settings.texts("constraint-dependencies"):
        origin = settings.origin("constraint-dependencies")
        listing.add_constraint(origin, text, listing.constraints)

    origin = settings.origin("override-dependencies")
    for item in settings.items("override-dependencies"):
        if isinstance(item, str):
            listing.add_constraint(origin, item, listing.overrides)
            continue
        scoped = settings.nested("override-dependencies", item)
        overrides: list[Requirement] = []
        for text in scoped.texts("dependencies"):
            listing.add_constraint(origin, text, overrides)
        listing.scoped_rules.append(ScopedRule(*_package_of(scoped), overrides=tuple(overrides)))

    for item in settings.items("exclude-dependencies"):
        if isinstance(item, str):
            listing.excluded.add(normalize(item))
            continue
        scoped = settings.nested("exclude-dependencies", item)
        names = frozenset(map(normalize, scoped.texts("dependencies")))
        listing.scoped_rules.append(ScopedRule(*_package_of(scoped), excluded=names))


def _package_of(rule: Table) -> tuple[str, str]:
    package = rule.table("package")
    return normalize(package.text("name")), package.text("version")


def read_conflicts(settings: Table, listing: Listing) -> None:
    """Read the extras and groups that exclude each other, from `[tool.uv]` or `uv.lock`."""
    for members in settings.items("conflicts"):
        names = set()
        for member in Table({"conflicts": members}, settings.path).tables("conflicts"):
            names.add(normalize(member.text("extra") or member.text("group")))
        listing.conflicts.append(frozenset(names - {""}))


def parse_cutoff(value: object) -> datetime | None:
    """Parse `exclude-newer`: a time, a local date, a duration, or `false`. Raises ValueError."""
    text = str(value).strip().lower()
    if text == "false":
        return None
    try:
        if _DATE.fullmatch(text):
            return (datetime.fromisoformat(text) + timedelta(days=1)).astimezone()
        if _DATE.match(text):
            return parse_time(text)
        return datetime.now(timezone.utc) - _duration(text)
    except (OverflowError, OSError):
        raise ValueError("it is out of range") from None


def _duration(text: str) -> timedelta:
    text = text.removesuffix(" ago")
    iso = _ISO_DURATION.fullmatch(text)
    if iso:
        text = "".join(iso.groups(""))
    amounts = _AMOUNT.findall(text)
    has_odd_unit = any(unit not in _SECONDS_IN_UNIT for _, unit in amounts)
    if not amounts or has_odd_unit or _AMOUNT.sub("", text):
        raise ValueError("it is not a duration")
    return timedelta(seconds=sum(int(count) * _SECONDS_IN_UNIT[unit] for count, unit in amounts))
