"""Projects whose GPU code comes with an extra, as JAX's does, and that were installed without."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement

from gpu_arch.catalog.rules import Rule
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.repair import Repair
from gpu_arch.evidence.installed import Installed
from gpu_arch.names import CONDA, PYPI, normalize
from gpu_arch.packages.conda_spec import is_cpu_build


def check_plugins(environment: Environment, repair: Repair) -> Iterator[Finding]:
    for rule in environment.rules.covered():
        if not rule.requested_as:
            continue
        _, usual_request = rule.requested_as[0]
        request = Requirement(usual_request)
        if not request.extras:
            continue
        name = normalize(request.name)

        for conda_name in rule.conda:
            package = environment.find(CONDA, conda_name)
            if package and is_cpu_build(package.package.build):
                summary = f"{package} is a CPU build, which cannot use the GPU"
                action = Action(f"Install a CUDA build: `conda install '{conda_name}=*=cuda*'`.")
                yield Finding(f"{name}.build", Status.WARN, summary, action=action)

        package = environment.find(PYPI, name)
        has_plugin = any(environment.find(PYPI, plugin) for plugin in rule.pypi)
        if package and not has_plugin:
            summary = f"{package} has no CUDA plugin, and cannot use the GPU"
            action = _add_plugin(package, rule, environment, repair)
            yield Finding(f"{name}.build", Status.WARN, summary, action=action)


def _add_plugin(package: Installed, rule: Rule, environment: Environment, repair: Repair) -> Action:
    # The framework's CUDA major comes first, since libraries of two write over each other.
    framework = environment.framework
    major = framework.package.stated_cuda if framework else None
    ways = sorted(rule.requested_as, key=lambda way: f"cuda{major}" not in way[1])
    for plugin, request in ways:
        (extra,) = Requirement(request).extras
        wanted = list(environment.requirements(package, extra, only=plugin))
        for requirement in wanted:
            requirement.marker = None
        if wanted and (action := repair.add(wanted)):
            return action
    _, best_request = ways[0]
    return Action(f"Install {best_request} with `gpu-arch pip install`.")
