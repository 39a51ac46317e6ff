import json
from pathlib import Path

import pytest

from gpu_arch.errors import InputError
from gpu_arch.model import cards
from gpu_arch.model.cards import parse_driver, parse_gpus


def capabilities(text):
    return " ".join(str(gpu.capability) for gpu in parse_gpus(text)[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RTX 3090", "8.6"),
        ("gtx1060", "6.1"),
        ("1080ti", "6.1"),
        ("NVIDIA GeForce GTX 1060 6GB", "6.1"),
        ("NVIDIA GeForce GTX 1660 SUPER", "7.5"),
        ("NVIDIA GeForce RTX 4070 Laptop GPU", "8.9"),
        ("NVIDIA GeForce RTX 2080 with Max-Q Design", "7.5"),
        ("rtx-5090", "12.0"),
        ("Tesla V100-SXM2-32GB", "7.0"),
        ("Tesla K80", "3.7"),
        ("Tesla K40m", "3.5"),
        ("Tesla T4", "7.5"),
        ("NVIDIA A100-PCIE-40GB", "8.0"),
        ("NVIDIA A10G", "8.6"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA L40S", "8.9"),
        ("NVIDIA RTX A6000", "8.6"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "12.0"),
        ("Orin (nvgpu)", "8.7"),
        ("Jetson Orin Nano", "8.7"),
        ("NVIDIA GB10", "12.1"),
        ("GTX 1060, RTX 5090", "6.1 12.0"),
        ("GTX 1060; 8.6", "6.1 8.6"),
        ("NVIDIA B300 SXM6 AC", "10.3"),
        ("NVIDIA GH200 144G HBM3e", "9.0"),
        ("NVIDIA H20-3e", "9.0"),
        ("NVIDIA GeForce RTX 5090 D v2", "12.0"),
        ("NVIDIA A800 40GB Active", "8.0"),
        ("A100 40G", "8.0"),
        ("Quadro P4200", "6.1"),
        ("Quadro 6000", "2.0"),
        ("NVIDIA GeForce RTX 3050 A Laptop GPU", "8.9"),
        ("NVIDIA GeForce RTX 3050 Laptop GPU", "8.6"),
        ("NVIDIA A10-24Q", "8.6"),
        ("GRID A100D-3-40C", "8.0"),
        ("GRID P40-8Q", "6.1"),
        ("NVIDIA RTX Pro 6000 Blackwell DC-2-48Q", "12.0"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "8.0"),
        ("sm_86", "8.6"),
        ("120", "12.0"),
    ],
)
def test_a_card_is_known_as_it_is_printed_and_as_it_is_typed(text, expected):
    assert capabilities(text) == expected


def test_every_listed_name_from_maxwell_on_means_its_own_card():
    listed = json.loads(Path(cards.__file__).with_name("card_names.json").read_text())
    sold_twice = {"GTX 750", "GTX 860M", "GTX 1060", "RTX 3050", "RTX 3060"}
    for capability, names in listed.items():
        names = set(names) - sold_twice if float(capability) >= 5 else ()
        assert {name: capabilities(name) for name in names} == dict.fromkeys(names, capability)


@pytest.mark.parametrize(("text", "shown"), [("v100", "Tesla V100"), ("a100", "A100")])
def test_a_card_is_not_shown_as_a_board_that_the_user_did_not_name(text, shown):
    assert parse_gpus(text)[0][0].name == shown


def test_a_name_with_two_chips_of_one_generation_takes_the_first_and_says_so():
    (gpu,), (notice,) = parse_gpus("GTX 750")
    assert (str(gpu.capability), "5.0 or 5.2" in notice) == ("5.0", True)


@pytest.mark.parametrize(
    ("text", "candidate"),
    [
        ("RTX 6000", "Quadro RTX 6000"),
        ("Titan", "TITAN V"),
        ("RTX 3095", "RTX 3090"),
        ("GTX 860M", r"\(5\.0\)"),
    ],
)
def test_an_ambiguous_or_unknown_name_lists_candidates(text, candidate):
    with pytest.raises(InputError, match=f"(?i)name one of .*{candidate}"):
        parse_gpus(text)


@pytest.mark.parametrize(
    ("text", "cuda"),
    [
        ("550.54.15", "12.4"),
        ("535.183.01", "12.2"),
        ("580.65", "13.0"),
        ("12.8", "12.8"),
        ("445.87", "11.0"),
        ("610.57.04", "13.3"),
        ("540.4.0", "12.6"),
        ("540.2.0", "12.2"),
    ],
)
def test_a_drivers_own_number_is_translated(text, cuda):
    assert str(parse_driver(text)) == cuda


def test_a_driver_that_is_newer_than_the_table_is_not_guessed():
    with pytest.raises(InputError, match="nvidia-smi"):
        parse_driver("990.10")
