import hashlib
import subprocess
from pathlib import Path

import pytest

from tests.doctor.conftest import *  # noqa: F403
from tests.doctor.environments import NEW, NEW_CUDNN, OLD, OLD_CUDNN, UV
from tests.support.packages import binary, conda_package, cudnn_wheel, torch_wheel

SAMPLES = Path(__file__).parent.parent / "manifests" / "samples"
#: The shipped catalog alone, for the platform and Python whose facts these tests know.
SHIPPED = ("--offline", "--platform", "linux_x86_64", "--python-version", "3.11")


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PIP_NO_INDEX")
    # Were a test to lose its --offline or its index, it would still reach nothing.
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "no index").as_uri())
    return lambda gpu, *arguments: cli("check", "--gpu", gpu, "--json", *arguments)


@pytest.fixture
def check_file(check):
    def run(gpu, content, *more, name="requirements.txt"):
        Path(name).write_text(content)
        return check(gpu, "-r", name, *more)

    return run


@pytest.fixture
def index(check, wheels, use_index):
    return use_index(wheels)


def test_a_requirement_is_judged_with_the_public_fields(check):
    said = check("8.6,12.0", "Torch[opt-einsum]==2.4.1", *SHIPPED)
    (result,) = said.json["results"]
    assert (said.code, said.verdicts) == (1, [("torch", "2.4.1", "fails")])
    assert [gpu["verdict"] for gpu in result["gpus"]] == ["runs", "fails"]
    assert (result["evidence"], result["cuda"]) == ("measured", 12)
    assert result["brings"][0]["name"] == "nvidia-cudnn-cu12"


def test_a_misfit_is_printed_with_a_command_for_one_that_fits(check, cli, catalog, index):
    lines = cli("check", "torch", "--gpu", "6.1").out.splitlines()
    assert lines[1].startswith(f"fails    torch {NEW}: it needs a newer GPU than your ")
    assert lines[2].strip() == f"this fits: pip install torch=={OLD}"


def test_a_wheel_that_the_catalog_lacks_is_probed_with_the_cudnn_that_it_brings(
    check, use_index, tmp_path
):
    torch_wheel(tmp_path, "9", "maxwell_to_hopper", requires=["nvidia-cudnn-cu12>=90"])
    cudnn_wheel(tmp_path, "90", "maxwell_to_hopper")
    cudnn_wheel(tmp_path, "91", "with_strays")
    use_index(tmp_path)
    for _ in ("fetched", "cached"):
        (result,) = check("6.1", "torch").json["results"]
        assert result["reason"].startswith("it brings nvidia-cudnn-cu12 91")
    assert check("8.6", "torch").json["results"][0]["evidence"] == "probed"


def test_files_folders_and_urls_are_judged_by_their_bytes(check, wheels, index, tmp_path):
    (path,) = wheels.glob(f"torch-{OLD}-*")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "ops.so").write_bytes(binary("maxwell_to_hopper"))
    url = f"{index.url}/{path.name}"
    what = (path, path.as_uri(), url, f"torch @ {url}", "lib/ops.so", "lib/")
    assert [verdict for *_, verdict in check("12.0", *what).verdicts] == ["fails"] * 6
    assert check("6.1", *what).code == 0


def test_conda_pytorch_is_judged_by_its_libtorch_and_never_called_a_cpu_build(
    check, cli, tmp_path, monkeypatch
):
    files = {"lib/libtorch_cuda.so": binary("maxwell_to_hopper")}
    conda_package(tmp_path, "libtorch", "99", "cuda126_0", files)
    path = conda_package(tmp_path, "pytorch", "99", "cuda126_0", depends=["libtorch 99.*"])
    assert check("12.0", path).verdicts == [("pytorch", "99", "unknown")]
    cli("catalog", "build", "--folder", tmp_path, "-o", "site.json")
    monkeypatch.setenv("GPU_ARCH_CATALOG", "site.json")
    assert check("12.0", path).verdicts == [("pytorch", "99", "fails")]


