"""`python -m benchmarks.setup_cost [PYTHON]`: what `setup` adds to the start of Python.

It sets up a scratch home, and counts CPU time: the link's also inside the process, with less noise.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PYTHON = os.path.realpath(sys.argv[1] if sys.argv[1:] else sys._base_executable)
#: What `site` does with the link.
TIMED = (
    "import sys, time; line = open(sys.argv[1]).read(); import site; "
    "start = time.process_time(); exec(line); print(time.process_time() - start)"
)


def cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, **quiet)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def report(label, plain, ours, rounds):
    """The two take turns, to share the noise."""
    pairs = [(cpu_seconds(plain), cpu_seconds(ours)) for _ in range(rounds)]
    base, taken = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    print(f"{label}: {taken:.1f} ms beside {base:.1f} ms, {taken - base:+.1f} ms")


with tempfile.TemporaryDirectory() as home:
    env = {"HOME": home, "PATH": os.defpath, "SHELL": "/bin/bash", "GPU_ARCH_OVERRIDE": "6.1"}
    quiet = {"env": env, "cwd": home, "check": True, "capture_output": True}
    setup = "setup --yes --no-conda --no-uv --torch-index off --prebuilt-index off".split()
    subprocess.run([sys.executable, "-m", "gpu_arch", *setup], **quiet)
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", "linked"], **quiet)
    subprocess.run([PYTHON, "-s", "-m", "venv", "--without-pip", "plain"], **quiet)

    (link,) = Path(home).glob("linked/lib/*/site-packages/*.pth")
    timed = [PYTHON, "-S", "-c", TIMED, link]
    seconds = [float(subprocess.run(timed, **quiet).stdout) for _ in range(50)]
    print(f"the link, inside the process: {statistics.median(seconds) * 1000:.2f} ms")
    report("python -c pass", [PYTHON, "-s", "-c", "pass"], [PYTHON, "-c", "pass"], 100)
    plain, linked = ([f"{venv}/bin/python", "-c", "pass"] for venv in ("plain", "linked"))
    report("python -c pass, in a venv", plain, linked, 100)
