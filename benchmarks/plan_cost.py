"""`python -m benchmarks.plan_cost FILE [REQUEST...]`: the time that advice takes, beside pip.

For each request of the survey, `suggest` and `check` answer for a GPU that the newest builds have
dropped, on Linux and on Windows. Each may take half as long as pip's dry run, or 5 s if that is
more. pip evaluates markers for the system that it runs on, so its run there is the peer of both.
All use the real index, with warm caches. FILE keeps what is measured, so a run can be resumed.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.survey_requests import REQUESTS
from gpu_arch.files import write_atomically
from gpu_arch.plan.watch import CUT_SHORT
from tests.support.hosts import Venv

GPU_ARCH = [sys.executable, "-m", "gpu_arch"]
MACHINE = ["--gpu", "6.1", "--driver", "12.9"]
PLATFORMS = ("linux_x86_64", "win_amd64")
ALWAYS_ALLOWED, SHARE_OF_PIP = 5, 0.5


def timed(command):
    """On a crowded machine the CPU seconds say more than the wall's."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    output = done.stdout + done.stderr
    return {"wall": wall, "cpu": cpu, "code": done.returncode, "cut": CUT_SHORT in output}


def measure_ours(request):
    runs = {}
    for platform in PLATFORMS:
        arguments = [*request.split(), *MACHINE, "--platform", platform]
        timed([*GPU_ARCH, "check", *arguments])  # fills the caches
        for command in ("suggest", "check"):
            runs[f"{command} {platform}"] = timed([*GPU_ARCH, command, *arguments])
    return runs


def measure_pip(request):
    """Without fast-deps, it downloads every wheel of an index that announces no metadata files."""
    command = [venv.python, "-m", "pip", "install", "--dry-run", "--use-feature=fast-deps"]
    timed([*command, *request.split()])
    return timed([*command, *request.split()])


def slowest(request, clock):
    return max(run[clock] for run in measured[request]["ours"].values())


def keep():
    write_atomically(str(path), json.dumps(measured, indent=1))


def print_row(request):
    runs, peer = measured[request]["ours"], measured[request].get("pip")
    cells = []
    for clock in ("wall", "cpu"):
        taken = slowest(request, clock)
        allowed = max(ALWAYS_ALLOWED, SHARE_OF_PIP * peer[clock] if peer else 0)
        share = f" = {taken / peer[clock]:.2f}x pip's {peer[clock]:.1f} s" if peer else ""
        cells.append(f"{clock} {taken:.1f} s{share}{' MISS' if taken > allowed else ''}")
    cells += [f"{name} was cut short" for name, run in runs.items() if run["cut"]]
    cells += [f"{name} gave no answer" for name, run in runs.items() if run["code"] > 1]
    if peer and peer["code"]:
        cells.append("pip failed")
    print(f"{request}: {'; '.join(cells)}", flush=True)


path = Path(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)
requests = sys.argv[2:] or REQUESTS
measured = json.loads(path.read_text()) if path.exists() else {}
with tempfile.TemporaryDirectory() as work:
    venv = Venv(work, with_project=False)
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "VIRTUAL_ENV": work}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    for request in requests:
        if request not in measured:
            measured[request] = {"ours": measure_ours(request)}
            keep()
    # pip takes far longer, and is needed only where it sets the goal.
    for request in sorted(requests, key=lambda request: -slowest(request, "cpu")):
        if "pip" not in measured[request] and slowest(request, "wall") > ALWAYS_ALLOWED:
            measured[request]["pip"] = measure_pip(request)
            keep()
        print_row(request)
