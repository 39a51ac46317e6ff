"""Words what a look at an environment's files has found."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpu_arch.base.names import CONDA
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.linking.preload import MODULE
from gpu_arch.report.commands import render
from gpu_arch.report.words import listed

_REINSTALL = ("--force-reinstall", "--no-deps")
_WORTH_TELLING = 1_000_000


def warning(flaw: Flaw, installer: Sequence[str], is_direct: bool, is_verbose: bool) -> str:
    """Warn of a flaw after an install. `is_direct` says that its culprit came by path or URL."""
    remedy = filter(None, _remedy(flaw, installer, is_direct))
    return "\n".join([f"warning: {flaw}", *remedy, *(flaw.evidence if is_verbose else ())])


def _remedy(flaw: Flaw, installer: Sequence[str], is_direct: bool) -> list[str]:
    culprit = flaw.culprit
    if flaw.of_kernels:
        return ["`gpu-arch doctor` shows what would fit."]
    if flaw.mend is Mend.REINSTALL:
        if is_direct or "+" in culprit.version:
            return [f"To restore it, install the same file again, with {' '.join(_REINSTALL)}."]
        pin = f"{culprit.name}=={culprit.version}"
        return [f"To restore it: {render([*installer, *_REINSTALL, pin])}"]
    if flaw.additions:
        # Use the installer of the package that needs the addition.
        if flaw.involved[-1].package.ecosystem == CONDA:
            installer = ("conda", "install")
        return [f"To mend it: {render([*installer, *flaw.additions])}", flaw.cure]
    return [flaw.cure, "`gpu-arch doctor --fix` looks for one." if flaw.moves else ""]


def added(flaw: Flaw, size: int) -> str:
    megabytes = f" ({size / 1e6:,.0f} MB)" if size >= _WORTH_TELLING else ""
    return f"Added {_additions(flaw)}{megabytes}, which {flaw.culprit} needs."


def recorded(file: str, name: str) -> str:
    return f"Wrote the libraries that {name} needs into {file}."


def tried_in_vain(cause: str) -> str:
    return f"That was tried just now, and failed: {cause}"


def would_add(flaw: Flaw, is_applied: bool) -> str:
    """Tell of an addition that a command with no install, such as a dry run, does not show."""
    start = f"{flaw.culprit.name} also needs {_additions(flaw)}"
    if is_applied:
        return f"note: {start}, which the install would add."
    return f"warning: {start}, unless the machine has that. Add it to your requirements."


def _additions(flaw: Flaw) -> str:
    return listed([re.split("[=<>~]", text)[0] for text in flaw.additions])


def preloaded(flaw: Flaw) -> str:
    return f"Wrote {MODULE}.py, so that {flaw.culprit.name} finds NVIDIA's libraries."


def restored(flaw: Flaw) -> str:
    return f"Installed {flaw.culprit} again, since it {flaw.reason}."


def has_every_symbol(framework: object, extension: object) -> str:
    return f"{framework}, which is installed, has every symbol that {extension} needs."
