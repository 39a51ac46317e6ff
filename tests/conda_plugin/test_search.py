"""The search on its own, around a solver that tries every combination. No conda is loaded."""

from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_arch.base.settings import Settings
from gpu_arch.catalog.rules import Rules
from gpu_arch.judge.conda.builds import artifact_of
from gpu_arch.judge.conda.records import Solution, by_name
from gpu_arch.judge.conda.search import Search
from gpu_arch.judge.conda.sets import Members, Request
from gpu_arch.judge.filter import Assessment
from gpu_arch.model import Evidence, KernelSet, Machine, Outcome, Verdict


class Build(NamedTuple):
    name: str
    version: str
    fits: bool = True
    #: Whether its verdict is known before the solver chooses it.
    listed: bool = True
    #: The builds that it cannot be installed with, as names and versions.
    conflicts: frozenset = frozenset()
    build = "0"
    subdir = "linux-64"
    fn = ""
    depends = constrains = ()

    def get(self, _field, default):
        return default


class Verdicts:
    context = SimpleNamespace(machine=Machine.of("6.1"), rules=Rules([]), settings=Settings())

    def offered(self, build, read):
        if build.fits or not (build.listed or read):
            return None
        verdict = Verdict(Outcome.FAILS, "", Evidence.MEASURED)
        return Assessment(artifact_of(build), KernelSet(), verdict, rejected=True)

    def installed(self, build, _prefix):
        return self.offered(build, read=True)


class Solver:
    def __init__(self, builds, installed=(), newest_only=False):
        self.builds = sorted(builds, key=lambda build: build.version, reverse=True)
        self.names = sorted(by_name(builds))
        self.installed = by_name(installed)
        self.narrow = newest_only
        self.solves = 0

    def offered(self, name):
        builds = [build for build in self.builds if build.name == name]
        return builds[:1] if self.narrow else builds

    def widen(self):
        was_narrow, self.narrow = self.narrow, False
        return was_narrow

    def solve(self, excluded=(), replaced=()):
        self.solves += 1
        choices = []
        for name in self.names:
            if name in self.installed and self.installed[name] not in replaced:
                choices.append([self.installed[name]])
            else:
                choices.append([b for b in self.offered(name) if b not in (*excluded, *replaced)])
        for builds in product(*choices):
            taken = {(build.name, build.version) for build in builds}
            if not any(build.conflicts & taken for build in builds):
                return Solution(by_name(builds))
        return None


def search_of(solver, **request):
    return Search(solver, Members(Verdicts(), Request(solver.names, **request), solver.installed))


def improved(solver, **request):
    """The versions that are taken. None if the request is refused."""
    own = solver.solve()
    found = own and search_of(solver, **request).improve(own)
    return versions(found.solution) if found and not found.settled.refusal else None


def versions(solution):
    return solution and {name: build.version for name, build in solution.packages.items()}


def test_a_solution_that_fits_is_returned_as_it_is():
    solver = Solver([Build("lib", "2"), Build("lib", "1", fits=False)])
    own, search = solver.solve(), search_of(solver)
    assert search.improve(own).solution is own
    assert (solver.solves, search.set_aside) == (1, [])


@pytest.mark.parametrize(("listed", "solves"), [(True, 2), (False, 6)])
def test_known_misfits_cost_one_solve_together_and_unknown_ones_one_each(listed, solves):
    solver = Solver([Build(name, n, n == "1", listed) for name in "ab" for n in "123456"])
    assert (improved(solver), solver.solves) == ({"a": "1", "b": "1"}, solves)


def test_only_the_builds_that_the_solver_chose_count_as_set_aside():
    solver = Solver([Build("lib", "3", False), Build("lib", "2"), Build("lib", "1", False)])
    search = search_of(solver)
    search.improve(solver.solve())
    assert [exclusion.flaw.culprit.version for exclusion in search.set_aside] == ["3"]


@pytest.mark.parametrize(("replace", "version"), [((), "2"), (["lib"], "1")])
def test_an_installed_misfit_goes_only_if_it_is_to_be_replaced(replace, version):
    misfit = Build("lib", "2", False)
    solver = Solver([misfit, Build("lib", "1")], installed=[misfit])
    assert improved(solver, replace=replace) == {"lib": version}


def test_an_installed_misfit_that_the_command_holds_in_place_is_no_ground_for_a_refusal():
    misfit = Build("lib", "2", False)
    solver = Solver([misfit, Build("lib", "1")], installed=[misfit])
    solver.solve = lambda *_: Solution({"lib": misfit})
    assert improved(solver, replace=["lib"]) == {"lib": "2"}


@pytest.mark.parametrize(("any_toolkit", "version"), [(False, "12"), (True, "13")])
def test_a_toolkit_that_the_user_chose_stays(any_toolkit, version):
    solver = Solver([Build("cuda-version", "13", False), Build("cuda-version", "12")])
    assert improved(solver, any_toolkit=any_toolkit) == {"cuda-version": version}


def test_an_index_of_the_newest_builds_is_widened_before_giving_up():
    solver = Solver([Build("lib", n, n == "1") for n in "12345"], newest_only=True)
    assert (improved(solver), solver.solves) == ({"lib": "1"}, 3)


def test_a_trial_leaves_the_search_as_it_was():
    newest = Build("lib", "3")
    solver = Solver([newest, Build("lib", "2", False), Build("lib", "1")])
    search = search_of(solver)
    assert versions(search.trial(solver, without=[newest]).solution) == {"lib": "1"}
    assert versions(search.trial(solver).solution) == {"lib": "3"}
    assert search.set_aside == []


@st.composite
def channels(draw):
    releases = list(product("abc", "123"))
    builds = []
    for name, version in releases:
        rivals = [release for release in releases if release[0] != name]
        conflicts = draw(st.frozensets(st.sampled_from(rivals), max_size=2))
        builds.append(Build(name, version, draw(st.booleans()), draw(st.booleans()), conflicts))
    return builds


@given(channels())
def test_the_loop_ends_where_a_channel_without_misfits_would(builds):
    solver = Solver(builds)
    without_misfits = Solver([build for build in builds if build.fits])
    without_misfits.names = solver.names
    assert improved(solver) == versions(without_misfits.solve())
    assert solver.solves <= 1 + sum(not build.fits for build in builds)
