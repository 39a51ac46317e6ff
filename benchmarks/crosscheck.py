"""`python benchmarks/crosscheck.py FOLDER [REQUIREMENT...]`: our entries against cuobjdump's.

Each library's machine code and PTX must be the same targets in the same order.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from wheels import REQUIREMENTS, fetch

from gpu_arch.scan.fatbin import read_fatbins
from gpu_arch.scan.limits import Budget
from gpu_arch.scan.source import LocalFile, stream_of


def theirs(path, option):
    listing = subprocess.run(["cuobjdump", option, path], capture_output=True, text=True).stdout
    return re.findall(r"\.sm_(\w+)\.(?:cubin|ptx)$", listing, re.MULTILINE)


def ours(path):
    fatbins = read_fatbins(stream_of(LocalFile(path)), Budget(0).entries)
    names = [str(target).split("_") for fatbin in fatbins for target in fatbin.targets]
    # cuobjdump leaves the `f` off machine code.
    machine_code = [number.rstrip("f") for kind, number in names if kind == "sm"]
    return machine_code, [number for kind, number in names if kind == "compute"]


differing = 0
for wheel in fetch(sys.argv[1], sys.argv[2:] or REQUIREMENTS):
    entries = 0
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as work:
        for member in (name for name in archive.namelist() if ".so" in Path(name).suffixes):
            path = archive.extract(member, work)
            found, listed = ours(path), (theirs(path, "--list-elf"), theirs(path, "--list-ptx"))
            entries += sum(map(len, listed))
            if found != listed:
                differing += 1
                print(f"  {member}: ours {[*map(len, found)]}, theirs {[*map(len, listed)]}")
            Path(path).unlink()
    print(f"{wheel.name}: {entries} entries compared")
sys.exit(f"{differing} libraries differ" if differing else 0)
