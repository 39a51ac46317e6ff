"""Gives one of pip's resolvers a `resolve` that filters, and that answers for the result.

After a fault of ours we resolve again with no wrapper in place, which gives pip's own result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from pip_gpu_arch.faults import describe, step_aside
from pip_gpu_arch.hook.handover import call_pip, raised_by_pip
from pip_gpu_arch.hook.rounds import Rounds
from pip_gpu_arch.hook.wrappers import WrappedResolver
from pip_gpu_arch.job import Job, Purpose


class Ending(NamedTuple):
    """How a filtered resolve ended. With neither a result nor an error, pip resolves unfiltered."""

    requirement_set: Any = None
    error: Exception | None = None
    messages: Sequence[str] = ()
    #: For a failure after the resolve. It is worded now, since pip forbids imports by then.
    if_pip_fails: str | None = None
    is_mistake: bool = False
    #: The packages that are to be installed and may hold libraries, if a GPU may need them.
    compiled: Collection[str] = ()
    #: Those of them that have had their verdict.
    judged: Collection[str] = ()


def filter_resolver(
    resolver: Any,
    job: Job,
    report: Callable[[Ending], None],
    words_to_keep: Callable[[], Sequence[str]] = tuple,
) -> None:
    """Replace a resolver's `resolve` with one that filters."""
    plain_resolve = resolver.resolve

    def resolve(root_reqs: Any, *args: Any, **kwargs: Any) -> Any:
        def resolve_plainly(requirements: Any) -> Any:
            return call_pip(plain_resolve, requirements, *args, **kwargs)

        try:
            pip = WrappedResolver(resolver, resolve_plainly, root_reqs, job, words_to_keep)
            ending = _FilteredResolve(pip).run()
            report(ending)
        except Exception as error:
            step_aside(error)
        else:
            if ending.error is not None:
                raise ending.error
            if ending.requirement_set is not None:
                return ending.requirement_set
        return plain_resolve(root_reqs, *args, **kwargs)

    resolver.resolve = resolve


class _FilteredResolve:
    """One call of `resolve`."""

    def __init__(self, pip: WrappedResolver) -> None:
        self._pip = pip
        self._rounds = Rounds(pip)
        self._is_for_build = pip.job.purpose is Purpose.BUILD

    def run(self) -> Ending:
        pip = self._pip
        try:
            requirement_set = self._rounds.run()
            pip.download_what_was_put_off()
        except Exception as error:
            if error is pip.stop or raised_by_pip(error):
                return self._failure(error)
            raise
        if not pip.has_filter:
            return Ending(requirement_set, compiled=_compiled(requirement_set))
        return self._success(requirement_set)

    def _failure(self, error: Exception) -> Ending:
        pip = self._pip
        if not pip.rejected and not pip.refusal:
            return Ending(error=error, is_mistake=error is pip.stop)
        if self._is_for_build:
            return Ending(messages=[self._worded(pip.install.explain_unfit_build_requirement)])
        explain = pip.refusal or pip.install.explain_failure
        return Ending(error=error, messages=[self._worded(explain)])

    def _success(self, requirement_set: Any) -> Ending:
        pip = self._pip
        try:
            messages = self._describe_result()
        except Exception as error:
            messages = [self._bare_account(error)]
        if_pip_fails = self._worded(pip.install.explain_late_failure) if pip.rejected else None
        for name in pip.same_version_replacements & set(requirement_set.requirements):
            requirement_set.requirements[name].should_reinstall = True
        compiled = _compiled(requirement_set) if pip.install.active else ()
        judged = pip.install.judged
        return Ending(requirement_set, None, messages, if_pip_fails, False, compiled, judged)

    def _describe_result(self) -> list[str]:
        pip, settled = self._pip, self._rounds.settled
        if self._is_for_build:
            return [pip.install.explain_build_choice()] if pip.rejected else []
        if not settled:
            return []
        from pip_gpu_arch.hook.members import history_of

        downgrades = history_of(pip).downgrades() if pip.rejected else []
        return pip.install.describe_result(settled, downgrades, self._rounds.escaped)

    def _worded(self, explain: Callable[[], str]) -> str:
        """A fault in mere wording must not undo a right choice."""
        try:
            return explain()
        except Exception as error:
            return self._bare_account(error)

    def _bare_account(self, error: Exception) -> str:
        lines = [f"warning: the choice cannot be explained in full: {describe(error)}"]
        for name, versions in self._pip.rejected.items():
            lines.append(f"Set aside {name} {', '.join(versions)} for the sake of the GPU.")
        if self._pip.rejected:
            lines.append("To let pip choose, set GPU_ARCH_MODE=warn.")
        return "\n".join(lines)


def _compiled(requirement_set: Any) -> list[str]:
    """All but the wheels for any platform. The few of those that hold CUDA code have rules."""
    names = []
    for name, ireq in requirement_set.requirements.items():
        if not ireq.link or not ireq.link.filename.endswith("-any.whl"):
            names.append(str(name))
    return names
