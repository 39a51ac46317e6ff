"""Adds a check of the installed builds to `conda doctor`."""

from __future__ import annotations

from dataclasses import replace

from conda.base.context import context as conda_context
from conda.core.prefix_data import PrefixData
from conda.exceptions import CondaError
from conda.history import History

from conda_gpu_arch.session import allows, current
from conda_gpu_arch.solvers.base import Plan
from conda_gpu_arch.solving.advice import Adviser
from conda_gpu_arch.solving.attempts import Attempts, build_patterns
from conda_gpu_arch.solving.search import CommandSearch
from gpu_arch.base.settings import FILTER
from gpu_arch.base.terminal import printable
from gpu_arch.errors import GpuArchError
from gpu_arch.judge import decision
from gpu_arch.judge.conda.builds import CondaBuilds
from gpu_arch.judge.conda.records import by_name
from gpu_arch.judge.conda.sets import Members, Request
from gpu_arch.judge.flaw import Flaw
from gpu_arch.report import conda as report
from gpu_arch.resolve.conda_changes import SpecSearch, with_pins, with_specs_restored


def check(prefix: str, verbose: bool) -> None:
    session = current()
    packages = by_name(PrefixData(prefix).iter_records())
    of_concern = list(filter(session.concerns, packages.values()))
    if session.mistake:
        if of_concern:
            session.say(f"warning: {session.mistake}. No package is checked against the GPU.")
        return
    if not session.has_machine({record.subdir for record in of_concern or packages.values()}):
        return
    # The user has asked for this check, so it runs in every mode.
    context = replace(session.builds.context, settings=session.settings._replace(mode=FILTER))
    builds = CondaBuilds(context, allows, is_choosing=False)
    if (of_concern and not builds.filter.active) or not context.machine.gpus:
        return

    patterns = build_patterns(History(prefix).get_requested_specs_map().values())
    # Each package is judged as if it were installed now, so that a CPU build counts too.
    request = Request(reinstalled=packages, patterns=patterns)
    releases = Members(builds, request, packages, prefix).of(packages)
    flaws = decision.flaws(releases, context.machine, context.rules)
    if not (of_concern or flaws or any(member.assessment for member in releases)):
        return

    lines = list(report.health(releases, flaws, context.machine, verbose))
    curable = [flaw for flaw in flaws if flaw.leaves_gpu_unused or decision.is_avoided(flaw)]
    if curable:
        lines.append(report.replacement(_advice(prefix, builds, request, curable)))
    print("\n".join(map(printable, lines)), end="\n\n")


def _advice(prefix: str, builds: CondaBuilds, request: Request, flaws: list[Flaw]) -> str | None:
    """Find the command that ends some flaws, as a refusal does, with conda's solver."""
    names = {member.name for flaw in flaws for member in flaw.involved}
    backend = conda_context.plugin_manager.get_cached_solver_backend()
    attempts = Attempts(backend(prefix, conda_context.channels, conda_context.subdirs), (), {})
    request = request._replace(named=names, replace=names, offered=attempts.solver.offered)
    search = CommandSearch(attempts, Members(builds, request, attempts.installed, prefix))
    try:
        # The installed packages may rule this GPU out, so the first solve does not see it.
        own = attempts.again(Plan(hide_arch=True, repeated=True), [])
        return _Replacer(search, own).replacing(names, flaws) if own else None
    except (CondaError, GpuArchError):  # an unreadable channel, or a solver that we do not know
        return None


class _Replacer(Adviser):
    def replacing(self, names: set[str], flaws: list[Flaw]) -> str | None:
        # A solver keeps an installed CPU build for as long as the specs allow it.
        request = self._request
        for name in [flaw.culprit.name for flaw in flaws if flaw.leaves_gpu_unused]:
            request = request.changing(name, replace(request.spec_of(name), build="*cuda*"))
        search = SpecSearch(self, request, self._plain)
        goal = search.keeping_pins() or search.moving_pins() or search.on_cpu()
        if not goal:
            return None
        request, unmet = with_specs_restored(self._request, goal)
        installed = set(map(str, self._plain))
        moved = {member.name for member in goal.releases if str(member) not in installed} & names
        request = with_pins(request, unmet | moved, goal, self.builds.context.rules)
        changes = self._request.changes_to(request)
        return self._command(changes, is_carried_out=True) if changes else None
