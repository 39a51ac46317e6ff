"""The error for a request that only unfit builds can meet. Each way out has been solved for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from conda.exceptions import CondaError, UnsatisfiableError
from conda.models.match_spec import MatchSpec

from conda_gpu_arch.messages.commands import conda_command, spec_of, without_credentials
from conda_gpu_arch.messages.variants import cpu_globs, cuda_globs
from conda_gpu_arch.solving.search import CommandSearch
from gpu_arch.model import Machine
from gpu_arch.policy.conda.records import ARCH_FLOOR, TOOLKIT, Solution, needs_arch, reach
from gpu_arch.policy.conda.sets import Members
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.messages import refusal_heading
from gpu_arch.report.words import LET_THROUGH
from gpu_arch.terminal import printable


class UnfitError(UnsatisfiableError):  # type: ignore[misc]
    """conda retries after this kind of error, so what it says is not printed before it is final."""

    def __init__(self, text: str, allow_retry: bool) -> None:
        self.allow_retry = allow_retry
        CondaError.__init__(self, text)  # the parent would compose a text of its own

    def __repr__(self) -> str:
        return str(self)


class _WayOut(NamedTuple):
    command: str
    #: Whether the kernels of all the builds that it changes are known.
    measured: bool

    def after(self, heading: str) -> str:
        caveat = "" if self.measured else " (not measured)"
        return f"{heading}{caveat}:\n  {self.command}"


def refusal(
    search: CommandSearch, own: Solution, last: Flaw, cause: BaseException | None
) -> UnfitError:
    """`own` is the flawed solution, `last` the flaw that stayed, and `cause` the solver's error."""
    attempts = search.attempts
    flaws = [exclusion.flaw for exclusion in search.set_aside]
    if last not in flaws:
        flaws.append(last)
    unfit = [member.name for flaw in flaws for member in flaw.parties]
    # The last to be set aside left no solution. A metapackage is named only if it is alone.
    with_code = [flaw for flaw in flaws if flaw.culprit.name not in (TOOLKIT, ARCH_FLOOR)]
    last = with_code[-1] if with_code else last
    culprit = last.culprit.name
    lines = _heading(last, flaws, search.members.builds.context.machine)

    blamed, parents = [], []
    for spec in (*attempts.specs, *attempts.history):
        needed = reach(own.packages, [spec.name])
        if not needed.isdisjoint(unfit):
            blamed.append(spec.name)
        if culprit in needed and spec.name != culprit:
            parents.append(str(spec))
    if parents:
        lines.append(f"It is needed by {', '.join(parents)}.")
    pins = [f"{pin.name} {pin.version or '*'}" for pin in attempts.pins if pin.name in unfit]
    if pins:
        lines.append(f"It is pinned: {', '.join(pins)}.")
    if not attempts.will_retry(cause):  # each way out costs a solve, and nobody would read it
        lines += _ways_out(search, own, blamed)
    lines.append(_how_to_install_anyway(search, own))

    text = "gpu-arch: " + "\n  ".join(map(printable, "\n".join(lines).split("\n")))
    if not getattr(cause, "allow_retry", True):  # the classic solver has nothing to add
        report = without_credentials(str(cause), attempts.solver.channels)
        text += f"\n\nWithout those builds, the solver says:\n{report.strip()}"
    return UnfitError(text, attempts.may_retry(cause))


def _heading(last: Flaw, flaws: list[Flaw], machine: Machine) -> list[str]:
    name = last.culprit.name
    if not last.of_kernels:
        return [f"no build of {name} that the request allows works here.", f"{last}."]
    rejections = []
    for flaw in flaws:
        if flaw.of_kernels and flaw.culprit.name == name and flaw.culprit.assessment:
            rejections.append(flaw.culprit.assessment)
    return refusal_heading(rejections, machine)


def _ways_out(search: CommandSearch, own: Solution, blamed: list[str]) -> Iterator[str]:
    """Commands that work, in which the `blamed` packages may have any version."""
    attempts, builds = search.attempts, search.members.builds
    machine = builds.context.machine

    # A package that has variants is held to its CUDA ones, or a CPU build would count as a fit.
    cuda_builds = {}
    for name in blamed:
        for glob in cuda_globs([own.packages[name]]):
            cuda_builds[name] = glob

    way_out = _loosened(search, blamed, cuda_builds)
    if way_out:
        yield way_out.after("The newest that fits")
        return
    if len(machine.distinct) > 1:
        for gpu in machine.distinct:
            alone = builds.for_machine(replace(machine, gpus=(gpu,)))
            members = Members(alone, search.members.request, attempts.installed, attempts.prefix)
            for_one = CommandSearch(attempts, members, search.hide_arch)
            way_out = _loosened(for_one, blamed, cuda_builds)
            if way_out:
                yield way_out.after(f"For GPU {gpu} alone, set GPU_ARCH_OVERRIDE={gpu.capability}")

    cpu_builds = {}
    for name in cuda_builds:
        globs = cpu_globs(attempts.solver.offered(name))
        if globs:
            cpu_builds[name] = globs[0]
    way_out = _loosened(search, blamed, cpu_builds) if cpu_builds else None
    if way_out:
        yield f"For the CPU only:\n  {way_out.command}"


def _loosened(search: CommandSearch, names: list[str], builds: Mapping[str, str]) -> _WayOut | None:
    """Solve the request with any version of some packages. `builds` has globs for some of those."""
    attempts = search.attempts
    kept = [spec for spec in attempts.specs if spec.name not in names]
    loose = []
    for name in names:
        loose.append(MatchSpec(name, build=builds[name]) if name in builds else MatchSpec(name))
    found = search.for_specs([*kept, *loose])
    if not found:
        return None
    packages = found.solution.packages
    changed = reach(packages, names) - {TOOLKIT}  # an unfit one stays only if the user chose it
    for flaw in found.settled.flaws:
        if flaw.fails and flaw.culprit.name in changed and not flaw.leaves_gpu_unused:
            return None

    specs = [str(spec) for spec in kept]
    specs += [spec_of(packages[name], with_build=name in builds) for name in names]
    verb = "install" if attempts.installed else "create"
    command = conda_command(verb, attempts.prefix, specs, attempts.solver.channels)
    assessments = [member.assessment for member in found.settled.releases if member.name in changed]
    return _WayOut(command, all(one.kernels.known for one in assessments if one))


def _how_to_install_anyway(search: CommandSearch, own: Solution) -> str:
    """Solvers hold the lowest GPU to a declared range themselves, whatever our mode."""
    ranged = list(filter(search.members.builds.out_of_range, own.packages.values()))
    if not ranged or any(map(needs_arch, ranged)):
        return LET_THROUGH
    return 'To install it anyway, set CONDA_OVERRIDE_CUDA_ARCH="".'
