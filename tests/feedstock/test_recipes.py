"""What can be held without a compiler. `recipe/rehearse.sh` builds the recipes."""

import re
import sys
from importlib.metadata import packages_distributions

import pytest
import yaml
from packaging.requirements import Requirement

from gpu_arch import __version__
from gpu_arch.base.names import normalize
from tests.support.hosts import ROOT
from tests.support.packages import binary, conda_package

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RECIPES = ROOT / "recipe"
RECIPE = yaml.safe_load((RECIPES / "recipe.yaml").read_text())


def bounds(lines):
    return {normalize(one.name): one.specifier for one in map(Requirement, lines)}


def needs_of(output):
    return bounds(line for line in output["requirements"]["run"] if "${{" not in line)


def test_the_recipe_has_the_project_s_version_and_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ours = bounds(project["dependencies"])
    del ours["isal"]  # optional
    scanner, whole = RECIPE["outputs"]
    assert RECIPE["context"]["version"] == __version__
    assert needs_of(scanner) | needs_of(whole) == ours


def test_the_scanner_s_commands_run_with_only_its_dependencies(run, tmp_path):
    """Each module of a package that only the other output brings is barred."""
    others = {*needs_of(RECIPE["outputs"][1]), "isal"}
    barred = []
    for module, names in packages_distributions().items():
        if others.intersection(map(normalize, names)):
            barred.append(module)
    assert {"yaml", "unearth", "resolvelib", "pynvml"} <= set(barred)

    files = {"lib/libfoo.so": binary("turing_to_blackwell")}
    package = conda_package(tmp_path, "foo", "1", files=files, constrains=["__cuda_arch 8.*"])
    program = f"import sys; sys.modules.update(dict.fromkeys({barred})); import gpu_arch.cli"
    commands = re.findall(r"(\w+) =", (RECIPES / "scanner/entry_points.txt").read_text())
    assert commands == ["scan", "verify"]
    for command in commands:
        done = run(sys.executable, "-c", program + "; gpu_arch.cli.main()", command, package)
        assert (done.stderr, "sm_75" in done.stdout) == ("", True)
    url = "http://127.0.0.1:1/foo-1-0.conda"
    done = run(sys.executable, "-c", program + "; gpu_arch.cli.main()", "scan", url)
    assert "install gpu-arch in full" in done.stderr


@pytest.mark.parametrize("recipe", ["conda-build/meta.yaml", "rattler-build/recipe.yaml"])
def test_the_example_declares_what_it_compiles(cli, recipe):
    path = RECIPES / "example" / recipe
    (variant,) = cli("declare", path, "--platform", "linux-64", "--json").json["variants"]
    assert f"- {variant['spec']}\n" in path.read_text()
