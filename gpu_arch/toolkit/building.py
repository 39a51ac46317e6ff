"""Chooses the variables of one source build, and explains its outcome from its output.

pip's helper and our `uv` both use it. They run the build, and print the messages.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from gpu_arch.base.locations import redact
from gpu_arch.base.terminal import command_line
from gpu_arch.catalog.rules import Rules
from gpu_arch.context import Context
from gpu_arch.detect import Status
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of
from gpu_arch.evidence.installed import installed_packages
from gpu_arch.model import Machine, judge
from gpu_arch.model.archlist import parse_archlist
from gpu_arch.packages.artifact import Artifact
from gpu_arch.report.words import listed
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.demand import Fault, Framework
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.installed import CONDA_ENVIRONMENT, HOST_VARIABLES, OURS, Toolkit

#: Of the variables that we set, only these also affect a build without CUDA.
HOST_OF_FRAMEWORK = ("CC", "CXX")
_BUILD_FILES = ("setup.py", "CMakeLists.txt")
#: What setuptools, ninja and CMake print as they compile a kernel.
_COMPILES_CUDA = re.compile(r"nvcc\b.* -c |Building CUDA object")
#: What torch, CMake and a shell print where there is no compiler.
_NO_NVCC = re.compile(
    r"CUDA_HOME environment variable is not set|nvcc was not found|nvcc: (command )?not found"
    r"|No such file or directory: '[^']*nvcc'|No CMAKE_CUDA_COMPILER could be found"
    r"|Failed to find nvcc|Could not find `?nvcc|CUDA Toolkit not found"
)
#: What a build prints when it fails for each fault of a toolkit.
_FAULT_IN_OUTPUT = {
    Fault.WRONG_MAJOR: re.compile(r"mismatches the version that was used to compile"),
    Fault.UNKNOWN_GPU: re.compile(r"Unsupported gpu architecture"),
    Fault.HOST_COMPILER: re.compile(
        r"unsupported GNU version|greater than the maximum required version by CUDA"
    ),
}
_MENTIONS_CUDA = re.compile(r"nvcc|CUDA_HOME|CMAKE_CUDA|\.cu\b|CUDA version")


def _toolkit_variables(compilers: Compilers, toolkit: Toolkit) -> dict[str, str]:
    new = {}
    if toolkit != compilers.default:
        new["CUDA_HOME"] = new["CUDAToolkit_ROOT"] = toolkit.home
        new["CUDACXX"] = toolkit.nvcc
    gcc = compilers.gcc_for(toolkit)
    if gcc and gcc != compilers.gcc and not any(map(compilers.variables.get, HOST_VARIABLES)):
        new["NVCC_CCBIN"] = new["CUDAHOSTCXX"] = gcc.path
        if compilers.demand.framework:
            # torch checks CXX against nvcc's limit, and passes CC to nvcc.
            new["CXX"], new["CC"] = gcc.path, gcc.path.removesuffix("g++") + "gcc"
    return {name: value for name, value in new.items() if not compilers.variables.get(name)}


def _search_paths(compilers: Compilers, toolkit: Toolkit, folders: Sequence[str]) -> dict[str, str]:
    """Extend the user's search paths, with folders that hold nothing but CUDA."""
    given, new = compilers.variables, {}
    if toolkit != compilers.default and toolkit.origin != CONDA_ENVIRONMENT:
        # Makefiles run plain `nvcc`.
        new["PATH"] = _joined_paths([os.path.dirname(toolkit.nvcc), given.get("PATH", "")])

    headers = []
    include = os.path.join(toolkit.target, "include")
    if toolkit.target != toolkit.home:
        headers.append(include)
        libraries = os.path.join(toolkit.target, "lib")
        new["LIBRARY_PATH"] = _joined_paths([given.get("LIBRARY_PATH", ""), libraries])
        if toolkit.origin == OURS:
            # The loader knows nothing of this folder, and CMake drops its own path as it installs.
            flag = shlex.quote(f"-Wl,-rpath,{libraries}")
            new["LDFLAGS"] = f"{given.get('LDFLAGS', '')} {flag}".lstrip()
    if compilers.demand.framework and not os.path.exists(os.path.join(include, "cusparse.h")):
        # The framework's headers need those of NVIDIA's wheels.
        for folder in folders:
            pattern = os.path.join(glob.escape(folder), "nvidia", "*", "include")
            headers += sorted(glob.glob(pattern))
    if headers:
        new["CPATH"] = _joined_paths([given.get("CPATH", ""), *headers])
    return new


def _joined_paths(paths: Sequence[str]) -> str:
    """Join paths, without empty ones, which would mean the working folder."""
    return os.pathsep.join(filter(None, paths))


def _arch_variables(machine: Machine, rules: Rules) -> dict[str, str]:
    """Return each architecture variable that a rule names, set to the machine's GPUs."""
    values = {}
    for rule in rules:
        for name, form in rule.arch_variables:
            words = []
            for gpu in machine.distinct:
                word = form.replace("{major}", str(gpu.capability.major))
                words.append(word.replace("{minor}", str(gpu.capability.minor)))
            values[name] = ";".join(dict.fromkeys(words))
    return values


def _check_arch_list(name: str, value: str, machine: Machine) -> Iterator[str]:
    """Warn if the user's list builds no code for a GPU. Words like `native` are skipped."""
    try:
        kernels = parse_archlist(value).kernels
    except InputError:
        return
    if kernels.groups and judge(kernels, Machine(machine.gpus)).fails:
        yield f"warning: {name}={value} builds no code for {Machine(machine.gpus)}"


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
        #: The variables to add to the build's.
        self.variables: dict[str, str] = {}
        #: What to tell the user, once the build has turned out to compile CUDA.
        self.messages: list[str] = []
        if context.machine.gpus:
            self._choose_variables(folders)

    def _choose_variables(self, folders: Sequence[str]) -> None:
        compilers, context = self._compilers, self._context
        changes = []
        toolkit = compilers.used
        if toolkit and not compilers.demand.objections(toolkit, None):
            self.variables |= _toolkit_variables(compilers, toolkit)
            self.variables |= _search_paths(compilers, toolkit, folders)
            if toolkit != compilers.default:
                changes.append(f"with {toolkit}")
            if "NVCC_CCBIN" in self.variables:
                changes.append(f"with {self.variables['NVCC_CCBIN']}")
        is_users_choice = compilers.choosing_variable or (compilers.gcc and compilers.gcc.variable)
        if compilers.trouble and is_users_choice:
            self.messages.append(f"warning: {compilers.trouble}")

        # A build detects a present GPU by itself. It must be told of a GPU that is only named.
        named = _arch_variables(context.machine, context.rules)
        for name, value in named.items():
            if compilers.variables.get(name):
                self.messages += _check_arch_list(name, compilers.variables[name], context.machine)
            elif context.detection.status is Status.OVERRIDE:
                self.variables[name] = value
        set_by_us = [name for name in named if name in self.variables]
        if set_by_us:
            changes.append(f"for {context.machine} ({listed(set_by_us)})")
        if changes:
            self.messages.insert(0, f"note: CUDA code is compiled {listed(changes)}")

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
    """Tell whether the build files of a source folder import the framework."""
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
    return bool(_MENTIONS_CUDA.search(output))


def explain_compiler(output: str, compilers: Compilers) -> list[str]:
    """Return a failure's cause and cure, if the output and this machine both show the cause."""
    toolkit = compilers.used
    cause = None
    if toolkit:
        for fault, reason in compilers.objections(toolkit):
            if fault in _FAULT_IN_OUTPUT and _FAULT_IN_OUTPUT[fault].search(output):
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
