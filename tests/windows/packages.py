"""Wheels and conda packages for Windows. Their DLLs hold real fatbins, and really load."""

from tests.support.packages import conda_package, wheel
from tests.windows.user import GIVEN

#: Only the first has code for 6.1. They lie between real releases, which the catalog knows.
OLD, NEW = "2.7.9", "2.7.10"
#: As on PyPI, and as on PyTorch's index.
CPU, CU126 = "2.14.1", "2.14.1+cu126"
WINDOWS = "py3-none-win_amd64"
_TORCH = """
import ctypes, pathlib
from torch.version import __version__

for library in pathlib.Path(__file__).parent.glob("lib/*.dll"):
    ctypes.CDLL(str(library))

def main():
    print("torchrun of", __version__)
"""


def dll(kernels):
    return (GIVEN["libraries"] / f"{kernels}.dll").read_bytes()


def torch_wheel(folder, version, kernels, files=None):
    """With no `kernels` it is a CPU build."""
    cuda = "12.6" if kernels else None
    files = {
        "torch/__init__.py": _TORCH,
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
        f"torch-{version}.dist-info/entry_points.txt": "[console_scripts]\ntorchrun = torch:main\n",
        **(files or {}),
    }
    if kernels:
        files["torch/lib/torch_cuda.dll"] = dll(kernels)
    return wheel(folder, "torch", version, files, tag=WINDOWS)


def write_packages(to):
    """`index` has CUDA builds of torch, as a company's may. `pypi` has only a CPU build."""
    torch_wheel(to / "index", OLD, "old")
    torch_wheel(to / "index", NEW, "new")
    # PyPI's newest is a release that PyTorch's index has no fit of.
    for version, vision in ((CPU, "0.29.1"), ("2.15.0", "0.30.0")):
        torch_wheel(to / "pypi", version, None)
        wheel(to / "pypi", "torchvision", vision, requires=[f"torch=={version}"], tag=WINDOWS)
    torch_wheel(to / "mirror", CU126, "old")
    kernels = {"torchvision/_C.pyd": dll("old")}
    wheel(to / "mirror", "torchvision", "0.29.1+cu126", kernels, [f"torch=={CU126}"], tag=WINDOWS)
    wheel(to / "mirror", "torchvision", "0.2.0", requires=["torch"])

    for version, kernels in (("9.10", "old"), ("9.11", "new")):
        files = {"Library/bin/cudnn_ops64_9.dll": dll(kernels)}
        conda_package(to / "channel", "libcudnn", version, "h0", files, subdir="win-64")
        depends = [f"libcudnn {version} h0"]
        conda_package(to / "channel", "cudnn", version, "h0", depends=depends, subdir="win-64")
    return to
