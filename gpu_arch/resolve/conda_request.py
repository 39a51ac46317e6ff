"""Describes what a conda solver is asked for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpu_arch.base.names import CONDA, required_name
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.rules import Rules
from gpu_arch.catalog.store import Catalog
from gpu_arch.evidence.lookup import cuda_of_row
from gpu_arch.judge.conda.records import TOOLKIT
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.projects.manifests.listing import CondaEnvironment, Listing

CONDA_FORGE = "conda-forge"
#: These do nothing but say which CUDA the other packages are for.
_SELECTORS = (TOOLKIT, "cudatoolkit")
#: These have CUDA's version too, but people install them for what they hold.
_TOOLKITS = ("cuda", "cuda-toolkit", "cuda-compiler", "cuda-nvcc")
#: conda-forge has what people take from these, and it is the channel that has been measured.
SUPERSEDED_CHANNELS = ("pytorch", "nvidia", "defaults", "anaconda")


@dataclass(frozen=True)
class CondaRequest:
    specs: tuple[CondaSpec, ...]
    environment: CondaEnvironment
    platform: str

    @property
    def names(self) -> frozenset[str]:
        return frozenset(spec.name for spec in self.specs)

    def toolkits(self, rules: Rules) -> list[CondaSpec]:
        """Return the specs that say which CUDA is wanted."""
        return [
            spec for spec in self.specs if spec.versions and has_version_of_cuda(spec.name, rules)
        ]

    def allows_cuda_of(self, row: CatalogBuild, catalog: Catalog) -> bool:
        cuda = cuda_of_row(row, catalog)
        toolkits = self.toolkits(catalog.rules)
        return not cuda or all(spec.allows_series(str(cuda)) for spec in toolkits)

    def changing(self, name: str, new: CondaSpec | None) -> CondaRequest:
        """Replace a package's specs by `new`, or add it at the end. None drops them."""
        specs = [new if spec.name == name else spec for spec in self.specs]
        return self.with_specs(filter(None, [*specs, new]))

    def changes_to(self, other: CondaRequest) -> dict[str, CondaSpec | None]:
        """Return the spec that `other` has for each changed package. None drops the package."""
        changes: dict[str, CondaSpec | None] = dict.fromkeys(sorted(self.names - other.names))
        for spec in other.specs:
            if spec not in self.specs:
                changes[spec.name] = spec
        return changes

    def spec_of(self, name: str) -> CondaSpec:
        """Return a package's first spec, or one that allows any build."""
        return next((spec for spec in self.specs if spec.name == name), CondaSpec(name))

    def with_specs(self, specs: Iterable[CondaSpec]) -> CondaRequest:
        return replace(self, specs=tuple(dict.fromkeys(specs)))

    def unmet_versions(self, releases: ReleaseSet) -> set[str]:
        """Return the packages whose release in a set is outside their specs."""
        unmet = set()
        for spec in self.specs:
            member = releases.get(spec.name, CONDA)
            if member and not spec.allows_version(member.version):
                unmet.add(spec.name)
        return unmet

    def with_cuda(self, cuda: str) -> CondaRequest:
        return replace(self, environment=replace(self.environment, cuda=cuda))

    def on_conda_forge(self, rules: Rules) -> CondaRequest:
        """Put conda-forge in the place of the channels that it supersedes."""
        channels = []
        for channel in self.environment.channels or (CONDA_FORGE,):
            channels.append(CONDA_FORGE if channel in SUPERSEDED_CHANNELS else channel)
        specs = []
        for spec in self.specs:
            if spec.channel in SUPERSEDED_CHANNELS:
                spec = replace(spec, channel="")
            if not any(rule.conda_cuda_selector == spec.name for rule in rules):
                specs.append(spec)
        environment = replace(self.environment, channels=tuple(dict.fromkeys(channels)))
        return CondaRequest(tuple(specs), environment, self.platform)


def requests_of(listing: Listing) -> list[CondaRequest]:
    """Make a request for each environment that has conda specs."""
    requests = []
    whole = CondaEnvironment(channels=tuple(listing.channels))
    for environment in listing.conda_environments or [whole]:
        specs = []
        for entry in listing.entries:
            if isinstance(entry.what, CondaSpec) and entry.group in environment.groups:
                specs.append(entry.what)
        if listing.python_is_fixed and not any(spec.name == "python" for spec in specs):
            python = CondaSpec("python", "{}.{}.*".format(*listing.interpreter.python))
            environment = replace(environment, constraints=(*environment.constraints, python))
        if specs:
            requests.append(CondaRequest(tuple(specs), environment, listing.interpreter.platform))
    return requests


def is_cuda_selector(name: str, rules: Rules) -> bool:
    return name in _SELECTORS or any(rule.conda_cuda_selector == name for rule in rules)


def has_version_of_cuda(name: str, rules: Rules) -> bool:
    return name in _TOOLKITS or is_cuda_selector(name, rules)


def is_companion(name: str, rules: Rules) -> bool:
    rule = rules.covering(CONDA, name)
    return bool(rule and rule.built_against)


def reach(releases: ReleaseSet, names: Iterable[str]) -> dict[str, Member]:
    """Return some packages and all that they depend on, the nearest first."""
    reached: dict[str, Member] = {}
    pending = list(names)
    for name in pending:
        member = releases.get(name, CONDA)
        if member and name not in reached:
            reached[name] = member
            pending += map(required_name, member.package.requires)
    return reached
