"""Whether this machine could build the sdists that a request leads to. Nothing is built."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from gpu_arch.check.checker import Checker
from gpu_arch.model import CudaVersion
from gpu_arch.packages.platforms import this_platform
from gpu_arch.pythons import default_python
from gpu_arch.report.words import listed

#: A package's name, its version, and the CUDA major that it was built with.
Built = tuple[str, str, int | None]


def build_notes(
    unfollowed: Collection[str], packages: Iterable[Built], checker: Checker
) -> list[str]:
    """What an index has no wheel of is among the `unfollowed`. `packages` come with it."""
    context = checker.context
    compiling = {name for rule in context.rules for name in rule.cuda_sdists}
    names = sorted(compiling.intersection(unfollowed))
    is_for_here = checker.interpreter.platform == this_platform() and context.machine.gpus
    if not names or not is_for_here or not context.opener:
        return []

    from gpu_arch.doctor.python import probe
    from gpu_arch.toolkit.answer import Compilers
    from gpu_arch.toolkit.demand import Framework
    from gpu_arch.toolkit.frameworks import framework_in, framework_rule

    rule = framework_rule(context.rules)
    framework = None
    for name, version, cuda in packages:
        if rule and name in rule.pypi:
            framework = Framework(name, version, CudaVersion(cuda, 0) if cuda else None)
    if not framework:
        python = probe(default_python(), context.settings.timeout)
        framework = framework_in(python.folders, context.rules) if python else None

    compilers = Compilers(context, framework, os.environ)
    if compilers.trouble:
        return [f"{listed(names)} must be compiled, and {compilers.trouble}. {compilers.cure()}"]
    return [f"{listed(names)} must be compiled, and {compilers.used} serves for that."]
