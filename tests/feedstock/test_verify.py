import json

import pytest

from tests.support.packages import BINARIES, binary, conda_package

TURING_UP = "__cuda_arch >=7.5,<=9.0|>=10.0,!=10.1,<11|12.*"


@pytest.fixture
def package(tmp_path):
    def build(kernels, *constrains, name="foo", version="1", library="libfoo.so", **more):
        files = kernels if isinstance(kernels, dict) else {library: kernels}
        files = {f"lib/{file}": binary(content) for file, content in files.items()}
        return conda_package(tmp_path, name, version, files=files, constrains=constrains, **more)

    return build


def findings(done):
    [result] = done.json["results"]
    return {finding["id"]: finding for finding in result["findings"]}


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_true_claim_passes_with_nothing_to_say(cli, package, suffix):
    built = package("ampere_with_ptx", "__cuda_arch >=8.0", suffix=suffix)
    done = cli("verify", built, "--strict", "--json")
    assert (done.returncode, findings(done)) == (0, {})


def test_a_false_claim_fails_and_names_the_gpus_the_libraries_and_the_right_line(cli, package):
    done = cli("verify", package("ampere_with_ptx", "__cuda_arch >=7.0"))
    assert done.returncode == 1
    assert done.stdout.startswith("foo 1 0: FAILED\n")
    assert "it claims Volta (7.0) and Turing (7.5), where it fails" in done.stdout
    assert "see lib/libfoo.so" in done.stdout
    assert done.stdout.endswith("  declare:  __cuda_arch >=8.0\n")


def test_an_open_range_without_ptx_is_a_false_claim_on_future_gpus(cli, package):
    done = cli("verify", package("volta_to_blackwell", "__cuda_arch >=7.0,!=10.1,!=11.0"))
    assert done.returncode == 1
    assert "it claims future GPUs" in done.stdout


def test_a_capability_that_no_gpu_has_does_not_make_a_claim_false(cli, package):
    built = package("turing_to_blackwell", "__cuda_arch >=7.5,<13,!=10.1,!=11.0")
    assert cli("verify", built, "--strict").returncode == 0


@pytest.mark.parametrize(
    ("name", "library"), [("libcudnn", "libcudnn_ops.so.9"), ("foo", "libfoo.so")]
)
def test_stray_kernels_do_not_pass_a_claim(cli, package, name, library):
    built = package("with_strays", "__cuda_arch >=7.0,<=9.0", name=name, library=library)
    done = cli("verify", built, "--json")
    false = findings(done)["false-claim"]
    assert done.returncode == 1
    assert (false["gpus"], false["libraries"]) == (["7.0"], [f"lib/{library}"])
    assert "where it fails" in false["summary"]


@pytest.mark.parametrize(
    ("constrains", "finding"),
    [([], "undeclared"), (["__cuda_arch"], "undeclared"), (["__cuda_arch 8.*"], "narrow-claim")],
)
def test_claiming_too_little_warns_with_a_line_that_passes(cli, package, constrains, finding):
    built = package("turing_to_blackwell", *constrains)
    assert findings(cli("verify", built, "--json"))[finding]["level"] == "warning"
    assert cli("verify", built, "--strict").returncode == 1
    done = cli("verify", built)
    assert done.returncode == 0
    line = done.stdout.rpartition("declare:")[2].strip()
    assert line == TURING_UP
    assert cli("verify", package("turing_to_blackwell", line), "--strict").returncode == 0


@pytest.mark.parametrize(
    ("depends", "code"),
    [
        (["__cuda_arch >=8.0"], 0),
        (["__cuda_arch >=7.5"], 1),
        (["cuda-arch >=8.0"], 0),
        (["cuda-arch 8.0.*"], 0),
        (["cuda-arch >=7.5"], 1),
        (["cuda-arch >=7.5", "__cuda_arch >=8"], 0),
    ],
)
def test_dependencies_and_the_metapackage_are_claims_too(cli, package, depends, code):
    built = package("ampere_with_ptx", depends=depends)
    assert cli("verify", built, "--strict").returncode == code


def test_a_floor_fails_only_over_gpus_that_exist(cli, package):
    cudnn = {"name": "libcudnn", "library": "libcudnn_ops.so.9"}
    true = package("with_strays", depends=["cuda-arch >=7.5"], **cudnn)
    done = cli("verify", true, "--strict", "--json")
    assert (done.returncode, findings(done)["open-floor"]["level"]) == (0, "note")
    done = cli("verify", package("with_strays", depends=["cuda-arch >=7.0"], **cudnn))
    assert (done.returncode, "it claims Volta (7.0), where" in done.stdout) == (1, True)
    assert done.stdout.endswith("  declare:  cuda-arch >=7.5\n")


def test_core_libraries_cannot_hide_behind_others(cli, package):
    files = {"libfoo.so": "ampere_with_ptx", "libextra.so": "maxwell_to_hopper"}
    built = package(files, "__cuda_arch >=5.0,<10")
    done = cli("verify", built, "--json")
    assert done.returncode == 0
    assert findings(done)["library-behind"]["libraries"] == ["lib/libfoo.so"]
    done = cli("verify", built, "--core", "libfoo.so*", "--json")
    assert done.returncode == 1
    assert findings(done)["false-claim"]["libraries"] == ["lib/libfoo.so"]


