"""Lists a file's requirements for every platform, with markers. A listing has only this one's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.requirements import Requirement

from gpu_arch.fix import environment, pixi, poetry, pyproject
from gpu_arch.fix.conditions import ALWAYS, Condition
from gpu_arch.manifests.declared import dynamic_files
from gpu_arch.manifests.formats import Format, Manifest
from gpu_arch.manifests.listing import UNREADABLE, Listing
from gpu_arch.manifests.pip_file import logical_lines
from gpu_arch.manifests.pixi import feature_tables, platforms_of, pypi_requirements
from gpu_arch.manifests.poetry import dependency_tables, extras_with, ranges_of, variants_of
from gpu_arch.manifests.values import Table


class Written(NamedTuple):
    """A requirement or constraint in a file. Its marker is in `condition`."""

    group: str
    requirement: Requirement
    condition: Condition


def written_in(manifest: Manifest, texts: Mapping[str, str], listing: Listing) -> list[Written]:
    """Return the requirements and constraints on wheels. `texts` has the text of each file."""
    written: list[Written] = []
    if manifest.format in (Format.REQUIREMENTS, Format.ENVIRONMENT):
        for path, text in texts.items():
            if manifest.format is Format.ENVIRONMENT and path == manifest.path:
                text = environment.pip_text(text)
            for line in logical_lines(text):
                written += _parsed(line.text.partition(" -")[0])
        return written

    document = manifest.document
    tools = document.table("tool")
    for group, array in pyproject.arrays_in(document.values):
        for item in array:
            written += _parsed(str(item), group)
    for item in tools.table("uv").items("constraint-dependencies"):
        written += _parsed(item)
    if listing.installer == "poetry":
        written += _in_poetry(tools.table("poetry"), "dependencies" in document.table("project"))
    elif listing.installer == "pixi":
        written += _in_pixi(tools.table("pixi") if "pixi" in tools else document)
    for group, paths in dynamic_files(document).items():
        for path in paths:
            for line in logical_lines(texts[path]):
                written += _parsed(line.text, group)
    return written


def _parsed(text: str, group: str = "", condition: Condition = ALWAYS) -> Iterator[Written]:
    """Yield the requirement in a text, if it is one. `condition` is added to its marker."""
    try:
        requirement = Requirement(text)
        condition &= Condition.of(requirement.marker)
    except UNREADABLE:
        return
    requirement.marker = None
    yield Written(group, requirement, condition)


def _in_poetry(own: Table, has_standard: bool) -> Iterator[Written]:
    for group, table in dependency_tables(own):
        if has_standard and not group:
            continue
        for name in table:
            for variant in variants_of(table, name):
                highest = ranges_of(variant.text("version"))[0]
                text = f"{name}[{','.join(variant.texts('extras'))}]{highest}"
                extras = extras_with(own, name) if variant.flag("optional") else []
                for in_group in extras or [group]:
                    yield from _parsed(text, in_group, poetry.condition_of(variant.values))


def _in_pixi(manifest: Table) -> Iterator[Written]:
    for group, feature in feature_tables(manifest):
        targets = feature.table("target")
        for selector in ("", *targets):
            condition = pixi.condition_of(selector, platforms_of(manifest))
            for text in pypi_requirements(targets.table(selector) if selector else feature):
                yield from _parsed(text, group, condition)
