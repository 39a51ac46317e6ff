"""Imports each package that has CUDA code or requires torch, which shows what no table does."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Finding
from gpu_arch.doctor.runtime import check_import
from gpu_arch.doctor.wheel_transaction import recorded_files
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.policy.disk import cuda_contents

#: Each imports torch, and holds some hundred megabytes.
_AT_ONCE = min(4, os.cpu_count() or 1)
_TOP_MODULE = re.compile(r"([A-Za-z]\w*)(?:/__init__\.py|\.py|\.[\w-]+\.(?:so|pyd))")
#: Wheels ship these by accident, and importing one may run a program.
_NOT_A_LIBRARY = re.compile(r"tests?|examples?|benchmarks?|docs?|scripts?|tools|setup|build")


def check_imports(
    context: Context, environment: Environment, timeout: float, imported: Collection[str]
) -> Iterator[Finding]:
    """`imported` are the modules that other checks have run."""
    modules = {}
    # With no prefix given, conda's Python packages are listed too, under their wheels' names.
    for package in installed_packages(environment.python.folders):
        if _is_concerned(package, context, environment):
            module = _main_module(package)
            if module and module not in imported:
                modules[package.name] = module
    check = partial(check_import, environment.python, timeout)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(check, modules.keys(), modules.values())


def _is_concerned(package: Installed, context: Context, environment: Environment) -> bool:
    if environment.is_support_library(package):
        return False
    rule = environment.framework_rule
    if rule and environment.requirement(package, rule.pypi[0]):
        return True
    return bool(environment.rule_of(package) or cuda_contents(package, context))


def _main_module(package: Installed) -> str | None:
    """The one that is named like the package; failing that, the one with the most files."""
    named_alike = package.name.replace("-", "_")
    files = recorded_files(package)
    sizes = {}
    for name in files:
        match = _TOP_MODULE.fullmatch(name)
        if not match or _NOT_A_LIBRARY.fullmatch(match[1]):
            continue
        if match[1].lower() == named_alike:
            return match[1]
        sizes[match[1]] = sum(other.startswith(f"{match[1]}/") for other in files)
    return max(sizes, key=sizes.__getitem__, default=None)
