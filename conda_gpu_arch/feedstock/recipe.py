"""Finds the list of architectures that a recipe compiles with, for each CUDA and platform."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

from conda_gpu_arch.feedstock.scripts import UNRESOLVED, ScriptReader, Value
from gpu_arch.base.files import read_text
from gpu_arch.errors import InputError
from gpu_arch.model.archlist import ArchList, parse_archlist

_RECIPES = ("recipe.yaml", "meta.yaml")
_VARIANT_FILES = ("conda_build_config.yaml", "variants.yaml")
_CUDA, _PLATFORM, _ARM = "cuda_compiler_version", "target_platform", "arm_variant_type"
_SUBDIRS = ("linux-64", "linux-aarch64", "win-64")
_MAX_VARIANTS = 1000
#: Scripts that a package installs or is tested with.
_NOT_FOR_THE_BUILD = re.compile(r"test|activate|(pre|post)-(un)?link")

Variant = dict[str, str]


class Build(NamedTuple):
    """The variants that one line of a recipe is for."""

    subdir: str
    cuda: str
    #: `tegra` or `sbsa`, where the feedstock builds them apart.
    arm_variant: str

    def __str__(self) -> str:
        return " ".join(filter(None, [self.subdir, self.arm_variant])) + f", CUDA {self.cuda}"

    @property
    def condition(self) -> str:
        """Return the expression that selects it, in either kind of recipe."""
        values = zip((_PLATFORM, _CUDA, _ARM), self, strict=True)
        return " and ".join(f'{key} == "{value}"' for key, value in values if value)


class FoundList(NamedTuple):
    listed: ArchList
    place: str


def find_recipe(path: str) -> Path | None:
    """Return the recipe that a path names: as a file, by its folder, or by its feedstock's."""
    if os.path.basename(path) in _RECIPES:
        return Path(path)
    for folder, name in product(("", "recipe"), _RECIPES):
        if os.path.isfile(os.path.join(path, folder, name)):
            return Path(path, folder, name)
    return None


def builds_of(recipe: Path, subdir: str | None) -> dict[Build, list[Variant]]:
    """Return a recipe's CUDA variants: those that conda-smithy has rendered, or else its own."""
    variants = []
    for path in sorted(recipe.resolve().parent.parent.glob(".ci_support/*.yaml")):
        variants += _variants_in(path, "")
    if not variants:
        files = filter(Path.is_file, map(recipe.with_name, _VARIANT_FILES))
        for path, platform in product(files, [subdir] if subdir else _SUBDIRS):
            variants += _variants_in(path, platform)

    # A key that only other variants have is empty, and not unknown.
    empty = dict.fromkeys(set().union(*variants), "")
    builds: dict[Build, list[Variant]] = {}
    for variant in variants:
        build = Build(variant.get(_PLATFORM, ""), variant.get(_CUDA, ""), variant.get(_ARM, ""))
        is_wanted = build.cuda[:1].isdigit() and subdir in (None, build.subdir)
        if is_wanted and not _read_recipe(recipe, empty | variant).is_skipped:
            builds.setdefault(build, []).append(empty | variant)
    if not builds:
        raise InputError(
            f"{recipe} has no variant with a {_CUDA} for {subdir or 'any platform'}; "
            "run `conda smithy rerender`, or name the versions in conda_build_config.yaml"
        )
    return dict(sorted(builds.items()))


