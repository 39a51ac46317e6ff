"""A project that has a name for each CUDA major, like `cupy-cuda12x` or `jax[cuda12]`."""

from __future__ import annotations

from packaging.requirements import Requirement

from gpu_arch.catalog.rules import Rule
from gpu_arch.manifests.listing import Wanted
from gpu_arch.names import normalize
from gpu_arch.plan.fit import Fit


def under_fitting_name(wanted: Wanted, fit: Fit) -> Wanted:
    """The same requirement, unless nothing fits under its name and something does under another."""
    for rule in fit.context.rules.covered():
        by_own_name = {name: name for name in rule.pypi}
        for requests in (dict(rule.requested_as), by_own_name):
            package = _package_asked_for(wanted, requests)
            if not package or fit.has_fit(package):
                continue
            for other, request in requests.items():
                if fit.has_fit(other):
                    return _renamed(wanted, requests[package], request, rule)
    return wanted


def _package_asked_for(wanted: Wanted, requests: dict[str, str]) -> str | None:
    """`requests` has, for each package, the requirement by which people install it."""
    extras = set(map(normalize, wanted.requirement.extras))
    for package, text in requests.items():
        request = Requirement(text)
        if request.name == wanted.name and request.extras <= extras:
            return package
    return None


def _renamed(wanted: Wanted, old: str, new: str, rule: Rule) -> Wanted:
    renamed = Requirement(new)
    renamed.extras |= wanted.requirement.extras - Requirement(old).extras
    # A vendor numbers the releases under each of its names apart, so those lose their pin.
    if not rule.vendor_binaries:
        renamed.specifier = wanted.requirement.specifier
    return Wanted(renamed, wanted.indexes)
