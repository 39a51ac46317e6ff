"""Collects the flaws of a set, and picks an installer's action for each. Nothing here does I/O."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from importlib import import_module
from typing import NamedTuple

from gpu_arch.catalog.rules import Rules
from gpu_arch.judge import kinds
from gpu_arch.judge.flaw import Flaw, Mend, Move, Strength
from gpu_arch.judge.sets import Presence, ReleaseSet
from gpu_arch.model import Machine

Kind = Callable[[ReleaseSet, Machine, Rules], Iterable[Flaw]]

#: A search takes flaws in order, so a cause comes before what may follow from it. The modules of
#: `kinds` that are not named here come last.
_FIRST = ["misfits", "fallbacks", "companions", "kernels", "cuda_versions", "bounds", "overwritten"]


def find_kinds() -> list[Kind]:
    """Collect the `KINDS` of every module in `kinds`."""
    modules = list(_FIRST)
    for folder in kinds.__path__:
        for file in sorted(os.listdir(folder)):
            name, suffix = os.path.splitext(file)
            if suffix == ".py" and name[0].isalpha() and name not in modules:
                modules.append(name)
    found = []
    for name in modules:
        found += import_module(f"{kinds.__name__}.{name}").KINDS
    return found


KINDS = find_kinds()


def flaws(releases: ReleaseSet, machine: Machine, rules: Rules) -> list[Flaw]:
    found: list[Flaw] = []
    for kind in KINDS:
        found += kind(releases, machine, rules)
    return found


def by_kind(found: Iterable[Flaw]) -> list[list[Flaw]]:
    """Group the flaws that one message can tell together."""
    groups: dict[str, list[Flaw]] = {}
    for flaw in found:
        groups.setdefault(flaw.kind, []).append(flaw)
    return list(groups.values())


class Action(Enum):
    """What an installer does about a flaw. `search.settle` and `finishing` carry it out."""

    ACCEPT = auto()
    #: Resolve again without a release.
    RETRY = auto()
    #: Install the flaw's additions too.
    ADD = auto()
    #: Write the preload file, once the install is done.
    PRELOAD = auto()
    #: Install the culprit's files again, once the install is done.
    RESTORE = auto()
    REFUSE = auto()
    WARN = auto()


class Situation(NamedTuple):
    """What the user's command allows an installer to do."""

    #: False where the user only wants warnings, or cannot choose.
    may_choose: bool = True
    #: False with `--no-deps`.
    follows_dependencies: bool = True
    #: Whether the host may take another release of a package.
    may_move: Callable[[str], bool] = lambda name: True
    #: Whether the command brings a package, and does not merely keep it in a lock.
    brings: Callable[[str], bool] = lambda name: True
    #: Which of ADD, PRELOAD and RESTORE the host can do now, and the command allows.
    steps: Collection[Action] = ()


class _Role(Enum):
    """How a command is involved in a flaw."""

    #: It asks for the culprit, or installs a member that is involved.
    CAUSES = auto()
    #: The same, but the user has told the installer not to keep the set whole.
    NO_DEPS = auto()
    #: It breaks an installed package that the user did not name, which installers allow.
    LEAVES_BEHIND = auto()


#: Restoring comes first, since the files of another build tell nothing of what this one needs.
STEPS = (Action.RESTORE, Action.ADD, Action.PRELOAD)
#: The first action of a row that suits the flaw, and that the situation allows, is taken.
_ACTIONS = {
    (Strength.FILTER, _Role.CAUSES): (Action.RETRY, Action.REFUSE, Action.WARN),
    (Strength.FILTER, _Role.NO_DEPS): (Action.RETRY, Action.WARN),
    (Strength.FILTER, _Role.LEAVES_BEHIND): (Action.RETRY, Action.WARN),
    (Strength.PREFER, _Role.CAUSES): (Action.RETRY, Action.WARN),
    (Strength.PREFER, _Role.NO_DEPS): (Action.RETRY, Action.WARN),
    (Strength.PREFER, _Role.LEAVES_BEHIND): (Action.RETRY, Action.WARN),
    (Strength.WARN, _Role.CAUSES): (*STEPS, Action.WARN),
    (Strength.WARN, _Role.NO_DEPS): (Action.RESTORE, Action.PRELOAD, Action.WARN),
    (Strength.WARN, _Role.LEAVES_BEHIND): (Action.RESTORE, Action.PRELOAD, Action.WARN),
}


def action_for(flaw: Flaw, situation: Situation, has_retried: bool = False) -> Action:
    """Decide what to do about a flaw. `has_retried` says that none of its moves gave a result."""
    if not any(member.is_new or member.is_requested for member in flaw.involved):
        return Action.ACCEPT
    *cures, last_resort = _ACTIONS[flaw.strength, _role(flaw, situation)]
    for action in cures if situation.may_choose else ():
        if action is Action.RETRY and not has_retried and allowed_moves(flaw, situation):
            return action
        if action is Action.REFUSE and situation.brings(flaw.culprit.name):
            return action
        if action in situation.steps and _is_cured_by(action, flaw):
            return action
    return last_resort


def _is_cured_by(step: Action, flaw: Flaw) -> bool:
    if step is Action.RESTORE:
        return flaw.mend is Mend.REINSTALL and flaw.fails
    return flaw.needs_preload if step is Action.PRELOAD else bool(flaw.plain_additions)


def allowed_moves(flaw: Flaw, situation: Situation) -> list[Move]:
    """Return the moves that a retry may make, the best first."""
    moves = []
    for move in flaw.moves:
        if flaw.strength is Strength.PREFER:
            is_allowed = move.member.is_new
        elif move.member.presence is Presence.BYSTANDER:
            # Move it only if we, and not the user, changed the package that it depends on.
            is_our_doing = any(other.displaced for other in flaw.beside)
            is_allowed = move.member is flaw.culprit and is_our_doing
        else:
            is_allowed = _role(flaw, situation) is not _Role.LEAVES_BEHIND
        if is_allowed and situation.may_move(move.member.name):
            moves.append(move)
    return moves


def is_avoided(flaw: Flaw) -> bool:
    """Tell whether an installer would try for a set without the flaw, were it to bring it."""
    return Action.RETRY in _ACTIONS[flaw.strength, _Role.CAUSES]


def is_barred(flaw: Flaw) -> bool:
    """Tell whether an installer would sooner refuse than bring the flaw."""
    return Action.REFUSE in _ACTIONS[flaw.strength, _Role.CAUSES]


def _role(flaw: Flaw, situation: Situation) -> _Role:
    is_asked_for = flaw.culprit.is_requested or any(member.is_new for member in flaw.involved)
    if not is_asked_for or flaw.culprit.presence is Presence.BYSTANDER:
        return _Role.LEAVES_BEHIND
    if flaw.beside and not situation.follows_dependencies:
        return _Role.NO_DEPS
    return _Role.CAUSES
