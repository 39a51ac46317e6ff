"""A real conda with the plugin, that sees none of the user's settings."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from tests.support.hosts import conda_prefix, link_project

#: What the plugin and its commands need beside conda.
NEEDS = (
    "python=3.12 backports.zstd nvidia-ml-py packaging platformdirs pyyaml resolvelib rich unearth"
)
RELEASES = {
    "newest": "conda conda-libmamba-solver conda-rattler-solver",
    "24.11": "conda=24.11 conda-libmamba-solver=24.11",
    "24.11-mamba1": "conda=24.11 conda-libmamba-solver=24.9",
}


def conda_with_plugin(name="conda-newest", specs=RELEASES["newest"]):
    """The prefix of a conda that has this checkout as a plugin. Give other specs a new name."""
    prefix = conda_prefix(name, *specs.split(), *NEEDS.split())
    with FileLock(f"{prefix}.lock"):
        site_packages = prefix / "lib" / "python3.12" / "site-packages"
        link_project(site_packages)
        if not (site_packages / "rattler").exists():
            # Its one binary serves every Python. The newest conda brings the oldest that we allow.
            shutil.copytree(Path(find_spec("rattler").origin).parent, site_packages / "rattler")
    return prefix


class Conda:
    """`Conda(run, tmp_path, [channel])("create", "-n", "x", "cudnn", env=driver("6.1"))`.

    `run` is the fixture of that name. Environments, caches and `.condarc` are in `folder`.
    """

    def __init__(self, run, folder, channels=(), prefix=None, **condarc):
        self._run, self.folder = run, Path(folder)
        self.prefix = prefix or conda_with_plugin()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.condarc = {
            "channels": [c.as_uri() if isinstance(c, Path) else c for c in channels],
            "envs_dirs": [str(self.folder / "envs")],
            "pkgs_dirs": [str(self.folder / "pkgs")],
            "always_yes": True,
            "notify_outdated_conda": False,
            "number_channel_notices": 0,
            "register_envs": False,
            "report_errors": False,
            "remote_max_retries": 0,
            **condarc,
        }

    def environment(self):
        """The variables that isolate conda, for other programs that embed it."""
        (self.folder / ".condarc").write_text(json.dumps(self.condarc))
        home = str(self.folder)
        path = f"{self.prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
        homes = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), home)
        # conda comes without bytecode, and compiling it would be half of each command.
        return {**homes, "PATH": path, "PYTHONDONTWRITEBYTECODE": ""}

    def __call__(self, *arguments, env=None, **options):
        command = [self.prefix / "bin" / "python", "-m", "conda", *arguments]
        options.setdefault("cwd", self.folder)
        return self._run(*command, env={**self.environment(), **(env or {})}, **options)

    def installed(self, name):
        """An environment's packages, as `{name: "version build"}`."""
        files = (self.folder / "envs" / name / "conda-meta").glob("*.json")
        parts = (file.stem.rsplit("-", 2) for file in files)
        return {package: f"{version} {build}" for package, version, build in parts}
