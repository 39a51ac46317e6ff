"""The classic solver is given an index in which the unfit builds cannot be met."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import UNMET, Filtered, index_loaded, plan

if TYPE_CHECKING:
    from conda_gpu_arch.records import Record

_WHOLE = "repodata.json"


class FilteredClassic(Filtered):
    constrains_virtual = False

    def offered(self, name: str) -> list[Record]:
        return list(self._r.groups.get(name, ()))

    @property
    def narrow(self) -> bool:
        """It starts on `current_repodata.json`, which lacks the older builds that may fit."""
        return bool(self._repodata_fn != _WHOLE)

    def widen(self) -> None:
        self.restore({"_repodata_fn": _WHOLE, "_index": None, "_prepared": False})

    def rewind(self) -> None:
        self.__dict__.pop("ssc", None)

    def _prepare(self, *args: Any, **kwargs: Any) -> Any:
        index, whole = super()._prepare(*args, **kwargs)
        index_loaded()
        if not plan().repeated:
            return index, whole
        from conda.models.records import PackageRecord

        narrowed = {record: record for record in index.values()}
        for name in {*plan().names, *plan().floors}:
            for record in filter(_unwanted, self.offered(name)):
                del narrowed[record]  # records are equal whatever their dependencies
                unmet = PackageRecord.from_objects(record, depends=(UNMET, *record.depends))
                narrowed[unmet] = unmet
        resolve = type(whole)(narrowed, channels=self.channels)
        resolve.find_conflicts = _give_up
        return narrowed, resolve

    def _add_specs(self, ssc: Any) -> Any:
        """Start as if the misfits and their dependents were gone, or they would be put back."""
        if plan().replaced:
            from conda.models.match_spec import MatchSpec
            from conda.models.prefix_graph import PrefixGraph

            graph = PrefixGraph(ssc.solution_precs)
            for name in plan().replaced:
                graph.remove_spec(MatchSpec(name))
            ssc.solution_precs = tuple(graph.graph)
        return super()._add_specs(ssc)


def _unwanted(record: Record) -> bool:
    """Older releases bring in older Pythons and all built for them, which slows this solver."""
    from conda.models.version import VersionOrder

    floor = plan().floors.get(record.name)
    below = floor is not None and VersionOrder(record.version) < VersionOrder(floor)
    return below or plan().excludes(record)


def _give_up(*_: Any, **__: Any) -> None:
    """The search for conflicts takes minutes. Turning it off by its setting fails good solves."""
    from conda.exceptions import UnsatisfiableError

    raise UnsatisfiableError({})
