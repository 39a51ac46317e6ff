"""`gpu-arch uv`: which of uv's commands are filtered, and how each ends."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from gpu_arch.cli.command import FINDING, Command
from gpu_arch.settings import OFF, read_host_settings
from gpu_arch.terminal import say
from pip_gpu_arch.helper.job import Job, Purpose, job_for
from pip_gpu_arch.own_options import OWN_OPTIONS, export_own_options
from pip_gpu_arch.uv import sync
from pip_gpu_arch.uv.arguments import Arguments, parse
from pip_gpu_arch.uv.faults import step_aside
from pip_gpu_arch.uv.program import Uv, pins_in

if TYPE_CHECKING:
    from gpu_arch.context import Context
    from pip_gpu_arch.uv.requests import Request

_SYNCING = (("sync",), ("run",))
_FILTERED = (
    *_SYNCING,
    ("add",),
    ("pip", "install"),
    ("pip", "sync"),
    ("pip", "compile"),
    ("tool", "install"),
    ("tool", "run"),
)
_HELP = (
    "gpu-arch uv runs uv without the wheels that do not fit the GPUs.\n"
    "It takes all of uv's arguments, and --gpu GPU, --driver VERSION and --torch-index auto."
)


def _run(args: argparse.Namespace) -> int:
    arguments = parse(args.arguments)
    export_own_options({option: arguments.values(option) for option in OWN_OPTIONS})
    uv = Uv()
    if args.arguments in ([], ["-h"], ["--help"]):
        print(_HELP, flush=True)
    job = _job(arguments) if _is_filtered(arguments) else None
    if not job:
        uv.become(arguments.as_typed())

    # uv changes to this folder before all else, and the paths that it is given start there.
    folder = [os.environ.get("UV_WORKING_DIR"), *arguments.values("--directory")][-1]
    if folder and not os.path.isdir(folder):
        uv.become(arguments.as_typed())
    if folder:
        uv.enter(folder)
    arguments = arguments.without({*OWN_OPTIONS, "--directory"})

    if arguments.command in _SYNCING:
        return _run_syncing(uv, arguments, job)
    if context := _context(job):
        with contextlib.ExitStack() as stack:
            try:
                scratch = stack.enter_context(_scratch_folder())
            except OSError as error:
                step_aside(error)
            else:
                return _run_filtered(uv, arguments, job, context, scratch)
    return uv.become(arguments.as_typed())


def _is_filtered(arguments: Arguments) -> bool:
    if arguments.command == ("add",):
        keeps_the_lock = arguments.is_on("--frozen") or arguments.is_on("--locked")
        if keeps_the_lock or arguments.has("--script"):
            return False
    return arguments.command in _FILTERED and not arguments.has("--help")


def _job(arguments: Arguments) -> Job | None:
    host = read_host_settings()
    if host.warning:
        say(host.warning)
    if host.settings.mode == OFF:
        return None
    if host.mistake:
        raise host.mistake
    is_for_others = arguments.has("--python-platform", "--universal")
    purpose = Purpose.ELSEWHERE if is_for_others else Purpose.INSTALL
    return job_for(purpose, host, ("gpu-arch", "uv", "pip", "install"))


def _context(job: Job) -> Context | None:
    """None if there is no GPU to filter for."""
    try:
        from gpu_arch.context import Context
        from gpu_arch.policy.filter import BuildFilter

        context = Context.create(job.settings)
        return context if BuildFilter(context).active else None
    except Exception as error:
        step_aside(error)
        return None


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    """While it lasts, a signal unwinds the stack, so that no uv and no copy outlives us."""
    import tempfile

    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory(prefix="gpu-arch-", ignore_cleanup_errors=True) as folder:
        yield folder


def _run_syncing(uv: Uv, arguments: Arguments, job: Job) -> int:
    builds = None
    try:
        # The GPUs and the catalog cost more than a dry run that has nothing to install.
        answer = sync.dry_run(uv, arguments)
        has_work = pins_in(answer.errors) or answer.has_failed_build
        if context := _context(job) if has_work else None:
            with _scratch_folder() as scratch:
                answer, builds = sync.with_builds(uv, arguments, answer, context, scratch)
                with uv.given(builds.variables if builds else {}):
                    pins = pins_in(answer.errors).values()
                    if not sync.may_install(uv, arguments, pins, context, scratch):
                        return FINDING
    except Exception as error:
        step_aside(error)

    if not builds:
        uv.become(arguments.as_typed())
    if arguments.command == ("sync",):
        return builds.run(lambda: uv.run(arguments.as_typed()))
    # The builds' variables are not for the user's program.
    code = builds.run(lambda: uv.run(sync.before_running(arguments)))
    return code or uv.become(arguments.as_typed("--no-sync"))


def _run_filtered(uv: Uv, arguments: Arguments, job: Job, context: Context, scratch: str) -> int:
    from pip_gpu_arch.uv.pipes import Pipes
    from pip_gpu_arch.uv.requests import CompileRequest, Request, ToolRequest

    pipes = Pipes(scratch)

    def run_as_typed() -> int:
        pipes.refill()
        return uv.run(arguments.as_typed())

    try:
        arguments = pipes.drain(arguments)
    except OSError as error:
        step_aside(error)
        return run_as_typed()
    if arguments.command == ("add",):
        from pip_gpu_arch.uv.add import add

        return add(uv, arguments, context, scratch, run_as_typed)

    kind = Request
    if arguments.command == ("pip", "compile"):
        kind = CompileRequest
    elif arguments.command[0] == "tool":
        kind = ToolRequest
    return _run_request(kind(uv, arguments, scratch, pipes), job, context)


def _run_request(request: Request, job: Job, context: Context) -> int:
    from pip_gpu_arch.uv.requests import Limits

    stubs = [rule for rule in context.rules.covered() if rule.stub_sdists and rule.foundation]
    no_stubs = Limits(tuple(f"--only-binary {name}" for rule in stubs for name in rule.pypi))
    try:
        from pip_gpu_arch.uv.narrowing import Narrowing, RefusalError
        from pip_gpu_arch.uv.steered import SteeredRequest

        steered = SteeredRequest(request, context)
        first = steered.first_trial(no_stubs)
        narrowing = Narrowing(request, job, context, no_stubs, first)
        try:
            with request.uv.given(steered.variables):
                notes = narrowing.narrow() if first.answer.succeeded else []
        except RefusalError as refusal:
            say(str(refusal))
            return FINDING
    except Exception as error:
        step_aside(error)
        return request.run_with(Limits())

    for note in notes:
        say(note)
    has_stubs = any(name in rule.pypi for rule in stubs for name in narrowing.new_names)

    def run_uv() -> int:
        if narrowing.limits != no_stubs:
            return request.run_with(narrowing.limits)
        if first.answer.succeeded and has_stubs:
            return request.run_as_it_fits(no_stubs)
        return request.run_with(Limits())

    code = steered.run(narrowing.trial, narrowing.limits, run_uv)
    if code == 0 and request.has_environment and not request.arguments.has("--dry-run"):
        with contextlib.suppress(Exception):
            _look_over(request, narrowing.new_names, narrowing.judged, context)
    return code


def _look_over(
    request: Request, names: Collection[str], judged: Collection[str], context: Context
) -> None:
    from gpu_arch.check.after_install import warnings_after_install

    folders = request.uv.folders_of(names, request.environment_options) if names else []
    for warning in warnings_after_install(
        context, names, folders, judged, ("uv", "pip", "install")
    ):
        say(warning)


COMMAND = Command("run uv, without the wheels that do not fit the GPUs", None, _run)
