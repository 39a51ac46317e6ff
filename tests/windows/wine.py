"""Debian's Wine and MinGW, unpacked into `.hosts`. Nothing is installed on the system."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

from tests.support.hosts import _once

#: Named one by one, because apt would not fetch a dependency that the system has.
#: The preloader reserves addresses that Windows programs need, and that Linux may give away.
PACKAGES = """
    wine64 wine64-preloader libwine libz-mingw-w64
    binutils-mingw-w64-x86-64 gcc-mingw-w64-x86-64-win32
    gcc-mingw-w64-x86-64-win32-runtime gcc-mingw-w64-base mingw-w64-common mingw-w64-x86-64-dev
""".split()
MINGW = "x86_64-w64-mingw32"
DISABLED = (
    "mscoree",  # Wine would offer to download Mono
    "mshtml",  # and Gecko
    "winemenubuilder.exe",  # it writes into the desktop's menu
    "winedbg.exe",  # a program that crashes would wait in it for ever
    "winedevice.exe",  # each `stat` would go through it, for the volume's serial number
)


def _unpack_packages(root):
    if not shutil.which("apt-get"):
        raise SystemExit("This needs Windows, or Debian, whose Wine it fetches with apt-get.")

    # With lists of its own, apt needs no root, and the system's may be stale or absent.
    state = root / "apt"
    for folder in ("lists", "archives"):
        (state / folder / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={state}/lists", f"-oDir::Cache={state}"]
    apt += ["-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root", "-oAcquire::Retries=3"]
    subprocess.run([*apt, "update"], check=True)
    fetch = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
    subprocess.run([*apt, *fetch, *PACKAGES], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    shutil.rmtree(state)

    # Debian's Wine expects these two at their installed paths.
    shutil.copy(root / "usr/lib/wine/wineserver64", root / "usr/lib/wine/wineserver")
    shutil.copy(root / "usr" / MINGW / "lib/zlib1.dll", _builtin_libraries(root))


def _builtin_libraries(root):
    return root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows"


def adapt_python(prefix):
    """Wine 8 lacks two calls that Python makes where it can, and does without elsewhere."""
    (prefix / "DLLs" / "_wmi.pyd").unlink()
    module = prefix / "Lib" / "shutil.py"
    text = module.read_bytes()
    module.unlink()  # it is a hard link into rattler's cache
    module.write_bytes(text.replace(b'hasattr(_winapi, "CopyFile2")', b"False"))


def _relay(pipe):
    while output := os.read(pipe.fileno(), 4096):
        os.write(sys.stdout.fileno(), output)


class Wine:
    def __init__(self):
        self.root = _once("wine", _unpack_packages)
        self._usr = self.root / "usr"
        self._libraries = {"LD_LIBRARY_PATH": str(self._usr / "lib/x86_64-linux-gnu")}
        self._prefix = _once("wine-prefix", self._create_prefix)

    def gcc(self, *arguments):
        """Compile for Windows."""
        command = [self._usr / "bin" / f"{MINGW}-gcc-win32", f"-B{self._usr / MINGW}/lib"]
        command.append(f"-I{self._usr}/share/mingw-w64/include")
        path = f"{self._usr}/bin:{os.environ['PATH']}"
        subprocess.run([*command, *arguments], check=True, env={"PATH": path, **self._libraries})

    def path(self, path):
        """As a Windows program names it."""
        return str(PureWindowsPath("Z:", path))

    def running(self):
        """A Windows 10, for a `with` block. It gives a function that runs a program there."""
        return self._server(self._prefix)

    def _create_prefix(self, prefix):
        system = prefix / "drive_c/windows/system32"
        system.mkdir(parents=True)
        (prefix / "dosdevices").mkdir()
        (prefix / "dosdevices/c:").symlink_to("../drive_c")
        (prefix / "dosdevices/z:").symlink_to("/")
        shutil.copy(_builtin_libraries(self.root) / "zlib1.dll", system)
        source = Path(__file__).with_name("random.c")
        self.gcc("-shared", source, "-o", system / "bcryptprimitives.dll", "-ladvapi32")
        with self._server(prefix) as run:
            for command in (["wineboot", "--init"], ["winecfg", "-v", "win10"]):
                run(command).check_returncode()

    @contextlib.contextmanager
    def _server(self, prefix):
        loader, server = self._usr / "lib/wine/wine64", self._usr / "lib/wine/wineserver64"
        # Windows programs see these, so they get none of this system's own variables.
        variables = {
            **self._libraries,
            "HOME": str(prefix),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(prefix),
            "WINELOADER": str(loader),
            "WINESERVER": str(server),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": ",".join(DISABLED) + "=",
        }

        def run(command, env=None):
            # Python does not start under Wine if its output is a file, so it goes through a pipe.
            program = subprocess.Popen(
                [loader, *command],
                env={**variables, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            # Wine's services inherit that pipe, and hold it open until the server ends.
            relays.submit(_relay, program.stdout)
            return subprocess.CompletedProcess(command, program.wait())

        # Each prefix has its own server, which takes that prefix's programs with it when it ends.
        # In the foreground it shares their scheduling group, and so answers them sooner.
        start, probe = [server, "--foreground", "--persistent"], [server, "--kill=0"]
        # Whichever comes first names the prefix's socket folder. Two at once would name two.
        subprocess.run(probe, env=variables)
        with ThreadPoolExecutor() as relays, subprocess.Popen(start, env=variables) as process:
            try:
                # A program that found no server would start one of its own.
                while process.poll() is None and subprocess.run(probe, env=variables).returncode:
                    time.sleep(0.1)
                yield run
            finally:
                process.send_signal(signal.SIGINT)
