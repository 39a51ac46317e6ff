"""Prebuilt wheels of extensions, in every command. A mirror on loopback has the real layout."""
# ruff: noqa: F811

import re
import shlex
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import tomlkit

from gpu_arch.base.settings import Settings
from gpu_arch.resolve.publisher_index import settings_for
from tests.doctor.environments import catalog, cli, env, make_environment, site_catalog, wheels  # noqa: F401
from tests.linking import compiled
from tests.support.ecosystem import MIDDLE, NEW, OLD, cuda_packages
from tests.support.hosts import Venv, pip_folder
from tests.support.packages import _tar, binary, sdist, torch_wheel, wheel
from tests.support.server import PrebuiltIndex

TAG = "py3-none-manylinux_2_24_x86_64.manylinux_2_28_x86_64"
FOR_2_10, FOR_2_7 = "1.6.0+cu.12.4.torch.2.10", "1.5.0+cu124torch2.7"
PAIR = f"causal-conv1d=={FOR_2_10} torch==2.10.0"
PUBLISHERS_PAIR = "causal-conv1d==1.6.0+cu.12.6.torch.2.14 torch==2.14.1+cu126"
AMPERE = ("--gpu", "8.6", "--driver", "13.0")
PROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [%s]\n'
)


def extension(folder, name, version, kernels, torch, more=()):
    files = {f"{name.replace('-', '_')}_cuda.so": binary(kernels)}
    return wheel(folder, name, version, files, [f"torch=={torch}.*", *more], tag=TAG)


def unbuildable(folder, name, version):
    """An sdist like the real ones: its build needs torch. This one's then fails."""
    stem = f"{name.replace('-', '_')}-{version}"
    system = "[build-system]\nrequires=['torch']\nbuild-backend='stub'\nbackend-path=['.']\n"
    files = {f"{stem}/pyproject.toml": system, f"{stem}/stub.py": "raise SystemExit('compiled')"}
    (folder / f"{stem}.tar.gz").write_bytes(_tar(files, "w:gz"))


@pytest.fixture(scope="module")
def folders(_ecosystem, tmp_path_factory):
    own = shutil.copytree(_ecosystem[0], tmp_path_factory.mktemp("pypi") / "files")
    unbuildable(own, "causal-conv1d", "1.7.0")
    unbuildable(own, "mmcv", "2.2.0")
    unbuildable(own, "mamba-ssm", "2.3.0")
    torch_wheel(own, "2.14.1", NEW, "13.0")
    sdist(own, "torch-scatter", "2.1.2")
    torch_wheel(own, "2.15.0", NEW, "13.0")
    wheel(own, "latest-app", "1", requires=["torch==2.15.0"])
    wheel(own, "speech", "1", requires=["causal-conv1d"])
    wheel(own, "graphs", "1", requires=["torch-scatter"])
    wheel(own, "pinned-app", "1", requires=["torch==2.7.1"])
    wheel(own, "new-app", "1", requires=["torch"])
    wheel(own, "new-app", "2", requires=["torch>=2.16"])

    built = tmp_path_factory.mktemp("prebuilt")
    extension(built, "causal-conv1d", FOR_2_10, MIDDLE, "2.10")
    extension(built, "causal-conv1d", FOR_2_7, OLD, "2.7")
    extension(built, "causal-conv1d", "1.6.1+cu12.4torch2.7.1cxx11abiFALSE", OLD, "2.7")
    extension(built, "causal-conv1d", "1.6.0+cu.12.6.torch.2.14", OLD, "2.14")
    # Its label says CUDA 13, and its bytes hold no kernels.
    extension(built, "causal-conv1d", "1.6.0+cu.13.0.torch.2.16", "cpu", "2.16")
    extension(built, "mamba-ssm", "2.2.0+cu.12.4.torch.2.10", MIDDLE, "2.10", ["causal-conv1d"])
    extension(built, "torch-scatter", "2.1.2+cu.12.4.torch.2.10", NEW, "2.10")
    extension(built, "mmcv", "2.2.0+cu.13.0.torch.2.15", NEW, "2.15")
    extension(built, "mmcv", "2.2.0+cu.12.4.torch.2.15", MIDDLE, "2.15")
    extension(built, "mmcv", "2.2.0+cu.12.4.torch.2.10", MIDDLE, "2.10")
    wheel(built, "unrelated", "99+cu.12.4.torch.2.10")
    return own, built


