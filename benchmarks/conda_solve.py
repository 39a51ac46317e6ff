"""`python -m benchmarks.conda_solve [ROUNDS]`: a conda `suggest`, beside conda's own dry run.

Both are asked for the same package on conda-forge, in turn, with their repodata cached as each
does by default. conda has no plugin, and is told of the same driver.
"""

import os
import re
import subprocess
import sys
import tempfile
from statistics import median

from tests.support.conda import NEEDS, RELEASES, Conda
from tests.support.hosts import conda_prefix

PACKAGES = ["jax", "cupy", "tensorflow", "xgboost"]
MACHINE = ["--gpu", "H100", "--driver", "13.0"]
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5

plain = conda_prefix("conda-newest-plain", *RELEASES["newest"].split(), *NEEDS.split())


def commands_for(name):
    return {
        "suggest": [
            sys.executable,
            "-m",
            "gpu_arch",
            "suggest",
            name,
            "--installer=conda",
            *MACHINE,
        ],
        "conda": [plain / "bin/python", "-m", "conda", "create", "-n", "x", "--dry-run", name],
    }


def timed(command, env):
    """Wall seconds and CPU seconds."""
    before = os.times()
    subprocess.run(command, env=env, check=True, capture_output=True)
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


with tempfile.TemporaryDirectory() as work:
    env = {key: text for key, text in os.environ.items() if not re.match("CONDA|GPU_ARCH", key)}
    env |= Conda(None, work, ["conda-forge"], plain).environment()
    env["CONDA_OVERRIDE_CUDA"] = "13.0"
    for command in commands_for(PACKAGES[0]).values():
        timed(command, env)  # fills the caches
    for name in PACKAGES:
        runs = {label: [] for label in commands_for(name)}
        for _ in range(ROUNDS):
            for label, command in commands_for(name).items():
                runs[label].append(timed(command, env))
        (wall, cpu), (base_wall, base_cpu) = (
            map(median, zip(*one, strict=True)) for one in runs.values()
        )
        print(
            f"{name}: {wall:.1f} s, {wall / base_wall:.2f} of conda's; "
            f"CPU {cpu:.1f} s, {cpu / base_cpu:.2f} of conda's",
            flush=True,
        )
