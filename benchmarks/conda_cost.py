"""`python -m benchmarks.conda_cost [ROUNDS [SOLVER...]]`: what the plugin adds to conda.

Two equal condas, one of them with the plugin, take turns at dry runs on conda-forge with a warm
repodata cache. The GPU is the tests' fake driver, so detection runs as it really does, less the
driver's own start-up. Where builds are set aside, plain conda is asked the same question and gives
another answer.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import compare
from tests.support.conda import NEEDS, RELEASES, Conda, conda_with_plugin
from tests.support.driver import FakeDriver
from tests.support.hosts import conda_prefix

# Whole commands vary by more than the plugin's share of `conda list`, so that is timed inside.
LOAD = """
import time
import conda.plugins.manager
start = time.perf_counter()
import conda_gpu_arch.plugin, conda_gpu_arch.solvers
print(time.perf_counter() - start)
"""
CASES = [
    ("no covered package", "8.6", "zlib"),
    ("cudnn, which fits", "8.6", "cudnn"),
    ("cudnn, held back", "6.1", "cudnn"),
    ("libtorch, held back", "6.1", "libtorch=2.10.0=cuda*"),
]

rounds = int(sys.argv[1]) if sys.argv[1:] else 7
solvers = sys.argv[2:] or ["libmamba", "rattler", "classic"]
ours = conda_with_plugin()
plain = conda_prefix("conda-newest-plain", *RELEASES["newest"].split(), *NEEDS.split())


def beside(label, arguments, rounds, env):
    commands = {one: [one / "bin" / "python", "-m", "conda", *arguments] for one in (plain, ours)}
    compare(commands, 1, env=env, cwd=work)  # fills the caches
    found = compare(commands, rounds, env=env, cwd=work)
    without, extra = found[plain][0], found[ours][0] - found[plain][0]
    print(f"{label}: {without * 1e3:.0f} ms, {extra * 1e3:+.0f} ms ({extra / without:+.1%})")


with tempfile.TemporaryDirectory() as work:
    driver = FakeDriver(Path(work))
    env = {key: text for key, text in os.environ.items() if not re.match("CONDA|GPU_ARCH", key)}
    env |= Conda(None, work, ["conda-forge"], local_repodata_ttl=86400).environment()

    load = [ours / "bin" / "python", "-c", LOAD]
    loads = [float(subprocess.check_output(load, env=env, cwd=work)) for _ in range(rounds + 2)]
    print(f"loading the plugin: {statistics.median(loads) * 1e3:.1f} ms")
    beside("conda list", ["list", "-p", plain], 3 * rounds, env)
    for solver in solvers:
        # The classic solver takes minutes over libtorch, with or without the plugin.
        for label, gpu, spec in CASES[:-1] if solver == "classic" else CASES:
            create = ["create", "-n", "x", "--dry-run", "--solver", solver, spec]
            beside(f"{solver}, {label}", create, rounds, env | driver(gpu, "13.0"))
