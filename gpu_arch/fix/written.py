"""A file's requirements with their markers, for every platform. A listing has only this one's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.fix import environment, pixi_tables, poetry, pyproject, tables
from gpu_arch.fix.conditions import ALWAYS, Condition
from gpu_arch.fix.reach import Written
from gpu_arch.manifests.dynamic import dynamic_files
from gpu_arch.manifests.formats import Format, Manifest
from gpu_arch.manifests.listing import UNREADABLE, Listing
from gpu_arch.manifests.pip_file import logical_lines
from gpu_arch.manifests.pixi import PYPI_TABLE
from gpu_arch.manifests.poetry_ranges import ranges_of


class _Line(NamedTuple):
    text: str
    group: str = ""
    #: What the table around it adds to its marker.
    condition: Condition = ALWAYS


def written_in(manifest: Manifest, texts: Mapping[str, str], listing: Listing) -> list[Written]:
    if manifest.format is Format.CONDA_SPECS:
        return []
    if manifest.format in (Format.REQUIREMENTS, Format.ENVIRONMENT):
        lines = list(_pip_lines(manifest, texts))
    else:
        lines = list(_toml_lines(tables.parse(manifest.text), listing))
        for group, paths in dynamic_files(manifest.document).items():
            for path in paths:
                lines += [_Line(line.text, group) for line in logical_lines(texts[path])]

    written = []
    for line in lines:
        try:
            requirement = Requirement(line.text)
            condition = line.condition & Condition.of(requirement.marker)
        except UNREADABLE:
            continue
        requirement.marker = None
        written.append(Written(line.group, requirement, condition))
    return written


def _pip_lines(manifest: Manifest, texts: Mapping[str, str]) -> Iterator[_Line]:
    for path, text in texts.items():
        if manifest.format is Format.ENVIRONMENT and path == manifest.path:
            text = environment.pip_text(text)
        for line in logical_lines(text):
            yield _Line(line.text.partition(" -")[0])


def _toml_lines(document: Any, listing: Listing) -> Iterator[_Line]:
    for group, array in pyproject.arrays_in(document):
        yield from (_Line(str(item), group) for item in array if isinstance(item, str))
    for item in tables.find(document, "tool", "uv").get("constraint-dependencies", ()):
        yield _Line(str(item))

    if listing.installer == "poetry":
        own = tables.find(document, "tool", "poetry")
        for group, table in poetry.poetry_tables(own):
            for name in table if group or not poetry.has_standard(document) else ():
                for variant in poetry.variants_of(table[name]):
                    text = _as_text(name, variant, ranges_of(variant.get("version", "*"))[0])
                    extras = poetry.extras_with(own, name) if variant.get("optional") else []
                    for in_group in extras or [group]:
                        yield _Line(text, in_group, poetry.condition_of(variant))
    elif listing.installer == "pixi":
        for group, feature in pixi_tables.features_in(document):
            for selector, section in pixi_tables.sections_in(feature).items():
                for name, entry in tables.find(section, PYPI_TABLE).items():
                    [fields] = poetry.variants_of(entry)
                    text = _as_text(name, fields, fields.get("version", "*"))
                    if "env-markers" in fields:
                        text += f" ; {fields['env-markers']}"
                    yield _Line(text, group, pixi_tables.condition_of(selector, document))


def _as_text(name: str, fields: Mapping[str, Any], versions: str) -> str:
    try:
        specifier = SpecifierSet(versions)
    except UNREADABLE:
        specifier = SpecifierSet()
    return f"{name}[{','.join(fields.get('extras', ()))}]{specifier}"