def test_the_constraints_in_pips_configuration_count(check, index, monkeypatch):
    Path("cap.txt").write_text(f"Torch<{NEW}  # the cap\ntorch<1; os_name == 'java'\n")
    monkeypatch.setenv("PIP_CONSTRAINT", "cap.txt")
    assert check("6.1", "torch").verdicts == [("torch", OLD, "runs")]
    said = check("6.1", f"torch=={NEW}")
    assert (said.code, "rules out" in said.err) == (1, True)


def test_an_index_that_is_down_gives_way_to_the_catalog(check, use_index, tmp_path):
    use_index(tmp_path, fault=lambda handler: handler.reply(401) or True)
    said = check("12.0", "torch==2.4.1", *SHIPPED[1:])
    assert (said.code, len(said.err.splitlines())) == (1, 1)
    assert check("12.0", "plain").code == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a requirement"),
        (["torch=2"], "write it like"),
        (["plain==7"], "has no wheel"),
        (["gone.whl"], "cannot read"),
        (["-r", "gone.txt"], "cannot read"),
        ([SAMPLES / "requirements.txt"], "write -r"),
        (["-r", SAMPLES / "pyproject.toml", "--extra", "gpu"], "no file has an extra"),
    ],
)
def test_bad_input_gets_one_line(check, index, arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = check("8.6", *arguments)
    assert (said.code, said.out, said.err.count("\n")) == (2, "", 1)
    assert words in said.err


@pytest.mark.parametrize(
    "content",
    [
        "torch==2.7.0+cu118",
        "--extra-index-url https://wheels.example.org/whl/cu118\ntorch==2.7.0",
        "-i https://wheels.example.org/whl/cu118/\ntorch>=2.6,<2.7.1",
    ],
)
def test_the_cu118_wheel_is_judged_and_never_the_default_one(check_file, content):
    said = check_file("12.0", content, *SHIPPED)
    assert (said.code, said.verdicts) == (1, [("torch", "2.7.0+cu118", "fails")])
    assert said.json["results"][0]["evidence"] == "declared"


@pytest.mark.parametrize("name", ["requirements.txt", "pyproject.toml", "uv.lock"])
def test_a_projects_publisher_index_that_is_down_gives_way_to_its_declared_builds(
    check_file, index, serve, tmp_path, name
):
    down = serve(tmp_path, fault=lambda handler: handler.reply(401) or True)
    content = (SAMPLES / name).read_text().replace("https://wheels.example.org", down.url)
    said = check_file("12.0", content, *SHIPPED[1:], name=name)
    assert (said.verdicts[0], "HTTP 401" in said.err) == (("torch", "2.7.0+cu118", "fails"), True)


def test_an_unread_index_with_builds_of_its_own_is_not_guessed_at(check_file):
    content = "--pre -i https://wheels.example.org/whl/nightly/cu128\ntorch"
    assert check_file("6.1", content, *SHIPPED).verdicts == [("torch", "", "unknown")]


@pytest.mark.parametrize(
    "name", ["requirements.txt", "pyproject.toml", "pylock.toml", "uv.lock", "environment.yml"]
)
def test_each_format_leads_to_the_same_wheel(check, name):
    said = check("12.0", "-r", SAMPLES / name, *SHIPPED)
    assert [one for one in said.verdicts if one[0] == "torch"] == [
        ("torch", "2.7.0+cu118", "fails")
    ]
    assert check("8.6", "-r", SAMPLES / name, *SHIPPED).code == 0


@pytest.mark.parametrize("name", ["pyproject.toml", "pylock.toml", "uv.lock"])
def test_markers_follow_the_platform(check, name):
    said = check("12.0", "-r", SAMPLES / name, *SHIPPED, "--platform", "win_amd64")
    assert said.verdicts[0] == ("torch", "2.7.0+cpu", "cpu")


def test_an_extra_index_is_read_with_its_credentials_which_are_never_shown(
    check_file, index, serve, tmp_path, monkeypatch
):
    def ask_for_password(handler):
        return "Authorization" not in handler.headers and (handler.reply(401) or True)

    torch_wheel(tmp_path / "own", f"{NEW}+cu126", "maxwell_to_hopper")
    url = serve(tmp_path / "own", fault=ask_for_password).index_url.replace("//", "//me:${KEY}@")
    monkeypatch.setenv("KEY", "secret")
    content = f"--extra-index-url {url}\ntorch=={NEW}\nx @ {url}/${{KEY}}.tar.gz"
    said = check_file("12.0", content)
    assert said.verdicts[0] == ("torch", f"{NEW}+cu126", "fails")
    assert "secret" not in said.out + said.err


def test_a_hash_picks_the_file(check_file, index, wheels):
    digest = hashlib.sha256(next(wheels.glob(f"torch-{OLD}-*")).read_bytes()).hexdigest()
    assert check_file("6.1", f"torch --hash=sha256:{digest}").verdicts == [("torch", OLD, "runs")]


@pytest.mark.parametrize(
    "lines", ["torch\ntorchvision==1", "torch\n-c cap.txt", f"torch\ntorch<{NEW}"]
)
def test_other_lines_narrow_a_range_as_they_do_for_pip(check_file, index, lines):
    Path("cap.txt").write_text(f"torch=={OLD}")
    said = check_file("6.1", lines)
    assert (said.code, said.verdicts[0]) == (0, ("torch", OLD, "runs"))


def test_the_release_that_pip_would_backtrack_to_is_the_one_judged(check_file, index):
    said = check_file("6.1", f"torch=={OLD}\ntorchvision")
    assert (said.code, said.verdicts[1]) == (0, ("torchvision", "1", "runs"))


def test_a_requirement_fails_with_what_it_brings_unless_it_is_judged_alone(check, index):
    said = check("6.1", "accelerate")
    assert (said.code, said.verdicts) == (1, [("accelerate", "1", "fails")])
    assert f"it brings torch {NEW}" in said.json["results"][0]["reason"]
    said = check("6.1", "accelerate", "--no-deps")
    assert (said.code, said.verdicts) == (0, [("accelerate", "1", "cpu")])


def test_what_a_requirement_brings_is_called_too_new_before_its_targets(check, cli, index):
    said = cli("check", "accelerate", "--gpu", "GTX 1060")
    assert f"it brings torch {NEW}, and it needs a newer GPU than your GTX 1060" in said.out


@pytest.mark.parametrize(
    "asked", ["torch==1.7.1", "torch==1.8.1+cu102", "torchvision==0.8.2", "torchaudio==0.10.0"]
)
def test_before_cuda_11_a_build_needs_a_driver_of_its_own_minor(check, asked):
    shipped = ("--offline", "--no-deps", "--platform", "linux_x86_64", "--python-version", "3.8")
    (result,) = check("6.1", asked, "--driver", "10.1", *shipped).json["results"]
    assert (result["verdict"], result["reason"]) == (
        "fails",
        "it needs a CUDA 10.2 driver, and the driver has CUDA 10.1",
    )
    assert check("6.1", asked, "--driver", "10.2", *shipped).code == 0


def test_a_frozen_list_is_not_failed_by_an_optional_library(check_file, index):
    said = check_file("6.1", f"nvidia-cusparselt-cu12==1\ntorch=={OLD}\nnvidia_cudnn_cu12")
    assert (said.code, said.verdicts[2]) == (0, ("nvidia-cudnn-cu12", OLD_CUDNN, "runs"))


def test_lines_that_cannot_be_judged_are_reported_and_the_rest_is_judged(cli, check, index):
    Path("r.txt").write_text("torch=2\n-e .\nabsent\nplain\ntorch\nfile://[/a.whl")
    said = cli("check", "-r", "r.txt", "--gpu", "6.1")
    starts = [line.partition(": ")[0] for line in said.out.splitlines() if line[0] != " "]
    assert (said.code, starts[1:]) == (
        1,
        [
            "unknown  torch=2 (r.txt, line 1)",
            "unknown  -e . (r.txt, line 2)",
            "unknown  absent (r.txt, line 3)",
            f"fails    torch {NEW} (r.txt, line 5)",
            "unknown  file://[/a.whl (r.txt, line 6)",
            "cpu      plain",
            "For the change to the file",
        ],
    )


def test_a_folder_of_packages_or_a_project_does_not_pass_for_having_no_cuda(check):
    torch_wheel(Path("wheels"), "2.16.0", "turing_to_blackwell", "13.0")
    conda_package(Path("channel"), "lib", "1", files={"lib.so": binary("turing_to_blackwell")})
    Path("app").mkdir()
    Path("app", "requirements.txt").write_text("torch==2.16.0\n")
    for folder, remedy in [
        ("./wheels", "./wheels/*.whl"),
        ("./channel", "./channel/*-*/*.conda"),
        ("./app", "-r ./app/requirements.txt"),
    ]:
        said = check("6.1", folder, *SHIPPED)
        assert (said.code, said.err.strip().endswith(remedy)) == (2, True), said


def test_with_no_gpu_it_says_so_and_passes_unless_one_is_named(gpu_arch, driver):
    arguments = ("check", "-r", SAMPLES / "requirements.txt", *SHIPPED)
    done = gpu_arch(*arguments, env=driver(""))
    assert (done.returncode, "no NVIDIA GPU" in done.stderr) == (0, True)
    assert gpu_arch(*arguments, "--gpu", "12.0", env=driver("")).returncode == 1


PROJECT = f"""
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["plain"]
[project.optional-dependencies]
old = ["torch=={OLD}"]
new = ["torch=={NEW}"]
"""
CONFLICTS = '[tool.uv]\nconflicts = [[{extra = "old"}, {extra = "new"}]]\n'


def test_every_extra_is_judged_unless_some_are_named(check_file, index):
    content = f'{PROJECT}all = ["app[old]"]\n'
    said = check_file("6.1", content, name="pyproject.toml")
    assert said.verdicts[1:] == [("torch", OLD, "runs"), ("torch", NEW, "fails")]
    said = check_file("6.1", content, "--extra", "all", name="pyproject.toml")
    assert said.verdicts[1:] == [("torch", OLD, "runs")]


def test_the_locks_that_uv_writes_are_read(check, index):
    Path("pyproject.toml").write_text(PROJECT + CONFLICTS)
    uv = [UV, "export", "-q", "--no-cache", "--no-config", "--default-index", index.index_url]
    subprocess.run([*uv, "--extra", "new", "-o", "pylock.toml"], check=True)
    for lock in (["pylock.toml"], ["uv.lock"], ["uv.lock", "--extra", "new"]):
        failing = {one[:2] for one in check("6.1", "-r", *lock).verdicts if one[2] == "fails"}
        assert failing == {("torch", NEW), ("nvidia-cudnn-cu13", NEW_CUDNN)}
    said = check("6.1", "-r", "uv.lock", "--extra", "old")
    assert (said.code, ("torch", OLD, "runs") in said.verdicts) == (0, True)


def test_an_explicit_file_is_judged_by_hash(check):
    said = check("6.1", "-r", SAMPLES / "explicit.txt", *SHIPPED)
    assert said.verdicts == [("zlib", "", "unknown"), ("libcudnn", "9.20.0.48", "fails")]


@pytest.mark.parametrize(
    ("spec", "verdict", "evidence"),
    [
        ("libtorch=2.10.0=cuda129_mkl_hd6d2a1f_303", "runs", "measured"),
        ("pytorch=2.10.0=cuda129*", "runs", "sibling"),
        ("pytorch=*=cuda130*", "fails", "declared"),
        ("cuda-version=13", "fails", "declared"),
        ("pytorch=2.10.0=cpu*", "cpu", "declared"),
        ("pytorch=2.10.0", "unknown", "none"),
        ("cudnn", "unknown", "none"),
    ],
)
def test_a_conda_spec_is_judged_only_where_the_solver_has_no_choice(
    check_file, spec, verdict, evidence
):
    said = check_file("6.1", f"dependencies:\n- {spec}", *SHIPPED, name="env.yml")
    (result,) = said.json["results"]
    command = "conda env create --dry-run --file env.yml" if verdict == "unknown" else None
    assert (result["verdict"], result["evidence"], result["command"]) == (
        verdict,
        evidence,
        command,
    )
