"""Wraps pip's commands, to learn what each resolver is for and how the command ends."""

from __future__ import annotations

import contextlib
import os
import site
import sysconfig
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from . import ToolLocation
from .asked import words_to_keep
from .builds import BuildWrappers
from .candidates import import_folders, required_name
from .client import BUILD, ELSEWHERE, INSTALL, HelperClient, HelperProcess
from .covered import CoveredPackages
from .cuda_code import brings_cuda_code
from .messages import describe, step_aside, tell
from .resolver import ResolveFilter, build_folder
from .second_pip import SECOND_PIP, SecondPip

_MISTAKE_EXIT_CODE = 2


def patch_commands(module: Any, tool: ToolLocation, installer: Callable[[], Sequence[str]]) -> None:
    """Wrap the class from which install, download, wheel and lock derive."""
    command_class = module.RequirementCommand
    plain_main = command_class.main
    plain_make_resolver = command_class.make_resolver.__func__
    running: list[_RunningCommand] = []

    def main(self: Any, args: Any) -> Any:
        # A program that only borrows the resolver never comes through here.
        command = _RunningCommand(tool, installer(), self, args)
        running.append(command)
        try:
            with contextlib.suppress(Exception):  # the resolve meets the same fault, and reports it
                command.start_helper_early()
            exit_code = plain_main(self, args)
            with contextlib.suppress(Exception):
                return command.finish(exit_code)
            return exit_code
        except KeyboardInterrupt:  # pip itself catches one that comes before we finish its install
            tell("Cancelled. Run the command again to finish the install.")
            return 1
        finally:
            running.pop().close()

    def make_resolver(cls: Any, *args: Any, **kwargs: Any) -> Any:
        resolver = plain_make_resolver(cls, *args, **kwargs)
        try:
            if _is_switched_off():
                return resolver
            if running:
                running[-1].attach_to(resolver, cls.__name__, kwargs.get("options"))
            else:
                ResolveFilter(HelperProcess(tool), ELSEWHERE, installer()).attach_to(resolver)
        except Exception as error:
            step_aside(error)
        return resolver

    command_class.main = main
    command_class.make_resolver = classmethod(make_resolver)


def _is_switched_off() -> bool:
    return os.environ.get("GPU_ARCH_MODE", "").strip().lower() == "off"


class _RunningCommand:
    """One run of a pip command, with its helper process."""

    def __init__(
        self,
        tool: ToolLocation,
        installer: Sequence[str],
        pip_command: Any,
        arguments: Sequence[str],
    ) -> None:
        self.helper = HelperProcess(tool)
        self._installer = installer
        self._arguments = arguments
        self._purpose = BUILD if build_folder() else INSTALL
        words = partial(words_to_keep, pip_command, arguments)
        self._filter = ResolveFilter(self.helper, self._purpose, installer, words, is_shared=True)
        #: Where this command installs, if it does so for this machine.
        self._folders: list[str] = []
        #: The options that lead a remedy to the same folders.
        self._destination: list[str] = []
        self._pip_command = pip_command
        self._resolver: Any = None
        self._options: Any = None
        self._builds: BuildWrappers | None = None
        self._wrappers = contextlib.ExitStack()

    def close(self) -> None:
        self._wrappers.close()
        self.helper.close()

    def start_helper_early(self) -> None:
        """Start the helper while pip loads, if the command line names a covered package."""
        names = set(map(required_name, self._arguments))
        if not _is_switched_off() and names & CoveredPackages(self.helper).names:
            self.helper.connect()

    def attach_to(self, resolver: Any, command: str, options: Any) -> None:
        self._resolver, self._options = resolver, options
        installs = command == "InstallCommand" and not getattr(options, "dry_run", False)
        if installs and self._purpose == INSTALL:
            self._folders = _install_folders(options)
            if options.target_dir:
                self._destination = ["--target", options.target_dir]
            elif options.prefix_path:
                self._destination = ["--prefix", options.prefix_path]

        # With `--use-feature=inprocess-build-deps`, pip makes those resolvers by another way.
        build_installer: Any = getattr(resolver.factory.preparer, "build_env_installer", None)
        if hasattr(build_installer, "_make_resolver"):
            plain_make_resolver = build_installer._make_resolver

            def make_build_resolver() -> Any:
                build_resolver = plain_make_resolver()
                with contextlib.suppress(Exception):
                    helper = HelperProcess(self.helper.tool)
                    ResolveFilter(helper, BUILD, self._installer).attach_to(build_resolver)
                return build_resolver

            build_installer._make_resolver = make_build_resolver
        self._builds = BuildWrappers(self._filter, options)
        self._builds.wrap(self._wrappers)
        self._filter.attach_to(resolver)

    def finish(self, exit_code: int) -> int:
        client = self._filter.client
        if not client:
            return exit_code
        if client.is_mistake:
            return _MISTAKE_EXIT_CODE if self._installer[0] == "gpu-arch" else exit_code
        if self._builds and self._builds.fault:
            tell(f"warning: a build was left as pip runs it: {describe(self._builds.fault)}")
        elif self._builds and self._builds.remarks_on_failure and exit_code:
            for remark in dict.fromkeys(self._builds.remarks_on_failure):
                tell(remark)
        elif not exit_code:
            self._check_installed(client)
        elif self._filter.compiled is not None and client.has_begun and client.filters():
            # pip failed after it had resolved, for example while building a wheel.
            for message in client.ask("explain_late_failure"):
                tell(message)
        return exit_code

    def _check_installed(self, client: HelperClient) -> None:
        compiled = self._filter.compiled
        if compiled is None or self._purpose != INSTALL or os.environ.get(SECOND_PIP):
            return
        editables = [ireq.unpacked_source_directory for ireq in compiled.values() if ireq.editable]
        if not client.has_begun and not brings_cuda_code(compiled, self._folders, editables):
            return
        resolver, options = self._resolver, self._options
        has_hashes = resolver.factory.preparer.require_hashes
        place = {
            "folders": self._folders,
            "options": self._destination,
            "is_site": not getattr(options, "target_dir", None),
            "is_dry_run": getattr(options, "dry_run", False),
            "may_add": not has_hashes and not resolver.ignore_dependencies,
            "may_restore": not has_hashes,
        }
        report = getattr(options, "json_report_file", None)
        second = SecondPip(
            self.helper.tool, self._installer, self._pip_command, self._arguments, resolver, report
        )
        self.helper.handlers["install_more"] = second.install
        try:
            if client.filters():
                for message in client.ask("look_over", list(compiled), place):
                    tell(message)
        except Exception as error:
            tell(f"warning: what was installed is not checked: {describe(error)}")


def _install_folders(options: Any) -> list[str]:
    if options.target_dir:
        return [os.path.abspath(options.target_dir)]
    bases = dict.fromkeys(("base", "platbase"), options.prefix_path) if options.prefix_path else {}
    folders = [sysconfig.get_path(kind, vars=dict(bases)) for kind in ("platlib", "purelib")]
    if options.root_path:
        return [options.root_path + os.path.splitdrive(folder)[1] for folder in folders]
    if options.prefix_path:
        return folders
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return list(dict.fromkeys([*user, *folders, *import_folders()]))
