"""Between CPU and CUDA builds, and between toolkits: what is taken, and who is left alone."""

import shlex

import pytest

from tests.conda_plugin.channels import HOSTS, chosen, plan, scanned, write_channel

DAY = 86400 * 1000
FITS = {"code": "maxwell_to_blackwell", "depends": ["cuda-version 12.*"]}
UNFIT = {"code": "turing_to_blackwell", "depends": ["cuda-version 12.*"], "build_number": 1}
PACKAGES = {
    "cuda-version 11.8 0": {},
    "cuda-version 12.9 0": {},
    "cuda-version 13.0 0": {},
    "plain 1 0": {},
    "cpuonly 1 0": {},
    # As on conda-forge, its CPU build names no kind, and wins by its build number.
    "gromacs 1 nompi_h0_100": {"build_number": 100},
    "gromacs 2 nompi_h0_100": {"build_number": 100},
    "gromacs 2 nompi_cuda_h1_0": FITS,
    "lammps 1 cuda129_0": FITS | {"timestamp": 18000 * DAY},
    "lammps 2 cpu_0": {"timestamp": 18700 * DAY},
    "lammps 3 cpu_0": {"timestamp": 18800 * DAY},
    "llama.cpp 1 cuda129_0": UNFIT,
    "llama.cpp 2 cpu_0": {},
    "pyarrow-core 1 h0_cuda": FITS,
    "pyarrow-core 2 h0_cpu": {},
    "libfaiss 1 cuda129_1": UNFIT,
    "libfaiss 1 cpu_0": {},
    "faiss 1 cuda129_1": {"depends": ["libfaiss 1 cuda*"], "build_number": 1},
    "faiss 1 cpu_0": {"depends": ["libfaiss 1 cpu*"]},
    # Denied CUDA 13, a solver takes the CUDA 11 build of `arrays`, and `md` has to follow.
    "arrays 1 h11": {"constrains": ["cuda-version >=11,<12"], "build_number": 1},
    "arrays 1 h12": {"constrains": ["cuda-version >=12,<13"]},
    "arrays 2 h13": {"constrains": ["cuda-version >=13,<14"]},
    "md 1 h11": {"depends": ["cuda-version >=11,<12"]},
    "md 2 h12": {"depends": ["cuda-version >=12,<13"]},
    "md 2 h13": {"depends": ["cuda-version >=13,<14"], "build_number": 1},
    "runtime11 1 0": {},
    "sim 1 h11": {"depends": ["cuda-version 11.*", "runtime11"], "build_number": 1},
    "sim 1 h12": {"depends": ["cuda-version 12.*"]},
    "sim 2 h13": {"depends": ["cuda-version 13.*"]},
    "mkl 2024.0 0": {},
    "mkl 2024.1 0": {},
    "pytorch 2.0.0 py3.11_cpu_0": {"depends": ["mkl >=2018"]},
    "pytorch 2.0.1 cpu_generic_0": {},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    channel = write_channel(folder / "channel", PACKAGES)
    return channel, scanned(channel, folder)


@pytest.fixture
def pascal(site, machine):
    return machine("6.1") | {"GPU_ARCH_CATALOG": site[1]}


def builds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return {one["dist_name"] for one in done.json["actions"]["LINK"]}


@pytest.mark.parametrize(
    ("spec", "taken", "says"),
    [
        ("gromacs", "gromacs-2-nompi_cuda_h1_0", "CUDA build of gromacs 2 for your Fake GPU 61"),
        ("lammps<3", "lammps-1-cuda129_0", "in place of the CPU build of 2."),
        ("llama.cpp", "llama.cpp-2-cpu_0", "No CUDA build that fits was found"),
        ("faiss", "faiss-1-cpu_0", "CPU build of faiss 1, since its CUDA build will not run"),
    ],
)
@pytest.mark.parametrize("host", HOSTS[:3])
def test_one_line_says_which_kind_was_taken(host, spec, taken, says, site, new_conda, pascal):
    done = plan(new_conda(host, [site[0]]), spec, env=pascal)
    assert taken in builds(done)
    assert (len(done.said), says in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    "specs",
    [
        "gromacs cpuonly",
        "gromacs=2=nompi_h0_100",
        "gromacs=*=nompi_h*",
        "gromacs --no-deps",
        "lammps=*=cpu* faiss=*=cpu* pyarrow-core",
    ],
)
def test_a_cpu_build_that_is_asked_for_stands_in_silence(specs, site, new_conda, pascal):
    done = plan(new_conda(using=[site[0]]), *specs.split(), env=pascal)
    assert ("cuda" in str(builds(done)), done.said, done.solves) == (False, [], 1)


def test_offline_a_build_that_is_not_cached_is_not_taken(site, new_conda, pascal, serve):
    conda = new_conda(using=[serve(site[0]).url])
    conda("create", "-n", "x", "gromacs", env=pascal | {"GPU_ARCH_MODE": "off"}).check_returncode()
    conda("create", "-n", "y", "--offline", "gromacs", env=pascal).check_returncode()
    assert conda.installed("y")["gromacs"] == "2 nompi_h0_100"


@pytest.mark.parametrize("host", HOSTS[:3])
def test_a_cuda_build_over_two_years_older_is_only_offered(host, site, new_conda, pascal):
    conda = new_conda(host, [site[0]])
    done = conda("create", "-n", "x", "lammps", env=pascal)
    assert conda.installed("x") == {"lammps": "3 cpu_0"}
    _, *words = shlex.split(done.stderr.partition("For a CUDA build:")[2].splitlines()[0])
    conda(*words, env=pascal).check_returncode()
    assert conda.installed("x")["lammps"] == "1 cuda129_0"


def test_an_installed_cpu_build_stays_until_it_is_reinstalled(site, new_conda, pascal, machine):
    conda = new_conda(using=[site[0]])
    conda("create", "-n", "x", "gromacs=1", env=machine(""))
    for command in ("install plain", "install gromacs>=2", "update --all"):
        done = conda(*command.split(), "-n", "x", env=pascal)
        assert (done.returncode, done.said) == (0, []), command
    assert conda.installed("x") == {"gromacs": "2 nompi_h0_100", "plain": "1 0"}
    assert "To replace them: conda install" in conda("doctor", "-n", "x", env=pascal).stdout
    conda("install", "-n", "x", "--force-reinstall", "gromacs", env=pascal).check_returncode()
    assert conda.installed("x")["gromacs"] == "2 nompi_cuda_h1_0"


def test_the_doctor_falls_back_on_the_cpu_too(site, new_conda, pascal, machine):
    conda = new_conda(using=[site[0]])
    conda("create", "-n", "x", "faiss", env=machine(""))
    report = conda("doctor", "-n", "x", env=pascal).stdout
    command = report.partition("To replace them: conda ")[2].splitlines()[0]
    conda(*shlex.split(command), env=pascal).check_returncode()
    assert conda.installed("x")["libfaiss"] == "1 cpu_0"


@pytest.mark.parametrize("host", HOSTS[:3])
def test_one_package_s_old_cuda_does_not_hold_back_another(host, site, new_conda, pascal, machine):
    conda = new_conda(host, [site[0]])
    assert {"arrays-1-h12", "md-2-h12"} <= builds(plan(conda, "arrays", "md", env=pascal))
    if "libmamba" in host:
        assert builds(plan(conda, "sim", "--only-deps", env=pascal)) == {"cuda-version-12.9-0"}

    conda("create", "-n", "x", "arrays=1=h11", "md", env=machine(""))
    with open(conda.folder / "envs/x/conda-meta/history", "a") as history:
        print("==> 2030-01-01 00:00:00 <==\n# update specs: ['arrays']", file=history)
    conda("update", "-n", "x", "--all", env=pascal).check_returncode()
    assert conda.installed("x")["md"] == "2 h12"


@pytest.mark.parametrize(("version", "mkl"), [("2.0.0", "2024.0"), ("2.0.1", "2024.1")])
def test_an_old_pytorch_that_links_mkl_gets_one_that_it_can_load(
    version, mkl, site, new_conda, pascal
):
    done = plan(new_conda(using=[site[0]]), f"pytorch={version}=*cpu*", "mkl", env=pascal)
    assert chosen(done)["mkl"] == mkl
