"""Where pip ends up after we have set a build aside. The GPU is a 6.1, which torch 2.16 lacks."""

import pytest

from tests.pip_hook.sources import CODE, source_release
from tests.support.packages import sdist, torch_wheel, wheel

UNFIT = "torch==2.16.0"
REASON = "torch 2.16.0 was set aside"


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    to = tmp_path_factory.mktemp("releases")
    torch_wheel(to, "2.7.1", "maxwell_to_hopper")
    torch_wheel(to, "2.16.0", "turing_to_blackwell", "13.0")
    code = {"code.py": CODE}
    on_cuda13 = [f"{UNFIT}; extra == 'cuda13'"]
    wheel(to, "jax", "1", code, extras=["cuda12"])
    wheel(to, "jax", "2", code, on_cuda13, ["cuda12", "cuda13"])
    wheel(to, "flax", "1", code, ["jax[cuda13]"])
    wheel(to, "legacy", "1", code, ["jax<2"])
    wheel(to, "onnx", "1", code, ["torch==2.7.1; extra == 'cuda13'"], ["cuda13", "cudnn"])
    wheel(to, "onnx", "2", code, on_cuda13, ["cuda13", "cudnn"])
    for name in ("reserved", "source", "small", "metadata", "wheel", "conflict"):
        wheel(to, name, "2", code, [UNFIT])
    wheel(to, "reserved", "1", {"reserved/__init__.py": '"Coming soon."\n__version__ = "1"\n'})
    sdist(to, "source", "1")
    wheel(to, "small", "1", code)
    source_release(to, "metadata", "1", breaks_at="metadata")
    source_release(to, "wheel", "1", breaks_at="wheel")
    wheel(to, "conflict", "1", code, ["legacy"])
    return to


@pytest.fixture
def install(releases, use_index, monkeypatch):
    use_index(releases)
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "6.1")
    return lambda venv, request: venv.install(*request.split())


@pytest.mark.parametrize(
    ("request_", "flaw"),
    [
        ("jax[cuda13]", "jax 1, which has no extra 'cuda13'"),
        ("flax", "jax 1, which has no extra 'cuda13'"),
        ("reserved", "reserved 1, which is an empty placeholder"),
        ("source", "source 1, which is an empty placeholder"),
    ],
)
def test_a_useless_release_is_refused(install, any_venv, request_, flaw):
    done = install(any_venv, request_)
    assert (done.returncode, any_venv.installed()) == (1, set())
    assert flaw in done.stderr
    assert REASON in done.stderr
    assert ("jax[cuda12]" in done.stderr) == ("jax" in request_)


def test_what_plain_pip_would_also_take_is_not_refused(install, any_venv):
    done = install(any_venv, "jax[cuda13] legacy torch")
    assert any_venv.installed() == {"jax==1", "legacy==1", "torch==2.7.1"}, done.stderr


def test_a_small_release_is_a_result_even_with_a_mistyped_extra(install, venv):
    done = install(venv, "small[typo]")
    assert venv.installed() == {"small==1"}
    assert "small is held back to 1" in done.stderr


def test_being_held_back_through_extras_is_said(install, any_venv):
    done = install(any_venv, "onnx[cuda13,cudnn]")
    assert any_venv.installed() == {"onnx==1", "torch==2.7.1"}
    assert "warning: onnx is held back to 1: onnx 2 does not go with a torch" in done.stderr


@pytest.mark.parametrize("request_", ["metadata", "wheel", "conflict jax==2"])
def test_any_failure_after_a_rejection_explains_it(install, any_venv, request_):
    done = install(any_venv, request_)
    assert (done.returncode, any_venv.installed()) == (1, set())
    assert done.stderr.count("needs a newer GPU") == 1, done.stderr
    assert "GPU_ARCH_MODE=warn" in done.stderr


def test_a_resolve_that_is_too_deep_explains_the_rejection(install, venv):
    few_rounds = (
        "import functools, pip._vendor.resolvelib as r; r.Resolver.resolve = functools."
        "partialmethod(lambda self, reqs, max_rounds, f: f(self, reqs, 1), f=r.Resolver.resolve)\n"
    )
    (venv.site_packages / "rounds.pth").write_text(few_rounds)
    done = install(venv, "torch")
    assert "resolution-too-deep" in done.stderr
    assert REASON in done.stderr
