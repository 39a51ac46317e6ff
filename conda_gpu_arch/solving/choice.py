"""Replaces the flawed builds in conda's own solution, and tells the user what changed."""

from __future__ import annotations

from collections.abc import Iterator

from conda.base.constants import UpdateModifier
from conda.base.context import context
from conda.models.version import VersionOrder

from conda_gpu_arch.session import Session, step_aside
from conda_gpu_arch.solving.advice import Adviser, UnfitError, refusal
from conda_gpu_arch.solving.attempts import Attempts, CommandSearch
from gpu_arch.base.names import CONDA, required_name
from gpu_arch.errors import GpuArchError
from gpu_arch.judge import decision
from gpu_arch.judge.conda.builds import CondaBuilds
from gpu_arch.judge.conda.records import (
    ARCH_FLOOR,
    TOOLKIT,
    Environment,
    Record,
    Solution,
    is_toolchain,
    reach,
    same_file,
    stem,
    toolkit_major,
)
from gpu_arch.judge.conda.search import Found
from gpu_arch.judge.conda.sets import Members, Request, asks_for_cpu
from gpu_arch.judge.flaw import Flaw
from gpu_arch.model import Outcome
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
        messages = [*_choices(search, own, found), *_warnings(search, own, found, session.told)]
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
            return search, _with_newest_toolkit(search, found)

    toolkit = own.packages.get(TOOLKIT)
    members = search.members
    chose_unfit_toolkit = (
        members.request.any_toolkit and toolkit and members.builds.by_metadata(toolkit)
    )
    if chose_unfit_toolkit and not search.attempts.will_retry(search.attempts.failure):
        # Nothing for that toolkit can run here, and the user chose it.
        return search, search.as_it_is(own)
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
    any_toolkit, for_cpu = False, []
    for spec in (*attempts.wanted, *attempts.pins):
        if is_toolchain(spec.name) and spec.name in packages and spec.match(packages[spec.name]):
            any_toolkit = True
        if asks_for_cpu(spec.name, str(spec.get_raw_value("build"))):
            for_cpu.append(spec.name)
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
    request = Request(
        asked | most, most, any_toolkit, reinstalled, for_cpu, attempts.solver.offered
    )
    return [request] if most == least else [request, request._replace(replace=least)]


def _is_metapackage_of(parent: Record, child: Record) -> bool:
    """Tell whether `parent` pins the exact build of a `child` of its own release."""
    pins = (spec.split() for spec in parent.depends if required_name(spec) == child.name)
    return parent.version == child.version and any(len(pin) == 3 for pin in pins)


def _with_newest_toolkit(search: CommandSearch, found: Found) -> Found:
    """Take the newest CUDA major that fits, if that gives the same releases.

    Denied CUDA 13, libmamba may pass over a release's CUDA 12 build for its CUDA 11 build.
    """
    taken = found.solution.packages.get(TOOLKIT)
    was_excluded = any(exclusion.name == TOOLKIT for exclusion in search.set_aside)
    if not was_excluded or not taken or not search.members.is_new(taken):
        return found

    majors = {}
    for record in search.attempts.solver.offered(TOOLKIT):
        if not search.members.builds.by_metadata(record):
            majors[record] = toolkit_major(record) or 0
    newest = max(majors.values(), default=0)
    if newest <= (toolkit_major(taken) or 0):
        return found

    older = [record for record, major in majors.items() if major < newest]
    other = search.for_specs(search.attempts.specs, without=older)
    if other and _is_as_good(search, other, found):
        return other
    return found


def _is_as_good(search: CommandSearch, other: Found, found: Found) -> bool:
    """Tell whether `other` moves no more installed packages, and lowers no package that matters."""
    has_more_flaws = len(other.settled.flaws) > len(found.settled.flaws)
    if has_more_flaws or TOOLKIT not in other.solution.packages:
        return False
    wanted = {spec.name for spec in search.attempts.wanted}
    for name, record in found.solution.packages.items():
        rival = other.solution.packages.get(name)
        if not search.members.is_new(record) and not same_file(record, rival):
            return False
        matters = name in wanted or TOOLKIT in map(required_name, record.depends)
        if matters and rival and VersionOrder(rival.version) < VersionOrder(record.version):
            return False
    return True


def _choices(search: CommandSearch, own: Solution, found: Found) -> Iterator[str]:
    """Say what was taken in place of conda's own choice, and which packages that holds back."""
    releases, builds = found.settled.releases, search.members.builds
    wanted = [spec.name for spec in search.attempts.wanted]
    # The first exclusion that changed each project, under the name by which the user knows it.
    flaws: dict[str, Flaw] = {}
    for exclusion in found.settled.exclusions:
        before, after = exclusion.move.member, releases.counterpart(exclusion.move.member)
        if not after or (after.package, after.assessment) != (before.package, before.assessment):
            names = [name for name in builds.family(before.name) if name in wanted]
            flaws.setdefault(names[0] if names else before.name, exclusion.flaw)
    # That a metapackage follows the other packages needs no line.
    for name in [name for name in flaws if name not in _METAPACKAGES] or flaws:
        line = report.choice(releases.get(name, CONDA), flaws[name], builds.context.machine)
        yield report.with_details([line], [flaws[name]], context.verbose)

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


def _warnings(search: CommandSearch, own: Solution, found: Found, told: set[str]) -> Iterator[str]:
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
            command = Adviser(search, own).for_gpus(is_carried_out=True)
            if command or flaw.fails or flaw.culprit.displaced:
                yield _warning(flaw, report.cuda_build(command))
        elif any(member.is_new for member in flaw.involved):
            yield _warning(flaw, report.cure(flaw))
        elif flaw.fails and name in names:
            dependents = [other for other in new if name in reach(packages, [other])]
            dependents.sort(key=lambda other: other not in request.named)
            yield _warning(flaw, report.already_installed(dependents))


def _warning(flaw: Flaw, remedy: str) -> str:
    return report.with_details([f"warning: {flaw}", remedy], [flaw], context.verbose)
