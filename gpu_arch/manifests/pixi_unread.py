"""What a pixi workspace says that its solve here does not go by."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpu_arch.manifests import known_keys
from gpu_arch.manifests.known_keys import name_others
from gpu_arch.manifests.listing import Listing, beside
from gpu_arch.manifests.pixi_features import Feature, workspace_of
from gpu_arch.manifests.values import Table, read_toml


def name_unread(manifest: Table, features: Sequence[Feature], listing: Listing) -> None:
    workspace = workspace_of(manifest)
    name_others(workspace, known_keys.PIXI_WORKSPACE, listing)
    _in_sources(workspace, listing)
    for feature in features:
        own, *targets = feature.sections
        name_others(own, known_keys.PIXI_FEATURE if feature.name else known_keys.PIXI, listing)
        _in_sources(own, listing)
        for target in targets:
            name_others(target, known_keys.PIXI_TARGET, listing)
    _shared_solves(manifest.table("environments"), listing)

    for path in filter(os.path.isfile, _configuration_files(manifest.path)):
        configuration = read_toml(path)
        if configuration.values.get("mirrors"):
            listing.pass_over(configuration.origin("mirrors"))


def _in_sources(table: Table, listing: Listing) -> None:
    name_others(table.table("pypi-options"), known_keys.PIXI_PYPI_OPTIONS, listing)
    for channel in table.items("channels"):
        if isinstance(channel, dict):
            name_others(table.nested("channels", channel), known_keys.PIXI_CHANNEL, listing)


def _shared_solves(environments: Table, listing: Listing) -> None:
    """An environment that is alone in its group is solved as if it had none."""
    groups = set()
    for name, fields in environments.values.items():
        group = environments.table(name).text("solve-group") if isinstance(fields, dict) else ""
        if group and group in groups:
            listing.pass_over(environments.table(name).origin("solve-group"))
        groups.add(group)


def _configuration_files(manifest_path: str) -> list[str]:
    folders = [
        beside(manifest_path, ".pixi"),
        os.environ.get("PIXI_HOME") or os.path.expanduser("~/.pixi"),
        os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "pixi"),
        "/etc/pixi",
    ]
    return [os.path.join(folder, "config.toml") for folder in folders]
