"""Which NumPy a module was built for, by the name under which it asks for NumPy's C interface."""

from __future__ import annotations

import re

from gpu_arch.evidence.installed import Installed
from gpu_arch.linking.facts import OldNumpyAbi, Sureness
from gpu_arch.linking.site import Site
from gpu_arch.scan.tables import Tables

_NEEDLE = b"core._multiarray_umath"
_NAME = re.compile(rb"numpy\._?core\._multiarray_umath")
#: Headers of NumPy 2 try this name, and then that of NumPy 1. So their modules load with both.
_NUMPY_2 = "numpy._core._multiarray_umath"


def built_for_numpy(tables: Tables) -> int | None:
    """1 or 2; None if it does not use NumPy's C interface."""
    if all(symbol.name != "PyImport_ImportModule" for symbol in tables.imports):
        return None
    names = tables.strings(_NEEDLE, _NAME)
    if not names:
        return None
    return 2 if _NUMPY_2 in names else 1


def old_numpy_abi(site: Site, package: Installed) -> OldNumpyAbi | None:
    numpy = site.find("numpy")
    if not numpy or numpy.package.version.startswith(("0.", "1.")):
        return None
    old = None
    # Modules are small beside the libraries of kernels, which are mostly spared this way.
    for tables in reversed(site.libraries_of(package)):
        major = built_for_numpy(tables)
        if major == 2:
            return None  # it was made for NumPy 2, whatever else it carries
        if major == 1:
            old = tables
    if not old:
        return None
    return OldNumpyAbi(package.package, old.file.path, numpy.package, Sureness.CERTAIN)
