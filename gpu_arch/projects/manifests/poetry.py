"""Reads Poetry's tables in `pyproject.toml`, and `poetry.lock`.

A dependency can have several variants, each for some platforms or Python versions. Version
constraints such as `^2.4` and `~1.2 || >=2 <3` are translated to PEP 440.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_arch.base.names import normalize, required_name
from gpu_arch.errors import InputError
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.interpreter import version_of
from gpu_arch.projects.manifests import known_keys
from gpu_arch.projects.manifests.declared import standard_requirements
from gpu_arch.projects.manifests.listing import (
    UNREADABLE,
    UNREADABLE_MARKER,
    Listing,
    Wanted,
    add_hashed_release,
    beside,
    direct_source,
    located,
    merged,
)
from gpu_arch.projects.manifests.values import Table, read_toml

_MAIN = "main"
_NAMED_EXTRA = re.compile(r"""extra *== *["']([^"']*)""")
_SPACE_AFTER_SIGN = re.compile(r"(?<=[<>=~^]) +")
_COMPARISON = re.compile(
    r"(?P<sign>[<>=!~^]*)v?(?P<release>\d{1,9}(?:\.\d{1,9})*)(?P<suffix>[^+]*)(?P<local>\+.*)?",
    re.ASCII,
)
_LOWER_BOUND = re.compile(r"(?:>=?|==|~=)([^,*]*[^,.*])")


def read_poetry_project(document: Table, listing: Listing) -> None:
    poetry = document.table("tool").table("poetry")
    main = poetry.table("dependencies")
    if "python" in main:
        listing.require_python(*ranges_of(main.text("python")))
    sources = _PoetrySources(poetry, listing)
    listing.indexes = sources.usual
    _report_ignored(poetry, listing)

    # Beside standard dependencies, Poetry's own table adds their sources, and narrows their ranges.
    keys = {normalize(key): key for key in main}
    dependency_groups = set(map(normalize, document.table("dependency-groups")))
    for origin, group, text in standard_requirements(document, listing):
        requirement = listing.add_requirement(origin, text, group, sources.usual)
        if not requirement:
            continue
        key = keys.get(normalize(requirement.name))
        for variant in variants_of(main, key) if key else ():
            if variant_applies(variant, group, listing):
                if "version" in variant:
                    listing.beyond_add[normalize(requirement.name)] = document.path
                if group not in dependency_groups:
                    requirement = _narrowed(requirement, variant, listing)
                place = direct_source(variant)
                listing.revise_last(place or Wanted(requirement, sources.of(variant)))
                break

    has_standard = "dependencies" in document.table("project")
    chosen_extras = listing.groups_read(poetry.table("extras"))
    for group, table in dependency_tables(poetry):
        if group and (not table.values or not listing.reads_group(group)):
            continue
        if not group and has_standard:
            continue
        for name in table:
            if name == "python":
                continue
            extras = extras_with(poetry, name)
            for variant in variants_of(table, name):
                groups = [group]
                if variant.flag("optional") and extras:
                    groups = [extra for extra in extras if extra in chosen_extras]
                for in_group in groups:
                    if variant_applies(variant, in_group, listing):
                        _add(table.origin(name), name, variant, in_group, sources, listing)


def _narrowed(requirement: Requirement, variant: Table, listing: Listing) -> Requirement:
    """Intersect a requirement with the variant's highest compatible range, or else its lowest."""
    narrowed = Requirement(str(requirement))
    try:
        for text in ranges_of(variant.text("version")):
            narrowed.specifier = requirement.specifier & SpecifierSet(text)
            if not narrowed.specifier.is_unsatisfiable():
                break
    except UNREADABLE:
        listing.pass_over(variant.origin("version"))
        return requirement
    if variant.flag("allow-prereleases"):
        narrowed.specifier.prereleases = True
    return narrowed


def _report_ignored(poetry: Table, listing: Listing) -> None:
    listing.report_unknown(poetry, known_keys.POETRY)
    known_in_group = known_keys.POETRY_GROUP
    if listing.groups is None:
        known_in_group |= {"include-groups"}  # the included groups are read anyway
    for name in poetry.table("group"):
        listing.report_unknown(poetry.table("group").table(name), known_in_group)
    for _, table in dependency_tables(poetry):
        for name in table:
            for variant in variants_of(table, name):
                listing.report_unknown(variant, known_keys.POETRY_DEPENDENCY)

    path = beside(poetry.path, "poetry.toml")
    if os.path.isfile(path):
        configuration = read_toml(path)
        for key, known in known_keys.POETRY_CONFIGURATION.items():
            listing.report_unknown(configuration.table(key), known)


def dependency_tables(poetry: Table) -> Iterator[tuple[str, Table]]:
    """Yield each group's name and dependencies. The main group's name is empty."""
    yield "", poetry.table("dependencies")
    yield "dev", poetry.table("dev-dependencies")
    groups = poetry.table("group")
    for name in groups:
        yield normalize(name), groups.table(name).table("dependencies")


def variants_of(dependencies: Table, name: str) -> list[Table]:
    """Return a dependency's variants, whether it is a constraint, a table or a list of tables."""
    if dependencies.is_text(name):
        return [dependencies.expanded(name, "version")]
    return dependencies.tables(name)


def variant_applies(variant: Table, extra: str, listing: Listing) -> bool:
    """Tell whether a variant is for this machine."""
    if not any(map(listing.interpreter.allows, ranges_of(variant.text("python")))):
        return False
    platform = variant.text("platform")
    if platform and not listing.may_hold(f"sys_platform == {platform!r}"):
        return False
    return listing.may_hold(variant.text("markers"), extra)


def extras_with(poetry: Table, package: str) -> list[str]:
    """Return the extras that list a package."""
    extras = []
    table = poetry.table("extras")
    for extra in table:
        names = [normalize(required_name(text)) for text in table.texts(extra)]
        if normalize(package) in names:
            extras.append(normalize(extra))
    return extras


def _add(
    origin: str, name: str, variant: Table, group: str, sources: _PoetrySources, listing: Listing
) -> None:
    place = direct_source(variant)
    if place:
        listing.add(origin, name, normalize(name), place, group)
        return
    extras = ",".join(variant.texts("extras"))
    head = f"{name}[{extras}]" if extras else name
    highest, *lower = ranges_of(variant.text("version"))
    try:
        lower_ranges = tuple(map(SpecifierSet, lower))
    except UNREADABLE:
        highest, lower_ranges = f" {variant.text('version')}", ()
    requirement = listing.add_requirement(origin, head + highest, group)
    if requirement:
        if variant.flag("allow-prereleases"):
            requirement.specifier.prereleases = True
        listing.revise_last(Wanted(requirement, sources.of(variant), lower_ranges=lower_ranges))


class _PoetrySources:
    """A project's indexes. Poetry searches all primary ones, and then the supplemental ones."""

    def __init__(self, poetry: Table, listing: Listing) -> None:
        self._named = {"pypi": listing.options}
        primary, supplemental = [], []
        for source in poetry.tables("source"):
            index = listing.options
            if "url" in source:
                index = index.for_index(source.text("url"))
            self._named[source.text("name").lower()] = index
            if source.text("priority") in ("supplemental", "secondary") or source.flag("secondary"):
                supplemental.append(index)
            elif source.text("priority") != "explicit":
                primary.append(index)
        # PyPI is off once there is a primary source. It is still asked last, as it was before
        # Poetry 1.5, so that a package which no source has gets a verdict.
        if primary:
            self.usual = (merged(tuple(primary)), *supplemental, listing.options)
        else:
            self.usual = (listing.options, *supplemental)

    def of(self, variant: Table) -> tuple[IndexOptions, ...]:
        name = variant.text("source")
        if not name:
            return self.usual
        if name.lower() not in self._named:
            raise InputError(f"{variant.origin('source')}: {name!r} is not defined; add it")
        return (self._named[name.lower()],)


def read_poetry_lock(document: Table, listing: Listing) -> None:
    """Read a lock. It has hashes but no URLs, so its files are looked up on the index."""
    metadata = document.table("metadata")
    if metadata.text("lock-version").partition(".")[0] not in ("", "1", "2"):
        raise InputError(f"{document.path} is in a newer version of its format; upgrade gpu-arch")
    listing.require_python(*ranges_of(metadata.text("python-versions")))
    extras = listing.groups_read(document.table("extras"))

    packages = document.tables("package")
    if not any("groups" in package for package in packages):
        packages = _without_other_platforms(packages, listing)
    for package in packages:
        name = normalize(package.text("name"))
        try:
            group = _group_in_lock(package, extras, listing)
        except UNREADABLE:
            listing.add(document.path, name, name, UNREADABLE_MARKER)
            continue
        if group is not None:
            # Before version 2 the files of all packages stood at the end.
            files = package.tables("files") or metadata.table("files").tables(package.text("name"))
            _add_locked(package, files, group, listing)


def _group_in_lock(package: Table, extras: set[str], listing: Listing) -> str | None:
    """Return the first group or extra that installs a package here. Raises UNREADABLE."""
    for group in package.texts("groups") or [_MAIN]:
        if group != _MAIN and not listing.reads_group(group):
            continue
        if package.is_text("markers"):
            marker = package.text("markers")
        else:
            marker = package.table("markers").text(group)
        if listing.holds(marker):
            return "" if group == _MAIN else normalize(group)
        for extra in map(normalize, _NAMED_EXTRA.findall(marker)):
            if extra in extras and listing.holds(marker, extra=extra):
                return extra
    return None


def _without_other_platforms(packages: list[Table], listing: Listing) -> list[Table]:
    """Drop the releases that the project uses elsewhere: locks before 2.1 have no markers."""
    counts = Counter(normalize(package.text("name")) for package in packages)
    path = beside(packages[0].path, "pyproject.toml") if packages else ""
    if len(counts) == len(packages) or not os.path.isfile(path):
        return packages
    project = Listing(listing.interpreter, python_is_fixed=True)
    read_poetry_project(read_toml(path), project)
    wanted: dict[str, list[Wanted]] = {}
    for entry in project.entries:
        if counts[entry.name] > 1 and isinstance(entry.what, Wanted):
            wanted.setdefault(entry.name, []).append(entry.what)

    kept = []
    for package in packages:
        requests = wanted.get(normalize(package.text("name")), [])
        if not requests or any(_meets(package, request) for request in requests):
            kept.append(package)
    return kept


def _meets(package: Table, wanted: Wanted) -> bool:
    version = version_of(package.text("version"))
    ranges = (wanted.requirement.specifier, *wanted.lower_ranges)
    if not any(specifier.contains(version, prereleases=True) for specifier in ranges):
        return False
    url = package.table("source").text("url") or None
    return any(url in (index.index_url, *index.extra_index_urls) for index in wanted.indexes)


def _add_locked(package: Table, files: list[Table], group: str, listing: Listing) -> None:
    source = package.table("source")
    name = normalize(package.text("name"))
    asked = f"{name}=={package.text('version')}"
    if source.text("type") in ("url", "file", "git", "directory"):
        what = located(beside(package.path, source.text("url")))
        listing.add(package.path, asked, name, what, group)
    else:
        indexes = (listing.options.for_index(source.text("url")),) if "url" in source else ()
        add_hashed_release(package, files, indexes, group, listing)


def ranges_of(constraint: str) -> list[str]:
    """Translate a constraint into PEP 440 specifiers, from the highest range to the lowest.

    Text that is not understood is left as it is, for the requirement parser to report.
    """
    ranges = []
    for alternative in re.split(r"\|\|?", constraint):
        comparisons = _SPACE_AFTER_SIGN.sub("", alternative).replace(",", " ").split()
        ranges.append(",".join(_standard(text) for text in comparisons if text != "*"))
    return sorted(ranges, key=_lower_bound, reverse=True)


def _standard(comparison: str) -> str:
    match = _COMPARISON.fullmatch(comparison)
    if not match:
        return comparison
    sign = match["sign"]
    public = match["release"] + match["suffix"]
    if sign in ("", "=", "==", "!="):
        return f"{'!=' if sign == '!=' else '=='}{public}{match['local'] or ''}"
    # Poetry takes a local tag after any sign, but PEP 440 has no order for those.
    if sign not in ("^", "~"):
        return f"{sign}{public}"

    parts = [int(part) for part in match["release"].split(".")]
    fixed = parts[:2]
    if sign == "^":
        # A caret fixes everything up to the first part that is not zero.
        zeros = 0
        while zeros < len(parts) - 1 and parts[zeros] == 0:
            zeros += 1
        fixed = parts[: zeros + 1]
    limit = ".".join(map(str, [*fixed[:-1], fixed[-1] + 1]))
    return f">={public},<{limit}"


def _lower_bound(specifier: str) -> Version:
    match = _LOWER_BOUND.search(specifier)
    return version_of(match[1] if match else "0")
