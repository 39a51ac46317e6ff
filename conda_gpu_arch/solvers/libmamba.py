"""Excludes builds from libmamba, by jobs that freeze each one in its state of not installed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import IndexKeeping, running_plan

if TYPE_CHECKING:
    from collections.abc import Iterator

    from gpu_arch.judge.conda.records import Record

#: The fields of conda's record, and libmamba's names for them.
_FIELDS = {
    "name": "name",
    "version": "version",
    "build": "build_string",
    "subdir": "platform",
    "fn": "filename",
    "url": "package_url",
    "constrains": "constrains",
    "size": "size",
    "sha256": "sha256",
    "md5": "md5",
    "timestamp": "timestamp",
}


class FilteredLibmamba(IndexKeeping):
    def look_up(self, index: Any, name: str) -> list[Record]:
        if not hasattr(index, "db"):  # libmamba 1
            return list(index.search(name))
        from libmambapy.specs import MatchSpec

        from gpu_arch.judge.conda.records import IndexRecord

        packages = index.db.packages_matching(MatchSpec.parse(name))
        return [IndexRecord(package.dependencies, _describe, package) for package in packages]

    def _specs_to_request_jobs(self, in_state: Any, *args: Any, **kwargs: Any) -> Any:
        jobs = super()._specs_to_request_jobs(in_state, *args, **kwargs)
        if not running_plan().names:
            return jobs
        from libmambapy.solver import Request
        from libmambapy.specs import MatchSpec

        jobs += [Request.Freeze(MatchSpec.parse(spec)) for spec in self._unfit_specs(in_state)]
        for record in running_plan().replaced.values():
            jobs.append(Request.Remove(MatchSpec.parse(_exact(record)), clean_dependencies=False))
        return [*jobs, *(Request.Install(MatchSpec.parse(name)) for name in _wanted(in_state))]

    def _solver_flags(self, *args: Any, **kwargs: Any) -> Any:
        flags = super()._solver_flags(*args, **kwargs)
        if running_plan().replaced:
            flags.allow_downgrade = True  # the fit is usually older than the installed misfit
        return flags

    def _solving_loop(self, in_state: Any, out_state: Any, index: Any) -> Any:
        self.keep(index)  # libmamba 1 shows its index only here
        return super()._solving_loop(in_state, out_state, index)

    def _specs_to_tasks(self, in_state: Any, *args: Any, **kwargs: Any) -> Any:
        """Add the same jobs for libmamba 1."""
        tasks = super()._specs_to_tasks(in_state, *args, **kwargs)
        if not running_plan().names:
            return tasks
        import libmambapy as api

        return {
            **tasks,
            ("UNFIT", api.SOLVER_LOCK): list(self._unfit_specs(in_state)),
            ("REPLACED", api.SOLVER_ERASE): list(map(_exact, running_plan().replaced.values())),
            ("WANTED", api.SOLVER_INSTALL): _wanted(in_state),
        }

    def _unfit_specs(self, in_state: Any) -> Iterator[str]:
        """Yield a spec for each excluded build, which matches no other build."""
        plan = running_plan()
        for name in plan.names:
            records = self.offered(name)
            allowed = {_exact(record) for record in records if not plan.excludes(record)}
            installed = in_state.installed.get(name)
            for record in filter(plan.excludes, records):
                spec = _exact(record)
                if installed and spec == _exact(installed):
                    continue  # freezing that one would keep it installed
                if spec in allowed:
                    # Another channel has a file that fits under the same name, version and build.
                    channel = record.url.rsplit("/", 2)[0]
                    yield f"{channel}::{spec}"
                else:
                    yield spec


def _describe(package: Any) -> dict[str, Any]:
    return {field: getattr(package, theirs) for field, theirs in _FIELDS.items()}


def _wanted(in_state: Any) -> list[str]:
    """Name the packages that must outlive a replacement. An update job alone may remove them."""
    if not running_plan().replaced:
        return []
    names = set(in_state.requested)
    if not in_state.prune:
        names.update(in_state.history)
    return sorted(names.intersection(in_state.installed))


def _exact(record: Record) -> str:
    return f"{record.name}=={record.version}={record.build}"
