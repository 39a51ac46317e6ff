"""Which tables of a pixi manifest hold for a platform, and which of them are solved together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize
from gpu_arch.packages.platforms import platform_of, subdir_of


class PixiPlatform(NamedTuple):
    """Since pixi 0.71 a platform can have a name of its own, and state its CUDA and glibc."""

    name: str
    subdir: str
    cuda: str = ""
    glibc: str = ""

    @classmethod
    def bare(cls, platform: str) -> PixiPlatform:
        subdir = "osx-arm64" if platform == "macos" else subdir_of(platform)
        return cls(subdir, subdir)

    @property
    def families(self) -> list[str]:
        system = self.subdir.partition("-")[0]
        return [system] if system == "win" else ["unix", system]

    def is_selected_by(self, selector: str) -> bool:
        return selector in (*self.families, self.subdir) or fnmatchcase(self.name, selector)


class Feature(NamedTuple):
    """`sections` are the feature's own table and its targets for `platform`, the weakest first."""

    name: str
    sections: list[Table]
    platform: PixiPlatform


def workspace_of(manifest: Table) -> Table:
    """`[workspace]` used to be called `[project]`."""
    return manifest.table("workspace" if "workspace" in manifest else "project")


def platforms_of(manifest: Table) -> list[PixiPlatform]:
    workspace = workspace_of(manifest)
    platforms = []
    for item in workspace.items("platforms"):
        if isinstance(item, str):
            platforms.append(PixiPlatform(item, item))
            continue
        fields = workspace.nested("platforms", item)
        subdir = fields.text("platform") or fields.text("name")
        cuda = version_in(fields, "cuda", "driver")
        name = fields.text("name") or subdir
        platforms.append(PixiPlatform(name, subdir, cuda, version_in(fields, "glibc")))
    return platforms


def version_in(table: Table, key: str, field: str = "version") -> str:
    """It may be text, a number, or one field of a table."""
    value = table.values.get(key, "")
    if isinstance(value, dict):
        return version_in(table.table(key), field)
    return str(value) if isinstance(value, int | float) else table.text(key)


def features_of(manifest: Table, platform: str) -> Iterator[Feature]:
    """The default feature, whose name is empty, and the others that serve a platform.

    What an environment lists in its own table is a feature of that environment's name.
    """
    declared = platforms_of(manifest)
    everywhere = platform_among(declared, platform) or PixiPlatform.bare(platform)
    yield _feature("", manifest, everywhere)

    tables = []
    for key in ("feature", "environments"):
        parent = manifest.table(key)
        for name in parent:
            if key == "feature" or isinstance(parent.values[name], dict):
                tables.append((normalize(name), parent.table(name)))
    for name, table in tables:
        names = [item for item in table.items("platforms") if isinstance(item, str)]
        here = platform_among(platforms_served(names, declared), platform) if names else everywhere
        if here:
            yield _feature(name, table, here)


def environments_of(manifest: Table) -> dict[str, list[str]]:
    """The features of each environment. The default feature, if it has that, comes first."""
    environments = {"default": [""]}
    table = manifest.table("environments")
    for name in table:
        if isinstance(table.values[name], list):
            features = ["", *map(normalize, table.texts(name))]
        else:
            fields = table.table(name)
            features = [] if fields.flag("no-default-feature") else [""]
            features += map(normalize, fields.texts("features"))
            if set(fields) - {"features", "solve-group", "no-default-feature"}:
                features.append(normalize(name))
        environments[normalize(name)] = list(dict.fromkeys(features))
    return environments


def platforms_served(names: Sequence[str], declared: Sequence[PixiPlatform]) -> list[PixiPlatform]:
    """Those that a feature names. It may name one that the workspace does not."""
    served = []
    for name in names:
        meant = [known for known in declared if name in (known.name, known.subdir)]
        served += meant or [PixiPlatform(name, name)]
    return served


def platform_among(platforms: Sequence[PixiPlatform], platform: str) -> PixiPlatform | None:
    """Of two for the same system, a machine with a GPU is meant to take the one with CUDA."""
    matching = [known for known in platforms if platform_of(known.subdir) == platform]
    return min(matching, key=lambda known: not known.cuda, default=None)


def _feature(name: str, table: Table, platform: PixiPlatform) -> Feature:
    """Of two targets that hold, the later in the file wins."""
    targets = table.table("target")
    selected = [targets.table(key) for key in targets if platform.is_selected_by(key)]
    return Feature(name, [table, *selected], platform)
