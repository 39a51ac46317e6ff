"""Finds out whether a uv command compiles CUDA, and sets the compilers' variables if it does."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from gpu_arch.base.locations import local_path
from gpu_arch.base.settings import FILTER
from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.judge.disk import cuda_contents, installed_set
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Mend
from gpu_arch.judge.kinds.cuda_versions import cuda_of
from gpu_arch.judge.search import flaws_of_command
from gpu_arch.judge.sets import Member
from gpu_arch.judge.wheels import Distribution, artifact_of
from gpu_arch.model import CudaVersion
from gpu_arch.report import installs
from gpu_arch.toolkit.building import (
    HOST_OF_FRAMEWORK,
    CudaBuild,
    builder_of,
    explain_absence,
    imports,
    lacks_module,
    speaks_of_cuda,
)
from gpu_arch.toolkit.demand import Framework
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from pip_gpu_arch.hook.cuda_code import has_kernel_sources
from pip_gpu_arch.uv.folders import content_of, records_in
from pip_gpu_arch.uv.output import Answer, UvPin
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import cached_releases, cuda_trees
from pip_gpu_arch.uv.view import View

_NO_ISOLATION = "--no-build-isolation"
_HIGHEST_OWN_CODE = 2
#: A build on this machine gets such a tag, which PyPI does not accept for Linux.
_LOCAL_TAG = r"(?m)^Tag: .*-(linux|win)_"
_CHOOSE_COMPILERS = ("CUDA_HOME", *HOST_OF_FRAMEWORK)


class BuildSources(NamedTuple):
    """The kinds of source that a command builds."""

    #: Folders that show signs of CUDA.
    trees: Sequence[str] = ()
    #: sdists and repositories, whose contents we cannot see.
    has_archives: bool = False
    #: Whether an isolated build is known to require the framework.
    asks_for_framework: bool = False


class BuildPlanner:
    """Finds the builds, both of the real run and of dry runs, which build for metadata."""

    def __init__(self, question: Question, view: View, context: Context) -> None:
        self._question = question
        self._view = view
        self._context = context
        self._framework = framework_name(context.rules)
        #: What failed dry runs have shown about the builds.
        self._sources: BuildSources | None = None
        self._failures: list[Answer] = []
        #: The variables for the dry runs after the first.
        self.variables: dict[str, str] = {}

    def ask_again_after(self, first: Trial, limits: Limits) -> Trial:
        """If the first question has failed in a build that we can help, return a better answer."""
        question = self._question
        if not question.configures_builds or not first.answer.has_failed_build:
            return first

        # The first question bars the framework from builds.
        asks = question.takes_build_constraint and first.answer.lacks_for_build(self._framework)
        self._sources = BuildSources(has_archives=True, asks_for_framework=asks)
        may_be_cured = speaks_of_cuda(first.answer.errors) or first.answer.has_run(self._framework)
        if not (asks or may_be_cured or lacks_module(first.answer.errors, self._framework)):
            return first
        self._failures = [] if asks else [first.answer]
        builds = self._builds(first, limits, self._sources)
        while True:
            self.variables = builds.variables
            with question.uv.given(self.variables):
                trial = question.ask(limits)
            if not trial.answer.has_failed_build or not builds.change_after(trial.answer):
                return trial
            self._failures.append(trial.answer)

    def builds_of(self, trial: Trial, limits: Limits) -> UvBuilds | None:
        """Return the builds that the real run will make, if any."""
        if not self._question.configures_builds or self._question.arguments.has("--dry-run"):
            return None
        trees = cuda_trees(trial.pins.values())
        has_archives = bool(self._sources) or self._has_archives(trial, limits)
        if not trees and not has_archives:
            return None
        return self._builds(trial, limits, self._sources or BuildSources(trees, has_archives))

    def build_again(self, names: Collection[str], limits: Limits) -> None:
        """Build anew the new packages that were compiled for another GPU or framework.

        uv's cache of built wheels knows of neither. It is passed over, and not cleaned, since a
        machine that shares it may need what it holds.
        """
        question, context = self._question, self._context
        if not question.configures_builds or context.settings.mode != FILTER:
            return
        pins = self._flawed_builds(names)
        files = self._view.files(pins, limits)
        stale = [
            pin for pin in pins if not files[pin.name].filename.partition("#")[0].endswith(".whl")
        ]
        if not stale:
            return
        context.say(installs.building_again([pin.name for pin in stale], context.machine))
        options = [f"--reinstall-package={pin.name}" for pin in stale]
        options += [] if question.arguments.has("--no-cache") else ["--no-cache"]
        typed, question.arguments = question.arguments, question.arguments.plus(options)
        trees = cuda_trees(stale)
        sources = BuildSources(trees, has_archives=len(trees) < len(stale))
        UvBuilds(question, context, None, sources).run(partial(question.install, limits))
        question.arguments = typed

    def _flawed_builds(self, names: Collection[str]) -> list[UvPin]:
        """Return the packages among `names` that may be built from source, and do not work."""
        folders, context = self._question.folders(), self._context
        records = records_in(folders)
        local = [
            name for name in names if re.search(_LOCAL_TAG, content_of(f"{records[name]}/WHEEL"))
        ]
        if not local:
            return []
        packages = installed_packages(folders)
        releases = installed_set(packages, context, [one for one in packages if one.name in local])
        pins = {}
        for flaw in flaws_of_command(releases, context.machine, context.rules):
            name = flaw.culprit.name
            if (
                name in local
                and flaw.fails
                and (flaw.of_kernels or flaw.mend is Mend.REPLACE_EXTENSION)
            ):
                origin = json.loads(content_of(f"{records[name]}/direct_url.json") or "{}")
                pins[name] = UvPin(name, flaw.culprit.version, origin.get("url", ""))
        return list(pins.values())

    def _has_archives(self, trial: Trial, limits: Limits) -> bool:
        cached = {Path(path).parent.name for path in cached_releases(self._question, trial.pins)}
        pins = list(trial.pins.values())
        if not trial.answer.would_download:
            pins = [pin for pin in pins if pin.url or pin.name in cached]
        for file in self._view.files(pins, limits).values():
            is_folder = file.location and os.path.isdir(local_path(file.location))
            if not is_folder and not file.filename.partition("#")[0].endswith(".whl"):
                return True
        return False

    def _builds(self, trial: Trial, limits: Limits, sources: BuildSources) -> UvBuilds:
        pin = trial.pins.get(self._framework)
        coming = self._view.files([pin], limits)[pin.name] if pin else None
        builds = UvBuilds(self._question, self._context, coming, sources, self._view.requirements)
        for failure in self._failures:
            builds.change_after(failure)
        return builds


class UvBuilds:
    """The builds of one command, which all get the same variables.

    `coming` is the framework's file, if the command installs one. uv does not tell whether an
    archive extends the framework. Where the compilers depend on that, the archive is built as a
    plain package first, and again if its failure shows otherwise.
    """

    def __init__(
        self,
        question: Question,
        context: Context,
        coming: Distribution | None,
        sources: BuildSources,
        asked: Sequence[Requirement] = (),
    ) -> None:
        self._asked = asked
        self._question = question
        self._uv = question.uv
        arguments = question.arguments
        self._context = context
        self._sources = sources
        self._name = framework_name(context.rules)
        self._folders = question.folders()

        framework = self._framework(coming)
        #: The variable that holds isolated builds to the environment's release of the framework.
        self._constraint: dict[str, str] = {}
        may_constrain = question.takes_build_constraint and context.settings.mode == FILTER
        if may_constrain and framework and framework.version:
            # The build's index may lack the local tag. Without one, any tag will do.
            pin = f"{self._name}=={framework.version.partition('+')[0]}"
            path = Path(self._uv.write("build-constraints.txt", [pin]))
            # uv splits the variable at spaces, and a URL has none.
            self._constraint = {"UV_BUILD_CONSTRAINT": path.as_uri()}

        is_isolated = not arguments.is_on(_NO_ISOLATION)
        self._is_isolated = is_isolated and not arguments.has(f"{_NO_ISOLATION}-package")
        builders = set(map(builder_of, sources.trees))
        self._builder = builders.pop() if len(builders) == 1 and not sources.has_archives else None
        installed = framework_in(self._folders, context.rules)
        #: The environment's framework, unless the command replaces it.
        self._staying = None
        if installed and framework and installed.version == framework.version:
            self._staying = framework = installed
        #: The variable that lets isolated builds import it.
        self._loan: dict[str, str] = {}
        # The headers of a framework that is about to go are of no use.
        folders = self._folders if self._staying else []
        self._extension = CudaBuild(context, framework, folders, os.environ, self._builder)
        self._build = self._first_build()
        #: The packages that uv has said it built.
        self.built: set[str] = set()

    def _framework(self, coming: Distribution | None) -> Framework | None:
        if not coming:
            return framework_in(self._folders, self._context.rules)
        wheel = artifact_of(coming)
        contents = contents_of(wheel, self._context, Effort.RECALL)
        package = replace(wheel.package, requires=contents.requires)
        cuda = cuda_of(Member(package, Assessment.of(wheel, contents, self._context.machine)))
        major, _, minor = cuda.partition(".")
        release = CudaVersion(int(major), int(minor or 0)) if contents.kernels.cuda else None
        return Framework(self._name, wheel.version, release)

    def _first_build(self) -> CudaBuild:
        sources = self._sources
        if sources.asks_for_framework or any(imports(tree, self._name) for tree in sources.trees):
            return self._extension
        if sources.has_archives and not self._is_isolated:
            return self._extension
        plain = CudaBuild(self._context, None, [], os.environ, self._builder)
        ways = (plain.variables, self._extension.variables)
        is_alike = all(ways[0].get(name) == ways[1].get(name) for name in _CHOOSE_COMPILERS)
        # An extension's variables then only add its headers.
        return self._extension if sources.has_archives and is_alike else plain

    @property
    def variables(self) -> dict[str, str]:
        return {**self._build.variables, **self._constraint, **self._loan}

    def change_after(self, failure: Answer) -> str | None:
        """Change the variables if a failure shows a need, and say how the next try differs."""
        if self._constraint and failure.lacks_for_build(self._name):
            self._constraint = {}
            return f"with a {self._name} of the build's own choice"
        if self._staying and not self._loan and lacks_module(failure.errors, self._name):
            self._loan, self._build = self._lend_environment(), self._extension
            return f"with {self._staying}, which it imports and does not require"
        if self._build is not self._extension and failure.has_run(self._name):
            has_changed = self._build.variables != self._extension.variables
            self._build = self._extension
            return f"with the compilers that {self._name} needs" if has_changed else None
        return self._build.drop_switches()

    def _lend_environment(self) -> dict[str, str]:
        """Let isolated builds import the environment's packages, after their own requirements."""
        lines = ["import sys", f"sys.path += {list(map(os.path.abspath, self._folders))!a}"]
        folder = os.path.join(self._uv.scratch(), "loan")
        os.makedirs(folder, exist_ok=True)
        self._uv.write(os.path.join(folder, "sitecustomize.py"), lines)
        return {"PYTHONPATH": os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))}

    def _with_kernel_sources(self) -> dict[str, bool]:
        """Map each of the command's packages with `.cu` files to whether it is yet to be built."""
        pins, found = self._question.taken, {}
        for name, pin in pins.items():
            if any(map(has_kernel_sources, cuda_trees([pin]))):
                found[name] = True
        for release in map(Path, cached_releases(self._question, pins)):
            name = release.parent.name
            is_taken = release.name == pins[name].version and not pins[name].url
            if is_taken and any(map(has_kernel_sources, map(str, release.glob("*/src")))):
                found[name] = not any(release.glob("*/*.whl"))
        return found

    def run(self, run_uv: Callable[[], int]) -> int:
        """Run uv, and again if a failure shows a better way. It installs only once all is built."""
        if self._loan:
            self._context.say(
                f"note: building with {self._staying}, which a build does not require"
            )
        with contextlib.suppress(Exception):
            for name, is_unbuilt in self._with_kernel_sources().items():
                for warning in self._build.warnings_before(name) if is_unbuilt else ():
                    self._context.say(warning)
        while True:
            with self._uv.given(self.variables), self._uv.recording_errors() as recorded:
                code = run_uv()
            answer = Answer.of_recording(code, recorded)
            self.built |= answer.built
            is_interrupted = code > _HIGHEST_OWN_CODE
            has_failed = answer.has_failed_build and not is_interrupted
            change = self.change_after(answer) if has_failed else None
            if not change:
                break
            self._context.say(f"note: building again, {change}")

        # A fault in a remark must not change how the install has ended.
        with contextlib.suppress(Exception):
            for remark in self._remarks(answer):
                self._context.say(remark)
        return code

    def _remarks(self, answer: Answer) -> list[str]:
        if answer.succeeded:
            return self._remarks_on_success(answer.built)
        if not answer.has_failed_build:
            return []
        if lacks_module(answer.errors, self._name) and not self._staying:
            install = [*self._question.installer, *self._context.machine_options]
            return [explain_absence(self._name, install, self._asked)]
        return self._build.remarks_on_failure(answer.errors)

    def _remarks_on_success(self, built: Collection[str]) -> list[str]:
        remarks: list[str] = []
        with_sources = self._with_kernel_sources()
        names = {*built, *with_sources}
        for package in installed_packages(self._question.folders(), names=names) if names else ():
            contents = cuda_contents(package, self._context)
            if contents and contents.kernels.groups:
                remarks += self._build.messages if package.name in built else ()
            elif package.name in with_sources:
                options = f"--reinstall-package={package.name} --no-cache"
                is_cached = package.name not in built
                remarks += self._build.warnings_of_no_kernels(package.name, options, is_cached)
        return list(dict.fromkeys(remarks))
