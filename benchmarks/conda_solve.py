"""`python -m benchmarks.conda_solve`: a conda `suggest`, beside conda's own dry run.

Both are asked for the same package on conda-forge, in turn, with their repodata cached as each
does by default. conda has no plugin, and is told of the same driver.
"""

import os
import re
import subprocess
import sys
import tempfile

from benchmarks.measure import compare
from tests.support.conda import NEEDS, RELEASES, Conda
from tests.support.hosts import conda_prefix

CASES = [
    *(("H100", name) for name in ("jax", "cupy", "tensorflow", "xgboost", "pytorch")),
    ("GTX 1080", "cupy"),
]
ROUNDS = 5

plain = conda_prefix("conda-newest-plain", *RELEASES["newest"].split(), *NEEDS.split())

with tempfile.TemporaryDirectory() as work:
    env = {key: text for key, text in os.environ.items() if not re.match("CONDA|GPU_ARCH", key)}
    env |= Conda(None, work, ["conda-forge"], plain).environment()
    env["CONDA_OVERRIDE_CUDA"] = "13.0"
    for gpu, name in CASES:
        machine = ["--gpu", gpu, "--driver", "13.0"]
        ours = [sys.executable, "-m", "gpu_arch", "suggest", name, "--installer", "conda", *machine]
        dry_run = [plain / "bin/python", "-m", "conda", "create", "-n", "x", "--dry-run", name]
        commands = {"suggest": ours, "conda": dry_run}
        compare(commands, 1, env=env)  # fills the caches
        (seconds, memory), (base, base_memory) = compare(commands, ROUNDS, env=env).values()
        advice = subprocess.check_output(ours, env=env, text=True).splitlines()[1].strip()
        print(
            f"{gpu}, {name}: {seconds:.1f} s and {memory:.0f} MB, beside conda's {base:.1f} s "
            f"and {base_memory:.0f} MB: {seconds / base:.2f} times\n    {advice}",
            flush=True,
        )
