"""Fixes a uv project or script as a whole: its files, the record of its GPUs, and its lock."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_arch.base.files import read_text
from gpu_arch.base.names import normalize
from gpu_arch.base.settings import OFF, PROJECT_TABLE, Settings, project_values, settings_of
from gpu_arch.base.workspace import PROJECT_FILE, is_script, script_toml
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.model import Gpu
from gpu_arch.model.architectures import canonical
from gpu_arch.model.cards import card_named
from gpu_arch.packages.interpreter import release_of
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.check.listed import ListingCheck, read_lock
from gpu_arch.projects.fix import tables
from gpu_arch.projects.fix.needed import Proposal
from gpu_arch.projects.fix.proposal import propose
from gpu_arch.projects.fix.saved import all_or_nothing
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.projects.manifests.uv import lock_path_of, root_of
from gpu_arch.projects.manifests.values import read_toml
from gpu_arch.report import fixes
from gpu_arch.report.advice import ways_out
from gpu_arch.report.commands import Invocation, render
from gpu_arch.report.words import card
from gpu_arch.resolve.candidates import pinned_version

#: A plain `uv lock` comes first. Then a package may have to go up, and come part of the way down.
_MOST_ROUNDS = 4
#: uv's options that name indexes, each with its variable.
_INDEX_VARIABLES = {
    "--index": "UV_INDEX",
    "--default-index": "UV_DEFAULT_INDEX",
    "--index-url": "UV_DEFAULT_INDEX",
    "--extra-index-url": "UV_EXTRA_INDEX_URL",
    "--find-links": "UV_FIND_LINKS",
}
_SHORT = {"--index-url": ["-i"], "--find-links": ["-f"]}


class UvProject(NamedTuple):
    #: The `pyproject.toml` or the script that the user means.
    file: str
    #: The root of its workspace, or else that same file.
    root: str

    @property
    def lock(self) -> str:
        return lock_path_of(self.root)

    def command(self, name: str, *options: str) -> list[str]:
        """Return a command of uv's that works on this project from the working folder."""
        if is_script(self.file):
            return ["uv", name, "--script", self.file, *options]
        folder = os.path.dirname(self.file)
        return ["uv", name, *(["--project", folder] if folder else []), *options]


def uv_project_of(path: str, blank: Listing) -> UvProject | None:
    """Return the uv project of a `pyproject.toml`, a script, or the lock of either."""
    if os.path.basename(path) == "uv.lock":
        path = os.path.join(os.path.dirname(path), PROJECT_FILE)
    path = path.removesuffix(".lock")
    if not os.path.isfile(path):
        return None
    if is_script(path) and script_toml(read_text(path)) is not None:
        return UvProject(path, path)
    if os.path.basename(path) != PROJECT_FILE or read_listings([path], blank)[0].installer != "uv":
        return None
    root = root_of(path)
    return UvProject(path, root.path if root else path)


def _index_words(uv_options: Sequence[str]) -> list[str]:
    """Select the options of uv's that say where packages come from, each as one word."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--no-index", action="store_true")
    for option in _INDEX_VARIABLES:
        parser.add_argument(
            option, *_SHORT.get(option, ()), dest=option, action="append", default=[]
        )
    try:
        given = vars(parser.parse_known_args(uv_options)[0])
    except argparse.ArgumentError as error:
        raise InputError(f"--uv-options: {error}") from None
    words = [f"{option}={value}" for option in _INDEX_VARIABLES for value in given[option]]
    return words + (["--no-index"] if given["no_index"] else [])


def _follow_indexes(uv_options: Sequence[str], blank: Listing) -> None:
    """Have our own resolver read the indexes that some options name, by uv's variables."""
    for word in reversed(_index_words(uv_options)):
        option, _, value = word.partition("=")
        if option == "--no-index":
            blank.options = replace(blank.options, no_index=True)
            continue
        variable = _INDEX_VARIABLES[option]
        others = [] if variable == "UV_DEFAULT_INDEX" else [os.environ.get(variable, "")]
        separator = "," if option == "--find-links" else " "
        os.environ[variable] = separator.join(filter(None, [value, *others]))


class _UnfitLockError(Exception):
    """Undoes a change after which the lock does not fit."""


