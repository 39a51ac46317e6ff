"""Imports point one way, and each host's internals are touched in few places."""

import ast
import re
import sys
from functools import cache

import pytest

from tests.support.hosts import ROOT

#: From the bottom up. A module imports only from its own package and from lower rows.
LAYERS = [
    {"gpu_arch", "gpu_arch.errors"},
    {"gpu_arch.base"},
    {"gpu_arch.model"},
    {"gpu_arch.base.settings", "gpu_arch.packages"},
    {"gpu_arch.report.words", "gpu_arch.report.commands"},
    {"gpu_arch.net", "gpu_arch.detect"},
    {"gpu_arch.scan", "gpu_arch.projects.manifests"},
    {"gpu_arch.catalog"},
    {"gpu_arch.context"},
    {"gpu_arch.evidence"},
    {"gpu_arch.linking"},
    {"gpu_arch.judge"},
    {"gpu_arch.resolve", "gpu_arch.toolkit"},
    {"gpu_arch.report"},
    {"gpu_arch.projects.check", "gpu_arch.doctor", "gpu_arch.matrix"},
    {"gpu_arch.projects.fix"},
    {"gpu_arch.cli"},
    {"gpu_arch.__main__", "pip_gpu_arch"},
    {"conda_gpu_arch"},
]
HEIGHT = {part: height for height, parts in enumerate(LAYERS) for part in parts}
PACKAGES = ("gpu_arch", "pip_gpu_arch", "conda_gpu_arch")


#: The packages that may look inside a flaw: the judge, and the one that words its messages.
FLAW_READERS = ("gpu_arch.judge.", "gpu_arch.report.")
_OF_A_FLAW, _OF_A_TEXT = {"kind", "reason", "identity"}, {"startswith", "endswith", "partition"}


def nodes():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield module, node


@cache
def imports():
    found = []
    for module, node in nodes():
        if isinstance(node, ast.Import):
            found += [(module, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(module, f"{node.module}.{alias.name}") for alias in node.names]
    return found


def part_of(module):
    names = module.split(".")
    parts = [".".join(names[:length]) for length in (3, 2)]
    return next((part for part in parts if part in HEIGHT), names[0])


def test_imports_point_down():
    ours = [pair for pair in imports() if part_of(pair[1]) in HEIGHT]
    assert len(ours) > 300
    assert [
        (module, imported)
        for module, imported in ours
        if part_of(module) != part_of(imported)
        and HEIGHT[part_of(imported)] >= HEIGHT[part_of(module)]
    ] == []


def looks_inside_a_flaw(node):
    """Tell a flaw by its name, and by the fields that it alone has, since types are not known."""
    if isinstance(node, ast.ImportFrom) and "gpu_arch.judge" in (node.module or ""):
        names = [alias.name for alias in node.names]
        is_of_kind = ".kinds" in node.module and any(map(str.isupper, names))
        return is_of_kind or bool({"Strength", "Certainty"}.intersection(names))
    if not isinstance(node, ast.Attribute):
        return False
    if node.attr in ("strength", "certainty"):
        return True
    owner = ast.unparse(node.value) if node.attr in _OF_A_FLAW | _OF_A_TEXT else ""
    if node.attr in _OF_A_TEXT:
        return "flaw" in owner
    return bool(re.search(r"flaw|refusal|clash|^(last|worst)$", owner))


def test_only_the_judge_reads_a_flaws_kind_strength_certainty_or_wording():
    readers = {module for module, node in nodes() if looks_inside_a_flaw(node)}
    assert {"gpu_arch.judge.decision", "gpu_arch.judge.wheels"} <= readers
    # `linking` cannot import a flaw. The certainty that it reads is of its own facts.
    allowed = (*FLAW_READERS, "gpu_arch.linking.")
    assert [module for module in readers if not module.startswith(allowed)] == []


def test_only_the_hook_imports_pip_and_only_the_plugin_imports_conda():
    importers = {module for module, name in imports() if name.startswith("pip.")}
    assert {module.rpartition(".")[0] for module in importers} == {"pip_gpu_arch.hook"}
    assert {part_of(module) for module, name in imports() if name.startswith("conda.")} == {
        "conda_gpu_arch"
    }


@pytest.mark.parametrize("module", ["pip_gpu_arch.hook", "pip_gpu_arch.helper.install"])
def test_an_install_loads_nothing_of_the_command(run, module):
    loaded = set(
        run(sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    )
    assert module in loaded
    assert not loaded & {"gpu_arch.cli", "rich", "unearth", "pynvml", "pip"}


def test_the_shipped_rules_are_read_without_the_model(run):
    program = "import sys, gpu_arch.catalog.store as store; store.Catalog(); print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", program).stdout.split())
    assert "gpu_arch.catalog.rules" in loaded
    assert "gpu_arch.model" not in loaded
