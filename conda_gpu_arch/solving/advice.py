"""Advises another command after a refusal or a CPU build, and makes the refusal's error.

The search is that of `gpu-arch suggest`. It runs on conda's own solver, so each command that is
printed has been solved with the user's channels, pins and installed packages.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from conda.base.context import context
from conda.models.channel import Channel
from conda.models.match_spec import MatchSpec

from conda_gpu_arch import host
from conda_gpu_arch.solving.attempts import UnfitError
from conda_gpu_arch.solving.search import CommandSearch
from gpu_arch.base.locations import redact
from gpu_arch.base.terminal import printable
from gpu_arch.errors import InputError
from gpu_arch.judge.conda.records import ARCH_FLOOR, TOOLKIT, Record, Solution, Spec, needs_arch
from gpu_arch.judge.conda.sets import Members
from gpu_arch.judge.decision import is_barred
from gpu_arch.judge.flaw import Flaw
from gpu_arch.judge.search import Settled
from gpu_arch.packages.conda_spec import (
    CondaSpec,
    conda_version_key,
    is_cuda_build,
    variant_glob,
)
from gpu_arch.projects.manifests.listing import CondaEnvironment
from gpu_arch.report import conda as report
from gpu_arch.report.commands import render
from gpu_arch.report.words import LET_THROUGH
from gpu_arch.resolve.conda_changes import SpecSearch, uses_gpu, with_pins, with_specs_restored
from gpu_arch.resolve.conda_request import CondaRequest, reach


class Adviser:
    """Solves the running command with other specs. It is a `TrialSolver`."""

    def __init__(self, search: CommandSearch, own: Solution) -> None:
        self.builds = search.members.builds
        self._search, self._attempts, self._own = search, search.attempts, own
        self._plain = search.as_it_is(own).settled.releases
        #: conda's form of each spec that the user gives now or gave earlier.
        self._specs = {_convert(one): one for one in self._attempts.wanted}
        self._request = CondaRequest(tuple(self._specs), CondaEnvironment(), platform="")

    def offered(self, request: CondaRequest, name: str) -> list[Record]:
        return self._attempts.solver.offered(name)

    def settled(self, request: CondaRequest, without: Sequence[Record]) -> Settled | None:
        specs = []
        for spec in request.specs:
            if spec not in self._specs:
                specs.append(self._held_to_variant(spec))
            elif self._specs[spec] in self._attempts.specs:  # the solver reads the history itself
                specs.append(self._specs[spec])
        found = self._search.for_specs(specs, without)
        if not found:
            return None
        # A flaw that conda's own solution has too, and that is only warned of, may stay.
        builds = set(map(str, self._plain))
        for flaw in found.settled.flaws:
            may_stay = str(flaw.culprit) in builds and not is_barred(flaw)
            if flaw.fails and not flaw.leaves_gpu_unused and not may_stay:
                return None
        return found.settled

    def _held_to_variant(self, spec: CondaSpec) -> Spec:
        """Keep a freed spec to CUDA builds, or an installed CPU build would meet it."""
        record, build = self._own.packages.get(spec.name), spec.build
        if not build and record and is_cuda_build(record.build):
            build = variant_glob(record.build) or ""
        original = self._specs.get(self._request.spec_of(spec.name), spec.name)
        return MatchSpec(original, version=spec.versions or "*", build=build or "*")

    def for_gpus(self, is_carried_out: bool = False) -> str | None:
        """Return the nearest command that uses the GPUs, to run after this one or in its place."""
        search = SpecSearch(self, self._request, self._plain)
        goal = search.keeping_pins() or search.moving_pins()
        if not goal or (is_carried_out and not uses_gpu(goal.releases)):
            return None
        request, unmet = with_specs_restored(self._request, goal)
        request = with_pins(request, unmet | goal.barred, goal, self.builds.context.rules)
        changes = self._request.changes_to(request)
        return self._command(changes, is_carried_out) if changes or not is_carried_out else None

    def for_cpu(self, unfit: set[str]) -> str | None:
        """Return the command with CPU builds of the packages that lead to the `unfit` ones."""
        request = self._request
        for spec in self._request.specs:
            # A build for another maker's GPU is no CPU build.
            records = [one for one in self.offered(request, spec.name) if "cpu" in one.build]
            if records and not unfit.isdisjoint(reach(self._plain, [spec.name])):
                newest = max(records, key=lambda one: conda_version_key(one.version))
                on_cpu = replace(spec, versions="", build=variant_glob(newest.build) or "*cpu*")
                request = request.changing(spec.name, on_cpu)
        changes = self._request.changes_to(request)
        return self._command(changes) if changes and self.settled(request, []) else None

    def _command(
        self, changes: Mapping[str, CondaSpec | None], is_carried_out: bool = False
    ) -> str:
        """Render the user's own command, with other specs for some packages."""
        attempts = self._attempts
        will_exist = is_carried_out and not context.dry_run
        if host.spec_files() and not will_exist:
            return report.edit_of(list(map(redact, host.spec_files())), changes)

        creates = host.flag("cmd") == "create"
        options, words = host.typed_options(), host.flag("packages")
        if options is None or (creates and will_exist):
            options = host.options_for(attempts.prefix, attempts.solver.channels)
            words = [] if will_exist else list(map(str, attempts.specs))
        verb = "create" if creates and not will_exist else "install"  # `update` takes no versions
        specs = [changes.get(MatchSpec(word).name, word) for word in words]
        specs += changes.values()
        return render(["conda", verb, *options, *filter(None, dict.fromkeys(specs))])


