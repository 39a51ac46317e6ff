"""Runs `gpu-arch constraints`, which bars the unfit releases for installers that have no hook."""

from __future__ import annotations

import argparse
import json
import re
from dataclasses import replace
from functools import partial
from itertools import dropwhile

from packaging.version import Version

from gpu_arch.base.files import check_replaceable, save
from gpu_arch.base.names import PYPI, required_name
from gpu_arch.base.terminal import printable
from gpu_arch.catalog.rows import CatalogBuild
from gpu_arch.catalog.rules import FILTER, Rule
from gpu_arch.cli import command, output
from gpu_arch.context import Context
from gpu_arch.doctor.mamba import conda_pins
from gpu_arch.errors import InputError
from gpu_arch.evidence.ladder import unfit_releases
from gpu_arch.judge.conda.records import TOOLKIT
from gpu_arch.judge.filter import BuildFilter
from gpu_arch.packages.interpreter import Interpreter, version_of
from gpu_arch.packages.platforms import ANY_PLATFORM

_LIMITS = (
    "Releases that the catalog has not measured, direct URLs and local wheels are not excluded.",
    "Excluding 2.7.0 also excludes 2.7.0+cu128: for PyTorch's own indexes, pass --index-tag.",
    "A constraint cannot replace an installed build by another of the same version.",
)
_CONDA_LIMITS = (
    "Save this as conda-meta/pinned in an environment. For all of them, run",
    "`gpu-arch setup`. Only cuDNN and the toolkit are pinned, since a pin on another",
    "package would bar its CPU builds too. `gpu-arch doctor` checks what was installed.",
)
_PASTE_TABLE = "leave out -o and paste the table into it, or replace all of it with --force"
_NAME_ANOTHER = "name another file, or replace it with --force"
_HEADING = "# From gpu-arch, for "
#: micromamba reads a comment in `conda-meta/pinned` as a spec, and then fails every install. So
#: the heading of that format is a pin which bars nothing.
_CONDA_HEADING = "gpu-arch >=0"
#: A line below the heading, in any format. It must fit what earlier releases wrote, too.
_OWN_LINE = re.compile(
    r"""\[tool\.uv\]|constraint-dependencies = \[|\]|no-build-package = \[[\w", .-]*\]"""
    r"""|--only-binary [\w.-]+|(?P<conda>[\w.-]+) (,?(<|>=?|!=)[\w.]+)+"""
    r"""|(  ")?(?P<pypi>[\w.-]+)(>=[\w.+]+,)?!=[\w.+]+(,!=[\w.+]+)*"""
    r"""( ; sys_platform == '\w+' and platform_machine == '\w+')?(",)?"""
)


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=("requirements", "uv", "conda"),
        default="requirements",
        help="a file for -c, a table for pyproject.toml, or pins for mamba and micromamba",
    )
    parser.add_argument("--index-tag", default="", metavar="TAG", help="like cu126")
    parser.add_argument("--platform", type=command.platform_option, help="default: this one")
    parser.add_argument("-o", "--output", help="write a file instead of printing")
    parser.add_argument(
        "--force", action="store_true", help="let -o replace a file that this command did not write"
    )
    command.add_machine_options(parser)
    command.add_offline_option(parser)
    command.add_json_option(parser)
    parser.set_defaults(python_version=None)


def _run(args: argparse.Namespace) -> int:
    context, interpreter = command.context_of(args), command.interpreter_of(args)
    if not command.has_gpu(context):
        context.say("this machine has no NVIDIA GPU, so nothing is excluded; name one with --gpu")
    if args.format == "conda":
        pins = conda_pins(context, interpreter.platform) if command.has_gpu(context) else {}
        lines, code = [f"{name} {versions}" for name, versions in pins.items()], command.FINE
    else:
        lines, code = _constraints(context, interpreter, args.index_tag.lower().lstrip("+"))
    limits = _CONDA_LIMITS if args.format == "conda" else _LIMITS
    text = _text(lines, args.format, context)

    if args.json:
        output.print_json(**output.machine_json(context.machine), constraints=lines, limits=limits)
    elif args.output:
        if not args.force:
            remedy = _PASTE_TABLE if args.format == "uv" else _NAME_ANOTHER
            check_replaceable(args.output, partial(_is_own_output, context), remedy)
        save(args.output, text)
    else:
        print(text, end="")
    if args.format == "conda" and not args.json:
        context.say(" ".join([f"these pins are for {context.machine}.", *limits]))
    return code


