"""Sample a remote package by reading only the start of its core library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from gpu_arch.base.source import Source
from gpu_arch.model import Evidence
from gpu_arch.packages.metadata import describes_package
from gpu_arch.scan import fatbin, headers, zips
from gpu_arch.scan.library import may_hold_code, tally
from gpu_arch.scan.links import LinkSearch
from gpu_arch.scan.packages import Files, Findings, is_conda_component, zip_files
from gpu_arch.scan.result import Library, Scan, is_core
from gpu_arch.scan.stream import Budget

FATBINS = 16
MAX_SHARE = 0.11
_FEWEST_FATBINS = 4
# A share of a tiny file would not cover its zip directory.
_MIN_BYTES = 1 << 18
_STEPS = 30


class _ReadLimitError(Exception):
    """The probe has read all that it may."""


class _LimitedSource:
    """A source that fetches in small steps, and stops after a fixed share of the file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.name, self.size = source.name, source.size
        self._left = self.limit = max(_MIN_BYTES, int(source.size * MAX_SHARE))
        self._step = min(self._left // _STEPS, 1 << 22)

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            if not (length := min(end - start, self._step, self._left)):
                raise _ReadLimitError
            self._left -= length
            yield from list(self._source.chunks(start, start + length))
            start += length


def probe(source: Source, core: Sequence[str]) -> Scan | None:
    """Read the first fatbins of a package's core library, or return None if they lie too deep.

    A wheel with no core library is read whole, if that is within the limit.
    """
    limited, findings = _LimitedSource(source), Findings(source.size)
    budget = findings.budget
    with suppress(_ReadLimitError):
        members = list(zips.members(limited, budget))
        holders = []
        for member in members:
            if describes_package(member.name) or member.name.startswith("info-"):
                findings.read(zip_files(limited, [member], budget))
            is_payload = is_conda_component(member.name) and member.name.startswith("pkg-")
            if is_payload or is_core(member.name, core):
                holders.append(member)
        if not holders:
            binaries = [member for member in members if member.size and may_hold_code(member.name)]
            if sum(member.compressed for member in binaries) > limited.limit:
                return None
            for run in zips.runs(binaries):
                findings.read(zip_files(limited, run, budget))
            return findings.scan()
        largest = max(holders, key=lambda member: member.size)
        if library := _first_core(zip_files(limited, [largest], budget), core, budget):
            return Scan((library,), findings.package(), Evidence.PROBED)
    return None


def _first_core(files: Files, core: Sequence[str], budget: Budget) -> Library | None:
    for name, _, stream in files:
        if not is_core(name, core):
            continue
        search = LinkSearch(stream.peek(headers.HEAD_SIZE))
        fatbins: list[fatbin.Fatbin] = []
        try:
            fatbins.extend(islice(fatbin.read_fatbins(stream, budget.entries, search), FATBINS))
        except _ReadLimitError:
            if len(fatbins) < _FEWEST_FATBINS:
                raise
        if fatbins:
            return Library(name, *tally(fatbins, budget), search.links())
    return None
