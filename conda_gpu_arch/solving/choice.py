"""Replaces the flawed builds in conda's own solution, and tells the user what changed.

`advice` is slow to import and most commands need none, so it is imported where it is used.
"""

from __future__ import annotations

from collections.abc import Iterator

from conda.base.constants import DepsModifier, UpdateModifier
from conda.base.context import context
from conda.models.version import VersionOrder

from conda_gpu_arch.session import Session, step_aside
from conda_gpu_arch.solving.attempts import Attempts, UnfitError, build_patterns
from conda_gpu_arch.solving.search import CommandSearch
from gpu_arch.base.names import CONDA, required_name
from gpu_arch.errors import GpuArchError
from gpu_arch.judge import decision
from gpu_arch.judge.conda.builds import CondaBuilds, is_for_cuda, package_of
from gpu_arch.judge.conda.records import (
    ARCH_FLOOR,
    TOOLKIT,
    Environment,
    Record,
    Solution,
    Spec,
    is_toolchain,
    reach,
    stem,
)
from gpu_arch.judge.conda.search import Found
from gpu_arch.judge.conda.sets import CPU_ONLY, Members, Request
from gpu_arch.judge.flaw import Flaw
from gpu_arch.model import Outcome
from gpu_arch.packages.interpreter import version_of
from gpu_arch.report import conda as report
from gpu_arch.report.installs import remark

_METAPACKAGES = (TOOLKIT, ARCH_FLOOR)


def choose(session: Session, attempts: Attempts, own: Solution, hide_arch: bool) -> Solution:
    """Return the solution to install in place of conda's `own`, or raise `UnfitError`."""
    searches = []
    for request in _requests(attempts, session.builds, own.packages):
        members = Members(session.builds, request, attempts.installed, attempts.prefix)
        searches.append(CommandSearch(attempts, members, hide_arch))
    try:
        search, found = _first_fit(searches, own)
        # Every message is made before one is printed, so that a fault leaves no half of a report.
        messages = [*_choices(search, own, found), *_warnings(search, found, session.told)]
    except UnfitError:
        attempts.rewind()  # conda may try again, with fewer packages frozen
        raise
    except Exception as error:
        # Even an error of conda's is our fault here, since its own solve went well.
        known = [one.flaw for one in searches[0].set_aside if not one.flaw.culprit.displaced]
        step_aside(error, *map(str, known))
        raise GpuArchError("the solve must be made again without the plugin") from error
    for message in messages:
        session.say(message)
    return found.solution


def _first_fit(searches: list[CommandSearch], own: Solution) -> tuple[CommandSearch, Found]:
    """Try to replace all that the user may mean, and then less."""
    for search in searches:
        found = search.improve(own)
        flaw = found.settled.refusal
        if not flaw:
            return search, found

    toolkit = own.packages.get(TOOLKIT)
    members = search.members
    chose_unfit_toolkit = (
        members.request.any_toolkit and toolkit and members.builds.by_metadata(toolkit)
    )
    if chose_unfit_toolkit and not search.attempts.will_retry(search.attempts.failure):
        # Nothing for that toolkit can run here, and the user chose it.
        return search, search.as_it_is(own)
    from conda_gpu_arch.solving.advice import refusal

    assert flaw
    raise refusal(search, own, flaw, search.attempts.failure)


def refusal_by_range(
    session: Session, attempts: Attempts, without_arch: Solution, error: Exception
) -> Exception:
    """Return the error for a request that has a solution only without `__cuda_arch`."""
    packages = without_arch.packages
    names = [name for name, record in packages.items() if session.builds.out_of_range(record)]
    if not names:
        return error
    from conda_gpu_arch.solving.advice import refusal

    request = Request(
        {spec.name for spec in attempts.specs}, names, offered=attempts.solver.offered
    )
    members = Members(session.builds, request, attempts.installed, attempts.prefix)
    search = CommandSearch(attempts, members)
    flaws = search.as_it_is(without_arch).settled.flaws
    by_range = [flaw for flaw in flaws if flaw.culprit.name in names]
    return refusal(search, without_arch, by_range[-1], error)


def _requests(attempts: Attempts, builds: CondaBuilds, packages: Environment) -> list[Request]:
    """Interpret the command: first as replacing all that the user may mean, then the least."""
    asked = reach(packages, (spec.name for spec in attempts.specs), _is_metapackage_of)
    asked = asked.union(*map(builds.family, asked))
    specs = [*attempts.wanted, *attempts.pins]
    any_toolkit = any(_chooses_toolkit(spec, packages) for spec in specs)
    patterns = build_patterns(specs)
    if attempts.option("deps_modifier") == DepsModifier.NO_DEPS:
        patterns.append((CPU_ONLY, ""))  # a CUDA build would lack its libraries
    reinstalled = [spec.name for spec in attempts.specs] if context.force_reinstall else []

    # A pin with a name alone tells conda to keep whichever build is installed.
    locked = {pin.name for pin in attempts.pins if pin.is_name_only_spec}
    installed, modifier = attempts.installed, attempts.option("update_modifier")
    least = asked.intersection(installed) - locked
    if modifier == UpdateModifier.SPECS_SATISFIED_SKIP_SOLVE:
        most = least = set()
    elif modifier == UpdateModifier.UPDATE_ALL:
        most = set(installed) - locked
    elif modifier == UpdateModifier.UPDATE_DEPS:
        most = reach(installed, least) - locked
    else:
        most = reach(installed, least, lambda _, child: child.name in _METAPACKAGES) - locked
    solver = attempts.solver
    request = Request(
        asked | most, most, any_toolkit, reinstalled, patterns, solver.offered, solver.is_partial
    )
    return [request] if most == least else [request, request._replace(replace=least)]


