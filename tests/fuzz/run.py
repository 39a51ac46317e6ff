"""Fuzz one parser: `python -m tests.fuzz.run NAME -max_total_time=600`. It needs atheris."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gpu_arch"]):
    from tests.fuzz.harnesses import HARNESSES, seeds

name, *options = sys.argv[1:]
folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
(folder / "corpus").mkdir()
for number, seed in enumerate(seeds(name, folder)):
    (folder / "corpus" / str(number)).write_bytes(seed)
limits = ["-timeout=20", "-rss_limit_mb=1024", f"-artifact_prefix={folder}/"]
atheris.Setup(
    [name, str(folder / "corpus"), *limits, *options], lambda data: HARNESSES[name](data, folder)
)
atheris.Fuzz()
