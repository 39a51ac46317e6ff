"""`gpu-arch check`."""

from __future__ import annotations

import argparse

from gpu_arch.advice.wheels import Advisor
from gpu_arch.cli import command, output
from gpu_arch.doctor.check import Checker, Result
from gpu_arch.policy.messages import why


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", nargs="+", metavar="WHAT", help="a requirement, a file or a URL")
    command.add_machine_options(parser)
    command.add_interpreter_options(parser)
    command.add_offline_option(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    index = command.index_of(args)
    context, interpreter = command.context_of(args, index), command.interpreter_of(args)
    if not command.has_gpu(context):
        context.say("this machine has no NVIDIA GPU to judge for; name one with --gpu")
    results = list(map(Checker(context, interpreter, index).check, args.what))
    if args.json:
        machine = output.machine_json(context.machine)
        output.print_json(machine=machine, results=list(map(_result_json, results)))
    else:
        advisor = Advisor(context.catalog, context.machine, interpreter)
        output.print_line(f"For {context.machine}:")
        for result in results:
            _print(result, advisor)
    return command.FINDING if any(result.verdict.fails for result in results) else command.FINE


def _result_json(result: Result) -> dict[str, object]:
    verdict = result.verdict
    return {
        "asked": result.asked,
        "name": result.name,
        "version": result.version or None,
        "file": result.filename or None,
        "verdict": verdict.outcome.value,
        "evidence": verdict.evidence.value,
        "reason": verdict.reason,
        "targets": list(map(str, result.kernels.targets)),
        "cuda": result.kernels.cuda,
        "gpus": [
            {
                "capability": str(one.gpu.capability),
                "verdict": one.outcome.value,
                "reason": one.reason,
            }
            for one in verdict.gpus
        ],
        "brings": list(map(_result_json, result.brings)),
    }


def _print(result: Result, advisor: Advisor) -> None:
    outcome = result.verdict.outcome
    subject = f"{result.name} {result.version}".strip()
    padding = " " * (9 - len(outcome.value))
    output.print_line(output.outcome_text(outcome), padding, f"{subject}: {why(result.verdict)}")
    if result.verdict.fails:
        for suggestion in advisor.nearest(result.name, result.version):
            output.print_line(f"{'':9}this fits: {suggestion.command()}")


COMMAND = command.Command("say whether builds run on the GPUs", _configure, _run)
