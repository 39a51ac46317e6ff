"""Runs `gpu-arch declare`, which writes the line that says which GPUs a package runs on."""

from __future__ import annotations

import argparse

from conda_gpu_arch.feedstock import subject
from conda_gpu_arch.feedstock.reach import Reach
from conda_gpu_arch.feedstock.spec import exact_spec, floor_spec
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
    reach = _measured(args) if any(map(subject.is_location, args.words)) else _listed(args)
    spec = exact_spec(reach)
    if not spec:
        raise InputError(
            "no GPU can load enough of its code to be declared; "
            "name the libraries that it cannot work without with --core"
        )
    if doubtful := reach.with_outcome(Outcome.DOUBTFUL):
        reason = reach.verdicts[doubtful[0]].reason
        say(f"note: left out as doubtful: {reach.describe(doubtful)}; {reason}")
    floor, let_in = reach.served[0], reach.describe(reach.wronged_by_floor)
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
    elif reach.future not in reach.served:
        say(f"note: `{as_floor}` also lets in future GPUs, for which it has no PTX")

    if args.format == "spec":
        text = as_floor if args.form == ARCH_FLOOR else spec
    elif args.form == ARCH_FLOOR:
        text = _snippet("host", f"{ARCH_FLOOR} {floor}.*")  # its run export is the floor
    else:
        text = _snippet("run" if args.form == _DEPENDENCY else _CONSTRAINTS_KEY[args.format], spec)
    if args.json:
        output.print_json(
            spec=spec,
            cuda_arch=floor_spec(reach),
            targets=list(map(str, reach.kernels.targets)),
            evidence=reach.kernels.evidence.value,
            text=text,
        )
    else:
        print(text)
    return command.FINE


def _snippet(section: str, line: str) -> str:
    return f"requirements:\n  {section}:\n    - {line}"


def _listed(args: argparse.Namespace) -> Reach:
    if args.core:
        raise InputError("--core names libraries of a package; give a package, or leave it out")
    found = parse_archlist(" ".join([*(args.flags or ()), *args.words]))
    for notice in found.notices:
        say(f"note: {notice}")
    return Reach(found.kernels, subject.target_platform(args))


def _measured(args: argparse.Namespace) -> Reach:
    location = next(filter(subject.is_location, args.words))
    if len(args.words) > 1 or args.flags:
        raise InputError(f"{location!r} is a path; give either one package or one list")
    found = subject.load(location, args)
    if not found.libraries:
        holds = "only LTO IR" if found.scan.libraries else "no CUDA code"
        raise InputError(
            f"{found.label} holds {holds}, so there is nothing to declare; "
            "give the package that has the kernels"
        )
    return found.reach


COMMAND = command.Command("write a recipe's line on __cuda_arch", _configure, _run)
