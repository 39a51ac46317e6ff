"""Words what a look at an environment's files has found."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_arch.base.names import CONDA
from gpu_arch.judge.flaw import Flaw, Mend
from gpu_arch.report.commands import render

_REINSTALL = ("--force-reinstall", "--no-deps")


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


def has_every_symbol(framework: object, extension: object) -> str:
    return f"{framework}, which is installed, has every symbol that {extension} needs."
