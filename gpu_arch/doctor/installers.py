"""Builds the pip, uv and conda commands that `--fix` runs."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpu_arch.base.pythons import conda_programs
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Change, Command, PinSpec
from gpu_arch.doctor.python import conda_environments, script_path
from gpu_arch.errors import InputError
from gpu_arch.evidence.installed import Installed
from gpu_arch.net.index import IndexOptions
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.projects.manifests.uv_settings import UvSettings
from gpu_arch.report.commands import index_words

_PUBLIC_CHANNELS = {"conda-forge", "nvidia", "main", "defaults"}


class Installer:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._python = environment.python.executable
        folders = environment.python.folders
        has_pip = any(os.path.isdir(os.path.join(folder, "pip")) for folder in folders)
        framework = environment.framework
        has_framework_from_uv = bool(framework and framework.installer == "uv")
        has_any_from_uv = any(package.installer == "uv" for package in environment.packages)
        self._is_uv = has_framework_from_uv or (has_any_from_uv and not has_pip)

    def stage(self, request: Sequence[str], prefix: str, site: str) -> Command:
        """Return a command that installs into `prefix`, seeing only the packages in `site`."""
        if self._is_uv:
            return ("uv", "pip", "install", "--python", self._python, "--prefix", prefix, *request)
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
        request = [*(pin.requirement for pin in change.installed), *change.unpinned]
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
        return [PinSpec.of(framework).requirement]

    def to_restore(self, pin: PinSpec) -> list[str]:
        request = ["--force-reinstall", "--no-deps", pin.requirement]
        if pin.index_url:
            request += index_words(pin.index_url, True, self._is_uv)
        return request

    def to_find(self, pin: PinSpec) -> list[str]:
        """Return a request that succeeds only if the user's index has a release."""
        request = ["--quiet", "--no-deps", pin.requirement]
        if self._is_uv:
            request.append("--dry-run")
        return request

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
    return next(iter(conda_programs()), "conda")


def conda_environment(name: str) -> str:
    """Return a named environment's folder. Each program has its own places for them."""
    answering = []
    for program in conda_programs():
        folders = conda_environments(program)
        if folders is None:
            continue
        answering.append(f"`{program} env list`")
        for folder in folders:
            is_base = os.path.isdir(os.path.join(folder, "condabin"))
            is_base |= folder == os.environ.get("MAMBA_ROOT_PREFIX")
            if name == ("base" if is_base else os.path.basename(folder)):
                return folder
    if not answering:
        raise InputError(
            f"-n: `{conda_program()} env list` failed; name the environment's folder with --python"
        )
    raise InputError(f"-n: there is no environment {name!r}; {' or '.join(answering)} shows them")
