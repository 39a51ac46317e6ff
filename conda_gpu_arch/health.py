"""Our part of `conda doctor`."""

from __future__ import annotations

from conda.core.prefix_data import PrefixData

from conda_gpu_arch.commands import conda_command
from conda_gpu_arch.inspector import Inspector
from conda_gpu_arch.records import TOOLKIT, Environment, by_name
from conda_gpu_arch.session import current
from gpu_arch.model import Outcome
from gpu_arch.policy.context import Context
from gpu_arch.policy.messages import why
from gpu_arch.policy.screen import Assessment
from gpu_arch.settings import FILTER
from gpu_arch.terminal import printable

_PASSED, _FAILED = "\N{WHITE HEAVY CHECK MARK}", "\N{CROSS MARK}"


def check(prefix: str, verbose: bool) -> None:
    session = current()
    packages = by_name(PrefixData(prefix).iter_records())
    ours = [record for _, record in sorted(packages.items()) if session.concerns(record)]
    subdirs = {record.subdir for record in ours}
    if not ours or not session.has_machine(subdirs):
        return
    # The user has asked, so the mode does not count.
    context = Context(session.settings._replace(mode=FILTER), say=session.say)
    context.detection = session.detection
    inspector = Inspector(context)
    if not inspector.screen.active:
        return
    findings = filter(None, (inspector.in_environment(one, packages, prefix) for one in ours))
    judged = [found for found in findings if found.verdict.outcome is not Outcome.CPU]
    unfit = [found for found in judged if found.verdict.fails]
    if unfit:
        lines = [f"{_FAILED} These packages will not run on {context.machine}:"]
    else:
        lines = [f"{_PASSED} No package is known not to run on {context.machine}."]
    shown = [found for found in judged if verbose or found.verdict.outcome is not Outcome.RUNS]
    lines += [f"  {one.artifact} {one.verdict.outcome.value}: {why(one.verdict)}" for one in shown]
    if unfit:
        specs = dict.fromkeys(s for one in unfit for s in _specs(inspector, one, packages))
        lines.append(f"  To replace them: {conda_command('install', prefix, specs, ())}")
    print("\n".join(map(printable, lines)), end="\n\n")


def _specs(inspector: Inspector, found: Assessment, packages: Environment) -> list[str]:
    """Asking for a misfit replaces it. Its metapackage is named too, to lift an earlier request."""
    name = found.artifact.name
    if name == TOOLKIT:
        return [f"{TOOLKIT}<{found.artifact.version.partition('.')[0]}"]
    family = [member for member in inspector.family(name) if member in packages] or [name]
    if not found.artifact.build.startswith("cuda"):
        return family
    return [f"{member}=*=cuda*" for member in family]
