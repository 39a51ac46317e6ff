"""How the running solve is to differ from conda's own."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpu_arch.policy.conda.records import Record


class NoSolutionError(Exception):
    """Under a plan there is no solution. The cause is the solver's error, if it gave one."""


class Plan:
    def __init__(
        self,
        excluded: Iterable[Record] = (),
        replaced: Iterable[Record] = (),
        hide_arch: bool = False,
        repeated: bool = False,
    ) -> None:
        #: The installed records that must go, by name.
        self.replaced = {record.name: record for record in replaced}
        #: Whether `__cuda_arch` is withheld.
        self.hide_arch = hide_arch
        #: The version that the solver then sees in its place, if any.
        self.former_arch = ""
        #: Whether this solve is ours, so that nobody waits for the solver's diagnosis.
        self.repeated = repeated
        self._excluded: dict[tuple[str, str, str], list[Record]] = {}
        for record in (*excluded, *self.replaced.values()):
            self._excluded.setdefault(_key(record), []).append(record)
        #: The packages of which some build is excluded.
        self.names = sorted({name for name, _, _ in self._excluded})

    def excludes(self, record: Record) -> bool:
        from gpu_arch.policy.conda.records import same_file

        namesakes = self._excluded.get(_key(record), ())
        return any(same_file(record, excluded) for excluded in namesakes)


def _key(record: Record) -> tuple[str, str, str]:
    return record.name, record.version, record.build


#: Set while a solver runs. It is no attribute of the solver, because the hook for virtual packages
#: needs it too, and because for `--update-deps` a solver starts another, which must follow it.
PLAN: ContextVar[Plan | None] = ContextVar("plan", default=None)


def running_plan() -> Plan:
    return PLAN.get() or Plan()
