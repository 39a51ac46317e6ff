"""Real pips and condas, installed on first use into `.hosts` and kept for later runs."""

import asyncio
import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parent.parent.parent
HOSTS = Path(os.environ.get("GPU_ARCH_TEST_HOSTS") or ROOT / ".hosts")
#: The user's own settings, which say how to reach the real index and channel.
REAL_ENVIRONMENT = dict(os.environ)
#: A line for a .pth file. Collecting garbage is a fifth of a short `python -m pip`.
_NO_COLLECTION = (
    "import sys; getattr(sys, 'argv', [])[:1] == ['-m'] and "
    "exec('import atexit, gc; gc.disable(); atexit.register(gc.freeze)')\n"
)


def _once(name, create):
    HOSTS.mkdir(exist_ok=True)
    prefix = HOSTS / name
    with FileLock(HOSTS / f"{name}.lock"):
        if not (prefix / ".ready").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            create(prefix)
            (prefix / ".ready").touch()
    return prefix


def pip_folder(requirement):
    """A folder that holds one release of pip: `pip` for the newest, or `pip==23.2`."""

    def create(folder):
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder, requirement]
        subprocess.run(install, check=True, env=REAL_ENVIRONMENT)

    return _once(requirement.replace("==", "-"), create)


def conda_prefix(name, *specs):
    """An environment from conda-forge. Give it a new name when its specs change."""

    def create(prefix):
        program = "import sys; from tests.support.hosts import _install; _install(*sys.argv[1:])"
        command = [sys.executable, "-c", program, prefix, *specs]
        subprocess.run(command, check=True, cwd=ROOT, env=REAL_ENVIRONMENT)

    return _once(name, create)


def _install(prefix, *specs):
    import rattler

    async def install():
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install())
    Path(prefix, "conda-meta", "history").touch()
    os._exit(0)  # py-rattler's threads can abort the interpreter while it shuts down


def link_project(site_packages):
    """Make this checkout, with its present entry points, an installed package of an environment."""
    info = Path(site_packages) / "gpu_arch-0.dist-info"
    info.mkdir(exist_ok=True)
    files = {
        info / "METADATA": "Metadata-Version: 2.1\nName: gpu-arch\nVersion: 0\n",
        info / "entry_points.txt": distribution("gpu-arch").read_text("entry_points.txt"),
        info / "RECORD": "",
        info.with_name("gpu_arch_checkout.pth"): f"{ROOT}\n",
    }
    for path, text in files.items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


class Venv:
    """A new virtual environment, made in milliseconds by linking to a pip instead of copying it."""

    def __init__(self, folder, pip="pip", with_project=True, python=sys.executable):
        if python == sys.executable:
            venv.create(folder, symlinks=True)
        else:
            subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        self.python = Path(folder) / "bin" / "python"
        (self.site_packages,) = Path(folder).glob("lib/python*/site-packages")
        if pip:
            (self.site_packages / "pip.pth").write_text(f"{pip_folder(pip)}\n{_NO_COLLECTION}")
        if with_project:
            link_project(self.site_packages)
            for name in ("packaging", "platformdirs", "pynvml", "resolvelib"):
                origin = Path(find_spec(name).origin)
                source = origin.parent if origin.name == "__init__.py" else origin
                (self.site_packages / source.name).symlink_to(source)

    def installed(self):
        """Names and versions, as `name==version`."""
        folders = self.site_packages.glob("*.dist-info")
        found = {folder.stem.replace("-", "==").replace("_", "-") for folder in folders}
        return found - {"gpu-arch==0"}
