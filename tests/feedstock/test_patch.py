import json
import tarfile

import pytest
import yaml

from gpu_arch.packages.conda_spec import CondaSpec
from tests.support.packages import binary, conda_package, zstd

OLD, NEW = "libcudnn-9.10-0.conda", "libcudnn-9.11-0.conda"
MAXWELL_UP = "__cuda_arch >=5.0,<=9.0|>=10.0,!=10.1,<11|12.*"
TURING_UP = "__cuda_arch >=7.5,<=9.0|>=10.0,!=10.1,<11|12.*"
JIT = "libcudnn-jit <0a"


def cudnn(channel, version, kernels, **more):
    files = {"lib/libcudnn_ops.so.9": binary(kernels)}
    return conda_package(channel, "libcudnn", version, files=files, **more)


@pytest.fixture
def channel(tmp_path):
    folder = tmp_path / "channel"
    cudnn(folder, "9.10", "maxwell_to_blackwell")
    cudnn(folder, "9.11", "with_strays", constrains=[JIT])
    conda_package(folder, "cudnn", "9.11", depends=["libcudnn 9.11 0"])
    return folder


def instructions(folder):
    return json.loads((folder / "linux-64/patch_instructions.json").read_text())


def specs(done):
    return {patch["file"]: patch["spec"] for patch in done.json["patches"]}


def test_a_scanned_channel_is_patched_and_keeps_its_constraints(cli, channel):
    assert cli("patch", "--channel", channel, "-o", channel).returncode == 0
    assert instructions(channel) == {
        "patch_instructions_version": 1,
        "packages": {},
        "packages.conda": {
            OLD: {"constrains": [MAXWELL_UP]},
            NEW: {"constrains": [JIT, TURING_UP]},
        },
        "remove": [],
        "revoke": [],
    }


def test_packages_that_are_not_indexed_yet_are_patched_too(cli, channel):
    for repodata in channel.glob("*/repodata.json"):
        repodata.unlink()
    cli("patch", "--channel", channel, "-o", channel)
    assert instructions(channel)["packages.conda"][NEW] == {"constrains": [JIT, TURING_UP]}


def test_the_channel_s_other_patches_are_kept_and_a_second_run_adds_nothing(cli, channel, tmp_path):
    theirs = {
        "packages.conda": {NEW: {"license": "MIT", "constrains": ["other >=2"]}},
        "remove": ["x-1-0.conda"],
    }
    (channel / "linux-64/patch_instructions.json").write_text(json.dumps(theirs), "utf-16")
    cli("patch", "--channel", channel, "-o", tmp_path / "out")
    first = instructions(tmp_path / "out")
    assert first["remove"] == ["x-1-0.conda"]
    assert first["packages.conda"][NEW] == {
        "license": "MIT",
        "constrains": ["other >=2", TURING_UP],
    }
    assert "no build needs" in cli("patch", "--channel", channel, "-o", tmp_path / "out").stderr
    assert instructions(tmp_path / "out") == first


def test_a_true_declaration_is_left_alone_and_a_false_one_is_kept_and_narrowed(cli, tmp_path):
    cudnn(tmp_path, "9.11", "with_strays", constrains=["__cuda_arch >=5.0"])
    cudnn(tmp_path, "9.12", "with_strays", constrains=["__cuda_arch 8.*"])
    cli("patch", "--channel", tmp_path, "-o", tmp_path)
    patched = instructions(tmp_path)["packages.conda"]
    assert patched == {NEW: {"constrains": ["__cuda_arch >=5.0", TURING_UP]}}


def test_the_metapackage_counts_only_as_a_dependency(cli, tmp_path):
    cudnn(tmp_path, "9.10", "ampere_with_ptx", depends=["cuda-arch >=8.0"])
    cudnn(tmp_path, "9.11", "ampere_with_ptx", constrains=["cuda-arch >=8.0"])
    done = cli("patch", "--channel", tmp_path, "-o", tmp_path, "--json")
    assert specs(done) == {NEW: "__cuda_arch >=8.0"}


def test_a_lone_build_without_a_rule_is_patched_once_its_core_is_named(cli, tmp_path):
    files = {"lib/libfoo.so": binary("with_strays"), "lib/x.so": binary("maxwell_to_blackwell")}
    conda_package(tmp_path, "foo", "1", files=files)
    command = ("patch", "--channel", tmp_path, "--format", "conda-forge", "--json")
    assert specs(cli(*command)) == {}  # with no other build, the plugin would install it
    assert "name the CUDA libraries with --core" in cli(*command).stderr
    assert specs(cli(*command, "--core", "libfoo.so")) == {"foo-1-0.conda": TURING_UP}


def test_a_build_without_a_rule_is_barred_only_where_another_works(cli, tmp_path):
    for version, code in (("1", "maxwell_to_hopper"), ("2", "turing_to_blackwell")):
        conda_package(tmp_path, "foo", version, files={"lib/libfoo.so": binary(code)})
    found = specs(cli("patch", "--channel", tmp_path, "--format", "conda-forge", "--json"))
    allows = CondaSpec.parse(found["foo-2-0.conda"]).allows_version
    assert [allows(gpu) for gpu in ("3.5", "6.1", "8.6")] == [True, False, True]


