"""Plans one exchange of wheels that leaves all CUDA packages of an environment working."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_arch.base.names import PYPI, normalize
from gpu_arch.context import Context
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Cure, PinSpec
from gpu_arch.doctor.installers import Installer
from gpu_arch.evidence import Contents, contents_of
from gpu_arch.evidence.installed import Installed
from gpu_arch.judge.disk import flaw_of_build, flaw_of_cpu_build
from gpu_arch.judge.filter import Assessment
from gpu_arch.model import Outcome
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import allows, release_of, version_of
from gpu_arch.projects.manifests.listing import Listing, Wanted
from gpu_arch.report import cures
from gpu_arch.report.words import listed
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.candidates import Release
from gpu_arch.resolve.offers import Offers
from gpu_arch.resolve.planner import Planner
from gpu_arch.resolve.policy import BuildPolicy
from gpu_arch.resolve.prebuilt import Prebuilt, PrebuiltSearch
from gpu_arch.resolve.working_set import CudaPackage, WorkingSet, pinned


def only_on_request(action: Cure, context: Context) -> Cure:
    """Demote an action to an alternative if it needs an index that the user has not allowed."""
    if context.settings.publisher_index or not action.change or not action.change.index_urls:
        return action
    return Cure(cures.OTHER_INDEX.format(listed(action.change.index_urls)), alternative=action)


class Exchange:
    def __init__(self, environment: Environment) -> None:
        self._context = replace(environment.context, say=lambda _: None)
        self._environment = environment
        self._installer = Installer(environment)
        #: The wheels that have a rule, and those that have none.
        self._covered: list[Installed] = []
        self._others: list[Installed] = []
        for package in environment.packages:
            if package.is_conda:
                continue
            if environment.rule_of(package):
                self._covered.append(package)
            else:
                self._others.append(package)

    def includes(self, package: Installed) -> bool:
        """Tell whether the exchange covers a package. It skips those with no fitting release."""
        return package in self._covered and package not in self._unfixable

    @cached_property
    def action(self) -> Cure | None:
        return self.action_for(self._request())

    def action_for(self, request: Sequence[Wanted], asked: tuple[str, ...] = ()) -> Cure | None:
        """Plan an exchange, within other packages' requirements if that is possible."""
        fits = self._fits(request, self._requirements_of_others()) or self._fits_moving(request)
        if fits:
            fits = self._with_prebuilt(request, fits[0]) or fits
        actions = list(filter(None, (self._switch_to(fit, asked) for fit in fits)))
        if not actions:
            return None
        if len(actions) > 1:
            return replace(actions[0], alternative=actions[1])
        return only_on_request(actions[0], self._context)

    def fitting_namesake(self, package: Installed) -> Installed | None:
        """Return the working build under another name that makes an unfit package spare."""
        if package in self._working or self._environment.needing(package.name):
            return None
        family = self._context.rules.family(PYPI, package.name)
        return next((other for other in self._working if other.name in family), None)

    @cached_property
    def _unfit(self) -> set[tuple[str, str]]:
        """Return the releases whose own code, as an index gave it, does not work."""
        unfit = set()
        for package in set(self._covered).difference(self._working):
            contents = contents_of(package.files, self._context)
            is_shared = _library_paths([package]) & _library_paths(set(self._covered) - {package})
            if contents.libraries and not (contents.error or package.direct or is_shared):
                unfit.add((package.name, package.package.version))
        return unfit

    @cached_property
    def _working(self) -> dict[Installed, Contents]:
        working = {}
        for package in self._covered:
            contents = contents_of(package.files, self._context)
            assessment = Assessment.of(package.files.artifact, contents, self._context.machine)
            if assessment.verdict.outcome is Outcome.CPU:
                flaw = flaw_of_cpu_build(package.package, self._context)
            else:
                flaw = flaw_of_build(package.package, assessment, self._context)
            if not flaw:
                working[package] = contents
        return working

    @cached_property
    def _unfixable(self) -> set[Installed]:
        fit = BuildPolicy(self._context)
        unfixable = set()
        for package in self._covered:
            family = self._context.rules.family(PYPI, package.name)
            if package not in self._working and not any(map(fit.has_fit, family)):
                unfixable.add(package)
        return unfixable

    def _request(self) -> list[Wanted]:
        environment = self._environment
        brought: set[Installed] = set()
        for package in self._covered:
            brought.update(environment.brought_by(package))
        request = []
        for package in self._covered:
            # A package that another pins follows that one, perhaps under another name.
            rule = environment.rule_of(package)
            can_follow = rule and (rule.support_library or len(rule.pypi) > 1)
            if package in self._unfixable or (can_follow and package in brought):
                continue
            if self.fitting_namesake(package):
                continue
            wanted = Requirement(package.name)
            wanted.extras = environment.extras_in_use(package)
            version = str(release_of(package.package.version))
            request.append(Wanted(pinned(wanted, version)))
        return request

    def _requirements_of_others(self) -> list[Requirement]:
        names = {package.name for package in self._covered}
        requirements = []
        for package in self._others:
            for wanted in self._environment.requirements(package):
                if normalize(wanted.name) in names and not package.libraries:
                    requirements.append(wanted)
        return requirements

    @cached_property
    def _offers(self) -> Offers:
        """Read the user's index for `--fix`, or if the catalog lacks an installed release."""
        reads_index = self._environment.reads_index
        for package in self._covered:
            if not package.direct and self._context.catalog.builds(PYPI, package.name):
                reads_index |= not self._environment.is_published(package)
        return Offers(self._context, offline=not (reads_index and self._context.opener))

    def _fits_moving(self, request: Sequence[Wanted]) -> list[WorkingSet]:
        """Find sets that dependents must move for, if possible ones that they have releases for."""
        fits = self._fits(request, [])
        if not fits or self._offers.offline:
            return fits
        followers, _ = self._dependents(fits[0].packages)
        wanted = [Wanted(Requirement(follower.name)) for follower in followers]
        return self._fits([*request, *wanted], []) or fits

    def _with_prebuilt(self, request: Sequence[Wanted], nearest: WorkingSet) -> list[WorkingSet]:
        """Find a set with prebuilt wheels of the extensions that `nearest` would compile anew."""
        context, (followers, _) = self._context, self._dependents(nearest.packages)
        names = context.rules.prebuilt_names.intersection(one.name for one in followers)
        # Only `--fix` may download a wheel in order to judge it.
        is_allowed = context.settings.prebuilt_index and self._environment.reads_index
        if not names or not is_allowed or not context.opener:
            return []

        def fits_for(choice: Prebuilt) -> list[WorkingSet]:
            name, version = choice.framework.package.name, choice.framework.package.version
            pin = pinned(Requirement(name), str(release_of(version)))
            fits = self._fits(request, [pin, *self._requirements_of_others()])
            return [fit for fit in fits if fit.version_of(name) == version]

        files = partial(self._offers.files_of, indexes=self._installer.indexes())
        search = PrebuiltSearch(
            context, context.opener, self._environment.python.interpreter, files
        )
        found = search.choose(
            names, lambda _: SpecifierSet(), works=lambda one: bool(fits_for(one))
        )
        return [replace(fit, prebuilt=found) for fit in fits_for(found)] if found else []

    def _fits(self, request: Sequence[Wanted], constraints: list[Requirement]) -> list[WorkingSet]:
        context = self._context
        indexes = (IndexOptions(),) if self._offers.offline else self._installer.indexes()
        interpreter = self._environment.python.interpreter
        listing = Listing(interpreter, indexes[-1], indexes=indexes, constraints=constraints)
        request = [replace(wanted, indexes=indexes) for wanted in request]
        installed = {}
        for package, contents in self._working.items():
            artifact = Artifact.of_package(package.package)
            installed[Release(package.name, package.package.version, artifact)] = contents
        policy = BuildPolicy(context, installed=installed, unfit=self._unfit)
        planner = Planner(context, listing, self._offers, policy)

        framework = self._environment.framework
        if not framework or framework not in self._working:
            return Advice(planner, request).fits()
        # A working framework stays, and its companions come from the same index.
        tag = framework.package.version.partition("+")[2]
        tags = {row.index for row in context.catalog.builds(PYPI, framework.name)}
        only = planner.working_set(request, tag if tag in tags else "")
        return [only] if only else []

    def _switch_to(self, fit: WorkingSet, asked: tuple[str, ...]) -> Cure | None:
        new = [package for package in fit.packages if not self._is_in_place(package, fit)]
        if not new:
            return None
        named = self._to_name(new, fit)
        followers, recompiled = self._dependents(new)
        removed = self._leftovers(new, fit) | set(recompiled)
        for package in new:
            old = self._environment.find(PYPI, package.name)
            # pip takes 2.7.1+cpu to satisfy ==2.7.1, and would leave it.
            if old and allows(pinned(Requirement(old.name), package.version), old.package.version):
                removed.add(old)

        change = Change(
            removed=tuple(PinSpec.of(old) for old in sorted(removed, key=str)),
            installed=(*self._pins(new, named, fit), *map(PinSpec.of, recompiled)),
            unpinned=tuple(follower.name for follower in followers),
            prebuilt=fit.prebuilt,
            asked=asked,
        )
        return Cure(cures.install([wanted.name for wanted in named], fit), change)

    def _dependents(self, new: Sequence[CudaPackage]) -> tuple[list[Installed], list[Installed]]:
        """Return the dependents that need another release, and those that need a rebuild."""
        environment = self._environment
        followers, recompiled = [], []
        for dependent in self._others:
            if dependent.direct:
                continue  # no index has it
            is_barred = is_compiled_for_old = False
            for package in new:
                wanted = environment.requirement(dependent, package.name)
                if not wanted:
                    continue
                is_exact = any(part.operator == "==" for part in wanted.specifier)
                if not allows(wanted, package.version):
                    is_barred = True
                elif is_exact and dependent.libraries and environment.find(PYPI, package.name):
                    is_compiled_for_old = True
            if is_barred:
                followers.append(dependent)
            elif is_compiled_for_old:
                recompiled.append(dependent)
        return followers, recompiled

    def _pins(
        self, new: Sequence[CudaPackage], named: Sequence[Requirement], fit: WorkingSet
    ) -> list[PinSpec]:
        """Pin every release that was judged, so that the installer cannot choose another."""
        extras = {normalize(wanted.name): tuple(sorted(wanted.extras)) for wanted in named}
        # A publisher's index also has all that its own packages require.
        has_all = all(name in fit.from_index for name in extras)
        pins = []
        for name, version, *_ in new:
            index_url = fit.index_url if has_all or name in fit.from_index else ""
            pins.append(PinSpec(name, version, extras=extras.get(name, ()), index_url=index_url))
        return pins

    def _is_in_place(self, package: CudaPackage, fit: WorkingSet) -> bool:
        old = self._environment.find(PYPI, package.name)
        if not old or old not in self._working:
            return False
        framework = self._context.rules.framework_of(package.name)
        for other in fit.packages:
            if other.name == framework and not self._is_in_place(other, fit):
                return False  # it was compiled for the framework that is being replaced
        return version_of(old.package.version) == version_of(package.version)

    def _to_name(self, new: Sequence[CudaPackage], fit: WorkingSet) -> list[Requirement]:
        """Return the requirements that an installer would not bring in by itself."""
        asked = {normalize(wanted.name): wanted for wanted in fit.requirements()}
        named = [asked[package.name] for package in new if package.name in asked]
        return named or [pinned(Requirement(package.name), package.version) for package in new]

    def _leftovers(self, new: Sequence[CudaPackage], fit: WorkingSet) -> set[Installed]:
        """Return what must go because it shares paths: other names and other CUDA majors."""
        environment, rules = self._environment, self._context.rules
        leaving: set[Installed] = set()
        of_old_major = set()
        for package in new:
            for name in rules.family(PYPI, package.name):
                old = environment.find(PYPI, name)
                if old and not fit.version_of(name):
                    leaving.add(old)
                if old and (old in leaving or old.package.stated_cuda != package.cuda):
                    of_old_major.add(old)

        leaving |= self._libraries_only_for(of_old_major)

        # Uninstalling deletes shared files too, so a wheel that shares one must also go.
        paths = _library_paths(leaving)
        for wheel in (*self._covered, *self._others):
            is_cpu_twin = wheel in self._others and not environment.is_support_library(wheel)
            if is_cpu_twin and environment.needing(wheel.name):
                continue  # it stays, and the new GPU build's files go on top of it
            if paths & _library_paths([wheel]):
                leaving.add(wheel)
        return leaving

    def _libraries_only_for(self, packages: set[Installed]) -> set[Installed]:
        """Return NVIDIA's libraries that these packages brought and no other package needs."""
        environment = self._environment
        brought: set[Installed] = set()
        for package in packages:
            brought.update(filter(environment.is_support_library, environment.brought_by(package)))
        users = packages | brought
        spare = set(brought)
        for library in brought:
            if not users.issuperset(environment.needing(library.name)):
                spare.discard(library)
                spare.difference_update(environment.brought_by(library))
        return spare


def _library_paths(packages: Iterable[Installed]) -> set[str]:
    return {package.path(library) for package in packages for library in package.libraries}
