"""One build from source, for any installer: its variables, and what to say once it has ended."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from gpu_arch.context import Context
from gpu_arch.evidence import contents_of
from gpu_arch.packages.artifact import Artifact
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.demand import Framework
from gpu_arch.toolkit.failures import explain_compiler, lacks_framework, speaks_of_cuda
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.steering import steer

_BUILD_FILES = ("setup.py", "CMakeLists.txt")
#: What setuptools, ninja and CMake print as they compile a kernel.
_COMPILES_CUDA = re.compile(r"nvcc\b.* -c |Building CUDA object")


class Build:
    """`framework` is that which it is an extension of. `folders` are those that it imports from."""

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
        self._steering = steer(self._compilers, folders)

    @property
    def messages(self) -> list[str]:
        """For a build that has compiled CUDA."""
        return self._steering.messages

    @property
    def variables(self) -> dict[str, str]:
        """Those to add to the build's."""
        return self._steering.variables

    def remarks_on_success(self, output: str, wheel: str | None) -> list[str]:
        """What we set, if the build has compiled CUDA. One that is quiet shows it in its wheel."""
        if not self._steering.messages:
            return []
        has_compiled = _COMPILES_CUDA.search(output) or (wheel and self._has_kernels(wheel))
        return self._steering.messages if has_compiled else []

    def remarks_on_failure(self, output: str) -> list[str]:
        """The cause and the cure where both are sure. Otherwise what we set, if that may matter."""
        if explanation := explain_compiler(output, self._compilers):
            return ["\n".join(explanation)]
        return self._steering.messages if speaks_of_cuda(output) else []

    def missing_framework(self, output: str) -> str | None:
        """The framework, if the build has failed because its isolation keeps that out."""
        name = framework_name(self._context.rules)
        return name if self._is_isolated and lacks_framework(output, name) else None

    def _has_kernels(self, wheel: str) -> bool:
        artifact = Artifact.named(os.path.basename(wheel), location=wheel)
        return bool(artifact and contents_of(artifact, self._context).kernels.groups)


class SourceBuild(Build):
    """That of a folder. `is_isolated` says that `folders` are the build's own."""

    def __init__(
        self,
        context: Context,
        source: str,
        folders: Sequence[str],
        variables: Mapping[str, str],
        is_isolated: bool,
    ) -> None:
        # What only runs beside the framework may be compiled by any toolkit, as it is today.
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