@pytest.fixture
def prebuilt(folders, ecosystem, monkeypatch):
    ecosystem.folder, server = folders[0], PrebuiltIndex(folders[1])
    monkeypatch.setenv("GPU_ARCH_PREBUILT_INDEX", server.pattern)
    yield server
    server.close()


@pytest.fixture(params=["pip", "uv"])
def install(request, prebuilt, uv, run, gpu_arch, driver, tmp_path):
    """`install("torch")` gives what the environment then has. `install.said` is the output."""
    if request.param == "pip":
        python = Venv(tmp_path / ".venv").python
        command = [run, python, "-m", "gpu_arch", "pip", "install"]
    else:
        uv("venv").check_returncode()
        command = [gpu_arch, "uv", "pip", "install"]

    def start(line, gpu="8.6"):
        done = command[0](*command[1:], *line.split(), env=driver(gpu, "13.0"))
        start.said = done.stderr
        return cuda_packages(tmp_path / ".venv")

    return start


def test_torch_and_an_extension_are_a_matching_pair_with_nothing_compiled(install, prebuilt):
    assert install("torch causal-conv1d") == PAIR, install.said
    line = f"Taking causal-conv1d {FOR_2_10}, prebuilt for torch 2.10.0, from {prebuilt.url}"
    assert (install.said.count(line), "compiled" in install.said) == (1, False)


def test_companions_follow_and_only_listed_projects_are_asked_for(install, prebuilt):
    found = install("torch torchvision unrelated mamba-ssm").split()
    rest = ["mamba-ssm==2.2.0+cu.12.4.torch.2.10", "torchvision==0.25.0", "unrelated==2"]
    assert set(found) == {*PAIR.split(), *rest}, install.said
    assert {page.split("/")[-2] for page in prebuilt.asked} == {"mamba-ssm", "causal-conv1d"}


def test_an_installed_torch_stays_and_a_plain_command_asks_nothing(install, prebuilt):
    assert (install("torch==2.7.1"), prebuilt.asked) == ("torch==2.7.1", [])
    assert install("speech") == f"causal-conv1d=={FOR_2_7} speech==1 torch==2.7.1", install.said


def test_an_applications_pin_on_torch_decides(install):
    expected = f"causal-conv1d=={FOR_2_7} pinned-app==1 torch==2.7.1"
    assert install("causal-conv1d pinned-app") == expected, install.said


def test_no_application_is_held_back_for_a_wheel(install):
    expected = "new-app==2 torch-scatter==2.1.2 torch==2.16.0"
    assert install("torch-scatter new-app") == expected, install.said


def test_it_goes_with_the_publishers_torch(install, mirror, monkeypatch):
    monkeypatch.setenv("GPU_ARCH_TORCH_INDEX", mirror.pattern)
    assert install("torch causal-conv1d", "6.1") == PUBLISHERS_PAIR, install.said


def test_no_binary_is_obeyed(install, prebuilt):
    found = install("--no-binary torch-scatter torch-scatter")
    assert (found, prebuilt.asked) == ("torch-scatter==2.1.2", []), install.said


def test_with_no_answer_it_is_built_from_source(install, prebuilt):
    prebuilt.fault = lambda handler: handler.reply(401) or True
    assert install("torch-scatter") == "torch-scatter==2.1.2", install.said
    assert install.said.count("so your own index is used") == 1


@pytest.mark.parametrize(("gpu", "pair"), [("8.6", PAIR), ("6.1", PUBLISHERS_PAIR)])
def test_uv_add_records_the_source(prebuilt, mirror, uv, gpu_arch, driver, gpu, pair):
    Path("pyproject.toml").write_text(PROJECT % "")
    words = ("add", "--torch-index", mirror.pattern, "torch", "causal-conv1d")
    done = gpu_arch("uv", *words, env=driver(gpu, "13.0"))
    assert cuda_packages(Path(".venv")) == pair, done.stderr
    assert 'causal-conv1d = {index = "prebuilt-cu12' in Path("pyproject.toml").read_text()
    uv("lock", "--check").check_returncode()


