"""Runs `gpu-arch scan`, which shows the GPU targets in a package, a library or a folder."""

from __future__ import annotations

import argparse

from gpu_arch.base.locations import is_url, redact
from gpu_arch.cli import command, output
from gpu_arch.errors import InputError
from gpu_arch.evidence.contents import core_libraries_of, measured_kernels
from gpu_arch.model import KernelSet
from gpu_arch.scan import Library, Scan, scan


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("locations", nargs="+", metavar="PATH-OR-URL")
    command.add_offline_option(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    for location in args.locations:
        if is_url(location) and args.offline:
            raise InputError(f"cannot fetch {redact(location)} with --offline")
    rules = command.context_of(args).rules
    files = []
    for location in args.locations:
        path = redact(location)
        result = scan_location(location, args)
        core = core_libraries_of(result, rules)
        kernels = measured_kernels(result, rules)
        files.append(_file_json(path, result, kernels, core))
        if not args.json:
            _print(path, result, kernels, core)
    if args.json:
        output.print_json(files=files)
    return command.FINE


def scan_location(location: str, args: argparse.Namespace) -> Scan:
    """Scan a path or a URL, with a progress bar."""
    index = command.index_of(args) if is_url(location) else None
    with output.progress_bar(f"reading {redact(location).rpartition('/')[2]}") as progress:
        return scan(location, progress=progress, opener=index.opener if index else None)


def _isa_versions(library: Library) -> list[str]:
    targets = [target for group in library.groups for target in group.targets]
    versions = {target.isa for target in targets if target.isa}
    return list(map(str, sorted(versions)))


def _file_json(
    path: str, result: Scan, kernels: KernelSet, core: list[Library]
) -> dict[str, object]:
    return {
        "path": path,
        "name": result.package.name or None,
        "version": result.package.version or None,
        "targets": list(map(str, kernels.targets)),
        "cuda": kernels.cuda if result.libraries else None,
        "groups": [
            {"targets": list(map(str, sorted(group.targets))), "bytes": group.size}
            for group in kernels.groups
        ],
        "libraries": [_library_json(library, library in core) for library in result.libraries],
    }


def _library_json(library: Library, is_core: bool) -> dict[str, object]:
    return {
        "name": library.name,
        "targets": list(map(str, library.shares)),
        "shares": {str(target): round(share, 6) for target, share in library.shares.items()},
        "ptx_isa": _isa_versions(library),
        "fatbins": library.fatbins,
        "bytes": library.size,
        "core": is_core,
    }


def _print(path: str, result: Scan, kernels: KernelSet, core: list[Library]) -> None:
    output.print_line(output.styled(path, "bold"))
    if not result.libraries:
        output.print_line("No CUDA code.")
        return
    summary = " ".join(map(str, kernels.targets)) or "only LTO IR"
    if kernels.cuda:
        summary += f"; needs CUDA {kernels.cuda}"
    output.print_line(f"Kernel set: {summary}")
    rows = []
    for library in result.libraries:
        name = library.name.rpartition("/")[2]
        if library in core:
            name += " (core)"
        isa = " ".join(_isa_versions(library)) or "-"
        targets = " ".join(f"{target}{_share(share)}" for target, share in library.shares.items())
        rows.append((name, str(library.fatbins), f"{library.size / 1e6:.1f}", isa, targets))
    headings = ("Library", "Fatbins", "MB", "PTX ISA", "Targets (share of the bytes, if not all)")
    output.print_table(headings, rows)


def _share(share: float) -> str:
    if share > 0.995:
        return ""
    if share < 0.01:
        return "(<1%)"
    return f"({share:.0%})"


COMMAND = command.Command(
    "show the kernels in a wheel, conda package, library or folder", _configure, _run
)
