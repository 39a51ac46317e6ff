"""Runs pip once for each sampled function of ours, with a fault at that function's first call.

Usage: inject_faults.py SAMPLES PIP-ARGUMENT... It prints one line of JSON for each run. The helper
process runs this file too, to be watched in the same way.
"""

import contextlib
import io
import json
import os
import sys
import tempfile

OURS = ("gpu_arch", "pip_gpu_arch")
#: Between them and the caller there is nothing of ours that could guard against a fault.
UNGUARDED = ("pip_gpu_arch.hook.command.main", "pip_gpu_arch.hook.command.__init__")


def package_of(frame):
    return frame.f_globals.get("__name__", "").partition(".")[0]


def watch_calls(faulty, log):
    """With no function to break, it writes the names of those that are called to the log."""
    called = set()

    def watch(frame, event, _):
        code = frame.f_code
        if package_of(frame) not in OURS or code.co_name[0] == "<" or not code.co_flags & 1:
            return  # the last is the body of a class
        # A function that pip itself calls cannot guard against a fault before its first line.
        if package_of(frame.f_back) in ("pip", "__main__"):
            return
        function = f"{frame.f_globals['__name__']}.{code.co_name}"
        name = f"{function}:{code.co_firstlineno}"
        if name == faulty:
            raise RuntimeError("injected")
        if not faulty and name not in called and function not in UNGUARDED:
            called.add(name)
            with open(log, "a") as file:
                print(name, file=file)

    sys.settrace(watch)


def run_pip(faulty, log):
    start = f"import runpy; runpy.run_path({__file__!r})['watch_calls']({faulty!r}, {log!r}); "
    load = "import pip_gpu_arch.helper.serve; "
    client._PROGRAM = client._PROGRAM.replace("main(sys.argv", f"{load}{start}main(sys.argv")
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        attach(req_command, ("pip", "install"), this_tool())
        watch_calls(faulty, log)
        code = main(sys.argv[2:])
        sys.settrace(None)
    return {"fault": faulty, "code": code, "out": out.getvalue(), "err": err.getvalue()}


def in_child(faulty, log):
    if os.fork() == 0:
        try:
            print(json.dumps(run_pip(faulty, log)), flush=True)
        finally:
            os._exit(0)
    os.wait()


if __name__ == "__main__":
    # So that each child starts warm.
    import pip._internal.commands.install
    import pip._internal.resolution.resolvelib.resolver  # noqa: F401
    from pip._internal.cli import req_command
    from pip._internal.cli.main import main

    from pip_gpu_arch.hook import attach, client, command  # noqa: F401
    from pip_gpu_arch.setting_up.hook_files import this_tool

    with tempfile.NamedTemporaryFile("r") as names:
        in_child(None, names.name)
        functions = sorted(set(names.read().split()))
        # The hook has far fewer functions than the helper, and is as much in need of this.
        for in_hook in (True, False):
            side = [name for name in functions if name.startswith("pip_gpu_arch.hook") == in_hook]
            for function in side[:: max(1, 2 * len(side) // int(sys.argv[1]))]:
                in_child(function, names.name)
