"""Runs `gpu-arch declare`, which writes the line that says which GPUs a package runs on."""

from __future__ import annotations

import argparse
from pathlib import Path

from conda_gpu_arch.feedstock import recipe, subject
from conda_gpu_arch.feedstock.spec import Coverage, exact_spec, floor_spec
from gpu_arch.base.terminal import Say, say
from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.judge.conda.records import ARCH_FLOOR
from gpu_arch.model import Outcome
from gpu_arch.model.archlist import NVCC_FLAGS, parse_archlist
from gpu_arch.packages.platforms import platform_of, subdir_of

_CONSTRAINT, _DEPENDENCY = "constraint", "dependency"
_CONSTRAINTS_KEY = {"meta.yaml": "run_constrained", "recipe.yaml": "run_constraints"}


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="LIST-PACKAGE-OR-RECIPE",
        help="a list for PyTorch, CMake or nvcc, like '7.5;8.6;9.0+PTX'; a built package; "
        "or a recipe",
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
        "all of a recipe's, or else this one)",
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
    if len(args.words) == 1 and not args.flags and not args.core:
        path = recipe.find_recipe(args.words[0])
        if path:
            return _run_for_recipe(path, args)

    coverage = _coverage_of(args)
    section, line = _declaration(coverage, args, say)
    text = line if args.format == "spec" else f"requirements:\n  {section}:\n    - {line}"
    if args.json:
        output.print_json(**_coverage_json(coverage), text=text)
    else:
        print(text)
    return command.FINE


def _run_for_recipe(path: Path, args: argparse.Namespace) -> int:
    """Print a line for each CUDA version and platform, and say for which it cannot be told."""
    subdir = subdir_of(args.platform) if args.platform else None
    section, lines = "", []
    rows: list[dict[str, object]] = []
    for build, variants in recipe.builds_of(path, subdir).items():
        row = {"subdir": build.subdir, "cuda": build.cuda, "arm_variant": build.arm_variant or None}
        try:
            found = recipe.list_of(path, build, variants)
            coverage = Coverage(found.listed.kernels, platform_of(build.subdir))
            section, line = _declaration(coverage, args, tell=lambda _: None)
        except InputError as error:
            say(f"error: cannot tell for {build}: {error}")
            rows.append({**row, "spec": None, "error": str(error)})
            continue
        rows.append({**row, **_coverage_json(coverage), "source": found.place, "error": None})
        if args.format == "spec":
            lines.append(f"{build} ({found.place}): {line}")
        elif args.format == "meta.yaml":
            lines.append(f"    - {line}  # [{build.condition}]")
        else:
            lines.append(f"    - if: {build.condition}\n      then: {line}")

    if lines and args.format != "spec":
        lines.insert(0, f"requirements:\n  {section}:")
    if args.json:
        output.print_json(variants=rows, text="\n".join(lines))
    elif lines:
        print("\n".join(lines))
    if any(row["error"] for row in rows):
        say("For those, build once and measure the result: gpu-arch declare PACKAGE")
        return command.FAILED
    return command.FINE


def _declaration(coverage: Coverage, args: argparse.Namespace, tell: Say) -> tuple[str, str]:
    """Return a section of a recipe's requirements, and the line for it."""
    spec = exact_spec(coverage)
    if not spec:
        raise InputError(
            "no GPU can load enough of its code to be declared; "
            "name the libraries that it cannot work without with --core"
        )
    if doubtful := coverage.with_outcome(Outcome.DOUBTFUL):
        reason = coverage.verdicts[doubtful[0]].reason
        tell(f"note: left out as doubtful: {coverage.describe(doubtful)}; {reason}")
    floor, let_in = coverage.served[0], coverage.describe(coverage.let_in_by_floor)
    as_floor = f"{ARCH_FLOOR} >={floor}"
    if let_in:
        trouble = f"a floor cannot say this: `{as_floor}` would also let in {let_in}"
        if args.form == ARCH_FLOOR:
            raise InputError(f"{trouble}; leave out --as {ARCH_FLOOR}")
        tell(f"note: {trouble}")
    elif args.form != ARCH_FLOOR:
        tell(
            f"note: a floor is right for every GPU that exists, so conda-forge's `{as_floor}` "
            f"would do (--as {ARCH_FLOOR})"
        )
    elif coverage.future not in coverage.served:
        tell(f"note: `{as_floor}` also lets in future GPUs, for which it has no PTX")

    if args.format == "spec":
        return "", as_floor if args.form == ARCH_FLOOR else spec
    if args.form == ARCH_FLOOR:
        return "host", f"{ARCH_FLOOR} {floor}.*"  # the metapackage's run export is the floor
    return "run" if args.form == _DEPENDENCY else _CONSTRAINTS_KEY[args.format], spec


def _coverage_json(coverage: Coverage) -> dict[str, object]:
    return {
        "spec": exact_spec(coverage),
        "cuda_arch": floor_spec(coverage),
        "targets": list(map(str, coverage.kernels.targets)),
        "evidence": coverage.kernels.evidence.value,
    }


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
    found = subject.load(location, args, command.context_of(args).rules)
    if not found.libraries:
        holds = "only LTO IR" if found.scan.libraries else "no CUDA code"
        raise InputError(
            f"{found.label} holds {holds}, so there is nothing to declare; "
            "give the package that has the kernels"
        )
    return found.coverage


COMMAND = command.Command("write a recipe's line on __cuda_arch", _configure, _run)