def test_a_doubtful_gpu_is_not_shut_out(cli, tmp_path):
    files = {"lib/libfoo.so": binary("maxwell_to_hopper")}
    conda_package(tmp_path, "foo", "1", files=files, subdir="linux-aarch64")
    done = cli("patch", "--channel", tmp_path, "--format=conda-forge", "--core=lib*", "--json")
    assert specs(done) == {"foo-1-0.conda": "__cuda_arch >=5.0,<10"}
    assert "doubtful on Ampere (8.7)" in done.stderr


def test_a_package_whose_kernels_are_in_its_dependency_is_left_alone(cli, tmp_path):
    files = {"lib/libside.so": binary("suffixes")}
    conda_package(tmp_path, "pytorch", "2", files=files, depends=["libtorch 2"])
    assert specs(cli("patch", "--channel", tmp_path, "-o", tmp_path, "--json")) == {}


@pytest.mark.parametrize(
    "wanted", ["libcudnn>=9.11", "libcudnn=9.11", "libcudnn 9.11.*", "libcudnn=9.11=0"]
)
def test_packages_can_be_chosen(cli, channel, wanted):
    done = cli("patch", wanted, "--channel", channel, "-o", channel, "--json")
    assert specs(done) == {NEW: TURING_UP}


def test_the_catalog_alone_gives_conda_forge_s_format(cli):
    [document] = yaml.safe_load_all(
        cli("patch", "libcudnn==9.20.0.48", "--platform", "linux-64").stdout
    )
    assert set(document["if"]) == {"name", "subdir_in", "artifact_in", "timestamp_lt"}
    assert document["if"]["subdir_in"] == "linux-64"
    assert "libcudnn-9.20.0.48-ha4b6413_0.conda" in document["if"]["artifact_in"]
    assert document["then"] == [{"add_constrains": TURING_UP}]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_a_yaml_file_is_added_to_once(cli, channel, tmp_path, encoding):
    path = tmp_path / "cudnn.yaml"
    theirs = "# José\r\nif: {name: x}\r\nthen: [{add_depends: y}]\r\n".encode(encoding)
    path.write_bytes(theirs)
    for _ in range(2):
        cli("patch", "--channel", channel, "--format", "conda-forge", "-o", path)
    assert path.read_bytes().startswith(theirs)
    added = list(yaml.safe_load_all(path.read_text(encoding)))[1:]
    assert [document["if"]["artifact_in"] for document in added] == [[OLD], [NEW]]


def test_a_tarball_is_added_to(cli, channel, tmp_path):
    path = tmp_path / "patches.tar.bz2"
    for wanted in ("libcudnn=9.10", "libcudnn=9.11"):
        cli("patch", wanted, "--channel", channel, "-o", path)
    with tarfile.open(path) as archive:
        saved = json.load(archive.extractfile("linux-64/patch_instructions.json"))
    assert set(saved["packages.conda"]) == {OLD, NEW}


@pytest.mark.parametrize("compressed", [False, True])
def test_a_remote_channel_is_patched_from_the_catalog_and_scanned_only_if_asked(
    cli, channel, serve, tmp_path, monkeypatch, compressed
):
    catalog = tmp_path / "site.json"
    cli("catalog", "build", "libcudnn>=9.11", "--folder", channel, "-o", catalog)
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(catalog))
    if compressed:
        plain = channel / "linux-64/repodata.json"
        plain.with_suffix(".json.zst").write_bytes(zstd.compress(plain.read_bytes()))
        plain.unlink()
    server, out = serve(channel), tmp_path / "out"
    done = cli("patch", "--channel", server.url, "-o", out)
    assert instructions(out)["packages.conda"] == {NEW: {"constrains": [JIT, TURING_UP]}}
    assert "--scan" in done.stderr
    assert not server.sent[OLD]
    assert specs(cli("patch", "--channel", server.url, "-o", out, "--scan", "--json")) == {
        OLD: MAXWELL_UP
    }
    assert not server.sent[NEW]


def test_a_damaged_or_swapped_package_is_left_out_and_the_rest_is_patched(cli, channel, tmp_path):
    other = cudnn(tmp_path / "other", "9.10", "ampere_with_ptx").read_bytes()
    for content in (other, other[:500]):
        (channel / "linux-64" / OLD).write_bytes(content)
        done = cli("patch", "--channel", channel, "--format", "conda-forge", "--json")
        assert (done.returncode, specs(done)) == (2, {NEW: TURING_UP})
        assert f"{OLD} was left out" in done.stderr


