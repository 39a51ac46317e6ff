"""Pins for a package of an existing environment, from the catalog alone."""

from __future__ import annotations

from gpu_arch.context import Context
from gpu_arch.manifests.listing import CondaEnvironment
from gpu_arch.names import CONDA
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.plan.conda_request import CondaRequest


def catalogued_pins(context: Context, name: str, interpreter: Interpreter) -> list[CondaSpec]:
    """For the newest measured build that fits. Each has a version and a build."""
    from gpu_arch.plan.conda_advice import advice_on  # loads rattler

    family = context.rules.family(CONDA, name) or (name,)
    python = CondaSpec("python", "{}.{}.*".format(*interpreter.python))
    # The catalog may lack the twin for this Python, which a glob finds all the same.
    for constraints in ((python,), ()):
        environment = CondaEnvironment(constraints=constraints)
        request = CondaRequest((CondaSpec(name),), environment, interpreter.platform)
        fit = advice_on([request], context, offline=True)[0].best
        if not fit:
            continue
        pins = []
        for member in fit.releases:
            spec = fit.changes.get(member.name)
            if not spec or not context.catalog.has_rows(CONDA, member.name):
                continue
            build = spec.build or member.package.build
            if constraints or "py" not in build:
                pins.append(CondaSpec(member.name, member.version, build))
        if any(pin.name in family for pin in pins):
            return sorted(pins, key=lambda pin: (pin.name not in family, pin.name))
    return []
