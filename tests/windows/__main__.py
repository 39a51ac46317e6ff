"""Runs this folder's tests in a Windows Python: under Wine, or on Windows itself.

The tests are the same for both, and never know of Wine.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.hosts import HOSTS
from tests.windows import hosts
from tests.windows.wine import Wine


class Native:
    gcc = staticmethod(hosts.native_gcc)
    path = str

    @contextlib.contextmanager
    def running(self):
        def run(command, env):
            return subprocess.run(command, env={**os.environ, **env})

        yield run


def main(arguments, scratch):
    print("Setting up Windows in .hosts ...", flush=True)
    wheel = hosts.build_wheel(scratch / "wheel")
    with ThreadPoolExecutor() as pool:
        fetching = [
            pool.submit(Native if os.name == "nt" else Wine),
            pool.submit(hosts.conda_prefix, "windows-python"),
            pool.submit(hosts.conda_prefix, "windows-conda", "conda"),
            pool.submit(hosts.dependencies, wheel),
        ]
    system, python, conda, wheels = (job.result() for job in fetching)

    hosts.compile_libraries(system.gcc, scratch / "libraries")
    # Windows looks beside the program before it looks among the system's own DLLs.
    shutil.copy(scratch / "libraries/System32/nvcuda.dll", python)
    # The set-up writes into conda's base, so each run has its own.
    shutil.copytree(conda, scratch / "conda", copy_function=os.link)

    given = {
        "wheel": wheel,
        "wheels": wheels,
        "libraries": scratch / "libraries",
        "conda": scratch / "conda",
    }
    variables = {
        "WINDOWS_HOSTS": json.dumps({name: system.path(path) for name, path in given.items()}),
        "PYTHONPATH": system.path(wheels / "tools"),
        "PYTHONIOENCODING": "utf-8",
    }
    pytest = [python / "python.exe", "-u", "-m", "pytest", "-q", "-o", "testpaths=tests/windows"]
    pytest += ["-o", "tmp_path_retention_count=1", "-p", "no:cacheprovider"]
    with system.running() as run:
        return run([*pytest, *arguments], env=variables).returncode


if __name__ == "__main__":
    # So that Wine's server is ended then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    HOSTS.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="windows-run-", dir=HOSTS) as folder:
            sys.exit(main(sys.argv[1:], Path(folder)))
    except subprocess.CalledProcessError as error:
        sys.exit(f"The set-up failed, for the reason above. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
