"""Defines what all solvers share. Every conda command may load this, so it imports little."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpu_arch.judge.conda.records import Record

    Backend = Any
else:
    Backend = object

#: A dependency that nothing provides. A build that is given it still counts for channel priority.
UNMET = "__gpu_that_runs_it"
#: The attributes in which solvers keep the specs that they were asked for.
_REQUEST = ("specs_to_add", "unmerged_specs_to_add", "_unmerged_specs_to_add")
_STATE = (*_REQUEST, "neutered_specs", "_command")


class Plan:
    """Says how the running solve is to differ from conda's own."""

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
        from gpu_arch.judge.conda.records import same_file

        namesakes = self._excluded.get(_key(record), ())
        return any(same_file(record, excluded) for excluded in namesakes)


def _key(record: Record) -> tuple[str, str, str]:
    return record.name, record.version, record.build


#: Set while a solver runs. It is no attribute of the solver, because the hook for virtual packages
#: needs it too, and because for `--update-deps` a solver starts another, which must follow it.
PLAN: ContextVar[Plan | None] = ContextVar("plan", default=None)


def running_plan() -> Plan:
    return PLAN.get() or Plan()


class Filtered(Backend):  # type: ignore[misc]
    """Mixes into a solver's class. By itself it can judge a solution, but not change it."""

    solver_name: str
    unfiltered_class: Any
    #: Whether a further solve is too short to need progress shown.
    quick = False
    #: Whether the index may lack older builds, until `widen`.
    is_partial = False

    def solve_once(self, *args: Any, **kwargs: Any) -> Any:
        """Run the solver itself. Our other methods make it follow the running plan."""
        return super().solve_final_state(*args, **kwargs)

    def offered(self, name: str) -> list[Record]:
        """Return a package's builds in the index of the last solve."""
        from gpu_arch.errors import GpuArchError

        raise GpuArchError(
            f"the solver {self.solver_name} is unknown to us; use libmamba, rattler or classic"
        )

    def state(self) -> dict[str, Any]:
        """Return the attributes that a solve may change, and that conda reads afterwards."""
        return {key: value for key, value in self.__dict__.items() if key in _STATE}

    def restore(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def ask_for(self, specs: Iterable[Any]) -> None:
        """Put other specs in place of the user's, until `restore`."""
        self.restore(dict.fromkeys(_REQUEST, frozenset(specs)))

    def widen(self) -> bool:
        """Use all builds from now on. Return False if the index had them already."""
        return False

    def rewind(self) -> None:
        """Forget the last solve, but keep its index."""

    def release(self) -> None:
        """Forget the index too."""


class IndexKeeping(Filtered):
    """Reuses the index of the first solve, since loading it takes most of a solve's time."""

    quick = True
    _kept_index: Any = None
    _hides_arch = False

    def _collect_all_metadata(self, *args: Any, **kwargs: Any) -> Any:
        # The index holds the virtual packages too, so a change in those needs a new one.
        if self._kept_index is None or self._hides_arch != running_plan().hide_arch:
            self.keep(super()._collect_all_metadata(*args, **kwargs))
        return self._kept_index

    def keep(self, index: Any) -> None:
        if index is not self._kept_index:
            self._records_by_name: dict[str, list[Record]] = {}
            self._kept_index, self._hides_arch = index, running_plan().hide_arch

    def offered(self, name: str) -> list[Record]:
        if self._kept_index is None:
            raise LookupError(f"the solver {self.solver_name} no longer shows its index")
        if name not in self._records_by_name:
            self._records_by_name[name] = self.look_up(self._kept_index, name)
        return self._records_by_name[name]

    def look_up(self, index: Any, name: str) -> list[Record]:
        raise NotImplementedError

    def release(self) -> None:
        self.keep(None)
