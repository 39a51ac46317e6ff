import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gpu_arch.base.settings import load_settings
from gpu_arch.catalog.document import Document
from gpu_arch.catalog.store import SHIPPED, Catalog
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.evidence import contents_of, contents_of_row
from gpu_arch.model import Machine, judge
from gpu_arch.packages.artifact import Artifact
from tests.support.packages import binary, conda_package, torch_wheel, wheel

TORCH = "torch-2.4.1-cp311-cp311-manylinux1_x86_64.whl"


@pytest.fixture(scope="module")
def shipped():
    return Catalog()


def kernels(build, catalog):
    return contents_of_row(build, catalog.rules).kernels


def evidence_for(artifact):
    return contents_of(artifact, Context.create(load_settings())).kernels.evidence


def test_the_shipped_rows_are_exactly_what_the_builder_writes(tmp_path):
    copy = Document(f"{tmp_path}/")
    copy.merge(SHIPPED)
    copy.save()
    files = [path.relative_to(SHIPPED) for path in Path(SHIPPED).glob("*/*.json")]
    assert len(files) > 8
    for file in files:
        assert (tmp_path / file).read_text() == Path(SHIPPED, file).read_text(), file


def test_every_shipped_cuda_build_with_a_majority_rule_has_a_core_and_a_cuda_major(shipped):
    names = [name for rule in shipped.rules if rule.majority for name in rule.pypi]
    held = {str(build): kernels(build, shipped) for build in shipped.builds("pypi", *names)}
    with_code = {name: code for name, code in held.items() if code.groups}
    assert len(with_code) > 200
    assert [name for name, code in with_code.items() if not (code.core and code.cuda)] == []


@pytest.mark.parametrize(
    ("version", "gpu", "works"),
    [
        ("2.7.0+cu128", "12.0", True),
        ("2.7.0+cu128", "10.0", True),
        ("2.7.0+cu118", "12.0", False),
        ("2.7.0+cu118", "10.0", False),
        ("2.0.1+cu118", "9.0", True),
        ("2.0.1", "9.0", False),
    ],
)
def test_builds_of_one_release_differ(shipped, version, gpu, works):
    builds = shipped.builds("pypi", "torch")
    (build,) = (b for b in builds if (b.version, b.platform) == (version, "linux_x86_64"))
    assert judge(kernels(build, shipped), Machine.of(gpu)).works is works
    assert kernels(build, shipped).evidence == ("declared" if "+" in version else "measured")


def test_declarations_agree_with_the_wheels_that_could_be_measured(shipped):
    """PyPI's wheel is one of the variants on the project's own index."""
    builds = [b for b in shipped.builds("pypi", "torch") if kernels(b, shipped).groups]
    gpus = [Machine.of(gpu) for gpu in "3.7 5.0 6.1 7.0 7.5 8.0 8.9 9.0 10.0 11.0 12.0".split()]

    def profile(build):
        code = kernels(build, shipped)
        fits = tuple(judge(code, gpu).works for gpu in gpus)
        return build.version.partition("+")[0], build.platform, code.cuda, fits

    declared = {profile(build) for build in builds if build.source}
    comparable = [b for b in builds if b.files and profile(b)[:3] in {d[:3] for d in declared}]
    assert len(comparable) > 40
    assert [str(build) for build in comparable if profile(build) not in declared] == []


def test_a_file_that_cannot_be_asked_about_is_known_by_its_name_unless_its_hash_differs():
    by_name = Artifact.named(TORCH)
    assert evidence_for(by_name) == "measured"
    assert evidence_for(Artifact.named(TORCH.replace("311", "312"))) == "sibling"
    assert evidence_for(replace(by_name, sha256="0" * 64)) == "none"


@pytest.mark.parametrize(
    ("filename", "requires", "evidence"),
    [
        (TORCH.replace("311", "399"), (), "sibling"),
        (TORCH.replace("manylinux1", "linux"), (), "none"),
        (TORCH.replace("2.4.1", "2.4.1+cu118"), (), "declared"),
        ("libtorch-2.10.0-cuda129_mkl_h1234567_309.conda", (), "sibling"),
        ("libtorch-2.10.0-cuda126_mkl_h1234567_309.conda", (), "none"),
        ("libcudnn-9.11.0.98-h1234567_0.conda", ("cuda-version >=12,<13",), "sibling"),
        ("libcudnn-9.11.0.98-h1234567_0.conda", (), "none"),
    ],
)
def test_what_is_inferred_for_a_file_with_no_row(filename, requires, evidence):
    artifact = replace(Artifact.named(filename, "0" * 64, subdir="linux-64"), requires=requires)
    assert evidence_for(artifact) == evidence


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "wheels"
    pins = ["nvidia-cudnn-cu12==9.1", "numpy"]
    for python in ("cp310-cp310", "cp311-cp311"):
        torch_wheel(folder, "1.0", "maxwell_to_hopper", requires=pins, tag=f"{python}-linux_x86_64")
    torch_wheel(folder, "2.0", "volta_to_blackwell", tag="cp311-cp311-win_amd64")
    return folder


