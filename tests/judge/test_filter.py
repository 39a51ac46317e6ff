import pytest

from gpu_arch.base.settings import WARN, load_settings
from gpu_arch.context import Context
from gpu_arch.judge.wheels import Distribution, WheelFilter
from gpu_arch.model import Machine
from gpu_arch.packages.artifact import Artifact
from tests.support.packages import cuda_wheel


def new_filter(*gpus, said=None, **settings):
    say = pytest.fail if said is None else said.append
    context = Context.create(load_settings()._replace(**settings), say)
    return WheelFilter(context.for_machine(Machine.of(*gpus, driver="13.0")))


def local(path):
    return Distribution(path.name, str(path))


@pytest.mark.parametrize(
    ("name", "settings", "rejected"),
    [("xformers", {}, True), ("xformers", {"mode": WARN}, False), ("xgboost", {}, False)],
)
def test_a_misfit_is_set_aside_only_if_its_rule_and_the_mode_both_filter(
    name, settings, rejected, tmp_path
):
    file = local(cuda_wheel(tmp_path, name, "90", "turing_to_blackwell"))
    assessment = new_filter("6.1", **settings).assess(file)
    assert (assessment.verdict.fails, assessment.rejected) == (True, rejected)


@pytest.mark.parametrize("name", ["nvidia-nccl-cu12", "torchao", "no-rule"])
def test_other_projects_are_none_of_its_business(name, tmp_path):
    file = local(cuda_wheel(tmp_path, name, "90", "turing_to_blackwell"))
    assert new_filter("6.1").assess(file) is None


def test_a_declared_fact_warns_and_never_filters(tmp_path):
    file = local(cuda_wheel(tmp_path, "tensorflow", "90", "ampere_with_ptx"))
    assessment = new_filter("12.0").assess(file)
    assert (assessment.verdict.fails, assessment.verdict.evidence) == (True, "declared")
    assert not assessment.rejected
    assert new_filter("9.0").assess(file).verdict.works


@pytest.mark.parametrize(
    ("filename", "useless"),
    [
        ("libcudf_cu13-0.0.0a0-py3-none-any.whl", True),
        ("libcudf_cu13-25.8.0.tar.gz", True),
        ("libcudf_cu12-25.8.0.tar.gz", False),
    ],
)
def test_after_a_rejection_placeholders_and_stubs_are_set_aside(filename, useless, tmp_path):
    wheels = new_filter("7.0")
    wheels.assess(local(cuda_wheel(tmp_path, "libcudf-cu13", "90", "turing_to_blackwell")))
    assessment = wheels.assess(Distribution(filename))
    assert bool(assessment and assessment.rejected) is useless


def test_a_gpu_that_no_release_serves_does_not_stand_in_the_way_of_another():
    said = []
    builds = new_filter("6.1", "8.6", said=said).builds
    assert builds.machine_for("pypi", "vllm") == Machine.of("8.6", driver="13.0")
    assert not builds.is_of_no_use("pypi", "vllm")
    assert ["no known release of vllm runs on your" in line for line in said] == [True]


def test_with_no_gpu_no_row_is_read(monkeypatch):
    wheels = new_filter()
    monkeypatch.setattr(wheels.context.catalog, "builds", pytest.fail)
    assert wheels.builds.assess(Artifact.named("torch-2.4.1-py3-none-any.whl")) is None


def test_what_is_older_than_a_relic_is_set_aside_unread(tmp_path):
    wheels = new_filter("12.0")
    assert wheels.assess(local(cuda_wheel(tmp_path, "vllm", "92", "maxwell_to_hopper"))).rejected
    relic = wheels.assess(local(cuda_wheel(tmp_path, "vllm", "91", "ampere_with_ptx", cuda=11)))
    assert (relic.rejected, "CUDA 11 build, years older" in relic.verdict.reason) == (
        True,
        True,
    )

    older = wheels.assess(Distribution("vllm-90-py3-none-any.whl", str(tmp_path / "absent.whl")))
    assert (older.rejected, "older than vllm 91" in older.verdict.reason) == (True, True)
    assert not wheels.assess(
        local(cuda_wheel(tmp_path, "vllm", "93", "volta_to_blackwell"))
    ).rejected
