"""`python benchmarks/scanner.py FOLDER`: `gpu-arch scan` beside unzip plus cuobjdump, and a floor.

FOLDER keeps the wheels (1.4 GB). unzip and cuobjdump 12.9 must be on PATH.
"""

import sys

from measure import compare
from wheels import fetch

PEER = """
set -e; work=$(mktemp -d); trap 'rm -rf "$work"' EXIT
unzip -q "$0" -d "$work"
find "$work" -name '*.so*' -type f | while read -r library; do
  cuobjdump --list-elf --list-ptx "$library" || true
done
"""
FLOOR = """
import sys, zipfile
from isal import isal_zlib
with open(sys.argv[1], "rb") as file:
    for member in zipfile.ZipFile(sys.argv[1]).infolist():
        file.seek(member.header_offset + 26)
        file.seek(sum(int.from_bytes(file.read(2), "little") for _ in "ne"), 1)
        inflater, left = isal_zlib.decompressobj(-15), member.compress_size
        while left and member.compress_type:
            data = file.read(min(left, 1 << 18))
            left -= len(data)
            inflater.decompress(data)
"""

for wheel in fetch(sys.argv[1]):
    ours = [sys.executable, "-m", "gpu_arch", "scan", "--json", wheel]
    found = compare({"ours": ours, "floor": [sys.executable, "-c", FLOOR, wheel]}, rounds=5)
    peer = compare({"peer": ["bash", "-c", PEER, wheel]}, rounds=3)["peer"][0]
    (seconds, memory), floor = found["ours"], found["floor"][0]
    print(
        f"{wheel.name}\n  scan {seconds:.2f} s, {memory:.0f} MB; "
        f"unzip + cuobjdump {peer:.1f} s, {peer / seconds:.1f}x ours; "
        f"floor {floor:.2f} s, ours is {seconds / floor:.2f}x"
    )
