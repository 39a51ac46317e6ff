"""A program that uses every command of c4cc0e4: its flags, exit codes and JSON fields.

`enable --user` and `shell-hook` are left out: CHANGELOG.md gives their upgrade steps.
"""

import json
import os
import re
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.promises.write_stored import NVCC
from tests.support.ecosystem import cuda_packages
from tests.support.hosts import Venv
from tests.support.packages import binary, conda_package, torch_wheel

pytestmark = pytest.mark.usefixtures("site_catalog")

MACHINE = "--gpu --driver"
PLAN = f"{MACHINE} --platform --python-version --torch-index --offline --json"
OPTIONS = {
    "catalog build": "--index-url --channel --folder --platform --core --output",
    "catalog merge": "--output",
    "catalog update": "--from --platform",
    "check": f"--requirement --extra --no-deps --installer {PLAN}",
    "constraints": f"--format --index-tag --platform --output --force {MACHINE} --offline --json",
    "declare": "--format --as --platform --core --offline --json",
    "detect": f"{MACHINE} --json",
    "disable": "--python --conda",
    "doctor": f"--python --name --runtime --runtime-timeout --fix --yes {MACHINE} --torch-index "
    "--no-import "
    "--offline --format --json",
    "enable": "--python --conda",
    "fix": f"--write {PLAN}",
    "matrix": f"--source {MACHINE} --platform --offline --format --json",
    "patch": "--channel --format --output --scan --platform --core --offline --json",
    "scan": "--offline --json",
    "setup": "--yes --no-conda --no-uv --torch-index --prebuilt-index --undo",
    "suggest": f"--requirement --extra --installer {PLAN}",
    "toolkit": f"--python --cuda --install --remove --yes {MACHINE} --json",
    "variant": "--core --json",
    "verify": "--strict --against --prefix --core --offline --json",
}
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
BLACKWELL = ("--gpu", "RTX 5090", "--driver", "13.0")
PASCAL = ("--gpu", "6.1", "--driver", "12.8")
PASCAL_JSON = {"driver": "12.8", "gpus": [{"name": None, "capability": "6.1"}]}
LINUX = ("--platform", "linux_x86_64")
NEW_WHEEL = "mylib-2.0-py3-none-any.whl"
CONDA_FILE = "mylib-2.0-cuda_0.conda"
AMPERE_TARGETS = ["sm_80", "compute_80"]
AMPERE_UP = "__cuda_arch >=8.0"


