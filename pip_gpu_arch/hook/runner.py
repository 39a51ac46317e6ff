"""Runs pip with the hook, in a Python 3 of any age, where gpu-arch need not be installed.

`ToolLocation.prepare_runner` provides the arguments.
"""

import json
import os
import runpy
import sys
from importlib.util import find_spec


def main() -> None:
    pip_script, installer, is_named, tool = json.loads(os.environ.pop("_GPU_ARCH_RUNNER"))
    here = os.path.dirname(os.path.realpath(__file__))
    if os.path.realpath(sys.path[0]) == here:
        del sys.path[0]
    if is_named:
        installer[-1:-1] = ["--python", sys.executable]
    central = {}  # type: dict[str, object]
    with open(os.path.join(os.path.dirname(here), "setting_up", "central.py"), "rb") as file:
        exec(file.read(), central)
    central["install"](installer, tool)  # type: ignore[operator]
    if pip_script:
        runpy.run_path(pip_script, run_name="__main__")
    elif find_spec("pip"):
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    else:
        remedy = "use `gpu-arch uv pip install`, or add pip with `python -m ensurepip`"
        print("gpu-arch: error:", ascii(sys.prefix), "has no pip;", remedy, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
