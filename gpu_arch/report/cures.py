"""Words the doctor's cures. None names a release, since only `--fix` asks the index for it."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.judge.flaw import Flaw
from gpu_arch.model import Machine
from gpu_arch.model.architectures import is_jetson
from gpu_arch.report.advice import JETSON_WHEELS, caveats
from gpu_arch.report.commands import render
from gpu_arch.report.words import listed, some_of, your_gpus
from gpu_arch.resolve.working_set import WorkingSet

OTHER_INDEX = "The repair needs another index, {}. Allow it with --torch-index auto, or a mirror."
ADD = "Install {}:"
PRELOAD = "Write a preload file, which loads the libraries when the package is imported:"
DROP = "Take {} out of the project, if it is listed there, and run:"
SEARCH = "Find a release of {} that works here, by trying a few:"
BY_PROJECT = "Change the project, since `uv sync` would undo a repair of its environment:"
NONE_BESIDE_OTHERS = (
    "No known release of {0} that fits goes with the other packages here. "
    "`gpu-arch suggest {0}` gives one for a new environment."
)


def install(names: Sequence[str], fit: WorkingSet | None = None) -> str:
    builds = "builds" if len(names) > 1 else "a build"
    return f"Look for {builds} of {some_of(names)} for your GPU{caveats(fit) if fit else ''}:"


def put_back(names: Sequence[str], without: Sequence[str], is_from_index: bool) -> str:
    removal = f"Remove {some_of(without)}, and put" if without else "Put"
    how = ":" if is_from_index else " by installing it again from where it came."
    return f"{removal} back the files of {listed(names)}{how}"


def rebuild(name: str, machine: Machine, variable: str, is_from_index: bool) -> str:
    """Advise another build. `variable` tells a source build its targets, if any is known to."""
    targets = ";".join(str(gpu.capability) for gpu in machine.distinct)
    how = f'with {variable}="{targets}"' if variable else f"for {targets}"
    other = "Install a release" if is_from_index else "Get a build"
    return f"{other} of {name} that fits, or build it from source {how}."


def nothing_fits(name: str, machine: Machine, python: str, fits_newer_driver: bool) -> str:
    if any(is_jetson(gpu.capability) for gpu in machine.gpus):
        return f"No known build of {name} fits. {JETSON_WHEELS}"
    if fits_newer_driver:
        return f"Update the NVIDIA driver: no known build of {name} fits this one."
    matrix = render(["gpu-arch", "matrix", name])
    return f"No known build of {name} for {python} fits {your_gpus(machine)}. See `{matrix}`."


def by_hand(flaw: Flaw, framework: object = None) -> str:
    """Word a flaw's own cure. `framework` is the extension's requirement on it, if it has one."""
    if not flaw.cure:
        ways = [move.member.name + move.within for move in flaw.moves] or [flaw.culprit.name]
        return f"Install another release of {' or '.join(ways)}."
    if not framework:
        return flaw.cure
    cure = flaw.cure.removesuffix(".")
    return f"{cure}. Or go back to the {flaw.beside[0].name} of its time; it states {framework}."