def assert_holds(actual, expected, where="JSON"):
    """Objects may have gained fields. A type in `expected` stands for any value of that type."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in actual, f"{where} has no {name}"
            assert_holds(actual[name], value, f"{where}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{where} is {actual}"
        for number, value in enumerate(expected):
            assert_holds(actual[number], value, f"{where}[{number}]")
    elif isinstance(expected, type):
        assert isinstance(actual, expected), f"{where} is {actual!r}"
    else:
        assert actual == expected, where


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_lists_the_commands(cli):
    commands = {command.split()[0] for command in OPTIONS} | {"pip", "uv"}
    assert commands <= set(cli("--help").stdout.split())
    assert re.fullmatch(r"gpu-arch \S+ \(catalog of [\d-]{10}\)\n", cli("--version").stdout)


@pytest.mark.parametrize("command", OPTIONS)
def test_each_command_has_its_options(cli, command):
    listed = re.findall(r"--[a-z-]+", cli(*command.split(), "--help").stdout)
    assert set(OPTIONS[command].split()) <= set(listed)


@pytest.mark.parametrize(
    "arguments",
    [
        "no-such-command",
        "catalog merge missing.json -o unwritten.json",
        "check -r Dockerfile --gpu 6.1",
        "check -r missing.txt --gpu 6.1",
        "check torch --gpu 6.1 --torch-index banana",
        "constraints --gpu 6.1 -o Dockerfile",
        "constraints --gpu banana",
        "declare native",
        "detect --driver banana",
        "doctor --runtime-timeout banana",
        "enable --python missing",
        "fix --gpu 6.1",
        "fix missing.txt --gpu 6.1",
        "matrix mylib --platform banana",
        "patch --format conda-index",
        "pip install --gpu banana mylib",
        "scan missing.whl",
        "suggest mylib --gpu 6.1 --python-version banana",
        "suggest torch --gpu 6.1 --installer banana",
        "toolkit --cuda banana --gpu 6.1",
        "uv pip install --gpu banana torch",
        "variant missing.whl",
        "verify ./missing.conda",
    ],
)
def test_a_job_that_cannot_be_done_exits_with_2(cli, arguments):
    Path("Dockerfile").write_text("FROM python:3.12\n")
    assert cli(*arguments.split(), code=2).stderr


def test_detect(cli, driver):
    gpus = [{"name": str, "capability": "6.1"}, {"name": str, "capability": "12.0"}]
    assert_holds(
        cli("detect", "--json", env=driver("6.1,12.0")).json,
        {"status": "found", "driver": "13.0", "gpus": gpus, "problems": []},
    )
    assert_holds(cli("detect", *PASCAL, "--json").json, {"status": "override", **PASCAL_JSON})
    assert cli("detect", "--json", env=driver("")).json["status"] == "no-gpu"

    hung = {**driver("6.1", nvml="hang", cuda="hang"), "GPU_ARCH_TIMEOUT": "0.2"}
    broken = cli("detect", "--json", env=hung, code=2).json
    assert broken["status"] == "error"
    assert_holds(broken["problems"][0], {"kind": "timeout", "text": str})


@pytest.mark.parametrize(
    ("flags", "variable", "gpus"),
    [
        ([], "6.1,12.0", ["6.1", "12.0"]),
        ([], "sm_86 SM90a;75", ["8.6", "9.0", "7.5"]),
        ([], "8,6", ["8.6"]),
        ([], "100, 120", ["10.0", "12.0"]),
        (["--gpu", "9", "--gpu=12"], "6.1", ["9.0", "12.0"]),
    ],
)
def test_gpus_go_by_their_capabilities(cli, flags, variable, gpus):
    env = {"GPU_ARCH_OVERRIDE": variable, "GPU_ARCH_DRIVER": "13"}
    machine = cli("detect", *flags, "--json", env=env).json
    assert ([gpu["capability"] for gpu in machine["gpus"]], machine["driver"]) == (gpus, "13.0")


def test_scan(cli, stored):
    path = str(stored / "wheels" / NEW_WHEEL)
    library = {
        "name": "mylib/libmylib.so",
        "targets": AMPERE_TARGETS,
        "shares": {"sm_80": 1, "compute_80": 1},
        "ptx_isa": [str],
        "fatbins": int,
        "bytes": int,
        "core": True,
    }
    file = {
        "path": path,
        "name": "mylib",
        "version": "2.0",
        "cuda": 12,
        "targets": AMPERE_TARGETS,
        "groups": [{"targets": AMPERE_TARGETS, "bytes": int}],
        "libraries": [library],
    }
    conda = stored / "channel" / "linux-64" / CONDA_FILE
    done = cli("scan", path, conda, "--offline", "--json")
    assert_holds(done.json, {"files": [file, {"name": "mylib", "targets": AMPERE_TARGETS}]})


def test_suggest(cli):
    options = [*LINUX, "--python-version", "3.12", "--offline", "--json"]
    cudnn = "nvidia-cudnn-cu12"
    assert_holds(
        cli("suggest", cudnn, *PASCAL, *options).json,
        {
            "packages": [{"name": cudnn, "version": "9.10.2.21", "evidence": "measured"}],
            "command": f"pip install {cudnn}==9.10.2.21",
            "index_url": None,
            "alternatives": [],
            "gpus": [],
        },
    )
    each = [{"capability": "6.1", "command": str}, {"capability": "12.0", "command": str}]
    both = ["--gpu", "6.1", "--gpu", "12.0", "--driver", "12.8"]
    mixed = cli("suggest", "torch>=2.7,<2.9", *both, *options, code=1)
    assert_holds(mixed.json, {"packages": [], "command": None, "gpus": each})

    torch = cli("suggest", "torch<2.15", *PASCAL, *options).json
    assert torch["command"] == "pip install torch==2.7.1"
    assert_holds(torch["alternatives"][0], {"packages": list, "command": str, "index_url": str})


def test_constraints(cli, tmp_path):
    done = cli("constraints", *PASCAL, *LINUX, "--offline", "--json")
    assert_holds(done.json, {"constraints": list, "limits": list, **PASCAL_JSON})
    [line] = [line for line in done.json["constraints"] if line.startswith("torch>")]
    assert ("!=2.8.0" in line, "!=2.7.1" in line) == (True, False)

    # The docs say to write the file again after an upgrade.
    for _ in range(2):
        cli("constraints", *PASCAL, *LINUX, "--format", "requirements", "-o", tmp_path / "gpu.txt")
    assert line in (tmp_path / "gpu.txt").read_text().splitlines()
    cli("constraints", *PASCAL, *LINUX, "--format", "uv", "--output", tmp_path / "uv.toml")
    assert "constraint-dependencies = [" in (tmp_path / "uv.toml").read_text()

    assert "!=2.7.0" not in cli("constraints", *PASCAL, *LINUX).stdout
    assert "!=2.7.0" in cli("constraints", *PASCAL, *LINUX, "--index-tag", "cu128", code=1).stdout


def test_variant(cli, stored):
    done = cli("variant", stored / "wheels" / NEW_WHEEL, "--core", "libmylib*", "--json")
    assert {"gpu_arch :: cuda :: 12", "gpu_arch :: sm_61 :: none"} <= set(done.json["properties"])


def test_check(cli, stored, use_index, tmp_path):
    use_index(stored / "wheels")
    result = {
        "asked": "mylib",
        "origin": None,
        "name": "mylib",
        "version": "2.0",
        "file": NEW_WHEEL,
        "verdict": "fails",
        "evidence": "measured",
        "reason": str,
        "gpus": [{"capability": "6.1", "verdict": "fails", "reason": str}],
        "targets": AMPERE_TARGETS,
        "cuda": 12,
        "brings": [],
        "command": None,
    }
    done = cli("check", "mylib", *PASCAL, *LINUX, "--python-version", "3.12", "--json", code=1)
    assert_holds(done.json, {"machine": PASCAL_JSON, "results": [result], "notes": list})
    cli("check", stored / "wheels" / NEW_WHEEL, "--gpu", "8.6", "--offline")

    project = tmp_path / "pyproject.toml"
    project.write_text("[project.optional-dependencies]\nold = ['mylib<2']\nnew = ['mylib==2.0']\n")
    done = cli("check", "--requirement", project, "--extra", "old", *PASCAL, "--json")
    assert_holds(done.json["results"], [{"version": "1.0", "verdict": "runs", "origin": str}])
    cli("check", "-r", project, "--extra", "new", *PASCAL, code=1)


def test_check_says_what_a_wheel_brings(cli):
    options = [*PASCAL, *LINUX, "--python-version", "3.12", "--offline", "--json"]
    [torch] = cli("check", "torch==2.7.1", *options).json["results"]
    brought = {result["name"]: result for result in torch["brings"]}
    assert_holds(brought["nvidia-cudnn-cu12"], {"version": "9.5.1.17", "verdict": "runs"})


def test_matrix(cli):
    done = cli("matrix", "mylib>=2", "--source", "conda", *PASCAL, *LINUX, "--offline", "--json")
    row = {
        "name": "mylib",
        "versions": ["2.0"],
        "cuda": 12,
        "evidence": "measured",
        "verdicts": {"6.1": "fails", "8.6": "runs", "12.0": "jit"},
    }
    assert_holds(done.json, {"machine": PASCAL_JSON, "rows": [row]})
    assert cli("matrix", "torch", "--source", "cu126", *PASCAL, *LINUX, "--json").json["rows"]
    assert "2.0" in cli("matrix", "mylib", "--source", "conda", *PASCAL, "--format", "text").stdout
    assert (
        "| 2.0 |"
        in cli("matrix", "mylib", "--source", "conda", *PASCAL, "--format", "markdown").stdout
    )
    drawing = cli("matrix", "mylib", "--source", "conda", *PASCAL, "--format", "svg").stdout
    assert ElementTree.fromstring(drawing).tag.endswith("svg")


def test_doctor(cli, run, driver, tmp_path):
    venv = Venv(tmp_path / "venv", with_project=False)
    torch = torch_wheel(tmp_path, "2.10.0", "volta_to_blackwell")
    run(venv.python, "-m", "pip", "install", torch).check_returncode()
    doctor = ["doctor", "--python", tmp_path / "venv", "--offline"]

    done = cli(*doctor, *PASCAL, "--json", code=1)
    assert_holds(done.json, {"machine": PASCAL_JSON, "catalog": {"date": str}})
    findings = {finding["id"]: finding for finding in done.json["findings"]}
    failure = {
        "python": str(venv.python),
        "status": "fail",
        "summary": str,
        "evidence": list,
        "confidence": "high",
        "cause": None,
        "action": str,
        "runnable": True,
        "alternative": object,
        "verify": str,
    }
    assert_holds(findings["kernels.torch"], failure)
    assert_holds(findings["torch.runtime"], {"status": "not-tested"})

    cli(*doctor, *PASCAL, env={"GPU_ARCH_ACCEPT": "kernels.torch"})

    # This torch has kernels and no Python code, so it cannot pass at run time.
    runtime = ["--runtime", "--runtime-timeout", "60", "--json"]
    done = cli(*doctor, *runtime, env=driver("8.6"), code=1)
    findings = {finding["id"]: finding for finding in done.json["findings"]}
    for name in ("driver.installed", "gpu.present", "torch.build", "kernels.torch"):
        assert findings[name]["status"] == "pass"
    assert findings["driver.installed"]["python"] is None
    assert findings["torch.runtime"]["evidence"][0] == "result: no-cuda"

    for style in ("text", "markdown"):
        assert cli(*doctor, "--gpu", "8.6", "--driver", "12.8", "--format", style).stdout


def test_catalog(cli, stored, serve, tmp_path):
    wheels, conda, joined = (tmp_path / name for name in ("w.json", "c.json", "all.json"))
    index = serve(stored / "wheels").index_url
    rule = ["--core", "libmylib*.so", *LINUX]
    cli("catalog", "build", "mylib>=2", "--index-url", index, *rule, "-o", wheels)
    cli("catalog", "build", "mylib", "--channel", stored / "channel", *rule, "--output", conda)
    cli("catalog", "merge", wheels, conda, "-o", joined)
    for catalogs in (joined, f"{wheels}{os.pathsep}{conda}"):
        done = cli("patch", "mylib", "--json", env={"GPU_ARCH_CATALOG": catalogs})
        assert_holds(done.json["patches"], [{"spec": AMPERE_UP}])
    check = ["check", "mylib", *PASCAL, "--offline", "--json"]
    done = cli(*check, code=1, env={"GPU_ARCH_CATALOG": wheels})
    assert_holds(done.json["results"], [{"version": "2.0", "verdict": "fails"}])


def test_declare(cli, stored):
    package = stored / "channel" / "linux-64" / CONDA_FILE
    assert_holds(
        cli("declare", package, "--core", "libmylib*", "--offline", "--json").json,
        {
            "spec": AMPERE_UP,
            "cuda_arch": "cuda-arch >=8.0",
            "targets": AMPERE_TARGETS,
            "evidence": "measured",
            "text": AMPERE_UP,
        },
    )
    for style, form, key, line in [
        ("meta.yaml", "constraint", "run_constrained", AMPERE_UP),
        ("recipe.yaml", "constraint", "run_constraints", AMPERE_UP),
        ("recipe.yaml", "dependency", "run", AMPERE_UP),
        ("recipe.yaml", "cuda-arch", "host", "cuda-arch 8.0.*"),
    ]:
        snippet = cli("declare", "8.0+PTX", "--format", style, "--as", form).stdout
        assert yaml.safe_load(snippet) == {"requirements": {key: [line]}}
    assert cli("declare", "80", "--format", "spec").stdout == f"{AMPERE_UP}\n"


def test_verify(cli, stored, tmp_path):
    def package(version, kernels, claim):
        files = {"lib/libfoo.so": binary(kernels)}
        return conda_package(tmp_path, "foo", version, files=files, constrains=[claim])

    old = package("1", "maxwell_to_hopper", "__cuda_arch >=5.0,<10")
    false_claim = package("2", "ampere_with_ptx", "__cuda_arch >=7.5")
    done = cli("verify", false_claim, "--core", "libfoo*", "--offline", "--json", code=1)
    finding = {
        "id": "false-claim",
        "level": "error",
        "summary": str,
        "gpus": ["7.5"],
        "libraries": ["lib/libfoo.so"],
    }
    result = {
        "name": "foo",
        "version": "2",
        "build": "0",
        "passed": False,
        "declared": ["__cuda_arch >=7.5"],
        "spec": AMPERE_UP,
        "targets": AMPERE_TARGETS,
        "findings": [finding],
    }
    assert_holds(done.json, {"results": [result]})

    true_claim = package("3", "ampere_with_ptx", AMPERE_UP)
    [result] = cli("verify", true_claim, "--against", old, "--json").json["results"]
    assert_holds(result["findings"], [{"id": "lost", "level": "warning"}, {"id": "now-jit"}])
    cli("verify", true_claim, "--against", old, "--strict", code=1)


def test_verify_an_installed_package(cli, tmp_path):
    record = {"name": "foo", "version": "1", "build": "0", "files": ["libfoo.so"]}
    (tmp_path / "libfoo.so").write_bytes(binary("ampere_with_ptx"))
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta" / "foo-1-0.json").write_text(json.dumps(record))
    named = cli("verify", "foo", "--prefix", tmp_path, "--json")
    in_a_recipe = cli("verify", "--json", env={"PREFIX": tmp_path, "PKG_NAME": "foo"})
    for done in (named, in_a_recipe):
        assert_holds(done.json["results"], [{"findings": [{"id": "undeclared"}]}])


def test_patch(cli, stored, serve, tmp_path):
    patches = {"patches": [{"subdir": "linux-64", "file": CONDA_FILE, "spec": AMPERE_UP}]}
    forge = ["--format", "conda-forge", "--platform", "linux-64", "--offline"]
    assert_holds(
        cli("patch", "mylib>=2", *forge, "-o", tmp_path / "p.yaml", "--json").json, patches
    )
    assert yaml.safe_load((tmp_path / "p.yaml").read_text())["then"] == [
        {"add_constrains": AMPERE_UP}
    ]

    channel = stored / "channel"
    remote = ["--channel", serve(channel).url, "--scan", "--core", "libmylib*", "--json"]
    archive = tmp_path / "patches.tar.bz2"
    done = cli("patch", "mylib", *remote, "--output", archive, env={"GPU_ARCH_CATALOG": ""})
    assert_holds(done.json, patches)
    with tarfile.open(archive) as members:
        assert "linux-64/patch_instructions.json" in members.getnames()

    cli("patch", "--channel", channel, "--format", "conda-index", "-o", channel)
    written = json.loads((channel / "linux-64" / "patch_instructions.json").read_text())
    assert written["packages.conda"] == {CONDA_FILE: {"constrains": [AMPERE_UP]}}


def test_pip_enable_and_disable(stored, run, use_index, tmp_path):
    use_index(stored / "wheels")
    venv, other = Venv(tmp_path / "venv"), Venv(tmp_path / "other", with_project=False)

    def module(*arguments, **options):
        return run(venv.python, "-m", *arguments, cwd=tmp_path, **options).returncode

    assert module("gpu_arch", "pip", "install", "mylib==2.0", *PASCAL) == 1
    assert (
        module("gpu_arch", "pip", "install", "--python", tmp_path / "other", "mylib", *PASCAL) == 0
    )
    assert (venv.installed(), other.installed()) == (set(), {"mylib==1.0"})

    pascal = {"GPU_ARCH_OVERRIDE": "6.1", "GPU_ARCH_DRIVER": "12.8"}
    assert module("gpu_arch", "enable") == 0
    assert module("pip", "install", "mylib==2.0", env=pascal) == 1
    assert module("gpu_arch", "disable") == 0
    assert module("pip", "install", "mylib==2.0", env=pascal) == 0


def test_cards_and_drivers_go_by_their_names(cli):
    names = ["--gpu", "gtx1060, Tesla V100-SXM2-32GB", "--driver", "550.54.15"]
    gpus = [{"name": str, "capability": "6.1"}, {"name": str, "capability": "7.0"}]
    assert_holds(cli("detect", *names, "--json").json, {"driver": "12.4", "gpus": gpus})


def test_check_follows_dependencies_unless_told_not_to(cli, ecosystem):
    [result] = cli("check", "viewer", *PASCAL, "--json", code=1).json["results"]
    assert_holds(result, {"verdict": "fails", "brings": [{"name": "torch", "version": "2.16.0"}]})
    cli("check", "viewer", "--no-deps", *PASCAL, env={"GPU_ARCH_PROBE_TIMEOUT": "30"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "2.16.0"\n'),
        ("pyproject.toml", PROJECT + '[tool.pdm.dev-dependencies]\nml = ["torch==2.16.0"]\n'),
        ("pixi.toml", '[workspace]\nchannels = []\n[pypi-dependencies]\ntorch = "==2.16.0"\n'),
        ("cog.yaml", "build:\n  python_packages:\n    - torch==2.16.0\n"),
        ("list.txt", "Package Version\n------- -------\ntorch   2.16.0\n"),
    ],
)
def test_check_reads_more_kinds_of_file(cli, ecosystem, name, text):
    Path(name).write_text(text)
    done = cli("check", "-r", name, *PASCAL, "--json", code=1)
    assert_holds(done.json["results"], [{"name": "torch", "verdict": "fails"}])


def test_suggest_from_an_index(cli, ecosystem, mirror):
    Path("r.txt").write_text("torch==2.1.2\n")
    assert_holds(
        cli("suggest", "-r", "r.txt", *BLACKWELL, "--json").json,
        {
            "packages": [{"name": "torch", "version": "2.8.0", "verdict": "runs"}],
            "command": "pip install torch==2.8.0",
            "moved": ["torch"],
            "unfollowed": [],
            "flaws": [],
            "python": None,
        },
    )
    for installer in ("pip", "uv", "poetry", "pdm", "pixi"):
        done = cli("suggest", "torch", "--installer", installer, *PASCAL, "--json")
        assert done.json["command"].startswith(f"{installer} ")
        assert "torch==2.7.1" in done.json["command"]
    done = cli("suggest", "cudnn", "--installer", "conda", *PASCAL, *LINUX, "--json")
    assert done.json["command"].startswith("conda ")

    by_flag = cli("suggest", "torch", "--torch-index", mirror.pattern, *PASCAL, "--json")
    variable = {"GPU_ARCH_TORCH_INDEX": mirror.pattern}
    for done in (by_flag, cli("suggest", "torch", *PASCAL, "--json", env=variable)):
        assert done.json["index_url"] == mirror.pattern.format(tag="cu126")


def test_fix(cli, ecosystem):
    path = Path("requirements.txt")
    path.write_text("torch==2.1.2\n")
    options = [*BLACKWELL, *LINUX, "--python-version", "3.12", "--torch-index", "off", "--json"]
    expected = {"files": [path.name], "diff": str, "written": False, "notes": list, "renew": None}
    done = cli("fix", *options, code=1)
    assert_holds(done.json, expected)
    assert ("+torch==2.8.0" in done.json["diff"], path.read_text()) == (True, "torch==2.1.2\n")

    assert_holds(cli("fix", path, "--write", *options).json, {**expected, "written": True})
    assert path.read_text() == "torch==2.8.0\n"
    assert cli("fix", path, "--offline", *options).json["files"] == []

    Path("r.in").write_text("torch\n")
    Path("r.txt").write_text(f"torch==2.1.2 --hash=sha256:{'0' * 64}\n")
    done = cli("fix", "r.txt", "--write", *options, code=1)
    assert_holds(done.json, {"files": [], "renew": str})


def test_constraints_for_conda(cli):
    conda = ["constraints", "--format", "conda", *PASCAL, *LINUX]
    done = cli(*conda, "--json")
    assert_holds(done.json, {"constraints": list, "limits": list})
    assert any(line.startswith("cudnn ") for line in done.json["constraints"])
    Path("pinned").write_text("mine\n")
    cli(*conda, "-o", "pinned", "--force")
    assert set(done.json["constraints"]) <= set(Path("pinned").read_text().splitlines())


def test_declare_and_verify_for_a_platform(cli, tmp_path):
    done = cli("declare", "8.0+PTX", "--platform", "linux-aarch64", "--format", "spec")
    assert done.stdout == "__cuda_arch >=8.0\n"
    files = {"lib/libfoo.so": binary("ampere_with_ptx")}
    package = conda_package(tmp_path, "foo", "1", files=files)
    assert (
        cli("declare", package, "--platform", "linux-64", "--format", "spec").stdout == done.stdout
    )


def test_doctor_fixes(cli, ecosystem, run, tmp_path):
    venv = Venv(tmp_path / "venv", with_project=False)
    run(venv.python, "-m", "pip", "install", "torch==2.16.0").check_returncode()
    doctor = ["doctor", "--python", venv.python, *PASCAL]
    findings = cli(*doctor, "--json", code=1).json["findings"]
    assert "python.protected" in {finding["id"] for finding in findings}
    cli(*doctor, "--fix", "--yes")
    assert cuda_packages(tmp_path / "venv") == "torch==2.7.1"


def test_uv(uv, gpu_arch, tmp_path):
    Path("pyproject.toml").write_text(PROJECT)
    uv("venv", "-p", sys.executable).check_returncode()
    refused = gpu_arch("uv", "pip", "install", "torch==2.16.0", *PASCAL, "--torch-index", "off")
    assert (refused.returncode, cuda_packages(tmp_path / ".venv")) == (1, "")
    assert gpu_arch("uv", "add", "torch", *PASCAL).returncode == 0
    assert cuda_packages(tmp_path / ".venv") == "torch==2.7.1"
    assert gpu_arch("uv", "run", *PASCAL, "python", "-c", "exit(7)").returncode == 7


def test_enable_for_another_environment(cli, ecosystem, mirror, run, tmp_path):
    venv = Venv(tmp_path / "venv", with_project=False)
    install = [venv.python, "-m", "pip", "install"]
    pascal = {"GPU_ARCH_OVERRIDE": "GTX 1060", "GPU_ARCH_DRIVER": "12.8"}
    cli("enable", "--python", tmp_path / "venv")
    run(*install, "torch", env={**pascal, "GPU_ARCH_TORCH_INDEX": mirror.pattern})
    assert cuda_packages(tmp_path / "venv") == "torch==2.14.1+cu126"
    cli("disable", "--python", tmp_path / "venv")
    assert run(*install, "torch==2.16.0", env=pascal).returncode == 0


def test_setup_protects_pip_and_uv_until_it_is_undone(uv, gpu_arch, run, monkeypatch, tmp_path):
    monkeypatch.delenv("GPU_ARCH_CONFIG")
    home = tmp_path / "home"
    venv = Venv(home / "venv", with_project=False)
    env = {"SHELL": "/bin/bash", "GPU_ARCH_OVERRIDE": "6.1", "GPU_ARCH_DRIVER": "12.8"}

    def exit_codes():
        """Of pip, and of uv in a new shell, when asked for a torch that does not fit."""
        request = "install --dry-run torch==2.16.0"
        in_shell = ["bash", "-i", "-c", f"uv pip {request} --python {venv.python}"]
        return [
            run(*command, env=env, input="", start_new_session=True).returncode
            for command in ([venv.python, "-m", "pip", *request.split()], in_shell)
        ]

    setup = ["setup", "--no-conda", "--torch-index", "off", "--prebuilt-index", "off"]
    assert gpu_arch(*setup, env=env, input="").returncode == 1
    assert gpu_arch(*setup, "--yes", env=env).returncode == 0
    assert exit_codes() == [1, 1]
    assert gpu_arch("setup", "--undo", env=env).returncode == 0
    assert exit_codes() == [0, 0]


def test_toolkit(cli, tmp_path):
    (tmp_path / "bin").mkdir()
    nvcc = tmp_path / "bin" / "nvcc"
    nvcc.write_text(NVCC)
    nvcc.chmod(0o755)
    options = ["--cuda", "12.6", "--driver", "12.6", "--json"]
    done = cli("toolkit", "--gpu", "V100", *options, env={"CUDA_HOME": tmp_path})
    answer = {
        "framework": {"cuda": "12.6"},
        "needed": {"major": 12, "lowest": str},
        "machine": dict,
    }
    assert_holds(done.json, {**answer, "used": str(nvcc), "trouble": None, "cure": None})
    ours = {"nvcc": str(nvcc), "version": "12.6", "origin": str, "host_compiler": object}
    assert_holds(done.json["toolkits"][0], {**ours, "serves": True, "objections": []})

    env = {"CUDA_HOME": tmp_path}
    done = cli("toolkit", "--gpu", "9.0", *options, env=env, code=1)
    assert_holds(done.json["toolkits"][0]["objections"], [{"kind": str, "text": str}])
    assert_holds(done.json, {"trouble": str, "cure": str})


def test_catalog_update(cli, stored, tmp_path):
    published = stored / "312e5dc" / "site.json"
    for home, flags, setting in [("a", ["--from", published], ""), ("b", [], published)]:
        env = {"XDG_DATA_HOME": tmp_path / home, "GPU_ARCH_CATALOG": ""}
        cli("catalog", "update", *flags, env={**env, "GPU_ARCH_CATALOG_URL": setting})
        assert (tmp_path / home / "gpu-arch" / "catalog-2.json").exists()
        cli("check", "mylib==2.0", *PASCAL, "--offline", env=env, code=1)
