"""Reads pip's requirements files, and Replicate's `cog.yaml`, which wraps them."""

from __future__ import annotations

import optparse
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple, NoReturn

from gpu_arch.base.files import read_text
from gpu_arch.base.locations import is_url, local_path, redact
from gpu_arch.base.names import normalize
from gpu_arch.errors import InputError
from gpu_arch.projects.manifests.listing import (
    FROM_SOURCE,
    UNREADABLE,
    UNREADABLE_MARKER,
    Listing,
    Unjudged,
    Wanted,
    located,
)
from gpu_arch.projects.manifests.secrets import expand_variables
from gpu_arch.projects.manifests.values import Table

_MAX_DEPTH = 20
_ALL = ":all:"
_NONE = ":none:"
_BY_NAME = re.compile(r"[\w.-]+\s*(\[[^]]*\])?\s*(?:[@;(<>=!~]|$)")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tar.bz2", ".tgz")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_ODD_SPACE = re.compile(r"[^\S ]")
_NOT_AN_OPTION = Unjudged(
    "it is not an option of a requirements file, or it lacks its value", is_mistake=True
)
#: Only older releases of pip have the last two.
_WITH_VALUE = (
    "-r/--requirement -c/--constraint -e/--editable -i/--index-url/--pypi-url -f/--find-links "
    "--extra-index-url --trusted-host --no-binary --only-binary --all-releases --only-final "
    "--use-feature --hash -C/--config-settings --global-option --install-option"
).split()
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")
#: shlex would eat the backslashes of a Windows path, and fail on a quote in a password.
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_QUOTED = re.compile(r"""(--[\w-]+=|-\w|)(["'])(.*)\2""")


class LogicalLine(NamedTuple):
    """A line with its continuations joined and its comment removed. Lines count from 1."""

    number: int
    text: str
    last_number: int


def logical_lines(text: str) -> Iterator[LogicalLine]:
    parts: list[str] = []
    # The empty line at the end closes a continuation that has nothing to continue on.
    for number, raw in enumerate([*text.translate(_INVISIBLE).split("\n"), ""], 1):
        line = _ODD_SPACE.sub(" ", raw).rstrip()
        is_comment = line.lstrip().startswith("#")
        parts.append("" if is_comment else line.removesuffix("\\"))
        if line.endswith("\\") and not is_comment:
            continue
        joined = "".join(parts).partition(" #")[0].strip()
        if joined:
            yield LogicalLine(number - len(parts) + 1, joined, number)
        parts = []


