"""What the user is told about a solution."""

from __future__ import annotations

from collections.abc import Iterator

from conda.base.context import context
from conda.models.match_spec import MatchSpec
from conda.models.version import VersionOrder

from conda_gpu_arch.attempts import Solution
from conda_gpu_arch.commands import conda_command, spec_of
from conda_gpu_arch.inspector import artifact_of
from conda_gpu_arch.records import TOOLKIT, Record, label, reach, same_file, stem
from conda_gpu_arch.search import Finding, Search
from gpu_arch.advice.conda import conda_spec, conda_suggestion
from gpu_arch.policy.messages import cause_among, remark, substitution, why
from gpu_arch.policy.screen import Assessment


def changes(search: Search, plain: Solution, solution: Solution) -> Iterator[str]:
    """What was set aside and what was taken, then any package that is older for it."""
    if solution is plain:
        return
    groups: dict[str, list[Assessment]] = {}
    named = {one for spec in search.attempts.specs for one in search.inspector.family(spec.name)}

    def rank(found: Finding) -> tuple[bool, bool]:
        return found.record.name not in named, found.record.name == TOOLKIT

    for record, assessment in sorted(search.set_aside, key=rank):
        if not same_file(record, solution.packages.get(record.name)):
            groups.setdefault(record.name, []).append(assessment)
    lines: list[str] = []
    for name, rejections in groups.items():
        record = solution.packages.get(name)
        taken = label(record) if record else f"no {name}"
        if lines:
            first = cause_among(rejections)
            other = f"{first.artifact.version} {first.artifact.build}"
            lines.append(f"Also {taken}, not {other}: {why(first.verdict)}")
        else:
            lines.append(substitution(taken, rejections, search.inspector.context.machine))
    if lines:
        yield "\n".join(lines)
    explained = set(groups).union(*map(search.inspector.family, groups))
    for spec in (*search.attempts.specs, *search.attempts.history):
        own, ours = plain.packages.get(spec.name), solution.packages.get(spec.name)
        if spec.name in explained or not own or not ours:
            continue
        if VersionOrder(ours.version) < VersionOrder(own.version):
            yield (
                f"warning: taking the OLDER {spec.name} {ours.version}, "
                f"because {spec.name} {own.version} needs a build that does not run on the GPU"
            )


def remarks(search: Search, solution: Solution, asked: set[str], told: set[str]) -> Iterator[str]:
    """On new builds, and on installed ones that were asked for or get something new on top."""
    packages = solution.packages
    new = [name for name, record in packages.items() if search.is_new(record)]
    beneath = reach(packages, new)
    for record, found in search.findings(solution, beneath | asked.intersection(packages)):
        line = remark(found)
        if found.kernels.known or found.verdict.fails:
            told.add(stem(record))
        if record.name == TOOLKIT and search.any_toolkit:
            yield f"{line}\nIt is kept, since you named or pinned the toolkit or its compiler."
        elif line and record.name in new:
            yield line
        elif found.verdict.fails:
            above = (name for name in new if record.name in reach(packages, [name]))
            parent = min(above, key=lambda name: name not in asked, default=None)
            needs = f", and {parent} depends on it" if parent else ""
            yield f"{line}\nIt is already installed{needs}. `conda doctor` shows what would fit."


def cpu_builds(search: Search, plain: Solution, solution: Solution) -> Iterator[str]:
    """On a CPU build that the user did not ask for, with the command for a CUDA build."""
    attempts, inspector = search.attempts, search.inspector
    specs = [*attempts.specs, *attempts.pins, *attempts.history]
    if any("cpu" in f"{spec.name} {spec.get_raw_value('build')}" for spec in specs):
        return
    named = {spec.name for spec in attempts.specs if not spec.get_raw_value("build")}
    done: set[str] = set()
    for name in sorted(solution.packages, key=lambda name: (name not in named, name)):
        record, own = solution.packages[name], plain.packages.get(name)
        if name in done or not inspector.family(name) or not artifact_of(record).says_cpu:
            continue
        by_us = bool(own) and not artifact_of(own).says_cpu
        if not by_us and (name not in named or not search.is_new(record)):
            continue
        done.update(inspector.family(name))
        line = f"warning: {label(record)} is a CPU build, and will not use the GPU"
        if fit := _cuda_spec(search, record):
            others = [str(spec) for spec in attempts.specs if spec.name != name]
            creating = context.dry_run and not attempts.installed
            verb, wanted = ("create", [*others, fit]) if creating else ("install", [fit])
            command = conda_command(verb, attempts.prefix, wanted, attempts.solver.channels)
            yield f"{line}. For a CUDA build that fits:\n{command}"
        elif by_us:
            yield f"{line}: no CUDA build that the request allows is known to fit"


def _cuda_spec(search: Search, record: Record) -> str | None:
    attempts, inspector, name = search.attempts, search.inspector, record.name
    if any(one.build.startswith("cuda") for one in attempts.solver.offered(name)):
        others = [spec for spec in attempts.specs if spec.name != name]
        trial = search.fork().trial([*others, MatchSpec(name, build="cuda*")])
        if trial and search.works(trial, name):
            return spec_of(trial.packages[name], with_build=True)
    if not attempts.solver.narrow:
        return None
    # The classic solver has seen only the newest builds, and loading the rest takes long.
    shared = inspector.context
    build = conda_suggestion(shared.catalog, shared.machine, name, artifact_of(record).platform)
    return conda_spec(build) if build else None
