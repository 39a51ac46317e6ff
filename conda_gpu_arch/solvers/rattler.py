"""Excludes builds from rattler, by constraints where they can say it.

Otherwise rattler, which reads repodata files itself, gets copies in which those builds have a
dependency that nothing meets. Copying takes longer than most solves.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import UNMET, IndexKeeping, running_plan

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from gpu_arch.judge.conda.records import Record

_LONGEST_RECORD = 1 << 18


class FilteredRattler(IndexKeeping):
    _constraints: Collection[Any] = ()

    def look_up(self, index: Any, name: str) -> list[Record]:
        records = []
        for source in index._index.values():
            records += _records_in(source, name)
        return records

    def _solving_loop(self, in_state: Any, out_state: Any, index: Any) -> Any:
        if not running_plan().names:
            return super()._solving_loop(in_state, out_state, index)
        solved = self._with_constraints(in_state, type(out_state), index)
        return solved or self._with_copies(in_state, out_state, index)

    def _with_constraints(self, in_state: Any, state_class: Any, index: Any) -> Any:
        """Solve, or return None. The solver cannot parse its own report on a pattern that fails."""
        try:
            constraints = []
            for name in running_plan().names:
                constraint = _constraint(self.offered(name), in_state.installed.get(name))
                if constraint is None:
                    return None
                constraints.append(constraint)
            self._constraints = constraints
            return super()._solving_loop(in_state, state_class(solver_input_state=in_state), index)
        except Exception:
            return None
        finally:
            self._constraints = ()

    def _with_copies(self, in_state: Any, out_state: Any, index: Any) -> Any:
        import contextlib
        import copy
        import os
        import tempfile

        import rattler

        narrowed = copy.copy(index)
        narrowed._index = dict(index._index)
        narrowed._unlink_on_del = []  # those files are the original's, which later solves need
        with contextlib.ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpu-arch-"))
            for number, (url, source) in enumerate(index._index.items()):
                stems = _unfit_stems(source)
                if not stems:
                    continue
                path = os.path.join(folder, f"{number}.json")
                copy_repodata(source.local_json, path, stems)
                repo = rattler.SparseRepoData(_channel(source), source.repo.subdir, path)
                cleanup.callback(repo.close)
                narrowed._index[url] = copy.copy(source)
                narrowed._index[url].repo = repo
            return super()._solving_loop(in_state, out_state, narrowed)

    def _collect_specs(self, in_state: Any, *args: Any, **kwargs: Any) -> Any:
        specs = super()._collect_specs(in_state, *args, **kwargs)
        replaced = running_plan().replaced
        if replaced:
            # The solver holds on to installed records, even those that the index no longer allows.
            for kind in ("locked_packages", "pinned_packages"):
                specs[kind] = [held for held in specs[kind] if held.name.normalized not in replaced]
            # An update never goes below what is installed, and the fit may well be older.
            floors = {f"{name} >={record.version}" for name, record in in_state.installed.items()}
            floors -= {f"{name} {pin.version}" for name, pin in in_state.pinned.items()}
            specs["constraints"] = [
                spec for spec in specs["constraints"] if str(spec) not in floors
            ]
        return {**specs, "constraints": [*specs["constraints"], *self._constraints]}


def _records_in(source: Any, name: str) -> list[Record]:
    """Return a package's builds in one subdir of one channel."""
    import rattler

    from gpu_arch.judge.conda.records import from_rattler

    return list(map(from_rattler, source.repo.load_matching_records([rattler.MatchSpec(name)])))


def _constraint(records: list[Record], installed: Record | None) -> Any:
    """Return a spec that allows just the plan's builds, if versions and build strings suffice."""
    import re

    import rattler

    plan = running_plan()
    unfit = [record for record in records if plan.excludes(record)]
    allowed = [record for record in records if not plan.excludes(record)]
    if installed and not plan.excludes(installed):
        allowed.append(installed)

    # A version with no allowed build goes whole. The other misfits go by their build strings.
    versions = {record.version for record in unfit} - {record.version for record in allowed}
    builds = {record.build for record in unfit if record.version not in versions}
    if not unfit or any(record.build in builds for record in allowed):
        return None
    version_spec = ",".join(f"!={version}" for version in sorted(versions)) or "*"
    build_spec = "*"
    if builds:
        alternatives = "|".join(map(re.escape, sorted(builds)))
        build_spec = f"^(?!({alternatives})$).*$"
    spec = rattler.MatchSpec(f'{unfit[0].name}[version="{version_spec}",build="{build_spec}"]')

    # Two spellings can be one version, as 1.0 and 1.0.0 are, so the spec is tried on each build.
    for record in records:
        if spec.matches(record.native) == plan.excludes(record):
            return None
    return spec


def _unfit_stems(source: Any) -> set[str]:
    from gpu_arch.judge.conda.records import stem

    plan = running_plan()
    stems: set[str] = set()
    for name in plan.names:
        stems.update(stem(record) for record in _records_in(source, name) if plan.excludes(record))
    return stems


def _channel(source: Any) -> Any:
    """Return a source's channel. A channel's URL ends in its subdir; a package cache's does not."""
    import rattler

    return rattler.Channel(source.noauth_url.removesuffix(f"/{source.repo.subdir}"))


def copy_repodata(source: str, target: str, stems: Collection[str]) -> None:
    """Copy repodata, and edit some records as bytes. Parsing it all takes longer than a solve."""
    import json
    import mmap

    with (
        open(source, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        open(target, "wb") as out,
    ):
        done = 0
        with memoryview(data) as view:
            for start in sorted(set(_record_starts(data, stems))):
                text = data[start : start + _LONGEST_RECORD].decode(errors="ignore")
                record, length = json.JSONDecoder().raw_decode(text)
                record["depends"] = [UNMET, *record.get("depends", ())]
                out.write(view[done:start])
                out.write(json.dumps(record).encode())
                done = start + len(text[:length].encode())
            out.write(view[done:])


def _record_starts(data: Any, stems: Collection[str]) -> Iterator[int]:
    """Yield each record's offset. A plain search for each name is faster than one pattern."""
    import re

    key = re.compile(rb'"([^"]+?)(?:\.conda|\.tar\.bz2)?"\s*:\s*(?=\{)')
    for name in {stem.rsplit("-", 2)[0] for stem in stems}:
        at = -1
        while (at := data.find(f'"{name}-'.encode(), at + 1)) >= 0:
            if (match := key.match(data, at)) and match[1].decode() in stems:
                yield match.end()
