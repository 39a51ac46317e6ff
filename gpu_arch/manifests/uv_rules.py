"""uv's rules on packages: constraints, overrides, exclusions and conflicts."""

from __future__ import annotations

from dataclasses import replace

from packaging.requirements import Requirement

from gpu_arch.manifests.listing import Listing, ScopedRule
from gpu_arch.manifests.values import Table
from gpu_arch.names import normalize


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
        listing.scoped_rules.append(replace(_scope(scoped), overrides=tuple(overrides)))

    for item in settings.items("exclude-dependencies"):
        if isinstance(item, str):
            listing.excluded.add(normalize(item))
            continue
        scoped = settings.nested("exclude-dependencies", item)
        names = frozenset(map(normalize, scoped.texts("dependencies")))
        listing.scoped_rules.append(replace(_scope(scoped), excluded=names))


def read_conflicts(settings: Table, listing: Listing) -> None:
    """Read the extras and groups that exclude each other, from `[tool.uv]` or `uv.lock`."""
    for members in settings.items("conflicts"):
        names = set()
        for member in Table({"conflicts": members}, settings.path).tables("conflicts"):
            names.add(normalize(member.text("extra") or member.text("group")))
        listing.conflicts.append(frozenset(names - {""}))


def _scope(rule: Table) -> ScopedRule:
    package = rule.table("package")
    return ScopedRule(normalize(package.text("name")), package.text("version"))
