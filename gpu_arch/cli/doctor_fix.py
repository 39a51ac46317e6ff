"""Runs `gpu-arch doctor --fix`: shows a repair, asks, and carries it out whole or not at all.

A transaction's `prepare` resolves a change without touching the environment. Its `commit` then has
exactly the effects that were shown, or raises and has none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gpu_arch.base.locations import redact
from gpu_arch.base.names import PYPI
from gpu_arch.base.terminal import command_line, say
from gpu_arch.cli import command, output
from gpu_arch.context import Context
from gpu_arch.doctor.conda_transaction import CondaTransaction
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.examine import UNFINISHED, Trials, examine, journals_left
from gpu_arch.doctor.findings import Change, Effects, Report
from gpu_arch.doctor.journal import Journal, interruptible
from gpu_arch.doctor.python import probe
from gpu_arch.doctor.wheel_transaction import NoReleaseError, WheelTransaction
from gpu_arch.errors import GpuArchError

_MARGIN = 11
#: A limit, so that two changes that undo each other cannot loop forever.
_MOST_CHANGES = 30


class Fixer:
    def __init__(self, context: Context, again: Sequence[str], asks: bool) -> None:
        self._context = context
        self._again = again
        self._asks = asks
        #: The changes that have been offered, for each interpreter.
        self._tried: dict[str, list[Change]] = defaultdict(list)

    def fix(self, reports: Sequence[Report], trials: Trials) -> list[Report]:
        """Repair each environment. Return the new reports, or none if nothing was changed."""
        if not any(map(_changes_of, reports)) and not any(map(_is_unfinished, reports)):
            output.print_line("There is nothing for --fix to change.")
        paths = [report.python for report in reports if report.python]
        repaired: list[Report] = []
        # The imports prove the repairs, and may show a flaw that an earlier one hid.
        while self._repair_each(repaired or reports):
            repaired = examine(self._context, paths, trials, self._again, fix=True)
        return repaired

    def _repair_each(self, reports: Sequence[Report]) -> bool:
        has_changed = False
        for report in reports:
            if self._undo_unfinished(report):
                has_changed = True
                path = str(report.python)
                _, report = examine(self._context, [path], Trials(), self._again, fix=True)
            # A plan for a half-repaired environment would not hold for the whole one.
            if not _is_unfinished(report) and self._repair(report):
                has_changed = True
        return has_changed

    def _undo_unfinished(self, report: Report) -> bool:
        """Offer to undo a repair that was killed, and return whether it was undone."""
        if not report.python or not _is_unfinished(report):
            return False
        output.print_line(f"--fix would first undo the unfinished repair of {report.python}.")
        if not self._agrees():
            return False
        python = probe(report.python, self._context.settings.timeout)
        for journal in journals_left(report.python, python):
            try:
                with journal:
                    journal.undo()
            except OSError as error:
                raise GpuArchError(f"{_cause(error)}; mend that, and run this again") from None
        return True

    def _repair(self, report: Report) -> bool:
        """Make one change at a time, as each may alter the next. Return whether any was made."""
        path = str(report.python)
        has_changed = False
        tried = self._tried[path]
        while len(tried) < _MOST_CHANGES:
            untried = [change for change in _changes_of(report) if change not in tried]
            if not untried:
                break
            change = untried[0]
            tried.append(change)
            output.print_line(f"--fix would, for {path}:")
            _show_change(change)
            if self._agrees() and self._carry_out(change, path):
                has_changed = True
                _, report = examine(self._context, [path], Trials(), self._again, fix=True)
        return has_changed

    def _carry_out(self, change: Change, path: str) -> bool:
        python = probe(path, self._context.settings.timeout)
        if not python:
            raise GpuArchError(f"{path} no longer starts; run the doctor again")
        environment = Environment(python, self._context)
        kind: type[CondaTransaction | WheelTransaction]
        if change.is_conda:
            kind, journal = CondaTransaction, Journal(python.prefix)
        else:
            kind, journal = WheelTransaction, Journal(environment.site_for(change))

        try:
            with interruptible(), journal:
                transaction = kind(environment, change, journal)
                effects = transaction.prepare()
                if not change.is_preload:
                    _show_effects(effects)
                # Ask again if a package goes that the user has not been told of.
                if {pin.name for pin in effects.going} - change.names and not self._agrees():
                    return False
                transaction.commit(effects)
        except KeyboardInterrupt:
            say("the repair was interrupted; what it had not finished is undone")
            raise
        except NoReleaseError as error:
            say(f"{error}.")
            return False
        except (OSError, GpuArchError) as error:
            cause = _cause(error)
            followers = [name for name in change.unpinned if environment.find(PYPI, name)]
            if followers and isinstance(error, GpuArchError):
                suggest = ["gpu-arch", "suggest", *followers, *self._context.machine_options]
                cause += f". `{command_line(suggest)}` says whether any release fits"
            state = "The environment is as it was"
            if journal.is_half_done:
                state = "The repair is half done; `gpu-arch doctor --fix` undoes it"
            raise GpuArchError(f"{cause}. {state}") from None
        return True

    def _agrees(self) -> bool:
        return not self._asks or command.agrees("Run this?")


def _is_unfinished(report: Report) -> bool:
    return any(finding.id == UNFINISHED for finding in report.findings)


def _changes_of(report: Report) -> list[Change]:
    changes = []
    for finding in report.findings:
        if finding.action.change and finding.is_problem and not finding.cause:
            changes.append(finding.action.change)
    return changes


def _show_change(change: Change) -> None:
    _show("remove", change.removed)
    _show("install", change.installed)
    _show("resolve", change.unpinned)
    if change.searched:
        _show("try", [f"other releases of {change.searched.name}"])
    _show("put back", change.restored)
    if change.is_preload:
        _show("write", ["the preload file"])
    _show("from", [redact(url) for url in change.index_urls])


def _show_effects(effects: Effects) -> None:
    output.print_line("With all that this requires, it comes to:")
    _show("remove", [pin for pin in effects.going if pin not in effects.coming])
    _show("install", [pin for pin in effects.coming if pin not in effects.going])
    _show("put back", [pin for pin in effects.coming if pin in effects.going])


def _show(label: str, items: Sequence[object]) -> None:
    if items:
        text = ", ".join(map(str, items))
        output.print_line(f"  {label}".ljust(_MARGIN), output.styled(text, "bold"))


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    where = f" {error.filename}" if error.filename else ""
    return f"cannot write{where}: {error.strerror or error}"
