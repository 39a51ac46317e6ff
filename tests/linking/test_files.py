"""NumPy's ABI, and files that several packages install."""

import os

import pytest

from gpu_arch.linking.facts import Certainty, Linking
from tests.linking.compiled import (
    MODULE,
    ONE,
    TWO,
    install,
    install_build,
    library,
    numpy_module,
    really,
)


@pytest.mark.parametrize(
    ("names", "numpy", "is_flaw"),
    [((ONE,), "2.0.0", True), ((ONE,), "1.26.4", False), ((TWO, ONE), "2.0.0", False)],
)
def test_a_module_for_numpy_1_beside_numpy_2(site, inspect, names, numpy, is_flaw):
    install(site, "numpy", numpy, {})
    install(site, "torch", "2.2.2", {"torch/lib/libtorch_python.so": numpy_module(*names)})
    install(site, "unrelated", "1", {"other.so": numpy_module(ONE)})
    assert [fact.package.name for fact in inspect().numpy] == (["torch"] if is_flaw else [])


@pytest.mark.parametrize("last", ["onnxruntime", "onnxruntime-gpu"])
def test_the_sizes_in_the_records_say_whose_files_are_on_top(site, inspect, last):
    (first,) = {"onnxruntime", "onnxruntime-gpu"} - {last}
    install_build(site, first)
    assert inspect() == Linking()
    install_build(site, last)
    os.utime(site / f"{last.replace('-', '_')}-1.20.dist-info", (1, 1))
    (fact,) = inspect().shared
    assert (fact.on_top.name, fact.beneath[0].name) == (last, first)
    assert (fact.paths, fact.certainty) == ((str(site / MODULE),), Certainty.MEASURED)
    assert bool(really(site, f"CDLL({MODULE!r}).run_on_gpu")) == (last == "onnxruntime")


def test_the_files_that_went_with_the_other_package(site, inspect):
    install_build(site, "onnxruntime-gpu")
    (site / MODULE).unlink()
    (fact,) = inspect().removed
    assert (fact.package.name, fact.certainty) == ("onnxruntime-gpu", Certainty.MEASURED)


def test_packages_without_cuda_may_share_files(site, inspect):
    for name in "opencv-python", "opencv-python-headless":
        install(site, name, "4", {"cv2/cv2.abi3.so": library(defines=name.replace("-", "_"))})
    assert inspect() == Linking()
