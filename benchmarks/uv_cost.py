"""`python -m benchmarks.uv_cost [--real]`: what the shims add to uv's commands.

Each command runs for a request with no CUDA, for a torch that fits, and for one that is held back.
The index is the tests' own, on loopback. With `--real` it is PyPI, and nothing is installed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uv import find_uv_bin

from pip_gpu_arch.uv.shim import shim_text
from tests.support.driver import FakeDriver
from tests.support.ecosystem import write_ecosystem
from tests.support.packages import wheel
from tests.support.server import Server
from tests.uv.projects import PROJECT

ROUNDS = 11
FITS, HELD_BACK = ("8.6", "13.5"), ("6.1", "12.9")
TRIO = "torch torchvision torchaudio"
#: A command, its dry run, and whether the project has the request already.
ON_LOOPBACK = [
    ("uv run true", "uv sync --dry-run", True),
    ("uv sync", "uv sync --dry-run", True),
    ("uv add {}", "uv add --no-sync {}", False),
    ("uv pip install {}", "uv pip install --dry-run {}", False),
    ("uvx {}", "uv pip install --dry-run {}", False),
]
ON_PYPI = [
    (line, line, is_listed)
    for line, is_listed in [
        ("uv pip install --dry-run {}", False),
        ("uv sync --dry-run", True),
        ("uv add --no-sync {}", False),
    ]
]
COUNTER = '#!/bin/sh\necho >> {count}\nexec {uv} "$@"\n'


def write_programs():
    """Make the shims, and a uv that counts its starts."""
    scripts = {f"gpu-arch/bin/{name}": shim_text(name) for name in ("uv", "uvx")}
    for name in ("uv", "uvx"):
        scripts[f"counting/{name}"] = COUNTER.format(count=work / "count", uv=real / name)
    for name, text in scripts.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
        (work / name).chmod(0o755)


def run(line, request, is_listed, folders, gpu, keeps=False):
    """Return the seconds of one command, in a new project unless it `keeps` the last."""
    project = work / "app"
    variables = env | driver(*gpu) | {"PATH": os.pathsep.join([*map(str, folders), os.defpath])}
    if not keeps:
        shutil.rmtree(project, ignore_errors=True)
        project.mkdir()
        listed = ", ".join(map(repr, request.split())) if is_listed else ""
        (project / "pyproject.toml").write_text(PROJECT % listed)
        subprocess.run(
            [real / "uv", "venv", "-qp", sys.executable], cwd=project, env=variables, check=True
        )
    start = time.perf_counter()
    words = line.format(request).split()
    subprocess.run(words, cwd=project, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(line, dry_run, is_listed, request, gpu, keeps=False):
    shims = work / "gpu-arch" / "bin"
    ways = {"plain": (line, [real]), "dry": (dry_run, [real]), "ours": (line, [shims, real])}
    samples = {name: [] for name in ways}
    for _ in range(ROUNDS + 1):  # the first fills the caches
        for name, (command, folders) in ways.items():
            samples[name].append(run(command, request, is_listed, folders, gpu, keeps))
    plain, dry, ours = (statistics.median(samples[name][1:]) for name in ways)

    (work / "count").write_text("")
    run(line, request, is_listed, [shims, work / "counting"], gpu, keeps)
    extra = len((work / "count").read_text()) - 1
    # The real run stands for one of the dry runs that the goal allows.
    allowed = dry + 0.05 if request in NO_CUDA else (1 if gpu == FITS else 2) * dry + 0.3
    case = "no CUDA" if request in NO_CUDA else "fits" if gpu == FITS else "held back"
    print(
        f"{line.format(request)}{', again' if keeps else ''}; {case}: plain {plain * 1000:.0f} ms, "
        f"ours {ours * 1000:.0f} ms = {ours / plain:.1f}x, {extra} more uv; "
        f"adds {(ours - plain) * 1000:.0f} ms of {allowed * 1000:.0f}"
        f"{' MISS' if ours - plain > allowed else ''}",
        flush=True,
    )


def use_loopback():
    folder = write_ecosystem(work / "index")
    script = {"clock-1.dist-info/entry_points.txt": "[console_scripts]\nclock = clock:main\n"}
    wheel(folder, "clock", "1", script | {"clock.py": "def main():\n    pass\n"}, ["unrelated"])
    env["UV_DEFAULT_INDEX"] = Server(folder, metadata=True).index_url
    catalog = work / "site.json"
    build = ["catalog", "build", "--folder", folder, "-o", catalog]
    subprocess.run([sys.executable, "-m", "gpu_arch", *build], check=True, capture_output=True)
    return str(catalog)


NO_CUDA = ("clock", "resolvelib")
real = Path(find_uv_bin()).parent
with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "XDG"))}
    env |= {"HOME": folder, "NO_PROXY": "127.0.0.1"}
    env.pop("VIRTUAL_ENV", None)
    driver = FakeDriver(work)
    write_programs()
    if sys.argv[1:] == ["--real"]:
        ROUNDS, commands, plain_request, torch_request, catalog = 3, ON_PYPI, "resolvelib", TRIO, ""
    else:
        commands, plain_request, torch_request = ON_LOOPBACK, "clock", "viewer"
        catalog = use_loopback()

    for command in commands:
        measure(*command, plain_request, HELD_BACK)
        if command[0] == "uv run true":
            measure(*command, plain_request, HELD_BACK, keeps=True)
    env["GPU_ARCH_CATALOG"] = catalog
    for command in commands:
        for gpu in (FITS, HELD_BACK):
            measure(*command, torch_request, gpu)
