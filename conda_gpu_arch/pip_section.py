"""Filters the pip that conda starts for the `pip:` section of an environment file.

That is the new environment's own pip. conda has no hook for it, so this module wraps the private
function that starts it, and enables the environment for as long as that pip runs.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import tempfile
from typing import Any

from conda.env import pip_util

from conda_gpu_arch.session import Session
from gpu_arch.base.pythons import locate
from gpu_arch.doctor.python import probe
from gpu_arch.errors import InputError
from pip_gpu_arch.hook.messages import NOTES_VARIABLE
from pip_gpu_arch.setting_up import hook_files, steps


class PipSection:
    """Wraps conda's call of pip, from its creation until `close`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._folder = tempfile.TemporaryDirectory(prefix="gpu-arch-")
        atexit.register(self._folder.cleanup)  # no hook of ours runs after a failed command
        self._notes = os.path.join(self._folder.name, "notes")
        settings, machine = session.settings, session.detection.machine
        torch_index = settings.publisher_index if settings.offers_publisher_index else "off"
        # Our settings go as variables, since pip does not read `.condarc`.
        variables = {
            NOTES_VARIABLE: self._notes,
            "GPU_ARCH_OVERRIDE": ";".join(str(gpu.capability) for gpu in machine.distinct),
            "GPU_ARCH_DRIVER": str(machine.driver or ""),
            "GPU_ARCH_MODE": settings.mode,
            "GPU_ARCH_CATALOG": os.pathsep.join(map(os.path.abspath, settings.catalogs)),
            "GPU_ARCH_CACHE": os.path.abspath(settings.cache) if settings.cache else "",
            "GPU_ARCH_TORCH_INDEX": torch_index,
            "GPU_ARCH_PREBUILT_INDEX": settings.prebuilt_index,
        }
        for key in settings.stored_as_auto:
            del variables[f"GPU_ARCH_{key.upper()}"]  # a variable would count beside any index
        self._earlier = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        self._run_plain_pip, pip_util.any_subprocess = pip_util.any_subprocess, self._run_pip

    def _run_pip(self, command: list[str], prefix: str, **options: Any) -> Any:
        python = probe(locate(prefix))
        link = []
        if python and python.is_present and not hook_files.has_link(python.site):
            link = hook_files.enable_steps(python.site, python.version)
        entries = [entry for step in link for entry in step.entries()]
        try:
            steps.write_all(link)
        except InputError as error:
            self._session.say(f"warning: the `pip:` section is not filtered: {error}")
        try:
            return self._run_plain_pip(command, prefix, **options)
        finally:
            steps.take_back(entries)

    def close(self) -> None:
        pip_util.any_subprocess = self._run_plain_pip
        for name, value in self._earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # conda shows pip's standard error only if pip fails.
        with contextlib.suppress(FileNotFoundError), open(self._notes) as file:
            for line in file:
                self._session.say(json.loads(line))
        self._folder.cleanup()
