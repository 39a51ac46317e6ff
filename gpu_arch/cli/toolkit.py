"""Runs `gpu-arch toolkit`, which says which CUDA compiler a build needs, and can fetch it."""

from __future__ import annotations

import argparse
import os
import sys

from gpu_arch.base.pythons import default_python, locate
from gpu_arch.cli import command, output
from gpu_arch.context import Context
from gpu_arch.doctor.python import inspect
from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.model import CudaVersion
from gpu_arch.toolkit import fetch
from gpu_arch.toolkit.answer import Compilers
from gpu_arch.toolkit.demand import Framework
from gpu_arch.toolkit.frameworks import framework_in, framework_name
from gpu_arch.toolkit.installed import CMAKE, Toolkit, all_toolkits, our_folder


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", metavar="PATH", help="the environment (default: the active one)"
    )
    parser.add_argument(
        "--cuda", metavar="VERSION", help="torch's CUDA, for a torch that the environment lacks"
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--install", action="store_true", help="fetch one, if none here serves")
    action.add_argument("--remove", action="store_true", help="delete those that were fetched")
    parser.add_argument("--yes", action="store_true", help="with --install, do not ask")
    command.add_machine_options(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    if args.json and (args.install or args.remove):
        raise InputError("--json only describes; leave it out, and run this again afterwards")
    if args.remove:
        removed = ", ".join(fetch.remove()) or "no toolkit"
        output.print_line(f"Removed {removed} from {our_folder()}.")
        return command.FINE

    context = command.context_of(args)
    command.require_gpu(context)
    compilers = _compilers(args, context)
    if args.install and not compilers.serving:
        if not compilers.can_be_fetched:
            raise GpuArchError(f"there is no toolkit to fetch. {compilers.cure()}")
        offer = fetch.offer_for(compilers.demand)
        output.print_line(
            f"nvcc {offer.release}, a gcc that it accepts and cuBLAS come from {fetch.CHANNEL}: "
            f"{offer.size / 1e6:,.0f} MB to download, and under four times that in {offer.prefix}."
        )
        if not args.yes and not command.agrees("Install it?"):
            return command.FINDING
        fetch.install(offer, show_progress=sys.stderr.isatty())
        compilers = _compilers(args, context)
    if args.json:
        _print_json(compilers)
    else:
        _print_text(compilers)
    return command.FINDING if compilers.trouble else command.FINE


def _compilers(args: argparse.Namespace, context: Context) -> Compilers:
    if args.cuda:
        framework = Framework(framework_name(context.rules), "", CudaVersion.parse(args.cuda))
        return Compilers(context, framework, os.environ)
    path = locate(args.python or default_python(os.curdir))
    python, findings = inspect(path, context.settings.timeout)
    if not python:
        cause = next(finding.summary for finding in findings if finding.is_problem)
        raise InputError(f"{path}: {cause}; check --python")
    return Compilers(context, framework_in(python.folders, context.rules), os.environ)


def _print_text(compilers: Compilers) -> None:
    demand = compilers.demand
    beside = f" and {demand.framework}" if demand.framework else ""
    need = f"a build needs nvcc {demand.lowest_release} or a later {demand.major}.x"
    output.print_line(
        f"For {demand.machine}{beside}, {need if demand.major else 'no nvcc serves'}."
    )
    for toolkit in all_toolkits(compilers.variables):
        reasons = [objection.reason for objection in compilers.objections(toolkit)]
        verdict = output.styled("no  ", "bold red") if reasons else output.styled("yes ", "green")
        remark = f": it {'; it '.join(reasons)}" if reasons else ""
        output.print_line(verdict, f"{toolkit} ({toolkit.origin}){remark}")
    if compilers.trouble:
        output.print_line(f"A build would fail: {compilers.trouble}.")
        output.print_line(compilers.cure())
    elif compilers.used != compilers.default:
        output.print_line(f"Builds by pip and uv get {compilers.used}.")

    # CMake reads other variables than torch.
    cmake = Compilers(compilers.context, None, compilers.variables, CMAKE)
    if cmake.trouble and not compilers.trouble:
        output.print_line(f"A build with CMake would fail: {cmake.trouble}. {cmake.cure()}")
    elif not cmake.trouble and cmake.used != cmake.default and cmake.default != compilers.default:
        output.print_line(f"Builds with CMake get {cmake.used}.")


def _print_json(compilers: Compilers) -> None:
    demand, framework = compilers.demand, compilers.demand.framework
    lowest = demand.lowest_release
    output.print_json(
        machine=output.machine_json(demand.machine),
        framework=framework
        and {
            "name": framework.name,
            "version": framework.version or None,
            "cuda": str(framework.cuda) if framework.cuda else None,
        },
        needed={"major": demand.major, "lowest": str(lowest) if lowest else None},
        toolkits=[_json(toolkit, compilers) for toolkit in all_toolkits(compilers.variables)],
        used=compilers.used.nvcc if compilers.used else None,
        trouble=compilers.trouble,
        cure=compilers.cure() if compilers.trouble else None,
    )


def _json(toolkit: Toolkit, compilers: Compilers) -> dict[str, object]:
    objections = compilers.objections(toolkit)
    gcc = compilers.gcc_for(toolkit)
    return {
        "nvcc": toolkit.nvcc,
        "version": str(toolkit.version),
        "origin": toolkit.origin,
        "host_compiler": gcc.path if gcc else None,
        "serves": not objections,
        "objections": [{"kind": fault.value, "text": reason} for fault, reason in objections],
    }


COMMAND = command.Command("say which CUDA compiler builds need, or fetch it", _configure, _run)
