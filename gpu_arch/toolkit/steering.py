"""The variables that lead a source build to the right compiler and GPUs.

Whether a build compiles CUDA is known only afterwards, so they leave any other build its result.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpu_arch.catalog.rules import Rules
from gpu_arch.detect import Status
from gpu_arch.errors import InputError
from gpu_arch.model import Machine, judge
from gpu_arch.model.archlist import parse_archlist
from gpu_arch.report.words import listed
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.frameworks import headers_in
from gpu_arch.toolkit.installed import CONDA_ENVIRONMENT, HOST_VARIABLES, OURS, Toolkit

#: The only ones that a build without CUDA reads too.
HOST_OF_FRAMEWORK = ("CC", "CXX")


@dataclass
class Steering:
    variables: dict[str, str] = field(default_factory=dict)
    #: For the user, once the build has turned out to compile CUDA.
    messages: list[str] = field(default_factory=list)


def steer(compilers: Compilers, folders: Sequence[str]) -> Steering:
    """`folders` are those that the build imports packages from."""
    context = compilers.context
    steering = Steering()
    if not context.machine.gpus:
        return steering

    changes = []
    toolkit = compilers.used
    if toolkit and not compilers.demand.objections(toolkit, None):
        steering.variables |= _toolkit_variables(compilers, toolkit)
        steering.variables |= _search_paths(compilers, toolkit, folders)
        if toolkit != compilers.default:
            changes.append(f"with {toolkit}")
        if "NVCC_CCBIN" in steering.variables:
            changes.append(f"with {steering.variables['NVCC_CCBIN']}")
    is_users_choice = compilers.choosing_variable or (compilers.gcc and compilers.gcc.variable)
    if compilers.trouble and is_users_choice:
        steering.messages.append(f"warning: {compilers.trouble}")

    # A build asks a GPU that is here for its capability. One that is only named cannot answer.
    named = _architectures(context.machine, context.rules)
    for name, value in named.items():
        if compilers.variables.get(name):
            steering.messages += _doubts(name, compilers.variables[name], context.machine)
        elif context.detection.status is Status.OVERRIDE:
            steering.variables[name] = value
    if set_by_us := [name for name in named if name in steering.variables]:
        changes.append(f"for {context.machine} ({listed(set_by_us)})")
    if changes:
        steering.messages.insert(0, f"note: CUDA code is compiled {listed(changes)}")
    return steering


def _toolkit_variables(compilers: Compilers, toolkit: Toolkit) -> dict[str, str]:
    new = {}
    if toolkit != compilers.default:
        new["CUDA_HOME"] = new["CUDAToolkit_ROOT"] = toolkit.home
        new["CUDACXX"] = toolkit.nvcc
    gcc = compilers.gcc_for(toolkit)
    if gcc and gcc != compilers.gcc and not any(map(compilers.variables.get, HOST_VARIABLES)):
        new["NVCC_CCBIN"] = new["CUDAHOSTCXX"] = gcc.path
        if compilers.demand.framework:
            # It holds its own C++ compiler to nvcc's limit, and hands its C compiler to nvcc.
            new["CXX"], new["CC"] = gcc.path, gcc.path.removesuffix("g++") + "gcc"
    return {name: value for name, value in new.items() if not compilers.variables.get(name)}


def _search_paths(compilers: Compilers, toolkit: Toolkit, folders: Sequence[str]) -> dict[str, str]:
    """The user's own entries stay. What is added holds nothing but CUDA."""
    given, new = compilers.variables, {}
    if toolkit != compilers.default and toolkit.origin != CONDA_ENVIRONMENT:
        # Makefiles run plain `nvcc`.
        new["PATH"] = _joined([os.path.dirname(toolkit.nvcc), given.get("PATH", "")])

    headers = []
    include = os.path.join(toolkit.target, "include")
    if toolkit.target != toolkit.home:
        headers.append(include)
        libraries = os.path.join(toolkit.target, "lib")
        new["LIBRARY_PATH"] = _joined([given.get("LIBRARY_PATH", ""), libraries])
        if toolkit.origin == OURS:
            # The loader knows nothing of this folder, and CMake drops its own path as it installs.
            flag = shlex.quote(f"-Wl,-rpath,{libraries}")
            new["LDFLAGS"] = f"{given.get('LDFLAGS', '')} {flag}".lstrip()
    if compilers.demand.framework and not os.path.exists(os.path.join(include, "cusparse.h")):
        headers += headers_in(folders)
    if headers:
        new["CPATH"] = _joined([given.get("CPATH", ""), *headers])
    return new


def _joined(paths: Sequence[str]) -> str:
    """An empty entry would stand for the working folder."""
    return os.pathsep.join(filter(None, paths))


def _architectures(machine: Machine, rules: Rules) -> dict[str, str]:
    """Each variable that a rule knows, with the GPUs in its form."""
    values = {}
    for rule in rules:
        for name, form in rule.arch_variables:
            words = []
            for gpu in machine.distinct:
                word = form.replace("{major}", str(gpu.capability.major))
                words.append(word.replace("{minor}", str(gpu.capability.minor)))
            values[name] = ";".join(dict.fromkeys(words))
    return values


def _doubts(name: str, value: str, machine: Machine) -> Iterator[str]:
    """About a list of the user's that has nothing for a GPU. Words like `native` are not judged."""
    try:
        kernels = parse_archlist(value).kernels
    except InputError:
        return
    if kernels.groups and judge(kernels, Machine(machine.gpus)).fails:
        yield f"warning: {name}={value} builds no code for {Machine(machine.gpus)}"
