"""`python benchmarks/verdicts.py TABLE`: our verdicts against what others state or saw.

TABLE has tab-separated columns, and its header says which of three kinds it is:

- `fatbin`, `result`: launches on an H100 with driver 13.0, of the files in `fatbins` beside it.
- `project`, `version`, `cuda`, `supports_6.1_7.0_...`: Y, N or ? for each capability in that
  header, as the publisher states it, and the CUDA majors, such as `11/12`.
- `project`, `version`, `platform`, `compute_capability`, `driver`, `outcome`: users' reports.

Wheels that the catalog and the cache lack are read from pip's index. The exit code is 1 if a
working pair is `fails`, `doubtful` or `cpu`, or if a failed launch or report is said to work.
"""

import csv
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from gpu_arch.base.settings import load_settings
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.model import Machine, Outcome, Verdict
from gpu_arch.net.index import IndexOptions
from gpu_arch.packages.interpreter import Interpreter
from gpu_arch.projects.check.checker import Checker
from gpu_arch.projects.manifests.listing import Listing, Wanted

H100 = Machine.of("9.0", driver="13.0")
SUPPORTS = "supports_"


class Pair(NamedTuple):
    """A build and a GPU. `verdict` is None if the index has no such wheel."""

    label: str
    works: bool
    verdict: Verdict | None
    #: Whether it was seen. A publisher may well ship code for a GPU that it does not support.
    observed: bool = True

    @property
    def finding(self):
        if not self.verdict:
            return "no wheel"
        outcome = self.verdict.outcome
        if self.verdict.works if self.works else self.verdict.fails:
            return "agrees"
        if outcome is Outcome.UNKNOWN or (outcome is Outcome.DOUBTFUL and not self.works):
            return "undecided"
        return "WRONG" if self.works or self.observed else "missed"


CONTEXT = Context.create(load_settings())


def check(what, machine, platform="linux_x86_64"):
    """The result of `gpu-arch check --no-deps`, or None if the index has no such release."""
    listing = Listing(Interpreter((3, 11), platform), IndexOptions.configured())
    checker = Checker(CONTEXT.for_machine(machine), listing, False, follows=False)
    try:
        if "==" not in what:
            return checker.check_location(what)
        return checker.check_requirement(Wanted(Requirement(what)), None)
    except InputError:
        return None


def launches(rows, table):
    for row in rows:
        result = check(str(table.parent / "fatbins" / f"{row['fatbin']}.fatbin"), H100)
        yield Pair(row["fatbin"], row["result"] == "ran", result.verdict)


def statements(rows):
    (column,) = [name for name in rows[0] if name.startswith(SUPPORTS)]
    capabilities = column.removeprefix(SUPPORTS).split("_")
    for row in rows:
        requirement = f"{row['project']}=={row['version']}"
        result = check(requirement, Machine.of(*capabilities))
        cuda, lowest_major = result and result.kernels.cuda, row["cuda"].split("/")[0]
        if result and lowest_major.isdigit() and cuda != int(lowest_major):
            print(f"CUDA major: {requirement} is stated as {row['cuda']}, and reads {cuda}")
        for capability, stated in zip(capabilities, row[column], strict=True):
            if stated != "?":
                result = check(requirement, Machine.of(capability))
                label = f"{requirement} on {capability}"
                yield Pair(label, stated == "Y", result and result.verdict, observed=False)


def reports(rows):
    for row in rows:
        requirement = f"{row['project']}=={row['version']}"
        machine = Machine.of(row["compute_capability"], driver=row["driver"] or None)
        result = check(requirement, machine, row["platform"])
        label = f"{requirement} ({row['platform']}) on {row['compute_capability']}"
        yield Pair(label, row["outcome"] == "runs", result and result.verdict)


def pairs_in(table):
    with open(table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    if "fatbin" in rows[0]:
        return launches(rows, table)
    return reports(rows) if "outcome" in rows[0] else statements(rows)


def main(table):
    counts = Counter()
    for pair in pairs_in(Path(table)):
        truth = "works" if pair.works else "does not work"
        outcome = pair.verdict.outcome.value if pair.verdict else "-"
        counts[truth, pair.finding, outcome] += 1
        if pair.finding != "agrees":
            said = f"; {outcome}: {pair.verdict.reason}" if pair.verdict else ""
            print(f"{pair.finding}: {pair.label} {truth}{said}")
    print()
    for (truth, finding, outcome), count in sorted(counts.items()):
        print(f"{count:5}  {truth:15}{outcome:10}{finding}")
    return any(finding == "WRONG" for _, finding, _ in counts)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
