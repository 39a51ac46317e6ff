"""Runs pip's resolver without the files that we set aside.

Candidates are dropped in `Factory._make_candidate_from_link`, which pip calls for a file just
before it would fetch it. So a rejected wheel costs no byte, and only a wheel that pip is about
to take is ever probed. Every pip install loads this module, so it imports little.

pip caches nothing about a dropped candidate, so its resolver can be run again with others dropped,
or with none. What it has fetched, it keeps.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from gpu_arch.catalog.store import Catalog
from gpu_arch.names import PYPI, normalize
from gpu_arch.terminal import printable
from pip_gpu_arch.hook.handover import Method, call_pip, pip_error, replaced
from pip_gpu_arch.hook.limits import Limits
from pip_gpu_arch.hook.values import file_of, installed_files, package_of
from pip_gpu_arch.job import Asked, Job

if TYPE_CHECKING:
    from gpu_arch.catalog.rules import Rule
    from pip_gpu_arch.hook.own_index import OwnIndexFinder
    from pip_gpu_arch.install import Install


class NoSolutionError(Exception):
    """Ends a round that was only a trial, without pip's report."""


class _NoDownloadError(Exception):
    """Ends a resolve whose choices are all that we want."""


class WrappedResolver:
    """One of pip's resolvers, for one request. Each wrapper takes pip's method first."""

    def __init__(
        self,
        resolver: Any,
        resolve: Method,
        root_reqs: Sequence[Any],
        job: Job,
        words_to_keep: Callable[[], Sequence[str]],
    ) -> None:
        self.job = job
        self._words_to_keep = words_to_keep
        self.catalog = Catalog(job.settings.catalogs)
        self.covered = self.catalog.rules.covered_names(PYPI)
        self._resolver = resolver
        self._resolve = resolve
        self._root_reqs = list(root_reqs)
        self._factory = resolver.factory
        self._finder = self._factory._finder
        self._preparer = self._factory.preparer
        self.asked_for = set()
        for ireq in root_reqs:
            if ireq.name and not ireq.constraint and ireq.match_markers():
                self.asked_for.add(normalize(ireq.name))

        self._loaded_install: Install | None = None
        #: pip's candidates, in the order in which it tried them.
        self.tried: list[Any] = []
        self._admitted_links: set[Any] = set()
        #: The versions that we kept from pip for the sake of the GPU, by package.
        self.rejected: dict[str, list[str]] = {}
        self.same_version_replacements: set[str] = set()
        #: An error that was raised on purpose.
        self.stop: Exception | None = None
        #: Words the failure, where it is plain which requirement we left unmet.
        self.refusal: Callable[[], str] | None = None
        #: What an older pip would have downloaded before `resolve` returned.
        self._put_off: list[Any] = []
        #: Those of the round that is under way.
        self._limits = Limits()

    @property
    def has_filter(self) -> bool:
        return self._loaded_install is not None

    @property
    def install(self) -> Install:
        """The filter itself, which is loaded when pip first meets a covered package."""
        if self.job.mistake:
            self.stop = pip_error(f"gpu-arch: {printable(str(self.job.mistake))}")
            raise self.stop
        if self._loaded_install is None:
            from gpu_arch.net.http import requests_opener
            from gpu_arch.packages.interpreter import Interpreter
            from gpu_arch.packages.platforms import platform_of, this_platform
            from pip_gpu_arch.hook.candidates import project_files
            from pip_gpu_arch.install import Install

            target = self._finder.target_python
            platform = platform_of(target.platforms[0]) if target.platforms else this_platform()
            interpreter = Interpreter(target.py_version_info[:2], platform)
            opener = requests_opener(self.session)
            files = partial(project_files, self._finder)
            self._loaded_install = Install(
                self.job, self.catalog, opener, interpreter, self._asked, files
            )
        return self._loaded_install

    def _asked(self) -> Asked:
        from pip_gpu_arch.hook.asked import asked_of

        factory = self._factory
        prepared = [*factory._link_candidate_cache.values()]
        prepared += factory._editable_candidate_cache.values()
        return asked_of(self._root_reqs, prepared, self._words_to_keep())

    # Rounds.

    def resolve(self, limits: Limits) -> Any:
        """pip's requirement set. The failure of a trial is quiet."""
        self._limits = limits
        root_reqs = [*self._root_reqs, *map(self._requirement_on, limits.also_wanted)]
        while True:
            with self._wrapped():
                requirement_set = call_pip(self._resolve, root_reqs)
                for ireq in self._put_off:
                    ireq.needs_more_preparation = True  # an older pip thinks that it is done
            if not self._reject_unread_choices(requirement_set):
                return requirement_set

    def download_what_was_put_off(self) -> None:
        if self._put_off:
            call_pip(self._preparer.prepare_linked_requirements_more, self._put_off)
        for ireq in self._put_off:
            ireq.needs_more_preparation = False

    def unfiltered_candidates(self) -> list[Any]:
        """What plain pip would take: asked quietly, from metadata alone where the index allows."""

        def no_download(*_args: Any, **_kwargs: Any) -> None:
            raise _NoDownloadError

        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(self._resolver, "_result", None))
            stack.enter_context(replaced(self._preparer, "use_lazy_wheel", True))
            more = "prepare_linked_requirements_more"
            stack.enter_context(replaced(self._preparer, more, no_download))
            disabled_level = logging.root.manager.disable
            logging.disable(logging.CRITICAL)
            try:
                with contextlib.suppress(Exception):  # where plain pip fails, it takes nothing
                    self._resolve(self._root_reqs)
            finally:
                logging.disable(disabled_level)
            result = self._resolver._result
        return list(result.mapping.values()) if result else []

    def refuse(self, what: str, explain: Callable[[], str]) -> Exception:
        self.refusal = explain
        self.stop = pip_error(f"gpu-arch refused {what}; see above")
        return self.stop

    # What pip knows.

    @property
    def chosen(self) -> dict[str, Any]:
        """The last round's candidates, by pip's identifiers."""
        return dict(self._resolver._result.mapping)

    @property
    def installed(self) -> dict[str, Any]:
        return dict(self._factory._installed_dists)

    @property
    def session(self) -> Any:
        return self._preparer._session

    @property
    def follows_dependencies(self) -> bool:
        return not self._resolver.ignore_dependencies

    def installed_fits(self, name: str) -> bool:
        dist = self._factory._installed_dists[name]
        self.install.assess_installed(name, partial(installed_files, name, dist))
        return not self.install.rejects_installed(name)

    def _requirement_on(self, name: str) -> Any:
        from pip._internal.req.constructors import install_req_from_line

        return install_req_from_line(name)

    # Reading what pip has chosen.

    def _reject_unread_choices(self, requirement_set: Any) -> bool:
        """Have pip download the wheels that only their bytes can speak for. True if one fails."""
        for name, ireq in requirement_set.requirements.items():
            if name not in self.covered or not self.install.awaits_download(file_of(ireq.link)):
                continue
            if ireq.needs_more_preparation:
                call_pip(self._preparer.prepare_linked_requirements_more, [ireq])
                ireq.needs_more_preparation = False  # or pip would download it again
            if self._rejects_download(name, ireq):
                return True
        return False

    def _rejects_download(self, name: str, ireq: Any) -> bool:
        link = ireq.link
        if not ireq.local_file_path or not self.install.awaits_download(file_of(link)):
            return False
        if not self.install.rejects_download(file_of(link), ireq.local_file_path):
            return False
        version = link.filename.split("-")[1]
        self._note_rejection(name, version)
        if link not in self._admitted_links:
            raise self.refuse(name, partial(self.install.explain_refusal, name, [version]))
        return True

    def _note_rejection(self, name: str, version: str) -> None:
        versions = self.rejected.setdefault(str(name), [])
        if version not in versions:
            versions.append(version)
        if self.install.is_of_no_use(name):
            # Going back through its releases, and its parents', would take minutes.
            raise self.refuse(name, partial(self.install.explain_no_use, name))
        self._limits.note_rejection(name)

    # The wrappers.

    def _wrapped(self) -> contextlib.ExitStack:
        wrappers: list[tuple[Any, str, Method]] = [
            (self._factory, "_iter_found_candidates", self._find_candidates),
            (self._factory, "_make_candidate_from_link", self._make_candidate),
            (self._factory, "get_dist_to_uninstall", self._dist_to_uninstall),
            (self._factory, "get_installation_error", self._installation_error),
            (self._preparer, "prepare_linked_requirement", self._prepare),
            (self._preparer, "prepare_linked_requirements_more", self._put_off_download),
        ]
        if self.job.settings.own_index:
            wrappers.append((self._finder, "find_best_candidate", self._find_best_candidate))
        with contextlib.ExitStack() as stack:
            for owner, name, wrapper in wrappers:
                stack.enter_context(replaced(owner, name, partial(wrapper, getattr(owner, name))))
            return stack.pop_all()

    def _find_best_candidate(
        self, original: Method, project_name: str, *args: Any, **kwargs: Any
    ) -> Any:
        if not self.catalog.rules.with_own_indexes(project_name) or not self.install.active:
            return call_pip(original, project_name, *args, **kwargs)
        return self._own_index.find_best_candidate(original, project_name, *args, **kwargs)

    @cached_property
    def _own_index(self) -> OwnIndexFinder:
        from pip_gpu_arch.hook.own_index import OwnIndexFinder

        return OwnIndexFinder(self._finder, self.install.context, self._own_index_tags)

    def _own_index_tags(self, requirement: str, rule: Rule) -> Iterable[str]:
        lead = rule.pypi[0]
        dist = self._factory._installed_dists.get(lead)
        is_upgraded = (
            lead in self.asked_for and self._resolver.upgrade_strategy != "to-satisfy-only"
        )
        if dist is not None and not is_upgraded and self.installed_fits(lead):
            return filter(None, [dist.version.local])  # its companions must be built like it
        return self.install.own_index_tags(lead, requirement)

    def _put_off_download(self, _original: Method, ireqs: Iterable[Any]) -> None:
        self._put_off = [ireq for ireq in ireqs if ireq.needs_more_preparation]

    def _must_replace_installed(self, name: str) -> bool:
        dist = self._factory._installed_dists.get(name)
        if dist is None or not self._is_watched(name):
            return False
        is_wanted = name in self.asked_for or name in self._limits.also_wanted
        if name in self.covered and not self.installed_fits(name) and is_wanted:
            self._note_rejection(name, str(dist.version))
            return True
        return self._limits.leave_out(self.install, package_of(name, dist), None)

    def _is_watched(self, name: str) -> bool:
        return name in self.covered or name in self._limits.names

    def _find_candidates(self, original: Method, ireqs: Any, *args: Any, **kwargs: Any) -> Any:
        name = normalize(ireqs[0].name) if ireqs else ""
        if not self._must_replace_installed(name):
            return call_pip(original, ireqs, *args, **kwargs)
        # Hidden for good, it would not be uninstalled, and two versions would be left.
        installed = self._factory._installed_dists.pop(name)
        try:
            return call_pip(original, ireqs, *args, **kwargs)
        finally:
            self._factory._installed_dists[name] = installed

    def _make_candidate(self, original: Method, link: Any, *args: Any, **kwargs: Any) -> Any:
        name, version = kwargs["name"], kwargs["version"]
        # One with no version is a direct URL, which `_prepare` sees.
        is_judged = version is not None and self._is_watched(name)
        if is_judged and self._drops_unfetched(link, name, str(version)):
            return None
        if version is not None:
            self._admitted_links.add(link)
        candidate = call_pip(original, link, *args, **kwargs)
        if candidate is None or (is_judged and self._drops_fetched(candidate, name)):
            return None
        self.tried.append(candidate)
        return candidate

    def _drops_unfetched(self, link: Any, name: str, version: str) -> bool:
        file = file_of(link)
        if self.install.rejects(file):
            self._note_rejection(name, version)
            return True
        if not self._limits.kept and name not in self._limits.names:
            return False
        return self._limits.leave_out(self.install, self.install.release(file), file)

    def _drops_fetched(self, candidate: Any, name: str) -> bool:
        """pip has the metadata by now, and all of the file if the index has no other way to it."""
        base = getattr(candidate, "base", candidate)
        if self._rejects_download(name, base.get_install_requirement()):
            return True
        file = file_of(base.source_link)
        return self._limits.leave_out(self.install, package_of(name, base.dist), file)

    def _dist_to_uninstall(self, original: Method, candidate: Any, *args: Any) -> Any:
        dist = call_pip(original, candidate, *args)
        name = candidate.project_name
        same_version = dist is not None and name in self.covered
        same_version = same_version and dist.version == candidate.version
        if same_version and self._must_replace_installed(name):
            # pip would skip a fit that has the misfit's own version number.
            self.same_version_replacements.add(name)
            return None
        return dist

    def _prepare(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        link = ireq.link
        name = normalize(link.filename.partition("-")[0])
        is_direct = link not in self._admitted_links and not ireq.is_wheel_from_cache
        is_judged = is_direct and link.is_wheel and name in self.covered
        if is_judged and self.install.rejects(file_of(link)):
            version = link.filename.split("-")[1]
            self._note_rejection(name, version)
            raise self.refuse(name, partial(self.install.explain_refusal, name, [version]))
        return call_pip(original, ireq, *args, **kwargs)

    def _installation_error(self, original: Method, error: Any, *args: Any, **kwargs: Any) -> Any:
        if self._limits.is_trial:
            return NoSolutionError()
        for cause in error.causes:
            name = cause.requirement.project_name
            if name not in self.rejected:
                continue
            versions = self._rejected_versions_wanted(name, error.causes)
            if not versions:
                continue
            self.refusal = partial(self.install.explain_refusal, name, versions)
            if len(error.causes) == 1:
                # pip's own account would list the refused version as available.
                return pip_error(f"gpu-arch refused {cause.requirement}; see above")
            break
        return call_pip(original, error, *args, **kwargs)

    def _rejected_versions_wanted(self, name: str, causes: Any) -> list[str]:
        """The rejected versions of a package that would have met an unmet requirement."""
        versions: list[str] = []
        for cause in causes:
            _, ireq = cause.requirement.get_candidate_lookup()
            if ireq and cause.requirement.project_name == name:
                versions += ireq.req.specifier.filter(self.rejected[name], prereleases=True)
        return versions
