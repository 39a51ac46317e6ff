"""Words what conda's plugin tells the user: its choices, warnings, refusals and health check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.sets import Member
from gpu_arch.model import Gpu, Machine, Outcome
from gpu_arch.packages.conda_spec import is_cpu_build
from gpu_arch.report import installs
from gpu_arch.report.commands import render
from gpu_arch.report.words import card, details, listed, why, your_gpus

ASK_THE_DOCTOR = "`conda doctor` shows what would fit."
NOT_SOLVED = "It was named by its file, so conda does not look for another build."
TOOLKIT_IS_KEPT = "It is kept, since you named or pinned that version of CUDA."
LET_RANGE_THROUGH = 'To install it anyway, set CONDA_OVERRIDE_CUDA_ARCH="".'
THIS_FITS = "This fits: {}"
FOR_CPU = "For the CPU only: {}"
NO_CUDA = (
    "warning: the GPUs are named, but conda sees no __cuda, so it may take CPU builds "
    "or those for a newer driver; set GPU_ARCH_DRIVER to the driver's CUDA version"
)
_PASSED, _FAILED = "\N{WHITE HEAVY CHECK MARK}", "\N{CROSS MARK}"


def choice(taken: Member | None, flaw: Flaw, machine: Machine) -> str:
    """Say which build is installed in place of conda's own choice, which had the flaw."""
    misfit = flaw.culprit.assessment if flaw.of_kernels else None
    if not taken or not (misfit or flaw.leaves_gpu_unused):
        return installs.escape(taken, flaw)

    verb = "Installing" if taken.is_new else "Keeping"
    release, wanted = f"{taken.name} {taken.version}", flaw.culprit.version
    if not misfit:
        cpu = "its CPU build" if wanted == taken.version else f"the CPU build of {wanted}"
        return f"{verb} the CUDA build of {release} for {your_gpus(machine)}, in place of {cpu}."
    if taken.outcome is Outcome.CPU or is_cpu_build(taken.package.build):
        cuda = "its CUDA build" if wanted == taken.version else f"the CUDA build of {wanted}"
        return f"{verb} the CPU build of {release}, since {cuda} {flaw.reason}."
    is_unmeasured = misfit.avoided and taken.outcome is Outcome.UNKNOWN
    if taken.version == wanted or is_unmeasured:
        return installs.escape(taken, flaw)  # this names the builds, and does not say that one runs
    without_build = replace(taken, package=replace(taken.package, build=""))
    return installs.choice(without_build, [misfit], machine)


def downgrade(name: str, taken: str, wanted: str, flaw: Flaw, machine: Machine) -> str:
    if flaw.of_kernels:
        return installs.downgrade(name, taken, wanted, flaw.culprit.name, machine)
    return f"warning: {name} is held back to {taken}, from {wanted}, for the same reason."


def with_details(lines: Iterable[str], flaws: Iterable[Flaw], verbose: bool) -> str:
    """Join a message's lines. conda's `-v` adds the targets and the kinds of evidence."""
    more = [f"{flaw.culprit}: {text}" for flaw in flaws for text in flaw.evidence]
    return "\n".join(filter(None, [*lines, *(more if verbose else ())]))


def refusal(
    flaw: Flaw, needed_by: Sequence[str], ways_out: Sequence[str], switch: str
) -> list[str]:
    """Give the problem, what to run instead, and the `switch` that overrules us."""
    problem = installs.flawed(flaw, [])
    if flaw.of_kernels and flaw.culprit.assessment:
        problem = installs.misfit([flaw.culprit.assessment])
    if needed_by:
        problem += f" It is needed by {listed(needed_by)}."
    return installs.refusal(problem, ways_out, switch)


def cure(flaw: Flaw) -> str:
    """Say what helps, besides another build."""
    if flaw.additions:
        return f"Install {listed(flaw.additions)} too. {flaw.cure}".strip()
    return flaw.cure


def already_installed(dependents: Sequence[str]) -> str:
    needs = f", and {dependents[0]} depends on it" if dependents else ""
    return f"It is already installed{needs}. {ASK_THE_DOCTOR}"


def cuda_build(advice: str | None, replaces_one: bool) -> str:
    loss = "It replaces the CUDA build that you have. " if replaces_one else ""
    if advice:
        return f"{loss}For a CUDA build: {advice}"
    return f"{loss}No CUDA build that fits was found beside your Python, pins and other packages."


def for_one_gpu(gpu: Gpu, advice: str) -> str:
    return f"For your {card(gpu)} alone, set GPU_ARCH_OVERRIDE={gpu.capability}: {advice}"


def edit_of(files: Sequence[str], changes: Mapping[str, object]) -> str:
    """Advise a change of the specs in some files, which no word beside them can overrule."""
    edits = [render([spec]) if spec else f"no {name}" for name, spec in changes.items()]
    return f"{listed(edits) or 'the same specs'} in {listed(files)}"


def health(
    members: Iterable[Member], flaws: Sequence[Flaw], machine: Machine, verbose: bool
) -> Iterator[str]:
    """Yield the lines of our part of `conda doctor`."""
    if any(flaw.fails for flaw in flaws):
        yield f"{_FAILED} These packages will not run on {your_gpus(machine)} as they are:"
    else:
        yield f"{_PASSED} No package is known not to run on {your_gpus(machine)}."
    unmentioned = [Outcome.CPU] if verbose else [Outcome.CPU, Outcome.RUNS]
    for member in members:
        if member.assessment and member.outcome not in unmentioned:
            verdict = member.assessment.verdict
            if verbose:
                yield f"  {member} {member.outcome.value}: {details(verdict)}"
            else:
                yield f"  {member.name} {member.version}: {why(verdict)}"
    for flaw in flaws:
        if not flaw.of_kernels:
            yield f"  {flaw}. {cure(flaw)}".rstrip()


def replacement(command: str | None) -> str:
    return f"  To replace them: {command}" if command else "  Your channels gave no replacement."


def loss_of_plugin(python: str, command: Sequence[str]) -> str:
    return (
        f"warning: with Python {python} this conda will no longer check builds against the GPU.\n"
        f"Afterwards, run: {render(command)}"
    )
