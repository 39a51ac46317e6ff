"""Adds a check of the installed builds to `conda doctor`."""

from __future__ import annotations

from dataclasses import replace

from conda.core.prefix_data import PrefixData
from conda.history import History

from conda_gpu_arch.host import options_for
from conda_gpu_arch.session import allows, current
from gpu_arch.base.settings import FILTER
from gpu_arch.base.terminal import printable
from gpu_arch.judge import decision
from gpu_arch.judge.conda.builds import CondaBuilds
from gpu_arch.judge.conda.records import TOOLKIT, Environment, by_name
from gpu_arch.judge.conda.sets import Members, Request, asks_for_cpu
from gpu_arch.judge.flaw import Flaw
from gpu_arch.packages.conda_spec import is_cpu_build, is_cuda_build, variant_glob
from gpu_arch.report import conda as report
from gpu_arch.report.commands import render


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
    # The user has asked for this check, so it runs in every mode.
    context = replace(session.builds.context, settings=session.settings._replace(mode=FILTER))
    builds = CondaBuilds(context, allows, is_choosing=False)
    if (of_concern and not builds.filter.active) or not context.machine.gpus:
        return

    history = History(prefix).get_requested_specs_map().items()
    for_cpu = [
        name for name, spec in history if asks_for_cpu(name, str(spec.get_raw_value("build")))
    ]
    # Each package is judged as if it were installed now, so that a CPU build counts too.
    request = Request(reinstalled=packages, for_cpu=for_cpu)
    releases = Members(builds, request, packages, prefix).of(packages)
    flaws = decision.flaws(releases, context.machine, context.rules)
    if not (of_concern or flaws or any(member.assessment for member in releases)):
        return

    lines = list(report.health(releases, flaws, context.machine, verbose))
    options, specs = options_for(prefix), []
    for flaw in flaws:
        specs += _specs_to_replace(flaw, builds, packages)
    # A preference moves no package that conda would leave alone.
    preferences = [one for one in flaws if decision.is_avoided(one) and not decision.is_barred(one)]
    if any(flaw.moves and not flaw.moves[0].within for flaw in preferences):
        options.append("--force-reinstall")
    if specs:
        command = ["conda", "install", *options, *dict.fromkeys(specs)]
        lines.append(report.TO_REPLACE.format(render(command)))
    print("\n".join(map(printable, lines)), end="\n\n")


def _specs_to_replace(flaw: Flaw, builds: CondaBuilds, packages: Environment) -> list[str]:
    """Ask again for a flaw's package. `conda doctor` reads no channel, so the install chooses."""
    member = flaw.moves[0].member if flaw.moves else flaw.culprit
    if flaw.moves and flaw.moves[0].within:
        return [member.name + flaw.moves[0].within]
    if not flaw.leaves_gpu_unused and not (flaw.moves and decision.is_avoided(flaw)):
        return []
    if member.name == TOOLKIT:
        return [f"{TOOLKIT}<{member.version.partition('.')[0]}"]

    # The metapackage is named too, which overrules an earlier request for its version.
    specs = []
    for name in [name for name in builds.family(member.name) if name in packages] or [member.name]:
        build = packages[name].build
        if is_cuda_build(build):  # the bare name would also match the CPU builds
            specs.append(f"{name}=*={variant_glob(build)}")
        else:
            specs.append(f"{name}=*=*cuda*" if is_cpu_build(build) else name)
    return specs