class UvFix:
    """Fixes one project for the GPUs of `context`, which include those that the project records."""

    def __init__(
        self,
        project: UvProject,
        context: Context,
        blank: Listing,
        offline: bool,
        own_options: tuple[str, ...],
        uv_options: Sequence[str] = (),
    ) -> None:
        """`uv_options` are for `uv sync`. Those that name indexes hold for the lock too."""
        self._uv_options = uv_options
        #: uv itself gets the options, and not the variables that stand for them.
        self._variables = dict(os.environ)
        _follow_indexes(uv_options, blank)
        self._project = project
        self._context = context
        self._blank = blank
        self._offline = offline
        self._own_options = own_options
        folders = [*os.get_exec_path(), os.path.dirname(sys.executable)]
        self._uv = shutil.which("uv", path=os.pathsep.join(folders))

    def propose(self, will_sync: bool) -> Proposal:
        project, context = self._project, self._context
        if will_sync and not self._uv:
            raise InputError("--sync runs uv, which is not on PATH; install it, or use --write")
        proposal = self._edits(context)
        if proposal.changed or (proposal.renewal and self._uv):
            self._record(proposal)
        if proposal.renewal and not self._uv:
            proposal.notes.append(fixes.NO_UV)
        # `uv sync` would make a project's first lock, or renew a stale one, with no judge.
        is_locked_by_sync = will_sync and not proposal.troubles and not proposal.doubt
        if is_script(project.root) and not os.path.isfile(project.lock):
            is_locked_by_sync = False
        if self._uv and (proposal.renewal or is_locked_by_sync):
            proposal.lock = project.lock
        return proposal

    def _edits(self, context: Context) -> Proposal:
        """Propose the edits, and the renewal of a lock that they outdate or that does not fit."""
        project = self._project
        proposal = propose(project.root, context, self._blank, self._offline, self._own_options)
        if not os.path.isfile(project.lock) or (proposal.troubles and not proposal.changed):
            return proposal
        check = self._check_lock(context)
        if self._uv and not proposal.widens and self._upgrades(check):
            proposal.new = dict(proposal.old)  # the table and the lock hold the choice
        if proposal.changed:
            proposal.renewal = render(self._lock_command([one.name for one in check.misfits()]))
        elif upgrades := self._upgrades(check):
            proposal.renewal = render(self._lock_command(upgrades))
            proposal.doubt = ""  # the lock lists what could not be followed
        elif check.fails:
            return Proposal(troubles=self._troubles(check))
        return proposal

    def _record(self, proposal: Proposal) -> None:
        """Add the GPUs to the project's table, and the driver if the change depends on it."""
        path, machine = self._project.root, self._context.machine
        recorded = settings_of(project_values(path))
        has_new_driver = self._is_driver_to_record(recorded, proposal)
        known = set(map(canonical, recorded.gpus))
        new = [gpu for gpu in machine.distinct if canonical(gpu.capability) not in known]
        if not new and not has_new_driver:
            return

        proposal.old.setdefault(path, read_text(path))
        text = proposal.new.get(path, proposal.old[path])
        document = tables.parse_file(path, text)
        table = tables.ensure(document, "tool", PROJECT_TABLE)
        if new and not isinstance(table.get("gpus"), list):
            table["gpus"] = [table["gpus"]] if "gpus" in table else []
        for gpu in new:
            table["gpus"].append(_name_of(gpu))
        if has_new_driver:
            table["driver"] = str(machine.driver)
        proposal.new[path] = tables.file_text(path, text, document)

    def _is_driver_to_record(self, recorded: Settings, proposal: Proposal) -> bool:
        machine = self._context.machine
        if not machine.driver or machine.driver == recorded.driver:
            return False
        if recorded.driver:
            return True
        other = self._edits(self._context.for_machine(replace(machine, driver=None)))
        edits = [{path: one.new[path] for path in one.changed} for one in (proposal, other)]
        return edits[0] != edits[1] or proposal.renewal != other.renewal

    def write(self, proposal: Proposal) -> Proposal:
        """Write the files and renew the lock, or change nothing. Return what was done."""
        if not proposal.lock:
            proposal.write()
            return proposal
        old_lock = read_text(proposal.lock) if os.path.isfile(proposal.lock) else None
        try:
            with all_or_nothing([*proposal.changed, proposal.lock]):
                proposal.write()
                self._renew_lock()
        except _UnfitLockError as unfit:
            return Proposal(troubles=list(unfit.args))
        renewed = proposal.lock if read_text(proposal.lock) != old_lock else None
        return replace(proposal, renewal=None, lock=renewed)

    def _renew_lock(self) -> None:
        """Lock until the result fits. uv keeps each locked release that nothing rules out."""
        # This turns our own shim off. uv's two variables would forbid the very thing that is asked.
        variables = {**self._variables, "GPU_ARCH_MODE": OFF, "UV_LOCKED": "0", "UV_FROZEN": "0"}
        upgrades: list[str] = []
        for _ in range(_MOST_ROUNDS):
            command = self._lock_command(upgrades)
            if self._run(command, variables) != 0:
                raise GpuArchError(fixes.lock_failed(command))
            check = self._check_lock(self._context)
            more = [upgrade for upgrade in self._upgrades(check) if upgrade not in upgrades]
            if not more:
                break
            upgrades += more
        if check.fails:
            raise _UnfitLockError(*self._troubles(check))

    def sync(self) -> None:
        command = self._project.command("sync", *(["--offline"] if self._offline else []))
        command += self._uv_options
        if self._run(command, self._variables) != 0:
            raise GpuArchError(fixes.sync_failed(command))

    def _run(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        """Run uv, with all its output on standard error. It does not outlive a signal to us."""
        assert self._uv
        with subprocess.Popen([self._uv, *command[1:]], stdout=2, env=variables) as child:
            try:
                return child.wait()
            finally:
                child.terminate()
                child.wait()

    def _lock_command(self, upgrades: Sequence[str]) -> list[str]:
        options = ["--offline"] if self._offline else []
        options += _index_words(self._uv_options)
        for upgrade in upgrades:
            options += ["--upgrade-package", upgrade]
        return self._project.command("lock", *options)

    def _check_lock(self, context: Context) -> ListingCheck:
        (listing,) = read_listings([self._project.root], self._blank)
        lock = read_lock(self._project.root, listing, self._blank)
        return ListingCheck(Checker(context, lock, self._offline))

    def _upgrades(self, check: ListingCheck) -> list[str]:
        """Return the ranges, for `--upgrade-package`, that lead from a lock's misfits to a fit."""
        fits = list(filter(None, (advice.ordinary for advice in check.wheel_advice)))
        if not fits:
            return []
        locked = {result.name: result.version for result in check.results if result.version}
        upgrades = {misfit.name: misfit.name for misfit in check.misfits()}
        for pin in (pin for fit in fits for pin in fit.requirements()):
            name, version = normalize(pin.name), pinned_version(pin.specifier)
            if version and name in locked and release_of(version) != release_of(locked[name]):
                side = "<=" if release_of(version) < release_of(locked[name]) else ">="
                upgrades[name] = f"{name}{side}{release_of(version)}{self._marker(name)}"
        return list(upgrades.values())

    def _marker(self, name: str) -> str:
        """Limit a range to this platform, if the lock has another release for another one."""
        names = [one.text("name") for one in read_toml(self._project.lock).tables("package")]
        platform = self._blank.interpreter.markers.get("sys_platform")
        return f"; sys_platform == '{platform}'" if names.count(name) > 1 else ""

    def _troubles(self, check: ListingCheck) -> list[str]:
        misfits = check.misfits()
        names = [misfit.name for misfit in misfits]
        troubles = [fixes.unfit_lock(self._project.lock, names, misfits[0].verdict)]
        troubles.append(fixes.no_edit_fits(self._context.machine))
        invocation = Invocation(gpus_file=self._context.settings.gpus_file)
        for advice in check.wheel_advice:
            if not advice.ordinary:
                troubles += ways_out(advice, invocation)
        return troubles


def _name_of(gpu: Gpu) -> str:
    """Name a GPU by its card if that name leads back to it, and else by its capability."""
    try:
        named, notice = card_named(gpu.name or "")
    except InputError:
        return str(gpu.capability)
    return card(named) if named.capability == gpu.capability and not notice else str(gpu.capability)
