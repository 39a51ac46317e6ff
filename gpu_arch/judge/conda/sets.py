"""Turns a conda solution or environment into the `ReleaseSet` that the judge takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpu_arch.base.names import CONDA
from gpu_arch.evidence import Contents
from gpu_arch.judge.conda.builds import CondaBuilds, artifact_of, is_for_cuda, package_of
from gpu_arch.judge.conda.records import ARCH_FLOOR, TOOLKIT, Environment, Record, reach, same_file
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.sets import Member, Presence, ReleaseSet
from gpu_arch.model import Evidence, KernelSet, Outcome
from gpu_arch.packages.conda_spec import is_cpu_build

CPU_ONLY = "cpuonly"


class Request(NamedTuple):
    """Says what a command asks for."""

    #: The packages that it names, or means to update.
    named: Collection[str] = ()
    #: The installed packages that must fit too. The others stay as they are.
    replace: Collection[str] = ()
    #: Whether the user chose the toolkit, which then stays even if it has dropped a GPU.
    any_toolkit: bool = False
    #: The packages that are installed anew even if they are there.
    reinstalled: Collection[str] = ()
    #: The name and build pattern of each spec and pin. `CPU_ONLY` stands for every package.
    patterns: Collection[tuple[str, str]] = ()
    #: Lists a package's builds in the channels. None where the channels are not read.
    offered: Callable[[str], Sequence[Record]] | None = None
    #: Whether `offered` may lack older builds.
    is_partial: bool = False


@dataclass(eq=False)
class Members:
    """Builds the sets of one command. `installed` is what `prefix` holds before the command."""

    builds: CondaBuilds
    request: Request
    installed: Environment = field(default_factory=dict)
    prefix: str = ""

    def is_new(self, record: Record) -> bool:
        return not same_file(record, self.installed.get(record.name))

    def assess(self, record: Record) -> Assessment | None:
        """Judge a build that is about to be installed, or to stay."""
        if record.name == ARCH_FLOOR and ARCH_FLOOR not in self.request.replace:
            return None  # a solver takes the highest that it can, whatever the packages need
        if self.is_new(record):
            assessment = self.builds.offered(record, read=True)
        else:
            # Only the environment's own record lists the installed files.
            assessment = self.builds.installed(self.installed[record.name], self.prefix)
        if assessment and record.name == TOOLKIT and self.request.any_toolkit:
            return replace(assessment, rejected=False)
        return assessment

    def of(
        self, packages: Environment, first: ReleaseSet | None = None, stuck: Collection[str] = ()
    ) -> ReleaseSet:
        """Make a solution's set. For a later solution, `first` is the solver's own.

        `stuck` names installed packages that the command does not let change, as with --no-deps.
        """
        request = self.request
        new = {name for name, record in packages.items() if self.is_new(record)}
        new.update(request.reinstalled)
        requested = new.intersection(request.named).union(request.replace).difference(stuck)
        involved = reach(packages, [*request.named, *request.replace, *new])
        # Another build of a reinstalled package may need other releases of its dependencies.
        free_to_follow = reach(packages, request.reinstalled)

        members = []
        for name, record in sorted(packages.items()):
            # A package that the command does not involve gets no verdict, which may cost a read.
            member = Member(package_of(record), presence=Presence.BYSTANDER)
            if name in involved:
                member = Member(
                    member.package, self.assess(record), Presence.KEPT, name in requested
                )
            if name in new or (name in free_to_follow and member.outcome is not Outcome.FAILS):
                member = replace(member, presence=Presence.NEW)
            rival = first.counterpart(member) if first else None
            if first and member.is_new and str(rival) != str(member):
                member = replace(member, displaced=rival or member)
            members.append(self._with_cpu_facts(member, packages) if member.is_new else member)
        return ReleaseSet(members)

    def _with_cpu_facts(self, member: Member, packages: Environment) -> Member:
        """Say whether a CPU build is expected. One with no rule is known by its lack of CUDA."""
        name, context = member.name, self.builds.context
        before = member.displaced.assessment if member.displaced else None
        has_variants = name in context.rules.preferring_cuda or (before and before.kernels.groups)
        is_unjudged = member.outcome is Outcome.UNKNOWN and not context.rules.of(CONDA, name)
        if has_variants and is_unjudged and not is_for_cuda(member.package):
            if self._expects_cpu(name, packages):
                return replace(member, is_cpu_expected=True)
            no_code = Contents(KernelSet(evidence=Evidence.DECLARED))
            artifact = artifact_of(packages[name])
            return replace(member, assessment=Assessment.of(artifact, no_code, context.machine))

        may_be_cpu = member.outcome is Outcome.CPU or is_cpu_build(member.package.build)
        if may_be_cpu and (member.assessment or member.is_requested):
            return replace(member, is_cpu_expected=self._expects_cpu(name, packages))
        return member

    def _expects_cpu(self, name: str, packages: Environment) -> bool:
        """Tell whether the user has a package for the CPU, asks for that, or has no choice."""
        request, project = self.request, {name, *self.builds.family(name)}
        old = self.installed.get(name)
        if old and not is_for_cuda(package_of(old)) and project.isdisjoint(request.reinstalled):
            return True

        for_cpu = [one for one, pattern in request.patterns if _asks_for_cpu(one, pattern)]
        if CPU_ONLY in for_cpu or project & reach(packages, for_cpu):
            return True

        builds = self._cuda_builds(name)
        for one, pattern in request.patterns:
            if one == name:
                builds = [build for build in builds if fnmatchcase(build, pattern or "*")]
        return not builds

    def _cuda_builds(self, name: str) -> list[str]:
        """List a package's CUDA builds. The catalog stands in for what is not read."""
        offered = self.request.offered
        known = list(map(package_of, offered(name))) if offered else []
        if not offered or self.request.is_partial:
            known += [
                row.artifact().package for row in self.builds.context.catalog.builds(CONDA, name)
            ]
        return [package.build for package in known if is_for_cuda(package)]


def _asks_for_cpu(name: str, pattern: str) -> bool:
    """Tell whether a spec is like `cpuonly`, `pytorch-cpu` or `jaxlib=*=cpu*`."""
    return "cpu" in name.replace("cpuinfo", "") or "cpu" in pattern
