"""Which compiled packages may stop loading when the plan moves the framework under them."""

from __future__ import annotations

from gpu_arch.context import Context
from gpu_arch.names import CONDA, PYPI, required_name
from gpu_arch.packages.platforms import ANY_PLATFORM
from gpu_arch.plan.candidates import Release
from gpu_arch.plan.resolve import Resolution


def compiled_dependents(
    result: Resolution, plain: Resolution | None, context: Context
) -> tuple[str, ...]:
    """`plain` is what an installer takes for the request as it was."""
    dependents = set()
    for framework in result.releases.values():
        before = plain.releases.get(framework.name) if plain else None
        is_kept = before is not None and before.version == framework.version
        if is_kept or not context.rules.is_framework(framework.name):
            continue
        for release in result.releases.values():
            if release != framework and _may_break(release, framework.name, result, context):
                dependents.add(release.name)
    return tuple(sorted(dependents))


def _may_break(release: Release, framework: str, result: Resolution, context: Context) -> bool:
    if context.rules.framework_of(release.name):
        return False  # its rule has matched it with the framework
    if any(need.name == release.name for need in result.needs[framework, frozenset()]):
        return False  # the framework has chosen it, as torch does triton
    if not release.wheel:
        return _is_extension_on_conda(release.name, framework, context)
    if release.wheel.platform == ANY_PLATFORM:
        return False
    needs = [need for need in result.needs[release.name, frozenset()] if need.name == framework]
    return bool(needs) and not any(need.is_pinned for need in needs)


def _is_extension_on_conda(name: str, framework: str, context: Context) -> bool:
    """An sdist's requirements are not known, but the catalog may have a channel's build of it."""
    rule = context.rules.covering(PYPI, framework)
    framework_names = rule.conda if rule else ()
    for build in context.catalog.builds(CONDA, name):
        if any(required_name(text) in framework_names for text in build.requires):
            return True
    return False