def test_one_python_is_scanned_and_a_second_run_fetches_only_what_is_new(
    gpu_arch, site, serve, tmp_path
):
    server, out = serve(site), tmp_path / "out.json"
    build = ("catalog", "build", "torch", "--index-url", server.index_url, "-o", out)
    assert gpu_arch(*build).returncode == 0
    row = json.loads(out.read_text())["builds"][0]
    assert (len(row["files"]), row["requires"]) == (2, ["nvidia-cudnn-cu12==9.1", "numpy"])
    assert [library["name"] for library in row["libraries"]] == ["torch/lib/libtorch_cuda.so"]
    assert not any("cp310" in name for name in server.sent)
    server.sent.clear()
    new = torch_wheel(site, "3.0", "suffixes")
    gpu_arch(*build, env={"GPU_ARCH_CACHE": tmp_path / "empty"})
    assert set(server.sent) == {new.name}


def test_parts_merge_into_the_bytes_of_one_run(gpu_arch, site, serve, tmp_path):
    build = ("catalog", "build", "torch", "--index-url", serve(site).index_url, "-o")
    gpu_arch(*build, tmp_path / "whole")
    for platform in ("win_amd64", "linux_x86_64"):
        gpu_arch(*build, tmp_path / platform, "--platform", platform)
    gpu_arch("catalog", "merge", "win_amd64", "linux_x86_64", "-o", "merged", cwd=tmp_path)
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_damaged_file_is_reported_and_the_rest_are_kept(gpu_arch, site, tmp_path):
    (site / "torch-9-py3-none-any.whl").write_bytes(b"PK\3\4 cut short")
    done = gpu_arch("catalog", "build", "--folder", site, "-o", tmp_path / "out")
    assert done.returncode == 2
    assert "torch-9-py3-none-any.whl was left out" in done.stderr
    assert Document(str(tmp_path / "out")).build_count == 3


def test_a_site_gives_its_own_project_a_rule_from_an_index_and_a_channel(gpu_arch, serve, tmp_path):
    files, out = {"libmine.so": binary("with_strays")}, tmp_path / "out"
    url = serve(wheel(tmp_path / "index", "mine", "1", files).parent).index_url
    conda_package(tmp_path / "channel", "mine", "1", files=files)
    secret = url.replace("//", "//me:hunter2@")
    for source in (("--index-url", secret), ("--channel", tmp_path / "channel")):
        done = gpu_arch("catalog", "build", "mine", *source, "--core", "libmine.so", "-o", out)
        assert done.returncode == 0, done.stderr
    catalog = Catalog([str(out)])
    for ecosystem in ("pypi", "conda"):
        assert catalog.rules.covering(ecosystem, "mine")
        (build,) = catalog.builds(ecosystem, "mine")
        assert judge(kernels(build, catalog), Machine.of("6.1")).fails
    assert "hunter2" not in out.read_text()
    assert catalog.builds("pypi", "mine")[0].index_url == url


def test_an_output_that_is_no_catalog_is_left_alone(gpu_arch, site, tmp_path):
    precious = shutil.copy(__file__, tmp_path / "precious")
    assert gpu_arch("catalog", "build", "--folder", site, "-o", precious).returncode == 2
    assert "precious" in precious.read_text()


ROW = {
    "ecosystem": "pypi",
    "name": "torch",
    "version": "1",
    "platform": "any",
    "groups": {"sm_80": 1},
    "measured": "a.whl",
    "files": {"a.whl": "0" * 64},
}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"schema": 3}, "upgrade gpu-arch"),
        ([], "not a catalog"),
        ({"schema": 2, "builds": [ROW, ROW]}, "row 2 of builds: it is there twice"),
        ({"schema": 2, "builds": [{**ROW, "groups": {"sm_80": 0}}]}, "above zero"),
        ({"schema": 2, "builds": [{**ROW, "groups": {"ampere": 1}}]}, "not a target"),
        ({"schema": 2, "builds": [{**ROW, "files": {"a.whl": "f00"}}]}, "SHA-256"),
        ({"schema": 2, "builds": [{**ROW, "measured": "b.whl"}]}, "not among"),
        ({"schema": 2, "builds": [{**ROW, "version": "1; rm"}]}, "not a name or a version"),
        ({"schema": 2, "builds": [{**ROW, "groups": {"sm_80": 1, " sm_80": 2}}]}, "same targets"),
        ({"schema": 2, "declared": [{"name": "torch"}]}, "cite its source"),
        ({"schema": 1, "projects": {"x": {"core": "libx.so"}}}, "list of text"),
    ],
)
def test_a_bad_site_file_is_one_warning_and_leaves_the_shipped_rows(
    document, cause, shipped, tmp_path
):
    path = tmp_path / "site.json"
    path.write_text(json.dumps(document))
    warnings = []
    catalog = Catalog([str(path)], warnings.append)
    assert len(catalog.builds("pypi", "torch")) == len(shipped.builds("pypi", "torch"))
    assert [cause in warning for warning in warnings] == [True]
    with pytest.raises(InputError, match=cause):
        Document(str(path))


