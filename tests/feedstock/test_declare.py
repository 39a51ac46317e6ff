import pytest
import yaml

from tests.support.packages import BINARIES, binary, conda_package


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("7.5;8.0;8.6;9.0+PTX", ">=7.5"),
        ("5.0 6.0 7.0 8.0 9.0", ">=5.0,<10"),
        ("8.0", "8.*"),
        ("9.0a", "==9.0"),
        ("8.0 9.0a", ">=8.0,<=9.0"),
        ("7.0 9.0+PTX", "7.*|>=9.0"),
        ("6.0 7.0 9.0+PTX", ">=6.0,!=8.*"),
        ("6.1 8.6", ">=6.1,<7|>=8.6,<9"),
        ("10.0f", "10.*,!=10.1"),
        ("11.0", "==10.1|11.*"),
        ("12.1f", ">=12.1,<13"),
        ("8.7", "==8.7"),
        ("14.0+PTX", ">=14.0"),
    ],
)
def test_a_list_gives_the_bare_spec(cli, text, versions):
    done = cli("declare", text)
    assert (done.returncode, done.stdout) == (0, f"__cuda_arch {versions}\n")


@pytest.mark.parametrize(
    "words",
    [
        ["7.5", "8.0"],
        ["-gencode", "arch=compute_75,code=sm_75", "-gencode=arch=compute_80,code=sm_80"],
        ["-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80"],
        ["-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80"],
        ["-arch=compute_75", "-code=sm_75,sm_80"],
        ["-DCMAKE_CUDA_ARCHITECTURES=75-real;80-real"],
    ],
)
def test_a_list_may_be_pasted_with_or_without_quotes(cli, words):
    assert cli("declare", *words).stdout == "__cuda_arch >=7.5,<9\n"


def test_an_expansion_is_printed_beside_the_spec(cli):
    done = cli("declare", "Pascal")
    assert done.stdout == "__cuda_arch >=6.0\n"
    assert "6.0;6.1+PTX" in done.stderr


@pytest.mark.parametrize(
    ("options", "section", "line"),
    [
        ("--format meta.yaml", "run_constrained", "__cuda_arch >=8.0"),
        ("--format recipe.yaml", "run_constraints", "__cuda_arch >=8.0"),
        ("--format recipe.yaml --as dependency", "run", "__cuda_arch >=8.0"),
        ("--format meta.yaml --as cuda-arch", "host", "cuda-arch 8.0.*"),
    ],
)
def test_a_snippet_is_a_run_constraint_unless_asked(cli, options, section, line):
    done = cli("declare", "8.0+PTX", *options.split())
    assert yaml.safe_load(done.stdout) == {"requirements": {section: [line]}}


def test_a_floor_is_offered_when_it_lets_in_no_real_gpu_wrongly(cli):
    targets = "75-real;80-real;90a-real;100"  # nothing for 9.1 to 9.9, which no GPU has
    assert "--as cuda-arch" in cli("declare", targets).stderr
    assert cli("declare", targets, "--as", "cuda-arch").stdout == "cuda-arch >=7.5\n"
    assert cli("declare", targets, "--json").json["cuda_arch"] == "cuda-arch >=7.5"


def test_a_floor_is_refused_when_it_lets_in_a_real_gpu_wrongly(cli):
    assert "would also let in Hopper (9.0)\n" in cli("declare", "8.0 10.0+PTX").stderr
    done = cli("declare", "8.0 10.0+PTX", "--as", "cuda-arch")
    assert (done.returncode, done.stdout) == (2, "")


def test_gpus_that_do_not_exist_yet_are_only_a_note_on_a_floor(cli):
    done = cli("declare", BINARIES / "with_strays.so", "--as", "cuda-arch")
    assert (done.returncode, done.stdout) == (0, "cuda-arch >=7.5\n")
    assert "also lets in future GPUs" in done.stderr


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_built_package_is_measured(cli, tmp_path, suffix):
    files = {"lib/libfoo.so": binary("maxwell_to_hopper")}
    done = cli("declare", conda_package(tmp_path, "foo", "1", files=files, suffix=suffix), "--json")
    assert (done.json["spec"], done.json["evidence"]) == ("__cuda_arch >=5.0,<10", "measured")


def test_stray_kernels_are_not_declared(cli):
    done = cli("declare", BINARIES / "with_strays.so")
    assert done.stdout == "__cuda_arch >=7.5,<=9.0|>=10.0,!=10.1,<11|12.*\n"


def test_a_jetson_is_a_gap_only_on_its_own_platform(cli):
    usual = ("declare", "5.0;6.0;7.0;7.5;8.0;8.6;8.9;9.0;10.0;12.0+PTX", "--as", "cuda-arch")
    assert cli(*usual, "--platform", "linux-64").stdout == "cuda-arch >=5.0\n"
    done = cli(*usual, "--platform", "linux-aarch64")
    assert (done.returncode, "11.0" in done.stderr) == (2, True)


def test_core_libraries_decide_what_is_declared(cli, tmp_path):
    files = {"lib/libfoo.so": binary("ampere_with_ptx"), "lib/x.so": binary("maxwell_to_hopper")}
    package = conda_package(tmp_path, "foo", "1", files=files)
    assert cli("declare", package).stdout.startswith("__cuda_arch >=5.0")
    assert cli("declare", package, "--core", "lib/libfoo*").stdout == "__cuda_arch >=8.0\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["8.0;nine"], "'nine' is not an architecture"),
        (["native"], "measure the built package"),
        ([], "names no architecture"),
        (["missing.conda"], "cannot read missing.conda"),
        ([BINARIES / "cpu.so"], "holds no CUDA code"),
        ([BINARIES / "lto.fatbin"], "holds only LTO IR"),
        (["8.0", BINARIES / "cpu.so"], "either one package or one list"),
        (["8.0", "--core", "x"], "--core names libraries of a package"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(cli, arguments, cause):
    done = cli("declare", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert cause in line
