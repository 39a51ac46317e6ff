"""`python -m benchmarks.conda_cost [SOLVER...] [--only WORD] [--rounds N]`: what the plugin adds.

Two equal condas, one of them with the plugin, take turns at dry runs on conda-forge with a warm
repodata cache. The GPU is the tests' fake driver, so detection runs as it really does, less the
driver's own start-up. Where builds are set aside, plain conda is asked the same question and gives
another answer.
"""

import argparse
import json
import math
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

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
SOLVERS = ["libmamba", "rattler", "classic"]
#: The GPU, the request, and the rounds for each solver. classic takes minutes over some.
CASES = [
    ("8.6", "zlib", (16, 16, 4)),
    ("6.1", "python numpy scipy pandas", (16, 16, 0)),
    ("8.6", "cudnn", (16, 16, 4)),
    ("6.1", "cudnn", (16, 16, 4)),
    ("6.1", "cupy", (16, 16, 2)),
    ("6.1", "libtorch=2.10.0=cuda*", (16, 16, 0)),
    ("8.6", "pytorch", (10, 10, 0)),
    ("8.6", "llama.cpp=*=cuda*", (16, 16, 0)),
    ("6.1", "llama.cpp=*=cuda*", (16, 16, 0)),
    ("6.1", "cupy --only-deps", (10, 10, 0)),
]

parser = argparse.ArgumentParser()
parser.add_argument("solvers", nargs="*", default=SOLVERS)
parser.add_argument("--only", default="", help="a word of the requests to time")
parser.add_argument("--rounds", type=int, default=20, help="the most rounds for a request")
options = parser.parse_args()

ours = conda_with_plugin()
plain = conda_prefix("conda-newest-plain", *RELEASES["newest"].split(), *NEEDS.split())


def clocks():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"wall": time.perf_counter(), "CPU": used.ru_utime + used.ru_stime}


def timed(prefix, arguments, env):
    command = [prefix / "bin" / "python", "-m", "conda", *arguments, "--json"]
    start = clocks()
    done = subprocess.run(command, env=env, cwd=work, capture_output=True, check=True)
    return {clock: now - start[clock] for clock, now in clocks().items()}, json.loads(done.stdout)


def beside(label, arguments, rounds, env):
    """Prints the mean ratios and their standard errors, and gives each conda's last answer."""
    pairs, answers = [], {}
    for turn in range(min(rounds, options.rounds)):
        seeded = env | {"PYTHONHASHSEED": str(turn)}  # the order of sets sways the classic solver
        seconds = {}
        for prefix in (plain, ours) if turn % 2 else (ours, plain):
            seconds[prefix], answers[prefix] = timed(prefix, arguments, seeded)
        pairs.append(seconds)
    for clock in clocks():
        base = statistics.mean(pair[plain][clock] for pair in pairs)
        ratios = [math.log(pair[ours][clock] / pair[plain][clock]) for pair in pairs]
        added, error = statistics.mean(ratios), statistics.stdev(ratios) / math.sqrt(len(pairs))
        print(f"{label}, {clock}: {base:.2f} s, {math.expm1(added):+.1%} ± {error:.1%}", flush=True)
    return answers[plain], answers[ours]


def differences(own, filtered):
    """The GPU packages that the plugin has changed."""
    own, filtered = ({one["dist_name"] for one in a["actions"]["LINK"]} for a in (own, filtered))
    if own == filtered:
        return "the same builds as plain conda"
    names = r"(cudnn|cupy|libtorch|llama.cpp|cuda-version)-\d"
    return " ".join(sorted(one for one in filtered - own if re.match(names, one))) or "other builds"


with tempfile.TemporaryDirectory() as work:
    driver = FakeDriver(Path(work))
    env = {key: text for key, text in os.environ.items() if not re.match("CONDA|GPU_ARCH", key)}
    env |= Conda(None, work, ["conda-forge"], local_repodata_ttl=86400).environment()

    load = [ours / "bin" / "python", "-c", LOAD]
    loads = [float(subprocess.check_output(load, env=env, cwd=work)) for _ in range(20)]
    print(f"loading the plugin: {statistics.median(loads) * 1e3:.1f} ms")
    if not options.only:
        beside("conda list", ["list", "-p", plain], 20, env)
    for solver in options.solvers:
        create = ["create", "-n", "x", "--dry-run", "--solver", solver]
        for prefix in (plain, ours):
            timed(prefix, [*create, "cudnn"], env | driver("6.1"))  # fills the caches
        for gpu, request, all_rounds in CASES:
            rounds = all_rounds[SOLVERS.index(solver)]
            if rounds and options.only in request:
                label, arguments = f"{solver}, {gpu}, {request}", [*create, *request.split()]
                print("   ", differences(*beside(label, arguments, rounds, env | driver(gpu))))
