"""From a flaw's own ways out, its moves and its additions, to a change."""

from __future__ import annotations

from dataclasses import replace

from packaging.requirements import Requirement

from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Change, Pin, Search
from gpu_arch.doctor.installers import Installer
from gpu_arch.doctor.repair import Repair
from gpu_arch.evidence import contents_of_row
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.decision import is_avoided
from gpu_arch.judge.flaw import Flaw, Mend, Move
from gpu_arch.packages.interpreter import version_of
from gpu_arch.report.words import listed


class Cures:
    def __init__(self, context: Context, environment: Environment, repair: Repair) -> None:
        self._context = context
        self._environment = environment
        self._repair = repair
        self._installer = Installer(environment)

    def action_for(self, flaw: Flaw) -> Action:
        culprit = self._environment.package_of(flaw.culprit)
        if flaw.mend is Mend.FOLLOW_FRAMEWORK:
            return self._repair.replace(culprit)
        if flaw.mend is Mend.REINSTALL:
            return self._repair.reinstall(culprit)

        # What is certain to help comes before a search.
        moves = self._moves_to_make(flaw)
        for move in moves:
            if action := self._within_range(move) or self._for_the_same_cuda(move, flaw):
                return action
        if flaw.additions:
            return self._add(flaw, culprit)
        for move in moves:
            package = self._environment.package_of(move.member)
            if not package.is_conda:
                is_extension = flaw.mend is Mend.REPLACE_EXTENSION
                otherwise = self._in_words(flaw, culprit)
                search = Search(package.name, flaw.finding_id, is_extension, otherwise)
                advice = f"Find a release of {package.name} that works here, by trying a few:"
                return self._installer.action(advice, Change(searched=search))
        return Action(self._in_words(flaw, culprit))

    def _moves_to_make(self, flaw: Flaw) -> list[Move]:
        """Nothing is replaced for a mere doubt. Nor is the framework, or what the user built."""
        if not (flaw.fails or is_avoided(flaw) or flaw.mend is Mend.PROVIDE_LIBRARY):
            return []
        moves = []
        for move in flaw.moves:
            package = self._environment.package_of(move.member)
            if not package.direct and not self._context.rules.is_framework(package.name):
                moves.append(move)
        return moves

    def _within_range(self, move: Move) -> Action | None:
        if not move.within:
            return None
        package = self._environment.package_of(move.member)
        requirement = package.name + move.within
        change = Change(package.is_conda, unpinned=(requirement,))
        return self._installer.action(f"Install {requirement}:", change)

    def _for_the_same_cuda(self, move: Move, flaw: Flaw) -> Action | None:
        """The catalog's newest build that fits, and is for the CUDA major of the rest."""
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
            contents = contents_of_row(row, context.rules)
            if contents.kernels.cuda == majors[0] and contents.verdict(context.machine).works:
                fitting.append(row)
        if not fitting:
            return None
        best = max(fitting, key=lambda row: version_of(row.version))
        pin = Pin(best.name, best.version)
        removed = () if best.name == package.name else (Pin.of(package),)
        advice = f"Install {pin}, which is for CUDA {majors[0]} as the rest is:"
        return self._installer.action(advice, Change(removed=removed, installed=(pin,)))

    def _add(self, flaw: Flaw, culprit: Installed) -> Action:
        change = Change(culprit.is_conda)
        for text in flaw.additions:
            if pins := self._fitting_pins(text, culprit):
                change = replace(change, installed=(*change.installed, *pins))
            else:
                change = replace(change, unpinned=(*change.unpinned, text))
        names = [*map(str, change.installed), *change.unpinned]
        return self._installer.action(f"Install {listed(names)}:", change)

    def _fitting_pins(self, text: str, culprit: Installed) -> list[Pin]:
        """An installer would take the newest cuDNN of a range, which may not fit."""
        name = normalize(required_name(text))
        is_covered = not culprit.is_conda and self._context.rules.covering(PYPI, name)
        if not is_covered or "==" in text or not self._context.machine.gpus:
            return []
        action = self._repair.add([Requirement(text)])
        if not action or not action.change:
            return []
        return [pin for pin in action.change.installed if pin.name == name]

    def _in_words(self, flaw: Flaw, culprit: Installed) -> str:
        if not flaw.cure:
            ways = [move.member.name + move.within for move in flaw.moves] or [culprit.name]
            return f"Install another release of {' or '.join(ways)}."
        if flaw.mend is not Mend.REPLACE_EXTENSION:
            return flaw.cure
        # The oldest torch that an extension allows is, as a rule, the one that it was built with.
        framework = flaw.beside[0].name
        wanted = self._environment.requirement(culprit, framework)
        if not wanted or not wanted.specifier:
            return flaw.cure
        return f"{flaw.cure} Or go back to the {framework} of its time; it states {wanted}."
