"""rattler reads repodata files itself, so it gets copies in which unfit builds cannot be met."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from conda_gpu_arch.solvers.base import UNMET, IndexKeeping, plan

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from conda_gpu_arch.records import Record

_LONGEST_RECORD = 1 << 18


class FilteredRattler(IndexKeeping):
    def offered(self, name: str) -> list[Record]:
        return list(self.kept_index.search(name))

    def _solving_loop(self, in_state: Any, out_state: Any, index: Any) -> Any:
        if not plan().names:
            return super()._solving_loop(in_state, out_state, index)
        import contextlib
        import copy
        import os
        import tempfile

        import rattler

        narrowed = copy.copy(index)
        narrowed._index, narrowed._unlink_on_del = dict(index._index), []
        with tempfile.TemporaryDirectory(prefix="gpu-arch-") as folder, contextlib.ExitStack() as s:
            for number, (url, source) in enumerate(index._index.items()):
                if stems := _unfit_stems(index, {url: source}):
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
        return specs


def _unfit_stems(index: Any, sources: dict[str, Any]) -> set[str]:
    import rattler

    from conda_gpu_arch.records import stem

    found = (index._search(rattler.MatchSpec(name), sources) for name in plan().names)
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
