"""The classic solver is given an index that lacks the unfit builds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import Filtered, plan

if TYPE_CHECKING:
    from conda_gpu_arch.records import Record


class FilteredClassic(Filtered):
    def offered(self, name: str) -> list[Record]:
        return list(self._r.groups.get(name, ()))

    def rewind(self) -> None:
        vars(self).pop("ssc", None)

    def _prepare(self, *args: Any, **kwargs: Any) -> Any:
        index, whole = super()._prepare(*args, **kwargs)
        if not plan().names:
            return index, whole
        from conda.base.constants import ChannelPriority
        from conda.base.context import context
        from conda.core.prefix_data import PrefixData

        gone = set()
        for name in plan().names:
            records = self.offered(name)
            gone.update(filter(plan().excludes, records))
            if records and context.channel_priority is ChannelPriority.STRICT:
                # A channel with only unfit builds still hides the channels after it.
                first = whole._get_strict_channel(name)
                installed = PrefixData(self.prefix).get(name, None)
                gone.update(r for r in records if r.channel.name != first and r != installed)
        rest = {record: record for record in index.values() if record not in gone}
        return rest, type(whole)(rest, channels=self.channels)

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
