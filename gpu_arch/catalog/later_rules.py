"""Rules from a published catalog, which a later release than this one may have written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpu_arch.catalog import fields
from gpu_arch.catalog.rules import ACTIONS, IGNORE, WARN, Rule, parse_rule


class WeakenedRule(NamedTuple):
    """A rule that only warns, since what this release does not know of it may be an exception."""

    rule: Rule
    unknown: tuple[str, ...]


def parse_published_rule(name: str, stored: Mapping[str, Any]) -> Rule | WeakenedRule:
    """Raises one of `fields.MALFORMED`."""
    action = fields.text(stored, "action")
    if action in (WARN, IGNORE):
        return parse_rule(name, stored)  # it sets nothing aside, whatever else it says

    warning_rule = parse_rule(name, {**stored, "action": WARN})
    unknown = unknown_fields(stored, warning_rule)
    if action and action not in ACTIONS:
        unknown.append(f"action {action}")
    if unknown:
        return WeakenedRule(warning_rule, tuple(unknown))
    return parse_rule(name, stored)


def unknown_fields(stored: Any, parsed: Any) -> list[str]:
    """The keys of `stored`, at any depth, for which what was parsed from it has no field."""
    unknown = []
    if isinstance(stored, list) and isinstance(parsed, tuple):
        for stored_entry, parsed_entry in zip(stored, parsed, strict=False):
            unknown += unknown_fields(stored_entry, parsed_entry)
    elif isinstance(stored, Mapping) and hasattr(parsed, "_fields"):
        for key, value in stored.items():
            if key in parsed._fields:
                unknown += unknown_fields(value, getattr(parsed, key))
            else:
                unknown.append(key)
    return unknown
