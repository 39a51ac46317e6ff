"""Whose libraries are on disk, where several wheels install them under the same paths."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from gpu_arch.evidence.installed import Installed, modified
from gpu_arch.linking.facts import RemovedFiles, SharedFiles, Sureness

_EXTENSION_MODULE = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|pyd)$")


def shared_files(packages: Sequence[Installed]) -> list[SharedFiles]:
    recorded: dict[str, dict[Installed, int | None]] = defaultdict(dict)
    for package in packages:
        for library, size in package.libraries.items():
            # Libraries found in a source folder have whole paths, and no record claims them.
            if not package.is_conda and not os.path.isabs(library):
                recorded[package.path(library)][package] = size
    shared: dict[tuple[Installed, ...], list[str]] = defaultdict(list)
    for path, sizes in recorded.items():
        if len(sizes) > 1:
            shared[tuple(sizes)].append(path)

    facts = []
    for sharers, paths in shared.items():
        on_top, sureness = _on_top(sharers, {path: recorded[path] for path in paths})
        beneath = tuple(one.package for one in sharers if one is not on_top)
        facts.append(SharedFiles(on_top.package, beneath, tuple(paths), sureness))
    return facts


def _on_top(
    sharers: Sequence[Installed], recorded: dict[str, dict[Installed, int | None]]
) -> tuple[Installed, Sureness]:
    """By the sizes in their records; where those do not tell, by which was installed last.

    uv installs several wheels at once, so each may win some files. The largest file decides.
    """
    on_disk = {path: os.path.getsize(path) for path in recorded if os.path.isfile(path)}
    for path in sorted(on_disk, key=on_disk.__getitem__, reverse=True):
        matching = [one for one in sharers if recorded[path][one] == on_disk[path]]
        if len(matching) == 1:
            return matching[0], Sureness.CERTAIN
    last = max(sharers, key=lambda one: modified(one.record))
    sizes = [set(by_package.values()) for by_package in recorded.values()]
    are_alike = all(len(distinct) == 1 and None not in distinct for distinct in sizes)
    return last, Sureness.POSSIBLE if are_alike else Sureness.LIKELY


def removed_files(package: Installed) -> RemovedFiles | None:
    """Images are slimmed by deleting single modules, so it is certain only if none is left."""
    modules = list(filter(_EXTENSION_MODULE.search, package.libraries)) or package.libraries
    gone = tuple(path for path in map(package.path, modules) if not os.path.exists(path))
    if not gone or package.is_conda:
        return None
    sureness = Sureness.CERTAIN if len(gone) == len(modules) else Sureness.POSSIBLE
    return RemovedFiles(package.package, gone, sureness)