def _constraints(context: Context, interpreter: Interpreter, tag: str) -> tuple[list[str], int]:
    """Return the lines, and the exit code."""
    rules = [rule for rule in context.rules if rule.action == FILTER]
    names = [name for rule in rules for name in rule.pypi]
    if tag and not any(row.index == tag for row in context.catalog.builds(PYPI, *names)):
        raise InputError(f"--index-tag: the catalog has no build tagged {tag!r}; try cu126")

    lines: list[str] = []
    code = command.FINE
    vocal, quiet = BuildFilter(context), BuildFilter(replace(context, say=lambda _: None))
    for rule in rules if command.has_gpu(context) else ():
        has_fit, has_misfit = False, False
        for name in rule.pypi:
            machine = (vocal if rule.foundation else quiet).machine_for(PYPI, name)
            rows = _rows_on_index(context, name, tag, interpreter.platform)
            unfit = set(map(version_of, unfit_releases(rows, machine, context.rules)))
            fit = {version_of(row.version) for row in rows} - unfit
            if unfit:
                lines.append(_constraint(name, rule, unfit, interpreter))
            has_misfit |= bool(unfit)
            has_fit |= any(version >= version_of(rule.placeholders_below) for version in fit)
        # Few of those who use the file need any one of the other projects.
        if has_misfit and not has_fit and rule.foundation:
            context.say(f"no release of {rule.name} fits {machine}, so all are excluded")
            code = command.FINDING
    return lines, code


def _is_own_output(context: Context, text: str) -> bool:
    """Tell whether a file is as this command left it. A line of the user's makes it theirs."""
    if not text.startswith((_HEADING, f"{_CONDA_HEADING}\n")):
        return False
    names = {TOOLKIT}
    for rule in context.rules.covered():
        if text.startswith(_HEADING) or rule.vendor_binaries:
            names.update(rule.pypi, rule.conda)

    body = text.splitlines()[1:]
    if text.startswith(_HEADING):
        body = list(dropwhile(lambda line: line.startswith("#"), body))
    for line in filter(None, body):
        match = _OWN_LINE.fullmatch(line)
        if not match or (match["conda"] or match["pypi"]) not in {None, *names}:
            return False
    return True


def _rows_on_index(context: Context, name: str, tag: str, platform: str) -> list[CatalogBuild]:
    rows = context.catalog.builds(PYPI, name)
    if not any(row.index for row in rows):
        tag = ""  # a publisher's index serves other packages as PyPI has them
    return [row for row in rows if row.platform in (platform, ANY_PLATFORM) and row.index == tag]


def _constraint(name: str, rule: Rule, unfit: set[Version], interpreter: Interpreter) -> str:
    floor = [f">={version_of(rule.placeholders_below)}"] if rule.placeholders_below else []
    excluded = sorted(unfit)
    system, machine = (interpreter.markers.get(k) for k in ("sys_platform", "platform_machine"))
    marker = f" ; sys_platform == '{system}' and platform_machine == '{machine}'" if system else ""
    return name + ",".join([*floor, *(f"!={version}" for version in excluded)]) + marker


def _text(lines: list[str], style: str, context: Context) -> str:
    if style == "conda":
        return "\n".join([_CONDA_HEADING, *lines, ""])
    comments = [f"{_HEADING}{printable(str(context.machine))}.", *(f"# {text}" for text in _LIMITS)]
    # Denied a wheel, an installer would fall back on an sdist that only fetches one, unchecked.
    stubs = []
    for name in map(required_name, lines):
        rule = context.rules.covering(PYPI, name)
        if rule and rule.stub_sdists:
            stubs.append(name)
    if style == "uv":
        entries = (f"  {json.dumps(line)}," for line in lines)
        lines = ["[tool.uv]", "constraint-dependencies = [", *entries, "]"]
        lines += [f"no-build-package = {json.dumps(stubs)}"] if stubs else []
    else:
        lines = [*lines, *(f"--only-binary {name}" for name in stubs)]
    return "\n".join([*comments, *lines, ""])


COMMAND = command.Command("print constraints for uv, pip-tools and mamba", _configure, _run)
