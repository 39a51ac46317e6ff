"""Finds prebuilt extensions that are for another release of the framework, or another CUDA.

They require only the release, so an installer can pair them with a framework of any CUDA.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.flaw import Certainty, Flaw, Mend, Move, Strength
from gpu_arch.judge.kinds.cuda_versions import major_of
from gpu_arch.judge.sets import Member, ReleaseSet, is_within
from gpu_arch.model import CudaVersion, Machine
from gpu_arch.packages.interpreter import release_of, version_of

#: Like `+cu.13.0.torch.2.13`, `+cu128torch2.7` and `+cu12.8torch2.7.1cxx11abiTRUE`.
_LABEL = re.compile(r"cu\.?(\d\d)\.?(\d)\.?[a-z]+\.?(\d+(?:\.\d+)+)(?:cxx11abi(true|false))?")


class Label(NamedTuple):
    """What the local version of a prebuilt wheel says that it is for."""

    cuda: CudaVersion
    release: str
    #: None if the label does not name an ABI.
    has_cxx11_abi: bool | None

    @classmethod
    def of(cls, version: str) -> Label | None:
        match = _LABEL.match(version_of(version).local or "")
        if not match:
            return None
        major, minor, release, abi = match.groups()
        return cls(CudaVersion(int(major), int(minor)), release, abi == "true" if abi else None)

    def is_for(self, framework_version: str, cxx11_abi_since: str) -> bool:
        has_new_abi = version_of(framework_version) >= version_of(cxx11_abi_since)
        is_release = is_within(framework_version, SpecifierSet(f"=={self.release}.*"))
        return is_release and self.has_cxx11_abi in (None, has_new_abi)


def other_frameworks(releases: ReleaseSet, machine: Machine, rules: Rules) -> Iterator[Flaw]:
    rule = rules.with_prebuilt
    framework = releases.get(rule.pypi[0]) if rule else None
    if not rule or not rule.prebuilt or not framework or not framework.version:
        return
    for member in releases.wheels():
        # A missing symbol is better evidence, and is reported by itself.
        has_symbols_flaw = member.on_disk and member.on_disk.symbols
        if member.name not in rules.prebuilt_names or not member.version or has_symbols_flaw:
            continue
        built_for = _mismatch(member, framework, rule.prebuilt.cxx11_abi_since)
        if built_for:
            older = Move(framework, f"<{release_of(framework.version)}")
            yield Flaw(
                "prebuilt",
                member,
                f"is built for {built_for}, and does not suit {framework}",
                Strength.PREFER,
                Certainty.DECLARED,
                beside=(framework,),
                # An installed extension must not hold back an upgrade of the framework.
                moves=(Move(member), older) if member.is_new else (Move(member),),
                cure=f"Install a build of {member.name} for {framework}. In a uv project, "
                f"run: uv add {member.name}",
                mend=Mend.REPLACE_EXTENSION,
            )


def _mismatch(member: Member, framework: Member, cxx11_abi_since: str) -> str:
    """Return what an extension is built for, if that is not this framework."""
    for need in member.requirements_on(framework.name):
        if not need.marker and not is_within(framework.version, need.specifier):
            return str(need)
    label = Label.of(member.version)
    if label and not label.is_for(framework.version, cxx11_abi_since):
        return f"another build of {framework.name} ({label.release})"
    if label and major_of(framework) not in (None, label.cuda.major):
        return f"CUDA {label.cuda}"
    return ""


KINDS = [other_frameworks]
