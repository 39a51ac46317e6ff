"""`python benchmarks/limits.py FOLDER`: ten times a torch wheel, and files that are built to harm.

Every scan runs under a cap on memory and time. FOLDER needs 9 GB.
"""

import bz2
import copy
import resource
import struct
import sys
import tarfile
import tempfile
import zipfile
from multiprocessing import Process
from pathlib import Path

from measure import once
from wheels import fetch


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


def scan(label, path):
    command = [sys.executable, "-m", "gpu_arch", "scan", "--json", path]
    seconds, memory, code = once(command, preexec_fn=capped)
    print(f"{label} ({path.stat().st_size:,} bytes): {seconds:.1f} s, {memory:.0f} MB, exit {code}")


def repeated(wheel, path, times):
    """The wheel's members again and again. They are copied, compressed as they are."""
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(path, "w") as target:
        for _ in range(times):
            base = target.fp.tell()
            source.fp.seek(0)
            for at in range(0, source.start_dir, 1 << 20):
                target.fp.write(source.fp.read(min(1 << 20, source.start_dir - at)))
            for member in map(copy.copy, source.infolist()):
                member.header_offset += base
                target.filelist.append(member)
        target.start_dir = target.fp.tell()


def zeros(path):
    archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED)
    with archive, archive.open("x.so", "w", force_zip64=True) as member:
        for _ in range(2 << 10):
            member.write(bytes(1 << 20))


def endless_tar(path):
    member = tarfile.TarInfo("x.so")
    member.size = 1 << 40
    path.write_bytes(bz2.compress(member.tobuf()) + bz2.compress(bytes(1 << 25)) * 4096)


def empty_members(path):
    path.write_bytes(bz2.compress(tarfile.TarInfo("x").tobuf() * 1000) * 1000)


def tiny_fatbins(path):
    entry = struct.pack("<HHIQIIHHIIIQ", 2, 0, 48, 0, 0, 0, 0, 0, 80, 0, 0, 0)
    fatbin = bytes.fromhex("50ed55ba01001000") + struct.pack("<Q", len(entry)) + entry
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.so", fatbin * 2_000_000)


def made(make, *arguments):
    """A child inherits its parent's peak memory, so files are made in another process."""
    process = Process(target=make, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    (torch,) = fetch(sys.argv[1], ["torch==2.4.1"])
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as work:
        file = Path(work) / "x"
        for times in (1, 10):
            made(repeated, torch, file, times)
            scan(f"torch 2.4.1 x {times}", file)
        for make in (zeros, endless_tar, empty_members, tiny_fatbins):
            made(make, file)
            scan(make.__name__, file)
