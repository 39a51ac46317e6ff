"""From conda's own solution to the one that is installed, or to a refusal."""

from __future__ import annotations

from conda.base.context import context

from conda_gpu_arch.messages.refusal import UnfitError, refusal
from conda_gpu_arch.messages.report import changes, remarks
from conda_gpu_arch.session import Session, step_aside
from conda_gpu_arch.solving import intent
from conda_gpu_arch.solving.attempts import Attempts
from conda_gpu_arch.solving.search import CommandSearch
from conda_gpu_arch.solving.toolkit import with_newest_toolkit
from gpu_arch.errors import GpuArchError
from gpu_arch.policy.conda.records import TOOLKIT, Solution
from gpu_arch.policy.conda.search import Found
from gpu_arch.policy.conda.sets import Members, Request


def choose(session: Session, attempts: Attempts, own: Solution, hide_arch: bool) -> Solution:
    """The solution to install in place of conda's `own`. Raises `UnfitError` if there is none."""
    asked = intent.asked_for(attempts, session.builds, own.packages)
    replaceable = intent.replaceable(attempts, asked)
    named = asked | replaceable[0]
    reinstalled = [spec.name for spec in attempts.specs] if context.force_reinstall else []
    any_toolkit = intent.chose_toolkit(attempts, own.packages)
    for_cpu = intent.for_cpu(attempts)
    searches = []
    for replace in replaceable:
        request = Request(
            named, replace, any_toolkit, reinstalled, for_cpu, attempts.solver.offered
        )
        members = Members(session.builds, request, attempts.installed, attempts.prefix)
        searches.append(CommandSearch(attempts, members, hide_arch))

    try:
        search, found = _first_fit(searches, own)
        # All is composed before anything is said, so that a fault leaves no half of a report.
        messages = [*changes(search, own, found), *remarks(search, found, named, session.told)]
    except UnfitError:
        attempts.rewind()  # conda may try again, with fewer packages frozen
        raise
    except Exception as error:
        # Even an error of conda's is our fault here, since its own solve went well.
        step_aside(error, *_flaws_of_own_solution(searches[0]))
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
            return search, with_newest_toolkit(search, found)

    toolkit = own.packages.get(TOOLKIT)
    members = search.members
    chose_unfit_toolkit = (
        members.request.any_toolkit and toolkit and members.builds.by_metadata(toolkit)
    )
    if chose_unfit_toolkit and not search.attempts.will_retry(search.cause):
        # Nothing for that toolkit can run here, and the user chose it.
        return search, search.as_it_is(own)
    assert flaw
    raise refusal(search, own, flaw, search.cause)


def _flaws_of_own_solution(search: CommandSearch) -> list[str]:
    """What had been learnt before a fault."""
    return [str(one.flaw) for one in search.set_aside if not one.flaw.culprit.displaced]


def refusal_by_range(
    session: Session, attempts: Attempts, without_arch: Solution, error: Exception
) -> Exception:
    """The error for a request that has a solution only without `__cuda_arch`."""
    packages = without_arch.packages
    names = [name for name, record in packages.items() if session.builds.out_of_range(record)]
    if not names:
        return error
    request = Request({spec.name for spec in attempts.specs}, replace=names)
    members = Members(session.builds, request, attempts.installed, attempts.prefix)
    search = CommandSearch(attempts, members)
    flaws = search.as_it_is(without_arch).settled.flaws
    by_range = [flaw for flaw in flaws if flaw.culprit.name in names]
    return refusal(search, without_arch, by_range[-1], error)
