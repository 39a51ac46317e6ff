"""`gpu-arch check WHEEL`: whether it would load in the active environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from gpu_arch.check.beside import beside_environment
from gpu_arch.check.checker import Checker
from gpu_arch.check.result import Result, with_flaws
from gpu_arch.doctor.python import probe
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.linking.site import TORCH
from gpu_arch.locations import is_url, local_path, url_filename
from gpu_arch.names import required_name
from gpu_arch.packages.artifact import Artifact
from gpu_arch.pythons import default_python


def beside_active_environment(
    results: Sequence[Result], arguments: Sequence[str], checker: Checker
) -> tuple[list[Result], list[str]]:
    """The results, with the flaws that the wheels among `arguments` would have there; and notes.

    Nothing is added where the question is about another Python, platform or torch.
    """
    context, interpreter = checker.context, checker.interpreter
    wheels = list(filter(None, map(_wheel_at, arguments)))
    names = {wheel.name for wheel in wheels}.union(map(required_name, arguments))
    if not wheels or TORCH in names:
        return list(results), []
    python = probe(default_python(), context.settings.timeout)
    if not python or python.interpreter != interpreter:
        return list(results), []

    packages = installed_packages(python.folders, python.prefixes)
    by_name = {wheel.name: wheel for wheel in wheels if interpreter.rank(wheel) is not None}
    judged = []
    notes: list[str] = []
    for result in results:
        if result.artifact and result.name in by_name:
            wheel = replace(by_name[result.name], requires=result.artifact.requires)
            beside = beside_environment(wheel, packages, context)
            notes += beside.notes
            worst = with_flaws(result, {(result.ecosystem, result.name): beside.flaws})
            result = replace(worst, flaws=(*result.flaws, *beside.flaws))
        judged.append(result)
    return judged, notes


def _wheel_at(location: str) -> Artifact | None:
    if is_url(location):
        filename = url_filename(location)
    elif os.path.isfile(local_path(location)):
        filename = os.path.basename(local_path(location))
    else:
        return None
    return Artifact.named(filename, None, location) if filename.endswith(".whl") else None
