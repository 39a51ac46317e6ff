import pytest

from gpu_arch.catalog.document import Document
from gpu_arch.cli import main
from gpu_arch.evidence.builder import close_calls
from gpu_arch.model import Group, KernelSet
from tests.support.packages import binary, conda_package


def test_a_channels_cuda_builds_are_found_from_its_repodata(tmp_path, serve):
    channel, out = tmp_path / "channel", str(tmp_path / "out.json")
    kernels = {"lib/libmine.so": binary("maxwell_to_hopper")}
    conda_package(channel, "by-dependency", "1", files=kernels, depends=["cuda-version >=12"])
    conda_package(channel, "by-constraint", "1", files=kernels, constrains=["cudatoolkit >=11"])
    conda_package(channel, "by-name", "1", "cpu_0", depends=["cuda-version"])
    conda_package(channel, "plain", "1", depends=["cudarest"])
    conda_package(channel, "nccl", "1", files=kernels, depends=["cuda-version >=12"])
    for number in (0, 1):
        conda_package(channel, "by-name", "1", f"cuda120_{number}", files=kernels)
        conda_package(channel, "no-kernels", "1", f"cuda120_{number}")
    conda_package(channel, "mended", "1", "cuda120_0")
    conda_package(channel, "mended", "1", "cuda120_1", files=kernels)

    server = serve(channel)
    build = ["catalog", "build", "--channel", server.url, "-o", out]
    assert main(build) == 0
    found = [row.name for row in Document(out).builds()]
    assert found == "by-constraint by-dependency by-name by-name mended mended no-kernels".split()

    server.sent.clear()
    new = conda_package(channel, "new", "1", files=kernels, depends=["__cuda"])
    assert main(build) == 0
    assert [name for name in server.sent if name.endswith(".conda")] == [new.name]


@pytest.mark.parametrize(("percent", "listed"), [(9, []), (24, ["6.0", "6.1", "6.2"]), (36, [])])
def test_a_share_near_a_threshold_is_listed(percent, listed):
    groups = (Group.parse("sm_60 sm_80", percent), Group.parse("sm_80", 100 - percent))
    assert list(map(str, close_calls(KernelSet(groups)))) == listed
