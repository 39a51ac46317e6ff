"""A Windows user with a GTX 1060, who types commands into cmd and has a scratch home."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

#: What `python3 dev.py windows` has fetched and built.
GIVEN = {
    name: Path(path) for name, path in json.loads(os.environ.get("WINDOWS_HOSTS", "{}")).items()
}
PYTHON = Path(sys.executable)
_KEPT = ("COMSPEC", "PATHEXT", "PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT")


class User:
    def __init__(self, folder):
        self.home = folder / "Zo\xeb Smith"
        self.roaming, self.local = self.home / "AppData/Roaming", self.home / "AppData/Local"
        (self.local / "Temp").mkdir(parents=True)
        self.roaming.mkdir()

        # Whatever would leave the machine is sent to this port instead, which refuses it.
        self._proxy = socket.socket()
        self._proxy.bind(("127.0.0.1", 0))
        system = Path(os.environ["SYSTEMROOT"], "System32")
        tools = GIVEN["wheels"] / "tools/bin"
        self.path = [self.home / ".local/bin", PYTHON.parent, tools, system]
        self.variables = {
            **{name: os.environ[name] for name in _KEPT},
            "PROMPT": "$P$G",
            "USERNAME": "zoe",
            "USERPROFILE": self.home,
            "APPDATA": self.roaming,
            "LOCALAPPDATA": self.local,
            "TEMP": self.local / "Temp",
            "TMP": self.local / "Temp",
            # platformdirs asks Windows for these, which would answer with the real user's.
            "WIN_PD_OVERRIDE_APPDATA": self.roaming,
            "WIN_PD_OVERRIDE_LOCAL_APPDATA": self.local,
            "WIN_PD_OVERRIDE_PERSONAL": self.home / "Documents",
            # So does uv.
            "UV_CACHE_DIR": self.local / "uv/cache",
            "UV_TOOL_DIR": self.roaming / "uv/tools",
            "UV_TOOL_BIN_DIR": self.path[0],
            "UV_PYTHON_DOWNLOADS": "never",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
            "HTTPS_PROXY": f"http://127.0.0.1:{self._proxy.getsockname()[1]}",
            # NVML is loaded from this folder's System32. Windows itself goes by SYSTEMROOT.
            "WINDIR": GIVEN["libraries"],
            "FAKE_GPUS": "6.1",
            "FAKE_DRIVER": "12090",
        }

    def environment(self, path=(), **variables):
        """`path` goes before the user's own."""
        variables["PATH"] = os.pathsep.join(map(str, [*path, *self.path]))
        return {name: str(value) for name, value in (self.variables | variables).items()}

    def __call__(self, line, code=0, cwd=None, **variables):
        """Type a line. It gives the output, and must end with `code` and no traceback."""
        done = subprocess.run(
            line,
            shell=True,
            cwd=cwd or self.home,
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )
        print(f"> {line}\n{done.stdout}{done.stderr}")
        assert "Traceback (most recent call last)" not in done.stderr
        assert "gpu-arch: internal error" not in done.stderr
        assert done.returncode == code
        return done


class Environment:
    """Commands that are typed with it active."""

    def __init__(self, user, folder, **variables):
        self.user, self.folder = user, folder
        self.python = folder / "Scripts/python.exe"
        self.site_packages = folder / "Lib/site-packages"
        self.variables = {"path": [self.python.parent], "VIRTUAL_ENV": folder, **variables}

    def __call__(self, line, code=0, **variables):
        return self.user(line, code, **{"cwd": self.folder.parent} | self.variables | variables)

    @property
    def torch(self):
        """The version that is really imported, with its DLL."""
        return self('python -c "import torch; print(torch.__version__)"').stdout.strip()

    def doctor(self, code=0, **variables):
        """The findings, by their ids."""
        return findings_of(self("gpu-arch doctor --json", code, **variables))


def findings_of(done):
    return {finding["id"]: finding for finding in json.loads(done.stdout)["findings"]}
