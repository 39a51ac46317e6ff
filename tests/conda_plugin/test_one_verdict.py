"""pip, conda, `check`, `verify` and both doctors give one verdict on one build."""

import pytest

from tests.conda_plugin.channels import plan
from tests.support.hosts import Venv
from tests.support.packages import LINUX, binary, conda_package, wheel

STUBBED = "a stub in its sections and the real code among its data"
#: For each shape of project: its libraries, its core, a GPU that it serves and one that it lacks.
SHAPES = {
    "one library": ({"libacme.so": binary("maxwell_to_hopper")}, "libacme.so", "9.0", "12.0"),
    "a narrow core beside a wide library": (
        {"libacme.so": binary("turing_to_blackwell"), "libjpeg.so": binary("maxwell_to_blackwell")},
        "libacme.so",
        "9.0",
        "6.1",
    ),
    STUBBED: (
        {"libacme.so": binary("suffixes") + binary("maxwell_to_hopper") * 30},
        "libacme.so",
        "6.1",
        "12.0",
    ),
}


@pytest.fixture
def added(gpu_arch, tmp_path):
    """Adds a project as a site would: by one rule and one `catalog build`, with no code."""

    def add(libraries, core, **record):
        built = tmp_path / "built"
        files = {f"lib/{name}": content for name, content in libraries.items()}
        packages = (
            wheel(built, "acme", "1", files, tag=LINUX),
            conda_package(built, "acme", "1", files=files, **record),
        )
        conda_package(built, "acme-data", "1")
        # A GPU that no release serves is left out of an installer's choice.
        wide = {f"lib/{core}": binary("maxwell_to_blackwell")}
        wheel(built, "acme", "0.1", wide, tag=LINUX)
        conda_package(built, "acme", "0.1", files=wide)
        options = ("--folder", built, "--core", core, "-o", tmp_path / "site.json")
        gpu_arch("catalog", "build", *options).check_returncode()
        return packages

    return add


@pytest.mark.parametrize("shape", SHAPES)
def test_every_command_agrees(shape, added, gpu_arch, run, new_conda, machine, tmp_path):
    libraries, core, served, lacking = SHAPES[shape]
    # It has kernels of its own, and depends on a member of its family too.
    wheel_path, package = added(libraries, core, depends=["acme-data"])
    site = {"GPU_ARCH_CATALOG": tmp_path / "site.json"}
    venv, conda = Venv(tmp_path / "venv"), new_conda(using=[tmp_path / "built"])
    run(venv.python, "-m", "pip", "install", wheel_path).check_returncode()
    conda("create", "-n", "x", "acme", env=machine("")).check_returncode()
    declared = gpu_arch("verify", package, "--json", env=site).json["results"][0]["spec"]
    claims = tmp_path / "claims"
    conda_package(claims, "claim", "1", constrains=[declared])

    for gpu, fits in ((served, True), (lacking, False)):
        env = machine(gpu) | site
        dry_run = ("install", "--dry-run", "-I", "-f", wheel_path.parent, "acme==1")
        doctor = gpu_arch("doctor", "--python", venv.python, "--json", env=env).json["findings"]
        verdicts = {
            "pip": run(venv.python, "-m", "gpu_arch", "pip", *dry_run, env=env).returncode == 0,
            "conda": plan(conda, "-n", "y", "acme=1", env=env).returncode == 0,
            "check": gpu_arch("check", wheel_path, package, env=env).returncode == 0,
            "verify": plan(conda, "-n", "y", "-c", claims, "claim", env=env).returncode == 0,
            "doctor": {one["id"]: one["status"] for one in doctor}["kernels.acme"] == "pass",
            "conda doctor": "will not run" not in conda("doctor", "-n", "x", env=env).stdout,
        }
        assert verdicts == dict.fromkeys(verdicts, fits), gpu


@pytest.mark.parametrize("shape", ["one library", STUBBED])
def test_what_conda_doctor_reads_in_part_is_not_trusted_for_a_patch(
    shape, gpu_arch, new_conda, machine, tmp_path
):
    """It reads only the core libraries, and those by their sections."""
    files = {"lib/libcudnn_ops.so.9": binary("turing_to_blackwell")}
    libraries, core, _, _ = SHAPES[shape]
    files["lib/libother.so"] = libraries[core]
    conda_package(tmp_path / "channel", "libcudnn", "90", files=files)
    conda = new_conda(using=[tmp_path / "channel"])
    conda("create", "-n", "x", "libcudnn", env=machine("")).check_returncode()
    assert "will not run" in conda("doctor", "-n", "x", env=machine("6.1")).stdout

    options = ("--channel", tmp_path / "channel", "--format", "conda-forge", "--json")
    done = gpu_arch("patch", *options, "--core", "libother.so")
    assert [patch["spec"] for patch in done.json["patches"]] == ["__cuda_arch >=5.0,<10"]