def site_catalog(tmp_path, **sections):
    path = tmp_path / "site.json"
    path.write_text(json.dumps({"schema": 2, **sections}))
    return Catalog([str(path)], pytest.fail)


def test_fields_of_a_later_release_are_ignored_and_kept(gpu_arch, tmp_path):
    rule = {"pypi": ["mine"], "colour": "red"}
    catalog = site_catalog(tmp_path, projects={"mine": rule}, builds=[ROW | {"mood": 1}], extra=[])
    assert catalog.rules.covering("pypi", "mine")
    assert "torch 1" in map(str, catalog.builds("pypi", "torch"))
    gpu_arch("catalog", "merge", "site.json", "-o", "out.json", cwd=tmp_path).check_returncode()
    merged = json.loads((tmp_path / "out.json").read_text())
    assert (merged["projects"]["mine"], merged["builds"][0]["mood"]) == (rule, 1)


def test_a_folders_date_may_be_saved_as_windows_does(tmp_path):
    (tmp_path / "projects.json").write_text('{"schema": 2}')
    (tmp_path / "date.txt").write_bytes("2026-12-31\r\n".encode("utf-16"))
    assert Document(str(tmp_path)).date == "2026-12-31"


def test_whether_a_name_has_rows_is_told_without_parsing_them(tmp_path):
    catalog = site_catalog(tmp_path, builds=[ROW | {"name": "mine", "files": "malformed"}])
    asked = [("pypi", "mine"), ("conda", "libtorch"), ("conda", "mine"), ("conda", "../pypi/torch")]
    assert [catalog.has_rows(*package) for package in asked] == [True, True, False, False]


def test_a_later_file_overrides_and_yanks_rows(shipped, tmp_path):
    (original,) = [b for b in shipped.builds("pypi", "torch") if b.measured == TORCH]
    row = ROW | {"version": "2.4.1", "platform": original.platform, "measured": TORCH}
    row["files"] = {TORCH: original.sha256}
    catalog = site_catalog(tmp_path, builds=[row], yanked=[{"name": "torch", "version": "2.7.1"}])
    builds = catalog.builds("pypi", "torch")
    (overriding,) = [build for build in builds if TORCH in build.files]
    assert list(map(str, kernels(overriding, catalog).targets)) == ["sm_80"]
    assert overriding.files.keys() == original.files.keys()
    assert {build.yanked for build in builds if build.version == "2.7.1"} == {True}


def test_a_changed_rule_needs_no_new_scan(gpu_arch, serve, tmp_path):
    files = {"old.so": binary("maxwell_to_hopper"), "new.so": binary("turing_to_blackwell")}
    wheel(tmp_path / "index", "mine", "1", {"new.so": binary("maxwell_to_hopper")})
    server = serve(wheel(tmp_path / "index", "mine", "2", files).parent)
    out = tmp_path / "out.json"

    def suggested(core):
        server.sent.clear()
        build = ("catalog", "build", "mine", "--index-url", server.index_url, "-o", out)
        gpu_arch(*build, "--core", core, env={"GPU_ARCH_CACHE": tmp_path / core})
        return gpu_arch("suggest", "mine", "--gpu=6.1", env={"GPU_ARCH_CATALOG": out}).stdout

    assert "mine==2" in suggested("old.so")
    assert "mine==1" in suggested("new.so")
    assert not server.sent


def test_wheels_of_one_release_are_twins_only_if_their_platform_tags_agree(
    gpu_arch, serve, tmp_path
):
    for tag, code in (("2_17", "maxwell_to_hopper"), ("2_28", "turing_to_blackwell")):
        torch_wheel(tmp_path / "index", "9", code, tag=f"py3-none-manylinux_{tag}_x86_64")
    url, out = serve(tmp_path / "index").index_url, tmp_path / "out.json"
    gpu_arch("catalog", "build", "torch", "--index-url", url, "-o", out)
    catalog = Catalog([str(out)])
    builds = [build for build in catalog.builds("pypi", "torch") if build.version == "9"]
    outcomes = [judge(kernels(build, catalog), Machine.of("6.1")).outcome for build in builds]
    assert sorted(outcomes) == ["fails", "runs"]