def _chooses_toolkit(spec: Spec, packages: Environment) -> bool:
    """Tell whether a spec names a version of CUDA, and allows no earlier major than was taken."""
    taken = packages.get(spec.name)
    if not taken or not is_toolchain(spec.name) or not spec.version or not spec.match(taken):
        return False
    return not spec.version.match(f"{version_of(taken.version).major - 1}.99")


def _is_metapackage_of(parent: Record, child: Record) -> bool:
    """Tell whether `parent` pins the exact build of a `child` of its own release."""
    pins = (spec.split() for spec in parent.depends if required_name(spec) == child.name)
    return parent.version == child.version and any(len(pin) == 3 for pin in pins)


def _choices(search: CommandSearch, own: Solution, found: Found) -> Iterator[str]:
    """Say what was taken in place of conda's own choice, and which packages that holds back."""
    releases, builds = found.settled.releases, search.members.builds
    wanted = [spec.name for spec in search.attempts.wanted]
    # The first exclusion that changed each project, under the name by which the user knows it.
    flaws: dict[str, Flaw] = {}
    for exclusion in found.settled.exclusions:
        before, after = exclusion.move.member, releases.counterpart(exclusion.move.member)
        if not after or (after.package, after.assessment) != (before.package, before.assessment):
            names = [name for name in builds.family(before.name) if name in (*wanted, *flaws)]
            flaws.setdefault(names[0] if names else before.name, exclusion.flaw)
    # That a metapackage follows the other packages needs no line.
    for name in [name for name in flaws if name not in _METAPACKAGES] or flaws:
        flaw = flaws[name]
        # jax may stay at its release while jaxlib, which has the CUDA build, goes back.
        taken = releases.get(flaw.culprit.name if flaw.leaves_gpu_unused else name, CONDA)
        line = report.choice(taken, flaw, builds.context.machine)
        yield report.with_details([line], [flaw], context.verbose)

    explained = set(flaws).union(*map(builds.family, flaws))
    for name in wanted if flaws else ():
        best, ours = own.packages.get(name), found.solution.packages.get(name)
        if name in explained or not best or not ours:
            continue
        if VersionOrder(ours.version) < VersionOrder(best.version):
            needed = reach(own.packages, [name])
            causes = sorted(flaws.values(), key=lambda flaw: flaw.culprit.name not in needed)
            yield report.downgrade(
                name, ours.version, best.version, causes[0], builds.context.machine
            )


def _warnings(search: CommandSearch, found: Found, told: set[str]) -> Iterator[str]:
    """Warn of new builds, and of installed ones that were asked for or gain a dependent.

    The builds that need no second look once they are installed are added to `told`.
    """
    packages, releases = found.solution.packages, found.settled.releases
    request, shared = search.members.request, search.members.builds.context
    new = [member.name for member in releases if member.is_new]
    names = reach(packages, new).union(request.named)
    for member in releases:
        assessment = member.assessment
        if assessment and member.name in names:
            if assessment.kernels.known or assessment.verdict.fails:
                told.add(stem(packages[member.name]))
            if member.is_new and member.outcome in (Outcome.JIT, Outcome.UNKNOWN):
                yield from filter(None, [remark(assessment)])

    for flaw in decision.flaws(releases, shared.machine, shared.rules):
        name = flaw.culprit.name
        if name == TOOLKIT and request.any_toolkit:
            if name in names:
                yield _warning(flaw, report.TOOLKIT_IS_KEPT)
        elif flaw.leaves_gpu_unused:
            from conda_gpu_arch.solving.advice import Adviser

            command = Adviser(search, found.solution).for_gpus(is_carried_out=True)
            project = {name, *search.members.builds.family(name)}
            is_told = any(one.name in project for one in found.settled.exclusions)
            # Where the CPU build is our choice, that has been said.
            is_news = (flaw.fails or decision.is_avoided(flaw)) and not is_told
            if command or is_news:
                installed = search.attempts.installed.get(name)
                had_cuda = installed is not None and is_for_cuda(package_of(installed))
                yield _warning(flaw, report.cuda_build(command, had_cuda))
        elif any(member.is_new for member in flaw.involved):
            yield _warning(flaw, report.cure(flaw))
        elif flaw.fails and name in names:
            dependents = [other for other in new if name in reach(packages, [other])]
            dependents.sort(key=lambda other: other not in request.named)
            yield _warning(flaw, report.already_installed(dependents))


def _warning(flaw: Flaw, remedy: str) -> str:
    return report.with_details([f"warning: {flaw}", remedy], [flaw], context.verbose)
