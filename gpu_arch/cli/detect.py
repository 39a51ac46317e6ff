"""Runs `gpu-arch detect`, which shows the GPUs and the driver."""

from __future__ import annotations

import argparse

from gpu_arch.base.terminal import say
from gpu_arch.cli import command, output
from gpu_arch.detect import Status
from gpu_arch.model.architectures import generation


def _configure(parser: argparse.ArgumentParser) -> None:
    command.add_machine_options(parser)
    command.add_json_option(parser)


def _run(args: argparse.Namespace) -> int:
    found = command.context_of(args).detection
    if args.json:
        problems = [problem._asdict() for problem in found.problems]
        machine = output.machine_json(found.machine)
        output.print_json(status=found.status.value, **machine, problems=problems)
    elif found.status is Status.NO_GPU:
        output.print_line(f"No NVIDIA GPU: {found.problems[-1].text}.")
    elif found.machine.gpus:
        unnamed = "(named by you)" if found.status is Status.OVERRIDE else "(unnamed)"
        output.print_table(
            ("GPU", "Capability", "Generation"),
            (
                (gpu.name or unnamed, str(gpu.capability), generation(gpu.capability) or "unknown")
                for gpu in found.machine.gpus
            ),
        )
        driver = found.machine.driver
        output.print_line(f"Driver: CUDA {driver}" if driver else "Driver: not known")
    if found.status is Status.ERROR:
        say(
            f"error: cannot detect the GPUs ({found.trouble}); "
            "repair the driver, or name the GPUs in GPU_ARCH_OVERRIDE"
        )
        return command.FAILED
    if found.trouble:
        say(f"warning: {found.trouble}")
    return command.FINE


COMMAND = command.Command("show the GPUs and the driver", _configure, _run)
