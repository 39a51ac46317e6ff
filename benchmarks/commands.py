"""`python -m benchmarks.commands FOLDER`: each of our own commands, on a small and a large input.

FOLDER keeps the real wheels (1.4 GB). Requests go to the real index, with warm caches. Each time
is also given as a multiple of the plain tool nearest to the job, or else of a start of Python.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import once
from benchmarks.wheels import fetch
from tests.support.packages import LINUX, binary, conda_package, wheel

GPU_ARCH = [sys.executable, "-m", "gpu_arch"]
UV = [sys.executable, "-m", "uv"]
PYTHON = [sys.executable, "-c", "pass"]
MACHINE = ["--gpu", "7.0", "--driver", "12.9"]
#: The survey has neither, and no rule was written for them.
SMALL, LARGE = "kornia", "anomalib[core,loggers,vlm] monai speechbrain"
ROUNDS = 3


def written(name, text):
    Path(name).write_text(text)
    return name


def requests():
    for size, request in ("small", SMALL), ("large", LARGE):
        file = written(f"{size}.in", "\n".join(request.split()))
        compile_it = [*UV, "pip", "compile", "--no-config", "--python", sys.executable, file]
        pins = subprocess.run([*compile_it, "--no-header", "--no-annotate"], capture_output=True)
        pins.check_returncode()
        frozen = written(f"{size}.txt", pins.stdout.decode())
        count = f"{len(pins.stdout.splitlines())} packages"
        yield f"check, {count}", ["check", "-r", file, *MACHINE], compile_it
        yield f"suggest, {count}", ["suggest", "-r", file, *MACHINE], compile_it
        yield (
            f"fix, {count}",
            ["fix", written(f"r-{size}.txt", Path(file).read_text()), *MACHINE],
            compile_it,
        )
        yield f"check, {count} pinned", ["check", "-r", frozen, *MACHINE], compile_it
        yield f"fix, {count} pinned", ["fix", frozen, *MACHINE], compile_it


def files(folder):
    small = wheel("wheels", "lib", "1", {"lib.so": binary("maxwell_to_blackwell")}, tag=LINUX)
    large = next(fetch(folder))
    for size, path in ("a small wheel", small), ("torch", large):
        for command in ("scan", "variant", "declare"):
            yield f"{command}, {size}", [command, path], ["unzip", "-tq", path]


def made_up(count):
    lines = written(f"{count}.txt", "".join(f"package{n}==1.0\n" for n in range(count)))
    yield f"check --offline, {count} lines", ["check", "--offline", "-r", lines, *MACHINE], PYTHON

    row = {"name": "lib", "platform": "linux_x86_64", "source": "a note", "toolkit": "12.4"}
    rows = [{**row, "version": str(number), "targets": "sm_86"} for number in range(count)]
    catalog = written(f"{count}.json", json.dumps({"schema": 2, "declared": rows}))
    yield (
        f"catalog merge, {count} rows",
        ["catalog", "merge", catalog, "-o", f"{count}+.json"],
        PYTHON,
    )

    builds, kernels = count // 10, {"lib/lib.so": binary("maxwell_to_blackwell")}
    channel = Path(f"channel{count}").absolute()
    packages = [conda_package(channel, "lib", str(n), files=kernels) for n in range(builds)]
    yield f"verify, {builds} packages", ["verify", *packages], PYTHON
    patch = ["patch", "--channel", channel, "--core", "lib.so", "-o", f"{count}.tar.bz2"]
    yield f"patch, {builds} packages", patch, PYTHON

    for number in range(count):
        Path("home", f"project{number // 100}", str(number)).mkdir(parents=True, exist_ok=True)
    indexes = ["--torch-index", "off", "--prebuilt-index", "off"]
    yield f"setup, a home of {count} folders", ["setup", "--yes", *indexes], ["find", "home"]


def jobs(folder):
    yield "detect", ["detect"], PYTHON
    yield "toolkit", ["toolkit", *MACHINE], PYTHON
    yield "constraints", ["constraints", *MACHINE], PYTHON
    yield "matrix torch", ["matrix", "torch", *MACHINE], PYTHON
    yield from made_up(10)
    yield from made_up(10_000)
    yield from files(folder)
    yield from requests()


def main(folder, word):
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "SHELL": "/bin/sh"}
    env |= {"GPU_ARCH_TORCH_INDEX": "off", "GPU_ARCH_PREBUILT_INDEX": "off"}
    env |= {"HOME": os.path.abspath("home"), "XDG_CACHE_HOME": str(folder / "cache")}
    env |= {"PATH": os.defpath, "PYTHONDONTWRITEBYTECODE": "", "VIRTUAL_ENV": "", "CONDA_EXE": ""}
    for name, words, peer in jobs(folder):
        if word not in name:
            continue
        ours, theirs = [], []
        for _ in range(ROUNDS + 1):  # the first round fills the caches
            ours.append(once([*GPU_ARCH, *words], env=env))
            theirs.append(once(peer, env=env))
        if any(code > 1 for _, _, code in ours) or any(code for _, _, code in theirs):
            raise SystemExit(f"{name} could not be done")
        seconds, plain = (statistics.median(run[0] for run in runs[1:]) for runs in (ours, theirs))
        cells = f"{seconds:.2f} s, {seconds / plain:.1f}x, {ours[-1][1]:.0f} MB"
        print(f"{name}: {cells}; the first time {ours[0][0]:.2f} s", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    kept = Path(sys.argv[1]).absolute()
    kept.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ.update(PIP_CONFIG_FILE=os.devnull, PIP_FIND_LINKS="")
        main(kept, "".join(sys.argv[2:]))
