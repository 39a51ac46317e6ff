"""`check` and `suggest` on conda specs, which are solved against local channels."""

# ruff: noqa: F811

import json
import shlex
from pathlib import Path

import pytest

from tests.doctor.environments import cli  # noqa: F401
from tests.resolve.conda_channel import _conda_site, conda_site, environment_file  # noqa: F401
from tests.support.conda import conda_with_plugin
from tests.support.hosts import conda_prefix
from tests.support.packages import binary, conda_package

pytestmark = pytest.mark.usefixtures("conda_site")


@pytest.fixture
def suggest(cli):
    """The specs of the command, or else all that was said."""

    def run(gpu, specs, *more):
        arguments = ["--installer", "conda", "--gpu", gpu, "--json", *more]
        run.said = cli("suggest", *shlex.split(specs), *arguments)
        if run.said.code:
            return run.said
        return " ".join(shlex.split(run.said.json["command"])).removeprefix(
            "conda install -c conda-forge "
        )

    return run


@pytest.mark.parametrize(
    ("gpu", "specs", "advised"),
    [
        ("8.6", "cudnn", "cudnn=99.11"),
        ("6.1", "cudnn", "cudnn=99.10 cuda-version=12.9"),
        # The newest release has only a CPU build.
        ("8.6", "pytorch", "pytorch=93.0=cuda130*"),
        ("8.6", "trainer", "trainer pytorch=93.0=cuda130*"),
        ("7.0", "pytorch>=91,<95", "pytorch=92.0=cuda129* cuda-version=12.9 cudnn=99.10"),
        ("6.1", "simulator", "simulator=1=cuda126*"),
        ("6.1", "ranged", "ranged=1"),
        ("6.1", "needy", "needy"),
        ("8.6", "pytorch=*=cpu*", "pytorch=*=cpu*"),
        ("8.6", "'simulator[flags=[cpu]]'", "simulator[flags=[cpu]]"),
        ("8.6", "conda-forge::cudnn", "conda-forge::cudnn=99.11"),
    ],
)
def test_the_newest_set_that_uses_the_gpu_is_pinned(suggest, gpu, specs, advised):
    assert suggest(gpu, specs) == advised
    assert suggest.said.json["moved"] == []


@pytest.mark.parametrize(
    ("gpu", "specs", "pins", "moved"),
    [
        # Up to the nearest, and the companion follows. Unrelated pins stay.
        (
            "12.0",
            "pytorch=90.0 torchvision=0.90 python=3.11",
            "pytorch=92.0=cuda129* torchvision=0.92=cuda129* python=3.11",
            ["pytorch", "torchvision"],
        ),
        ("6.1", "pytorch=93.0 cudnn=99.10", "pytorch=91.0=cuda126* cudnn=99.10", ["pytorch"]),
        ("6.1", "trainer=2", "trainer=1.0 ", ["trainer"]),
        ("6.1", "cudnn cuda-version=13", "cudnn=99.10 cuda-version=12.9", ["cuda-version"]),
    ],
)
def test_pins_that_allow_no_fit_move_as_little_as_they_can(suggest, gpu, specs, pins, moved):
    assert suggest(gpu, specs).startswith(pins)
    assert suggest.said.json["moved"] == moved


def test_the_driver_and_the_python_bound_the_choice(suggest, monkeypatch, tmp_path):
    assert suggest("8.6", "pytorch", "--driver", "12.4") == "pytorch=92.0=cuda129*"
    assert suggest("8.6", "pytorch=90", "--python-version", "3.11") == "pytorch=90.0=cuda120*"
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta" / "python-3.12.4-0.json").touch()
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    assert suggest("8.6", "pytorch=90") == "pytorch=91.0=cuda126*"


def test_nothing_fits_is_not_could_not_tell(suggest):
    assert (suggest("3.7", "pytorch").code, suggest.said.json["command"]) == (1, None)
    said = suggest("8.6", "pytorhc")
    assert (said.code, said.out) == (2, "")
    assert "could not tell" in said.err
    assert "pytorhc" in said.err


