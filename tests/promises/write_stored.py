"""Has a release write `stored/`: `python -m tests.promises.write_stored CHECKOUT-OF-THE-RELEASE`.

`stored/` was written by 35204cb, and stands for the files on its users' disks. Never write it
again to make a test pass. A later release gets a folder of its own.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.support.packages import binary, conda_package, wheel
from tests.support.server import Server

STORED = Path(__file__).resolve().with_name("stored")

#: No command writes this file. It has every key, and every spelling that the release reads.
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


class Release:
    """The release's command, in a new environment that borrows this one's dependencies."""

    def __init__(self, checkout, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        [self.site_packages] = folder.glob("lib/*/site-packages")
        paths = f"{checkout}\n{sysconfig.get_path('purelib')}\n"
        (self.site_packages / "release.pth").write_text(paths)

    def __call__(self, *arguments, cache=None, stdout=None, **variables):
        environment = {
            "PIP_CONFIG_FILE": os.devnull,
            "PYTHONDONTWRITEBYTECODE": "1",
            "GPU_ARCH_CONFIG": os.devnull,
            "GPU_ARCH_CACHE": str(cache or self.folder / "cache"),
            **variables,
        }
        command = [self.folder / "bin" / "python", "-m", "gpu_arch", *arguments]
        subprocess.run(command, check=True, env=environment, cwd=self.folder, stdout=stdout)


def library_wheel(folder, name, version, kernels):
    return wheel(folder, name, version, {f"{name}/lib{name}.so": binary(kernels)})


def write_catalog(release):
    wheels, channel = STORED / "wheels", STORED / "channel"
    library_wheel(wheels, "mylib", "1.0", "maxwell_to_hopper")
    library_wheel(wheels, "mylib", "2.0", "ampere_with_ptx")
    files = {"lib/libmylib.so": binary("ampere_with_ptx")}
    conda_package(channel, "mylib", "2.0", "cuda_0", files)
    for folder in (wheels, channel / "linux-64"):
        options = ["--folder", folder, "--core", "libmylib*.so", "-o", STORED / "site.json"]
        release("catalog", "build", *options)


def write_cache(release):
    """Both kinds of entry that travel between machines: a probe, and a scan of a whole wheel."""
    folder = release.folder / "index"
    wheels = [
        library_wheel(folder, "mylib", "3.0", "turing_to_blackwell"),
        library_wheel(folder, "other", "1.0", "volta_to_blackwell"),
    ]
    server = Server(folder)
    release(
        *("check", "mylib==3.0", "other==1.0", "--gpu", "8.6", "--driver", "13.0"),
        cache=STORED / "cache",
        GPU_ARCH_CATALOG=str(STORED / "site.json"),
        PIP_INDEX_URL=server.index_url,
    )
    server.close()

    # The wheels are not kept, so only the cache can say what this lock holds.
    lines = ['lock-version = "1.0"', 'created-by = "write_stored.py"']
    for path in wheels:
        name, version = path.name.split("-")[:2]
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        lines += ["", "[[packages]]", f'name = "{name}"', f'version = "{version}"']
        lines += ["[[packages.wheels]]", f'url = "https://index.invalid/{path.name}"']
        lines.append(f'hashes = {{ sha256 = "{digest}" }}')
    (STORED / "pylock.toml").write_text("\n".join(lines) + "\n")


def write_hook(release):
    release("enable")
    (STORED / "hook").mkdir()
    for path in release.site_packages.glob("_gpu_arch_pip_hook.*"):
        shutil.copy(path, STORED / "hook")


def main(checkout):
    STORED.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        release = Release(Path(checkout).resolve(), Path(folder))
        write_catalog(release)
        write_cache(release)
        write_hook(release)
        (STORED / "gpu-arch.conf").write_text(CONFIGURATION)
        release("detect", GPU_ARCH_CONFIG=str(STORED / "gpu-arch.conf"))


if __name__ == "__main__":
    main(sys.argv[1])
