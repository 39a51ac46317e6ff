import struct
import zipfile

import pytest

from gpu_arch.errors import DamagedError, InputError
from gpu_arch.model import Machine, judge
from gpu_arch.scan import Scan, scan, stream
from gpu_arch.scan.fatbin import MAGIC, read_fatbins
from gpu_arch.scan.library import read_binary
from gpu_arch.scan.stream import Budget, Stream
from tests.support.packages import BINARIES, binary, conda_package, torch_wheel, wheel

LISTED = sorted(path.stem for path in BINARIES.glob("*.cuobjdump"))


def names(targets):
    return " ".join(map(str, targets))


def entries(data, chunk=1 << 20):
    stream = Stream(data[at : at + chunk] for at in range(0, len(data), chunk))
    return [target for found in read_fatbins(stream, Budget(0).entries) for target in found.targets]


@pytest.mark.parametrize("name", LISTED)
def test_entries_are_those_that_cuobjdump_lists(name):
    found = sorted(entries(binary(name)), key=lambda target: target.ptx)
    # cuobjdump leaves the `f` off machine code.
    ours = [str(target) if target.ptx else str(target).rstrip("f") for target in found]
    assert ours == (BINARIES / f"{name}.cuobjdump").read_text().split()


@pytest.mark.parametrize("chunk", [1, 7, 63, 4096])
def test_chunk_boundaries_do_not_matter(chunk):
    assert entries(binary("with_strays"), chunk) == entries(binary("with_strays"))


@pytest.mark.parametrize(
    ("file", "targets", "cuda"),
    [
        ("suffixes.so", "sm_90a sm_100f sm_120a compute_90a compute_100f", 12),
        ("with_strays.so", "sm_75 sm_80 sm_86 sm_90a sm_100f sm_120", None),
        ("windows.dll", "sm_61 sm_75", 12),
        ("bare.fatbin", "sm_61 sm_75", None),
        ("sm_86.cubin", "sm_86", None),
        ("sm_120.cubin", "sm_120", None),
        ("sm_100a.cubin", "sm_100a", None),
        ("compute_75.ptx", "compute_75", 12),
        ("cpu.so", "", None),
    ],
)
def test_a_bare_binary(file, targets, cuda):
    kernels = scan(BINARIES / file).kernel_set()
    assert (names(kernels.targets), kernels.cuda, kernels.known) == (targets, cuda, True)


def test_ptx_carries_its_isa_version():
    assert str(*scan(BINARIES / "ampere_with_ptx.so").kernel_set().groups) == "sm_80 compute_80:8.8"


def test_lto_ir_alone_is_unknown_and_not_cpu():
    verdict = judge(scan(BINARIES / "lto.fatbin").kernel_set(), Machine.of("8.0"))
    assert (verdict.outcome, "only LTO IR" in verdict.reason) == ("unknown", True)


@pytest.mark.parametrize("file", [*(f"{name}.so" for name in LISTED), "windows.dll", "cpu.so"])
def test_section_headers_lead_to_the_same_code_as_a_whole_scan(file):
    found = read_binary(str(BINARIES / file), file)
    assert Scan.of([found]).libraries == scan(BINARIES / file).libraries


def test_the_magic_number_in_host_code_is_not_a_fatbin():
    decoy = MAGIC + bytes(range(1, 100))
    assert entries(decoy + binary("bare.fatbin") + decoy) == entries(binary("bare.fatbin"))


FILES = {
    "lib/libcore.so.1": binary("with_strays"),
    "bin/tool": binary("ampere_with_ptx"),
    "a.txt": "x",
}


def _folder(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    (tmp_path / "lib/libcore.so").symlink_to("libcore.so.1")
    return tmp_path


PACKAGES = {
    "wheel": lambda folder: wheel(folder, "demo", "1", FILES),
    "conda": lambda folder: conda_package(folder, "demo", "1", files=FILES),
    "bz2": lambda folder: conda_package(folder, "demo", "1", files=FILES, suffix=".tar.bz2"),
}


@pytest.mark.parametrize("make", [*PACKAGES.values(), _folder], ids=[*PACKAGES, "folder"])
def test_every_container_gives_the_same_libraries(tmp_path, make):
    found = scan(make(tmp_path))
    assert [(one.name, one.fatbins) for one in found.libraries] == [
        ("bin/tool", 1),
        ("lib/libcore.so.1", 2),
    ]
    assert (
        names(found.kernel_set(["LIBCORE.so*"]).targets)
        == "sm_75 sm_80 sm_86 sm_90a sm_100f sm_120"
    )


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("kind", PACKAGES)
def test_a_url_gives_what_the_file_gives(tmp_path, serve, kind, ranges):
    path = PACKAGES[kind](tmp_path)
    assert scan(f"{serve(path.parent, ranges=ranges).url}/{path.name}") == scan(path)


def test_zip64(tmp_path, monkeypatch):
    expected = scan(wheel(tmp_path, "demo", "1", FILES))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 3000)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    path = wheel(tmp_path, "demo", "1", FILES)
    assert b"PK\6\6" in path.read_bytes()
    assert scan(path) == expected


