"""`python -m benchmarks.survey FOLDER [REQUEST...]`: what people type, with plain uv and with ours.

Each result is really installed, by that one command and from the real index. It works if `check`
passes it and its packages do one small operation on the CPU. One that does not is told, if the
installer refused it or warned of a package at fault, and is otherwise broken in silence. FOLDER
keeps what has been done, so the run can be resumed. It also has uv's cache, and needs 30 GB.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

from benchmarks.survey_requests import OPERATIONS, PRELUDE, REQUESTS
from gpu_arch.base.files import write_atomically
from gpu_arch.base.names import normalize, required_name

#: A GPU, and the CUDA of its driver.
MACHINES = [("8.6", "12.8"), ("6.1", "12.9"), ("7.0", "12.9"), ("12.0", "13.5"), ("8.6", "11.8")]
GPU_ARCH = [sys.executable, "-m", "gpu_arch"]
#: NVIDIA's stub sdists download from its own index, and the others need a compiler.
NO_BUILDS = ["--only-binary", ":all:"]
PURE = "antlr4-python3-runtime docopt encodec jieba pylatexenc transformers-stream-generator"
PURE_SDISTS = [word for name in PURE.split() for word in ("--no-binary", name)]
WORKS, TOLD, SILENT = "works", "told", "broken in silence"
LONGEST_WAIT = 900
LEAST_FREE = 18e9


class Survey:
    def __init__(self, folder):
        self.folder = folder
        self.venv = folder / "venv"
        self.file = folder / "survey.json"
        self.saved = {"cells": {}, "errors": {}, "plain": {}}
        if self.file.exists():
            self.saved = json.loads(self.file.read_text())
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.variables = os.environ | {
            "PATH": path,
            "VIRTUAL_ENV": str(self.venv),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": "",
            "GPU_ARCH_TORCH_INDEX": "off",
            "GPU_ARCH_PREBUILT_INDEX": "off",
            "UV_CACHE_DIR": str(folder / "uv-cache"),
            "UV_LINK_MODE": "hardlink",
            "HF_HUB_OFFLINE": "1",
            "YOLO_OFFLINE": "1",
            "YOLO_CONFIG_DIR": str(folder),
            # Each environment has the same path, so most of its bytecode serves the next.
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        }
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, *command, **options):
        options |= {"capture_output": True, "text": True, "timeout": LONGEST_WAIT}
        return subprocess.run(command, cwd=self.folder, env=self.variables, **options)

    def uv(self, machine, *words, **options):
        """Plain uv if there is no machine."""
        if not machine:
            return self.run("uv", *words, *NO_BUILDS, *PURE_SDISTS, **options)
        ours = [*GPU_ARCH, "uv", *words, "--gpu", machine[0], "--driver", machine[1]]
        return self.run(*ours, *NO_BUILDS, *PURE_SDISTS, **options)

    def empty_environment(self):
        self.run("uv", "venv", "--clear", "--python", sys.executable, self.venv, check=True)

    def install(self, request, machine):
        """Type the one command. Return how it ended, and what the environment then has."""
        self.empty_environment()
        if shutil.disk_usage(self.folder).free < LEAST_FREE:
            self.run("uv", "cache", "clean", check=True)
        done = self.uv(machine, "pip", "install", *request.split())
        return done, self.run("uv", "pip", "freeze").stdout

    def operate(self, request):
        """The error with which the packages fail, or ""."""
        names = [normalize(required_name(word)) for word in request.split()]
        program = "\n".join([PRELUDE, *(OPERATIONS[name] for name in names)])
        done = self.run(self.venv / "bin" / "python", "-W", "ignore", "-c", program)
        return (done.stderr[-3000:] or f"exit code {done.returncode}") if done.returncode else ""

    @cache  # noqa: B019  (there is one survey, and it lasts as long as the process)
    def failing(self, pins, machine):
        """The packages that `check` does not pass."""
        (self.folder / "result.txt").write_text(pins)
        options = ["--no-deps", "--gpu", machine[0], "--driver", machine[1], "--json"]
        done = self.run(*GPU_ARCH, "check", "-r", "result.txt", *options)
        results = json.loads(done.stdout)["results"]
        return [result["name"] for result in results if result["verdict"] == "fails"]

    def outcome(self, request, machine):
        """Install a request, and use it unless the same environment has been used before."""
        done, pins = self.install(request, machine)
        if done.returncode:
            return {"refusal": done.stderr[-1500:]}
        preloads = "".join(path.read_text() for path in self.venv.glob("lib/*/*/_gpu_arch_*.py"))
        twins = sorted(path.stat().st_size for path in self.venv.glob("lib/*/*/onnxruntime/*/*.so"))
        key = hashlib.sha256(f"{request} {pins} {preloads} {twins}".encode()).hexdigest()
        if key not in self.saved["errors"]:
            self.saved["errors"][key] = self.operate(request)
        said = "".join(done.stderr.partition("gpu-arch: warning")[1:])[:3000]
        return {"pins": pins, "error": self.saved["errors"][key], "said": said}

    def cell(self, request, machine, is_ours):
        if not is_ours and request not in self.saved["plain"]:
            self.saved["plain"][request] = self.outcome(request, None)
        outcome = self.outcome(request, machine) if is_ours else self.saved["plain"][request]
        if "refusal" in outcome:
            return {"score": TOLD, "said": outcome["refusal"]}
        pins = outcome["pins"]
        cell = {"score": WORKS, "error": outcome["error"], "said": outcome["said"]}
        cell["torch"] = re.findall(r"^torch==\S+", pins, re.MULTILINE)
        cell["failing"] = self.failing(pins, machine)
        if cell["error"] or cell["failing"]:
            cell["score"] = TOLD if names_a_fault(cell, pins) else SILENT
        return cell

    def take(self, request, machine):
        for side, is_ours in (("plain uv", False), ("gpu-arch", True)):
            name = " | ".join([side, request, "/".join(machine)])
            if name not in self.saved["cells"]:
                self.saved["cells"][name] = self.cell(request, machine, is_ours)
                write_atomically(str(self.file), json.dumps(self.saved, indent=1))
                print(name, "|", self.saved["cells"][name]["score"], flush=True)


def names_a_fault(cell, pins):
    """Whether a warning names each package that `check` fails, and one that the error is in."""
    warnings = " ".join(re.findall(r"^gpu-arch: warning.*", cell["said"], re.MULTILINE))
    installed = re.findall(r"^[\w.-]+", pins, re.MULTILINE)
    missing = re.findall(r"No module named '(\w+)'", cell["error"])
    named = {name for name in installed + missing if re.search(rf" {name}[ ,]", warnings)}
    error = normalize(cell["error"])
    is_error_told = not error or any(name.removesuffix("-gpu") in error for name in named)
    return is_error_told and named.issuperset(cell["failing"])


def main(folder, requests):
    folder.mkdir(exist_ok=True)
    survey = Survey(folder)
    for machine in MACHINES:  # one machine's requests share most of their downloads
        for request in requests:
            survey.take(request, machine)
    shutil.rmtree(survey.venv, ignore_errors=True)
    for side in ("plain uv", "gpu-arch"):
        scores = {n: cell["score"] for n, cell in survey.saved["cells"].items() if side in n}
        print(side, dict(Counter(scores.values())))
    print(*(f"{SILENT}: {name}" for name, score in scores.items() if score == SILENT), sep="\n")


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or REQUESTS)
