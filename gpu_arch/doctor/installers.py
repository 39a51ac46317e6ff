"""Builds the pip, uv and conda commands of a repair, for pasting and for `--fix`."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence

from gpu_arch.base.names import PYPI, required_name
from gpu_arch.base.processes import output_of
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Command, Cure, PinSpec
from gpu_arch.doctor.python import script_path
from gpu_arch.errors import InputError
from gpu_arch.evidence.installed import Installed
from gpu_arch.net.index import IndexOptions
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.projects.manifests.uv_settings import UvSettings
from gpu_arch.report.commands import index_words

_CONDAS = ("conda", "mamba", "micromamba")
_PUBLIC_CHANNELS = {"conda-forge", "nvidia", "main", "defaults"}
_REMOVE_FOLDER = "import shutil, sys; shutil.rmtree(sys.argv[1])"


class Installer:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._python = environment.python.executable
        folders = environment.python.folders
        self._has_pip = any(os.path.isdir(os.path.join(folder, "pip")) for folder in folders)
        framework = environment.framework
        has_framework_from_uv = bool(framework and framework.installer == "uv")
        has_any_from_uv = any(package.installer == "uv" for package in environment.packages)
        self._is_uv = has_framework_from_uv or (has_any_from_uv and not self._has_pip)

    def action(self, advice: str, change: Change) -> Cure:
        return Cure(advice, tuple(self._commands(change)), change=change)

    def _commands(self, change: Change) -> list[Command]:
        if change.is_conda:
            return [self.conda_install(change)]
        if change.searched:
            return []
        for requirement in change.unpinned:
            if self._environment.find(PYPI, required_name(requirement)):
                # A bare name may lead to a stranger's package, which only `--fix` checks for.
                return []

        site = self._environment.site_for(change)
        folder = os.path.join(site, "gpu-arch-downloads")
        requests = [self.to_restore(pin) for pin in change.restored]
        if change.installed or change.unpinned:
            requests.insert(0, self.to_install(change))
        commands: list[Command] = []
        if not self._is_uv and not self._has_pip:
            commands.append((self._python, "-m", "ensurepip"))

        # Nothing is removed until all that takes its place has been downloaded and built.
        options = []
        if change.removed:
            commands += [self._fetch(request, folder) for request in requests]
            names = [pin.name for pin in change.removed]
            if self._is_uv:
                commands.append(self._pip("uninstall", *names))
            else:
                commands.append(self._pip("uninstall", "-y", *names))
                options += ["--no-index", "--find-links", folder]
        if site == self._environment.python.user_site and not self._is_uv:
            options.append("--user")
        commands += [self._pip("install", *options, *request) for request in requests]
        if change.removed:
            commands.append((self._python, "-c", _REMOVE_FOLDER, folder))
        return commands

    def _fetch(self, request: Sequence[str], folder: str) -> Command:
        if self._is_uv:
            # uv has no command that only downloads, but it keeps what it has unpacked.
            return self._pip("install", "--quiet", "--target", folder, *request)
        words = [word for word in request if word != "--force-reinstall"]
        return self._pip("wheel", "--wheel-dir", folder, *words)

    def stage(self, request: Sequence[str], prefix: str, site: str) -> Command:
        """Return a command that installs into `prefix`, seeing only the packages in `site`."""
        if self._is_uv:
            return self._pip("install", "--prefix", prefix, *request)
        hidden = os.pathsep.join(self._environment.python.folders)
        pip = (self._python, script_path("pip_apart.py"), hidden, site)
        quiet = ("--no-warn-script-location", "--no-warn-conflicts")
        return (*pip, "install", "--no-user", *quiet, "--prefix", prefix, *request)

    def indexes(self) -> tuple[IndexOptions, ...]:
        """Return where the installer looks for packages, in its order."""
        listing = Listing(self._environment.python.interpreter, IndexOptions.configured())
        if self._is_uv:
            UvSettings.for_uv_pip().set_indexes(listing)
        return listing.indexes or (listing.options,)

    def to_install(self, change: Change) -> list[str]:
        request = [*map(_requirement, change.installed), *change.unpinned]
        urls = list(dict.fromkeys(pin.index_url for pin in change.installed))
        has_all = len(urls) == 1 and not change.unpinned
        for url in filter(None, urls):
            request += index_words(url, has_all, self._is_uv)
        return request

    def to_try(self, name: str, excluded: Sequence[Installed]) -> list[str]:
        """Request the newest other wheel that goes with the framework, and never an sdist."""
        specifier = ",".join(f"!={old.package.version}" for old in excluded)
        return [name + specifier, "--only-binary", name, *self.to_hold_framework()]

    def to_hold_framework(self) -> list[str]:
        """Pin the framework, or the installer could take a build that nobody has judged."""
        framework = self._environment.framework
        if not framework or framework.is_conda:
            return []
        return [_requirement(PinSpec.of(framework))]

    def to_restore(self, pin: PinSpec) -> list[str]:
        request = ["--force-reinstall", "--no-deps", _requirement(pin)]
        if pin.index_url:
            request += index_words(pin.index_url, True, self._is_uv)
        return request

    def to_find(self, pin: PinSpec) -> list[str]:
        """Return a request that succeeds only if the user's index has a release."""
        request = ["--quiet", "--no-deps", _requirement(pin)]
        if self._is_uv:
            request.append("--dry-run")
        return request

    def _pip(self, verb: str, *arguments: str) -> Command:
        if self._is_uv:
            return ("uv", "pip", verb, "--python", self._python, *arguments)
        return (self._python, "-m", "pip", verb, *arguments)

    def conda_install(self, change: Change, *options: str) -> Command:
        command = [conda_program(), "install", "-p", self._environment.python.prefix, *options]
        # The catalog's builds are conda-forge's, which an environment from elsewhere lacks.
        if any(self.is_public(package.channel) for package in self._environment.packages):
            command += ["-c", "conda-forge"]
        if change.restored:
            command.append("--force-reinstall")
        for pin in (*change.installed, *change.restored):
            command.append(f"{pin.name}={pin.version}={pin.build}")
        return (*command, *change.unpinned)

    def is_public(self, channel: str) -> bool:
        public = set(_PUBLIC_CHANNELS)
        if rule := self._environment.framework_rule:
            public.update(rule.conda[:1])  # the framework has a channel of its own name
        return not public.isdisjoint(channel.split("/"))


def conda_program() -> str:
    return next(filter(shutil.which, _CONDAS), os.environ.get("CONDA_EXE") or _CONDAS[0])


def _requirement(pin: PinSpec) -> str:
    extras = f"[{','.join(pin.extras)}]" if pin.extras else ""
    return f"{pin.name}{extras}=={pin.version}"


def conda_environment(name: str) -> str:
    """Return a named environment's folder. Only conda knows where its settings put them."""
    command = (conda_program(), "env", "list", "--json")
    try:
        folders: list[str] = json.loads(output_of(*command, timeout=120))["envs"]
    except (ValueError, LookupError):
        raise InputError(
            f"-n: `{command[0]} env list` failed; name the environment's folder with --python"
        ) from None
    for folder in folders:
        is_base = os.path.isdir(os.path.join(folder, "condabin"))
        if name == ("base" if is_base else os.path.basename(folder)):
            return folder
    raise InputError(f"-n: there is no environment {name!r}; `{command[0]} env list` shows them")