def test_zlib_gives_the_same_where_isal_has_no_wheel(tmp_path, monkeypatch):
    path = wheel(tmp_path, "demo", "1", FILES)
    expected = scan(path)
    monkeypatch.setitem(__import__("sys").modules, "isal", None)
    assert scan(path) == expected


UNLINKED = {"lib/libx.so": binary("turing_to_blackwell")}


@pytest.mark.parametrize(
    ("make", "cuda"),
    [
        (lambda to: torch_wheel(to, "2.11.0", "turing_to_blackwell", cuda="13.0"), 13),
        (lambda to: wheel(to, "x-cu13", "1", {"libx.so": binary("suffixes")}), 12),
        (lambda to: wheel(to, "x-cu11", "1", UNLINKED), 11),
        (lambda to: wheel(to, "x", "1+cu128", UNLINKED), 12),
        (lambda to: wheel(to, "x", "1", UNLINKED, ["nvidia-cublas-cu12>=12"]), 12),
        (lambda to: wheel(to, "x", "1", UNLINKED, ["nvidia-cublas-cu13; extra == 'a'"]), None),
        (lambda to: conda_package(to, "x", "1", "cuda129_mkl_0", UNLINKED), 12),
        (
            lambda to: conda_package(
                to, "x", "1", "0", UNLINKED, depends=["cuda-version >=13,<14"]
            ),
            13,
        ),
    ],
)
def test_where_the_cuda_major_shows(tmp_path, make, cuda):
    assert scan(make(tmp_path)).kernel_set().cuda == cuda


@pytest.mark.parametrize("kind", [*PACKAGES, "with_strays.so", "windows.dll", "bare.fatbin"])
def test_a_truncated_file_is_always_an_error(tmp_path, kind):
    path = PACKAGES[kind](tmp_path) if kind in PACKAGES else tmp_path / kind
    data = path.read_bytes() if kind in PACKAGES else binary(kind)
    for length in [*range(0, len(data), len(data) // 60), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises((DamagedError, InputError)):
            scan(path)


@pytest.mark.parametrize("kind", PACKAGES)
def test_a_flipped_byte_is_an_error_or_changes_no_kernel(tmp_path, kind):
    path = PACKAGES[kind](tmp_path)
    data, expected, errors = path.read_bytes(), scan(path), 0
    for at in range(0, len(data), 23):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
        try:
            assert scan(path).libraries == expected.libraries, at
        except (DamagedError, InputError):
            errors += 1
    assert errors > 100


def test_a_library_that_lost_its_header_is_not_taken_for_cpu_code(tmp_path):
    path = wheel(tmp_path, "demo", "1", {"libcore.so": bytes(64) + binary("with_strays")[64:]})
    assert scan(path).libraries[0].fatbins == 2


def test_a_fatbin_whose_entries_overrun_it_is_an_error(tmp_path):
    data = bytearray(binary("bare.fatbin"))
    struct.pack_into("<Q", data, 8, len(data) // 4)
    (tmp_path / "x.fatbin").write_bytes(data)
    with pytest.raises(DamagedError, match="corrupt"):
        scan(tmp_path / "x.fatbin")


@pytest.mark.parametrize("kind", PACKAGES)
@pytest.mark.parametrize(
    ("limit", "unit"),
    [("MAX_INFLATED", "inflated"), ("MAX_MEMBERS", "members"), ("MAX_ENTRIES", "entries")],
)
def test_past_a_limit_a_file_is_refused(tmp_path, monkeypatch, kind, limit, unit):
    monkeypatch.setattr(stream, limit, 3)
    with pytest.raises(DamagedError, match=f"over 3 .*{unit}"):
        scan(PACKAGES[kind](tmp_path))
