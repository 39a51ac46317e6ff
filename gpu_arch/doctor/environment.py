"""An inspected environment: its packages, and which of them needs which."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.catalog.rules import Rule, Rules
from gpu_arch.doctor.findings import Change
from gpu_arch.doctor.python import Python
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge.sets import Member
from gpu_arch.packages.interpreter import allows
from gpu_arch.toolkit.frameworks import framework_rule


class Environment:
    """Its framework is the project that companions are built against."""

    def __init__(self, python: Python, rules: Rules) -> None:
        self.python = python
        self.rules = rules
        self.framework_rule = framework_rule(rules)
        self.packages = installed_packages(python.folders, python.prefixes)
        self._by_name = {(found.package.ecosystem, found.name): found for found in self.packages}
        self._markers = python.interpreter.markers

    def find(self, ecosystem: str, name: str) -> Installed | None:
        return self._by_name.get((ecosystem, normalize(name) if ecosystem == PYPI else name))

    def package_of(self, member: Member) -> Installed:
        return self._by_name[member.key]

    def site_for(self, change: Change) -> str:
        """Where wheels go: among the user's if those are at fault, or the prefix is read-only."""
        python = self.python
        if not python.user_site:
            return python.site
        for pin in (*change.removed, *change.installed, *change.restored):
            old = self.find(PYPI, pin.name)
            if old and old.root == python.user_site:
                return python.user_site
        return python.site if os.access(python.site, os.W_OK) else python.user_site

    def rule_of(self, package: Installed) -> Rule | None:
        """Its rule, if that says to filter or to warn."""
        return self.rules.covering(package.package.ecosystem, package.name)

    def is_support_library(self, package: Installed) -> bool:
        return self.rules.is_support_library(package.package.ecosystem, package.name)

    @cached_property
    def framework(self) -> Installed | None:
        """The record of the one that Python would import."""
        rule = self.framework_rule
        if not rule:
            return None
        return self.find(PYPI, rule.pypi[0]) or self.find(CONDA, next(iter(rule.conda), ""))

    def requirement(self, wheel: Installed, name: str) -> Requirement | None:
        """What a wheel asks of another, here and without extras."""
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

    def needing(self, name: str) -> list[Installed]:
        """The packages that cannot do without this one."""
        rule = self.rules.covering(PYPI, name)
        conda_name = rule.conda[0] if rule and rule.conda else name
        needers = []
        for package in self.packages:
            if package.is_conda:
                is_needer = conda_name in map(required_name, package.package.requires)
            else:
                is_needer = bool(self.requirement(package, name))
            if is_needer:
                needers.append(package)
        return needers

    def brought_by(self, root: Installed) -> dict[Installed, bool]:
        """All that a package depends on, and whether each is a version that was asked for."""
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
        """Its extras that bring CUDA's libraries, if nothing else explains what they brought."""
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
