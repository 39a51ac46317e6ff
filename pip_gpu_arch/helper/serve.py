"""Answers the hook's requests, for as long as the pipe from pip lasts."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

from gpu_arch.base.settings import OFF, read_host_settings
from gpu_arch.base.terminal import printable
from gpu_arch.catalog.store import Catalog
from gpu_arch.context import Context
from gpu_arch.errors import describe
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.platforms import platform_of, this_platform
from pip_gpu_arch.helper.install import Install
from pip_gpu_arch.helper.job import Job, Purpose, job_for
from pip_gpu_arch.helper.remote import RemotePip, Request, printable_lines
from pip_gpu_arch.helper.rounds import Ending
from pip_gpu_arch.helper.screen import Screen
from pip_gpu_arch.helper.sources import PublisherIndex, SourceGuard
from pip_gpu_arch.hook.channel import JsonChannel
from pip_gpu_arch.hook.messages import HelperError


class Session:
    """It puts what it can answer into `handlers`."""

    def __init__(
        self, channel: JsonChannel, handlers: dict[str, Callable[..., Any]], prefix: str
    ) -> None:
        self._pip = RemotePip(channel)
        self._handlers = handlers
        self._host = read_host_settings(prefix=prefix)
        handlers.update(rules=self._rules, begin=self._begin)

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._host.settings.catalogs, self._pip.say)

    def _rules(self) -> list[dict[str, Any]]:
        return [{"pypi": rule.pypi, "action": rule.action} for rule in self._catalog.rules]

    def _begin(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The terms on which the hook goes on."""
        request, settings = Request(**fields), self._host.settings
        if self._host.warning:
            self._pip.say(self._host.warning)
        job = None
        if settings.mode != OFF:
            job = job_for(
                Purpose[request.purpose], self._host, tuple(request.installer), request.is_verbose
            )
        if job and not job.mistake:
            self._take_on(job, request)
        return {
            "filters": bool(job and not job.mistake),
            "mistake": f"gpu-arch: {printable(str(job.mistake))}" if job and job.mistake else "",
            "longest_wait": settings.timeout + settings.probe_timeout,
        }

    def _take_on(self, job: Job, request: Request) -> None:
        pip = self._pip
        platform = platform_of(request.platform) if request.platform else this_platform()
        interpreter = Interpreter((request.python[0], request.python[1]), platform)
        asked = partial(pip.asked, job.installer)
        install = Install(
            job, self._catalog, pip.opener, interpreter, asked, pip.project_files, say=pip.say
        )
        screen = Screen(pip, install, request)
        guard = SourceGuard(pip, self._catalog)
        ending = Ending(screen, guard, job.purpose)
        self._handlers.update(
            must_replace_installed=screen.must_replace_installed,
            changes_source=guard.changes_source,
            drops_unfetched=screen.drops_unfetched,
            drops_fetched=screen.drops_fetched,
            check_direct=screen.check_direct,
            check_unmet=screen.check_unmet,
            publisher_index=PublisherIndex(screen).for_package,
            finish=ending.finish,
            explain_late_failure=ending.explain_late_failure,
            builds=partial(_about_builds, cache(partial(_builds_of, screen))),
            look_over=partial(_look_over, install, job),
        )


def _builds_of(screen: Screen) -> object:
    from pip_gpu_arch.helper.builds import Builds  # most installs build nothing

    return Builds(screen)


def _about_builds(builds: Callable[[], object], question: str, *arguments: Any) -> Any:
    return getattr(builds(), question)(*arguments)


def _look_over(install: Install, job: Job, folders: list[str], names: list[str]) -> list[str]:
    """`names` are the new packages that may hold libraries, and `folders` where they may be."""
    from gpu_arch.projects.check.after_install import warnings_after_install

    # Whatever there was to say of the machine and the cache has been said.
    known = install.context
    context = Context.create(
        job.settings, lambda _: None, catalog=known.catalog, detect=known.detect
    )
    warnings = warnings_after_install(
        context, names, folders, install.judged, job.installer, job.is_verbose
    )
    return list(map(printable_lines, warnings))


def main(prefix: str) -> None:
    """`prefix` is that of pip's environment."""
    # Whatever else is printed must stay out of the channel.
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    handlers: dict[str, Callable[..., Any]] = {}
    channel = JsonChannel(sys.stdin.buffer, outgoing, handlers, _describe, lambda: os._exit(0))
    try:
        Session(channel, handlers, prefix)
    except Exception as error:  # as in a gpu-arch that is half installed
        handlers.update(dict.fromkeys(("rules", "begin"), _raising(error)))
    while True:
        channel.receive()


def _describe(error: Exception) -> str:
    # The hook has already described an error of its own, which is now on its way back there.
    return printable(str(error) if isinstance(error, HelperError) else describe(error))


def _raising(error: Exception) -> Callable[..., Any]:
    def handler(*_arguments: Any) -> None:
        raise error

    return handler