def test_uv_add_leaves_other_platforms_their_sdist(prebuilt, uv, gpu_arch, driver):
    Path("pyproject.toml").write_text(PROJECT % "")
    done = gpu_arch("uv", "add", "torch", "torch-scatter", env=driver("8.6", "13.0"))
    assert "torch-scatter==2.1.2+cu.12.4.torch.2.10" in cuda_packages(Path(".venv")), done.stderr
    exported = uv("export", "--locked", "--no-hashes").stdout
    assert re.search(r"(?m)^torch-scatter==2.1.2 ; .*sys_platform != 'linux'", exported), exported


@pytest.mark.parametrize("change", ["torch==2.15.0", "latest-app"])
def test_a_recorded_source_follows_torch(prebuilt, uv, gpu_arch, driver, change):
    Path("pyproject.toml").write_text(PROJECT % "")
    gpu_arch("uv", "add", "torch<2.15", "mmcv", "--no-sync", env=driver("8.6", "13.0"))
    assert "prebuilt-cu124" in Path("pyproject.toml").read_text()
    ruff = "\n# about ruff\n[tool.ruff]\n"
    Path("pyproject.toml").write_text(
        Path("pyproject.toml").read_text().replace("<2.15", "") + ruff
    )
    done = gpu_arch("uv", "add", change, env=driver("8.6", "13.0"))
    assert "mmcv==2.2.0+cu.13.0.torch.2.15" in cuda_packages(Path(".venv")), done.stderr
    text = Path("pyproject.toml").read_text()
    assert ("cu124" in text, ruff in text) == (False, True)
    uv("lock", "--check").check_returncode()


def test_a_second_extension_leaves_the_first_its_source(prebuilt, uv, gpu_arch, driver):
    Path("pyproject.toml").write_text(PROJECT % "")
    gpu_arch("uv", "add", "torch", "causal-conv1d", env=driver("8.6", "13.0"))
    done = gpu_arch("uv", "add", "torch-scatter", env=driver("8.6", "13.0"))
    expected = {*PAIR.split(), "torch-scatter==2.1.2+cu.12.4.torch.2.10"}
    assert set(cuda_packages(Path(".venv")).split()) == expected, done.stderr


def test_a_source_of_the_users_stays(prebuilt, uv, gpu_arch, driver):
    own = f'''[tool.uv.sources]
mmcv = {{ index = "own" }}
[[tool.uv.index]]
name = "own"
url = "{prebuilt.url}/simple/cu124"
explicit = true
'''
    Path("pyproject.toml").write_text(PROJECT % "" + own)
    gpu_arch("uv", "add", "torch", "mmcv", env=driver("8.6", "13.0")).check_returncode()
    text = Path("pyproject.toml").read_text()
    assert ('mmcv = { index = "own" }' in text, "prebuilt" in text) == (True, False)


def test_an_upgrade_keeps_the_extension_on_torchs_cuda(prebuilt, uv, gpu_arch, driver):
    project, gpu = Path("pyproject.toml"), driver("8.6", "13.0")
    project.write_text(PROJECT % "")
    gpu_arch("uv", "add", "torch<2.15", "mmcv", env=gpu).check_returncode()
    project.write_text(project.read_text().replace("<2.15", ""))
    done = gpu_arch("uv", "sync", "-U", env=gpu)
    assert cuda_packages(Path(".venv")) == "mmcv==2.2.0+cu.12.4.torch.2.10 torch==2.10.0", (
        done.stderr
    )

    project.write_text(project.read_text().replace('"torch"', '"torch==2.15.0"'))
    done = gpu_arch("uv", "sync", env=gpu)
    assert "is built for CUDA 12.4" in done.stderr
    done = gpu_arch(*re.search(r"run: (uv add \S+)", done.stderr)[1].split(), env=gpu)
    assert "mmcv==2.2.0+cu.13.0.torch.2.15" in cuda_packages(Path(".venv")), done.stderr


def test_torch_can_change_after_fix_in_a_project_that_names_no_installer(
    prebuilt, uv, cli, gpu_arch, driver
):
    Path("pyproject.toml").write_text(PROJECT % '"torch==2.10.0", "mmcv"')
    cli("fix", "--write", *AMPERE)
    uv("sync").check_returncode()
    done = gpu_arch("uv", "add", "torch==2.15.0", env=driver("8.6", "13.0"))
    assert "mmcv==2.2.0+cu.13.0.torch.2.15" in cuda_packages(Path(".venv")), done.stderr


