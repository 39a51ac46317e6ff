"""Runs pip's resolver without the files that the helper rejects.

Candidates are dropped in `Factory._make_candidate_from_link`, which pip calls for a file just
before it would fetch it. So a rejected wheel costs no byte, and only a wheel that pip is about to
take is ever probed.

pip caches nothing about a dropped candidate, so its resolver can be run again with others dropped,
or with none. What it has fetched, it keeps.
"""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Callable

from . import candidates
from .asked import asked_of
from .candidates import base_of, file_of, normalize, offer_of, releases_of, source_of
from .client import HelperClient
from .cuda_code import NO_KERNELS_MARK, wheel_has_cuda_code

Method = Callable[..., Any]


class _NoDownloadError(Exception):
    """Ends a resolve whose choices are all that we want."""


class _IndexChangedError(Exception):
    """Ends a resolve that has been given files which no longer go with the helper's choice."""


class WrappedResolver:
    """Wraps one of pip's resolvers for one request. Each wrapper takes pip's method first."""

    def __init__(
        self,
        resolver: Any,
        resolve: Method,
        root_reqs: Sequence[Any],
        client: HelperClient,
        words_to_keep: Callable[[], Sequence[str]],
    ) -> None:
        self._resolver = resolver
        self._resolve = resolve
        self._root_reqs = list(root_reqs)
        self._client = client
        self._words_to_keep = words_to_keep
        self._factory = resolver.factory
        self._finder = self._factory._finder
        self._preparer = self._factory.preparer
        self.installed = self._factory._installed_dists

        #: pip's result in the last round, or else its error.
        self.requirement_set: Any = None
        self.error: Exception | None = None
        #: The packages without a rule, of which this round excludes some release.
        self._limited: Sequence[str] = ()
        #: pip's candidates, in the order in which it tried them.
        self._tried: list[Any] = []
        self._admitted_links: set[Any] = set()
        #: What an older pip would have downloaded before `resolve` returned.
        self._deferred: list[Any] = []
        self._pages: dict[str, list[Any]] = {}
        self._same_version_replacements: set[str] = set()
        #: Whether we have dropped any candidate, so that pip's choices may differ from its own.
        self._has_held_back = False
        #: The owner, name and original of each of pip's methods that is wrapped now.
        self._originals: list[tuple[Any, str, Method]] = []

    def questions(self) -> dict[str, Method]:
        """Return the handlers for the helper's calls, by name."""
        return {
            "resolve": self.resolve,
            "result": self._result,
            "history": self._history,
            "forget_history": self._tried.clear,
            "unfiltered": self._unfiltered,
            "download": self._download,
            "asked": self._asked,
            "offers": self._offers,
            "versions_at": self._versions_at,
            "installed": self._installed_versions,
            "installed_release": self._installed_release,
            "installed_files": self._installed_files,
        }

    # Rounds.

    def resolve(self, limited: Sequence[str] = (), also_wanted: Sequence[str] = ()) -> bool:
        """Run one round, and return whether pip has a result. Only a fault of ours is raised."""
        from pip._internal.req.constructors import install_req_from_line

        self._limited = limited
        root_reqs = [*self._root_reqs, *map(install_req_from_line, also_wanted)]
        with self._catching_pip_errors(), self._wrapped():
            while True:
                try:
                    self.requirement_set = call_pip(self._resolve, root_reqs)
                    break
                except _IndexChangedError:
                    self._tried.clear()
            for ireq in self._deferred:
                ireq.needs_more_preparation = True  # an older pip thinks that it is done
        return self.error is None

    def complete(self) -> bool:
        """Download what the last round's result still needs. Return whether pip succeeded."""
        requirements = self.requirement_set.requirements
        for name in self._same_version_replacements & set(requirements):
            requirements[name].should_reinstall = True
        return self._prepare_fully(self._deferred)

    def _prepare_fully(self, ireqs: Iterable[Any]) -> bool:
        ireqs = [ireq for ireq in ireqs if ireq.needs_more_preparation]
        with self._catching_pip_errors():
            if ireqs:
                call_pip(self._preparer.prepare_linked_requirements_more, ireqs)
            for ireq in ireqs:
                ireq.needs_more_preparation = False  # or pip would download it again
        return self.error is None

    @contextlib.contextmanager
    def _catching_pip_errors(self) -> Any:
        self.error = None
        try:
            yield
        except Exception as error:
            if error is not self._client.stop and not raised_by_pip(error):
                raise
            self.error = error

    # Answers for the helper.

    def _result(self) -> Any:
        new = {}
        for name, ireq in self.requirement_set.requirements.items():
            new[name] = self._archive_of(ireq)
        return {"chosen": releases_of(self._resolver._result.mapping.values()), "new": new}

    def _archive_of(self, ireq: Any) -> list[Any]:
        """Describe the file that pip would install, which may be a wheel from its cache."""
        return [file_of(ireq.link), ireq.local_file_path, ireq.link not in self._admitted_links]

    def _history(self) -> Any:
        chosen = self._resolver._result.mapping.values()
        return [releases_of(found, with_dependencies=True) for found in (self._tried, chosen)]

    def _unfiltered(self) -> Any:
        """Return what plain pip would take, from metadata alone where the index allows.

        It prints nothing, and may be called in the middle of a round.
        """

        def no_download(*_args: Any, **_kwargs: Any) -> None:
            raise _NoDownloadError

        with contextlib.ExitStack() as stack:
            for owner, name, original in self._originals:
                stack.enter_context(replaced(owner, name, original))
            stack.enter_context(replaced(self._resolver, "_result", None))
            stack.enter_context(replaced(self._preparer, "use_lazy_wheel", True))
            stack.enter_context(
                replaced(self._preparer, "prepare_linked_requirements_more", no_download)
            )
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            with contextlib.suppress(Exception):  # where plain pip fails, it takes nothing
                self._resolve(self._root_reqs)
            result = self._resolver._result
        return releases_of(result.mapping.values()) if result else []

    def _download(self, name: str) -> Any:
        ireq = self.requirement_set.requirements[name]
        return self._archive_of(ireq) if self._prepare_fully([ireq]) else None

    def _asked(self) -> Any:
        prepared = [*self._factory._link_candidate_cache.values()]
        prepared += self._factory._editable_candidate_cache.values()
        return asked_of(self._root_reqs, prepared, self._words_to_keep())

    def _offers(self, name: str) -> Any:
        return list(map(offer_of, self._finder.find_all_candidates(name)))

    def _versions_at(self, page: str) -> list[str]:
        from pip._internal.models.link import Link

        if page not in self._pages:
            evaluator = self._finder.make_link_evaluator(page.split("/")[-2])
            self._pages[page] = self._finder.process_project_url(Link(page), evaluator)
        return [str(found.version) for found in self._pages[page]]

    def _installed_versions(self) -> Any:
        return {name: candidates.version_of(dist) for name, dist in self.installed.items()}

    def _installed_release(self, name: str) -> Any:
        return candidates.installed_release(name, self.installed[name])

    def _installed_files(self, name: str) -> Any:
        return candidates.installed_files(self.installed[name])

    # The wrappers.

    def _wrapped(self) -> contextlib.ExitStack:
        wrappers: list[tuple[Any, str, Method]] = [
            (self._factory, "_iter_found_candidates", self._find_candidates),
            (self._factory, "_make_candidate_from_link", self._make_candidate),
            (self._factory, "get_dist_to_uninstall", self._dist_to_uninstall),
            (self._factory, "get_installation_error", self._installation_error),
            (self._factory, "get_wheel_cache_entry", self._cached_wheel),
            (self._finder, "find_best_candidate", self._find_best_candidate),
            (self._preparer, "prepare_linked_requirement", self._prepare),
            (self._preparer, "prepare_linked_requirements_more", self._defer_download),
        ]
        with contextlib.ExitStack() as stack:
            stack.callback(self._originals.clear)
            for owner, name, wrapper in wrappers:
                original = getattr(owner, name)
                self._originals.append((owner, name, original))
                stack.enter_context(replaced(owner, name, partial(wrapper, original)))
            return stack.pop_all()

    def _is_watched(self, name: str) -> bool:
        covered = self._client.covered
        return name in covered.names or name in covered.prebuilt or name in self._limited

    def _must_replace_installed(self, name: str) -> bool:
        is_judged = name in self.installed and self._is_watched(name)
        return is_judged and bool(self._client.ask("must_replace_installed", name))

    def _find_candidates(self, original: Method, ireqs: Any, *args: Any, **kwargs: Any) -> Any:
        name = normalize(ireqs[0].name) if ireqs else ""
        if self._is_watched(name):
            self._client.begin()  # it loads while pip reads the index
        if not self._must_replace_installed(name):
            return call_pip(original, ireqs, *args, **kwargs)
        self._has_held_back = True
        # It is hidden only for this call. Otherwise pip would not uninstall it.
        installed = self.installed.pop(name)
        try:
            return call_pip(original, ireqs, *args, **kwargs)
        finally:
            self.installed[name] = installed

    def _find_best_candidate(
        self, original: Method, project_name: str, specifier: Any = None, hashes: Any = None
    ) -> Any:
        from pip._internal.models.link import Link

        usual_best = call_pip(original, project_name, specifier, hashes)
        name = normalize(project_name)
        wanted = str(specifier or "")
        # Hashes name their files, which are on another index only if a local version says so.
        if (hashes and "+" not in wanted) or not self._is_watched(name):
            return usual_best
        other_index = self._client.ask("publisher_index", name, wanted)
        if not other_index:
            return usual_best
        self._has_held_back = True
        page, versions, replaced_urls, is_late, urls = other_index
        if is_late:
            raise _IndexChangedError
        offers = [found for found in self._pages.get(page, ()) if str(found.version) in versions]
        evaluator = self._finder.make_link_evaluator(project_name)
        offers += self._finder.evaluate_links(evaluator, list(map(Link, urls)))
        for found in call_pip(self._finder.find_all_candidates, project_name):
            if found.link.url_without_fragment not in replaced_urls:
                offers.append(found)
        evaluator = self._finder.make_candidate_evaluator(project_name, specifier, hashes)
        return evaluator.compute_best_candidate(offers)

    def _make_candidate(self, original: Method, link: Any, *args: Any, **kwargs: Any) -> Any:
        name, version = kwargs["name"], kwargs["version"]
        # A candidate with no version is a direct URL, which `_prepare` sees.
        is_judged = version is not None and self._is_watched(name)
        if version is not None and self._changes_source(name, str(version), link):
            return None
        if is_judged and self._client.ask("drops_unfetched", name, str(version), file_of(link)):
            self._has_held_back = True
            return None
        if version is not None:
            self._admitted_links.add(link)
        candidate = call_pip(original, link, *args, **kwargs)
        if candidate is None:
            return None
        if is_judged and self._drops_fetched(base_of(candidate)):
            self._has_held_back = True
            return None
        self._tried.append(candidate)
        return candidate

    def _changes_source(self, name: str, version: str, link: Any) -> bool:
        """Return whether dropping candidates has led pip to a package from another index."""
        if not self._has_held_back:
            return False
        installed = self.installed.get(name)
        offers = call_pip(self._finder.find_all_candidates, name)
        if not installed and len({source_of(found.link) for found in offers}) < 2:
            return False
        offer = [version, file_of(link), source_of(link), link.is_yanked]
        is_by_url = bool(installed) and candidates.is_installed_by_url(installed)
        return bool(self._client.ask("changes_source", name, offer, is_by_url))

    def _drops_fetched(self, base: Any) -> bool:
        archive = self._archive_of(base.get_install_requirement())
        return bool(self._client.ask("drops_fetched", candidates.release_of(base), archive))

    def _cached_wheel(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        """Skip a stale cached wheel. pip keys its cache by the source, not by GPU or torch."""
        entry = call_pip(original, *args, **kwargs)
        if entry is None:
            return entry
        path = entry.link.file_path
        is_marked = os.path.exists(os.path.join(os.path.dirname(path), NO_KERNELS_MARK))
        if not (is_marked or wheel_has_cuda_code(path)) or not self._client.filters():
            return entry
        folders = candidates.import_folders()
        is_stale = self._client.ask("builds", "is_stale", file_of(entry.link), folders)
        return None if is_stale else entry

    def _dist_to_uninstall(self, original: Method, candidate: Any, *args: Any) -> Any:
        dist = call_pip(original, candidate, *args)
        name = candidate.project_name
        if dist is None or name not in self._client.covered.names:
            return dist
        if dist.version == candidate.version and self._must_replace_installed(name):
            # pip would skip a replacement that has the same version as the installed build.
            self._same_version_replacements.add(name)
            return None
        return dist

    def _prepare(self, original: Method, ireq: Any, *args: Any, **kwargs: Any) -> Any:
        link = ireq.link
        name = normalize(link.filename.partition("-")[0])
        if link.is_wheel and name in self._client.covered.names:
            # The second is the name that pip had for it before 23.2.
            flags = ("is_wheel_from_cache", "original_link_is_in_wheel_cache")
            is_cached = any(getattr(ireq, flag, False) for flag in flags)
            if link not in self._admitted_links and not is_cached:
                self._client.ask("check_direct", name, file_of(link))
        return call_pip(original, ireq, *args, **kwargs)

    def _defer_download(self, _original: Method, ireqs: Iterable[Any]) -> None:
        self._deferred = [ireq for ireq in ireqs if ireq.needs_more_preparation]

    def _installation_error(self, original: Method, error: Any, *args: Any, **kwargs: Any) -> Any:
        """Return our error in place of pip's, so that pip adds the cause that pip-compile reads."""
        if self._client.has_begun and self._client.filters():
            message = self._client.ask("check_unmet", list(map(_unmet_requirement, error.causes)))
            if message:
                return self._client.stop_with(message)
        return call_pip(original, error, *args, **kwargs)


def _unmet_requirement(cause: Any) -> list[Any]:
    _, ireq = cause.requirement.get_candidate_lookup()
    specifier = str(ireq.req.specifier) if ireq else None
    return [cause.requirement.project_name, specifier, str(cause.requirement)]


def call_pip(method: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of pip's methods. `raised_by_pip` looks for this frame in a traceback."""
    return method(*args, **kwargs)


def raised_by_pip(error: Exception) -> bool:
    """Return whether an error came from pip's code, below our last `call_pip`."""
    by_pip = False
    handing_over = False
    traceback = error.__traceback__
    while traceback:
        frame = traceback.tb_frame
        module = frame.f_globals.get("__name__", "")
        if module.startswith(f"{__package__}."):
            by_pip = False
        elif module.startswith("pip.") and handing_over:
            by_pip = True
        handing_over = frame.f_code is call_pip.__code__
        traceback = traceback.tb_next
    return by_pip


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
