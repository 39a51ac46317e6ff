"""`python -m benchmarks.pip_cost`: what the hooks add to Python and to pip.

Two equal environments, one of them enabled, install from an index on loopback. The GPU is the
tests' fake driver, so detection runs as it really does, less the driver's own start-up. The helper
process loads beside pip, so the figures need a second core that is idle.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import compare
from gpu_arch.catalog.store import SHIPPED
from tests.pip_hook.sources import source_release
from tests.support.driver import FakeDriver
from tests.support.ecosystem import NEW, OLD, write_ecosystem
from tests.support.hosts import Venv
from tests.support.packages import LINUX, binary, cuda_wheel, wheel
from tests.support.server import Server

TRIO = ("torch", "torchvision", "torchaudio")
INSTALL = ("-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check")


def report(label, base, other, rounds):
    """Each of the two is a command, which starts with the variables that it needs."""
    found = compare({"base": ["env", *base], "other": ["env", *other]}, rounds, env=env, cwd=work)
    (without, memory), (with_it, other_memory) = found["base"], found["other"]
    added = f"{(with_it - without) * 1e3:+.2f} ms ({with_it / without:.3f}x)"
    print(f"{label}: {without * 1e3:.1f} ms, {added}; {memory:.0f} MB, {other_memory:.0f} MB")


def on(gpu):
    return [f"{name}={value}" for name, value in driver(gpu, "13.5").items()]


def beside(label, gpu, arguments, rounds):
    base, other = ([*on(gpu), venv.python, *arguments] for venv in (plain, enabled))
    report(label, base, other, rounds)


def gpu_arch(*arguments):
    subprocess.run([sys.executable, "-m", "gpu_arch", *arguments], check=True, capture_output=True)


def write_large_catalog(folder):
    """99 more copies of every shipped project, under other names."""
    (folder / "pypi").mkdir(parents=True)
    (folder / "projects.json").write_text(json.dumps({"schema": 2, "projects": {}}))
    for path in Path(SHIPPED).glob("*/*.json"):
        (folder / path.parent.name).mkdir(exist_ok=True)
        for copy in range(99):
            name = f"{path.stem}{copy}"
            text = path.read_text().replace(f'"name": "{path.stem}"', f'"name": "{name}"')
            (folder / path.parent.name / f"{name}.json").write_text(text)


with tempfile.TemporaryDirectory() as work:
    os.environ["XDG_DATA_HOME"] = f"{work}/data"
    plain, enabled = (Venv(Path(work, name), with_project=False) for name in "ab")
    gpu_arch("enable", "--python", enabled.python)
    index = write_ecosystem(Path(work, "index"))
    gpu_arch("catalog", "build", "--folder", index, "-o", Path(work, "site.json"))
    wheel(index, "pure", "1", {"pure.py": ""})
    wheel(index, "compiled", "1", {"compiled.so": binary("cpu")}, tag=LINUX)
    wheel(index, "kernels", "1", {"kernels/_C.so": binary(NEW)}, tag=LINUX)
    cuda_wheel(index, "needy", "1", OLD)
    source_release(index, "source", "1")
    source_release(index, "cudasource", "1", sources={"kernel.cu": b""})
    write_large_catalog(Path(work, "large"))
    server = Server(index)
    driver = FakeDriver(Path(work))
    env = {key: value for key, value in os.environ.items() if not re.match("PIP_|PYTHON", key)}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": server.index_url}
    env |= {"GPU_ARCH_CATALOG": f"{work}/site.json", "GPU_ARCH_CACHE": f"{work}/cache"}

    again = (*INSTALL, "--force-reinstall")
    beside("a pure package with no rule", "8.6", (*again, "pure"), 30)
    beside("a compiled package with no CUDA code", "8.6", (*again, "compiled"), 30)
    beside("a package with kernels and no rule", "8.6", (*again, "kernels"), 15)
    beside("the same, with a second pip for a library", "8.6", (*again, "needy"), 15)
    beside("an sdist with no CUDA code", "8.6", (*again, "source"), 15)
    beside("an sdist with a .cu file", "8.6", (*again, "cudasource"), 15)
    beside("the three, which fit", "8.6", (*INSTALL, "--dry-run", *TRIO), 15)
    beside("the three, held back", "6.1", (*INSTALL, "--dry-run", *TRIO), 15)
    torch = [*on("6.1"), enabled.python, *INSTALL, "--dry-run", "torch"]
    large = f"GPU_ARCH_CATALOG={work}/large{os.pathsep}{work}/site.json"
    report("torch, with 100 times the rows", torch, [large, *torch], 10)

    server.sent.clear()
    subprocess.run(["env", *torch], env=env, capture_output=True, check=True)
    rejected = [size for name, size in server.sent.items() if re.match(r"torch-2\.(8|10|16)", name)]
    print("bytes of rejected wheels:", sum(rejected))
