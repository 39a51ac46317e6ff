"""From conda's own solution to the one that is installed, or to a refusal."""

from __future__ import annotations

from conda_gpu_arch import intent
from conda_gpu_arch.attempts import Attempts, Solution
from conda_gpu_arch.records import TOOLKIT, stem
from conda_gpu_arch.refusal import UnfitError, refusal
from conda_gpu_arch.report import changes, cpu_builds, remarks
from conda_gpu_arch.search import NoFitError, Search
from conda_gpu_arch.session import Session
from conda_gpu_arch.toolkit import with_newest_toolkit
from gpu_arch.policy.messages import remark


def choose(session: Session, attempts: Attempts, plain: Solution, hide_arch: bool) -> Solution:
    searches: list[Search] = []
    try:
        asked = intent.asked_for(attempts, session.inspector, plain.packages)
        any_toolkit = intent.chose_toolkit(attempts, plain.packages)
        for replace in intent.replaceable(attempts, asked):
            searches.append(Search(attempts, session.inspector, replace, any_toolkit, hide_arch))
        search, solution = _first_fit(searches, plain)
        tell(session, search, plain, solution, asked | set(searches[0].replace))
    except UnfitError:
        attempts.rewind()  # conda may try again, with fewer packages frozen
        raise
    except Exception as error:
        new = [found for search in searches[:1] for found in search.set_aside]
        new = [found for found in new if found.record in plain.packages.values()]
        session.told.update(stem(found.record) for found in new)
        lines = filter(None, (remark(found.assessment) for found in new))
        session.step_aside(error, *(line.removeprefix("warning: ") for line in lines))
        return plain
    return solution


def tell(
    session: Session, search: Search, plain: Solution, solution: Solution, asked: set[str]
) -> None:
    """Says all or, after a fault, nothing."""
    said = [
        *changes(search, plain, solution),
        *remarks(search, solution, asked, session.told),
        *cpu_builds(search, plain, solution),
    ]
    for message in said:
        session.say(message)


def _first_fit(searches: list[Search], plain: Solution) -> tuple[Search, Solution]:
    for search in searches:
        try:
            return search, with_newest_toolkit(search, search.improve(plain))
        except NoFitError as error:
            cause = error.__cause__
    toolkit = plain.packages.get(TOOLKIT)
    chosen = search.any_toolkit and toolkit and search.inspector.by_metadata(toolkit)
    if chosen and not search.attempts.will_retry(cause):
        return search, plain  # nothing for that toolkit can run here, and the user chose it
    raise refusal(search, plain, cause)


def refusal_by_range(
    session: Session, attempts: Attempts, unranged: Solution, error: Exception
) -> Exception:
    """The error for a request that has the solution `unranged` only without `__cuda_arch`."""
    search = Search(attempts, session.inspector)
    names = [name for name, one in unranged.packages.items() if search.inspector.out_of_range(one)]
    search.set_aside += search.findings(unranged, names)
    return refusal(search, unranged, error) if names else error