def test_a_build_that_is_not_measured_is_never_advised(suggest, cli, serve, tmp_path, monkeypatch):
    files = {"lib/libjax.so": binary("maxwell_to_hopper")}
    url = serve(tmp_path).url
    conda_package(tmp_path / "site", "jaxlib", "99", "cuda126_0", files)
    monkeypatch.setenv("CONDA_CHANNELS", f"{url}/site")
    assert "jaxlib 99 cuda126_0 has not been measured" in suggest("8.6", "jaxlib").err

    (result,) = cli("check", "jaxlib", "--installer", "conda", "--gpu", "8.6", "--json").json[
        "results"
    ]
    assert result["verdict"] == "unknown"
    assert cli(*shlex.split(result["command"])[1:], "--gpu", "8.6").code == 0
    assert suggest("8.6", "jaxlib") == "conda install jaxlib=99=cuda126*"


def test_check_judges_every_line_of_an_environment(cli):
    file = environment_file("python=3.12", "trainer", "pytorch<94", "simulator<3", "pip")
    said = cli("check", "-r", file, "--gpu", "7.0", "--json")
    assert said.code == 1
    assert said.verdicts == [
        ("python", "3.12.4", "cpu"),
        ("trainer", "2.0", "fails"),
        ("pytorch", "92.0", "fails"),
        ("simulator", "2", "fails"),
        ("pip", "26", "cpu"),
    ]
    brought = {one["name"]: one["verdict"] for one in said.json["results"][2]["brings"]}
    assert brought == {"libtorch": "runs", "libcudnn": "fails"}


def test_a_cpu_build_is_pointed_out_unless_it_was_asked_for(cli):
    said = cli("check", "-r", environment_file("trainer"), "--gpu", "8.6")
    assert said.code == 1
    assert "pytorch 94.0 is a CPU build: no GPU is used" in said.out
    assert "this fits: pytorch=93.0=cuda130*" in said.out
    assert "gpu-arch fix environment.yml --gpu 8.6" in said.out
    asked = cli("check", "-r", environment_file("trainer", "pytorch=*=cpu*"), "--gpu", "8.6")
    assert "CPU build" not in asked.out


def test_check_and_fix_advise_the_same_build_and_say_that_it_is_jit(
    cli, serve, conda_site, monkeypatch
):
    """The retired channel's build for CUDA 11.8 has PTX too, but is years older than the GPU."""
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", serve(conda_site).url)
    file = environment_file("pytorch=2.1.0", "pytorch-cuda=12.1", channels="pytorch, conda-forge")
    checked = cli("check", "-r", file, "--gpu", "12.0")
    assert "fails    pytorch 2.1.0" in checked.out
    result = cli("check", "-r", file, "--gpu", "12.0", "--json").json["results"][0]
    assert result["evidence"] == "declared"  # a remote file of that channel is not read
    assert "this fits: no pytorch-cuda, pytorch=92.0=cuda129*" in checked.out
    assert "+  - pytorch=92.0=cuda129*" in cli("fix", file, "--gpu", "12.0").out

    for command in (["check", "-r"], ["fix"], ["suggest", "-r"]):
        said = cli(*command, environment_file("renderer"), "--gpu", "12.0")
        assert (said.code, "only through PTX" in said.out) == (0, True), said
    said = cli("fix", environment_file("viewer=1"), "--gpu", "12.0")
    assert (said.code, "which starts faster: viewer=2=cuda129*" in said.out) == (0, True), said


