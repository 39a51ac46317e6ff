"""Has a release write its samples: `python -m tests.promises.write_stored COMMIT CHECKOUT`.

`stored/COMMIT` stands for the files on that release's users' disks. Never write it again to make a
test pass. Paths of the machine that wrote a file, and nothing else, are replaced by placeholders.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from uv import find_uv_bin

from tests.doctor.faults import signal_before
from tests.support.hosts import Venv
from tests.support.packages import conda_package

STORED = Path(__file__).resolve().with_name("stored")
#: The user's home, gpu-arch's Python, and the folders of gpu-arch and of its dependencies.
HOME, PYTHON, SOURCE, LIBRARIES = "/@HOME@", "/@PYTHON@", "/@SOURCE@", "/@LIBRARIES@"
BASHRC = "export BEFORE=mine\n"

#: No command writes these two. This has every key, and every spelling that 35204cb reads.
CONFIGURATION = """\
[gpu-arch]
# The compute nodes of this cluster.
schema = 1
override = 6.1, sm_70
export GPU_ARCH_DRIVER="12.4"
; Paths start at this file's folder.
catalog: site.json
cache = cache  # shared by the nodes
Mode = filter
timeout = 2,5
"""
BY_HAND = {
    "schema": 2,
    "projects": {
        "mylib": {
            "pypi": ["mylib"],
            "core": ["libmylib*.so"],
            "unsupported": [
                {"gpus_below": "6.0", "reason": "it needs half floats", "source": "us"}
            ],
        }
    },
    "declared": [
        {
            "name": "mylib",
            "version": "0.5",
            "platform": "linux_x86_64",
            "targets": "sm_70",
            "toolkit": "12.4",
            "source": "our build script",
        }
    ],
}
COPY_RECORDING = """
import sys, pathlib
from tests.hardware.recording import RECORDINGS, Recording
[path] = RECORDINGS.glob("*hbm3*.json")
Recording.read(path).write(pathlib.Path(sys.argv[1]))
"""
NVCC = """\
#!/bin/sh
case $1 in
--version) echo "Cuda compilation tools, release 12.6, V12.6.85" ;;
--list-gpu-code) echo sm_70 ;;
esac
"""


class Release:
    """The release's command, in a scratch folder, with this environment's dependencies."""

    def __init__(self, checkout, folder):
        self.checkout, self.folder, self.home = checkout, folder, folder / "home"
        self.home.mkdir()
        venv = Venv(folder / "tool", pip=None, with_project=False)
        self.python = venv.python
        paths = f"{checkout}\n{sysconfig.get_path('purelib')}\n"
        (venv.site_packages / "release.pth").write_text(paths)

    def start(self, *command, code=0, **variables):
        environment = {
            "HOME": self.home,
            "PATH": "",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "GPU_ARCH_CACHE": self.folder / "cache",
            **variables,
        }
        done = subprocess.run(command, env=environment, cwd=self.folder, start_new_session=True)
        assert done.returncode == code, command

    def __call__(self, *arguments, **options):
        self.start(self.python, "-m", "gpu_arch", *arguments, **options)

    def build_catalog(self, output):
        for folder in ("wheels", "channel/linux-64"):
            source = ["--folder", STORED / folder]
            self("catalog", "build", *source, "--core", "libmylib*.so", "-o", output)

    def keep(self, source, target):
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", "pip.pth"))
        places = {
            self.home: HOME,
            self.python: PYTHON,
            self.checkout: SOURCE,
            sysconfig.get_path("purelib"): LIBRARIES,
            self.folder: "/@SCRATCH@",
        }
        replace_paths(target, places)


def replace_paths(folder, replacements):
    for path in filter(Path.is_file, folder.rglob("*")):
        data = path.read_bytes()
        for old, new in replacements.items():
            data = data.replace(os.fsencode(old), os.fsencode(new))
        path.write_bytes(data)


def write_35204cb(release, output):
    release.build_catalog(output / "site.json")
    (output / "gpu-arch.conf").write_text(CONFIGURATION)
    release("detect", GPU_ARCH_CONFIG=output / "gpu-arch.conf")


def write_312e5dc(release, output):
    release.build_catalog(output / "site.json")
    release.build_catalog(f"{output}/catalog/")
    (output / "by-hand.json").write_text(json.dumps(BY_HAND, indent=1) + "\n")
    # The release's own writer saves again the outcomes that it holds of a real H100.
    release.start(release.python, "-c", COPY_RECORDING, output / "recording.json")


def write_c4cc0e4(release, output):
    write_setup(release, output / "home")
    write_killed_repair(release, output / "site-packages")
    write_toolkit(release, output / "data")


def write_setup(release, output):
    """Run `setup` in a home with one venv, and then make a venv that inherits the link."""
    python = Path(sys._base_executable).resolve()
    programs = release.folder / "bin"
    programs.mkdir()
    (programs / "python").symlink_to(python)
    (programs / "uv").symlink_to(find_uv_bin())
    (release.home / ".bashrc").write_text(BASHRC)
    release.start(python, "-m", "venv", "--without-pip", release.home / "earlier")
    release("setup", "--yes", "--torch-index", "off", PATH=programs, SHELL="/bin/bash")
    release.start(python, "-m", "venv", "--without-pip", release.home / "later")
    # Of the venvs, only the links are the release's.
    for venv in (release.home / "earlier", release.home / "later"):
        shutil.rmtree(venv / "bin")
        (venv / "lib64").unlink()
        (venv / "pyvenv.cfg").unlink()
    release.keep(release.home, output)


def write_killed_repair(release, output):
    """Kill a repair that has removed mylib 2.0, just before it adds the library of 1.0."""
    venv = Venv(release.folder / "repaired", with_project=False)
    variables = {
        "HOME": release.folder,
        "PIP_FIND_LINKS": STORED / "wheels",
        "GPU_ARCH_CATALOG": STORED / "312e5dc" / "site.json",
    }
    release.start(venv.python, "-m", "pip", "install", "mylib==2.0", **variables)
    library = venv.site_packages / "mylib" / "libmylib.so"
    variables |= signal_before(library, signal.SIGKILL, release.folder)
    repair = ["--python", venv.python, "--gpu", "6.1", "--driver", "12.8", "--fix", "--yes"]
    release("doctor", *repair, code=-signal.SIGKILL, **variables)
    release.keep(venv.site_packages, output)


def write_toolkit(release, output):
    """Fetch a toolkit from a local channel, whose nvcc only answers questions."""
    channel, data = release.folder / "channels" / "conda-forge", release.folder / "data"
    for name in "cuda-version cuda-cudart-dev cuda-cccl cuda-driver-dev libcublas-dev".split():
        conda_package(channel, name, "12.6")
    conda_package(channel, "cuda-nvcc", "12.6.85", files={"bin/nvcc": NVCC})
    install = ["--install", "--yes", "--gpu", "V100", "--driver", "12.6"]
    release("toolkit", *install, XDG_DATA_HOME=data, CONDA_CHANNEL_ALIAS=channel.parent.as_uri())
    release.keep(data, output)


def main(commit, checkout):
    write = {"35204cb": write_35204cb, "312e5dc": write_312e5dc, "c4cc0e4": write_c4cc0e4}[commit]
    (STORED / commit).mkdir()
    with tempfile.TemporaryDirectory() as folder:
        write(Release(Path(checkout).resolve(), Path(folder)), STORED / commit)


if __name__ == "__main__":
    main(*sys.argv[1:])
