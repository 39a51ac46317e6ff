"""Finds and creates the tables of a TOML document that is being edited with tomlkit."""

from __future__ import annotations

from typing import Any

import tomlkit
from tomlkit.items import Array, InlineTable

from gpu_arch.base.names import normalize
from gpu_arch.base.workspace import is_script, script_toml, with_script_toml
from gpu_arch.errors import InputError


def parse(text: str) -> Any:
    """Parse text for editing. It has already been read as valid TOML."""
    try:
        return tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise InputError(
            f"tomlkit {tomlkit.__version__} cannot edit this project ({str(error)[:100]}); "
            "TOML 1.1 needs 0.15 or later, so upgrade tomlkit where gpu-arch is installed"
        ) from None


def parse_file(path: str, text: str) -> Any:
    """Parse a TOML file, or the inline metadata of a script, for editing."""
    return parse((script_toml(text) or "") if is_script(path) else text)


def file_text(path: str, text: str, document: Any) -> str:
    """Return a file's text once it holds the document that `parse_file` gave."""
    toml = tomlkit.dumps(document)
    return with_script_toml(text, toml) if is_script(path) else toml


def find(table: Any, *keys: str) -> Any:
    """Return a nested table, or an empty one outside the document if it is missing."""
    for key in keys:
        table = table.get(key, {})
    return table


def ensure(table: Any, *keys: str, is_parent: bool = False) -> Any:
    """Return a nested table, creating it if needed. With `is_parent` it gets no heading."""
    for key in keys:
        # Braces cannot contain a table with a heading.
        if key not in table and isinstance(table, InlineTable):
            table[key] = tomlkit.inline_table()
        elif key not in table:
            table[key] = tomlkit.table(is_super_table=is_parent or key != keys[-1])
        table = table[key]
    return table


def key_for(table: Any, name: str) -> str:
    """Return a package's or a group's key, as the table spells it."""
    return str(next((key for key in table if normalize(key) == normalize(name)), name))


def inline(**fields: object) -> Any:
    table = tomlkit.inline_table()
    table.update(fields)
    return table


def set_fields(table: Any, key: str, version: str, **more: object) -> None:
    """Set a dependency that is written either as its version or as a table."""
    if isinstance(table.get(key), dict):
        table[key].update(version=version, **more)
    else:
        table[key] = inline(version=version, **more) if more else version


def add_named(parent: Any, key: str, **fields: object) -> None:
    """Add to an array of tables, or update the one of that name."""
    if key not in parent:
        parent[key] = tomlkit.array() if isinstance(parent, InlineTable) else tomlkit.aot()
    for table in parent[key]:
        if table.get("name") == fields["name"]:
            table.update(fields)
            return
    is_inline = isinstance(parent[key], Array)
    parent[key].append(inline(**fields) if is_inline else fields)
