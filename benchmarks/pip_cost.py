"""`python -m benchmarks.pip_cost`: what the enabled hook adds to Python and to pip.

Two equal environments, one of them enabled, resolve against an index on loopback. The GPU is
the tests' fake driver, so detection runs as it really does, less the driver's own start-up.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import compare
from tests.support.driver import FakeDriver
from tests.support.hosts import Venv
from tests.support.packages import torch_wheel, wheel
from tests.support.server import Server

LOAD = """
import time
from gpu_arch.catalog.lookup import Catalog
start = time.perf_counter()
Catalog.load()
print(time.perf_counter() - start)
"""


def beside(label, arguments, rounds, env):
    found = compare(
        {one: [one.python, *arguments] for one in (plain, enabled)}, rounds, env=env, cwd=work
    )
    without, extra = found[plain][0], found[enabled][0] - found[plain][0]
    print(f"{label}: {without * 1e3:.1f} ms, {extra * 1e3:+.2f} ms ({extra / without:+.1%})")


loads = [float(subprocess.check_output([sys.executable, "-c", LOAD])) for _ in range(15)]
print(f"loading the catalog: {statistics.median(loads) * 1e3:.1f} ms")

with tempfile.TemporaryDirectory() as work:
    plain, enabled = Venv(Path(work, "a")), Venv(Path(work, "b"))
    subprocess.run([enabled.python, "-m", "gpu_arch", "enable"], check=True, capture_output=True)
    index = wheel(Path(work, "index"), "unrelated", "1").parent
    # With no hashes on the index, these stand-ins are the catalog's wheels of the same names.
    python = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
    for version in ("2.7.1", "2.10.0"):
        torch_wheel(index, version, "cpu", tag=f"{python}-manylinux_2_28_x86_64")
    server = Server(index, hashes=False)
    driver = FakeDriver(Path(work))
    env = {key: value for key, value in os.environ.items() if not re.match("PIP_|PYTHON", key)}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": server.index_url}
    install = ("-m", "pip", "install", "--dry-run", "--no-cache-dir", "--disable-pip-version-check")

    beside("python -c pass", ("-c", "pass"), 500, env)
    beside("no covered project", (*install, "unrelated"), 100, env | driver("8.6"))
    beside("torch, which fits", (*install, "torch"), 15, env | driver("8.6"))
    beside("torch, held back", (*install, "torch"), 15, env | driver("6.1"))
    server.sent.clear()
    subprocess.run(
        [enabled.python, *install, "torch"], env=env | driver("6.1"), capture_output=True
    )
    print(
        "bytes of the rejected wheel:", sum(n for name, n in server.sent.items() if "2.10" in name)
    )