def test_a_recorded_source_goes_only_if_it_is_in_the_way(prebuilt, uv, gpu_arch, driver):
    project, gpu = Path("pyproject.toml"), driver("8.6", "13.0")
    project.write_text(PROJECT % "")
    gpu_arch("uv", "add", "torch", "torch-scatter", env=gpu).check_returncode()
    recorded = project.read_text()
    assert gpu_arch("uv", "add", "torch==1.0", env=gpu).returncode == 1
    assert project.read_text() == recorded

    done = gpu_arch("uv", "add", "torch==2.16.0", env=gpu)
    assert cuda_packages(Path(".venv")) == "torch-scatter==2.1.2 torch==2.16.0", done.stderr
    assert 'index = "prebuilt' not in project.read_text()


def test_uv_add_writes_no_password_and_no_source_that_needs_one(prebuilt, uv, gpu_arch, driver):
    Path("pyproject.toml").write_text(PROJECT % "")
    answer = prebuilt.fault
    prebuilt.fault = lambda asked: (
        answer(asked) if asked.headers["Authorization"] else asked.reply(401) or True
    )
    mirror = {"GPU_ARCH_PREBUILT_INDEX": prebuilt.pattern.replace("://", "://me:secret@")}
    variables = driver("8.6", "13.0") | mirror
    done = gpu_arch("uv", "add", "torch", "torch-scatter", env=variables)
    assert (done.returncode, "password" in done.stderr) == (0, True), done.stderr
    assert "secret" not in done.stderr
    assert "prebuilt" not in Path("pyproject.toml").read_text()


def test_fix_leaves_other_platforms_an_sdist_that_can_be_locked(prebuilt, uv, cli):
    Path("pyproject.toml").write_text(PROJECT % '"torch-scatter"')
    uv("lock").check_returncode()
    Path("pyproject.toml").write_text(PROJECT % '"torch", "torch-scatter"')
    said = cli("fix", "pyproject.toml", "--write", *AMPERE)
    exported = uv("export", "--no-hashes").stdout
    assert "torch-scatter==2.1.2+cu.12.4.torch.2.10" in exported, said
    assert re.search(r"(?m)^torch-scatter==2.1.2 ; .*sys_platform != 'linux'", exported), exported


@pytest.mark.parametrize(
    ("line", "user", "is_prebuilt"),
    [
        ("uv pip compile r.in -o pylock.toml", "", True),
        ("uv pip compile r.in -o pylock.toml", "me:secret@", False),
        ("uv pip compile r.in -o r.txt", "", False),
        ("pip lock -r r.in -o pylock.toml", "me:secret@", False),
    ],
)
def test_a_lock_needs_no_gpu_arch_and_holds_no_password(
    prebuilt, uv, gpu_arch, driver, line, user, is_prebuilt
):
    Path("r.in").write_text("torch\ntorch-scatter\n")
    mirror = {"GPU_ARCH_PREBUILT_INDEX": prebuilt.pattern.replace("://", f"://{user}")}
    pip = {"PYTHONPATH": str(pip_folder("pip"))}
    gpu_arch(*line.split(), env=driver("8.6", "13.0") | mirror | pip).check_returncode()
    text = Path(line.split()[-1]).read_text()
    assert ("+cu.12.4" in text, "secret" in text) == (is_prebuilt, False)


def test_the_command_of_suggest_and_check_works_in_plain_uv(prebuilt, uv, cli):
    command = cli("suggest", "torch", "causal-conv1d", *AMPERE, "--json").json["command"]
    assert command in cli("check", "torch", "causal-conv1d", *AMPERE).out
    uv("venv")
    uv("pip", "install", *shlex.split(command.partition(" install ")[2])).check_returncode()
    assert cuda_packages(Path(".venv")) == PAIR


