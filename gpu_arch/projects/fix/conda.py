"""Edits the conda specs of a file, one environment at a time, and solves what it has written."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_arch.model import Machine
from gpu_arch.packages.platforms import platform_of
from gpu_arch.projects.fix import environment, pixi, tables
from gpu_arch.projects.fix.needed import Proposal
from gpu_arch.projects.manifests.formats import Format, Manifest, identify, read_manifest
from gpu_arch.projects.manifests.listing import Listing
from gpu_arch.report import conda_advice as report
from gpu_arch.report import fixes
from gpu_arch.resolve.conda_request import CondaRequest, requests_of

if TYPE_CHECKING:
    from gpu_arch.resolve.conda_advice import CondaAdvice
    from gpu_arch.resolve.conda_fit import CondaFit


def edit_conda(
    manifest: Manifest,
    blank: Listing,
    in_need: Sequence[CondaAdvice],
    machine: Machine,
    proposal: Proposal,
) -> None:
    """Fill an empty proposal with the edit of the conda specs, unless it breaks something."""
    text = manifest.text
    for advice in in_need:
        if text != manifest.text:
            # An edit of what the environments share may have cured this one, or changed its needs.
            requests = _requests(manifest, text, blank)
            advice = advice.anew(requests[advice.request.environment.groups])
            if advice.plain and not advice.is_in_need:
                continue
        fit = advice.best
        if advice.why_unread:
            proposal.doubt = fixes.cannot_try_an_edit(advice.why_unread)
            if fit:
                proposal.notes.append(fixes.fits_by_catalog(report.summary(fit)))
        elif not fit:
            proposal.troubles += report.why_nothing_fits(advice, machine)
        elif fit.needs_change:
            if manifest.format is Format.ENVIRONMENT:
                text = environment.edit_specs(manifest.path, text, fit)
            elif manifest.format is Format.CONDA_SPECS:
                text = _edit_lines(text, fit)
            else:
                fit = pixi.with_builds_barred(text, advice, fit)
                text = pixi.edit_conda_packages(text, fit)
            proposal.notes += [report.heading(fit, machine), *report.notes(fit)]
            proposal.notes += _caveats(manifest, fit)
            proposal.moved.update(fit.moved)
        else:
            unused = [flaw.culprit for flaw in advice.flaws if flaw.leaves_gpu_unused]
            proposal.notes += map(fixes.stays_on_cpu, unused)
            if advice.faster:
                proposal.notes.append(report.offer_of_machine_code(advice.faster, machine))

    if text == manifest.text:
        return
    harm = _harm(manifest, text, blank, in_need[0])
    harm = harm or _harm_elsewhere(manifest, text, blank, in_need[0])
    if harm:
        proposal.notes, proposal.moved, proposal.doubt = [], set(), ""
        proposal.troubles.append(fixes.would_break(harm))
    else:
        proposal.new[manifest.path] = text


def _requests(manifest: Manifest, text: str, blank: Listing) -> dict[tuple[str, ...], CondaRequest]:
    listing = copy.deepcopy(blank)
    read_manifest(identify(manifest.path, text), listing)
    return {request.environment.groups: request for request in requests_of(listing)}


def _harm(manifest: Manifest, text: str, blank: Listing, advice: CondaAdvice) -> str | None:
    """Say which other environment an edit breaks. pixi's environments share features."""
    before = _requests(manifest, manifest.text, blank)
    for groups, request in _requests(manifest, text, blank).items():
        if groups not in before or request == before[groups]:
            continue
        edited = advice.anew(request)
        if edited.plain and not edited.flaws:
            continue
        unedited = advice.anew(before[groups])
        if unedited.plain and not (edited.plain and unedited.flaws):
            where = " and ".join(group or "the default feature" for group in groups)
            reason = report.why_unsolved(edited) or edited.flaws[0]
            return f"{where}: {reason}"
    return None


def _harm_elsewhere(
    manifest: Manifest, text: str, blank: Listing, advice: CondaAdvice
) -> str | None:
    """Say which other platform an edit breaks. pixi's channels are for all platforms."""
    if advice.request.environment.cuda is None:
        return None
    for subdir in pixi.subdirs_in(tables.parse(text)):
        elsewhere = replace(
            blank, interpreter=replace(blank.interpreter, platform=platform_of(subdir))
        )
        before = _requests(manifest, manifest.text, elsewhere)
        for groups, request in _requests(manifest, text, elsewhere).items():
            old = before.get(groups, request)
            if request.environment.channels != old.environment.channels:
                # Our name for macOS does not tell its two kinds of processor apart.
                exact = replace(request, platform=subdir.replace("-", "_"))
                if reason := advice.why_no_solution(exact):
                    return f"{subdir}: {reason}"
    return None


def _edit_lines(text: str, fit: CondaFit) -> str:
    """Edit a file for `conda create --file`, which has a spec on each line."""
    unwritten = dict(fit.changes)
    lines = []
    for line in text.splitlines():
        written = line.partition("#")[0].strip()
        name = environment.name_in_spec(written)
        if name not in fit.changes:
            lines.append(line)
        elif new := unwritten.pop(name, None):
            lines.append(line.replace(written, str(new), 1))
    lines += map(str, filter(None, unwritten.values()))
    return "".join(f"{line}\n" for line in lines)


def _caveats(manifest: Manifest, fit: CondaFit) -> list[str]:
    if fit.channels is None or manifest.format is Format.ENVIRONMENT:
        return []
    if manifest.format is Format.CONDA_SPECS:
        return [fixes.cannot_name_channel(fit.channels[0])]
    return [fixes.CHANNELS_ARE_SHARED]
