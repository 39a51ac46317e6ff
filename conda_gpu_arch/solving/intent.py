"""What a request means for installed builds, and for the toolkit rule."""

from __future__ import annotations

from conda.base.constants import UpdateModifier

from conda_gpu_arch.solving.attempts import Attempts
from gpu_arch.names import required_name
from gpu_arch.policy.conda.builds import CondaBuilds
from gpu_arch.policy.conda.records import (
    ARCH_FLOOR,
    TOOLKIT,
    Environment,
    Record,
    is_toolchain,
    reach,
)
from gpu_arch.policy.conda.sets import asks_for_cpu


def chose_toolkit(attempts: Attempts, packages: Environment) -> bool:
    """Whether the user named or pinned this toolkit, or a compiler: perhaps for other machines."""
    for spec in (*attempts.specs, *attempts.pins, *attempts.history):
        record = packages.get(spec.name)
        if record and is_toolchain(spec.name) and spec.match(record):
            return True
    return False


def for_cpu(attempts: Attempts) -> list[str]:
    """Return the packages of which the user has asked for a CPU build, now or earlier."""
    specs = (*attempts.specs, *attempts.pins, *attempts.history)
    return [
        spec.name for spec in specs if asks_for_cpu(spec.name, str(spec.get_raw_value("build")))
    ]


def asked_for(attempts: Attempts, builds: CondaBuilds, packages: Environment) -> set[str]:
    """The packages that the request names, or reaches through a metapackage."""
    names = reach(packages, (spec.name for spec in attempts.specs), _stands_for)
    return names.union(*map(builds.family, names))


def replaceable(attempts: Attempts, asked: set[str]) -> list[set[str]]:
    """The installed packages that are to fit: all that the user may mean, then the least."""
    modifier = attempts.option("update_modifier")
    installed = attempts.installed
    if modifier == UpdateModifier.SPECS_SATISFIED_SKIP_SOLVE:
        return [set()]
    # A pin with a name alone tells conda to keep whichever build is installed.
    locked = {pin.name for pin in attempts.pins if pin.is_name_only_spec}
    least = asked.intersection(installed) - locked
    if modifier == UpdateModifier.UPDATE_ALL:
        most = set(installed)
    elif modifier == UpdateModifier.UPDATE_DEPS:
        most = reach(installed, least)
    else:
        most = reach(installed, least, _limits_gpus)
    most -= locked
    return [most, least] if most != least else [least]


def _limits_gpus(_parent: Record, child: Record) -> bool:
    return child.name in (TOOLKIT, ARCH_FLOOR)


def _stands_for(parent: Record, child: Record) -> bool:
    """A metapackage pins the exact build of a package of its own release."""
    pins = (spec.split() for spec in parent.depends if required_name(spec) == child.name)
    return parent.version == child.version and any(len(pin) == 3 for pin in pins)
