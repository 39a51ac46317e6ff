"""Runs conda commands in forks of a process that has already imported conda.

Importing is most of what a small solve costs. Each command still has a process of its own.
Each run of a solver is counted there, and the result has the count as `solves`.
"""

import contextlib
import importlib
import json
import mimetypes
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_PRELOADED = """
conda.cli.main conda.cli.install conda.cli.main_create conda.cli.main_install conda.cli.main_update
conda.core.link conda.core.solve conda.resolve conda.notices.core conda.exception_handler
conda_libmamba_solver.solver conda_rattler_solver.solver conda.gateways.shards
conda_package_handling.api archspec.cpu distro ruamel.yaml conda.gateways.connection.session
conda_gpu_arch.solving.advice conda_gpu_arch.solving.choice conda_gpu_arch.solving.solve
conda_gpu_arch.virtual conda_gpu_arch.transaction
gpu_arch.scan.probe
"""
_SOLVERS = {
    "conda.core.solve": "Solver",
    "conda_libmamba_solver.solver": "LibMambaSolver",
    "conda_rattler_solver.solver": "RattlerSolver",
}
_solves = []


class Warm:
    """Stands in for the `run` fixture in a `Conda`."""

    def __init__(self, prefix, finished):
        self._finished = finished
        command = [prefix / "bin" / "python", "-P", __file__]
        pipe = subprocess.PIPE
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        self._server = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)

    def __call__(self, _python, _m, _conda, *arguments, env, cwd):
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, name) for name in ("stdout", "stderr", "solves")]
            request = [arguments, {**os.environ, **env}, cwd, streams]
            print(json.dumps(request, default=str), file=self._server.stdin, flush=True)
            code = int(self._server.stdout.readline())
            out, err, solves = (stream.read_text() for stream in streams)
        assert "Traceback (most recent call last)" not in out + err, out + err
        done = self._finished(arguments, code, out, err)
        done.solves = int(solves)
        return done

    def close(self):
        self._server.communicate()


def _run(arguments, env, cwd, streams):
    import signal

    from conda.cli.main import main

    signal.alarm(180)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in env.items()})
    os.chdir(cwd)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, path in enumerate(streams[:2], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["conda", *arguments]
    if "TEST_CALL_LOG" in env:
        faults = runpy.run_path(str(Path(__file__).with_name("inject_faults.py")))
        faults["watch"](env["TEST_CALL_LOG"], env.get("TEST_FAILING_CALL"))
    if "TEST_PRELUDE" in env:
        exec(env["TEST_PRELUDE"], {})
    code = main() or 0
    Path(streams[2]).write_text(str(len(_solves)))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _count(solver):
    own = solver.solve_final_state

    def solve_final_state(*args, **kwargs):
        _solves.append(solver)
        return own(*args, **kwargs)

    solver.solve_final_state = solve_final_state


def _hurry():
    """Spares each command two fixed waits, which are a third of its time."""
    from conda.core import package_cache_data
    from conda.plugins.reporter_backends import console

    package_cache_data.EXTRACT_PROCESSES = 1  # as on one core: no new Pythons to unpack a few kB
    console.sleep = lambda seconds: time.sleep(seconds / 10)  # conda waits for a spinner's frame


def _serve():
    import gc

    from conda.cli.conda_argparse import generate_parser
    from conda.core.prefix_data import PrefixData

    generate_parser()
    list(PrefixData(sys.prefix).iter_records())  # each transaction checks conda's own packages
    for module in _PRELOADED.split():
        with contextlib.suppress(ImportError):  # older releases lack some
            importlib.import_module(module)
    for module, solver in _SOLVERS.items():
        if module in sys.modules:
            _count(getattr(sys.modules[module], solver))
    _hurry()
    mimetypes.init()
    gc.disable()
    for line in sys.stdin:
        if not (child := os.fork()):
            _run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
