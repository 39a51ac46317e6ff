"""Finds an NVRTC, CUDA's run-time compiler, that is too new for the driver or too old for a GPU.

A driver loads the machine code of any toolkit of its major, but no PTX that is newer than itself
(openmm/openmm#3585). So installers allow an NVRTC that then fails when a package compiles with it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Move, Strength
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import CudaVersion, Machine
from gpu_arch.model.architectures import first_toolkit_for

_PACKAGE = re.compile(r"(nvidia-)?cuda-nvrtc(-cu\d+)?")


def unsuited_compilers(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    """Yield a possible flaw for each: a program that asks for machine code, not PTX, may work."""
    for compiler in releases:
        number = re.match(r"(\d+)\.(\d+)", compiler.version)
        if not machine.gpus or not number or not _PACKAGE.fullmatch(compiler.name):
            continue
        cuda = CudaVersion(int(number[1]), int(number[2]))
        user = _user_of(cuda, releases, rules)
        if not user:
            continue
        flaw = partial(
            Flaw, "nvrtc", compiler, certainty=Certainty.POSSIBLE, beside=(user,), finding="nvrtc"
        )

        driver = machine.driver
        if driver and cuda > driver:
            reason = (
                f"is newer than the driver (CUDA {driver}), so the PTX that it writes for "
                f"{user.name} may not load"
            )
            cure = f"Install a {compiler.name} of CUDA {driver} or earlier, or update the driver."
            move = Move(compiler, f"<{driver.major}.{driver.minor + 1}")
            # A framework brings its own NVRTC, and is not to be held back for a doubt.
            has_framework = any(rules.is_framework(one.name, one.key[0]) for one in releases)
            strength = Strength.WARN if has_framework else Strength.PREFER
            yield flaw(reason, strength, moves=(move,), cure=cure)
            continue
        for gpu in reversed(machine.distinct):
            first = first_toolkit_for(gpu.capability)
            if first and cuda < first:
                reason = f"is older than GPU {gpu}, for which {user.name} compiles with it"
                cure = f"Install a {compiler.name} of CUDA {first} or later."
                yield flaw(reason, Strength.WARN, moves=(Move(compiler, f">={first}"),), cure=cure)
                break


def _user_of(cuda: CudaVersion, releases: ReleaseSet, rules: Rules) -> Member | None:
    """Return a member that compiles with this NVRTC. A build loads only that of its own major."""
    for member in releases:
        rule = rules.of(*member.key)
        if rule and rule.uses_nvrtc and member.package.stated_cuda in (None, cuda.major):
            return member
    return None


KINDS = [unsuited_compilers]
