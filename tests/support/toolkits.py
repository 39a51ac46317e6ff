"""Real CUDA compilers from conda-forge, installed on first use."""

import subprocess
import sys

from tests.support.hosts import REAL_ENVIRONMENT, ROOT, _once, conda_prefix


def nvcc_13():
    """The prefix of a toolkit that has dropped Volta, to stand for the machine's own."""
    return conda_prefix(
        "nvcc-13.0-gcc-15", "cuda-nvcc-impl=13.0", "cuda-version=13.0", "gxx_impl_linux-64=15"
    )


def data_folder_with_nvcc_12():
    """An `XDG_DATA_HOME` in which `gpu-arch toolkit --install` has run, for a V100."""

    def create(folder):
        # A toolkit of the contributor's own would serve, and then none would be fetched.
        program = (
            "import sys, gpu_arch.cli, gpu_arch.toolkit.installed as installed\n"
            "installed.DEFAULT_HOME, installed.USUAL_HOMES = '', ()\n"
            "sys.exit(gpu_arch.cli.main(sys.argv[1:]))"
        )
        env = {name: value for name, value in REAL_ENVIRONMENT.items() if "CUDA" not in name}
        env |= {"XDG_DATA_HOME": str(folder), "PATH": ""}
        words = "toolkit --install --yes --gpu V100 --driver 12.6".split()
        subprocess.run([sys.executable, "-c", program, *words], check=True, cwd=ROOT, env=env)

    return _once("toolkit-12.6", create)