def _variants_in(path: Path, subdir: str) -> list[Variant]:
    """Return each combination of a file's values. `subdir` decides its selectors."""
    import yaml

    from gpu_arch.projects.manifests.values import yaml_loader

    reader = ScriptReader({_PLATFORM: Value(subdir)}, _selectors_of(subdir))
    lines = []
    for line in read_text(str(path)).splitlines():
        selector = re.search(r"#\s*\[(.*)\]\s*$", line)
        if not selector or reader.holds(selector[1]) is not False:
            lines.append(line)
    try:
        values = dict(yaml.load("\n".join(lines), yaml_loader()) or {})
        zipped = list(values.pop("zip_keys", None) or ())
        if zipped and isinstance(zipped[0], str):
            zipped = [zipped]
        columns = {_PLATFORM: [subdir]}
        for key, items in values.items():
            column = [items] if isinstance(items, str) else items
            chosen = list(_chosen(column, reader)) if isinstance(column, list) else []
            if any(chosen):
                columns[key] = chosen

        axes = []
        for keys in [*zipped, *([key] for key in columns)]:
            group = {key: columns.pop(key) for key in keys if key in columns}
            if group:
                rows = zip(*group.values(), strict=True)
                axes.append([dict(zip(group, row, strict=True)) for row in rows])
    except (yaml.YAMLError, ValueError, TypeError, LookupError, RecursionError):
        raise InputError(f"cannot read the variants in {path}; correct it") from None
    if prod(map(len, axes)) > _MAX_VARIANTS:
        raise InputError(f"{path} has over {_MAX_VARIANTS} variants; run `conda smithy rerender`")

    variants = []
    for parts in product(*axes):
        variants.append({key: value for part in parts for key, value in part.items()})
    return variants


def _chosen(items: Sequence[object], reader: ScriptReader) -> Iterator[str]:
    """Yield the texts in a list, and in the branches of rattler-build's `if` that are taken."""
    for item in items:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict) and "if" in item:
            branch = item.get("else" if reader.holds(item["if"]) is False else "then", [])
            yield from _chosen(branch if isinstance(branch, list) else [branch], reader)


def _selectors_of(subdir: str) -> dict[str, bool]:
    system, _, machine = subdir.partition("-")
    selectors = {"true": True, "false": False, "unix": system != "win"}
    selectors["x86_64"] = selectors["x86"] = machine == "64"
    for name in ("linux", "osx", "win", "aarch64", "arm64", "ppc64le"):
        selectors[name] = name in (system, machine)
    for name in ("linux64", "win64"):
        selectors[name] = name == system + machine
    return selectors


def _read_recipe(recipe: Path, variant: Variant) -> ScriptReader:
    variables = {"OSTYPE": Value("linux-gnu")}
    for key, text in variant.items():
        variables[key] = Value(text, "its variants")
    reader = ScriptReader(variables, _selectors_of(variant[_PLATFORM]))
    reader.read(recipe.name, read_text(str(recipe)))
    return reader


def list_of(recipe: Path, build: Build, variants: Sequence[Variant]) -> FoundList:
    """Return the one list that a build's variants compile with. InputError says why not."""
    found = {}
    for variant in variants:
        values = _lists_for(recipe, variant)
        if not values:
            system = "Windows" if build.subdir.startswith("win") else "Linux"
            raise InputError(
                f"its files for {system} name no list, so the project's or the compiler's is used"
            )
        for value in values:
            listed = _parse(value)
            found[listed.targets] = FoundList(listed, value.place)
    if len(found) > 1:
        places = "; ".join(dict.fromkeys(one.place for one in found.values()))
        raise InputError(f"its outputs or its other variants have different lists ({places})")
    return found.popitem()[1]


def _lists_for(recipe: Path, variant: Variant) -> list[Value]:
    """Return the lists of a recipe's scripts, which start from the recipe's own variables."""
    subdir = variant[_PLATFORM]
    in_recipe = _read_recipe(recipe, variant)
    folders = [recipe.parent]
    source = in_recipe.variables.get("path")  # of a local source, which may hold the script
    if source and source.is_certain:
        folders.append(recipe.parent / source.text)

    lists = in_recipe.lists()
    pattern = "*.bat" if subdir.startswith("win") else "*.sh"
    for folder in folders:
        for script in sorted(folder.glob(pattern)):
            if not _NOT_FOR_THE_BUILD.search(script.name):
                reader = ScriptReader(in_recipe.variables, _selectors_of(subdir))
                reader.read(script.name, read_text(str(script)))
                lists += reader.lists()
    return lists


def _parse(value: Value) -> ArchList:
    if not value.is_certain:
        raise InputError(f"{value.place} depends on a loop, or on a condition that is not known")
    reference = UNRESOLVED.search(value.text)
    if reference:
        raise InputError(f"{value.place} takes the list from {reference[0]}, which is not known")
    try:
        return parse_archlist(value.text)
    except InputError as error:
        raise InputError(f"{value.place}: {str(error).partition('; ')[0]}") from None
