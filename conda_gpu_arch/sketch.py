"""Guesses in milliseconds what a solver would take, for the few packages that lead to kernels.

It follows only dependencies on covered packages, on the toolkit, and on parts of the same release.
A guess is never installed. It only says which builds to keep from the real solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any

from conda.base.constants import ChannelPriority, UpdateModifier
from conda.base.context import context
from conda.models.channel import Channel
from conda.models.match_spec import MatchSpec
from conda.models.version import VersionOrder

from conda_gpu_arch.attempts import Attempts, Solution, Spec
from conda_gpu_arch.inspector import artifact_of
from conda_gpu_arch.records import TOOLKIT, Record, by_name, reach
from conda_gpu_arch.search import NoFitError
from conda_gpu_arch.solvers.base import Plan
from gpu_arch.names import required_name

#: After this many builds have been tried, guessing is no longer cheaper than solving.
_MOST_TRIES = 500

#: The builds that each name may still take, the most preferred first.
Choices = Mapping[str, list[Record]]


class Sketch(Attempts):
    """Stands in for the attempts of a real solver, starting from the packages named `roots`."""

    guessing = True

    def __init__(self, real: Attempts, watched: frozenset[str], roots: Iterable[str]) -> None:
        vars(self).update(vars(real))  # the same request, and what has been read of it
        self._watched, self._roots = watched, list(roots)
        self._virtual = by_name(context.plugin_manager.get_virtual_package_records())
        self._tries = 0
        self.candidates: Callable[[str], list[Record]] = cache(self._candidates)

    def again(self, plan: Plan, specs: Iterable[Spec] | None = None) -> Solution:
        def allowed(name: str) -> list[Record]:
            builds = self.candidates(name)
            return [one for one in builds if not plan.excludes(one)] if name in names else builds

        names = set(plan.names)
        start = {name: allowed(name) for name in (*self._roots, *names)}
        if (packages := self._best(start, self._roots, {})) is None:
            raise NoFitError
        return Solution(None, packages, {})

    def _best(
        self, choices: Choices, pending: list[str], taken: dict[str, Record]
    ) -> dict[str, Record] | None:
        if not (pending := [name for name in pending if name not in taken]):
            return taken
        # Everything has its say on the toolkit, so that is chosen last.
        name = next((name for name in pending if name != TOOLKIT), TOOLKIT)
        for record in choices[name]:
            self._tries += 1
            if self._tries > _MOST_TRIES:
                raise NoFitError
            needs = [required_name(spec) for spec in record.depends if self._follows(record, spec)]
            narrowed = self._narrowed({**choices, name: [record]}, record, needs)
            if narrowed and (best := self._best(narrowed, needs + pending, taken | {name: record})):
                return best
        return None

    def _follows(self, record: Record, spec: str) -> bool:
        name, *pin = spec.split()
        part = len(pin) == 2 and pin[0].lstrip("=") == record.version
        return part or required_name(name) in self._watched

    def _narrowed(
        self, choices: dict[str, list[Record]], record: Record, needs: list[str]
    ) -> Choices | None:
        """What is left once a build is taken. None if that leaves nothing of what it needs."""
        for text in (*record.depends, *record.constrains):
            name, needed = required_name(text), text in record.depends
            if name.startswith("__"):
                found = (
                    self._virtual.get(name) if needed or self.solver.constrains_virtual else None
                )
                if not (MatchSpec(text).match(found) if found else not needed):
                    return None
            elif name in needs or name in choices or name in self._limits or name in self._held:
                spec = MatchSpec(text)
                builds = choices[name] if name in choices else self.candidates(name)
                choices[name] = [one for one in builds if spec.match(one)]
                if not choices[name] and (needed or name in self._held or name in self._roots):
                    return None
        return choices

    @cached_property
    def _limits(self) -> dict[str, list[Spec]]:
        """What the user has said of versions and builds, now or earlier."""
        specs = [*self.specs, *self.pins, *self.history]
        if (python := self.installed.get("python")) and "python" not in self._requested:
            specs.append(MatchSpec(f"python {'.'.join(python.version.split('.')[:2])}.*"))
        limits: dict[str, list[Spec]] = {}
        for spec in specs:
            if not spec.is_name_only_spec:
                limits.setdefault(spec.name, []).append(spec)
        return limits

    @cached_property
    def _requested(self) -> set[str]:
        return {spec.name for spec in self.specs}

    @cached_property
    def _held(self) -> set[str]:
        """The installed packages that the command is not meant to change."""
        free = {
            UpdateModifier.UPDATE_ALL: set(self.installed),
            UpdateModifier.UPDATE_SPECS: reach(self.installed, self._requested),
        }.get(self.option("update_modifier"), self._requested)
        locked = {pin.name for pin in self.pins if pin.is_name_only_spec}
        return {name for name in self.installed if name not in free or name in locked}

    def _candidates(self, name: str) -> list[Record]:
        def allowed(record: Record) -> bool:
            return all(spec.match(record) for spec in self._limits.get(name, ()))

        if name in self._held:
            return [self.installed[name]]
        builds = self.solver.offered(name)
        if context.channel_priority == ChannelPriority.STRICT:
            first = min(map(self._priority, builds), default=0)
            builds = [one for one in builds if self._priority(one) == first]
        builds = sorted(filter(allowed, builds), key=self._preference, reverse=True)
        updated = self.option("update_modifier") == UpdateModifier.UPDATE_ALL
        if name in self.installed and not updated and name not in self._requested:
            return [*filter(allowed, [self.installed[name]]), *builds]
        return builds

    def _preference(self, record: Record) -> tuple[Any, ...]:
        """Of equal variants one without CUDA comes first, so that a tie sets nothing aside."""
        ranked = context.channel_priority != ChannelPriority.DISABLED
        return (
            -self._priority(record) if ranked else 0,
            not record.track_features,
            VersionOrder(record.version),
            record.build_number,
            stated_cuda(record) or float("inf"),
            record.timestamp,
        )

    def _priority(self, record: Record) -> int:
        channels = tuple(self.solver.channels)
        return _position((record.get("url", None) or "").rpartition("/")[0], channels)


def stated_cuda(record: Record) -> int | None:
    return artifact_of(record).stated_cuda if any("cuda" in one for one in record.depends) else None


@cache
def _position(url: str, channels: tuple[Any, ...]) -> int:
    names = [Channel(one).canonical_name for one in channels]
    return [*names, name := Channel(url).canonical_name].index(name)
