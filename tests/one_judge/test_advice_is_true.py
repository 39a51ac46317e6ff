"""Whatever command we print, the real installer gets a set that works from it."""

import random
import shlex
from pathlib import Path

import pytest

from tests.one_judge.conftest import chief, commands_in, write_project
from tests.pip_hook.sources import CODE
from tests.support.ecosystem import NEW
from tests.support.packages import cuda_wheel, sdist, torch_wheel, wheel

# What works is written out here, so that the expected result owes nothing to our judge.
OLD_GPUS, MIDDLE_GPUS, NEW_GPUS = {"6.1", "7.0", "8.6"}, {"7.0", "8.6", "12.0"}, {"8.6", "12.0"}
SERVES = {
    **dict.fromkeys(["torch==2.1.2", "torch==2.7.0", "torch==2.7.1"], OLD_GPUS),
    **dict.fromkeys(["torch==2.8.0", "torch==2.10.0"], MIDDLE_GPUS),
    **dict.fromkeys(["torch==2.16.0", "xformers==0.0.31", "xformers==0.0.35"], NEW_GPUS),
    **dict.fromkeys(["onnxruntime-gpu==1.32.0", "cupy-cuda13x==14.2.0"], NEW_GPUS),
    **dict.fromkeys(["jax-cuda13-plugin==0.10.2", "nvidia-cudnn-cu12==9.11.0.98"], NEW_GPUS),
    "onnxruntime-gpu==1.26.0": OLD_GPUS,
}
FOR_CUDA_13 = {"torch==2.16.0", "onnxruntime-gpu==1.32.0", "cupy-cuda13x==14.2.0"}
FOR_CUDA_13 |= {"jax-cuda13-plugin==0.10.2", "torchaudio==2.11.0", "torchaudio==2.11.1"}
IMPORTS_BESIDE = {
    "torchaudio==2.11.0": {"torch==2.16.0"},
    "torchaudio==2.11.1": {"torch==2.16.0"},
    "torchcodec==0.5": {"torch==2.7.0", "torch==2.7.1"},
    "torchcodec==0.10.0": {"torch==2.10.0"},
    "torchcodec==0.13.0": {"torch==2.16.0"},
}
HOLLOW = {"reserved==0.0.1", "jax==0.6.2"}
ASKED = [
    ["torch", "torch==2.1.2", "torch==2.7.1", "torch>=2.8", "torch<2.8"],
    ["torchaudio", "torchaudio==2.11.0", "torchvision", "torchcodec", "torchcodec==0.5"],
    ["detector", "old-app", "old-app==1.0", "xformers", "reserved"],
    ["onnxruntime-gpu", "cupy-cuda13x", "jax[cuda13]", "flax"],
]


def what_is_wrong(pins, gpu, driver):
    wrong = {pin for pin in pins if gpu not in SERVES.get(pin, {gpu})} | (pins & HOLLOW)
    wrong |= pins & FOR_CUDA_13 if driver < "13" else set()
    torch = {pin for pin in pins if pin.startswith("torch==")}
    return wrong | {pin for pin in pins if not torch <= IMPORTS_BESIDE.get(pin, torch)}


@pytest.mark.parametrize("seed", range(3))
def test_for_generated_requests(seed, commands, monkeypatch):
    chance = random.Random(seed)
    # In a venv of uv's, the commands are for uv, which runs them much faster than pip.
    commands.uv("venv", "-q", "theirs").check_returncode()
    monkeypatch.setenv("VIRTUAL_ENV", "theirs")
    advised = 0
    for _ in range(10):
        request = [chance.choice(group) for group in chance.sample(ASKED, chance.randint(1, 3))]
        gpu, driver = chance.choice(sorted(OLD_GPUS | NEW_GPUS)), chance.choice(["12.9", "13.5"])
        commands.machine = ("--gpu", gpu, "--driver", driver)
        checked = commands.ours("check", *request)
        plain = commands.plain_uv_pip(*request)
        # A hollow release that the request leads to without us is the user's own choice.
        asked_for = HOLLOW.intersection(plain or ())
        if plain:
            assert checked.code == bool(what_is_wrong(plain - asked_for, gpu, driver)), (
                request,
                checked,
            )
        for command in commands_in(checked.out + commands.ours("suggest", *request).out):
            advised += 1
            taken = commands.run_advice(command)
            assert taken, (request, command)
            assert not what_is_wrong(taken - asked_for, gpu, driver), (request, command)
    assert advised > 5