@pytest.mark.parametrize(
    ("request_", "gpu", "is_hashed", "taken"),
    [
        ("torch-scatter", "8.6", True, ["torch-scatter 2.1.2+cu.12.4.torch.2.10"]),
        ("torch-scatter", "8.6", False, []),
        ("torch-scatter", "7.0", True, []),
        ("causal-conv1d>=1.7", "8.6", True, []),
        ("causal-conv1d", "6.1", True, [f"causal-conv1d {FOR_2_7}"]),
    ],
)
def test_only_a_wheel_in_range_with_a_hash_and_kernels_is_taken(
    prebuilt,
    cli,
    request_,
    gpu,
    is_hashed,
    taken,
):
    prebuilt.unhashed = [] if is_hashed else [path.name for path in prebuilt.folder.iterdir()]
    said = cli("suggest", "torch", request_, "--gpu", gpu, "--driver", "13.0", "--json")
    assert said.json["prebuilt"] == taken


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("requirements.txt", "torch\ncausal-conv1d\n", "pip install -r requirements.txt"),
        ("requirements.txt", "speech\n", "pip install -r requirements.txt"),
        ("pyproject.toml", PROJECT % '"torch", "causal-conv1d"' + "[tool.uv]\n", "sync"),
    ],
)
def test_a_fixed_file_works_in_plain_uv(prebuilt, uv, cli, name, text, command):
    Path(name).write_text(text)
    said = cli("fix", name, "--write", *AMPERE)
    uv("venv")
    done = uv(*command.split())
    assert cuda_packages(Path(".venv")).replace(" speech==1", "") == PAIR, (said, done.stderr)
    assert "needs no change" in cli("fix", name, *AMPERE).out


@pytest.mark.parametrize(
    ("old_symbol", "old_need"), [(compiled.OLD, "torch"), (compiled.NEW, "torch==2.6.*")]
)
def test_the_doctor_replaces_an_extension_that_was_built_for_another_torch(
    env, tmp_path, monkeypatch, old_symbol, old_need
):
    env._wheels = tmp_path / "earlier"
    files = compiled.torch_files(compiled.NEW) | {"torch/version.py": "cuda = '12.4'\n"}
    files["torch/lib/libtorch_cuda.so"] = binary(MIDDLE)
    wheel(env._wheels, "torch", "2.7.1", files, tag=TAG)
    for folder, version, symbol, need in (
        (env._wheels, "2.1.2", old_symbol, old_need),
        (tmp_path / "built", "2.1.2+cu.12.4.torch.2.7", compiled.NEW, "torch==2.7.*"),
    ):
        files = compiled.extension_files("torch_scatter", symbol)
        files["torch_scatter/kernels.so"] = binary(MIDDLE)
        wheel(folder, "torch-scatter", version, files, [need], tag=TAG)
    env.install("--no-deps", "torch", "torch-scatter")
    monkeypatch.delenv("UV_FIND_LINKS")
    monkeypatch.delenv("PIP_FIND_LINKS")
    server = PrebuiltIndex(tmp_path / "built")
    monkeypatch.setenv("GPU_ARCH_PREBUILT_INDEX", server.pattern)
    said = env.doctor("8.6", "--format", "text", "--fix", "--yes")
    server.close()
    assert any(pin.endswith("==2.1.2+cu.12.4.torch.2.7") for pin in env.installed()), said


def test_a_stored_auto_counts_only_beside_pypi():
    stored = Settings(prebuilt_index="auto", stored_as_auto=("prebuilt_index",))
    assert [settings_for(stored, pypi).prebuilt_index for pypi in (True, False)] == ["auto", ""]


@pytest.fixture
def recorded(prebuilt, uv, gpu_arch, driver):
    """`recorded(words, old, new)` runs `uv add`, and then edits the project by hand."""

    def add(words, old="", new="", gpu="8.6"):
        project = Path("pyproject.toml")
        project.write_text(PROJECT % "")
        gpu_arch("uv", "add", *words.split(), env=driver(gpu, "13.0")).check_returncode()
        assert "prebuilt-cu124" in project.read_text()
        project.write_text(project.read_text().replace(old, new))
        return project

    return add


def test_fix_moves_a_recorded_source_to_a_pinned_torch(recorded, cli):
    project = recorded("torch==2.10.0 mmcv", "torch==2.10.0", "torch==2.15.0")
    said = cli("fix", "--sync", *AMPERE)
    assert cuda_packages(Path(".venv")) == "mmcv==2.2.0+cu.13.0.torch.2.15 torch==2.15.0", said
    assert "cu124" not in project.read_text()


