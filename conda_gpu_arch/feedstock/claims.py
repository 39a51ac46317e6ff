"""Reads what a package's record says about GPUs.

conda's `MatchSpec` is not at hand in a recipe's test environment, so the part of its language that
can apply to a `major.minor` is read here. The tests hold it to conda's and rattler's answers.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from conda_gpu_arch.feedstock.reach import MINORS
from conda_gpu_arch.feedstock.spec import METAPACKAGE, VIRTUAL_PACKAGE
from gpu_arch.errors import InputError
from gpu_arch.model import Capability

Test = Callable[[Capability], bool]

_MAX_LENGTH = 2000
_MAX_DEPTH = 20
_NAME = re.compile(r"\s*(?:\S+::)?([\w.-]+)(.*)", re.DOTALL)
_BRACKETS = re.compile(r"""\[\s*version\s*=\s*(["']?)([^"'\]]*)\1\s*\]""")
_COMPARISON = re.compile(r"(==|!=|<=|>=|~=|<|>|=|)(\d\w{0,9}(?:\.\w{1,9}){0,5})(\.?\*)?", re.ASCII)
_COMPONENT = re.compile(r"(\d*)(?:(a|b|rc|dev)\d*)?", re.ASCII)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Claim:
    """The lines of a record that restrict the GPU. All of them must hold."""

    lines: tuple[str, ...]
    tests: tuple[Test, ...]

    @classmethod
    def of(cls, specs: Iterable[str]) -> Claim:
        found = {spec: test for spec in specs if (test := _read(spec))}
        return cls(tuple(found), tuple(found.values()))

    def accepts(self, capability: Capability) -> bool:
        return all(test(capability) for test in self.tests)

    def __str__(self) -> str:
        return " and ".join(self.lines)


def _read(spec: str) -> Test | None:
    match = _NAME.match(spec)
    if not match or (name := match[1].lower()) not in (VIRTUAL_PACKAGE, METAPACKAGE):
        return None
    try:
        versions, build = _version_and_build(match[2])
        test = None if versions in ("", "*") else _expression(versions)
    except ValueError:
        raise InputError(
            f"cannot read the declaration {spec[:100]!r}; "
            f"write it like '{VIRTUAL_PACKAGE} >=7.5,<13'"
        ) from None
    if name == VIRTUAL_PACKAGE:
        return test if fnmatchcase("0", build) else lambda _: False
    if not test:
        return None
    # Any version of the metapackage will do for the solver, and each asks only for a floor.
    versions_of_it = (Capability(major, minor) for major in range(100) for minor in MINORS)
    floor = next(filter(test, versions_of_it), None)
    return lambda capability: floor is not None and capability >= floor


def _version_and_build(text: str) -> tuple[str, str]:
    if len(text) > _MAX_LENGTH:
        raise ValueError(text)
    text = " ".join(text.split())
    if brackets := _BRACKETS.fullmatch(text):
        text = brackets[2]
    text = re.sub(r"(?<=[<>=,|(]) | (?=[,|)])", "", text)
    versions, *build = re.split(r" |(?<=[\w*])=", text.strip())
    if len(build) > 1 or re.search(r"[^\w.*+]", "".join(build)):
        raise ValueError(text)
    return versions, "".join(build) or "*"


def _expression(text: str) -> Test:
    tokens = re.findall(r"[,|()]|[^,|()]+", text)[::-1]
    test = _either(tokens, 0)
    if tokens:
        raise ValueError(text)
    return test


def _either(tokens: list[str], depth: int) -> Test:
    """Takes `a,b|c` off the end of `tokens`. The comma binds tighter."""
    choices = [[_term(tokens, depth)]]
    while tokens and tokens[-1] in ",|":
        if tokens.pop() == "|":
            choices.append([])
        choices[-1].append(_term(tokens, depth))
    return lambda capability: any(all(test(capability) for test in tests) for tests in choices)


def _term(tokens: list[str], depth: int) -> Test:
    if not tokens or depth > _MAX_DEPTH:
        raise ValueError(tokens)
    if (token := tokens.pop()) != "(":
        return _comparison(token)
    test = _either(tokens, depth + 1)
    if not tokens or tokens.pop() != ")":
        raise ValueError(tokens)
    return test


def _comparison(text: str) -> Test:
    if text == "*":
        return lambda _: True
    if not (match := _COMPARISON.fullmatch(text)):
        raise ValueError(text)
    sign, version, star = match.groups()
    bound = list(map(_component, version.split(".")))
    if sign == "~=" and len(bound) < 2:
        raise ValueError(text)
    padded = [*bound, (0, 0)] if len(bound) < 2 else bound

    def test(capability: Capability) -> bool:
        mine = [(capability.major, 0), (capability.minor, 0), *[(0, 0)] * (len(padded) - 2)]
        if sign in _ORDERS:
            return bool(_ORDERS[sign](mine, padded))
        if sign == "~=":
            return mine >= padded and mine[: len(bound) - 1] == bound[:-1]
        same = mine[: len(bound)] == bound if star or sign == "=" else mine == padded
        return same != (sign == "!=")

    return test


def _component(text: str) -> tuple[int, int]:
    """Letters mark a pre-release, which sorts just below its number: `<13.0a0`."""
    if not (match := _COMPONENT.fullmatch(text.lower())):
        raise ValueError(text)
    return int(match[1] or 0), -1 if match[2] else 0
