"""What the tests need of a Windows machine, fetched into `.hosts` on either system."""

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

from uv import find_uv_bin

from tests.support.hosts import ROOT, _once
from tests.windows.wine import adapt_python

PYTHON = "3.13"
#: pip reads markers for the system that it runs on, so it would leave out pytest's colorama.
TOOLS = ("backports.zstd", "colorama", "filelock", "hypothesis", "pytest", "uv")
FATBINS = {"old": "sm_50+sm_60+sm_70", "new": "sm_80+sm_90+sm_100+sm_120"}


def conda_prefix(name, *specs):
    """An environment of conda-forge's builds for Windows."""

    def create(prefix):
        command = [sys.executable, "-m", __name__, prefix, f"python={PYTHON}", *specs]
        subprocess.run(command, check=True, cwd=ROOT)
        if os.name != "nt":
            adapt_python(prefix)

    return _once(name, create)


async def _install(prefix, *specs):
    import rattler

    windows = rattler.GenericVirtualPackage(
        rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0")
    )
    subdirs = [rattler.Subdir("win-64"), rattler.Subdir("noarch")]
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=subdirs, virtual_packages=[windows]
    )
    await rattler.install(records, prefix, platform=subdirs[0], show_progress=False)
    Path(prefix, "conda-meta", "history").touch()


def build_wheel(folder):
    """This checkout, as users get it."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, check=True, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def dependencies(wheel):
    """A folder with Windows wheels of what `wheel` requires, and in `tools`, pytest and uv."""

    def create(folder):
        download = [sys.executable, "-m", "pip", "download", "-qq", "--only-binary=:all:"]
        download += ["--platform=win_amd64", f"--python-version={PYTHON}", "-d", folder]
        subprocess.run([*download, wheel, *TOOLS], check=True)
        (folder / wheel.name).unlink()

        install = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-index", "-f", folder]
        install += ["--python", sys.executable, "--target", folder / "tools"]
        install += ["--python-platform=windows", f"--python-version={PYTHON}"]
        subprocess.run([*install, *TOOLS], check=True)

    state = hashlib.sha256(repr([requires("gpu-arch"), TOOLS, PYTHON]).encode()).hexdigest()
    return _once(f"windows-wheels-{state[:8]}", create)


def native_gcc(*arguments):
    gcc = shutil.which("gcc") or conda_prefix("windows-gcc", "gcc") / "Library/bin/gcc.exe"
    path = os.pathsep.join([os.path.dirname(gcc), os.environ["PATH"]])
    subprocess.run([gcc, *arguments], check=True, env={**os.environ, "PATH": path})


def compile_libraries(gcc, folder):
    """The fake driver, laid out as in the Windows folder, and a DLL around each of `FATBINS`."""
    system = folder / "System32"
    system.mkdir(parents=True)
    driver = ["-shared", "-Dpause()=sleep(1)", ROOT / "tests/support/driver.c"]
    gcc(*driver, "-o", system / "nvml.dll")
    gcc(*driver, "-DCUDA", "-o", system / "nvcuda.dll")

    for name, targets in FATBINS.items():
        fatbin = ROOT / f"tests/hardware/fatbins/12.9--size--{targets}.fatbin"
        source = folder / f"{name}.s"
        source.write_text(f'.section .nv_fatb,"dr"\n.incbin "{fatbin.as_posix()}"\n', "utf-8")
        gcc("-shared", "-s", source, "-o", folder / f"{name}.dll")


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # py-rattler's threads can abort the interpreter while it shuts down
