"""Implements `gpu-arch variant`, which prints a wheel's variant properties for its publisher."""

from __future__ import annotations

import argparse

from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of_scan
from gpu_arch.scan import scan
from pip_gpu_arch.variants import properties_of


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", metavar="WHEEL")
    parser.add_argument(
        "--core", action="append", metavar="PATTERN", help="a core library, like 'libfoo*.so'"
    )
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    with output.progress_bar(f"reading {args.wheel}") as progress:
        found = scan(args.wheel, progress=progress)
    if args.core and not found.core_libraries(args.core):
        raise InputError("--core matches no library with CUDA code; `gpu-arch scan` lists them")
    kernels = contents_of_scan(found, command.context_of(args).rules, args.core or ()).kernels
    if not kernels.groups:
        raise InputError(f"{args.wheel} has no CUDA code; publish it as the null variant")
    if args.json:
        output.print_json(properties=properties_of(kernels))
    else:
        print("\n".join(properties_of(kernels)))
    return command.FINE


COMMAND = command.Command("print a wheel's variant properties", _configure, _run)
