"""Chooses what `doctor --runtime` runs, loads or imports, and links failures to their causes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpu_arch import detect
from gpu_arch.context import Context
from gpu_arch.doctor import torch
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Action, Finding, Status, first_failure
from gpu_arch.doctor.flavour import TORCH
from gpu_arch.doctor.imports import check_imports
from gpu_arch.doctor.kernels import finding_id
from gpu_arch.doctor.overlap import OVERLAP
from gpu_arch.doctor.runtime import OTHER_MODULES, check_loading, check_runtime
from gpu_arch.evidence import contents_of

_LIBRARIES_LOADED = 3


def run_packages(
    context: Context, environment: Environment, timeout: float | None, earlier: Sequence[Finding]
) -> list[Finding]:
    """Return the runtime findings. With no `timeout`, nothing is run."""
    by_id = {finding.id: finding for finding in earlier}
    of_torch = _run_torch(context, environment, timeout, by_id)
    if timeout is None:
        return [of_torch]
    findings = [of_torch, *_run_frameworks(context, environment, timeout, earlier)]
    # Only the machine's own GPUs can be asked.
    if context.detection.status is detect.Status.FOUND:
        findings += _load_kernels(context, environment, timeout, by_id)

    imported = (TORCH, *OTHER_MODULES)
    is_torch_broken = "result: import-failed" in of_torch.evidence
    on_torch = {package.name for package in environment.needing(TORCH)}
    for finding in check_imports(context, environment, timeout, imported):
        name = finding.id.removesuffix(".import")
        cause = _loading_failure([name], earlier)
        if not cause and name in on_torch:
            cause = torch.RUNTIME if is_torch_broken else first_failure([by_id[torch.INSTALLED]])
        if cause and finding.status is Status.FAIL:
            finding = finding.caused_by(cause)
        findings.append(finding)
    return findings


def _run_torch(
    context: Context, environment: Environment, timeout: float | None, by_id: dict[str, Finding]
) -> Finding:
    if by_id[torch.INSTALLED].status is not Status.PASS:
        return torch.without_torch(torch.RUNTIME, by_id[torch.INSTALLED])
    if timeout is None:
        action = Action("Add --runtime to import it and run an operation on each GPU.")
        return Finding(torch.RUNTIME, Status.NOT_TESTED, "it was not run", action=action)
    is_for_nvidia = by_id[torch.BUILD].status is not Status.NOT_APPLICABLE
    has_gpu = is_for_nvidia and bool(context.machine.gpus)
    finding = check_runtime(environment.python, TORCH, timeout, has_gpu)
    return _with_cause(finding, (torch.BUILD, *torch.KERNELS), list(by_id.values()))


def _run_frameworks(
    context: Context, environment: Environment, timeout: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    ids_by_module: dict[str, list[str]] = {}
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and rule.name in OTHER_MODULES and environment.python.is_present:
            ids_by_module.setdefault(rule.name, []).append(finding_id(package))
    for module, ids in ids_by_module.items():
        finding = check_runtime(environment.python, module, timeout, bool(context.machine.gpus))
        yield _with_cause(finding, ids, earlier)


def _load_kernels(
    context: Context, environment: Environment, timeout: float, by_id: dict[str, Finding]
) -> Iterator[Finding]:
    for package in environment.packages:
        rule = environment.rule_of(package)
        if rule and (rule.name in OTHER_MODULES or rule is environment.framework_rule):
            continue  # it has run an operation
        judged = by_id.get(finding_id(package))
        if not judged or judged.status is Status.NOT_TESTED or judged.is_excused:
            continue
        libraries = contents_of(package.files, context).libraries
        largest = sorted(libraries, key=lambda library: -library.size)[:_LIBRARIES_LOADED]
        if largest:
            paths = [package.path(library.name) for library in largest]
            finding = check_loading(package.name, paths, timeout)
            yield _with_cause(finding, [judged.id], list(by_id.values()))


def _with_cause(finding: Finding, ids: Sequence[str], earlier: Sequence[Finding]) -> Finding:
    """Link a failure to its cause. `ids` name the earlier findings about the same package."""
    if finding.status is not Status.FAIL:
        return finding
    explaining = {
        "result: no-cuda": ("driver.", "gpu.", *ids),
        "result: no-kernel-image": tuple(ids),
        "result: error": ("gpu.", *ids),
    }.get(finding.evidence[0], (OVERLAP,))
    cause = first_failure(other for other in earlier if other.id.startswith(explaining))
    cause = cause or _loading_failure([name.rpartition(".")[2] for name in ids], earlier)
    return finding.caused_by(cause) if cause else finding


def _loading_failure(names: Sequence[str], earlier: Sequence[Finding]) -> str | None:
    """Return the id of a failure that stops a named package from loading, if any."""
    endings = tuple(f".{name}" for name in names)
    about_them = [finding for finding in earlier if finding.id.endswith(endings)]
    return first_failure(one for one in about_them if not one.id.startswith(("kernels.", "torch.")))
