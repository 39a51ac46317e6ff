"""Loads NVIDIA's libraries from their wheels, just before a package that needs them is imported.

Written by gpu-arch: preload 1. It needs only the standard library, and does nothing once the
libraries are gone. To remove it, delete the `_gpu_arch_preload.*` files, the `.pth` file first.
"""

# mypy: allow-untyped-defs, allow-untyped-calls
import os
import sys

#: For each import name, the paths in site-packages of the libraries that the loader would miss.
LIBRARIES = {}  # type: dict[str, list[str]]


def _load(names, folders):
    """Load libraries by their paths. A later search by name is satisfied by what is loaded."""
    import ctypes

    paths = []
    for name in names:
        copies = [os.path.abspath(os.path.join(folder, name)) for folder in folders]
        paths += list(filter(os.path.isfile, copies))[:1]
    # A library that fails may only be waiting for another one.
    while paths:
        failed = []
        for path in paths:
            try:
                ctypes.CDLL(path)
            except OSError:
                failed.append(path)
        paths = failed if failed != paths else []


class _PreloadFinder:
    """Has the usual finders find a package, and loads its libraries once it is really imported."""

    def __init__(self):
        self._searching = set()

    def find_spec(self, name, path=None, target=None):
        if name not in LIBRARIES or name in self._searching:
            return None
        from importlib.util import find_spec

        self._searching.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._searching.discard(name)
        if spec and type(spec.loader).__name__.endswith("FileLoader"):
            self._load_before(spec.loader, name)
        elif spec:
            self._load_for(name)
        return spec

    def _load_before(self, loader, name):
        def create_module(spec):
            del loader.create_module
            self._load_for(name)
            return loader.create_module(spec)

        loader.create_module = create_module

    def _load_for(self, name):
        try:  # noqa: SIM105  (importing contextlib would slow every start of Python)
            _load(LIBRARIES.pop(name, ()), [os.path.dirname(__file__), *map(str, sys.path)])
        except ImportError:
            pass  # a Python can be built without ctypes


def start():
    if not any(type(finder) is _PreloadFinder for finder in sys.meta_path):
        sys.meta_path.insert(0, _PreloadFinder())
