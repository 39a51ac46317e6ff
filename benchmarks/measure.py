"""Times commands, for the benchmarks beside this file."""

import os
import statistics
import subprocess
import time


def once(command, **options):
    """Wall seconds, peak memory in MB, and the exit code."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), **quiet, **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, process.returncode


def compare(commands, rounds, **options):
    """Median seconds and peak memory of each command. They take turns, to share the noise."""
    results = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            seconds, memory, code = once(command, **options)
            if code:
                raise SystemExit(f"exit code {code} from {command}")
            results[name].append((seconds, memory))
    return {
        name: (statistics.median(run[0] for run in runs), max(run[1] for run in runs))
        for name, runs in results.items()
    }
