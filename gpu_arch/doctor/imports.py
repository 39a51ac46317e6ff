"""Imports an environment's CUDA packages in child processes, and explains each failure."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpu_arch import detect
from gpu_arch.base.names import PYPI
from gpu_arch.base.processes import ProcessResult, run
from gpu_arch.doctor import torch
from gpu_arch.doctor.environment import Environment
from gpu_arch.doctor.findings import Cure, Finding, Grade, first_failure
from gpu_arch.doctor.python import script_path
from gpu_arch.doctor.torch import TORCH
from gpu_arch.evidence.installed import Installed, installed_packages
from gpu_arch.judge.flaw import Flaw
from gpu_arch.linking.libraries import cuda_libraries
from gpu_arch.linking.site import Site
from gpu_arch.linking.symbols import extension_libraries
from gpu_arch.linking.system_libraries import SystemPackage, install_command, package_with

#: The modules with which `scripts/exercise.py` can run an operation. Each names a rule.
FRAMEWORKS = (TORCH, "jax", "tensorflow", "cupy", "onnxruntime")
#: An import can take hundreds of megabytes, so few run at once.
_AT_ONCE = 4
#: Wheels ship these by accident, and importing one may run a program.
_NOT_A_LIBRARY = re.compile(r"tests?|examples?|benchmarks?|docs?|scripts?|tools|setup|build|_.*")
_NO_GPU = re.compile(
    r"libcuda\.so|nvcuda\.dll|libnvidia-|libnvcuvid|NVML Shared Library Not Found"
    r"|no NVIDIA driver|active drivers|Driver Not Loaded|InsufficientDriver|NO_?DEVICE"
    r"|driver version is insufficient|\bno (CUDA.(capable|device|GPU)|GPU)|CUDA is not available",
    re.IGNORECASE,
)
#: The file that a loader's error is about, on Linux and on Windows.
_UNLOADED = re.compile(
    r"""(?<![^\s:'"])[^\s:'"]+(?=: (?:cannot open shared object|undefined symbol|version `))"""
    r"|(?<=DLL load failed while importing )\w+|(?<![\w.+-])[\w.+-]+\.(?:dll|pyd)\b"
)
_TIMED_OUT = re.compile(r"Timeout \([\d:.]+\)!")


@dataclass(frozen=True)
class Attempt:
    """How one import ended. `errors` has the outermost error first, and the root last."""

    result: str
    errors: tuple[str, ...] = ()

    @cached_property
    def cause(self) -> str:
        """Return the loader's complaint if there is one, and otherwise the root error."""
        lines: list[str] = []
        for error in reversed(self.errors):
            lines += filter(_UNLOADED.search, error.splitlines())
        # A package that tries each FFmpeg reports the absent ones beside its real trouble.
        lines.sort(key=lambda line: _system_package_in(line) is not None)
        return " ".join((lines or self.errors[-1:] or [""])[0].split())

    def shows(self, evidence: Sequence[str]) -> bool:
        """Tell whether the import failed on a file that some evidence names."""
        unloaded = _UNLOADED.search(self.cause)
        return unloaded is not None and any(unloaded[0] in line for line in evidence)


class Imports:
    """The imports of one environment. They start at once, and run while its files are read.

    `timeout` is the limit for each. With `of_dependents`, all that requires torch is imported too.
    """

    def __init__(self, environment: Environment, timeout: float, of_dependents: bool) -> None:
        self._environment = environment
        self._timeout = timeout
        self._attempts: dict[str, Attempt] = {}
        self._room = threading.Semaphore(_AT_ONCE)
        #: The module of each package, by the package's name.
        self._modules: dict[str, str] = {}
        self._threads = []
        for batch in self._choose(of_dependents):
            # A daemon, so that Ctrl-C does not wait for a hanging import.
            thread = threading.Thread(target=self._import, args=(batch,), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _choose(self, of_dependents: bool) -> list[list[str]]:
        """Return the modules for each process. torch shares one with what is built on it."""
        environment = self._environment
        # With no prefix given, conda's Python packages are listed too, under their wheels' names.
        packages = installed_packages(environment.python.folders)
        site = Site(packages, environment.rules)
        on_torch, apart = [], []
        # Of twins that share a module, the one with a rule is the GPU build.
        for package in sorted(packages, key=lambda one: (not environment.rule_of(one), one.name)):
            if environment.is_support_library(package):
                continue
            links_torch = bool(extension_libraries(site, package))
            is_built_on_torch = links_torch or environment.needs(package, TORCH)
            has_cuda = environment.rule_of(package) or links_torch or cuda_libraries(site, package)
            if not has_cuda and not (of_dependents and is_built_on_torch):
                continue
            module = self._main_module(package)
            if not module or module in self._modules.values():
                continue
            self._modules[package.name] = module
            if is_built_on_torch:
                on_torch.append(module)
            elif module != TORCH:
                apart.append([module])
        if TORCH in self._modules.values():
            return [[TORCH, *on_torch], *apart]
        return [on_torch, *apart] if on_torch else apart

    def _main_module(self, package: Installed) -> str | None:
        """Return the module that applications import: the one named like the package."""
        rule = self._environment.rule_of(package)
        if rule and rule.name in FRAMEWORKS and os.path.isdir(package.path(rule.name)):
            return rule.name
        modules = [name for name in package.modules if not _NOT_A_LIBRARY.fullmatch(name)]

        def likeness(module: str) -> tuple[bool, bool, int]:
            name = package.name.replace("-", "_")
            libraries = sum(path.startswith(f"{module}/") for path in package.libraries)
            return name == module.lower(), name.startswith(module.lower()), libraries

        return _below_namespace(package, max(modules, key=likeness)) if modules else None

    def _import(self, batch: list[str]) -> None:
        """Import modules in one process. After a crash or a hang, another takes the rest."""
        command = [self._environment.python.executable, "-B", script_path("import_each.py")]
        limits = [str(self._timeout), str(len(self._environment.context.machine.gpus))]
        # `-B` does not reach the programs that an import starts.
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        first = [TORCH] if TORCH in batch else []
        with self._room, contextlib.suppress(OSError), tempfile.TemporaryDirectory() as folder:
            while batch:
                limit = self._timeout * (len(batch) + 1)
                child = run([*command, folder, *limits, *batch], limit, variables)
                for module, attempt in zip(batch, _attempts_in(child), strict=False):
                    self._attempts[module] = attempt
                    if module == TORCH and attempt.errors:
                        return
                rest = [module for module in batch if module not in self._attempts]
                batch = [*first, *rest] if rest else []

    def _wait(self) -> dict[str, Attempt]:
        """Wait for the imports, and return each package's, by its name."""
        for thread in self._threads:
            thread.join()
        attempts = {}
        for name, module in self._modules.items():
            if module in self._attempts:
                attempts[name] = self._attempts[module]
        return attempts

    def confirm(self, flaw: Flaw) -> bool:
        """Tell whether a flaw's culprit, or a package that needs it, failed as it foretells."""
        culprit = flaw.culprit.name
        for name, attempt in self._wait().items():
            if attempt.shows(flaw.evidence) and culprit in (name, *self._dependencies(name)):
                return True
        return False

    def findings(self, earlier: Sequence[Finding]) -> list[Finding]:
        """Report each import. One that fails for a known reason is linked to that finding."""
        attempts = self._wait()
        findings = {}
        first_with: dict[str, str] = {}
        # A package has more dependencies than any of them has, so it comes after them.
        for name in sorted(attempts, key=lambda one: (one != TORCH, len(self._dependencies(one)))):
            attempt = attempts[name]
            finding = self._finding(name, attempt, earlier)
            if finding.status is Grade.FAIL:
                cause = first_with.get(attempt.cause) or _cause_of(name, attempt, earlier)
                # Crashes look alike, whatever their causes.
                if attempt.result == "import-failed":
                    first_with.setdefault(attempt.cause, finding.id)
                finding = finding.caused_by(cause) if cause else finding
            findings[name] = finding
        for name in sorted(self._modules.keys() - attempts.keys()):
            summary = f"{name} was not imported"
            cause = f"{TORCH}.import" if TORCH in findings else None
            findings[name] = Finding(f"{name}.import", Grade.NOT_TESTED, summary, cause=cause)
        return list(findings.values())

    def _dependencies(self, name: str) -> list[str]:
        package = self._environment.find(PYPI, name)
        return [one.name for one in self._environment.brought_by(package)] if package else []

    def _finding(self, name: str, attempt: Attempt, earlier: Sequence[Finding]) -> Finding:
        finding_id, cause = f"{name}.import", attempt.cause
        evidence = [f"result: {attempt.result}"]
        if not attempt.errors:
            return Finding(finding_id, Grade.PASS, f"{name} imports", tuple(evidence))
        evidence += dict.fromkeys([attempt.errors[0].strip().splitlines()[0], cause])
        failure = Finding(finding_id, Grade.FAIL, "", tuple(evidence), result=attempt.result)

        if _NO_GPU.search(" ".join(evidence)) and not self._has_gpu(earlier):
            # The driver has its own findings, and is rightly absent on a login node.
            summary = f"{name} cannot be imported without a GPU and NVIDIA's driver"
            return replace(failure, status=Grade.NOT_TESTED, summary=summary)
        if any(error.startswith("EOFError: EOF when reading a line") for error in attempt.errors):
            summary = f"{name} asks a question when it is imported"
            return replace(failure, status=Grade.NOT_TESTED, summary=summary)

        summary = f"{name} cannot be imported"
        action = Cure(f"Install what the error names, or install {name} again.")
        if attempt.result == "timeout":
            summary = f"Python was still importing {name} after {self._timeout:g} seconds"
            action = Cure("Allow more time with --runtime-timeout.")
        elif attempt.result == "crashed":
            summary = f"Python crashed while importing {name}"
            action = Cure(f"Check LD_LIBRARY_PATH for other libraries, or install {name} again.")
        elif missing := _system_package_in(cause):
            summary = f"{name} needs {missing.title}, whose libraries the loader does not find"
            command = install_command(missing, self._environment.python.prefix)
            action = Cure(f"Install {missing.title}{':' if command else '.'}", command=command)
        return replace(failure, summary=summary, action=action)

    def _has_gpu(self, earlier: Sequence[Finding]) -> bool:
        of_machine = [one for one in earlier if one.id.startswith(("driver.", "gpu."))]
        is_found = self._environment.context.detection.status is detect.Status.FOUND
        return is_found and not first_failure(of_machine)


def _below_namespace(package: Installed, module: str) -> str | None:
    """Descend from a namespace like `nvidia`, whose import runs nothing, to the package in it."""
    if not os.path.isdir(package.path(module)):
        return module
    inside = [path.split("/") for path in package.libraries if path.startswith(f"{module}/")]
    parts = inside[0] if inside else [module]
    for depth in range(1, len(parts) + 1):
        if os.path.isfile(package.path("/".join([*parts[:depth], "__init__.py"]))):
            return ".".join(parts[:depth])
    return None


def _attempts_in(child: ProcessResult) -> list[Attempt]:
    """Return the attempts that a process reported, followed by the one that may have ended it."""
    attempts = []
    for message in child.messages:
        errors = tuple(message["errors"])
        errors += _printed_cause(errors, child.errors)
        attempts.append(Attempt("import-failed" if errors else "success", errors))
    if child.code is None or _TIMED_OUT.search(child.errors):
        return [*attempts, Attempt("timeout", ("it did not finish in time",))]
    return [*attempts, Attempt("crashed", ("; ".join(child.describe_failure()),))]


def _printed_cause(errors: Sequence[str], printed: str) -> tuple[str, ...]:
    """Return why a library was not loaded, where a package only printed that and went on."""
    unloaded = _UNLOADED.search(errors[-1]) if errors else None
    if not unloaded:
        return ()
    for line in printed.splitlines():
        if unloaded[0] in line and _UNLOADED.search(line):
            return (line,)
    return ()


def _system_package_in(error: str) -> SystemPackage | None:
    absent = re.search(r"([\w.+-]+): cannot open shared object", error)
    return package_with(absent[1]) if absent else None


def _cause_of(name: str, attempt: Attempt, earlier: Sequence[Finding]) -> str | None:
    """Return the reported failure that explains why a package was not imported, if any."""
    if _system_package_in(attempt.cause):
        return first_failure([finding for finding in earlier if attempt.shows(finding.evidence)])
    lacks_torch = f"No module named '{TORCH}'" in attempt.cause
    shown, related = [], []
    for finding in earlier:
        is_replaced = finding.action.change and name in finding.action.change.names
        # These two kinds break only the use of the GPU, unless the error says otherwise.
        stops_import = not finding.id.startswith(("kernels.", "links."))
        if attempt.shows(finding.evidence) or (lacks_torch and finding.id == torch.INSTALLED):
            shown.append(finding)
        elif is_replaced or (stops_import and finding.id.endswith(f".{name}")):
            related.append(finding)
    return first_failure([*shown, *related])
