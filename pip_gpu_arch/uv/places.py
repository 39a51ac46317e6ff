"""Finds the lists in a workspace's `pyproject.toml` files that lead to a locked package."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gpu_arch.base.workspace import load_toml, table_at
from pip_gpu_arch.uv.folders import content_of

_Entry = dict[str, Any]
_OPTIONAL_LISTS = {"optional-dependencies": "--optional", "dev-dependencies": "--group"}


def places_of(name: str, lock: str) -> Iterator[list[str]]:
    """Yield the options of `uv add` for each list that brings a package, by a `uv.lock`.

    A member's extras and groups are left out if its own dependencies bring it.
    """
    document = load_toml(lock, content_of(lock))
    packages: list[_Entry] = document.get("package", [])
    listed = table_at(document, "manifest").get("members", [])
    members: list[_Entry] = []
    others: list[_Entry] = []
    for package in packages:
        is_member = package["name"] in listed or "." in package["source"].values()
        (members if is_member else others).append(package)

    for member in members:
        package_option = [f"--package={member['name']}"] if listed else []
        if name in _brought_by(member.get("dependencies", []), others):
            yield package_option
            continue
        for key, option in _OPTIONAL_LISTS.items():
            for title, dependencies in member.get(key, {}).items():
                if name in _brought_by(dependencies, others):
                    yield [*package_option, f"{option}={title}"]


def _brought_by(dependencies: Sequence[_Entry], packages: Collection[_Entry]) -> set[str]:
    waiting = list(dependencies)
    seen: list[_Entry] = []
    while waiting:
        wanted = waiting.pop()
        if wanted in seen:
            continue
        seen.append(wanted)
        for package in packages:
            if package["name"] == wanted["name"]:
                waiting += package.get("dependencies", [])
                for extra in wanted.get("extra", []):
                    waiting += table_at(package, "optional-dependencies").get(extra, [])
    return {wanted["name"] for wanted in seen}
