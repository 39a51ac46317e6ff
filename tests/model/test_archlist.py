import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_arch.errors import InputError
from gpu_arch.model.archlist import parse_archlist

TORCH = "sm_52 sm_60 sm_86 sm_90 compute_90"


def names(text):
    return " ".join(map(str, sorted(parse_archlist(text).targets)))


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("5.2 6.0 8.6 9.0+PTX", TORCH),
        ("5.2;6.0;8.6;9.0+PTX;", TORCH),
        (" 5.2; 6.0 ;8.6\n9.0 +PTX", TORCH),
        ("5.2,6.0, 8.6,9.0+ptx", TORCH),
        ("5.2\uff1b6.0\u00a08.6\u30009.0\uff0bPTX", TORCH),
        ("\ufeff\u201c5.2 6.0 8.6 9.0+PTX\u201d\r\n", TORCH),
        ('export TORCH_CUDA_ARCH_LIST="5.2;6.0;8.6;9.0+PTX"', TORCH),
        ("- 5.2\n- 6\n- '8.6'\n- 9+PTX\n", TORCH),
        ("['sm_52', 'sm_60', 'sm_86', 'sm_90', 'compute_90']", TORCH),
        ("5,2;6,0;8,6;9,0+PTX", TORCH),
        ("9.0a 10.0f 12.0+ptx", "sm_90a sm_100f sm_120 compute_120"),
        ("9.0A+PTX", "sm_90a compute_90a"),
        ("8 9 10 12", "sm_80 sm_90 sm_100 sm_120"),
        ("SM86", "sm_86"),
        ("120", "sm_120 compute_120"),
        (
            "50-real;90a-real;100f-real;121-virtual;86",
            "sm_50 sm_86 sm_90a sm_100f compute_86 compute_121",
        ),
        (r"-DCMAKE_CUDA_ARCHITECTURES:STRING=75-real\;90a", "sm_75 sm_90a compute_90a"),
        ("75\u2013real", "sm_75"),
        ("-gencode arch=compute_80,code=sm_80", "sm_80"),
        ("-gencode=arch=compute_80,code=compute_80", "compute_80"),
        ("-gencode;arch=compute_70,code=sm_75", "sm_75"),
        ("--generate-code arch=compute_80,code=[sm_80, compute_80]", "sm_80 compute_80"),
        (r"-gencode arch=compute_80,code=\"sm_80,sm_86\"", "sm_80 sm_86"),
        (
            "-gencode arch=compute_70,code=sm_70 \\\n  -gencode arch=compute_90a,code=sm_90a",
            "sm_70 sm_90a",
        ),
        ("['-gencode', 'arch=compute_80,code=sm_80']", "sm_80"),
        ("-arch=compute_80 -code=sm_80,sm_86", "sm_80 sm_86"),
        # These four are what nvcc 12.9 writes for its shorthand.
        ("-arch=sm_80", "sm_80 compute_80"),
        ("-arch sm_90a", "sm_90a compute_90 compute_90a"),
        ("--gpu-architecture=sm_100f", "sm_100f compute_100 compute_100f"),
        ("-arch=compute_90a", "compute_90 compute_90a"),
        ("Pascal;ampere", "sm_60 sm_61 sm_80 sm_86 compute_61 compute_86"),
        ("Ampere+Tegra 9.0", "sm_87 sm_90"),
    ],
)
def test_a_list_gives_what_its_compiler_would_build(text, targets):
    assert names(text) == targets


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("Ampere", "Ampere: read as PyTorch does, as 8.0;8.6+PTX"),
        ("8,6", "'8,6' could be a list; read as 8.6"),
        ("75-real;86", "86: read as CMake does"),
        ("-arch=sm_70 -arch=sm_80", "sm_70 is left out"),
        ("8.0 8.2", "no known GPU has capability 8.2"),
    ],
)
def test_an_interpretation_is_told(text, notice):
    [told] = parse_archlist(text).notices
    assert told.startswith(notice)


def test_a_plain_list_needs_no_notice():
    assert parse_archlist("7.5;8.0;9.0a;12.0+PTX").notices == ()


@pytest.mark.parametrize(
    ("text", "token"),
    [
        ("8.0;Banana;9.0", "Banana"),
        ("8.0 8.10", "8.10"),
        ("8.6.1", "8.6.1"),
        ("8.6+PXT", "8.6+PXT"),
        ("86-reel", "86-reel"),
        ("sm_86-virtual", "sm_86-virtual"),
        ("8.6a", "8.6a"),
        ("9.0f", "9.0f"),
        ("sm_9", "sm_9"),
        ("750,800", "750"),
        ("-75", "-75"),
        ("7,5,8,6", "7,5,8,6"),
        ("7.5 ${ARCHS}", "${ARCHS}"),
        ("-O3 -arch=sm_80", "-O3"),
        ("-arch=80", "80"),
        ("8.0 -arch", "-arch"),
        ("-gencode arch=compute_80", "arch=compute_80"),
        ("-gencode arch=computer_80,code=sm_80", "computer_80"),
        ("-gencode arch=compute_80,code=lto_80", "lto_80"),
    ],
)
def test_a_token_that_cannot_be_read_is_named(text, token):
    with pytest.raises(InputError) as error:
        parse_archlist(text)
    assert str(error.value).startswith(repr(token))


@pytest.mark.parametrize("text", ["native", "80;all", "all-major", "-arch=native", "Common"])
def test_a_list_that_depends_on_the_build_says_to_measure_the_package(text):
    with pytest.raises(InputError, match="measure the built package"):
        parse_archlist(text)


@pytest.mark.parametrize("text", ["", " ; ", "''", "CUDAARCHS="])
def test_an_empty_list_is_an_error(text):
    with pytest.raises(InputError, match="names no architecture"):
        parse_archlist(text)


def test_a_long_token_is_cut_short():
    with pytest.raises(InputError) as error:
        parse_archlist("9" * 1_000_000)
    assert len(str(error.value)) < 200


PIECES = "-gencode -arch -code arch= ,code= sm_ compute_ 8 0 12 . , ; + ptx a f -real = [ Ada \\"


@given(st.text() | st.lists(st.sampled_from([*PIECES.split(), " "])).map("".join))
def test_any_text_gives_targets_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert names(names(text)) == names(text) != ""
