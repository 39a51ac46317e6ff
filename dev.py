"""`python3 dev.py demo` shows the main job; `python3 dev.py test` runs every check.

Both set up what they need in `.venv`, and use the index that pip is configured with.
`python3 dev.py test --quick` takes under a minute, and needs no pip, conda or compiler.
`python3 dev.py windows` runs the commands in a Windows Python: natively, or on Debian under Wine.
`python3 dev.py gpu` launches small kernels on a real GPU, and needs nothing but its driver.
"""

import argparse
import ast
import hashlib
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Only metadata is read, by range requests where the index does not serve it apart.
DRY_RUN = ("--dry-run", "--ignore-installed", "--use-feature=fast-deps", "--quiet", "--report", "-")
# One more than there are cores, since some tests only wait, for a deadline or a download.
WORKERS = str((os.cpu_count() or 1) + 1)
CONNECTION = ("index-url", "cert", "client-cert", "proxy", "trusted-host", "timeout")


def module(*arguments, **options):
    return subprocess.run([PYTHON, "-m", *arguments], cwd=ROOT, **options)


def set_up(extras):
    stamp = VENV / f"ready{extras}"
    state = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == state:
        return
    print("Setting up .venv ...", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    for wanted in (("--upgrade", "pip"), ("--editable", f".{extras}")):
        done = module("pip", "install", "--quiet", *wanted, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr}The set-up failed; pip says why above.")
    stamp.write_text(state)


def main_index_only():
    """pip's settings for reaching its index, without local wheels, other indexes or constraints."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    listed = module("pip", "config", "list", capture_output=True, text=True).stdout.splitlines()
    for line in sorted(listed, key=lambda line: line.startswith(":env:")):
        key, _, value = line.partition(".")[2].partition("=")
        if key in CONNECTION:
            env[f"PIP_{key.upper().replace('-', '_')}"] = ast.literal_eval(value)
    return env | {"PIP_CONFIG_FILE": os.devnull}


def takes(*command, env):
    done = module(*command, *DRY_RUN, capture_output=True, text=True, env=env)
    notes = [line for line in done.stderr.splitlines() if "lazily downloaded" not in line]
    if done.returncode:
        return "nothing", notes
    chosen = [item["metadata"] for item in json.loads(done.stdout)["install"] if item["requested"]]
    return ", ".join(f"{package['name']} {package['version']}" for package in chosen), notes


def demo(args):
    set_up("")
    machine = [f"--gpu={gpu}" for gpu in args.gpu or ()]
    machine += [f"--driver={args.driver}"] if args.driver else []
    found = module("gpu_arch", "detect", "--json", *machine, stdout=subprocess.PIPE)
    if not found.stdout:
        return found.returncode
    cases = [(machine, "torch torchvision torchaudio"), (machine, "torch==2.1.2 torchvision")]
    if not json.loads(found.stdout)["gpus"]:
        print("No GPU was found, so this is for two cards that we name. --gpu names another.")
        cards = ("GTX 1060", "RTX 5090")
        cases = [
            ([f"--gpu={card}", *machine], case[1]) for card, case in zip(cards, cases, strict=True)
        ]
    env = main_index_only()
    for options, request in cases:
        print(f"\n$ pip install {request}", *(["   #", *options] if options else []), flush=True)
        unfiltered = env | {"GPU_ARCH_MODE": "off"}
        plain, _ = takes("pip", "install", *request.split(), env=unfiltered)
        print(f"Plain pip takes {plain}.", flush=True)
        ours, notes = takes("gpu_arch", "pip", "install", *options, *request.split(), env=env)
        print(*notes, f"With gpu-arch it takes {ours}.", sep="\n")
        if plain == "nothing" and request == cases[0][1]:
            return 1
    return 0


def set_up_tests():
    # The tests start Python hundreds of times, and compiling would be most of each start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    set_up("[test]")


def test(arguments):
    set_up_tests()
    checks = [("ruff", "check"), ("ruff", "format", "--check"), ("mypy",)] if not arguments else []
    for check in [*checks, ("pytest", "-q", "-n", WORKERS, "--dist", "worksteal", *arguments)]:
        print("$", *check, flush=True)
        if code := module(*check).returncode:
            return code
    return 0


def windows(arguments):
    set_up_tests()
    command = [PYTHON, "-m", "tests.windows", *arguments]
    if os.name == "nt":
        return subprocess.run(command, cwd=ROOT).returncode
    # In this process's place, so that a signal reaches what has to end Wine's server.
    os.chdir(ROOT)
    return os.execv(PYTHON, command)


def gpu(args):
    # Imported here, after the check of Python's version. It runs without .venv.
    from tests.hardware.runner import prove_on_hardware

    return prove_on_hardware(args.output, args.timeout)


def seconds(text):
    value = float(text)
    if not 0 < value <= 3600:
        raise argparse.ArgumentTypeError("give a number of seconds above 0 and up to 3600")
    return value


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "job",
        choices=("demo", "gpu", "test", "windows"),
        help="test and windows pass further words to pytest",
    )

    demo_options = parser.add_argument_group("demo")
    demo_options.add_argument(
        "--gpu", action="append", help="a card or a compute capability, like 'RTX 3090' or 8.6"
    )
    demo_options.add_argument("--driver", help="the driver's CUDA version, like 12.8")

    gpu_options = parser.add_argument_group("gpu")
    gpu_options.add_argument(
        "--output",
        type=Path,
        default=ROOT / "build" / "recordings",
        metavar="FOLDER",
        help="where the recordings go (build/recordings)",
    )
    gpu_options.add_argument(
        "--timeout",
        type=seconds,
        default=20,
        metavar="SECONDS",
        help="how long one fatbin may take before it counts as hung (20)",
    )

    arguments = parser.parse_args()
    if arguments.job == "gpu" and (arguments.gpu or arguments.driver):
        parser.error("gpu uses the real GPUs and driver; CUDA_VISIBLE_DEVICES chooses among them")
    return arguments


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("gpu-arch needs Python 3.10 or later.")
    if sys.argv[1:2] == ["test"]:
        sys.exit(test(sys.argv[2:]))
    if sys.argv[1:2] == ["windows"]:
        sys.exit(windows(sys.argv[2:]))
    arguments = parse_arguments()
    try:
        sys.exit(gpu(arguments) if arguments.job == "gpu" else demo(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
