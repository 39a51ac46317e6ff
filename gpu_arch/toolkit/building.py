"""Prepares one source build for any installer, and explains its outcome."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from gpu_arch.base.locations import redact
from gpu_arch.base.terminal import command_line
from gpu_arch.context import Context
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.packages.artifact import Artifact
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.demand import Fault, Framework
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.variables import build_variables

_BUILD_FILES = ("setup.py", "CMakeLists.txt")
#: What setuptools, ninja and CMake print as they compile a kernel.
_COMPILES_CUDA = re.compile(r"nvcc\b.* -c |Building CUDA object")
#: What torch, CMake and a shell print where there is no compiler.
_NO_NVCC = re.compile(
    r"CUDA_HOME environment variable is not set|nvcc was not found|nvcc: (command )?not found"
    r"|No such file or directory: '[^']*nvcc'|No CMAKE_CUDA_COMPILER could be found"
    r"|Failed to find nvcc|Could not find `?nvcc|CUDA Toolkit not found"
)
_SIGNS = {
    Fault.WRONG_MAJOR: re.compile(r"mismatches the version that was used to compile"),
    Fault.UNKNOWN_GPU: re.compile(r"Unsupported gpu architecture"),
    Fault.HOST_COMPILER: re.compile(
        r"unsupported GNU version|greater than the maximum required version by CUDA"
    ),
}
_USES_CUDA = re.compile(r"nvcc|CUDA_HOME|CMAKE_CUDA|\.cu\b|CUDA version")


class CudaBuild:
    """A build that compiles against `framework`, and imports from `folders`."""

    def __init__(
        self,
        context: Context,
        framework: Framework | None,
        folders: Sequence[str],
        variables: Mapping[str, str],
        is_isolated: bool,
    ) -> None:
        self._context = context
        self._is_isolated = is_isolated
        self._compilers = Compilers(context, framework, variables)
        self.variables, self.messages = build_variables(self._compilers, folders)

    def remarks_on_success(self, output: str, wheel: str | None) -> list[str]:
        """Return our messages if the output or the wheel shows that CUDA was compiled."""
        if not self.messages:
            return []
        has_compiled = _COMPILES_CUDA.search(output) or (wheel and self._has_kernels(wheel))
        return self.messages if has_compiled else []

    def remarks_on_failure(self, output: str) -> list[str]:
        """Return the cause and cure if known, else our messages if the output mentions CUDA."""
        explanation = explain_compiler(output, self._compilers)
        if explanation:
            return ["\n".join(explanation)]
        return self.messages if speaks_of_cuda(output) else []

    def missing_framework(self, output: str) -> str | None:
        """Return the framework's name if the build failed because isolation hides it."""
        name = framework_name(self._context.rules)
        if self._is_isolated and f"No module named '{name}'" in output:
            return name
        return None

    def _has_kernels(self, wheel: str) -> bool:
        artifact = Artifact.named(os.path.basename(wheel), location=wheel)
        return bool(artifact and contents_of(artifact, self._context).kernels.groups)


class SourceBuild(CudaBuild):
    """The build of a source folder. With `is_isolated`, `folders` are the build's own."""

    def __init__(
        self,
        context: Context,
        source: str,
        folders: Sequence[str],
        variables: Mapping[str, str],
        is_isolated: bool,
    ) -> None:
        # A package that does not compile against the framework may use any toolkit.
        is_extension = is_isolated or imports(source, framework_name(context.rules))
        framework = framework_in(folders, context.rules) if is_extension else None
        super().__init__(context, framework, folders, variables, is_isolated)


def imports(source: str, framework: str) -> bool:
    name = re.escape(framework).encode()
    mention = re.compile(rb"\b(import|from|find_package\s*\()\s*" + name + rb"\b", re.IGNORECASE)
    for filename in _BUILD_FILES:
        path = os.path.join(source, filename)
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if mention.search(file.read()):
                    return True
    return False


def speaks_of_cuda(output: str) -> bool:
    return bool(_USES_CUDA.search(output))


def explain_compiler(output: str, compilers: Compilers) -> list[str]:
    """Return a failure's cause and cure, if the output and this machine both show the cause."""
    toolkit = compilers.used
    cause = None
    if toolkit:
        for fault, reason in compilers.objections(toolkit):
            if fault in _SIGNS and _SIGNS[fault].search(output):
                cause = f"{toolkit} {reason}"
                break
    elif _NO_NVCC.search(output):
        cause = compilers.trouble
    if not cause:
        return []
    return [f"the build failed because {cause}.", compilers.cure(names_cuda=True)]


def explain_isolation(
    framework: str, folders: Sequence[str], install: Sequence[str], again: Sequence[str]
) -> str:
    """Word the cure for a build whose isolation hides the framework.

    `install` starts a command that installs into `folders`. `again` builds without isolation.
    """
    lines = [f"the build failed because it imports {framework}, which its isolation keeps out."]
    needed = (framework, "setuptools")
    present = {package.name for package in installed_packages(folders, names=needed)}
    absent = [name for name in needed if name not in present]
    if absent:
        lines.append(f"First run: {command_line([*install, *absent])}")
    command = command_line(map(redact, again))
    return "\n".join([*lines, f"Build it beside this environment's {framework}: {command}"])
