"""Check that an extension matches the binary interfaces of the installed torch and NumPy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import Certainty, MissingSymbols, OldNumpyAbi
from gpu_arch.linking.site import TORCH_BASE, VERSIONS_AND_DEVICES, Site, alternatives
from gpu_arch.scan.tables import Symbol, Tables

_TORCH_LIBRARY = re.compile(r"(lib)?(c10|torch)(_cpu|_python|_cuda(_cu|_cpp)?)?\.(so|dll)")
#: ELF does not say which library defines a symbol, so torch's are recognised by name: its four
#: C++ namespaces, its casts for pybind11, and its C interfaces.
_TORCH_SYMBOL = re.compile(
    r"_Z(T[VISHW]|GV)?Z?N[KRO]*(2at|3c10|5torch|6caffe2)"
    r"|_ZNK?8pybind116detail11type_casterIN(2at|3c10)"
    r"|(_Z\d+)?THP|aoti_torch_|torch_"
)
_OTHER_BACK_END = re.compile(r"(lib)?(c10|torch)_(hip|xpu)\.(so|dll)")

_NUMPY_NEEDLE = b"numpy."
#: What NumPy's own header imports, and what pybind11 does before its 2.12.
_NUMPY_MODULE = re.compile(rb"numpy\._core|numpy\.core\.(_multiarray_umath|multiarray(?=\0))")
#: Modules built for NumPy 2 import this name and then NumPy 1's, so they load with both.
_NUMPY_2 = "numpy._core"


def extension_libraries(site: Site, package: Installed) -> list[Tables]:
    """List a package's libraries that link torch, unless it bundles its own torch."""
    libraries = site.libraries_of(package)
    if site.is_torch(package) or any(tables.file.name in TORCH_BASE for tables in libraries):
        return []
    linking = []
    for tables in libraries:
        is_for_other_gpus = any(map(_OTHER_BACK_END.fullmatch, tables.needed))
        if any(map(_TORCH_LIBRARY.fullmatch, tables.needed)) and not is_for_other_gpus:
            linking.append(tables)
    return linking


def torch_libraries(site: Site) -> dict[str, Tables]:
    """Map torch's libraries by name, the smallest first. Empty if its records are wrong."""
    libraries = {}
    for part in site.torch:
        for tables in reversed(site.libraries_of(part)):
            if _TORCH_LIBRARY.fullmatch(tables.file.name):
                libraries[tables.file.name] = tables
    return libraries if libraries.keys() & TORCH_BASE else {}


def missing_symbols(
    site: Site, package: Installed, torch: dict[str, Tables]
) -> MissingSymbols | None:
    """Find what an extension imports and torch lacks. `torch` comes from `torch_libraries`."""
    groups = alternatives(extension_libraries(site, package), VERSIONS_AND_DEVICES)
    failing = []
    for group in groups:
        lacks = _lacks_of_all(site, package, group, torch)
        if lacks:
            failing.append(lacks)
    if not failing:
        return None

    lacks = min(failing, key=len)
    if len(lacks) > 1:
        # A package that picks among several builds may also compile one, or go without.
        return min(lacks, key=lambda lack: len(lack.symbols))
    is_most = 2 * len(failing) >= len(groups)
    return replace(lacks[0], certainty=Certainty.MEASURED if is_most else Certainty.LIKELY)


def _lacks_of_all(
    site: Site, package: Installed, group: Sequence[Tables], torch: dict[str, Tables]
) -> list[MissingSymbols]:
    """List what each of some alternative libraries lacks. Return nothing if one of them loads."""
    lacks = []
    for tables in group:
        absent = [n for n in tables.needed if _TORCH_LIBRARY.fullmatch(n) and n not in torch]
        symbols = []
        for symbol in tables.imports:
            if symbol.library not in absent and _is_missing(site, package, tables, symbol, torch):
                symbols.append(symbol.name)
        if not absent and not symbols:
            return []
        found = (package.package, tables.file.path, site.torch[0].package)
        lacks.append(MissingSymbols(*found, tuple(symbols), tuple(absent), Certainty.POSSIBLE))
    return lacks


def _is_missing(
    site: Site, package: Installed, importer: Tables, symbol: Symbol, torch: dict[str, Tables]
) -> bool:
    if symbol.library:
        if symbol.library in torch:
            return not torch[symbol.library].exports(symbol)
        return bool(_TORCH_LIBRARY.fullmatch(symbol.library))
    if not _TORCH_SYMBOL.match(symbol.name) or any(one.exports(symbol) for one in torch.values()):
        return False
    # An extension may add to torch's namespaces, in a library of its own or of another package.
    others = list(site.libraries_of(package))
    for name in importer.needed:
        others += filter(None, (site.tables(copy.path) for copy in site.copies(name)))
    return not any(tables.exports(symbol) for tables in others)


def old_numpy_abi(site: Site, package: Installed) -> OldNumpyAbi | None:
    numpy = site.find("numpy")
    if not numpy or numpy.package.version.startswith(("0.", "1.")):
        return None
    old = None
    # Start with the smallest files, which usually avoids reading the large kernel libraries.
    for tables in reversed(site.libraries_of(package)):
        if any(symbol.name == "PyImport_ImportModule" for symbol in tables.imports):
            names = tables.strings(_NUMPY_NEEDLE, _NUMPY_MODULE)
            if _NUMPY_2 in names:
                return None  # the package was built for NumPy 2, whatever else it holds
            if names:
                old = tables
    if not old:
        return None
    return OldNumpyAbi(package.package, old.file.path, numpy.package, Certainty.MEASURED)
