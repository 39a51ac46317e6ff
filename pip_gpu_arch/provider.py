"""Offers the wheel filter to installers as a resolvelib provider. See docs/api.md."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from resolvelib import AbstractProvider

from gpu_arch import errors
from gpu_arch.base import terminal
from gpu_arch.base.settings import read_host_settings
from gpu_arch.context import Context
from gpu_arch.judge.wheels import Distribution, WheelFilter
from gpu_arch.model import Machine, Verdict
from gpu_arch.net.http import requests_opener

__all__ = ["Distribution", "GpuArchProvider", "Rejection"]

_R = TypeVar("_R")
_C = TypeVar("_C")
_K = TypeVar("_K")


if TYPE_CHECKING:
    _Provider = AbstractProvider
else:

    class _Provider(AbstractProvider, Generic[_R, _C, _K]):
        """Before resolvelib 1.1, `AbstractProvider` takes no type arguments."""


class Rejection(NamedTuple):
    """A candidate that was dropped. `verdict.reason` says why."""

    candidate: Any
    verdict: Verdict


class GpuArchProvider(_Provider[_R, _C, _K], Generic[_R, _C, _K]):
    """Wraps a provider, and drops its candidates that cannot run on the machine's GPUs.

    `describe` gives a candidate's file, or None to leave the candidate alone. `machine` replaces
    detection. With a `requests` session, remote wheels that the catalog lacks are probed.
    """

    def __init__(
        self,
        provider: AbstractProvider[_R, _C, _K],
        describe: Callable[[_C], Distribution | None],
        *,
        machine: Machine | None = None,
        session: Any = None,
        warn: Callable[[str], None] = terminal.say,
    ) -> None:
        self._provider = provider
        self._describe = describe
        self._warn = terminal.once(warn)
        self._rejections: dict[Distribution, Rejection] = {}
        #: Whether the resolver has acted on a list from which we dropped something.
        self._changed_course = False
        self._filter: WheelFilter | None = None
        mistake = None
        try:
            settings, warning, mistake = read_host_settings()
            if warning:
                self._warn(warning)
            context = Context.create(settings, warn)
            if session:
                context = context.probing_with(requests_opener(session))
            if machine is not None:
                context = context.for_machine(machine)
            self._filter = WheelFilter(context)
        except Exception as error:
            self._step_aside(error)
        if mistake:
            raise mistake

    @property
    def rejections(self) -> list[Rejection]:
        """Return the dropped candidates, in the order in which the resolver met them."""
        return list(self._rejections.values())

    def find_matches(
        self,
        identifier: _K,
        requirements: Mapping[_K, Iterator[_R]],
        incompatibilities: Mapping[_K, Iterator[_C]],
    ) -> Callable[[], Iterator[_C]]:
        matches = self._provider.find_matches(identifier, requirements, incompatibilities)
        # resolvelib calls this once, and keeps what it has drawn from it.
        return lambda: self._admitted(matches() if callable(matches) else matches)

    def _admitted(self, candidates: Iterable[_C]) -> Iterator[_C]:
        #: Dropped, without the resolver having seen the gap yet.
        dropped: list[_C] = []
        for candidate in candidates:
            file = self._describe(candidate)
            try:
                if file and self._rejects(candidate, file):
                    dropped.append(candidate)
                    continue
            except Exception as error:
                if self._changed_course:
                    # We cannot make the resolver start again, so the rest is filtered as before.
                    self._warn(
                        "warning: a candidate is kept unchecked, while others stay set aside, "
                        f"because of this error: {errors.describe(error)}"
                    )
                else:
                    self._step_aside(error)
                    yield from dropped
                    dropped.clear()
            self._changed_course |= bool(dropped)
            yield candidate
        self._changed_course |= bool(dropped)

    def _rejects(self, candidate: _C, file: Distribution) -> bool:
        assessment = self._filter.assess(file) if self._filter else None
        if assessment is None or not assessment.rejected:
            return False
        self._rejections.setdefault(file, Rejection(candidate, assessment.verdict))
        return True

    def _step_aside(self, error: Exception) -> None:
        self._filter = None
        self._rejections.clear()
        self._warn(f"warning: nothing is filtered, because of this error: {errors.describe(error)}")

    def identify(self, requirement_or_candidate: _R | _C) -> _K:
        return self._provider.identify(requirement_or_candidate)

    def get_preference(self, *args: Any, **kwargs: Any) -> Any:
        return self._provider.get_preference(*args, **kwargs)

    def is_satisfied_by(self, requirement: _R, candidate: _C) -> bool:
        return self._provider.is_satisfied_by(requirement, candidate)

    def get_dependencies(self, candidate: _C) -> Iterable[_R]:
        return self._provider.get_dependencies(candidate)

    def narrow_requirement_selection(self, *args: Any, **kwargs: Any) -> Iterable[_K]:
        return self._provider.narrow_requirement_selection(*args, **kwargs)
