"""Our part of `conda doctor`."""

from __future__ import annotations

from dataclasses import replace

from conda.core.prefix_data import PrefixData

from conda_gpu_arch.messages.commands import conda_command
from conda_gpu_arch.messages.report import cure_of
from conda_gpu_arch.session import allows, current
from gpu_arch.model import Outcome
from gpu_arch.packages.conda_spec import is_cuda_build, variant_glob
from gpu_arch.policy import judge
from gpu_arch.policy.conda.builds import CondaBuilds
from gpu_arch.policy.conda.records import TOOLKIT, Environment, by_name
from gpu_arch.policy.conda.sets import Members, Request
from gpu_arch.policy.flaw import Flaw, Move
from gpu_arch.report.words import why
from gpu_arch.settings import FILTER
from gpu_arch.terminal import printable

_PASSED, _FAILED = "\N{WHITE HEAVY CHECK MARK}", "\N{CROSS MARK}"


def check(prefix: str, verbose: bool) -> None:
    session = current()
    packages = by_name(PrefixData(prefix).iter_records())
    of_concern = list(filter(session.concerns, packages.values()))
    if session.mistake:
        if of_concern:
            session.say(f"warning: {session.mistake}. No package is checked against the GPU.")
        return
    if not session.has_machine({record.subdir for record in of_concern or packages.values()}):
        return
    # The user has asked, so the mode does not count.
    context = replace(session.builds.context, settings=session.settings._replace(mode=FILTER))
    builds = CondaBuilds(context, allows, is_choosing=False)
    if (of_concern and not builds.filter.active) or not context.machine.gpus:
        return

    releases = Members(builds, Request(named=packages), packages, prefix).of(packages)
    flaws = judge.flaws(releases, context.machine, context.rules)
    assessments = [member.assessment for member in releases if member.assessment]
    if not (of_concern or assessments or flaws):
        return

    if any(flaw.fails for flaw in flaws):
        lines = [f"{_FAILED} These packages will not run on {context.machine}:"]
    else:
        lines = [f"{_PASSED} No package is known not to run on {context.machine}."]
    for assessment in assessments:
        verdict = assessment.verdict
        if verdict.outcome is not Outcome.CPU and (verbose or verdict.outcome is not Outcome.RUNS):
            lines.append(f"  {assessment.artifact} {verdict.outcome.value}: {why(verdict)}")
    for flaw in flaws:
        if not flaw.of_kernels:
            lines.append(f"  {flaw}. {cure_of(flaw)}".rstrip())
    if words := _words_of_remedy(builds, flaws, packages):
        lines.append(f"  To replace them: {conda_command('install', prefix, words, channels=())}")
    print("\n".join(map(printable, lines)), end="\n\n")


def _words_of_remedy(builds: CondaBuilds, flaws: list[Flaw], packages: Environment) -> list[str]:
    options, specs = [], []
    for flaw in flaws:
        if not flaw.moves:
            continue
        move = flaw.moves[0]
        if move.within:
            specs.append(f"{move.member.name}{move.within}")
        elif judge.is_avoided(flaw):
            specs += _replacing_specs(builds, move, packages)
            if not judge.is_barred(flaw):
                # A preference moves no package that conda would leave alone.
                options = ["--force-reinstall"]
    return [*options, *dict.fromkeys(specs)]


def _replacing_specs(builds: CondaBuilds, move: Move, packages: Environment) -> list[str]:
    """Asking for a build replaces it. Its metapackage is named too, to lift an earlier request."""
    name = move.member.name
    if name == TOOLKIT:
        major = move.member.version.partition(".")[0]
        return [f"{TOOLKIT}<{major}"]
    members = [member for member in builds.family(name) if member in packages]
    specs = []
    for member in members or [name]:
        build = packages[member].build
        if is_cuda_build(build):
            # The bare name would also match the CPU builds, which run anywhere.
            specs.append(f"{member}=*={variant_glob(build)}")
        else:
            specs.append(member)
    return specs
