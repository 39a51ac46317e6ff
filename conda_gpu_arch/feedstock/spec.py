"""Works out which GPUs a build runs on, and writes or reads that as a spec on `__cuda_arch`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from gpu_arch.base.names import required_name
from gpu_arch.errors import InputError
from gpu_arch.judge.conda.records import ARCH, ARCH_FLOOR
from gpu_arch.model import Capability, Gpu, KernelSet, Machine, Outcome, Verdict, judge
from gpu_arch.model.architectures import KNOWN_CAPABILITIES, generation, is_jetson
from gpu_arch.packages.conda_spec import CondaSpec
from gpu_arch.report.words import listed

_MINORS = range(10)
_FIRST_MAJOR = 2
#: No Jetson runs a package for these platforms.
WITHOUT_JETSON = ("linux_x86_64", "linux_ppc64le", "win_amd64", "win_arm64")
#: The build string of the virtual package.
_VIRTUAL_BUILD = "0"
_MAX_MAJOR = 100
_PRE_RELEASE = re.compile(r"(?<=[\d.])(a|b|rc|dev)", re.IGNORECASE)


class Coverage:
    """Says which GPUs a kernel set runs on. The driver is left to `__cuda`.

    `verdicts` has every `major.minor` up to a major that is newer than all known GPUs and all the
    targets. That last major stands for every later one. `gpus` has those that messages name:
    the real GPUs of the `platform`, if one is given, and `future`.
    """

    def __init__(self, kernels: KernelSet, platform: str = "") -> None:
        self.kernels = kernels
        built: set[Capability] = set()
        for group in kernels.groups:
            built.update(target.capability for target in group.targets)
        newest = max([*KNOWN_CAPABILITIES, *built])
        self.future = Capability(newest.major + 1, 0)

        self.verdicts: dict[Capability, Verdict] = {}
        self.gpus: list[Capability] = []
        for major in range(_FIRST_MAJOR, self.future.major + 1):
            for minor in _MINORS:
                capability = Capability(major, minor)
                verdict = judge(kernels, Machine((Gpu(capability),)))
                is_absent = platform in WITHOUT_JETSON and is_jetson(capability)
                if is_absent and capability not in built:
                    if verdict.outcome is Outcome.DOUBTFUL:
                        # A doubt about a GPU that cannot be there would put a hole in the spec.
                        verdict = judge(kernels, Machine((Gpu(Capability(major, minor + 1)),)))
                elif generation(capability) or capability in built or capability == self.future:
                    self.gpus.append(capability)
                self.verdicts[capability] = verdict

    def verdict(self, capability: Capability) -> Verdict:
        return self.verdicts.get(capability) or self.verdicts[self.future]

    @property
    def served(self) -> list[Capability]:
        return [gpu for gpu in self.gpus if self.verdicts[gpu].works]

    def with_outcome(self, outcome: Outcome) -> list[Capability]:
        return [gpu for gpu in self.gpus if self.verdicts[gpu].outcome is outcome]

    @property
    def let_in_by_floor(self) -> list[Capability]:
        """Return the existing GPUs that a lower bound alone would wrongly let in."""
        served = self.served
        if not served:
            return []
        return [gpu for gpu in self.gpus if served[0] < gpu != self.future and gpu not in served]

    def describe(self, gpus: Iterable[Capability]) -> str:
        """Name GPUs like `Pascal (6.0, 6.1), Volta (7.0) and future GPUs`."""
        ordered = sorted(gpus)
        by_generation: dict[str | None, list[str]] = {}
        for gpu in ordered:
            if gpu < self.future:
                by_generation.setdefault(generation(gpu), []).append(str(gpu))

        parts = []
        for name, capabilities in by_generation.items():
            numbers = ", ".join(capabilities)
            parts.append(f"{name} ({numbers})" if name else numbers)
        if self.future in ordered:
            parts.append("future GPUs")
        return listed(parts)


def exact_spec(coverage: Coverage) -> str | None:
    """Return the spec for the GPUs that a build serves, or None if it serves none."""
    return spec_for(
        {capability: verdict.works for capability, verdict in coverage.verdicts.items()}
    )


def floor_spec(coverage: Coverage) -> str | None:
    """Return the spec as conda-forge writes it, or None if that would let in a GPU wrongly."""
    if not coverage.served or coverage.let_in_by_floor:
        return None
    return f"{ARCH_FLOOR} >={coverage.served[0]}"


def spec_for(accepted: Mapping[Capability, bool]) -> str | None:
    """Write the fewest comparisons that accept just some of the keys of `Coverage.verdicts`."""
    runs = [list(run) for is_accepted, run in groupby(accepted, accepted.get) if is_accepted]
    if not runs:
        return None
    # best[n] covers the first n runs. Its last range may span several, and name the holes.
    best: list[list[str]] = [[]]
    for end, last_run in enumerate(runs, 1):
        choices = []
        for start in range(end):
            last_range = _range(runs[start][0], last_run[-1], accepted)
            choices.append([*best[start], last_range])
        best.append(min(choices, key=_cost))
    return f"{ARCH} {'|'.join(best[-1])}"


def _cost(ranges: list[str]) -> tuple[int, int]:
    """Rank ranges by their number of comparisons, and then by their length."""
    comparisons = sum(text.count(",") + 1 for text in ranges)
    return comparisons, len("|".join(ranges))


def _range(first: Capability, last: Capability, accepted: Mapping[Capability, bool]) -> str:
    """Write a range as its lower bound, its holes and its upper bound, in that order.

    libmamba's `VersionSpec` binds `|` tighter than `,`, and conda the other way round. Ascending
    ranges of this shape mean the same under both rules.
    """
    if first == last:
        return f"=={first}"
    holes = _holes(first, last, accepted)

    # The highest major stands for all later ones, so a range that reaches it has no end.
    if last.major == max(accepted).major:
        return ",".join([f">={first}", *holes])
    if last.minor != _MINORS[-1]:
        return ",".join([f">={first}", *holes, f"<={last}"])

    # `12.*` is shorter, but it must not stand before holes unless no range follows.
    is_one_major = first == Capability(last.major, 0)
    is_final = not any(accepted[capability] for capability in accepted if capability > last)
    if is_one_major and (is_final or not holes):
        return ",".join([f"{last.major}.*", *holes])
    return ",".join([f">={first}", *holes, f"<{last.major + 1}"])


def _holes(first: Capability, last: Capability, accepted: Mapping[Capability, bool]) -> list[str]:
    """Return the comparisons that bar what is not accepted between two capabilities."""
    missing_by_major: dict[int, list[Capability]] = {}
    for capability, is_accepted in accepted.items():
        if first < capability < last and not is_accepted:
            missing_by_major.setdefault(capability.major, []).append(capability)
    holes = []
    for major, missing in missing_by_major.items():
        if len(missing) == len(_MINORS):
            holes.append(f"!={major}.*")
        else:
            holes.extend(f"!={capability}" for capability in missing)
    return holes


class Claim:
    """Holds the lines of a record that restrict the GPU. All of them must be met."""

    def __init__(self, lines: Iterable[str]) -> None:
        #: Each line, and what it means in terms of `__cuda_arch`.
        self.lines: dict[str, CondaSpec] = {}
        for line in lines:
            if spec := _restriction(line):
                self.lines[line] = spec

    def accepts(self, capability: Capability) -> bool:
        return all(spec.matches(str(capability), _VIRTUAL_BUILD) for spec in self.lines.values())

    @property
    def is_floor(self) -> bool:
        """Tell whether the claim is made through `cuda-arch` alone, which has no upper bound."""
        return bool(self.lines) and not any(ARCH in line for line in self.lines)

    def __str__(self) -> str:
        return " and ".join(self.lines)


def _restriction(line: str) -> CondaSpec | None:
    """Return what a dependency or a constraint asks of `__cuda_arch`, if anything."""
    if required_name(line.rpartition("::")[2]) not in (ARCH, ARCH_FLOOR):
        return None
    try:
        spec = CondaSpec.parse(line)
    except InputError:
        spec = None
    # conda would take `sm_75` or `8.x` for a version, and no GPU would be what the author meant.
    if not spec or any(map(str.isalpha, _PRE_RELEASE.sub("", spec.versions))):
        raise InputError(
            f"cannot read the declaration {line[:100]!r}; write it like '{ARCH} >=7.5,<13'"
        )
    if spec.name == ARCH_FLOOR:
        return _floor_of_metapackage(spec) if spec.versions else None
    if not spec.versions and spec.matches("0", _VIRTUAL_BUILD):
        return None
    return spec


def _floor_of_metapackage(spec: CondaSpec) -> CondaSpec:
    """Return the floor of the lowest `cuda-arch` that a spec allows, which a solver may take."""
    for major in range(_MAX_MAJOR):
        for minor in _MINORS:
            if spec.allows_version(f"{major}.{minor}"):
                return CondaSpec(ARCH, f">={major}.{minor}")
    return CondaSpec(ARCH, "<0")
