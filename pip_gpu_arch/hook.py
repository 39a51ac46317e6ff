"""The only module that touches pip's internals. pip has no plugin interface.

Candidates are dropped in `Factory._make_candidate_from_link`, which pip calls for a file just
before it would fetch it. So a rejected wheel costs no byte, and only a wheel that pip is about
to take is ever probed. Every pip install loads this module, so it imports little.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from gpu_arch.catalog.coverage import covered_names
from gpu_arch.errors import InputError
from gpu_arch.names import PYPI, normalize
from gpu_arch.settings import OFF, Settings, load_settings, switched_off
from gpu_arch.terminal import printable, say
from pip_gpu_arch.trail import Allows, Trail

if TYPE_CHECKING:
    from pip_gpu_arch.install import Install

_T = TypeVar("_T")
_RESOLVING_MODULE = "pip._internal.cli.req_command"
_MARK = "_gpu_arch_hooked"


def _step_aside(error: Exception) -> None:
    from gpu_arch.policy.messages import stepped_aside

    say(stepped_aside(error))


def patch(module: ModuleType, installer: Sequence[str] = ("pip", "install")) -> None:
    """Hook a pip module that `startup` names. A later call only changes `installer`."""
    hooked = hasattr(module, _MARK)
    setattr(module, _MARK, installer)
    if hooked:
        return
    try:
        (_patch_resolving if module.__name__ == _RESOLVING_MODULE else _patch_parsing)(module)
    except Exception as error:
        _step_aside(error)


def _patch_parsing(module: Any) -> None:
    """`pip --python` runs pip again in another interpreter, where this hook must follow it."""
    original = getattr(module, "get_runnable_pip", None)

    def get_runnable_pip() -> str:
        from pip_gpu_arch import runner

        return runner.prepare(original(), getattr(module, _MARK))  # type: ignore[misc]

    if original:
        module.get_runnable_pip = get_runnable_pip


def _patch_resolving(module: Any) -> None:
    original = module.RequirementCommand.make_resolver.__func__

    def make_resolver(cls: Any, *args: Any, **kwargs: Any) -> Any:
        resolver = original(cls, *args, **kwargs)
        if switched_off():
            return resolver
        try:
            settings = load_settings()
        except InputError as error:
            raise _pip_error(f"gpu-arch: {printable(str(error))}") from None
        try:
            if settings.mode != OFF:
                _Resolution(resolver, settings, getattr(module, _MARK)).attach()
        except Exception as error:
            _step_aside(error)
        return resolver

    module.RequirementCommand.make_resolver = classmethod(make_resolver)


def _pip_error(message: str) -> Exception:
    from pip._internal.exceptions import InstallationError

    return InstallationError(message)


def _file_of(link: Any) -> tuple[str, str, str | None]:
    return (
        link.filename,
        link.url_without_fragment,
        link.hash if link.hash_name == "sha256" else None,
    )


def _allows(ireq: Any) -> Allows:
    return lambda version: bool(ireq.req.specifier.contains(version, prereleases=True))


class _Resolution:
    """Wraps methods of one resolver. Each wrapper takes the original as its first argument."""

    def __init__(self, resolver: Any, settings: Settings, installer: Sequence[str]) -> None:
        self._resolver, self._settings, self._installer = resolver, settings, installer
        self._factory = resolver.factory
        self._finder, self._preparer = self._factory._finder, self._factory.preparer
        self._covered = covered_names(PYPI, settings.catalogs)
        self._trail = Trail()
        self._versions: dict[Any, tuple[str, str]] = {}
        self._asked_for: set[str] = set()
        self._replacing: set[str] = set()
        self._loaded: Install | None = None
        self._broken = False

    def attach(self) -> None:
        if self._finder.target_python.platforms and not self._settings.gpus:
            return  # pip is installing for another machine
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            (self._resolver, "resolve", self._resolve),
            (self._factory, "_iter_found_candidates", self._find),
            (self._factory, "_make_candidate_from_link", self._make_candidate),
            (self._factory, "get_dist_to_uninstall", self._to_uninstall),
            (self._factory, "get_installation_error", self._explain),
            (self._preparer, "prepare_linked_requirement", self._prepare),
        ]
        # Look all of them up first: a pip that lacks one is left wholly alone.
        originals = [getattr(owner, name) for owner, name, _ in wrappers]
        for (owner, name, wrapper), original in zip(wrappers, originals, strict=True):
            setattr(owner, name, partial(wrapper, original))

    def _safely(self, action: Callable[[], _T]) -> _T | None:
        """Our own faults must never break pip."""
        try:
            return None if self._broken else action()
        except Exception as error:
            self._broken = True
            _step_aside(error)
            return None

    @property
    def _install(self) -> Install:
        if not self._loaded:
            from pip_gpu_arch.install import Install

            target = self._finder.target_python
            python, platform = target.py_version_info[:2], (target.platforms or [None])[0]
            session = self._preparer._session
            self._loaded = Install(self._settings, session, python, platform, self._installer)
        return self._loaded

    def _resolve(
        self, original: Callable[..., Any], root_reqs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._safely(
            lambda: self._asked_for.update(
                normalize(ireq.name)
                for ireq in root_reqs
                if ireq.name and not ireq.constraint and ireq.match_markers()
            )
        )
        resolved = original(root_reqs, *args, **kwargs)
        for name in self._replacing & set(getattr(resolved, "requirements", ())):
            resolved.requirements[name].should_reinstall = True
        if self._loaded:
            self._safely(lambda: self._conclude(resolved))
        return resolved

    def _conclude(self, resolved: Any) -> None:
        candidates = self._resolver._result.mapping.values()
        chosen = {str(one.project_name): str(one.version) for one in candidates}
        files = {
            str(one.project_name): _file_of(one.source_link)
            for one in candidates
            if one.project_name in self._covered & set(resolved.requirements) and one.source_link
        }
        self._install.conclude(chosen, files, self._trail)

    def _find(self, original: Callable[..., Any], ireqs: Any, *args: Any, **kwargs: Any) -> Any:
        misfit = self._safely(lambda: self._note_requirements(ireqs))
        if not misfit:
            return original(ireqs, *args, **kwargs)
        # Hidden for good, it would not be uninstalled, and two versions would be left.
        installed = self._factory._installed_dists.pop(misfit)
        try:
            return original(ireqs, *args, **kwargs)
        finally:
            self._factory._installed_dists[misfit] = installed

    def _note_requirements(self, ireqs: Any) -> str | None:
        """Record who needs what. Returns the package's name if it is a misfit to be replaced."""
        if not ireqs:
            return None
        name = normalize(ireqs[0].name)
        for ireq in ireqs:
            if parent := self._versions.get(getattr(ireq.comes_from, "link", None)):
                self._trail.needs(*parent, name, _allows(ireq))
        dist = self._factory._installed_dists.get(name)
        if name not in self._covered or dist is None:
            return None
        unfit = self._install.rejects_installed(
            name, str(dist.version), dist.location or "", lambda: dist.iter_declared_entries() or ()
        )
        return name if unfit and name in self._asked_for else None

    def _make_candidate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (
            None
            if self._safely(lambda: self._drops(*args, **kwargs))
            else original(*args, **kwargs)
        )

    def _drops(self, link: Any, *_: Any, name: Any, version: Any, **__: Any) -> bool:
        if version is None:
            return False  # a direct URL, which `_prepare` sees
        if name in self._covered and self._install.rejects(*_file_of(link)):
            return True
        self._versions[link] = (name, str(version))
        self._trail.tried(name, str(version))
        return False

    def _to_uninstall(self, original: Callable[..., Any], candidate: Any, *args: Any) -> Any:
        dist = original(candidate, *args)
        if dist is not None and self._safely(lambda: self._same_version_misfit(candidate, dist)):
            # pip would skip a fit that has the misfit's own version number.
            self._replacing.add(candidate.project_name)
            return None
        return dist

    def _same_version_misfit(self, candidate: Any, dist: Any) -> bool:
        same = candidate.project_name in self._covered and dist.version == candidate.version
        return bool(same and self._note_requirements([candidate.get_install_requirement()]))

    def _prepare(self, original: Callable[..., Any], ireq: Any, *args: Any, **kwargs: Any) -> Any:
        if name := self._safely(lambda: self._refuses_direct(ireq)):
            raise _pip_error(f"gpu-arch refused {name}; see above")
        return original(ireq, *args, **kwargs)

    def _refuses_direct(self, ireq: Any) -> str | None:
        link = ireq.link
        name = normalize(link.filename.partition("-")[0])
        if name not in self._covered or not link.is_wheel or link in self._versions:
            return None
        if ireq.is_wheel_from_cache or not self._install.rejects(*_file_of(link)):
            return None
        version = link.filename.split("-")[1]
        self._install.refuse(name, [version.__eq__], ())
        return name

    def _explain(self, original: Callable[..., Any], error: Any, *args: Any, **kwargs: Any) -> Any:
        name = self._safely(lambda: self._refuses(error.causes)) if self._loaded else None
        # pip's own account of a lone requirement would list the refused version as available.
        if name and len(error.causes) == 1:
            return _pip_error(f"gpu-arch refused {error.causes[0].requirement}; see above")
        return original(error, *args, **kwargs)

    def _refuses(self, causes: Any) -> str | None:
        for name in sorted({cause.requirement.project_name for cause in causes} & self._covered):
            ireqs = (
                cause.requirement.get_candidate_lookup()[1]
                for cause in causes
                if cause.requirement.project_name == name
            )
            offered = {str(found.version) for found in self._finder.find_all_candidates(name)}
            if self._install.refuse(name, [_allows(ireq) for ireq in ireqs if ireq], offered):
                return str(name)
        return None
