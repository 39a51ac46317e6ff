"""Chooses the cure for each faulty package, and for each flaw that the judge finds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from packaging.requirements import Requirement

from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.exchange import Exchange, only_on_request
from gpu_arch.doctor.findings import Change, Cure, PinSpec, ReleaseSearch
from gpu_arch.evidence import contents_of_row
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.decision import is_avoided
from gpu_arch.judge.flaw import Flaw, Mend, Move
from gpu_arch.model import Machine, Outcome
from gpu_arch.packages.interpreter import version_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report import cures
from gpu_arch.report.words import listed
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.working_set import WorkingSet
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.frameworks import framework_in


class Repair:
    def __init__(self, environment: Environment) -> None:
        self._context = environment.context
        self._environment = environment
        self._python = environment.python
        self._exchange = Exchange(environment)

    @cached_property
    def compilers(self) -> Compilers:
        framework = framework_in(self._python.folders, self._context.rules)
        return Compilers(self._context, framework, os.environ)

    def can_replace(self, package: Installed) -> bool:
        """Tell whether the catalog has builds of a project. A conda package needs no rule."""
        ecosystem, rules = package.package.ecosystem, self._context.rules
        names = rules.family(ecosystem, package.name)
        if package.is_conda and not rules.of(ecosystem, package.name):
            names = (package.name,)
        return bool(self._context.catalog.builds(ecosystem, *names))

    def replace(self, package: Installed) -> Cure:
        """Replace a package with a build that fits. All wheels share one exchange."""
        if package.is_conda:
            framework = self._environment.framework
            rule = self._environment.rule_of(package)
            # conda packages the framework's libraries apart, and they follow the framework.
            if framework and rule and framework.name in rule.conda:
                return self._from_conda(framework.name)
            return self._from_conda(package.name)
        if namesake := self._exchange.fitting_namesake(package):
            return self.reinstall(namesake, without=[package])
        if self._exchange.includes(package) and self._exchange.action:
            return self._exchange.action
        return self._no_exchange(package.name)

    def install(self, name: str, needers: Sequence[Installed]) -> Cure:
        """Install a missing package that has a rule, within the requirements of `needers`."""
        has_gpu = bool(self._context.machine.gpus)
        rule = self._context.rules.covering(PYPI, name)
        if rule and rule.conda and all(needer.is_conda for needer in needers):
            if has_gpu:
                return self._from_conda(rule.conda[0])
            return _adding(rule.conda[:1], is_conda=True)
        wanted = Requirement(name)
        for needer in needers:
            if pin := self._environment.requirement(needer, name):
                wanted.specifier &= pin.specifier
        if not has_gpu:
            return _adding((str(wanted),))
        return self.add([wanted]) or self._no_exchange(name)

    def add(self, requirements: Sequence[Requirement]) -> Cure | None:
        request = [Wanted(requirement) for requirement in requirements]
        return self._exchange.action_for(request, tuple(map(str, requirements)))

    def reinstall(self, *packages: Installed, without: Sequence[Installed] = ()) -> Cure:
        """Put the files of packages back, after removing those that write over them."""
        is_from_index = not any(package.direct for package in packages)
        names = [package.name for package in packages]
        advice = cures.put_back(names, [other.name for other in without], is_from_index)
        if not is_from_index:
            return Cure(advice)
        restored = tuple(PinSpec.of(package, self._index_of(package)) for package in packages)
        change = Change(packages[0].is_conda, tuple(map(PinSpec.of, without)), restored=restored)
        return only_on_request(Cure(advice, change), self._context)

    def _index_of(self, package: Installed) -> str:
        """Return the publisher's index that a version's local tag names, or its mirror."""
        rule = self._environment.rule_of(package)
        if not rule or package.is_conda:
            return ""
        return self._context.publisher_index_url(rule, package.package.version.partition("+")[2])

    def rebuild(self, package: Installed) -> Cure:
        """Advise another release or a source build, for a package that the catalog lacks."""
        rule, variable = self._environment.framework_rule, ""
        if rule and self._environment.needs(package, rule.pypi[0]):
            variable = rule.arch_list_variable
        advice = cures.rebuild(package.name, self._context.machine, variable, not package.direct)
        if self.compilers.trouble:
            advice += f" {self.compilers.cure()}"
        return Cure(advice)

    def _from_conda(self, name: str) -> Cure:
        from gpu_arch.resolve.conda_advice import catalogued_pins  # loads rattler

        specs = catalogued_pins(self._context, name, self._python.interpreter)
        if not specs:
            any_driver = self._context.for_machine(Machine(self._context.machine.gpus))
            would_fit = bool(catalogued_pins(any_driver, name, self._python.interpreter))
            return self._nothing_fits(name, would_fit)
        pins = tuple(PinSpec(spec.name, spec.versions, spec.build) for spec in specs)
        return Cure(cures.install([pins[0].name]), Change(is_conda=True, installed=pins))

    def _no_exchange(self, name: str) -> Cure:
        listing = Listing(self._python.interpreter)
        advice = Advice.offline(self._context, listing, [Wanted(Requirement(name))])
        if _uses_gpu(advice.best):
            return Cure(cures.NONE_BESIDE_OTHERS.format(name))
        return self._nothing_fits(name, _uses_gpu(advice.with_newer_driver()))

    def _nothing_fits(self, name: str, fits_newer_driver: bool) -> Cure:
        machine, python = self._context.machine, str(self._python)
        return Cure(cures.nothing_fits(name, machine, python, fits_newer_driver))

    def action_for(self, flaw: Flaw, fails: bool) -> Cure:
        culprit = self._environment.package_of(flaw.culprit)
        if flaw.mend is Mend.FOLLOW_FRAMEWORK:
            return self.replace(culprit)
        if flaw.mend is Mend.REINSTALL:
            return self.reinstall(culprit)

        # Prefer a change that is certain to help over a search.
        moves = self._moves_to_make(flaw, fails)
        for move in moves:
            if move.within:
                package = self._environment.package_of(move.member)
                return _adding((package.name + move.within,), package.is_conda)
            if action := self._for_the_same_cuda(move, flaw):
                return action
        if flaw.additions:
            change = self._addition(flaw.additions, culprit)
            # An extra does not say which release of its libraries fits the GPU.
            plain = self._addition(flaw.plain_additions, culprit)
            change = replace(
                change, installed=tuple(dict.fromkeys(change.installed + plain.installed))
            )
            if flaw.plain_additions not in ((), flaw.additions):
                change = replace(change, fallback=plain)
            return Cure(cures.ADD.format(listed(flaw.additions)), change)
        if flaw.needs_preload:
            return Cure(cures.PRELOAD, Change(is_preload=True))
        for move in moves:
            package = self._environment.package_of(move.member)
            if not package.is_conda:
                is_extension = flaw.mend is Mend.REPLACE_EXTENSION
                otherwise = self._in_words(flaw, culprit)
                search = ReleaseSearch(package.name, flaw.finding_id, is_extension, otherwise)
                return Cure(cures.SEARCH.format(package.name), Change(searched=search))
        return Cure(self._in_words(flaw, culprit))

    def _moves_to_make(self, flaw: Flaw, fails: bool) -> list[Move]:
        """Return the moves worth making. The framework and the user's own builds stay."""
        # A mere doubt is no reason to replace anything.
        if not (fails or is_avoided(flaw) or flaw.mend is Mend.PROVIDE_LIBRARY):
            return []
        moves = []
        for move in flaw.moves:
            package = self._environment.package_of(move.member)
            if not package.direct and not self._context.rules.is_framework(package.name):
                moves.append(move)
        return moves

    def _for_the_same_cuda(self, move: Move, flaw: Flaw) -> Cure | None:
        """Install the catalog's newest fitting build for the environment's CUDA major."""
        context, environment = self._context, self._environment
        package = environment.package_of(move.member)
        facts = move.member.on_disk.libraries if move.member.on_disk else ()
        majors = [fact.installed_cuda for fact in facts if fact.is_for_another_cuda]
        if flaw.mend is not Mend.PROVIDE_LIBRARY or package.is_conda or not majors:
            return None

        fitting = []
        for row in context.catalog.builds(PYPI, *context.rules.family(PYPI, package.name)):
            if row.index or row.yanked or not row.installs_on(environment.python.interpreter):
                continue
            if (row.name, row.version) == (package.name, package.package.version):
                continue
            contents = contents_of_row(row, context.rules)
            if contents.kernels.cuda == majors[0] and contents.verdict(context.machine).works:
                fitting.append(row)
        if not fitting:
            return None
        best = max(fitting, key=lambda row: version_of(row.version))
        pin = PinSpec(best.name, best.version)
        removed = () if best.name == package.name else (PinSpec.of(package),)
        change = Change(removed=removed, installed=(pin,), asked=(f"{pin.name}<={pin.version}",))
        return Cure(cures.install([pin.name]), change)

    def _addition(self, requirements: tuple[str, ...], culprit: Installed) -> Change:
        change = Change(culprit.is_conda, asked=requirements)
        for text in requirements:
            if pins := self._fitting_pins(text, culprit):
                change = replace(change, installed=(*change.installed, *pins))
            else:
                change = replace(change, unpinned=(*change.unpinned, text))
        return change

    def _fitting_pins(self, text: str, culprit: Installed) -> list[PinSpec]:
        """Pin a fitting release. An installer would take the newest, which may not fit."""
        name = normalize(required_name(text))
        is_covered = not culprit.is_conda and self._context.rules.covering(PYPI, name)
        is_exact = "==" in text and not text.endswith("*")
        if not is_covered or name == culprit.name or is_exact or not self._context.machine.gpus:
            return []
        action = self.add([Requirement(text)])
        if not action or not action.change:
            return []
        return [pin for pin in action.change.installed if pin.name == name]

    def _in_words(self, flaw: Flaw, culprit: Installed) -> str:
        if flaw.mend is not Mend.REPLACE_EXTENSION:
            return cures.by_hand(flaw)
        # The oldest torch that an extension allows is, as a rule, the one that it was built with.
        wanted = self._environment.requirement(culprit, flaw.beside[0].name)
        return cures.by_hand(flaw, wanted if wanted and wanted.specifier else None)


def _adding(requirements: tuple[str, ...], is_conda: bool = False) -> Cure:
    change = Change(is_conda, unpinned=requirements, asked=requirements)
    return Cure(cures.ADD.format(listed(requirements)), change)


def _uses_gpu(fit: WorkingSet | None) -> bool:
    return bool(fit and fit.packages and fit.packages[0].outcome in (Outcome.RUNS, Outcome.JIT))
