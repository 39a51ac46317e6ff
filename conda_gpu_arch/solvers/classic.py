"""Excludes builds from the classic solver, by giving them a dependency that nothing meets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import UNMET, Filtered, running_plan

if TYPE_CHECKING:
    from gpu_arch.judge.conda.records import Record

_WHOLE = "repodata.json"


class FilteredClassic(Filtered):
    def offered(self, name: str) -> list[Record]:
        return list(self._r.groups.get(name, ()))

    @property
    def is_partial(self) -> bool:  # type: ignore[override]
        # The solver starts on `current_repodata.json`, which lacks the older builds that may fit.
        return bool(self._repodata_fn != _WHOLE)

    def widen(self) -> bool:
        if not self.is_partial:
            return False
        self.restore({"_repodata_fn": _WHOLE, "_index": None, "_prepared": False})
        return True

    def rewind(self) -> None:
        # With the state of an earlier solve at hand, it takes the next one for a retry.
        self.__dict__.pop("ssc", None)

    def _prepare(self, *args: Any, **kwargs: Any) -> Any:
        index, resolver = super()._prepare(*args, **kwargs)
        plan = running_plan()
        if not plan.repeated:
            return index, resolver
        from conda.models.records import PackageRecord

        # Taking a build out of the index would let a channel of lower priority take its place.
        narrowed = {record: record for record in index.values()}
        for name in plan.names:
            for record in filter(plan.excludes, self.offered(name)):
                del narrowed[record]  # records are equal whatever their dependencies
                unmet = PackageRecord.from_objects(record, depends=(UNMET, *record.depends))
                narrowed[unmet] = unmet
        narrowed_resolver = type(resolver)(narrowed, channels=self.channels)
        narrowed_resolver.find_conflicts = _give_up
        return narrowed, narrowed_resolver

    def _add_specs(self, ssc: Any) -> Any:
        """Start as if the misfits and their dependents were gone, or they would be put back."""
        replaced = running_plan().replaced
        if replaced:
            from conda.models.match_spec import MatchSpec
            from conda.models.prefix_graph import PrefixGraph

            graph = PrefixGraph(ssc.solution_precs)
            for name in replaced:
                graph.remove_spec(MatchSpec(name))
            ssc.solution_precs = tuple(graph.graph)
        return super()._add_specs(ssc)


def _give_up(*_: Any, **__: Any) -> None:
    """Skip the search for conflicts, which takes minutes. Its own setting fails good solves."""
    from conda.exceptions import UnsatisfiableError

    raise UnsatisfiableError({})
