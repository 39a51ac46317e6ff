"""Lists the packages of an environment, and follows the requirements between them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.doctor.findings import Change
from gpu_arch.doctor.python import Python
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge.sets import Member
from gpu_arch.packages.interpreter import allows, release_of
from gpu_arch.toolkit.frameworks import framework_rule

_PUBLISHERS_TAG = re.compile(r"cpu|cu\d+")


class Environment:
    """The installed packages. The "framework" is torch, which others are built against."""

    def __init__(self, python: Python, context: Context, reads_index: bool = False) -> None:
        self.python = python
        #: Whether a repair is planned from the user's index even if the catalog would do.
        self.reads_index = reads_index
        self.context = context
        self.rules = context.rules
        self.framework_rule = framework_rule(self.rules)
        self.packages = installed_packages(python.folders, python.prefixes)
        self._by_name = {(found.package.ecosystem, found.name): found for found in self.packages}
        self._markers = python.interpreter.markers

    def find(self, ecosystem: str, name: str) -> Installed | None:
        return self._by_name.get((ecosystem, normalize(name) if ecosystem == PYPI else name))

    def package_of(self, member: Member) -> Installed:
        return self._by_name[member.key]

    def site_for(self, change: Change) -> str:
        """Choose the user's site if the fault is there or the prefix is read-only."""
        python = self.python
        if not python.user_site:
            return python.site
        for name in change.names:
            old = self.find(PYPI, name)
            if old and old.root == python.user_site:
                return python.user_site
        return python.site if os.access(python.site, os.W_OK) else python.user_site

    def rule_of(self, package: Installed) -> Rule | None:
        """Return a package's rule, if that says to filter or to warn."""
        return self.rules.covering(package.package.ecosystem, package.name)

    def is_support_library(self, package: Installed) -> bool:
        return self.rules.is_support_library(package.package.ecosystem, package.name)

    def is_published(self, installed: Installed) -> bool:
        """Tell whether the catalog has a release, which can therefore be downloaded again."""
        package = installed.package
        tag = package.version.partition("+")[2]
        if tag and not _PUBLISHERS_TAG.fullmatch(tag):
            return False  # somebody's own build of that release
        rows = self.context.catalog.builds(package.ecosystem, package.name)
        return release_of(package.version) in {release_of(row.version) for row in rows}

    @cached_property
    def framework(self) -> Installed | None:
        """Return the installed framework that Python would import."""
        rule = self.framework_rule
        if not rule:
            return None
        return self.find(PYPI, rule.pypi[0]) or self.find(CONDA, next(iter(rule.conda), ""))

    def requirement(self, wheel: Installed, name: str) -> Requirement | None:
        """Return a wheel's requirement on a project, if one applies here without extras."""
        return next(self.requirements(wheel, "", name), None)

    def requirements(
        self, wheel: Installed, extra: str = "", only: str = ""
    ) -> Iterator[Requirement]:
        if wheel.is_conda:
            return
        for text in wheel.package.requires:
            if only and normalize(required_name(text)) != only:
                continue
            try:
                wanted = Requirement(text)
                if not wanted.marker or wanted.marker.evaluate({**self._markers, "extra": extra}):
                    yield wanted
            except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
                continue

    def needs(self, package: Installed, name: str) -> bool:
        """Tell whether a wheel or a conda package requires the project with this PyPI name."""
        if not package.is_conda:
            return bool(self.requirement(package, name))
        rule = self.rules.covering(PYPI, name)
        conda_name = rule.conda[0] if rule and rule.conda else name
        return conda_name in map(required_name, package.package.requires)

    def needing(self, name: str) -> list[Installed]:
        return [package for package in self.packages if self.needs(package, name)]

    def brought_by(self, root: Installed) -> dict[Installed, bool]:
        """Map all direct and indirect dependencies to whether their version meets the need."""
        found: dict[Installed, bool] = {}
        pending, seen = [(root, "")], {(root, "")}
        while pending:
            for package, extras, as_asked in self._dependencies(*pending.pop()):
                found[package] = as_asked and found.get(package, True)
                fresh = {(package, extra) for extra in ("", *extras)} - seen
                seen |= fresh
                pending += fresh
        return found

    def _dependencies(
        self, package: Installed, extra: str
    ) -> Iterator[tuple[Installed, set[str], bool]]:
        if package.is_conda:
            for text in package.package.requires:
                dependency = self.find(CONDA, required_name(text))
                if dependency:
                    yield dependency, set(), True  # conda never leaves a dependency unmet
        for wanted in self.requirements(package, extra):
            dependency = self.find(PYPI, wanted.name)
            if dependency:
                yield dependency, wanted.extras, allows(wanted, dependency.package.version)

    @cached_property
    def framework_brings(self) -> dict[Installed, bool]:
        return self.brought_by(self.framework) if self.framework else {}

    def extras_in_use(self, package: Installed) -> set[str]:
        """Guess which extras were installed, from the CUDA libraries that only they bring."""
        markers = " ".join(package.package.requires)
        always = self._required_names(package)
        of_framework = {brought.name for brought in self.framework_brings}
        extras = set()
        for extra in set(re.findall(r"""extra *== *["']([\w.-]+)""", markers)):
            names = self._required_names(package, extra) - always
            brings_cuda = any(self.rules.is_support_library(PYPI, name) for name in names)
            is_installed = all(self.find(PYPI, name) for name in names)
            if brings_cuda and is_installed and not names <= of_framework:
                extras.add(extra)
        return extras

    def _required_names(self, wheel: Installed, extra: str = "") -> set[str]:
        return {normalize(wanted.name) for wanted in self.requirements(wheel, extra)}
