"""Runs the helper process, which answers the hook's requests until pip closes the pipe."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

from gpu_arch.base.settings import OFF, HostSettings, read_host_settings
from gpu_arch.base.terminal import printable
from gpu_arch.catalog.store import Catalog
from gpu_arch.context import Context
from gpu_arch.errors import describe
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.packages.platforms import platform_of, this_platform
from gpu_arch.report import on_disk
from gpu_arch.resolve.publisher_index import settings_for
from pip_gpu_arch.helper.candidate_filter import CandidateFilter
from pip_gpu_arch.helper.install import Install
from pip_gpu_arch.helper.job import Job, Purpose, job_for
from pip_gpu_arch.helper.remote import PipRequest, RemotePip, printable_lines
from pip_gpu_arch.helper.rounds import Rounds
from pip_gpu_arch.helper.sources import PrebuiltWheels, PublisherIndex, SourceGuard
from pip_gpu_arch.hook.channel import JsonChannel
from pip_gpu_arch.hook.messages import HelperError


class PipSession:
    """Registers the handlers for the hook's requests. Most are added once a resolve begins."""

    def __init__(
        self, channel: JsonChannel, handlers: dict[str, Callable[..., Any]], prefix: str
    ) -> None:
        self._pip = RemotePip(channel)
        self._handlers = handlers
        self._prefix = prefix
        handlers.update(rules=self._rules, begin=self._begin)

    @cached_property
    def _host(self) -> HostSettings:
        # It is read inside a request, so that pip hears of an error in a half-installed gpu-arch.
        return read_host_settings(prefix=self._prefix)

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._host.settings.catalogs, self._pip.say)

    def _rules(self) -> list[dict[str, Any]]:
        rules = self._catalog.rules
        fields: list[dict[str, Any]] = [{"pypi": one.pypi, "action": one.action} for one in rules]
        return [*fields, {"prebuilt": {"projects": sorted(rules.prebuilt_names)}}]

    def _begin(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Start on a resolve, and tell the hook whether to filter it."""
        request, settings = PipRequest(**fields), self._host.settings
        if self._host.warning:
            self._pip.say(self._host.warning)
        job = None
        if settings.mode != OFF:
            job = job_for(
                Purpose[request.purpose], self._host, tuple(request.installer), request.is_verbose
            )
        if job and not job.mistake:
            self._add_handlers(job, request)
        return {
            "filters": bool(job and not job.mistake),
            "mistake": f"gpu-arch: {printable(str(job.mistake))}" if job and job.mistake else "",
            "longest_wait": settings.timeout + settings.probe_timeout,
        }

    def _add_handlers(self, job: Job, request: PipRequest) -> None:
        pip = self._pip
        platform = platform_of(request.platform) if request.platform else this_platform()
        interpreter = Interpreter((request.python[0], request.python[1]), platform)
        job = job._replace(settings=settings_for(job.settings, request.is_pypi))
        asked = partial(pip.asked, job.installer)
        install = Install(
            job, self._catalog, pip.opener, interpreter, asked, pip.project_files, say=pip.say
        )
        candidates = CandidateFilter(pip, install, request)
        guard = SourceGuard(pip, self._catalog)
        prebuilt = PrebuiltWheels(candidates)
        rounds = Rounds(candidates, guard, prebuilt, job.purpose)

        @cache
        def builds() -> object:
            from pip_gpu_arch.helper.builds import PipBuilds  # most installs build nothing

            return PipBuilds(candidates)

        self._handlers.update(
            must_replace_installed=candidates.must_replace_installed,
            changes_source=guard.changes_source,
            drops_unfetched=candidates.drops_unfetched,
            drops_fetched=candidates.drops_fetched,
            check_direct=candidates.check_direct,
            check_unmet=candidates.check_unmet,
            publisher_index=PublisherIndex(candidates, prebuilt).for_package,
            finish=rounds.finish,
            explain_late_failure=rounds.explain_late_failure,
            builds=lambda method, *arguments: getattr(builds(), method)(*arguments),
            look_over=partial(_finish, install, job, pip),
        )


def _finish(
    install: Install, job: Job, pip: RemotePip, names: list[str], place: dict[str, Any]
) -> list[str]:
    """Finish the install of some packages. `place` says where they are, and what is allowed."""
    names = [*names, *install.unfinished()]
    if not place["folders"] and place["may_add"]:
        return [on_disk.would_add(flaw, place["is_dry_run"]) for flaw in install.forecast()]
    if not names or not place["folders"]:
        return []
    from gpu_arch.projects.check.after_install import Finisher, finish_install

    def add(requirements: Sequence[str], _culprit: Installed) -> bool:
        installed = installed_packages(place["folders"])
        pins = [f"{one.name}=={one.package.version}" for one in installed if not one.is_conda]
        constraints = [*pins, *pip.asked(job.installer).constraints]
        return pip.install_more(requirements, constraints, ["--only-binary=:all:"])

    def restore(package: Installed) -> bool:
        pin = f"{package.name}=={package.package.version}"
        return pip.install_more(
            [pin], [], ["--force-reinstall", "--no-deps", "--only-binary=:all:"]
        )

    finisher = Finisher(
        [*job.installer, *place["options"]],
        add if place["may_add"] and place["is_site"] else None,
        restore if place["may_restore"] and place["is_site"] else None,
        place["is_site"],
        job.is_verbose,
    )
    # The new context is silent, since the notes on the machine and the cache were given.
    known = install.context
    context = Context.create(
        job.settings, lambda _: None, catalog=known.catalog, detect=known.detect
    )
    messages = finish_install(context, names, place["folders"], install.judged, finisher)
    return list(map(printable_lines, messages))


def main(prefix: str) -> None:
    """Serve the pip that started this process. `prefix` is that of pip's environment."""
    # Whatever else is printed must stay out of the channel.
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    handlers: dict[str, Callable[..., Any]] = {}
    channel = JsonChannel(sys.stdin.buffer, outgoing, handlers, _describe, lambda: os._exit(0))
    PipSession(channel, handlers, prefix)
    while True:
        channel.receive()


def _describe(error: Exception) -> str:
    # The hook has already described an error of its own, which is now on its way back there.
    return printable(str(error) if isinstance(error, HelperError) else describe(error))