class PipReader:
    """A reader of files and single lines into one listing, as for one `pip install`."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._open: list[str] = []
        self._done: set[tuple[str, bool]] = set()
        #: What `--all-releases` and `--only-final` say, by package.
        self._takes_prereleases: dict[str, bool] = {}
        #: The text of each file that was read, for `fix` to edit.
        self.texts: dict[str, str] = {}

    def read(self, path: str, text: str, constraining: bool = False) -> None:
        real_path = os.path.realpath(path)
        if (real_path, constraining) in self._done:
            return
        if (real_path, not constraining) not in self._done:
            self.texts[path] = text
        self._open.append(real_path)
        shown_path = redact(path)
        for line in logical_lines(text):
            origin = f"{shown_path}, line {line.number}"
            self.line(origin, line.text, os.path.dirname(path), constraining)
        self._open.pop()
        self._done.add((real_path, constraining))

    def read_items(self, origin: str, items: list[str], folder: str) -> None:
        """Read the items of a YAML list as lines, each once: aliases can repeat an item."""
        for line in logical_lines("\n".join(dict.fromkeys(items))):
            self.line(origin, line.text, folder)

    def include(self, origin: str, target: str, folder: str, constraining: bool) -> None:
        """Read the file that `-r` or `-c` names."""
        if is_url(target):
            reason = "a file named by URL is not fetched; download it, and check that"
            self._listing.add(origin, redact(target), "", Unjudged(reason))
            return
        try:
            path = os.path.join(folder, local_path(target))
        except (ValueError, OSError):
            path = target
        # A pipe or a device would never end.
        if not os.path.isfile(path):
            raise InputError(f"{origin}: {redact(path)} is not a file; correct the path")
        if os.path.realpath(path) in self._open:
            raise InputError(f"{origin}: {redact(path)} includes itself; remove that line")
        if len(self._open) >= _MAX_DEPTH:
            raise InputError(f"{origin}: files are nested over {_MAX_DEPTH} deep; flatten them")
        self.read(path, read_text(path, redact(path)), constraining)

    def line(self, origin: str, written: str, folder: str, constraining: bool = False) -> None:
        """Read one line. It is shown only as written, since its variables may hold secrets."""
        line = expand_variables(written)
        if line.startswith("-"):
            self._read_options(origin, written, line, folder)
            return

        listing = self._listing
        count_before = len(listing.entries)
        text, _, options = line.partition(" -")
        text = text.strip()
        if constraining:
            listing.add_constraint(origin, text, listing.constraints)
        elif _is_location(text):
            self._read_location(origin, text, folder)
        else:
            hashes = frozenset(re.findall(r"sha256:([0-9a-f]{64})", options.lower()))
            listing.add_requirement(origin, text, hashes=hashes)

        if line != written and len(listing.entries) > count_before:
            entry = listing.entries.pop()
            listing.add(origin, written.partition(" -")[0], entry.name, entry.what)

    def finish(self) -> None:
        """Apply the options that hold for a package wherever it is listed."""
        for entry in self._listing.entries:
            if isinstance(entry.what, Wanted) and entry.name in self._takes_prereleases:
                entry.what.requirement.specifier.prereleases = self._takes_prereleases[entry.name]

    def _read_location(self, origin: str, text: str, folder: str) -> None:
        # A URL may hold a semicolon, so there pip wants a space after the one before a marker.
        location, _, marker = text.partition("; " if "://" in text else ";")
        try:
            if not self._listing.holds(marker.strip()):
                return
        except UNREADABLE:
            self._listing.add(origin, text, "", UNREADABLE_MARKER)
            return
        location = re.sub(r"\[[\w, .-]*\]$", "", location.strip())
        if "://" not in location and not os.path.exists(location):
            location = os.path.join(folder, location)
        self._listing.add(origin, text, "", located(location))

    def _read_options(self, origin: str, written: str, line: str, folder: str) -> None:
        try:
            options = _parse_options(line)
        except ValueError:
            # The value of an unknown option is not shown: it may be a password.
            first_option = re.split("[ =]", written, maxsplit=1)[0]
            self._listing.add(origin, first_option, "", _NOT_AN_OPTION)
            return
        if options.editable:
            self._listing.add(origin, written, "", Unjudged(FROM_SOURCE))
            return
        texts_before = dict(self.texts)
        for target in options.requirement:
            self.include(origin, target, folder, constraining=False)
        for target in options.constraint:
            self.include(origin, target, folder, constraining=True)
        if line != written:
            self.texts = texts_before  # a diff of such a file would show a variable's value
        self._set_indexes(options, folder)
        self._set_formats(options)
        self._set_prereleases(options)

    def _set_indexes(self, options: optparse.Values, folder: str) -> None:
        current = self._listing.options
        if options.index_url:
            # For pip too, this drops the extra indexes that were named before.
            current = replace(current, index_url=options.index_url[-1], extra_index_urls=())

        links = []
        for link in options.find_links:
            beside_file = os.path.join(folder, link)
            links.append(beside_file if os.path.exists(beside_file) else link)
        self._listing.options = replace(
            current,
            extra_index_urls=_joined(current.extra_index_urls, options.extra_index_url),
            find_links=_joined(current.find_links, links),
            trusted_hosts=_joined(current.trusted_hosts, options.trusted_host),
            no_index=current.no_index or bool(options.no_index),
        )

    def _set_formats(self, options: optparse.Values) -> None:
        from_source = self._listing.from_source
        for name in _packages(options.no_binary):
            if name == _NONE:
                from_source.clear()
            else:
                from_source.add(name)
        for name in _packages(options.only_binary):
            if name == _ALL:
                from_source.clear()
            else:
                from_source.discard(name)

    def _set_prereleases(self, options: optparse.Values) -> None:
        pre = self._listing.options.pre or bool(options.pre)
        for values, is_taken in ((options.all_releases, True), (options.only_final, False)):
            for name in _packages(values):
                if name == _ALL:
                    pre = is_taken
                else:
                    self._takes_prereleases[name] = is_taken
        self._listing.options = replace(self._listing.options, pre=pre)


def _is_location(text: str) -> bool:
    """Tell whether a line is a path or URL, and not a requirement that starts with a name."""
    start = text.partition(";")[0].strip()
    if "@" not in start and start.lower().endswith(_ARCHIVES):
        return True
    if start.startswith("."):
        return True
    return not _BY_NAME.match(text) and bool(re.search(r"[/\\]", start))


def _joined(known: tuple[str, ...], more: list[str]) -> tuple[str, ...]:
    """Append values without duplicates: generated files repeat an option for every package."""
    if not more:
        return known
    return tuple(dict.fromkeys([*known, *more]))


def _packages(values: list[str]) -> list[str]:
    return [normalize(name) for value in values for name in value.split(",")]


class _RequirementsOptionParser(optparse.OptionParser):
    """A copy of pip's private parser. optparse allows abbreviations such as `--extra-index`."""

    def error(self, msg: str) -> NoReturn:
        raise ValueError(msg)


def _parse_options(line: str) -> optparse.Values:
    """Parse the options in a line, each into a list of values. Raises ValueError."""
    words = []
    for word in _WORD.findall(line):
        quoted = _QUOTED.fullmatch(word)
        words.append(quoted[1] + quoted[3] if quoted else word)

    # The parser appends to its default lists, so each line needs lists of its own.
    parser = _parser()
    empty = optparse.Values({name: [] for name in parser.defaults})
    options, others = parser.parse_args(words, empty)
    if others and not options.editable:
        raise ValueError("a word is neither an option nor a value")
    if any("" in values for values in vars(options).values()):
        raise ValueError("a value is empty")
    return options


@cache
def _parser() -> _RequirementsOptionParser:
    parser = _RequirementsOptionParser(add_help_option=False)
    for spellings in _WITH_VALUE:
        parser.add_option(*spellings.split("/"), action="append")
    for switch in _SWITCHES:
        parser.add_option(switch, action="append_const", const=True)
    return parser


def read_cog(document: Table, listing: Listing) -> None:
    build = document.table("build")
    folder = os.path.dirname(document.path)
    if "python_version" in build:
        listing.require_python(f"=={build.text('python_version')}")

    reader = PipReader(listing)
    reader.read_items(build.origin("python_packages"), build.texts("python_packages"), folder)
    if "python_requirements" in build:
        origin = build.origin("python_requirements")
        reader.include(origin, build.text("python_requirements"), folder, constraining=False)
    reader.finish()

    listing.notes.append(
        "These are the builds that pip takes. Cog may take another CUDA build of the same release."
    )
    if "run" in build:
        listing.notes.append("What the commands in build.run install is not judged.")