@pytest.mark.parametrize("cut_off", ["--offline", "--no-such-channel"])
@pytest.mark.parametrize(
    ("channels", "specs", "verdict"),
    [
        ("pytorch, nvidia", "pytorch torchvision pytorch-cuda=12.4", "fails"),
        ("pytorch, conda-forge", "pytorch=1.12.1 cudatoolkit=11.6 python=3.7.13", "jit"),
        ("pytorch", "pytorch=1.7.1=py3.8_cuda11.0.221_cudnn8.0.5_0", "jit"),
        ("pytorch", "pytorch=2.1.0", "unknown"),
        ("conda-forge", "libtorch>=90,<92=cuda*", "fails"),
        ("conda-forge", "libtorch>=90=cuda*", "unknown"),
        ("conda-forge", "libtorch=91.0", "unknown"),  # it may have a CPU build
        ("conda-forge", "cudnn>=99", "runs"),
    ],
)
def test_with_no_channel_the_catalog_answers_where_all_builds_agree(
    cli,
    monkeypatch,
    tmp_path,
    cut_off,
    channels,
    specs,
    verdict,
):
    options = ["--gpu", "12.0", *(["--offline"] if cut_off == "--offline" else [])]
    if cut_off != "--offline":
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (tmp_path / "nowhere").as_uri())
    file = environment_file(*specs.split(), channels=channels)
    said = cli("check", "-r", file, *options, "--json")
    assert said.verdicts[0][2] == verdict
    assert said.json["notes"][0].startswith("The catalog alone answers")

    before = Path(file).read_text()
    fixed = cli("fix", file, "--write", *options)
    assert fixed.code == (0 if verdict in ("runs", "jit") else 2)
    assert ("could not tell" in fixed.err) == bool(fixed.code)
    assert ("needs no change" in fixed.out) == (not fixed.code)
    assert Path(file).read_text() == before


def test_with_no_channel_a_suggestion_is_a_measured_build_and_says_so(suggest, cli):
    assert suggest("6.1", "cudnn", "--offline") == "cudnn=99.10 cuda-version=12"
    moved = suggest("12.0", "pytorch=91 torchvision=0.91", "--offline")
    assert moved.startswith("pytorch=92.0=cuda129* torchvision ")
    assert "has not been solved" in cli("suggest", "cudnn", "--gpu", "6.1", "--offline").out
    assert suggest("8.6", "numpy", "--offline").code == 2


def test_specs_with_no_solution_are_not_called_fine(cli):
    said = cli("fix", environment_file("python=3.12", "pytorch=90"), "--gpu", "8.6")
    assert said.code == 2
    assert "there is no solution: " in said.err
    # A driver that is too old is ours to deal with.
    said = cli("fix", environment_file("pytorch=93=cuda*"), "--gpu", "8.6", "--driver", "12.4")
    assert (said.code, "+  - pytorch=92.0=cuda129*" in said.out) == (1, True)


def test_condas_own_pins_hold(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_EXE", str(conda_with_plugin() / "bin" / "conda"))
    (tmp_path / ".condarc").write_text("channels: [conda-forge]\npinned_packages: [cudnn <99.11]\n")
    said = cli("check", "cudnn", "--gpu", "6.1", "--json")
    assert (said.code, said.verdicts[0][1]) == (0, "99.10"), said


def test_condarc_gives_the_channels_and_their_priority(cli, conda_site, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "CONDA_EXE", str(conda_prefix("micromamba", "micromamba") / "bin/micromamba")
    )
    conda_package(tmp_path / "site", "ranged", "0.5")

    def taken(written, **condarc):
        (tmp_path / ".condarc").write_text(json.dumps(condarc))
        file = environment_file("ranged", "pip", channels=written)
        return cli("check", "-r", file, "--gpu", "8.6", "--json").verdicts[0][1]

    site = (tmp_path / "site").as_uri()
    assert taken(site, channels=["conda-forge"]) == "0.5"
    assert taken(site, channels=["conda-forge"], channel_priority="disabled") == "2"
    assert taken(f"{site}, nodefaults", channels=["conda-forge"]) == ""


def test_a_channels_password_is_never_shown(cli, serve, conda_site):
    url = serve(conda_site).url.replace("//", "//me:secret@")
    for channel in ("conda-forge", "missing"):
        file = environment_file("cudnn", channels=f'"{url}/{channel}"')
        for command in ("check", "suggest"):
            said = cli(command, "-r", file, "--gpu", "6.1")
            assert "cudnn" in said.out
            assert "secret" not in said.out + said.err