@pytest.mark.parametrize("name", ["paddlepaddle-gpu", "flash-attn"])
def test_what_fails_is_not_advised(name, cli, use_index, tmp_path):
    cuda_wheel(tmp_path, "paddlepaddle-gpu", "3", NEW)
    sdist(tmp_path, "flash-attn", "2.8")
    use_index(tmp_path)
    for command in ("check", "suggest"):
        said = cli(command, name, "--gpu", "7.0")
        assert (said.code, commands_in(said.out)) == (1, []), said


@pytest.mark.parametrize("name", ["extension", "flash-attn"])
def test_a_list_with_the_url_of_a_misfit_is_not_said_to_fit(name, cli, ecosystem, serve, tmp_path):
    file = cuda_wheel(tmp_path / "files", name, "2.8", NEW)
    listed = tmp_path / "requirements.txt"
    listed.write_text(f"torch==2.7.1\n{name} @ {serve(file.parent).url}/{file.name}\n")
    fixed = cli("fix", listed, "--gpu", "7.0")
    assert (fixed.code, "names a file" in fixed.out) == (1, True), fixed
    checked = cli("check", "-r", listed, "--gpu", "7.0")
    assert (checked.code, "fits" in checked.out) == (1, False), checked


def test_a_file_stays_a_file(commands):
    commands.machine = ("--gpu", "6.1", "--driver", "12.9")
    Path("requirements.txt").write_text("detector\nunrelated==1\n")
    (command,) = commands_in(commands.ours("suggest", "-r", "requirements.txt").out)
    assert command == "pip install -r requirements.txt torch==2.7.1"
    assert {"torch==2.7.1", "unrelated==1"} < commands.run_advice(command)

    Path("requirements.txt").write_text("torch==2.8.0\nunrelated==1\n")
    (command,) = commands_in(commands.pip("-r", "requirements.txt")[1])
    assert command == "gpu-arch fix requirements.txt --write --gpu 6.1 --driver 12.9"
    commands.machine = ()
    assert commands.ours(*shlex.split(command)[1:]).code == 0
    assert chief(commands.run_advice("pip install -r requirements.txt")) == "torch==2.7.1"


def test_a_project_that_pins_a_misfit_is_sent_to_fix(commands):
    commands.machine = ("--gpu", "6.1", "--driver", "12.9")
    write_project(["torch~=2.8.0"])
    built = wheel("built", "app", "1", {"app.py": CODE}, ["torch~=2.8.0"])
    backend = "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']\n"
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text() + backend)
    Path("backend.py").write_text(
        "import shutil\ndef build_editable(folder, *args, **kwargs):\n"
        f"    shutil.copy({str(built)!r}, folder)\n    return {built.name!r}\n"
        "build_wheel = build_editable\n"
    )
    taken, said = commands.pip("-e", ".")
    assert taken is None
    assert commands_in(said) == ["gpu-arch fix pyproject.toml --write --gpu 6.1 --driver 12.9"]
    assert "This fits with torch==2.7.1 in pyproject.toml" in said


def test_the_only_gpu_is_not_said_to_be_left_out(commands):
    commands.machine = ("--gpu", "3.0")
    taken, said = commands.pip("torch")
    assert (chief(taken), "no known release of torch runs on your GPU 3.0" in said) == (
        "torch==2.16.0",
        True,
    )
    assert "left out" not in said


def test_a_tool_answers_for_the_active_python(cli, use_index, tmp_path, monkeypatch):
    from tests.support.hosts import conda_prefix

    torch_wheel(tmp_path, "90", "maxwell_to_hopper", tag="cp39-cp39-manylinux1_x86_64")
    torch_wheel(tmp_path, "91", "maxwell_to_hopper", tag="py310-none-manylinux1_x86_64")
    use_index(tmp_path)
    (tmp_path / "uv-receipt.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(conda_prefix("python-3.9", "python=3.9") / "bin"))
    said = cli("suggest", "torch", "--gpu", "8.6")
    assert (commands_in(said.out), "Python 3.9" in said.err) == (["pip install torch==90"], True)