def _convert(spec: Spec) -> CondaSpec:
    version, build = spec.get_raw_value("version") or "*", spec.get_raw_value("build") or "*"
    try:
        parsed = CondaSpec.parse(f"{spec.name}[version='{version}', build='{build}']")
    except InputError:
        parsed = CondaSpec(spec.name)  # only conda reads it, so the advice leaves it as it is
    return replace(parsed, channel=str(spec).rpartition("::")[0])


def refusal(
    search: CommandSearch, own: Solution, last: Flaw, cause: BaseException | None
) -> UnfitError:
    """Refuse conda's `own` solution. `last` is the flaw that stayed, `cause` the solver's error."""
    attempts, builds = search.attempts, search.members.builds
    flaws = [exclusion.flaw for exclusion in search.set_aside]
    if last not in flaws:
        flaws.append(last)
    unfit = {member.name for flaw in flaws for member in flaw.involved}
    # The last exclusion left no solution. A metapackage is named only if nothing else is unfit.
    with_code = [flaw for flaw in flaws if flaw.culprit.name not in (TOOLKIT, ARCH_FLOOR)]
    name = (with_code or flaws)[-1].culprit.name
    first = next(flaw for flaw in flaws if flaw.culprit.name == name)

    causes, plain = [], search.members.of(own.packages)
    for spec in attempts.wanted:
        if spec.name != name and name in reach(plain, [spec.name]):
            causes.append(str(spec))
    causes += [
        f"your pin {pin.name} {pin.version or '*'}" for pin in attempts.pins if pin.name in unfit
    ]
    # Advice costs solves, and nobody reads an error after which conda tries again.
    ways_out = [] if attempts.will_retry(cause) else _ways_out(search, own, unfit)
    # Solvers hold the lowest GPU to a declared range themselves, whatever our mode.
    ranged = list(filter(builds.out_of_range, own.packages.values()))
    switch = (
        report.LET_RANGE_THROUGH if ranged and not any(map(needs_arch, ranged)) else LET_THROUGH
    )

    verbose = context.verbose or context.json
    text = report.with_details(report.refusal(first, causes, ways_out, switch), flaws, verbose)
    if verbose and not getattr(cause, "allow_retry", True):  # the classic solver has nothing to add
        diagnosis = _without_credentials(str(cause), attempts.solver.channels)
        text += f"\nWithout those builds, the solver says:\n{diagnosis.strip()}"
    text = "gpu-arch: " + "\n  ".join(map(printable, text.split("\n")))
    return UnfitError(text, attempts.may_retry(cause))


def _ways_out(search: CommandSearch, own: Solution, unfit: set[str]) -> list[str]:
    """Advise a command for all GPUs, or else one for each GPU alone and one for the CPU."""
    attempts, builds = search.attempts, search.members.builds
    adviser, machine = Adviser(search, own), builds.context.machine
    command = adviser.for_gpus()
    if command:
        return [report.THIS_FITS.format(command)]

    lines = []
    for gpu in machine.distinct if len(machine.distinct) > 1 else ():
        alone = replace(machine, gpus=(gpu,))
        request = search.members.request
        members = Members(builds.for_machine(alone), request, attempts.installed, attempts.prefix)
        command = Adviser(CommandSearch(attempts, members, search.hide_arch), own).for_gpus()
        if command:
            lines.append(report.for_one_gpu(gpu, command))
    command = adviser.for_cpu(unfit) if len(lines) < 2 else None
    return [*lines, report.FOR_CPU.format(command)] if command else lines


def _without_credentials(text: str, channels: Sequence[Channel]) -> str:
    for channel in channels:
        for url in Channel(channel).urls(with_credentials=True):
            base_url = url.rpartition("/")[0] + "/"  # without the subdir
            text = text.replace(base_url.rstrip("/"), redact(base_url).rstrip("/"))
    return text
