"""What each fuzzer feeds, and the files that it starts from.

A parser may refuse with a `GpuArchError`. Any other exception is a finding.
"""

import contextlib
import json
from pathlib import Path

from gpu_arch.base.files import decode
from gpu_arch.base.settings import parse_file
from gpu_arch.base.source import LocalFile
from gpu_arch.catalog import cache
from gpu_arch.catalog.document import Document
from gpu_arch.catalog.store import SHIPPED, Catalog
from gpu_arch.errors import GpuArchError
from gpu_arch.evidence import contents_of_row
from gpu_arch.model import CudaVersion, Machine, judge
from gpu_arch.model.archlist import parse_archlist
from gpu_arch.model.versions import parse_capabilities
from gpu_arch.projects.manifests import read_listings
from gpu_arch.scan import Scan, scan
from gpu_arch.scan.fatbin import read_fatbins
from gpu_arch.scan.library import read_binary, tally
from gpu_arch.scan.probe import probe
from gpu_arch.scan.result import Library
from gpu_arch.scan.stream import Budget, Stream
from tests.support.packages import binary, conda_package, wheel

MACHINE = Machine.of("6.1", "12.0", driver="12.8")
REQUIREMENTS = {
    "r.txt": "-i http://127.0.0.1/cu118\n-r r.txt\n"
    "Torch[a]==2.4.1 ; os_name=='posix' \\\n --hash=sha256:0\n",
    "pyproject.toml": '[project]\ndependencies=["torch>2"]\n'
    '[dependency-groups]\na=[{include-group="a"}]\n',
    "pylock.toml": 'lock-version="1.0"\n[[packages]]\nname="torch"\nversion="2"\n'
    'wheels=[{url="http://h/torch-2-py3-none-any.whl",hashes={sha256="0"}}]\n',
    "uv.lock": 'version=1\n[[package]]\nname="torch"\nversion="2"\nsource={registry="http://h"}\n',
    "environment.yml": "channels: [a]\ndependencies:\n- cudnn=9.1=h0_0\n- pip:\n  - torch==2\n",
    "explicit.txt": "@EXPLICIT\nhttp://h/linux-64/cudnn-9-h0_0.conda#sha256:00\n",
}


def refusing():
    return contextlib.suppress(GpuArchError)


def fatbins(data, folder):
    with refusing():
        budget, pieces = Budget(len(data)), (data[at : at + 61] for at in range(0, len(data), 61))
        library = Library("x", *tally(read_fatbins(Stream(pieces), budget.entries), budget))
        _use(Scan((library,)))


def elf(data, folder):
    (folder / "x.so").write_bytes(data)
    with refusing():
        _use(scan(folder / "x.so"))
    with refusing():
        read_binary(str(folder / "x.so"), "x.so")


def archives(data, folder):
    (folder / "x.whl").write_bytes(data)
    with refusing():
        _use(scan(folder / "x.whl"))
    with refusing():
        probe(LocalFile(str(folder / "x.whl")), ["*.so"])


def _use(found):
    judge(found.kernel_set(), MACHINE)
    assert Scan.from_json(json.loads(json.dumps(found.to_json()))) == found


def lists(data, folder):
    for parse in (parse_archlist, parse_capabilities, CudaVersion.parse):
        with refusing():
            parse(decode(data))
    with refusing():
        parse_file(decode(data), "x")


def catalogs(data, folder):
    cache.parse_entry(decode(data))
    # No fuzzer finds a checksum, so the same bytes are also tried as a body that has the right one.
    with contextlib.suppress(ValueError, RecursionError):
        body = json.loads(data)
        entry = {"schema": 2, "checksum": cache._checksum(body), "scan": body}
        if found := cache.parse_entry(json.dumps(entry)):
            judge(found.kernel_set(), MACHINE)
    path, copy = folder / "catalog.json", folder / "copy.json"
    path.write_bytes(data)
    catalog = Catalog([str(path)], warn=lambda _: None)
    for build in catalog.builds("pypi", "x"):
        contents_of_row(build, catalog.rules).verdict(MACHINE)
    copy.unlink(missing_ok=True)
    with refusing():
        merged = Document(str(copy))
        merged.merge(str(path))
        merged.save()
    if copy.exists():
        assert Document(str(copy)).build_count == merged.build_count


def requirements(data, folder):
    """The first byte chooses the file's name."""
    path = folder / list(REQUIREMENTS)[sum(data[:1]) % len(REQUIREMENTS)]
    path.write_bytes(data[1:])
    with refusing():
        read_listings([str(path)])


def seeds(name, folder):
    files = {"x.so": binary("compute_75.ptx"), "torch/version.py": "cuda = '12.4'"}
    packages = [
        wheel(folder, "x", "1", files),
        *(conda_package(folder, "x", "1", "0", files, suffix) for suffix in (".conda", ".tar.bz2")),
    ]
    torch = json.loads(Path(SHIPPED, "pypi", "torch.json").read_text())
    first = {kind: torch[kind][-1] | {"name": "x"} for kind in ("builds", "declared")}
    rule = {"x": {"core": ["x"], "pypi": ["x"]}}
    texts = {
        "lists": [
            "5.2 6.0;9.0a+PTX Ampere",
            "50-real;100f-virtual;86",
            "-gencode arch=compute_80,code=[sm_80,compute_80]",
            "8,6",
            "override = 6.1\ncatalog: a",
        ],
        "catalogs": [
            json.dumps(
                {"schema": 2, "projects": rule, **{key: [row] for key, row in first.items()}}
            ),
            json.dumps(scan(packages[0]).to_json()),
        ],
        "requirements": [chr(index) + text for index, text in enumerate(REQUIREMENTS.values())],
    }
    return {
        "fatbins": [binary("bare.fatbin"), binary("lto.fatbin"), binary("suffixes")],
        "elf": list(map(binary, ("ampere_with_ptx", "windows.dll", "sm_86.cubin", "sm_120.cubin"))),
        "archives": [path.read_bytes() for path in packages],
        **{key: [text.encode() for text in values] for key, values in texts.items()},
    }[name]


HARNESSES = {one.__name__: one for one in (fatbins, elf, archives, lists, catalogs, requirements)}
