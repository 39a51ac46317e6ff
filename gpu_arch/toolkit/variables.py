"""Chooses the variables that point a source build at the right compiler and GPUs.

Whether a build compiles CUDA is known only afterwards, so the variables must not change the result
of a build that does not.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_arch.catalog.rules import Rules
from gpu_arch.detect import Status
from gpu_arch.errors import InputError
from gpu_arch.model import Machine, judge
from gpu_arch.model.archlist import parse_archlist
from gpu_arch.report.words import listed
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.frameworks import headers_in
from gpu_arch.toolkit.installed import CONDA_ENVIRONMENT, HOST_VARIABLES, OURS, Toolkit

#: Of the variables that we set, only these also affect a build without CUDA.
HOST_OF_FRAMEWORK = ("CC", "CXX")


class BuildVariables(NamedTuple):
    variables: dict[str, str]
    #: What to tell the user, once the build has turned out to compile CUDA.
    messages: list[str]


def build_variables(compilers: Compilers, folders: Sequence[str]) -> BuildVariables:
    """Return the variables to add to a build that imports packages from `folders`."""
    context = compilers.context
    if not context.machine.gpus:
        return BuildVariables({}, [])

    variables: dict[str, str] = {}
    messages, changes = [], []
    toolkit = compilers.used
    if toolkit and not compilers.demand.objections(toolkit, None):
        variables |= _toolkit_variables(compilers, toolkit)
        variables |= _search_paths(compilers, toolkit, folders)
        if toolkit != compilers.default:
            changes.append(f"with {toolkit}")
        if "NVCC_CCBIN" in variables:
            changes.append(f"with {variables['NVCC_CCBIN']}")
    is_users_choice = compilers.choosing_variable or (compilers.gcc and compilers.gcc.variable)
    if compilers.trouble and is_users_choice:
        messages.append(f"warning: {compilers.trouble}")

    # A build detects a present GPU by itself. It must be told of a GPU that is only named.
    named = _architectures(context.machine, context.rules)
    for name, value in named.items():
        if compilers.variables.get(name):
            messages += _check_arch_list(name, compilers.variables[name], context.machine)
        elif context.detection.status is Status.OVERRIDE:
            variables[name] = value
    set_by_us = [name for name in named if name in variables]
    if set_by_us:
        changes.append(f"for {context.machine} ({listed(set_by_us)})")
    if changes:
        messages.insert(0, f"note: CUDA code is compiled {listed(changes)}")
    return BuildVariables(variables, messages)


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
    """Join paths, without empty ones, which would mean the working folder."""
    return os.pathsep.join(filter(None, paths))


def _architectures(machine: Machine, rules: Rules) -> dict[str, str]:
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
