"""Reads what a package's own Python does as it is imported, without running any of it."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import cached_property

from gpu_arch.base.files import read_text
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence.installed import Installed

#: Libraries are loaded early or not at all, and a framework has thousands of modules.
_MOST_MODULES = 40


class ImportTime:
    """The modules that `import PACKAGE` runs, the nearest first."""

    def __init__(self, package: Installed) -> None:
        self._package = package

    def imports(self, name: str) -> bool:
        """Tell whether another top-level package is imported, outside of any function."""
        return name in self._read[1]

    def mentions(self, text: str) -> bool:
        return any(text in source for source in self._read[0])

    def first_strings(self) -> Iterator[str]:
        """Yield the strings in its `__init__.py`, except in handlers, which run too late."""
        tree = _parsed(self._source_of(self._package.name.replace("-", "_"))[0])
        for node in _nodes(tree, (ast.ExceptHandler,)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value

    @cached_property
    def _read(self) -> tuple[list[str], set[str]]:
        """The sources of its own modules, and the top-level names that they import."""
        own = self._package.modules
        modules, sources, imported = list(own), [], set()
        for module in modules:
            source, parent = self._source_of(module)
            sources += [source] if source else []
            for name in _imported_by(_parsed(source), parent):
                imported.add(name.partition(".")[0])
                if name.partition(".")[0] in own and name not in modules:
                    modules.append(name)
            if len(sources) == _MOST_MODULES:
                break
        return sources, imported

    def _source_of(self, module: str) -> tuple[str, str]:
        """Return a module's source, if it has any, and the package of its relative imports."""
        stem = self._package.path(module.replace(".", "/"))
        places = {f"{stem}/__init__.py": module, f"{stem}.py": module.rpartition(".")[0]}
        for path in filter(os.path.isfile, places):
            try:
                return read_text(path), places[path]
            except GpuArchError:
                break
        return "", ""


def _parsed(source: str) -> ast.AST:
    import warnings

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an old escape in a string is no news to the user
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _nodes(tree: ast.AST, skipped: tuple[type, ...]) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        node = pending.pop()
        is_for_typing = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
        if not isinstance(node, skipped) and not is_for_typing:
            yield node
            pending += reversed(list(ast.iter_child_nodes(node)))


def _imported_by(tree: ast.AST, parent: str) -> Iterator[str]:
    """Yield the dotted names that a module imports at once. Some are not modules."""
    for node in _nodes(tree, (ast.FunctionDef, ast.AsyncFunctionDef, ast.expr)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = [parent.rsplit(".", node.level - 1)[0]] if node.level else []
            base = ".".join(filter(None, [*start, node.module]))
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
