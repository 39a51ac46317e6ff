"""Why a source build has failed, where its output and this machine both show the same cause."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpu_arch.evidence.installed import installed_packages
from gpu_arch.locations import redact
from gpu_arch.terminal import command_line
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.demand import Fault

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


def speaks_of_cuda(output: str) -> bool:
    return bool(_USES_CUDA.search(output))


def explain_compiler(output: str, compilers: Compilers) -> list[str]:
    """The cause and the cure; or nothing, for any other failure."""
    toolkit = compilers.used
    if not toolkit:
        causes = [compilers.trouble] if _NO_NVCC.search(output) else []
    else:
        causes = []
        for fault, reason in compilers.objections(toolkit):
            if fault in _SIGNS and _SIGNS[fault].search(output):
                causes.append(f"{toolkit} {reason}")
    if not causes:
        return []
    return [f"the build failed because {causes[0]}.", compilers.cure(names_cuda=True)]


def lacks_framework(output: str, name: str) -> bool:
    return f"No module named '{name}'" in output


def explain_isolation(
    framework: str, folders: Sequence[str], install: Sequence[str], again: Sequence[str]
) -> str:
    """`install` starts a command that installs into `folders`. `again` builds without isolation."""
    lines = [f"the build failed because it imports {framework}, which its isolation keeps out."]
    needed = (framework, "setuptools")
    present = {package.name for package in installed_packages(folders, names=needed)}
    if absent := [name for name in needed if name not in present]:
        lines.append(f"First run: {command_line([*install, *absent])}")
    command = command_line(map(redact, again))
    return "\n".join([*lines, f"Build it beside this environment's {framework}: {command}"])
