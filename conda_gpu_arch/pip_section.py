"""Filters the pip that conda starts for the `pip:` section of an environment file.

That is the new environment's own pip. conda has no hook for it, but hands it its own variables.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import tempfile

from conda_gpu_arch.session import Session
from pip_gpu_arch.hook.speech import NOTES_VARIABLE
from pip_gpu_arch.setting_up.hook_files import write_user_hook


class PipSection:
    """In force from when it is made until it is closed."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._folder = tempfile.TemporaryDirectory(prefix="gpu-arch-")
        atexit.register(self._folder.cleanup)  # no hook of ours runs after a failed command
        self._notes = os.path.join(self._folder.name, "notes")
        write_user_hook(self._folder.name)
        variables = self._variables()
        self._earlier = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)

    def _variables(self) -> dict[str, str]:
        """conda has settings of its own, which pip would not see."""
        settings, machine = self._session.settings, self._session.detection.machine
        folders = filter(None, [self._folder.name, os.environ.get("PYTHONPATH")])
        return {
            "PYTHONPATH": os.pathsep.join(folders),
            NOTES_VARIABLE: self._notes,
            "GPU_ARCH_OVERRIDE": ";".join(str(gpu.capability) for gpu in machine.distinct),
            "GPU_ARCH_DRIVER": str(machine.driver or ""),
            "GPU_ARCH_MODE": settings.mode,
            "GPU_ARCH_CATALOG": os.pathsep.join(map(os.path.abspath, settings.catalogs)),
            "GPU_ARCH_CACHE": os.path.abspath(settings.cache) if settings.cache else "",
            "GPU_ARCH_TORCH_INDEX": settings.publisher_index,
        }

    def close(self) -> None:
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
