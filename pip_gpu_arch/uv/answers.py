"""Turns uv's answer, with what is installed beside it, into the set that the judge takes."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from gpu_arch.evidence.placeholders import is_placeholder_at
from gpu_arch.names import PYPI, normalize, required_name
from gpu_arch.packages.metadata import Package
from gpu_arch.policy.sets import Member, ReleaseSet, Standing
from gpu_arch.policy.wheels import Distribution, artifact_of
from pip_gpu_arch.helper.install import Install
from pip_gpu_arch.uv.output import Pin
from pip_gpu_arch.uv.question import Limits, Trial
from pip_gpu_arch.uv.view import View

_REQUESTS_AT_ONCE = 8


class Answers:
    """The first trial that it is given is uv's own choice, which the later ones displace."""

    def __init__(self, view: View, install: Install) -> None:
        self._view = view
        self._install = install
        self._rules = install.context.rules
        self._first: tuple[ReleaseSet, Trial, Limits] | None = None

    def release_set(self, trial: Trial, limits: Limits) -> ReleaseSet:
        files = self._view.covered_files(trial, limits)
        members = {}
        for pin in trial.pins.values():
            members[pin.name] = Member(self._package(pin, files.get(pin.name)))
        members = self._installed_beside(members, trial) | members
        if self._has_moved_framework(trial):
            for package in self._packages_without_rule(trial.pins.values(), limits):
                members[package.name] = Member(package)

        finished = []
        for name in sorted(members, key=self.rank):
            member = replace(members[name], is_requested=name in self._view.asked_for)
            member = self._with_what_it_displaces(member, trial, limits)
            finished.append(self._install.with_verdict(member, files.get(name)))
        releases = ReleaseSet(finished)
        self._first = self._first or (releases, trial, limits)
        return releases

    def rank(self, name: str) -> tuple[bool, bool, str]:
        """A framework is dealt with first, since the libraries under it move with it."""
        rule = self._rules.covering(PYPI, name)
        return bool(rule and rule.support_library), not (rule and rule.foundation), name

    def _package(self, pin: Pin, file: Distribution | None) -> Package:
        if file:
            return self._install.release(file)
        return Package(PYPI, pin.name, pin.version)

    def _has_moved_framework(self, trial: Trial) -> bool:
        first_pins = self._first[1].pins if self._first else trial.pins
        frameworks = filter(self._rules.is_framework, trial.pins)
        return any(first_pins.get(name) != trial.pins[name] for name in frameworks)

    def _packages_without_rule(self, among: Iterable[Pin], limits: Limits) -> list[Package]:
        """With their requirements, in which they may state a bound on the framework."""
        pins = []
        for pin in among:
            is_library = self._rules.is_support_library(PYPI, pin.name)
            if not is_library and not self._rules.covering(PYPI, pin.name):
                pins.append(pin)
        files = self._view.files(pins, limits).values()
        wheels = [artifact_of(file) for file in files if file.filename.endswith(".whl")]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self._view.with_requirements, wheels))

    def _installed_beside(self, new: dict[str, Member], trial: Trial) -> dict[str, Member]:
        led_to = set(self._view.asked_for)
        for member in new.values():
            led_to.update(normalize(required_name(text)) for text in member.package.requires)

        members = {}
        removed = trial.answer.removed
        for name, package in self._view.installed_releases.items():
            if name not in removed:
                standing = Standing.KEPT if name in led_to else Standing.BYSTANDER
                members[name] = Member(package, standing=standing)
        for name in self._view.asked_for.intersection(self._view.installed).difference(new):
            on_disk = partial(getattr, self._view.installed[name], "files")
            self._install.assess_installed(name, on_disk)
        return members

    def _with_what_it_displaces(self, member: Member, trial: Trial, limits: Limits) -> Member:
        if not self._first:
            return member
        first, first_trial, first_limits = self._first
        displaced = first.counterpart(member)
        if not displaced or displaced.version == member.version:
            return member
        is_framework_lost = any(map(self._rules.is_framework, first_trial.pins.keys() - trial.pins))
        if is_framework_lost and member.name in first_trial.pins:
            for package in self._packages_without_rule(
                [first_trial.pins[member.name]], first_limits
            ):
                displaced = replace(displaced, package=package)

        # uv names each extra that is asked of a release and that it lacks, whoever asks.
        lacking = trial.answer.extras_lacking(member.name)
        provided = lacking - first_trial.answer.extras_lacking(member.name)
        return replace(
            member,
            extras_asked=lacking,
            displaced=replace(displaced, extras_declared=provided),
            is_placeholder=member.is_new and self._is_placeholder(trial.pins[member.name], limits),
        )

    def _is_placeholder(self, pin: Pin, limits: Limits) -> bool:
        # A release with no files but with requirements is a metapackage.
        if self._rules.of(PYPI, pin.name) or not self._view.stands_alone(pin, limits):
            return False
        location = self._view.archive_of(pin, limits)
        return bool(location and is_placeholder_at(location, self._view.client.opener))
