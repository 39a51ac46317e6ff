"""`python -m benchmarks.doctor ENVIRONMENT`: the doctor on a full torch environment.

Make one with `pip install torch torchvision torchaudio`, so that symbols are read too. Cold means
an empty scan cache, with the environment's files dropped from the system's page cache. The floors
are reading every library once, and importing torch. Those two runs have `--no-import`; a default
run may take 2 s more than its imports. The GPU is the tests' fake driver.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import compare, once
from gpu_arch.scan.library import named_like_library
from tests.support.driver import FakeDriver

ROUNDS = 5
LIMITS = {"warm": 2, "cold": 10, "beyond imports": 2}
READ = """
import sys
for path in sys.argv[1:]:
    with open(path, "rb") as file:
        while file.read(1 << 20):
            pass
"""


def evict(paths):
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold(command, paths, variables):
    seconds = []
    for _ in range(ROUNDS):
        evict(paths)
        with tempfile.TemporaryDirectory() as cache:
            taken, _, code = once(command, env={**variables, "GPU_ARCH_CACHE": cache})
        if code:
            raise SystemExit(f"exit code {code} from {command[:4]}")
        seconds.append(taken)
    return statistics.median(seconds)


def main(prefix):
    files = [path for path in prefix.rglob("*") if path.is_file() and not path.is_symlink()]
    libraries = [path for path in files if named_like_library(path.name)]
    print(f"{sum(path.stat().st_size for path in files) / 1e9:.1f} GB in {len(files):,} files")
    default = [sys.executable, "-m", "gpu_arch", "doctor", "--python", prefix]
    doctor = [*default, "--no-import"]
    python = [prefix / "bin" / "python", "-B", "-c"]
    with tempfile.TemporaryDirectory() as work:
        variables = {**os.environ, **FakeDriver(Path(work))("8.6", "13.0"), "GPU_ARCH_CACHE": work}
        taken = {"cold": cold(doctor, files, variables)}
        floors = {"cold": cold([sys.executable, "-c", READ, *libraries], files, variables)}
        commands = {
            "doctor": doctor,
            "import": [*python, "import torch"],
            "default": [*default, "--gpu", "8.6", "--driver", "13.0"],
            "imports": [*python, "import torch, torchaudio, torchvision"],
        }
        warm = {}
        for name, command in commands.items():
            # torch must not load the fake driver.
            its_variables = variables if name == "doctor" else os.environ
            once(command, env=its_variables)
            warm[name] = compare({name: command}, ROUNDS, env=its_variables)[name][0]
    taken["warm"], floors["warm"] = warm["doctor"], warm["import"]
    for state, floor in (("warm", "importing torch"), ("cold", "reading its libraries")):
        print(
            f"{state}: {taken[state]:.2f} s (limit {LIMITS[state]} s), "
            f"{taken[state] / floors[state]:.2f} times {floor} ({floors[state]:.2f} s)"
        )
    taken["beyond imports"] = warm["default"] - warm["imports"]
    print(f"default: {warm['default']:.2f} s, of which the imports take {warm['imports']:.2f} s")
    return any(taken[state] > limit for state, limit in LIMITS.items())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()) if sys.argv[1:] else __doc__)