def test_fix_drops_a_recorded_source_that_has_nothing_for_a_pinned_torch(recorded, cli):
    project = recorded("torch==2.10.0 torch-scatter", "torch==2.10.0", "torch==2.16.0")
    said = cli("fix", "--sync", *AMPERE)
    assert cuda_packages(Path(".venv")) == "torch-scatter==2.1.2 torch==2.16.0", said
    assert 'index = "prebuilt' not in project.read_text()


@pytest.mark.parametrize("first", ["torch==2.10.0 torch-scatter", "torch==2.10.0 graphs"])
def test_fix_keeps_a_source_and_its_pin_to_one_platform(recorded, prebuilt, uv, cli, first):
    prebuilt.folder = shutil.copytree(prebuilt.folder, Path("built").absolute())
    extension(prebuilt.folder, "torch-scatter", "2.1.2+cu.13.0.torch.2.15", NEW, "2.15")
    recorded(first, "torch==2.10.0", "torch==2.15.0")
    said = cli("fix", "--sync", *AMPERE)
    assert "torch-scatter==2.1.2+cu.13.0.torch.2.15" in cuda_packages(Path(".venv")), said
    exported = uv("export", "--locked", "--no-hashes").stdout
    assert re.search(r"(?m)^torch-scatter==2.1.2 ; .*sys_platform != 'linux'", exported), exported


def test_fix_leaves_a_recorded_source_alone_when_another_package_is_at_fault(recorded, cli):
    more = '"torch==2.10.0", "warp-lang==1.20.1"'
    project = recorded("torch==2.10.0 torch-scatter", '"torch==2.10.0"', more)
    before = project.read_text()
    said = cli("fix", "--write", "--gpu", "8.6", "--driver", "12.9")
    assert project.read_text().startswith(before.replace("1.20.1", "1.17.0")), said


def test_a_pin_that_must_move_goes_to_a_torch_with_prebuilt_wheels(recorded, cli):
    recorded("torch==2.7.1 causal-conv1d")
    said = cli("fix", "--sync", "--gpu", "12.0", "--driver", "13.0")
    assert cuda_packages(Path(".venv")) == PAIR, said


def test_fix_keeps_to_the_mirror_that_a_file_names(prebuilt, mirror, uv, cli):
    url = mirror.pattern.replace("://", "://me:secret@")
    Path("requirements.txt").write_text(f"--index-url {url.format(tag='cu130')}\ntorch\n")
    said = cli("fix", "--write", "--gpu", "6.1", "--driver", "13.0", "--torch-index", "off")
    expected = f"--index-url {url.format(tag='cu126')}\ntorch==2.14.1+cu126\n"
    assert Path("requirements.txt").read_text() == expected, said


@pytest.mark.parametrize("torch_index", ["off", "mirror"])
def test_fix_moves_torch_and_an_extension_to_a_newer_card(recorded, mirror, cli, torch_index):
    project = recorded("torch causal-conv1d", gpu="6.1")
    setting = mirror.pattern if torch_index == "mirror" else "off"
    said = cli("fix", "--gpu", "12.0", "--driver", "13.0", "--torch-index", setting, "--json")
    assert "pytorch.org" not in said.out
    said = cli("fix", "--sync", "--gpu", "12.0", "--driver", "13.0", "--torch-index", setting)
    expected = PUBLISHERS_PAIR if "cu126" in project.read_text() else PAIR
    assert cuda_packages(Path(".venv")) == expected, said


@pytest.mark.parametrize("torch_index", ["off", "mirror"])
def test_an_index_of_extensions_does_not_pass_for_pytorchs(prebuilt, mirror, uv, cli, torch_index):
    line = f"--extra-index-url {prebuilt.url}/simple/cu124\n"
    Path("requirements.txt").write_text(f"{line}torch==2.14.1\n")
    setting = mirror.pattern if torch_index == "mirror" else "off"
    said = cli("fix", "--write", "--gpu", "6.1", "--driver", "13.0", "--torch-index", setting)
    text = Path("requirements.txt").read_text()
    assert (line in text, "+cu126" in text) == (True, torch_index == "mirror"), said


