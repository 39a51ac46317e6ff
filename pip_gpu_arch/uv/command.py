"""The `gpu-arch uv` command."""

from __future__ import annotations

import argparse

from gpu_arch.cli.command import Command
from pip_gpu_arch.uv.dispatch import main

_HELP = (
    "gpu-arch uv runs uv without the wheels that do not fit the GPUs.\n"
    "It takes all of uv's arguments, and --gpu GPU, --driver VERSION and --torch-index auto."
)


def _run(args: argparse.Namespace) -> int:
    if args.arguments in ([], ["-h"], ["--help"]):
        print(_HELP, flush=True)
    return main("uv", args.arguments)


COMMAND = Command("run uv, without the wheels that do not fit the GPUs", None, _run)
