"""The flaws that are known before the download, each firing and quiet, by the shipped catalog."""

from dataclasses import replace

import pytest

from gpu_arch.catalog.rules import parse_rule
from gpu_arch.catalog.store import Catalog
from gpu_arch.evidence import contents_of_row
from gpu_arch.judge.decision import flaws
from gpu_arch.judge.filter import Assessment
from gpu_arch.judge.flaw import Strength
from gpu_arch.judge.sets import Member, ReleaseSet
from gpu_arch.model import Capability, Gpu, Machine
from gpu_arch.packages.metadata import Package

CATALOG = Catalog(with_user_copy=False)
MACHINE = Machine((Gpu(Capability(8, 6)),))
LINUX = "linux_x86_64"


def member_of_row(row):
    contents = contents_of_row(row, CATALOG.rules)
    artifact = row.artifact()
    package = Package("pypi", row.name, row.version, requires=row.requires)
    return Member(package, Assessment(artifact, contents.kernels, contents.verdict(MACHINE)))


def member(release, platform=LINUX, requires=()):
    name, version = release.split()
    for row in CATALOG.builds("pypi", name):
        if row.version == version and row.platform in (platform, "any"):
            return member_of_row(row)
    return Member(Package("pypi", name, version, requires=tuple(requires)))


def preferences(members, machine=MACHINE):
    found = flaws(ReleaseSet(members), machine, CATALOG.rules)
    return [flaw for flaw in found if flaw.strength is Strength.PREFER]


def summary(flaw):
    moves = " or ".join(f"{move.member.name}{move.within}" for move in flaw.moves)
    return f"{flaw.kind} {'fails' if flaw.fails else 'may'}: {moves}"


@pytest.mark.parametrize(
    ("releases", "expected"),
    [
        ("torch 2.2.2, numpy 2.4.6", "declared-bound fails: numpy<2"),
        ("torch 2.0.1+cu118, numpy 2.0.0", "declared-bound fails: numpy<2"),
        ("torch 2.2.2, numpy 1.26.4", ""),
        ("torch 2.3.1, numpy 2.4.6", ""),
        ("torch 2.3.0a0+git1234, numpy 2.4.6", ""),
        ("torch 2.2.2", ""),
        ("torch 2.7.1, torchao 0.18.0", "declared-bound fails: torchao<0.18"),
        ("torch 2.5.1, torchao 0.18.0", "declared-bound fails: torchao<0.13"),
        ("torch 2.7.1, torchao 0.17.0", ""),
        ("torch 2.10.0, torchao 0.18.0", ""),
        ("torch 2.0.1, transformers 4.51.3", "declared-bound fails: transformers<4.50"),
        ("torch 2.0.1, transformers 4.49.0", ""),
        ("torch 2.0.1, diffusers 0.36.0", "declared-bound fails: diffusers<0.32"),
        ("torch 2.2.2, diffusers 0.36.0", "declared-bound fails: diffusers<0.36"),
        ("torch 2.3.1, diffusers 0.36.0", ""),
        ("torch 2.7.1, onnxruntime-gpu 1.32.0", "absent-cuda may: onnxruntime-gpu or torch"),
        ("torch 2.16.0, onnxruntime-gpu 1.26.0", "absent-cuda may: onnxruntime-gpu or torch"),
        (
            "nvidia-cuda-runtime-cu12 12.9.79, onnxruntime-gpu 1.32.0",
            "absent-cuda may: onnxruntime-gpu",
        ),
        ("torch 2.7.1, onnxruntime-gpu 1.26.0", ""),
        ("torch 2.7.1, onnxruntime-gpu 1.32.0, nvidia-cuda-runtime 13.0.96", ""),
        ("torch 2.8.0+cpu, onnxruntime-gpu 1.32.0", ""),
        ("onnxruntime-gpu 1.32.0", ""),
        ("torch 2.16.0, xformers 0.0.35", "absent-cuda may: torch"),
        ("torch 2.10.0, xformers 0.0.35", ""),
        ("torch 2.16.0, xformers 0.0.36", "lost-kernels may: xformers"),
        ("torch 2.16.0, torchaudio 2.11.0", "refused-cuda fails: torchaudio or torch"),
        ("torch 2.8.0+cu126, torchaudio 2.8.0", "refused-cuda fails: torchaudio or torch"),
        ("torch 2.14.1+cu126, torchvision 0.29.1", "refused-cuda fails: torchvision or torch"),
        ("torch 2.8.0, torchaudio 2.8.0+cu126", "refused-cuda fails: torchaudio or torch"),
        ("torch 2.8.0+cu126, torchaudio 2.8.0+cu126", ""),
        ("torch 2.8.0+cu126, torchaudio 2.8.0+cpu", ""),
        ("torch 2.8.0+cpu, torchaudio 2.8.0", ""),
        ("torch 2.8.0+cu126, torchvision 0.23.0", ""),
        ("torch 2.14.1, torchaudio 2.11.0", ""),
        ("torch 2.16.0, torchaudio 2.11.1", ""),
    ],
)
def test_a_set_has_the_flaw_and_its_way_out(releases, expected):
    found = preferences(map(member, releases.split(", ")))
    assert "; ".join(map(summary, found)) == expected


