"""What all solvers share. Every conda command may load this package, so it imports little."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable

    from conda_gpu_arch.records import Record

    Backend = Any
else:
    Backend = object

#: A dependency that nothing provides. A build that is given it still counts for channel priority.
UNMET = "__gpu_that_runs_it"
_REQUEST = ("specs_to_add", "unmerged_specs_to_add", "_unmerged_specs_to_add")
_STATE = (*_REQUEST, "neutered_specs", "_command")


class Plan:
    """How one solve is to differ from conda's own.

    `replaced` are installed records that must go. `hide_arch` withholds `__cuda_arch`.
    """

    def __init__(
        self,
        excluded: Iterable[Record] = (),
        replaced: Iterable[Record] = (),
        hide_arch: bool = False,
    ) -> None:
        self.replaced = {record.name: record for record in replaced}
        self.hide_arch = hide_arch
        #: Whether this solve is ours, so that nobody will read the solver's diagnosis.
        self.repeated = False
        #: By name, versions below which a solution is of no use. A solver may leave those out.
        self.floors: dict[str, str] = {}
        #: Called once the index is loaded, and may give a plan to follow instead.
        self.revise: Callable[[], Plan | None] | None = None
        self._excluded: dict[tuple[str, str, str], list[Record]] = {}
        for record in (*excluded, *self.replaced.values()):
            self._excluded.setdefault(_triple(record), []).append(record)
        self.names = sorted({name for name, _, _ in self._excluded})

    @property
    def key(self) -> Hashable:
        """Equal for plans that ask the same of a solver."""
        files = {(_triple(r), r.get("sha256", None)) for rs in self._excluded.values() for r in rs}
        return frozenset(files), frozenset(self.replaced), self.hide_arch

    def excludes(self, record: Record) -> bool:
        from conda_gpu_arch.records import same_file

        return any(same_file(record, one) for one in self._excluded.get(_triple(record), ()))


def _triple(record: Record) -> tuple[str, str, str]:
    return record.name, record.version, record.build


#: Set while a solver runs. For `--update-deps` it starts another, which follows the same plan.
PLAN: ContextVar[Plan | None] = ContextVar("plan", default=None)


def plan() -> Plan:
    return PLAN.get() or Plan()


def index_loaded() -> None:
    """Each solver calls this between loading its index and solving."""
    running = plan()
    revise, running.revise = running.revise, None
    if revise and (revised := revise()):
        PLAN.set(revised)


class Filtered(Backend):  # type: ignore[misc]
    """Goes before a solver's class. By itself it can judge a solution, but not change it."""

    solver_name: str
    #: Whether a further solve is too short to need progress shown.
    quick = False
    #: Whether it holds a build to what it `constrains` of virtual packages.
    constrains_virtual = True

    def solve_final_state(self, *args: Any, **kwargs: Any) -> Any:
        own = super().solve_final_state
        if PLAN.get():
            return own(*args, **kwargs)
        from conda_gpu_arch.solve import solve

        return solve(self, own, args, kwargs)

    def offered(self, name: str) -> list[Record]:
        """A package's builds in the index of the last solve."""
        from gpu_arch.errors import GpuArchError

        raise GpuArchError(
            f"the solver {self.solver_name} is unknown to us; use libmamba, rattler or classic"
        )

    def state(self) -> dict[str, Any]:
        """What a solve may change, and conda reads afterwards."""
        return {key: value for key, value in self.__dict__.items() if key in _STATE}

    def restore(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def ask_for(self, specs: Iterable[Any]) -> None:
        self.restore(dict.fromkeys(_REQUEST, frozenset(specs)))

    @property
    def narrow(self) -> bool:
        """Whether the index holds only the newest builds."""
        return False

    def widen(self) -> None:
        """Use all builds from now on."""

    def rewind(self) -> None:
        """Forget the last solve, but for its index."""

    def release(self) -> None:
        """Forget the index too."""


class IndexKeeping(Filtered):
    """Loading the index is most of a solve, so further solves use that of the first."""

    quick = True
    _kept: Any = None
    _hides_arch = False

    def _collect_all_metadata(self, *args: Any, **kwargs: Any) -> Any:
        if self._kept is None or self._hides_arch != plan().hide_arch:
            self.keep(super()._collect_all_metadata(*args, **kwargs))
        return self._kept

    def keep(self, index: Any) -> None:
        if index is not self._kept:
            self._offers: dict[str, list[Record]] = {}
            self._kept, self._hides_arch = index, plan().hide_arch

    def offered(self, name: str) -> list[Record]:
        if self._kept is None:
            raise LookupError(f"the solver {self.solver_name} no longer shows its index")
        if name not in self._offers:
            self._offers[name] = self.look_up(self._kept, name)
        return self._offers[name]

    def look_up(self, index: Any, name: str) -> list[Record]:
        raise NotImplementedError

    def release(self) -> None:
        self.keep(None)
