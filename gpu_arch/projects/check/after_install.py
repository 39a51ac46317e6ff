"""Finishes an install: looks at the disk, applies each known cure, and warns of the rest."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from gpu_arch.base.names import CONDA, PYPI
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.evidence.installed import Installed, installed_names, installed_packages
from gpu_arch.judge.decision import STEPS, Action, Situation, action_for, flaws
from gpu_arch.judge.disk import cuda_contents, installed_set
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.judge.kinds.loading import harmless
from gpu_arch.judge.search import flaws_of_command
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.linking import preload
from gpu_arch.linking.facts import is_named_for_cuda
from gpu_arch.linking.inspection import is_cuda_involved, update_preloads
from gpu_arch.projects.manifests.secrets import shown
from gpu_arch.report import on_disk
from gpu_arch.report.commands import PIP

_SITE_PATTERNS = ("lib/python*/site-packages", "Lib/site-packages")


class Finisher(NamedTuple):
    """What an installer can do after its install.

    A step returns whether it was taken, and raises GpuArchError if it has failed.
    """

    #: How the user would type an install into the same place.
    command: Sequence[str] = PIP
    #: Installs requirements beside a package, and changes nothing that is there.
    add: Callable[[Sequence[str], Installed], bool] | None = None
    #: Installs a package's files again.
    restore: Callable[[Installed], bool] | None = None
    #: False where Python would not run a `.pth` file, as in a `--target` folder.
    may_preload: bool = False
    is_verbose: bool = False
    #: Whether it is a uv project's environment, from which a sync removes what is not locked.
    is_locked: bool = False

    @property
    def steps(self) -> list[Action]:
        abilities = (self.restore, self.add, self.may_preload)
        return [step for step, is_able in zip(STEPS, abilities, strict=True) if is_able]


def finish_install(
    context: Context,
    names: Collection[str],
    folders: Sequence[str],
    judged: Collection[str],
    finisher: Finisher,
) -> list[str]:
    """Finish an install of wheels into `folders`. Return what the user is to be told.

    `judged` names the packages whose kernels were judged before the download.
    """
    prefixes = []
    for folder in folders:
        # lib/python3.12/site-packages lies three levels down.
        for parent in list(Path(folder).parents)[:3]:
            if (parent / "conda-meta").is_dir():
                prefixes.append(str(parent))
    new = {(PYPI, name) for name in names}
    return _Finishing(context, new, folders, list(dict.fromkeys(prefixes)), judged, finisher).run()


def warnings_after_conda(
    context: Context, names: Collection[str], prefix: str, judged: Collection[str] = ()
) -> list[str]:
    folders = []
    for pattern in _SITE_PATTERNS:
        folders += glob.glob(os.path.join(glob.escape(prefix), pattern))
    new = {(CONDA, name) for name in names}
    folders = sorted(set(map(os.path.realpath, folders)))
    return _Finishing(context, new, folders, [prefix], judged, Finisher()).run()


class _Finishing:
    def __init__(
        self,
        context: Context,
        new: set[tuple[str, str]],
        folders: Sequence[str],
        prefixes: Sequence[str],
        judged: Collection[str],
        finisher: Finisher,
    ) -> None:
        self._context = context
        self._new = new
        self._folders = folders
        self._prefixes = prefixes
        self._judged = set(judged)
        self._finisher = finisher
        self._packages: list[Installed] = []
        self._messages: list[str] = []
        #: For a flaw, why its step has failed.
        self._failures: dict[str, str] = {}

    def run(self) -> list[str]:
        if not self._involves_cuda() or not self._context.machine.gpus:
            return []
        may_choose = self._context.settings.mode == FILTER
        situation = Situation(may_choose, steps=self._finisher.steps)
        tried: set[tuple[Action, str]] = set()
        releases = self._look()
        while True:
            machine, rules = self._context.machine, self._context.rules
            found = [*flaws(releases, machine, rules), *harmless(releases, machine, rules)]
            steps = [(action_for(flaw, situation), flaw) for flaw in found]
            due = [step for step in steps if step[0] in STEPS]
            due = [(action, flaw) for action, flaw in due if (action, str(flaw)) not in tried]
            if not due:
                break
            action, flaw = min(due, key=lambda step: STEPS.index(step[0]))
            tried.add((action, str(flaw)))
            try:
                if self._take(action, flaw):
                    releases = self._look()
            except GpuArchError as error:
                self._failures[str(flaw)] = on_disk.tried_in_vain(shown(str(error)))

        # A package or a library that has changed may need less than the preload file holds.
        if (
            Action.PRELOAD in situation.steps
            and may_choose
            and any(map(preload.written, self._folders))
        ):
            self._update_preloads()
        return [*self._messages, *self._warnings(releases)]

    def _involves_cuda(self) -> bool:
        """Tell from a few records, and without asking the driver. Most installs do not."""
        context = self._context
        few = {name for _, name in self._new}
        for ecosystem, name in installed_names(self._folders, self._prefixes):
            if is_named_for_cuda(ecosystem, name, context.rules):
                few.add(name)
        packages = installed_packages(self._folders, self._prefixes, few)
        new = list(filter(self._is_new, packages))
        if any(cuda_contents(package, context) for package in new):
            return True
        return is_cuda_involved(packages, context.rules, new)

    def _is_new(self, package: Installed) -> bool:
        return (package.package.ecosystem, package.name) in self._new

    def _look(self) -> ReleaseSet:
        self._packages = installed_packages(self._folders, self._prefixes)
        new = list(filter(self._is_new, self._packages))
        return installed_set(self._packages, self._context, new, judged=self._judged)

    def _installed(self, member: Member) -> Installed:
        return next(one for one in self._packages if one.package == member.package)

    def _take(self, action: Action, flaw: Flaw) -> bool:
        """Carry out one step. Return whether the disk has changed."""
        finisher, culprit = self._finisher, self._installed(flaw.culprit)
        if action is Action.PRELOAD:
            has_changed = self._update_preloads()
            self._messages += [on_disk.preloaded(flaw)] if has_changed else []
            return has_changed
        if action is Action.RESTORE:
            if self._is_from_elsewhere(culprit):
                return False
            if not (finisher.restore and finisher.restore(culprit)):
                return False
            self._new.add(flaw.culprit.key)
            self._messages.append(on_disk.restored(flaw))
            return True

        before = installed_names(self._folders)
        if not (finisher.add and finisher.add(flaw.additions, culprit)):
            return False
        keys = installed_names(self._folders) - before
        names = {name for _, name in keys}
        self._new |= keys
        self._judged |= names
        added = installed_packages(self._folders, names=names)
        size = sum(package.size for package in added)
        self._messages += [on_disk.added(flaw, size)] if added else []
        return True

    def _is_from_elsewhere(self, package: Installed) -> bool:
        """Tell whether the index's file of this release may be another build than the installed."""
        if package.direct or package.is_conda:
            return True
        published = []
        for build in self._context.catalog.builds(PYPI, package.name):
            if build.version == package.package.version and build.files:
                published.append(contents_of(build.artifact(), self._context, Effort.RECALL))
        if not published or package.name in self._judged:
            return False
        installed = contents_of(package.files, self._context).kernels.targets
        return all(installed != contents.kernels.targets for contents in published)

    def _update_preloads(self) -> bool:
        with contextlib.suppress(OSError):  # the flaw is then left, and the user is warned of it
            folders = [one.root for one in self._packages if self._is_new(one) and not one.is_conda]
            return bool(folders) and update_preloads(self._packages, self._context.rules, folders)
        return False

    def _warnings(self, releases: ReleaseSet) -> list[str]:
        machine, rules = self._context.machine, self._context.rules
        # The flaws that metadata alone shows were reported before the download.
        resolved = ReleaseSet(Member(member.package) for member in releases)
        told = set()
        for flaw in flaws(resolved, machine, rules):
            if flaw.fails and flaw.beside:
                told.add(tuple(map(str, flaw.involved)))
        warnings = []
        for flaw in flaws_of_command(releases, machine, rules):
            if flaw.mend is Mend.REINSTALL and not flaw.fails:
                continue  # only the doctor reports shared files that do no harm
            if (flaw.needs_files or flaw.of_kernels) and tuple(map(str, flaw.involved)) not in told:
                warnings.append(self._warning(flaw))
        return warnings

    def _warning(self, flaw: Flaw) -> str:
        finisher, culprit = self._finisher, self._installed(flaw.culprit)
        is_direct = flaw.mend is Mend.REINSTALL and self._is_from_elsewhere(culprit)
        command = ("uv", "add") if finisher.is_locked and flaw.additions else finisher.command
        warning = on_disk.warning(flaw, command, is_direct, finisher.is_verbose)
        return "\n".join(filter(None, [warning, self._failures.get(str(flaw))]))
