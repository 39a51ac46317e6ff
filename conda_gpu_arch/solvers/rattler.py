"""rattler reads repodata files itself, so it gets copies in which unfit builds cannot be met.

Copying takes longer than most solves, so constraints that say the same are tried first.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import UNMET, IndexKeeping, index_loaded, plan

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from conda_gpu_arch.records import Record

_LONGEST_RECORD = 1 << 18


class FilteredRattler(IndexKeeping):
    _constraints: Collection[Any] = ()

    def look_up(self, index: Any, name: str) -> list[Record]:
        return [offer for source in index._index.values() for offer in _offers(source, name)]

    def _solving_loop(self, in_state: Any, out_state: Any, index: Any) -> Any:
        index_loaded()
        if not plan().names:
            return super()._solving_loop(in_state, out_state, index)
        solved = self._with_constraints(in_state, type(out_state), index)
        return solved or self._with_copies(in_state, out_state, index)

    def _with_constraints(self, in_state: Any, new_state: Any, index: Any) -> Any:
        """A failure is left to the copies: the solver cannot parse its own report on a pattern."""
        try:
            installed = in_state.installed
            found = [_constraint(self.offered(one), installed.get(one)) for one in plan().names]
            if None in found:
                return None
            self._constraints = found
            return super()._solving_loop(in_state, new_state(solver_input_state=in_state), index)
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
        narrowed._index, narrowed._unlink_on_del = dict(index._index), []
        with tempfile.TemporaryDirectory(prefix="gpu-arch-") as folder, contextlib.ExitStack() as s:
            for number, (url, source) in enumerate(index._index.items()):
                if stems := _unfit_stems(source):
                    path = os.path.join(folder, f"{number}.json")
                    copy_repodata(source.local_json, path, stems)
                    repo = rattler.SparseRepoData(_channel(source), source.repo.subdir, path)
                    s.callback(repo.close)
                    narrowed._index[url] = copy.copy(source)
                    narrowed._index[url].repo = repo
            return super()._solving_loop(in_state, out_state, narrowed)

    def _collect_specs(self, in_state: Any, *args: Any, **kwargs: Any) -> Any:
        specs = super()._collect_specs(in_state, *args, **kwargs)
        if replaced := plan().replaced:
            for kind in ("locked_packages", "pinned_packages"):
                specs[kind] = [one for one in specs[kind] if one.name.normalized not in replaced]
            # An update never goes below what is installed, and the fit may well be older.
            floors = {f"{name} >={one.version}" for name, one in in_state.installed.items()}
            floors -= {f"{name} {pin.version}" for name, pin in in_state.pinned.items()}
            specs["constraints"] = [one for one in specs["constraints"] if str(one) not in floors]
        return {**specs, "constraints": [*specs["constraints"], *self._constraints]}


def _offers(source: Any, name: str) -> list[Record]:
    import json

    import rattler

    from conda_gpu_arch.solvers.offer import Offer

    def describe(record: Any) -> Any:
        return json.loads(record.to_json())

    found = source.repo.load_matching_records([rattler.MatchSpec(name)])
    return [Offer(record.depends, describe, record) for record in found]


def _constraint(offers: list[Record], installed: Record | None) -> Any:
    """A spec that allows just the builds that the plan does, if versions and build strings tell."""
    import re

    import rattler

    unfit = [offer for offer in offers if plan().excludes(offer)]
    kept = [offer for offer in offers if not plan().excludes(offer)]
    if installed and not plan().excludes(installed):
        kept.append(installed)
    versions = {one.version for one in unfit} - {one.version for one in kept}
    builds = {one.build for one in unfit if one.version not in versions}
    if not unfit or not builds.isdisjoint(one.build for one in kept):
        return None
    version = ",".join(f"!={one}" for one in sorted(versions)) or "*"
    build = f"^(?!({'|'.join(map(re.escape, sorted(builds)))})$).*$" if builds else "*"
    spec = rattler.MatchSpec(f'{unfit[0].name}[version="{version}",build="{build}"]')
    exact = all(spec.matches(one.native) != plan().excludes(one) for one in offers)
    return spec if exact else None


def _unfit_stems(source: Any) -> set[str]:
    from conda_gpu_arch.records import stem

    found = (_offers(source, name) for name in plan().names)
    return {stem(record) for records in found for record in records if plan().excludes(record)}


def _channel(source: Any) -> Any:
    """A channel's URL ends in its subdir. That of a package cache does not."""
    import rattler

    return rattler.Channel(source.noauth_url.removesuffix(f"/{source.repo.subdir}"))


def copy_repodata(source: str, target: str, stems: Collection[str]) -> None:
    """Edit the bytes: parsing all of a large channel's repodata would take longer than a solve."""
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
    """A plain search for each name is several times faster than one pattern for all."""
    import re

    key = re.compile(rb'"([^"]+?)(?:\.conda|\.tar\.bz2)?"\s*:\s*(?=\{)')
    for name in {stem.rsplit("-", 2)[0] for stem in stems}:
        at = -1
        while (at := data.find(f'"{name}-'.encode(), at + 1)) >= 0:
            if (match := key.match(data, at)) and match[1].decode() in stems:
                yield match.end()