@pytest.mark.parametrize(("torch", "is_prebuilt"), [("2.10.0", True), ("2.16.0", False)])
@pytest.mark.parametrize("name", ["torch-scatter", "graphs"])
def test_fix_gives_a_lock_the_wheel_for_its_torch(prebuilt, uv, cli, name, torch, is_prebuilt):
    Path("pyproject.toml").write_text(PROJECT % f'"torch", "{name}"')
    uv("lock", "--upgrade-package", f"torch=={torch}").check_returncode()
    said = cli("fix", "--sync", *AMPERE)
    label = "+cu.12.4.torch.2.10" if is_prebuilt else ""
    assert cuda_packages(Path(".venv")).endswith(f"scatter==2.1.2{label} torch=={torch}"), said
    assert "needs no change" in cli("fix", *AMPERE).out


@pytest.mark.parametrize(
    ("options", "array"),
    [
        ((), "project.dependencies"),
        (("--dev",), "dependency-groups.dev"),
        (("--optional", "fast"), "project.optional-dependencies.fast"),
    ],
)
def test_uv_add_lists_an_indirect_extension_beside_what_needs_it(
    prebuilt, uv, gpu_arch, driver, options, array
):
    Path("pyproject.toml").write_text(PROJECT % '"torch==2.10.0"')
    done = gpu_arch("uv", "add", "speech", *options, env=driver("8.6", "13.0"))
    assert cuda_packages(Path(".venv")).replace(" speech==1", "") == PAIR, done.stderr
    listed = reduce(getitem, array.split("."), tomlkit.parse(Path("pyproject.toml").read_text()))
    assert {"causal-conv1d", "speech>=1"} <= set(listed)
    uv("lock", "--check").check_returncode()


def test_the_doctor_moves_a_prebuilt_wheel_with_torch(prebuilt, uv, gpu_arch, driver):
    uv("venv").check_returncode()
    gpu_arch("uv", "pip", "install", "torch", "causal-conv1d", env=driver("6.1", "13.0"))
    assert cuda_packages(Path(".venv")) == f"causal-conv1d=={FOR_2_7} torch==2.7.1"
    repair = ["doctor", "--python", ".venv", "--no-import", "--fix", "--yes"]
    done = gpu_arch(*repair, env=driver("12.0", "13.0"))
    assert cuda_packages(Path(".venv")) == PAIR, done.stdout + done.stderr


def test_the_doctor_takes_the_wheel_for_a_torch_that_was_changed(prebuilt, uv, gpu_arch, driver):
    gpu = driver("8.6", "13.0")
    uv("venv").check_returncode()
    gpu_arch("uv", "pip", "install", "torch", "causal-conv1d", env=gpu).check_returncode()
    uv("pip", "install", "torch==2.7.1").check_returncode()
    done = gpu_arch("doctor", "--python", ".venv", "--no-import", "--fix", "--yes", env=gpu)
    assert cuda_packages(Path(".venv")) == f"causal-conv1d=={FOR_2_7} torch==2.7.1", done.stderr


def test_the_doctor_does_not_trade_a_prebuilt_wheel_for_one_with_no_kernels(
    prebuilt, ecosystem, uv, gpu_arch, driver, tmp_path
):
    ecosystem.folder = shutil.copytree(ecosystem.folder, tmp_path / "own")
    sdist(ecosystem.folder, "torch-scatter", "2.1.2", {"scatter.py": "x = 1"}, ["torch"])
    old = extension(tmp_path / "old", "torch-scatter", "2.1.2+cu.12.4.torch.2.7", OLD, "2.7")
    uv("venv").check_returncode()
    uv("pip", "install", "torch-scatter==2.1.2+cu.12.4.torch.2.7", "-f", old.parent)
    before = cuda_packages(Path(".venv"))
    prebuilt.unhashed = [path.name for path in prebuilt.folder.iterdir()]
    repair = ["doctor", "--python", ".venv", "--no-import", "--fix", "--yes"]
    done = gpu_arch(*repair, env=driver("12.0", "13.0"))
    assert (done.returncode, cuda_packages(Path(".venv"))) == (2, before), done.stderr
    assert "no GPU code" in done.stderr
