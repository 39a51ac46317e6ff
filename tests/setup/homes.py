"""What a scratch home holds before `gpu-arch setup`."""

import os
import shutil
import subprocess
import sys

from tests.support.hosts import Venv, conda_prefix
from tests.support.packages import binary, conda_package
from tests.support.users import USER

#: A Python outside any venv, which reads the user's site-packages.
BASE_PYTHON = os.path.realpath(sys._base_executable)
LINK = "_gpu_arch_link.pth"
#: As it was released, with a packaging below gpu-arch's floor.
_CONDA = "conda=25.3 conda-libmamba-solver python=3.12 packaging=24.2 charset-normalizer=3.4"
_SCRIPT = """#!{python}
if __name__ == "__main__":
    from conda.cli import main
    raise SystemExit(main())
"""


def users_venv(folder, python=BASE_PYTHON, pip="pip"):
    """A venv that `USER` made, and that so inherits that user's link."""
    folder.mkdir(parents=True)
    USER.give(folder)
    subprocess.run(USER.command(python, "-m", "venv", "--without-pip", folder), check=True)
    venv = Venv(folder, pip, with_project=False, python=python)
    USER.give(folder)
    return venv


def conda_base(base):
    """A conda 25.3 that may be written to. Its files are links to those of one that is kept."""
    kept = conda_prefix("conda-25.3", *_CONDA.split())
    for folder in ("", "bin", "lib", "lib/python3.12", "lib/python3.12/site-packages"):
        (base / folder).unlink(missing_ok=True)
        (base / folder).mkdir(parents=True)
        for path in (kept / folder).iterdir():
            (base / folder / path.name).symlink_to(path)
    # Python finds its prefix from where its program really is.
    python, conda = base / "bin" / "python", base / "bin" / "conda"
    python.unlink()
    shutil.copy(kept / "bin" / "python", python)
    conda.unlink()
    conda.write_text(_SCRIPT.format(python=python))
    conda.chmod(0o755)
    return base


def cudnn_channel(folder):
    """No catalog has its builds, so the plugin has to unpack them."""
    for version, code in (("9.10", "maxwell_to_blackwell"), ("9.11", "with_strays")):
        conda_package(folder, "libcudnn", version, "h0", {"lib/libcudnn_ops.so.9": binary(code)})
        conda_package(folder, "cudnn", version, "h0", depends=[f"libcudnn {version} h0"])
    for version, code in (("2.4", "maxwell_to_hopper"), ("2.8", "volta_to_blackwell")):
        conda_package(folder, "libtorch", version, "cuda_0", {"lib/libtorch_cuda.so": binary(code)})
        conda_package(folder, "pytorch", version, "cuda_0", depends=[f"libtorch {version}"])
    return folder


def contents(folder):
    """Every file and folder below, less bytecode, which Python writes as it pleases."""
    found = {}
    for path in folder.rglob("*"):
        if "__pycache__" not in path.parts:
            is_file = path.is_file() and not path.is_symlink()
            found[str(path.relative_to(folder))] = path.read_bytes() if is_file else None
    return found
