"""What can be held without a compiler. `recipe/rehearse.sh` builds the recipes."""

import re
import sys

import pytest
import yaml
from packaging.requirements import Requirement

from gpu_arch import __version__
from gpu_arch.base.names import normalize
from tests.support.hosts import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RECIPES = ROOT / "recipe"


def bounds(lines):
    return {normalize(one.name): one.specifier for one in map(Requirement, lines)}


def test_the_recipe_has_the_project_s_version_and_dependencies():
    recipe = yaml.safe_load((RECIPES / "recipe.yaml").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ours = bounds([*project["dependencies"], f"python {project['requires-python']}"])
    del ours["isal"]  # optional
    assert recipe["context"]["version"] == __version__
    assert bounds(recipe["requirements"]["run"]) == ours


@pytest.mark.parametrize("recipe", ["conda-build/meta.yaml", "rattler-build/recipe.yaml"])
def test_the_example_declares_what_it_compiles(cli, recipe):
    targets = re.search(r'targets="([^"]*)"', (RECIPES / "example/src/build.sh").read_text())[1]
    snippet = cli("declare", targets, "--format", recipe.partition("/")[2]).stdout
    assert snippet.removeprefix("requirements:") in (RECIPES / "example" / recipe).read_text()
