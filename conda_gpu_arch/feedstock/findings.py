"""What there is to say about a package's declaration and binaries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from conda_gpu_arch.feedstock.claims import Claim
from conda_gpu_arch.feedstock.reach import Reach
from conda_gpu_arch.feedstock.subject import Subject
from gpu_arch.model import Capability, Outcome

ERROR, WARNING, NOTE = "error", "warning", "note"
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    id: str
    level: str
    summary: str
    gpus: Sequence[Capability] = ()
    libraries: Sequence[str] = ()


def _listed(libraries: Sequence[str]) -> str:
    more = len(libraries) - _NAMES_SHOWN
    return ", ".join(libraries[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def of_claim(subject: Subject, claim: Claim) -> Iterator[Finding]:
    reach = subject.reach
    if not subject.libraries:
        if claim.lines or subject.scan.libraries:
            holds = "only LTO IR" if subject.scan.libraries else "no CUDA code"
            yield Finding("unproved", WARNING, f"it holds {holds}, so no declaration can be proved")
        return
    if not claim.lines:
        yield Finding("undeclared", WARNING, "it declares no architectures")
        return
    for outcome, state in ((Outcome.FAILS, "fails"), (Outcome.DOUBTFUL, "is doubtful")):
        false = list(filter(claim.accepts, reach.with_outcome(outcome)))
        if claim.is_floor and reach.future in false:
            false.remove(reach.future)
            summary = f"`{claim}` also lets in future GPUs, where it {state}; a floor has no end"
            yield Finding("open-floor", NOTE, summary, [reach.future])
        if false:
            libraries = [
                name
                for name, its in subject.reach_of_libraries.items()
                if not all(its.verdict(gpu).works for gpu in false)
            ]
            summary = (
                f"it claims {reach.describe(false)}, where it {state}: "
                f"{reach.verdict(false[0]).reason}; see {_listed(libraries)}"
            )
            yield Finding("false-claim", ERROR, summary, false, libraries)
    if unclaimed := [gpu for gpu in reach.served if not claim.accepts(gpu)]:
        summary = f"it shuts out {reach.describe(unclaimed)}, which it serves"
        yield Finding("narrow-claim", WARNING, summary, unclaimed)
    yield from _of_libraries(subject, list(filter(claim.accepts, reach.served)))


def _of_libraries(subject: Subject, claimed: list[Capability]) -> Iterator[Finding]:
    """The verdict weighs the libraries together, and a small one can fall behind unseen."""
    behind: dict[tuple[Capability, ...], list[str]] = {}
    for name, its in subject.reach_of_libraries.items():
        if gpus := tuple(gpu for gpu in claimed if its.verdict(gpu).fails):
            behind.setdefault(gpus, []).append(name)
    for gpus, names in behind.items():
        summary = (
            f"{_listed(names)} cannot load on {subject.reach.describe(gpus)}, but the rest "
            "outweighs that; if it is essential, verify again with it as the only --core"
        )
        yield Finding("library-behind", NOTE, summary, gpus, names)


def of_targets(reach: Reach) -> Iterator[Finding]:
    """What CEP 46 advises against."""
    targets, served = reach.kernels.targets, reach.served
    if not served:
        return
    if gaps := [gpu for gpu in reach.unserved_above_floor if gpu < served[-1]]:
        summary = f"it has a gap at {reach.describe(gaps)}; CEP 46 advises against gaps"
        yield Finding("gap", NOTE, summary, gaps)
    top = max(target.capability for target in targets)
    at_top = [target for target in targets if target.capability == top]
    open_ended = reach.future in served
    if not open_ended or not any(target.ptx and not target.suffix for target in at_top):
        effect = "" if open_ended else ", so future GPUs cannot run it"
        summary = (
            f"most of its code has no portable PTX for its top target, {top}{effect}; "
            f"CEP 46 advises compute_{top.major}{top.minor}"
        )
        yield Finding("no-ptx", NOTE, summary)
    if not open_ended and all(target.suffix for target in at_top):
        alone = targets if all(target.suffix for target in targets) else at_top
        summary = (
            f"it has {' '.join(map(str, alone))} with no plain target beside; "
            "CEP 46 rules out an `a` or `f` target alone"
        )
        yield Finding("specific-alone", NOTE, summary)


def of_loss(new: Subject, old: Subject) -> Iterator[Finding]:
    wider = max(new.reach, old.reach, key=lambda reach: reach.future)
    pairs = {gpu: (old.reach.verdict(gpu), new.reach.verdict(gpu)) for gpu in wider.gpus}
    if lost := [gpu for gpu, (was, now) in pairs.items() if was.works and not now.works]:
        summary = f"it has lost {wider.describe(lost)}, which {old.label} served"
        yield Finding("lost", WARNING, summary, lost)
    slower = [
        gpu
        for gpu, (was, now) in pairs.items()
        if (was.outcome, now.outcome) == (Outcome.RUNS, Outcome.JIT)
    ]
    if slower:
        summary = f"it reaches {wider.describe(slower)} only through PTX, unlike {old.label}"
        yield Finding("now-jit", NOTE, summary, slower)
