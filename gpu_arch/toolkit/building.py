"""Chooses the variables of one source build, and explains its outcome from its output.

pip's helper and our `uv` both use it. They run the build, and print the messages.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from gpu_arch.base.names import PYPI
from gpu_arch.base.terminal import command_line
from gpu_arch.catalog.rules import Rules
from gpu_arch.context import Context
from gpu_arch.detect import Status
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of
from gpu_arch.model import Capability, Machine, judge
from gpu_arch.model.archlist import parse_archlist
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import specifier_on
from gpu_arch.report.words import listed
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.demand import Fault, Framework
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.installed import (
    CMAKE,
    CONDA_ENVIRONMENT,
    FIRST_WITH_CCBIN_VARIABLE,
    OURS,
    TORCH,
    Builder,
    Toolkit,
    chosen_host,
    default_toolkit,
)

#: Of the variables that we set, only these also affect a build without CUDA.
HOST_OF_FRAMEWORK = ("CC", "CXX")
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
    given = compilers.variables
    new: dict[str, str] = {}
    # A script may run CMake or torch's builder, and each looks for nvcc in its own way.
    for builder, values in (
        (TORCH, {"CUDA_HOME": toolkit.home}),
        (CMAKE, {"CUDACXX": toolkit.nvcc, "CUDAToolkit_ROOT": toolkit.home}),
    ):
        own = default_toolkit(given, builder)
        is_wrong = own and own != toolkit and compilers.demand.objections(own, None)
        if (toolkit != compilers.default or is_wrong) and not any(map(given.get, builder.choosing)):
            new |= values
    gcc = compilers.gcc_for(toolkit)
    is_chosen = chosen_host(given, compilers.builder, toolkit)
    if gcc and gcc != compilers.default_gcc(toolkit) and not is_chosen:
        new["NVCC_CCBIN"] = new["CUDAHOSTCXX"] = gcc.path
        if toolkit.version < FIRST_WITH_CCBIN_VARIABLE and not compilers.builder.host:
            new["NVCC_PREPEND_FLAGS"] = f"-ccbin {shlex.quote(gcc.path)}"
        if compilers.demand.framework:
            # torch checks CXX against nvcc's limit, and passes CC to nvcc.
            new["CXX"], new["CC"] = gcc.path, gcc.path.removesuffix("g++") + "gcc"
    return {name: value for name, value in new.items() if not given.get(name)}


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


def _arch_variables(targets: Sequence[Capability], rules: Rules) -> dict[str, str]:
    """Return each architecture variable that a rule names, set to `targets`."""
    values = {}
    for rule in rules:
        for name, form in rule.arch_variables:
            words = [form.format(major=target.major, minor=target.minor) for target in targets]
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
        builder: Builder | None = None,
    ) -> None:
        self._context = context
        self._compilers = Compilers(context, framework, variables, builder)
        #: The variables to add to the build's.
        self.variables: dict[str, str] = {}
        #: What to tell the user, once the build has turned out to compile CUDA.
        self.messages: list[str] = []
        #: The variables of ours without which the build may have left its CUDA code out.
        self._switches: list[str] = []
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

        # A build detects a present GPU by itself. It must be told of a GPU that is only named.
        is_named = context.detection.status is Status.OVERRIDE
        known = toolkit.capabilities if toolkit else frozenset()
        gpus = context.machine.distinct
        targets = [compilers.demand.target_for(gpu.capability, known) for gpu in gpus]
        named = _arch_variables(targets, context.rules)
        for name, value in named.items():
            if compilers.variables.get(name):
                self.messages += _check_arch_list(name, compilers.variables[name], context.machine)
            elif is_named:
                self.variables[name] = value
        framework = compilers.demand.framework
        if is_named and framework and framework.cuda and not compilers.trouble:
            for rule in context.rules:
                for name, value in rule.cuda_switches:
                    if name not in compilers.variables and self._may_read(name):
                        self.variables[name] = value
                        self._switches.append(name)
        set_by_us = [name for name in (*named, *self._switches) if name in self.variables]
        if set_by_us:
            changes.append(f"for {context.machine} ({listed(set_by_us)})")
        if changes:
            self.messages.insert(0, f"note: CUDA code is compiled {listed(changes)}")

    def _may_read(self, variable: str) -> bool:
        return True

    def drop_switches(self) -> str | None:
        """Stop forcing CUDA on a build that has failed, and say how its next try differs."""
        dropped, self._switches = self._switches, []
        for name in dropped:
            del self.variables[name]
        return f"without {listed(dropped)}, which we had set" if dropped else None

    def warnings_before(self, name: str) -> list[str]:
        """Warn that no compiler serves for a package that has CUDA sources."""
        compilers = self._compilers
        if not self._context.machine.gpus or not compilers.trouble or not self._is_compiled(name):
            return []
        cure = compilers.cure(names_cuda=True)
        return [f"warning: the CUDA code of {name} cannot be built: {compilers.trouble}.\n{cure}"]

    @property
    def lacks_compiler(self) -> bool:
        return bool(self._compilers.trouble)

    def warnings_of_no_kernels(self, name: str, options: str, is_cached: bool = False) -> list[str]:
        """Warn that CUDA sources gave no kernels. `options` make the installer build anew."""
        compilers = self._compilers
        if not self._context.machine.gpus or not self._is_compiled(name):
            return []
        lines = [f"warning: {name} has CUDA sources, but was built with no GPU code."]
        if compilers.trouble:
            lines += [compilers.cure(names_cuda=True), f"Then install it again, with {options}"]
        elif is_cached:
            lines.append(f"That wheel came from the cache. To build it anew, add {options}")
        else:
            lines.append("Its build may need an option for CUDA. -v shows the build's output.")
        return ["\n".join(lines)]

    def _is_compiled(self, name: str) -> bool:
        rule = self._context.rules.of(PYPI, name)
        return not (rule and rule.compiles_at_run_time)

    def remarks_on_failure(self, output: str) -> list[str]:
        """Return the cause and cure if known, else our messages if the output mentions CUDA."""
        explanation = explain_compiler(output, self._compilers)
        if explanation:
            return ["\n".join(explanation)]
        return self.messages if speaks_of_cuda(output) else []


class SourceBuild(CudaBuild):
    """The build of a source folder. With `is_isolated`, `folders` start with the build's own."""

    def __init__(
        self,
        context: Context,
        source: str,
        folders: Sequence[str],
        variables: Mapping[str, str],
        is_isolated: bool,
    ) -> None:
        self._source = source
        # A package that does not compile against the framework may use any toolkit.
        is_extension = is_isolated or imports(source, framework_name(context.rules))
        framework = framework_in(folders, context.rules) if is_extension else None
        super().__init__(context, framework, folders, variables, builder_of(source))

    def _may_read(self, variable: str) -> bool:
        return variable in _build_files(self._source)

    def has_compiled(self, output: str, wheel: str | None) -> bool:
        """Tell whether the wheel has kernels. With no wheel to scan, go by the build's output."""
        artifact = Artifact.named(os.path.basename(wheel), location=wheel) if wheel else None
        if artifact:
            return bool(contents_of(artifact, self._context).kernels.groups)
        return bool(_COMPILES_CUDA.search(output))


def _build_files(source: str) -> str:
    """Return the text of the files that drive a source folder's build."""
    text = ""
    for filename in ("setup.py", "CMakeLists.txt"):
        path = Path(source, filename)
        if path.is_file():
            text += path.read_text(encoding="utf-8", errors="replace")
    return text


def builder_of(source: str) -> Builder | None:
    """Tell which kind of build a source folder has, if its files show that."""
    if "cpp_extension" in _build_files(source):
        return TORCH
    return CMAKE if Path(source, "CMakeLists.txt").is_file() else None


def imports(source: str, framework: str) -> bool:
    """Tell whether the build files of a source folder import the framework."""
    mention = rf"(?i)\b(import|from|find_package\s*\()\s*{re.escape(framework)}\b"
    return bool(re.search(mention, _build_files(source)))


def lacks_module(output: str, name: str) -> bool:
    return f"No module named '{name}'" in output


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


def explain_absence(framework: str, install: Sequence[str], asked: Iterable[Requirement]) -> str:
    """Word the cure for a build that imports a framework which the environment lacks."""
    wanted = f"{framework}{specifier_on(framework, asked)}"
    return (
        f"the build failed because it imports {framework}, which must be installed before it.\n"
        f"First run: {command_line([*install, wanted])}"
    )
