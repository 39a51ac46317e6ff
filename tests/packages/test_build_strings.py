"""A build string's kind is read from its words, wherever they stand."""

from fnmatch import fnmatchcase

import pytest

from gpu_arch.packages.conda_spec import is_cpu_build, is_cuda_build, variant_glob

#: For each way of naming: a CUDA build and its glob, then one without CUDA and its glob.
NAMINGS = [
    ("cuda129_mkl_py313_h623d66f_303", "cuda*", "cpu_mkl_py313_h7b4a8e5_100", "cpu*"),
    ("cuda120py311h51447cc_0", "cuda*", "cpu_py311hd3d7757_0", "cpu*"),
    ("py312h1a2b3c4_0_cuda", "*_cuda", "py312h5d6e7f8_0_cpu", "*_cpu"),
    ("py3.11_cuda12.1_cudnn9.1.0_0", "*cuda*", "py3.11_cpu_0", "*cpu*"),
    ("py39cuda112h1a2b3c4_0", "*cuda*", "py39cpuh1a2b3c4_0", "*cpu*"),
    ("gpu_py39h8236f22_0", "gpu*", "cpu_py39h4655687_0", "cpu*"),
    ("gpu_cuda118py39h7338b40_0", "*cuda*", "gpu_rocm60_py39_0", "*rocm*"),
    ("cuda126_0", "cuda*", "xpu_0", "xpu*"),
]


@pytest.mark.parametrize(("cuda", "cuda_glob", "cpu", "cpu_glob"), NAMINGS)
def test_each_glob_matches_its_own_kind_alone(cuda, cuda_glob, cpu, cpu_glob):
    assert (is_cuda_build(cuda), is_cpu_build(cuda), variant_glob(cuda)) == (True, False, cuda_glob)
    assert (is_cuda_build(cpu), is_cpu_build(cpu), variant_glob(cpu)) == (False, True, cpu_glob)
    assert [build for build in (cuda, cpu) if fnmatchcase(build, cuda_glob)] == [cuda]
    assert [build for build in (cuda, cpu) if fnmatchcase(build, cpu_glob)] == [cpu]


@pytest.mark.parametrize(
    "build", ["", "hf7e9902_0", "py312_0", "nocuda_0", "cudnn9_0", "cpuinfo_0"]
)
def test_a_string_may_name_no_kind(build):
    assert (is_cuda_build(build), is_cpu_build(build), variant_glob(build)) == (False, False, None)
