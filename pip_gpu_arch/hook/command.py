"""Wraps pip's commands, to learn what each resolver is for and how the command ends."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from gpu_arch.settings import OFF, read_host_settings
from gpu_arch.terminal import say
from pip_gpu_arch.faults import step_aside
from pip_gpu_arch.hook.resolver import Ending, filter_resolver
from pip_gpu_arch.job import Purpose, job_for
from pip_gpu_arch.lending import NOTES_VARIABLE

if TYPE_CHECKING:
    from pip_gpu_arch.aftercheck import Aftercheck

#: pip sets this to a temporary folder, which every process of a build inherits.
_BUILD_FOLDER = "PIP_BUILD_TRACKER"
#: pip hides what the installer of build requirements prints, so our words go through this file.
_BUILD_NOTES = "gpu-arch-notes.txt"
_MISTAKE_EXIT_CODE = 2


def patch_commands(module: Any, installer: Callable[[], Sequence[str]]) -> None:
    """Wrap the class from which install, download, wheel and lock derive."""
    command_class = module.RequirementCommand
    plain_main = command_class.main
    plain_make_resolver = command_class.make_resolver.__func__
    commands = _Commands(installer)

    def main(self: Any, *args: Any, **kwargs: Any) -> Any:
        # A program that only borrows the resolver never comes through here.
        commands.purpose = Purpose.BUILD if _BUILD_FOLDER in os.environ else Purpose.INSTALL
        commands.ending = None
        commands.words_to_keep = partial(_words_to_keep, self, *args, **kwargs)
        try:
            exit_code = plain_main(self, *args, **kwargs)
        finally:
            commands.purpose = Purpose.ELSEWHERE
        with contextlib.suppress(Exception):
            return commands.after_command(exit_code)
        return exit_code

    def make_resolver(cls: Any, *args: Any, **kwargs: Any) -> Any:
        resolver = plain_make_resolver(cls, *args, **kwargs)
        try:
            commands.attach_to(resolver, cls.__name__, kwargs.get("options"))
        except Exception as error:
            step_aside(error)
        return resolver

    command_class.main = main
    command_class.make_resolver = classmethod(make_resolver)


class _Commands:
    """What is known about the pip command that is running in this process."""

    def __init__(self, installer: Callable[[], Sequence[str]]) -> None:
        self._installer = installer
        self._warned_of_settings = False
        self.purpose = Purpose.ELSEWHERE
        self.ending: Ending | None = None
        self.words_to_keep: Callable[[], Sequence[str]] = tuple
        #: Where this command installs, if it does so for this machine.
        self._folders: list[str] = []
        self._aftercheck: Aftercheck | None = None

    def attach_to(self, resolver: Any, command: str, options: Any) -> None:
        host = read_host_settings()
        if host.warning and not self._warned_of_settings:
            self._warned_of_settings = True  # pip-compile makes a resolver for each round
            say(host.warning)
        if host.settings.mode == OFF:
            return

        purpose = self.purpose
        if resolver.factory._finder.target_python.platforms:
            purpose = Purpose.ELSEWHERE
        job = job_for(purpose, host, self._installer())
        if job is None:
            return

        installs = command == "InstallCommand" and self.purpose is Purpose.INSTALL
        is_checked = installs and not job.mistake and not options.dry_run
        self._folders = _install_folders(options) if is_checked else []

        # With `--use-feature=inprocess-build-deps`, pip makes those resolvers by another way.
        build_job = job_for(Purpose.BUILD, host, job.installer)
        build_installer: Any = getattr(resolver.factory.preparer, "build_env_installer", None)
        if build_job and hasattr(build_installer, "_make_resolver"):
            plain_make_resolver = build_installer._make_resolver

            def make_build_resolver() -> Any:
                build_resolver = plain_make_resolver()
                with contextlib.suppress(Exception):
                    filter_resolver(build_resolver, build_job, _say_all)
                return build_resolver

            build_installer._make_resolver = make_build_resolver
        filter_resolver(resolver, job, self._after_resolve, self.words_to_keep)

    def _after_resolve(self, ending: Ending) -> None:
        with contextlib.suppress(Exception):  # mostly, there are no notes to read
            if self.purpose is Purpose.BUILD:
                _leave_build_notes(ending.messages)
            else:
                _relay_build_notes()
        _say_all(ending)
        self.ending = ending
        if self._folders and ending.compiled:
            with contextlib.suppress(Exception):
                from pip_gpu_arch.aftercheck import Aftercheck

                self._aftercheck = Aftercheck(self._folders, ending.compiled, ending.judged)

    def after_command(self, exit_code: int) -> int:
        aftercheck, self._aftercheck = self._aftercheck, None
        if aftercheck:
            with contextlib.closing(aftercheck):
                for warning in [] if exit_code else aftercheck.warnings():
                    _tell(warning)
        return self._after_failure(exit_code) if exit_code else exit_code

    def _after_failure(self, exit_code: int) -> int:
        """Explain a failure that came after the resolve, as of a wheel build."""
        if self.ending is None:
            return exit_code
        if self.ending.if_pip_fails:
            say(self.ending.if_pip_fails)
        if self.ending.is_mistake and self._installer()[0] == "gpu-arch":
            return _MISTAKE_EXIT_CODE
        return exit_code


def _words_to_keep(command: Any, args: Sequence[str]) -> Sequence[str]:
    from pip_gpu_arch.hook.asked import words_to_keep  # only advice needs it

    return words_to_keep(command, args)


def _install_folders(options: Any) -> list[str]:
    import site
    import sysconfig

    if options.target_dir:
        return [os.path.abspath(options.target_dir)]
    bases = dict.fromkeys(("base", "platbase"), options.prefix_path) if options.prefix_path else {}
    folders = [sysconfig.get_path(kind, vars=dict(bases)) for kind in ("platlib", "purelib")]
    if options.root_path:
        return [options.root_path + os.path.splitdrive(folder)[1] for folder in folders]
    if options.prefix_path:
        return folders
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return list(dict.fromkeys([*user, *folders, *filter(None, sys.path)]))


def _say_all(ending: Ending) -> None:
    for message in ending.messages:
        _tell(message)


def _tell(message: str) -> None:
    say(message)
    if NOTES_VARIABLE in os.environ:
        with contextlib.suppress(OSError), open(os.environ[NOTES_VARIABLE], "a") as file:
            file.write(json.dumps(message) + "\n")


def _leave_build_notes(messages: Sequence[str]) -> None:
    path = os.path.join(os.environ[_BUILD_FOLDER], _BUILD_NOTES)
    for message in messages:
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{message}\n")


def _relay_build_notes() -> None:
    path = os.path.join(os.environ[_BUILD_FOLDER], _BUILD_NOTES)
    with open(path, encoding="utf-8") as file:
        notes = file.read().splitlines()
    os.unlink(path)
    for note in dict.fromkeys(notes):
        say(note)
