from pathlib import Path

from tests.support.packages import wheel
from tests.windows.packages import WINDOWS

DLLS = Path(__file__).parent.parent / "linking" / "windows"
LOADS = "import ctypes\nctypes.CDLL(__path__[0] + '/_C.pyd')\nprint('loaded')\n"


def test_a_missing_dll_is_added_and_loads(uv_venv, project):
    # Under another name, the DLL that it links beside CUDA's does not make it torch's extension.
    module = (DLLS / "extension.pyd").read_bytes().replace(b"c10.dll", b"own.dll")
    files = {"app/__init__.py": LOADS, "app/_C.pyd": module}
    files["app/own.dll"] = (DLLS / "c10.dll").read_bytes()
    wheel(project, "app-gpu", "1", files, tag=WINDOWS)
    runtime = {"nvidia/cuda_runtime/bin/cudart64_110.dll": (DLLS / "cudart64_110.dll").read_bytes()}
    wheel(project, "nvidia-cuda-runtime-cu11", "11.8", runtime, tag=WINDOWS)

    uv_venv("gpu-arch uv pip install --no-index -f . app-gpu")
    assert uv_venv('python -c "import app"').stdout == "loaded\n"
    for path in uv_venv.site_packages.glob("_gpu_arch_preload.*"):
        path.unlink()
    uv_venv('python -c "import app" 2>nul', code=1)
