"""What the user is told about a solution. `own` is always conda's own solution."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from conda.base.context import context
from conda.models.match_spec import MatchSpec
from conda.models.version import VersionOrder

from conda_gpu_arch.messages.commands import conda_command, spec_of
from conda_gpu_arch.messages.variants import cuda_globs
from conda_gpu_arch.solving.search import CommandSearch
from gpu_arch.model import Outcome
from gpu_arch.names import CONDA
from gpu_arch.policy import judge
from gpu_arch.policy.conda.records import ARCH_FLOOR, TOOLKIT, Record, Solution, label, reach, stem
from gpu_arch.policy.conda.search import Found
from gpu_arch.policy.filter import Assessment
from gpu_arch.policy.flaw import Flaw
from gpu_arch.policy.messages import remark, substitution
from gpu_arch.policy.search import Exclusion
from gpu_arch.report.words import listed

_METAPACKAGES = (TOOLKIT, ARCH_FLOOR)
_TOOLKIT_IS_KEPT = "It is kept, since you named or pinned the toolkit or its compiler."
_ASK_THE_DOCTOR = "`conda doctor` shows what would fit."


def changes(search: CommandSearch, own: Solution, found: Found) -> Iterator[str]:
    """What was set aside and what was taken, then any package that is older for it."""
    solution = found.solution
    misfits_by_name: dict[str, list[Assessment]] = {}
    moved = []
    for exclusion in _exclusions_that_told(search, found):
        moved.append(exclusion.name)
        assessment = exclusion.flaw.culprit.assessment
        if exclusion.flaw.of_kernels and assessment:
            misfits_by_name.setdefault(exclusion.name, []).append(assessment)
        elif exclusion.name in solution.packages:
            yield f"taking {_taken(solution, exclusion.name)}, since {exclusion.flaw}"
        else:
            yield f"taking builds that need no {exclusion.name}, since {exclusion.flaw}"
    if misfits_by_name:
        taken = [_taken(solution, name) for name in misfits_by_name]
        rejections = next(iter(misfits_by_name.values()))
        yield substitution(listed(taken), rejections, search.members.builds.context.machine)

    explained = _with_families(search, moved)
    for spec in (*search.attempts.specs, *search.attempts.history):
        best, ours = own.packages.get(spec.name), solution.packages.get(spec.name)
        if spec.name in explained or not best or not ours:
            continue
        if VersionOrder(ours.version) >= VersionOrder(best.version):
            continue
        line = f"warning: taking the OLDER {spec.name} {ours.version}"
        if misfits_by_name:
            newer = f"{spec.name} {best.version}"
            yield f"{line}, because {newer} needs a build that does not run on the GPU"
        else:
            yield f"{line} in place of {best.version}, for the same reason"


def _taken(solution: Solution, name: str) -> str:
    record = solution.packages.get(name)
    return label(record) if record else f"no {name}"


def _exclusions_that_told(search: CommandSearch, found: Found) -> list[Exclusion]:
    """Those whose build is gone. The projects that the user named come first, metapackages last."""
    named = _with_families(search, [spec.name for spec in search.attempts.specs])
    exclusions = []
    for exclusion in found.settled.exclusions:
        before = exclusion.move.member
        after = found.settled.releases.counterpart(before)
        if not after or (after.package, after.assessment) != (before.package, before.assessment):
            exclusions.append(exclusion)
    return sorted(exclusions, key=lambda one: (one.name not in named, one.name in _METAPACKAGES))


def _with_families(search: CommandSearch, names: Iterable[str]) -> set[str]:
    members = set()
    for name in names:
        members.update([name, *search.members.builds.family(name)])
    return members


def remarks(search: CommandSearch, found: Found, asked: set[str], told: set[str]) -> Iterator[str]:
    """On new builds, and on installed ones that were asked for or get something new on top.

    The builds that need no second look once they are installed are added to `told`.
    """
    packages, releases = found.solution.packages, found.settled.releases
    new = [member.name for member in releases if member.is_new]
    names = reach(packages, new) | asked
    for member in releases:
        assessment = member.assessment
        if not assessment or member.name not in names:
            continue
        if assessment.kernels.known or assessment.verdict.fails:
            told.add(stem(packages[member.name]))
        note = remark(assessment)
        if note and member.is_new and member.outcome in (Outcome.JIT, Outcome.UNKNOWN):
            yield note

    shared = search.members.builds.context
    for flaw in judge.flaws(releases, shared.machine, shared.rules):
        if flaw.culprit.name == TOOLKIT and search.members.request.any_toolkit:
            if TOOLKIT in names:
                yield _warning(flaw, _TOOLKIT_IS_KEPT)
        elif flaw.leaves_gpu_unused:
            yield from _with_cuda_build(search, flaw, packages[flaw.culprit.name])
        elif any(member.is_new for member in flaw.parties):
            yield _warning(flaw, cure_of(flaw))
        elif flaw.fails and flaw.culprit.name in names:
            dependents = [name for name in new if flaw.culprit.name in reach(packages, [name])]
            dependents = [name for name in dependents if name in asked] or dependents
            needs = f", and {dependents[0]} depends on it" if dependents else ""
            yield _warning(flaw, f"It is already installed{needs}. {_ASK_THE_DOCTOR}")


def _warning(flaw: Flaw, remedy: str) -> str:
    return f"warning: {flaw}\n{remedy}".strip()


def cure_of(flaw: Flaw) -> str:
    """What helps, besides another build."""
    if flaw.additions:
        return f"Install {listed(flaw.additions)} too. {flaw.cure}".strip()
    return flaw.cure


def _with_cuda_build(search: CommandSearch, flaw: Flaw, record: Record) -> Iterator[str]:
    """Warn of a CPU build. One that no command can replace is told only if it fails or is ours."""
    cuda_spec = _fitting_cuda_spec(search, record)
    if cuda_spec:
        yield f"warning: {flaw}. For a CUDA build:\n{_command_for(search, record.name, cuda_spec)}"
    elif flaw.fails or flaw.culprit.displaced:
        yield f"warning: {flaw}: no CUDA build that the request allows is known to fit"


def _command_for(search: CommandSearch, name: str, spec: str) -> str:
    attempts = search.attempts
    if context.dry_run and not attempts.installed:
        # There will be no environment to install into.
        others = [str(other) for other in attempts.specs if other.name != name]
        return conda_command("create", attempts.prefix, [*others, spec], attempts.solver.channels)
    return conda_command("install", attempts.prefix, [spec], attempts.solver.channels)


def _fitting_cuda_spec(search: CommandSearch, record: Record) -> str | None:
    attempts, name = search.attempts, record.name
    others = [spec for spec in attempts.specs if spec.name != name]
    for glob in cuda_globs(attempts.solver.offered(name)):
        trial = search.for_specs([*others, MatchSpec(name, build=glob)])
        if trial and _may_work(search, trial, name):
            return spec_of(trial.solution.packages[name], with_build=True)
    return None


def _may_work(search: CommandSearch, found: Found, name: str) -> bool:
    """Whether a package of a solution uses every GPU, for all that can be known.

    Only a project that can be probed is sure to have a verdict before it is downloaded.
    """
    family = _with_families(search, [name])
    members = [member for member in found.settled.releases if member.name in family]
    verdicts = [member.assessment.verdict for member in members if member.assessment]
    if any(verdict.works for verdict in verdicts):
        return True
    rule = search.members.builds.context.rules.covering(CONDA, name)
    is_unread = all(verdict.outcome is Outcome.UNKNOWN for verdict in verdicts)
    return is_unread and not (rule and rule.probe)
