"""Finds the framework that an environment's extensions are built against."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from gpu_arch.base.names import PYPI
from gpu_arch.catalog.rules import Rule, Rules
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.model import CudaVersion
from gpu_arch.toolkit.demand import Framework

_CUDA_ASSIGNMENT = re.compile(r"^cuda\b[^=\n]*=\s*['\"](\d+\.\d+)", re.MULTILINE)


def framework_rule(rules: Rules) -> Rule | None:
    """Return the rule of the project that others are compiled against."""
    for rule in rules:
        if rule.built_against:
            return rules.covering(PYPI, rule.built_against.package)
    return None


def framework_name(rules: Rules) -> str:
    rule = framework_rule(rules)
    return rule.pypi[0] if rule else ""


def framework_in(folders: Sequence[str], rules: Rules) -> Framework | None:
    """Find the framework that Python would import from `folders`, from pip or conda."""
    rule = framework_rule(rules)
    for installed in installed_packages(folders, names=rule.pypi) if rule else ():
        cuda = None
        for module in installed.version_modules:
            try:
                text = Path(installed.path(module)).read_text(encoding="utf-8", errors="replace")
            except OSError:
                continue  # a damaged install is the doctor's to report
            stated = _CUDA_ASSIGNMENT.search(text)
            if stated:
                cuda = CudaVersion.parse(stated[1])
        return Framework(installed.name, installed.package.version, cuda)
    return None