def test_a_password_stays_out_of_the_output(cli, serve, tmp_path):
    url = serve(tmp_path).url.replace("//", "//me:secret@")
    done = cli("patch", "--channel", url, "-o", tmp_path)
    assert done.returncode == 2
    assert "secret" not in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"packages": []}',
        '{"packages": {"x-1-0.tar.bz2": 1}}',
        '{"patch_instructions_version": 2}',
        json.dumps({"packages.conda": {NEW: {"constrains": "one"}}}),
    ],
)
def test_patches_that_cannot_be_read_are_not_overwritten(cli, channel, text):
    path = channel / "linux-64/patch_instructions.json"
    path.write_text(text)
    done = cli("patch", "--channel", channel, "-o", channel)
    assert (done.returncode, len(done.stderr.splitlines()), path.read_text()) == (2, 1, text)


def test_a_job_that_cannot_be_done_gets_one_line_and_exit_2(cli, channel, tmp_path):
    package = conda_package(tmp_path / "other", "x", "1", suffix=".tar.bz2")
    notes = tmp_path / "notes.yaml"
    notes.write_text("Not patches.")
    here = ["--channel", channel]
    cases = {
        "give --channel": ["--format", "conda-index", "-o", tmp_path],
        "with -o": here,
        "a folder or a .tar.bz2": [*here, "-o", "patches.json"],
        "other than patches": [*here, "-o", package],
        "not a file of conda-forge's patches": ["libcudnn", "-o", notes],
        "is not a folder": ["--channel", tmp_path / "absent", "-o", tmp_path],
        "the folder above": ["--channel", channel / "linux-64", "-o", tmp_path],
        "give a channel with --channel": [channel],
        "has no build of absent": ["absent"],
        "--core matches no library": [*here, "-o", channel, "--core", "absent.so"],
    }
    for cause, arguments in cases.items():
        done = cli("patch", *arguments)
        assert len(done.stderr.splitlines()) == 1, (cause, done.stderr)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert notes.read_text() == "Not patches."


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.REGTYPE])
def test_a_tarball_of_links_or_empty_files_is_not_replaced(cli, channel, tmp_path, kind):
    path, member = tmp_path / "mine.tar.bz2", tarfile.TarInfo("latest")
    member.type, member.linkname = kind, "elsewhere"
    with tarfile.open(path, "w:bz2") as archive:
        archive.addfile(member)
    before = path.read_bytes()
    done = cli("patch", "--channel", channel, "-o", path)
    assert (done.returncode, path.read_bytes()) == (2, before)


@pytest.mark.parametrize(
    ("output", "written", "style"),
    [
        ("p.tar.bz2", "p.tar.bz2", "conda-index"),
        ("p.yaml", "p.yaml", "conda-forge"),
        ("out", "out/linux-64/patch_instructions.json", "conda-index"),
    ],
)
def test_a_file_that_is_added_to_keeps_its_permissions_and_links(
    cli, channel, tmp_path, output, written, style
):
    options = ("--channel", channel, "--format", style, "-o", tmp_path / output)
    cli("patch", "libcudnn=9.10", *options)
    real = (tmp_path / written).rename(tmp_path / "real")
    (tmp_path / written).symlink_to(real)
    real.chmod(0o640)
    before = real.read_bytes()
    assert cli("patch", "libcudnn=9.11", *options).returncode == 0
    assert real.read_bytes() != before
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("content", ["", "Notes.\n", '{"name": "mine"}', '{"schema": 1, "a": 2}'])
def test_a_catalog_is_not_written_over_another_file(cli, channel, tmp_path, content):
    part, mine = tmp_path / "part.json", tmp_path / "mine.json"
    assert cli("catalog", "build", "--folder", channel, "-o", part).returncode == 0
    mine.write_text(content)
    for arguments in (["build", "--folder", channel], ["merge", part]):
        done = cli("catalog", *arguments, "-o", mine)
        assert (done.returncode, mine.read_text()) == (2, content)


def test_v3_records_are_patched_in_their_own_table(cli, channel):
    path = channel / "linux-64/repodata.json"
    repodata = json.loads(path.read_text())
    stem = NEW.removesuffix(".conda")
    repodata["v3"] = {"conda": {stem: repodata["packages.conda"].pop(NEW)}, "whl": {"x-1-0": {}}}
    path.write_text(json.dumps(repodata))
    assert "v3 records" in cli("patch", "--channel", channel, "-o", channel).stderr
    spec = TURING_UP.replace(" ", '[version="') + '"]'
    assert instructions(channel)["v3"] == {"conda": {stem: {"constrains": [JIT, spec]}}}
    assert list(instructions(channel)["packages.conda"]) == [OLD]
    assert specs(cli("patch", "--channel", channel, "-o", channel, "--json")) == {}


def test_a_build_is_barred_for_the_cudnn_inside_it_as_the_plugin_bars_it(cli, tmp_path):
    files = {"lib/libtorch_cuda.so": binary("maxwell_to_blackwell")}
    files["lib/libcudnn_ops.so.9"] = binary("with_strays")
    package = conda_package(tmp_path / "channel", "libtorch", "99", files=files)
    assert cli("check", package, "--gpu", "7.0").returncode == 1
    done = cli("patch", "--channel", tmp_path / "channel", "--format=conda-forge", "--json")
    assert specs(done) == {package.name: TURING_UP}
