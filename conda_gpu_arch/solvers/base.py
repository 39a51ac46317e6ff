"""What all solvers share. Every conda command may load this package, so it imports little."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.plan import running_plan

if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpu_arch.policy.conda.records import Record

    Backend = Any
else:
    Backend = object

#: A dependency that nothing provides. A build that is given it still counts for channel priority.
UNMET = "__gpu_that_runs_it"
#: The attributes in which solvers keep the specs that they were asked for.
_REQUEST = ("specs_to_add", "unmerged_specs_to_add", "_unmerged_specs_to_add")
_STATE = (*_REQUEST, "neutered_specs", "_command")


class Filtered(Backend):  # type: ignore[misc]
    """Goes before a solver's class. By itself it can judge a solution, but not change it."""

    solver_name: str
    unfiltered_class: Any
    #: Whether a further solve is too short to need progress shown.
    quick = False

    def solve_once(self, *args: Any, **kwargs: Any) -> Any:
        """Run the solver itself. Our other methods make it follow the running plan."""
        return super().solve_final_state(*args, **kwargs)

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
        """Put other specs in place of the user's, until `restore`."""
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
