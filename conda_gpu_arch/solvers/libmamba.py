"""libmamba takes a job that freezes each unfit build as it is: not installed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import IndexKeeping, index_loaded, plan

if TYPE_CHECKING:
    from collections.abc import Iterator

    from conda_gpu_arch.records import Record

_ALIKE = "name version build_number channel constrains track_features timestamp sha256 md5"
_FIELDS = {field: field for field in _ALIKE.split()}
_FIELDS |= {"build": "build_string", "subdir": "platform", "fn": "filename", "url": "package_url"}


class FilteredLibmamba(IndexKeeping):
    def look_up(self, index: Any, name: str) -> list[Record]:
        if not hasattr(index, "db"):  # libmamba 1
            return list(index.search(name))
        from libmambapy.specs import MatchSpec

        from conda_gpu_arch.solvers.offer import Offer

        found = index.db.packages_matching(MatchSpec.parse(name))
        return [Offer(one.dependencies, _describe, one) for one in found]

    def _specs_to_request_jobs(self, in_state: Any, *args: Any, **kwargs: Any) -> Any:
        jobs = super()._specs_to_request_jobs(in_state, *args, **kwargs)
        if not plan().names:
            return jobs
        from libmambapy.solver import Request
        from libmambapy.specs import MatchSpec

        jobs += [Request.Freeze(MatchSpec.parse(spec)) for spec in self._unfit_specs(in_state)]
        for record in plan().replaced.values():
            jobs.append(Request.Remove(MatchSpec.parse(_exact(record)), clean_dependencies=False))
        return [*jobs, *(Request.Install(MatchSpec.parse(name)) for name in _wanted(in_state))]

    def _solver_flags(self, *args: Any, **kwargs: Any) -> Any:
        flags = super()._solver_flags(*args, **kwargs)
        if plan().replaced:
            flags.allow_downgrade = True
        return flags

    def _solving_loop(self, in_state: Any, out_state: Any, index: Any) -> Any:
        self.keep(index)  # libmamba 1 shows its index only here
        index_loaded()
        return super()._solving_loop(in_state, out_state, index)

    def _specs_to_tasks(self, in_state: Any, *args: Any, **kwargs: Any) -> Any:
        """The same jobs for libmamba 1."""
        tasks = super()._specs_to_tasks(in_state, *args, **kwargs)
        if not plan().names:
            return tasks
        import libmambapy as api

        return {
            **tasks,
            ("UNFIT", api.SOLVER_LOCK): list(self._unfit_specs(in_state)),
            ("REPLACED", api.SOLVER_ERASE): list(map(_exact, plan().replaced.values())),
            ("WANTED", api.SOLVER_INSTALL): _wanted(in_state),
        }

    def _unfit_specs(self, in_state: Any) -> Iterator[str]:
        for name in plan().names:
            records = self.offered(name)
            kept = {_exact(record) for record in records if not plan().excludes(record)}
            installed = in_state.installed.get(name)
            for record in filter(plan().excludes, records):
                spec = _exact(record)
                if installed and spec == _exact(installed):
                    continue  # freezing that one would keep it installed
                yield f"{record.url.rsplit('/', 2)[0]}::{spec}" if spec in kept else spec


def _describe(package: Any) -> dict[str, Any]:
    return {field: getattr(package, theirs) for field, theirs in _FIELDS.items()}


def _wanted(in_state: Any) -> list[str]:
    """What must outlive a replacement. An update job alone is content with removing a package."""
    names = {*in_state.requested, *(() if in_state.prune else in_state.history)}
    return sorted(names.intersection(in_state.installed)) if plan().replaced else []


def _exact(record: Record) -> str:
    return f"{record.name}=={record.version}={record.build}"
