"""Has 312e5dc write `stored/312e5dc`: `python -m tests.promises.write_stored_312e5dc CHECKOUT`.

Never write it again to make a test pass. Hooks and profiles name folders of the machine that they
were written on, so those paths, and nothing else, are replaced by `TOOL` and `HOME`.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.promises import write_stored
from tests.promises.write_stored import Release, library_wheel
from tests.support.packages import binary, conda_package
from tests.support.server import Server

STORED = write_stored.STORED / "312e5dc"
#: The site-packages that gpu-arch and its dependencies are installed in, and the user's home.
TOOL, HOME = "/@TOOL@", "/@HOME@"
SHELLS = ("bash", "zsh", "sh", "fish", "powershell")

#: No command writes these two. They have the keys and the kinds of value that the release added.
CONFIGURATION = """\
schema = 1
override = GTX 1060, Tesla V100-SXM2-32GB
driver = 550.54.15
torch_index = off
probe_timeout = 5
catalog = site.json
cache = cache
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


def write_catalogs(release):
    """From the packages that 35204cb was given: as a file, and as a folder."""
    for output in (STORED / "site.json", f"{STORED}/catalog/"):
        for folder in ("wheels", "channel/linux-64"):
            source = ["--folder", write_stored.STORED / folder]
            release("catalog", "build", *source, "--core", "libmylib*.so", "-o", output)
    (STORED / "by-hand.json").write_text(json.dumps(BY_HAND, indent=1) + "\n")


def write_cache(release):
    """Probes of a wheel and of a conda package, and a whole scan. The files are not kept."""
    folder = release.folder / "index"
    wheels = [
        library_wheel(folder, "mylib", "3.0", "turing_to_blackwell"),
        library_wheel(folder, "other", "1.0", "volta_to_blackwell"),
    ]
    files = {"lib/libmylib.so": binary("turing_to_blackwell")}
    conda = conda_package(folder, "mylib", "3.0", "cuda129_0", files)
    conda_url = f"/linux-64/{conda.name}#sha256:{_sha256(conda)}"
    server = Server(folder)
    explicit = release.folder / "explicit.txt"
    explicit.write_text(f"@EXPLICIT\n{server.url}{conda_url}\n")
    for asked in (["mylib==3.0", "other==1.0"], ["-r", explicit]):
        release(
            *("check", *asked, "--gpu", "8.6", "--driver", "13.0"),
            cache=STORED / "cache",
            GPU_ARCH_CATALOG=str(STORED / "site.json"),
            PIP_INDEX_URL=server.index_url,
        )
    server.close()

    (STORED / "explicit.txt").write_text(f"@EXPLICIT\nhttps://channel.invalid{conda_url}\n")
    lines = ['lock-version = "1.0"', 'created-by = "write_stored_312e5dc.py"']
    for path in wheels:
        name, version = path.name.split("-")[:2]
        lines += ["", "[[packages]]", f'name = "{name}"', f'version = "{version}"']
        lines += ["[[packages.wheels]]", f'url = "https://index.invalid/{path.name}"']
        lines.append(f'hashes = {{ sha256 = "{_sha256(path)}" }}')
    (STORED / "pylock.toml").write_text("\n".join(lines) + "\n")


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def write_hooks(release):
    home, other = release.folder / "home", release.folder / "other"
    home.mkdir()
    (home / ".bashrc").write_text("export BEFORE=mine\n")
    for shell in SHELLS:
        release("enable", "--user", "--shell", shell, HOME=str(home))
        # The folder and the printed lines, as a cluster keeps them.
        script = home / "cluster" / f"gpu-arch.{shell}"
        script.parent.mkdir(exist_ok=True)
        with script.open("w") as output:
            release("shell-hook", shell, "--folder", script.with_name("hook"), stdout=output)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other], check=True)
    release("enable", "--python", other)

    shutil.copytree(home, STORED / "home", ignore=shutil.ignore_patterns("__pycache__"))
    (STORED / "hook").mkdir()
    for path in other.glob("lib/*/site-packages/_gpu_arch_pip_hook.*"):
        shutil.copy(path, STORED / "hook")
    for path in [*(STORED / "home").rglob("*"), *(STORED / "hook").iterdir()]:
        if path.is_file():
            text = path.read_text().replace(str(home), HOME)
            path.write_text(re.sub(r"(?<=': ')/[^']+", TOOL, text))


def write_constraints(release):
    machine = ["--gpu", "6.1", "--driver", "12.8", "--platform", "linux_x86_64"]
    for style in ("requirements", "uv", "conda"):
        release("constraints", *machine, "--format", style, "-o", STORED / f"constraints-{style}")


def main(checkout):
    STORED.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        release = Release(Path(checkout).resolve(), Path(folder))
        write_catalogs(release)
        write_cache(release)
        write_hooks(release)
        write_constraints(release)
        (STORED / "gpu-arch.conf").write_text(CONFIGURATION)
        release("detect", GPU_ARCH_CONFIG=str(STORED / "gpu-arch.conf"))


if __name__ == "__main__":
    main(sys.argv[1])