def test_a_cpu_torch_lends_no_cuda_whatever_it_requires_on_linux():
    releases = ("torch 2.7.1", "onnxruntime-gpu 1.32.0", "torchaudio 2.7.1")
    assert not preferences(member(release, "win_amd64") for release in releases)


def test_lost_kernels_are_no_loss_without_a_gpu():
    assert not preferences([member("xformers 0.0.36")], Machine(()))


@pytest.mark.parametrize(
    ("requirement", "is_held_back", "fires"),
    [
        ('torch>=2.6; extra == "torch"', True, True),
        ("torch (<2.7,>=2.1) ; extra == 'torch'", True, True),
        ('torch>=2.6; extra == "torch"', False, False),
        ('torch>=2.0; extra == "torch"', True, False),
        ('torch<2; extra == "torch"', True, False),
        ('torch>=2.6; extra == "tests"', True, False),
        ('torch>=2.6; sys_platform == "darwin" and extra == "torch"', True, False),
    ],
)
def test_a_stated_bound_counts_beside_a_torch_that_we_held_back(requirement, is_held_back, fires):
    displaced = member("torch 2.16.0") if is_held_back else None
    torch = replace(member("torch 2.0.1"), displaced=displaced)
    found = preferences([torch, member("models 5.0", requires=[requirement])])
    assert list(map(summary, found)) == ["stated-bound may: models"] * fires


@pytest.mark.parametrize(
    ("name", "extras", "is_flaw"),
    [("cuda-toolkit", [], False), ("bundle", ["gpu"], False), ("bundle", [], True)],
)
def test_a_metapackage_that_moves_with_torch_is_no_placeholder(name, extras, is_flaw):
    moved = replace(
        member(f"{name} 13.0.3", requires=['kernels; extra == "gpu"']),
        extras_asked=frozenset(extras),
        is_placeholder=True,
        displaced=member(f"{name} 13.2.2"),
    )
    assert bool(flaws(ReleaseSet([moved]), MACHINE, CATALOG.rules)) is is_flaw


def test_nothing_that_was_published_for_one_torch_is_flawed_beside_it():
    torches = {}
    for row in CATALOG.builds("pypi", "torch"):
        torches[f"torch=={row.version}", row.platform] = row
    flawed, pairs = [], 0
    for row in CATALOG.builds("pypi", "torchvision", "torchaudio", "vllm"):
        for text in row.requires:
            pin = text.translate(str.maketrans("", "", " ()"))
            if torch := torches.get((pin, row.platform)):
                pairs += 1
                flawed += map(str, preferences(map(member_of_row, (torch, row))))
    assert pairs > 200
    assert flawed == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"source": ""}, "a source"), ({"within": "2; rm"}, "no sense"), ({"since": "x"}, "no sense")],
)
def test_a_bound_must_be_sound_and_have_a_source(change, complaint):
    bound = {"package": "numpy", "within": "<2", "reason": "it fails", "source": "its notes"}
    assert parse_rule("app", {"bounds": [bound]}).bounds[0].within == "<2"
    with pytest.raises(ValueError, match=complaint):
        parse_rule("app", {"bounds": [bound | change]})
