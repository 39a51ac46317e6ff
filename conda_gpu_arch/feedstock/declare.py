"""Runs `gpu-arch declare`, which writes the line that says which GPUs a package runs on."""

from __future__ import annotations

import argparse

from conda_gpu_arch.feedstock import subject
from conda_gpu_arch.feedstock.spec import Coverage, exact_spec, floor_spec
from gpu_arch.base.terminal import say
from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.judge.conda.records import ARCH_FLOOR
from gpu_arch.model import Outcome
from gpu_arch.model.archlist import NVCC_FLAGS, parse_archlist

_CONSTRAINT, _DEPENDENCY = "constraint", "dependency"
_CONSTRAINTS_KEY = {"meta.yaml": "run_constrained", "recipe.yaml": "run_constraints"}


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="LIST-OR-PACKAGE",
        help="a list for PyTorch, CMake or nvcc, like '7.5;8.6;9.0+PTX', or a built package",
    )
    parser.add_argument(
        "--format",
        choices=("spec", *_CONSTRAINTS_KEY),
        default="spec",
        help="the bare match spec (default), or a snippet for a recipe",
    )
    parser.add_argument(
        "--as",
        dest="form",
        choices=(_CONSTRAINT, _DEPENDENCY, ARCH_FLOOR),
        default=_CONSTRAINT,
        help="a run constraint (default), which lets a machine with no GPU install; a run "
        "dependency, which does not; or conda-forge's metapackage, which says only a floor",
    )
    parser.add_argument(
        "--platform",
        type=command.platform_option,
        help="like linux-aarch64, the only one where Jetsons count (default: the package's own, "
        "or else this one)",
    )
    subject.add_core_option(parser)
    command.add_offline_option(parser)
    command.add_json_option(parser)
    # A pasted list of compiler flags would otherwise be taken for unknown options of ours.
    for flag in (*NVCC_FLAGS, "-D"):
        parser.add_argument(
            flag, action="append", dest="flags", type=f"{flag} ".__add__, help=argparse.SUPPRESS
        )


def _run(args: argparse.Namespace) -> int:
    coverage = _coverage_of(args)
    spec = exact_spec(coverage)
    if not spec:
        raise InputError(
            "no GPU can load enough of its code to be declared; "
            "name the libraries that it cannot work without with --core"
        )
    if doubtful := coverage.with_outcome(Outcome.DOUBTFUL):
        reason = coverage.verdicts[doubtful[0]].reason
        say(f"note: left out as doubtful: {coverage.describe(doubtful)}; {reason}")
    floor, let_in = coverage.served[0], coverage.describe(coverage.let_in_by_floor)
    as_floor = f"{ARCH_FLOOR} >={floor}"
    if let_in:
        trouble = f"a floor cannot say this: `{as_floor}` would also let in {let_in}"
        if args.form == ARCH_FLOOR:
            raise InputError(f"{trouble}; leave out --as {ARCH_FLOOR}")
        say(f"note: {trouble}")
    elif args.form != ARCH_FLOOR:
        say(
            f"note: a floor is right for every GPU that exists, so conda-forge's `{as_floor}` "
            f"would do (--as {ARCH_FLOOR})"
        )
    elif coverage.future not in coverage.served:
        say(f"note: `{as_floor}` also lets in future GPUs, for which it has no PTX")

    if args.format == "spec":
        text = as_floor if args.form == ARCH_FLOOR else spec
    elif args.form == ARCH_FLOOR:
        # The metapackage's run export is the floor.
        text = f"requirements:\n  host:\n    - {ARCH_FLOOR} {floor}.*"
    else:
        section = "run" if args.form == _DEPENDENCY else _CONSTRAINTS_KEY[args.format]
        text = f"requirements:\n  {section}:\n    - {spec}"
    if args.json:
        output.print_json(
            spec=spec,
            cuda_arch=floor_spec(coverage),
            targets=list(map(str, coverage.kernels.targets)),
            evidence=coverage.kernels.evidence.value,
            text=text,
        )
    else:
        print(text)
    return command.FINE


def _coverage_of(args: argparse.Namespace) -> Coverage:
    """Judge the list of targets, or the package, that the arguments give."""
    location = next(filter(subject.is_location, args.words), None)
    if not location:
        if args.core:
            raise InputError("--core names libraries of a package; give a package, or leave it out")
        listed = parse_archlist(" ".join([*(args.flags or ()), *args.words]))
        for notice in listed.notices:
            say(f"note: {notice}")
        return Coverage(listed.kernels, subject.target_platform(args))
    if len(args.words) > 1 or args.flags:
        raise InputError(f"{location!r} is a path; give either one package or one list")
    found = subject.load(location, args)
    if not found.libraries:
        holds = "only LTO IR" if found.scan.libraries else "no CUDA code"
        raise InputError(
            f"{found.label} holds {holds}, so there is nothing to declare; "
            "give the package that has the kernels"
        )
    return found.coverage


COMMAND = command.Command("write a recipe's line on __cuda_arch", _configure, _run)
