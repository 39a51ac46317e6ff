"""`python benchmarks/crosscheck.py FOLDER [REQUIREMENT...]`: our entries against cuobjdump's.

Each library's machine code and PTX must be the same targets in the same order. cuobjdump looks
only in the usual ELF sections, so fatbins that lie elsewhere are cut out and given to it alone.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from wheels import REQUIREMENTS, fetch

from gpu_arch.base.source import LocalFile
from gpu_arch.scan.fatbin import read_fatbins
from gpu_arch.scan.stream import Budget, stream_of

FATBIN_HEADER = 16


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def theirs(path):
    listings = (output("cuobjdump", option, path) for option in ("--list-elf", "--list-ptx"))
    return [re.findall(r"\.sm_(\w+)\.(?:cubin|ptx)$", text, re.MULTILINE) for text in listings]


def ours(targets):
    names = [str(target).split("_") for target in targets]
    # cuobjdump leaves the `f` off machine code.
    machine_code = [number.rstrip("f") for kind, number in names if kind == "sm"]
    return [machine_code, [number for kind, number in names if kind == "compute"]]


def compare(path):
    """Pairs of our listing and theirs: for the usual section, then for each fatbin outside it."""
    section = re.search(r"\.nv_fatbin +\w+ +\w+ (\w+) (\w+)", output("readelf", "-SW", path))
    first, size = (int(number, 16) for number in section.groups()) if section else (0, 0)
    stream, inside, outside = stream_of(LocalFile(path)), [], []
    for fatbin in read_fatbins(stream, Budget(0).entries):
        start = stream.position - fatbin.size - FATBIN_HEADER
        if first <= start < first + size:
            inside += fatbin.targets
        else:
            cut = Path(path).with_name("cut.fatbin")
            cut.write_bytes(b"".join(LocalFile(path).chunks(start, stream.position)))
            outside.append((ours(fatbin.targets), theirs(cut)))
    return [(ours(inside), theirs(path)), *outside]


differing = 0
for wheel in fetch(sys.argv[1], sys.argv[2:] or REQUIREMENTS):
    counts = [0, 0]
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as work:
        for member in (name for name in archive.namelist() if ".so" in Path(name).suffixes):
            path = archive.extract(member, work)
            for number, (found, listed) in enumerate(compare(path)):
                counts[bool(number)] += sum(map(len, listed))
                if found != listed:
                    differing += 1
                    print(f"  {member}: ours {[*map(len, found)]}, theirs {[*map(len, listed)]}")
            Path(path).unlink()
    print(f"{wheel.name}: {counts[0]} entries in .nv_fatbin and {counts[1]} outside it compared")
sys.exit(f"{differing} listings differ" if differing else 0)
