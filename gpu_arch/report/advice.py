"""Words the advice for wheels: the user's own command, changed as little as will work."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_arch.base.names import normalize
from gpu_arch.model import CudaVersion, Evidence, Gpu, Outcome
from gpu_arch.model.architectures import is_jetson
from gpu_arch.report.commands import Invocation, fix_command, index_words, render
from gpu_arch.report.words import card, driver, listed, some_of
from gpu_arch.resolve.advice import Advice
from gpu_arch.resolve.working_set import WorkingSet

JETSON_WHEELS = (
    "For a Jetson, take NVIDIA's wheels for your JetPack: "
    "https://developer.nvidia.com/embedded/downloads"
)
_SOURCE_OPTION = re.compile(r"-[if]|--.*index|--find-links")
_OVERRIDES_FILE = "overrides.txt"


def ways_out(advice: Advice, invocation: Invocation, most_fits: int = 1) -> list[str]:
    """Return a line for each thing that the user can do, the best first."""
    fits = advice.fits()
    # A pin in a project's file is better mended there than by an index on one command line.
    if fits and not file_to_change(fits[0], invocation):
        fits.sort(key=lambda fit: fit is not advice.best)
    if fits:
        return [offer(fit, invocation) for fit in fits[:most_fits]]
    return override(advice, invocation, {}) or list(_without_a_fit(advice, invocation))


def offer(fit: WorkingSet, invocation: Invocation) -> str:
    """Give the command that leads to a set, and say how far the set can be trusted."""
    heading = "The rest fits" if fit.failures else "This fits"
    file = file_to_change(fit, invocation)
    if file is not None:
        pins = [*filter(None, fit.changes.values()), *fit.additions]
        pins += [library for library, _ in fit.libraries]
        heading += f" with {some_of(list(map(str, pins)))} in {file or 'the requirements'}"
    if rivals := [name for name in fit.renamed if name in invocation.installed]:
        heading += f" once you uninstall {listed(rivals)}"
    if file == "":
        return f"{heading}{caveats(fit)}."
    return f"{heading}{caveats(fit)}: {command_for(fit, invocation)}"


def override(advice: Advice, invocation: Invocation, brought: Mapping[str, str]) -> list[str]:
    """Offer an application with another framework than the unfit one that it requires."""
    fit = advice.with_framework_overridden(brought)
    if not fit:
        return []
    pins = list(map(str, fit.requirements()))
    request = [asked.requirement for asked in advice.request]
    requested = [one for one in request if normalize(one.name) not in invocation.files]
    if "uv" not in invocation.installer:
        command = render(invocation.alone().words(pins))
        how = f"install it with GPU_ARCH_MODE=warn, then run: {command}"
    elif invocation.edits_project:
        how = f"put {listed(pins)} in [tool.uv] override-dependencies, and run this again."
    else:
        options = (*invocation.options, "--overrides", _OVERRIDES_FILE)
        command = render(replace(invocation, options=options).words(requested))
        how = f"put {listed(pins)} in {_OVERRIDES_FILE}, and run: {command}"
    return [f"It may work with {fit.packages[0]}, which its authors have not tested: {how}"]


def _without_a_fit(advice: Advice, invocation: Invocation) -> Iterator[str]:
    """Say what would fit with fewer GPUs, a newer driver, another Python or the CPU alone."""
    # Those options name the machine on which nothing fits.
    invocation = replace(invocation, own_options=())
    alone = list(advice.for_each_gpu())
    if alone:
        yield from _for_each_gpu(alone, invocation)
    if any(is_jetson(gpu.capability) for gpu in advice.machine.gpus):
        yield JETSON_WHEELS
    elif found := advice.with_newer_driver():
        cuda = max((package.cuda or 0 for package in found.packages), default=0)
        has_major = advice.machine.driver and advice.machine.driver.major >= cuda
        newer = "a newer driver" if has_major else driver(CudaVersion(cuda, 0))
        yield f"With {newer}{caveats(found)}: {command_for(found, invocation)}"
    elif alone:
        return
    elif other := advice.with_other_python():
        python, fit = other
        command = command_for(
            fit,
            Invocation(kept=invocation.kept, files=invocation.files, markers=invocation.markers),
        )
        yield f"Only with another Python, such as {python}{caveats(fit)}: {command}"
    elif found := advice.on_cpu():
        yield f"For the CPU only: {command_for(found, invocation)}"


def _for_each_gpu(alone: Sequence[tuple[Gpu, WorkingSet]], invocation: Invocation) -> Iterator[str]:
    """Name the set that each GPU would run, where none runs on all, and say how to choose one."""
    cards = defaultdict(list)
    for gpu, fit in alone:
        # Name what was asked for or must be pinned, and not every library under it.
        named = {normalize(requirement.name) for requirement in fit.requirements()}
        packages = [package for package in fit.packages if package.name in named]
        cards[" with ".join(map(str, packages or fit.packages[:1]))].append(card(gpu))
    sets = [f"{packages} runs on the {listed(names)}" for packages, names in cards.items()]
    summary = f"No one build serves all of these GPUs: {'; '.join(sets)}."
    if invocation.gpus_file:
        yield summary
        # `fix` adds the table's GPUs to those of a variable, so that would change nothing.
        yield f"To take a set, list only its GPUs in [tool.gpu-arch] of {invocation.gpus_file}."
        return
    for gpu, fit in alone:
        yield (
            f"For your {card(gpu)} alone{caveats(fit)}, set GPU_ARCH_OVERRIDE={gpu.capability} "
            f"and run: {command_for(fit, invocation)}"
        )
    yield summary


def caveats(fit: WorkingSet) -> str:
    """Return what the user must know of a set, in brackets. For most sets it is nothing."""
    notes = []
    if any(package.evidence is Evidence.DECLARED for package in fit.packages):
        notes.append("not measured")
    for package in fit.packages:
        if package.outcome is Outcome.JIT:
            notes.append(f"{package.name} is slow at its first start")
    notes += [flaw.headline for flaw in fit.flaws]
    return f" ({'; '.join(notes)})" if notes else ""


def rebuild_notes(fit: WorkingSet) -> list[str]:
    if not fit.dependents:
        return []
    return [f"Check or rebuild, since they are compiled against torch: {some_of(fit.dependents)}"]


def command_for(fit: WorkingSet, invocation: Invocation) -> str:
    """Render the one command that leads from a request to a working set."""
    file = file_to_change(fit, invocation)
    # A project takes an index in several steps, and in other ways with each tool.
    if file is not None or ((fit.index_url or fit.prebuilt) and invocation.edits_project):
        index = ["--torch-index", fit.index_setting] if fit.index_url else []
        return fix_command(file or "", ["--write", *index, *invocation.own_options])

    markers = {fit.renamed.get(name, name): text for name, text in invocation.markers.items()}
    invocation = replace(invocation, markers=markers)
    requirements: dict[object, str] = {}
    for requirement in fit.requirements():
        name = normalize(requirement.name)
        if name in invocation.locations and name not in fit.changes:
            requirements[invocation.locations[name]] = name
        elif name not in invocation.files or name in fit.changes or fit.version_of(name):
            requirements[requirement] = name
    if prebuilt := fit.prebuilt:
        requirements = {
            one: name for one, name in requirements.items() if name not in prebuilt.wheels
        }
        requirements |= {prebuilt.requirement(name): name for name in prebuilt.wheels}
    if not fit.index_url:
        return render(invocation.words(requirements))
    if invocation.finds_index:
        # The setting may have come from that option, which only our own commands take.
        index = ["--torch-index", fit.index_setting] if "gpu-arch" in invocation.installer else []
        return render(invocation.words(_without_tags(requirements, fit, invocation), index))
    # That index has the framework and its companions, but not all that is built on them.
    is_bare = not invocation.kept and not any(map(_SOURCE_OPTION.match, invocation.options))
    has_all = is_bare and set(requirements.values()).issubset(fit.from_index)
    index = index_words(fit.index_url, has_all, "uv" in invocation.installer)
    return render(invocation.words(requirements, index))


def _without_tags(
    requirements: Mapping[object, str], fit: WorkingSet, invocation: Invocation
) -> Iterator[str]:
    """Word pins so that the user's own index meets them: uv resolves there first."""
    for requirement, name in requirements.items():
        text = str(requirement)
        if name in fit.from_index and "uv" in invocation.installer:
            text = re.sub(r"\+\w+$", "", text)
            if name in fit.moved:
                text = text.replace("==", ">=")  # that index may lack this very release
        yield text


def file_to_change(fit: WorkingSet, invocation: Invocation) -> str | None:
    """Return the file that must change, where no word on the command line can do instead.

    The name is empty for requirements that came through a pipe.
    """
    for name in sorted(fit.moved):
        if name in invocation.files:
            return invocation.files[name]
    return None if invocation.takes_requirements else next(iter(invocation.files.values()), "")
