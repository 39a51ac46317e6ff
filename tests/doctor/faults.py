"""Real faults for a command: a signal at an exact moment, a full disk, a read-only folder."""

import functools
import os
import subprocess
import sys

from tests.support.users import USER

_NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount")
#: In any Python that is started, it signals the process group just before a file is put in place.
_TRIPWIRE = """
import os, sys
def watch(event, arguments):
    is_write = event == "open" and "w" in str(arguments[1])
    target = arguments[1] if event == "os.rename" else arguments[0] if is_write else None
    if str(target) == {path!r} and os.path.exists(__file__):
        os.unlink(__file__)
        os.killpg(0, {number})
sys.addaudithook(watch)
"""
_ON_A_SMALL_DISK = """
folder=$1; shift
cp -a "$folder" "$folder.copy" && mount -t tmpfs -o size=3m tmpfs "$folder" || exit 99
cp -a "$folder.copy/." "$folder" && rm -r "$folder.copy" || exit 99
"$@"; code=$?
cp -a "$folder" "$folder.copy" && umount "$folder" && rm -r "$folder" || exit 99
mv "$folder.copy" "$folder"; exit $code
"""
#: More than that disk holds, and almost nothing to download.
TOO_LARGE = bytes(8 << 20)


def contents(folder):
    """Every file, link and folder in it, apart from the bytecode that running its Python leaves."""
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            found[path] = os.readlink(path)
        elif "__pycache__" not in path.parts:
            found[path] = path.is_file() and (path.read_bytes(), path.stat().st_mode)
    return found


def fix_command(env, gpu="6.1"):
    machine = ["--gpu", gpu, "--driver", "13.0", "--python", env.python]
    return [sys.executable, "-m", "gpu_arch", "doctor", *machine, "--fix", "--yes"]


def signal_before(path, number, folder):
    """Variables for a command that has a process group of its own."""
    (folder / "sitecustomize.py").write_text(_TRIPWIRE.format(path=str(path), number=int(number)))
    return {"PYTHONPATH": folder}


@functools.cache
def _can_mount():
    mount = " ".join([*_NAMESPACE, "mount -t tmpfs tmpfs /tmp"])
    return subprocess.run(mount, shell=True, capture_output=True).returncode == 0


def on_a_small_disk(folder):
    """Words to put before a command. Where nothing may be mounted, the size of files is limited."""
    if _can_mount():
        return [*_NAMESPACE, "sh", "-c", _ON_A_SMALL_DISK, "sh", folder]
    return ["sh", "-c", 'ulimit -f 4096; exec "$@"', "sh"]


def as_user(folder):
    """Give a folder to a user who is not root, and return the words that run a command as them."""
    USER.give(folder)
    places = [f"{name}={folder / 'home'}" for name in ("HOME", "GPU_ARCH_CACHE", "XDG_DATA_HOME")]
    return USER.command("env", *places)
