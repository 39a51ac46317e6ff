"""`python -m benchmarks.plan_cost [REQUEST...]`: the time that advice takes, beside uv.

For each request of the survey, and axolotl, `suggest` and `check` answer for a GPU that the newest
builds have dropped. Each may take 5 s, or three times as long as `uv pip compile` if that is more.
All use the real index, with warm caches. uv runs with `--no-build`, so it fails where a dependency
has only an sdist, and the goal is then 5 s.
"""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.survey_requests import REQUESTS
from gpu_arch.resolve.offers import CUT_SHORT

GPU_ARCH = [sys.executable, "-m", "gpu_arch"]
MACHINE = ["--gpu", "6.1", "--driver", "12.9"]
UV = [sys.executable, "-m", "uv", "pip", "compile", "--no-build", "--no-config", "-"]
ALWAYS_ALLOWED, TIMES_UV = 5, 3
WARMED_AT_ONCE = 4

env = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
env |= {
    "GPU_ARCH_TORCH_INDEX": "off",
    "GPU_ARCH_PREBUILT_INDEX": "off",
    "UV_PYTHON": sys.executable,
}
env.pop("PYTHONDONTWRITEBYTECODE", None)


class Run(NamedTuple):
    wall: float
    #: On a crowded machine this says more than `wall`.
    cpu: float
    code: int
    is_cut_short: bool


def timed(command, stdin=""):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Run(wall, cpu, done.returncode, CUT_SHORT in done.stderr)


def ours(command, request):
    return timed([*GPU_ARCH, command, *request.split(), *MACHINE])


def warm(request):
    """Fill the caches. A search that is cut short has filled only a part, so it runs again."""
    for _ in range(3):
        if not ours("check", request).is_cut_short:
            return


def meets_goal(request):
    """Time one request, and print its row."""
    runs = {command: ours(command, request) for command in ("suggest", "check")}
    cells = [f"{name} {run.wall:.1f} s ({run.cpu:.1f} s of CPU)" for name, run in runs.items()]
    slowest = max(run.wall for run in runs.values())
    allowed = ALWAYS_ALLOWED
    if slowest > allowed:  # only then can uv set the goal
        lines = "\n".join(request.split())
        timed(UV, lines)
        peer = timed(UV, lines)
        cells.append("uv failed" if peer.code else f"uv {peer.wall:.1f} s")
        if not peer.code:
            allowed = max(allowed, TIMES_UV * peer.wall)
    faults = [f"{name} was cut short" for name, run in runs.items() if run.is_cut_short]
    faults += [f"{name} gave no answer" for name, run in runs.items() if run.code > 1]
    if slowest > allowed:
        faults.append("MISS")
    print(f"{request}: {'; '.join(cells + faults)}", flush=True)
    return not faults


requests = sys.argv[1:] or [*REQUESTS, "axolotl"]
with ThreadPoolExecutor(WARMED_AT_ONCE) as pool:
    list(pool.map(warm, requests))
results = [meets_goal(request) for request in requests]
sys.exit(0 if all(results) else 1)
