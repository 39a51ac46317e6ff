"""What to do about each package that is wrong."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property

from packaging.requirements import Requirement

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.exchange import Exchange, only_on_request
from gpu_arch.doctor.findings import Action, Change, Pin
from gpu_arch.doctor.installers import Installer
from gpu_arch.evidence.installed import Installed
from gpu_arch.model import Machine, Outcome
from gpu_arch.model.architectures import is_jetson
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report.advice import JETSON_WHEELS
from gpu_arch.report.words import listed
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.working_set import WorkingSet
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.frameworks import framework_in


class Repair:
    def __init__(self, context: Context, environment: Environment) -> None:
        self._context = context
        self._environment = environment
        self._python = environment.python
        self._installer = Installer(environment)
        self._exchange = Exchange(context, environment, self._installer)

    @cached_property
    def compilers(self) -> Compilers:
        framework = None
        with contextlib.suppress(OSError):  # lost files have a finding of their own
            framework = framework_in(self._python.folders, self._context.rules)
        return Compilers(self._context, framework, os.environ)

    def can_replace(self, package: Installed) -> bool:
        """Whether the catalog knows builds of its project. conda's need no rule for that."""
        ecosystem, rules = package.package.ecosystem, self._context.rules
        names = rules.family(ecosystem, package.name)
        if package.is_conda and not rules.of(ecosystem, package.name):
            names = (package.name,)
        return bool(self._context.catalog.builds(ecosystem, *names))

    def replace(self, package: Installed) -> Action:
        """For wheels, every package gets the same action, which mends them all."""
        if package.is_conda:
            framework = self._environment.framework
            rule = self._environment.rule_of(package)
            # Its libraries are packages of their own, which follow it.
            if framework and rule and framework.name in rule.conda:
                return self._from_conda(framework.name)
            return self._from_conda(package.name)
        if self._exchange.includes(package) and self._exchange.action:
            return self._exchange.action
        return self._nothing_fits(package.name)

    def install(self, name: str, needers: Sequence[Installed]) -> Action:
        """For a covered package that is missing."""
        has_gpu = bool(self._context.machine.gpus)
        rule = self._context.rules.covering(PYPI, name)
        if rule and rule.conda and all(needer.is_conda for needer in needers):
            if has_gpu:
                return self._from_conda(rule.conda[0])
            return self._installer.action("Install it:", Change(True, unpinned=rule.conda[:1]))
        wanted = Requirement(name)
        for needer in needers:
            if pin := self._environment.requirement(needer, name):
                wanted.specifier &= pin.specifier
        if not has_gpu:
            return self._installer.action("Install it:", Change(unpinned=(str(wanted),)))
        return self._exchange.action_for([Wanted(wanted)]) or self._nothing_fits(name)

    def add(self, requirements: Sequence[Requirement]) -> Action | None:
        return self._exchange.action_for([Wanted(requirement) for requirement in requirements])

    def reinstall(self, *packages: Installed, without: Sequence[Installed] = ()) -> Action:
        """Put the files of packages back, after removing those that write over them."""
        advice = f"Put back the files of {listed([package.name for package in packages])}"
        if any(package.direct for package in packages):
            if without:
                advice += f", after removing {listed([other.name for other in without])},"
            return Action(f"{advice} by installing it again from where it came.")
        restored = tuple(Pin.of(package, self._index_of(package)) for package in packages)
        change = Change(packages[0].is_conda, tuple(map(Pin.of, without)), restored=restored)
        return only_on_request(self._installer.action(f"{advice}:", change), self._context)

    def _index_of(self, package: Installed) -> str:
        """The publisher's index that a version's local tag names, or the user's mirror of it."""
        rule = self._environment.rule_of(package)
        if not rule or package.is_conda:
            return ""
        return self._context.publisher_index_url(rule, package.package.version.partition("+")[2])

    def rebuild(self, package: Installed) -> Action:
        """For a package that the catalog knows nothing of."""
        environment, name = self._environment, package.name
        capabilities = ";".join(str(gpu.capability) for gpu in self._context.machine.distinct)
        build = f"build it from source for {capabilities}"
        rule = environment.framework_rule
        if rule and rule.arch_list_variable and package in environment.needing(rule.pypi[0]):
            build = f'build it from source with {rule.arch_list_variable}="{capabilities}"'
        compiler = ""
        if self.compilers.trouble:
            compiler = f" For that, {self.compilers.trouble}. {self.compilers.cure()}"
        if package.direct:
            return Action(f"Get a build of {name} that fits, or {build}.{compiler}")
        how = "" if package.is_conda else f" (`gpu-arch check {name}==VERSION` judges one)"
        return Action(f"Install a release of {name} that fits{how}, or {build}.{compiler}")

    def _from_conda(self, name: str) -> Action:
        from gpu_arch.resolve.conda_advice import catalogued_pins  # loads rattler

        specs = catalogued_pins(self._context, name, self._python.interpreter)
        if not specs:
            return self._nothing_fits(name, CONDA)
        pins = tuple(Pin(spec.name, spec.versions, spec.build) for spec in specs)
        change = Change(is_conda=True, installed=pins)
        return self._installer.action(
            f"Install {pins[0].name} {pins[0].version}, which fits:", change
        )

    def _nothing_fits(self, name: str, ecosystem: str = PYPI) -> Action:
        context, interpreter = self._context, self._python.interpreter
        any_driver = Machine(context.machine.gpus)
        if ecosystem == CONDA:
            from gpu_arch.resolve.conda_advice import catalogued_pins  # loads rattler

            would_fit = bool(catalogued_pins(context.for_machine(any_driver), name, interpreter))
            fits = False
        else:
            advice = Advice.offline(context, Listing(interpreter), [Wanted(Requirement(name))])
            fits = _uses_gpu(advice.best)
            would_fit = _uses_gpu(advice.with_newer_driver())
        if fits:
            return Action(
                f"No known release of {name} that fits goes with the other packages here. "
                f"`gpu-arch suggest {name}` gives one for a new environment."
            )
        if any(is_jetson(gpu.capability) for gpu in context.machine.gpus):
            return Action(f"No known build of {name} fits. {JETSON_WHEELS}")
        if would_fit:
            return Action(f"Update the NVIDIA driver: no known build of {name} fits this one.")
        return Action(
            f"No known build of {name} for {self._python} fits {context.machine}. "
            f"`gpu-arch matrix {name}` shows what fits each GPU; another Python may have a build, "
            "and --gpu leaves out a GPU that you do not compute on."
        )


def _uses_gpu(fit: WorkingSet | None) -> bool:
    return bool(fit and fit.packages and fit.packages[0].outcome in (Outcome.RUNS, Outcome.JIT))
