"""Chooses the toolkit for an environment's source builds, or says what to run to get one."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cached_property

from gpu_arch.base.terminal import command_line
from gpu_arch.context import Context
from gpu_arch.toolkit.demand import Demand, Framework, Objection
from gpu_arch.toolkit.installed import (
    OTHER,
    TORCH,
    Builder,
    HostCompiler,
    Toolkit,
    all_toolkits,
    default_toolkit,
    host_compiler,
)

#: conda-forge has no nvcc before this one.
FIRST_FETCHED_MAJOR = 12


class Compilers:
    """The compilers available to a build that starts with `variables`. Facts are cached."""

    def __init__(
        self,
        context: Context,
        framework: Framework | None,
        variables: Mapping[str, str],
        builder: Builder | None = None,
    ) -> None:
        self.builder = builder or (TORCH if framework else OTHER)
        self.context = context
        self.variables = variables
        self.demand = Demand(context.machine, framework)

    @cached_property
    def default(self) -> Toolkit | None:
        return default_toolkit(self.variables, self.builder)

    def default_gcc(self, toolkit: Toolkit) -> HostCompiler | None:
        """Find the gcc that a build would use by itself."""
        return host_compiler(self.variables, self.builder, toolkit)

    @property
    def choosing_variable(self) -> str | None:
        """Return the variable by which the user chose a toolkit. No other is used then."""
        return next(filter(self.variables.get, self.builder.choosing), None)

    def gcc_for(self, toolkit: Toolkit) -> HostCompiler | None:
        """Return the user's gcc, else the system's, unless the toolkit needs its own."""
        gcc = self.default_gcc(toolkit)
        if not toolkit.own_gcc or (gcc and gcc.variable):
            return gcc
        is_too_new = gcc and toolkit.newest_gcc and gcc.major > toolkit.newest_gcc
        return toolkit.own_gcc if not gcc or is_too_new else gcc

    def objections(self, toolkit: Toolkit) -> list[Objection]:
        return self.demand.objections(toolkit, self.gcc_for(toolkit))

    @cached_property
    def serving(self) -> Toolkit | None:
        """Return the default toolkit if it works, else the best installed one that does."""
        if self.default and not self.objections(self.default):
            return self.default
        others = [other for other in all_toolkits(self.variables) if not self.objections(other)]
        best = self.demand.best_among(other.version for other in others)
        others.sort(key=lambda other: other.version != best)
        return others[0] if others else None

    @property
    def used(self) -> Toolkit | None:
        """Return the toolkit that a build gets once we have set its variables."""
        if self.choosing_variable:
            return self.default
        return self.serving or self._blocked_by_gcc or self.default

    @cached_property
    def _blocked_by_gcc(self) -> Toolkit | None:
        """Return a toolkit that only the user's gcc rules out. A download would not help."""
        for toolkit in all_toolkits(self.variables):
            if not self.demand.objections(toolkit, None):
                gcc = self.default_gcc(toolkit)
                return toolkit if gcc and gcc.variable else None
        return None

    @cached_property
    def trouble(self) -> str | None:
        """Return why a build would fail, or None if its toolkit works."""
        variable = self.choosing_variable
        if not self.used:
            return f"{variable} names no nvcc" if variable else "there is no nvcc"
        objections = self.objections(self.used)
        if not objections:
            return None
        named = f", which {variable} names," if variable else ""
        return f"{self.used}{named} {objections[0].reason}"

    @property
    def can_be_fetched(self) -> bool:
        major = self.demand.major
        return sys.platform == "linux" and major is not None and major >= FIRST_FETCHED_MAJOR

    def cure(self, names_cuda: bool = False) -> str:
        """Return one sentence that cures `trouble`, ending in a command if there is one.

        Pass `names_cuda` if that command may not find the framework, as with an isolated build.
        """
        demand, options = self.demand, self.context.machine_options
        if not demand.major:
            fix = command_line(["gpu-arch", "doctor", "--fix", *options])
            advice = f"No toolkit can serve: {demand.why_none_serves}."
            if demand.framework:
                advice += f" First get a {demand.framework.name} that fits: {fix}"
            return advice

        in_the_way = list(filter(self.variables.get, self.builder.choosing))
        if self.serving and in_the_way:
            return f"Unset {' and '.join(in_the_way)}, and {self.serving} is used."
        gcc = self.default_gcc(self.used) if self.used else None
        if gcc and gcc.variable and self.used and not demand.objections(self.used, None):
            return f"Set {gcc.variable} to gcc {self.used.newest_gcc} or earlier, or unset it."

        then = f", and unset {' and '.join(in_the_way)}" if in_the_way else ""
        if not self.can_be_fetched:
            return (
                f"Install NVIDIA's CUDA Toolkit {demand.major}, "
                f"release {demand.lowest_release} or later{then}."
            )
        if demand.framework and (names_cuda or not demand.framework.version):
            # `--cuda` is needed unless the machine alone leads to a toolkit of the same major.
            alone = Compilers(self.context, None, self.variables)
            if demand.framework.cuda and (alone.serving or alone.demand.major != demand.major):
                options += ("--cuda", str(demand.framework.cuda))
        install = command_line(["gpu-arch", "toolkit", "--install", *options])
        return f"Get a compiler that serves{then}: {install}"