@pytest.mark.parametrize("files", [{"libbar.so": "ampere_with_ptx"}, {"libfoo.so": "cpu"}])
def test_a_core_library_that_is_renamed_or_has_lost_its_kernels_stops_the_build(
    cli, package, files
):
    done = cli("verify", package(files, "__cuda_arch >=8.0"), "--core", "libfoo.so")
    assert done.returncode == 2
    assert "'libfoo.so' matches no library with CUDA code" in done.stderr


@pytest.mark.parametrize(
    ("kernels", "advice"),
    [
        ("maxwell_to_hopper", {"no-ptx"}),
        ("turing_to_blackwell", {"no-ptx"}),
        ("suffixes", {"no-ptx", "specific-alone"}),
    ],
)
def test_what_cep_46_advises_against_is_noted_and_fails_nothing(cli, package, kernels, advice):
    line = cli("declare", BINARIES / f"{kernels}.so").stdout.strip()
    done = cli("verify", package(kernels, line), "--strict", "--json")
    assert (done.returncode, set(findings(done))) == (0, advice)


def test_a_jetson_is_a_gap_only_in_a_package_that_it_could_install(cli, tmp_path):
    files = {"lib/libfoo.so": binary("turing_to_blackwell")}
    for subdir, has_gap in (("linux-64", False), ("linux-aarch64", True)):
        built = conda_package(tmp_path, "foo", "1", files=files, subdir=subdir)
        assert ("gap" in findings(cli("verify", built, "--json"))) is has_gap


def test_a_package_with_no_kernels_passes_unless_it_makes_a_claim(cli, package):
    assert cli("verify", package("cpu"), "--strict").returncode == 0
    done = cli("verify", package("cpu", "__cuda_arch >=8.0"), "--strict", "--json")
    assert (done.returncode, set(findings(done))) == (1, {"unproved"})


def test_against_shows_the_lost_gpus_despite_stray_kernels(cli, package):
    cudnn = {"name": "libcudnn", "library": "libcudnn_ops.so.9"}
    old = package("maxwell_to_blackwell", version="9.10", **cudnn)
    new = package("with_strays", TURING_UP, version="9.11", **cudnn)
    done = cli("verify", new, "--against", old)
    assert done.returncode == 0
    assert (
        "it has lost Maxwell (5.0, 5.2), Pascal (6.0, 6.1) and Volta (7.0), "
        "which libcudnn 9.10 0 served"
    ) in done.stdout
    assert cli("verify", new, "--against", old, "--strict").returncode == 1
    assert "lost" not in findings(cli("verify", old, "--against", new, "--json"))


def test_against_notes_a_fall_back_to_ptx_and_the_loss_of_all_code(cli, package, serve, tmp_path):
    old = package("maxwell_to_hopper", version="0")
    url = f"{serve(tmp_path).url}/linux-64/{old.name}"
    done = cli("verify", package("ampere_with_ptx"), "--against", url, "--json")
    assert findings(done)["now-jit"]["gpus"] == ["9.0"]
    done = cli("verify", package("cpu"), "--against", old, "--json")
    assert findings(done)["lost"]["gpus"][-1] == "9.0"


def test_one_false_package_among_several_fails_the_command(cli, package):
    true = package("ampere_with_ptx", "__cuda_arch >=8.0")
    false = package("ampere_with_ptx", "__cuda_arch >=7.5", name="bar")
    done = cli("verify", false, true, "--json")
    assert done.returncode == 1
    assert [result["passed"] for result in done.json["results"]] == [False, True]


def test_a_package_s_text_cannot_drive_the_terminal(cli, package):
    done = cli("verify", package({"\x1b[2Jlib.so": "ampere_with_ptx"}, "__cuda_arch >=7.0"))
    assert "\\x1b[2Jlib.so" in done.stdout
    assert "\x1b" not in done.stdout


def test_what_cannot_be_verified_gets_one_line_and_exit_2(cli, package, tmp_path):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/broken-1-0.json").write_text("[]")
    record = {"name": "gutted", "version": "1", "build": "0", "files": ["lib/libgone.so"]}
    (tmp_path / "conda-meta/gutted-1-0.json").write_text(json.dumps(record))
    good = package("ampere_with_ptx")
    cases = {
        "name a package": [],
        "is not installed in": ["absent", "--prefix", tmp_path],
        "is not a package's record": ["broken", "--prefix", tmp_path],
        "libgone.so": ["gutted", "--prefix", tmp_path],
        "is not a conda package": [BINARIES / "ampere_with_ptx.so"],
        "'__cuda_arch >=sm_80'": [package("cpu", "__cuda_arch >=sm_80", name="odd")],
        "no CUDA code to compare with": [good, "--against", package("cpu", name="meta")],
    }
    for cause, arguments in cases.items():
        done = cli("verify", *arguments)
        [line] = done.stderr.splitlines()
        assert (done.returncode, cause in line) == (2, True), line
