"""Which releases the plan passes over, and which pins it moves."""

import pytest

from tests.support.ecosystem import MIDDLE, NEW, OLD
from tests.support.packages import cudnn_wheel, torch_wheel, wheel

CODE = {"module.py": "def work():\n    return 1\n"}


@pytest.fixture
def suggest(cli, use_index, tmp_path):
    """From the wheels that the test has put in `tmp_path`."""

    def ask(request, gpu, **options):
        use_index(tmp_path, **options)
        found = cli("suggest", *request.split(), "--gpu", gpu, "--json").json
        return (found["command"] or "").removeprefix("pip install "), found.get("moved", [])

    return ask


def test_a_yanked_wheel_is_advised_only_to_those_who_pin_it(suggest, tmp_path):
    def yank_91(handler):
        if handler.path != "/simple/torch/":
            return False
        page = handler.server.site.page("torch")
        page = page.replace('<a href="/torch-91', '<a data-yanked="broken" href="/torch-91')
        handler.reply(200, page.encode(), Content_Type="text/html")
        return True

    torch_wheel(tmp_path, "90", OLD)
    torch_wheel(tmp_path, "91", OLD)
    assert suggest("torch", "6.1", fault=yank_91) == ("torch==90", [])
    assert suggest("torch==91", "6.1", fault=yank_91) == ("torch==91", [])


@pytest.mark.parametrize(("unfit", "command"), [(2, "app torch==90"), (3, "")])
def test_only_so_many_releases_of_an_application_are_tried(
    unfit, command, suggest, tmp_path, monkeypatch
):
    monkeypatch.setattr("gpu_arch.resolve.planner._RELEASES_TRIED", 3)
    torch_wheel(tmp_path, "90", OLD)
    torch_wheel(tmp_path, "91", NEW)
    wheel(tmp_path, "app", "1", CODE, ["torch==90"])
    for number in range(unfit):
        wheel(tmp_path, "app", f"2.{number}", CODE, ["torch==91"])
    assert suggest("app", "6.1")[0] == command


def test_a_release_that_has_lost_the_extra_is_not_advised(suggest, tmp_path):
    torch_wheel(tmp_path, "91", NEW)
    wheel(tmp_path, "app", "1", CODE)
    wheel(tmp_path, "app", "2", CODE, ["torch==91; extra == 'gpu'"], ["gpu"])
    assert suggest("app[gpu]", "6.1") == ("", [])


def test_a_pin_that_was_lifted_in_vain_is_put_back(suggest, tmp_path):
    """Both are blamed. The next `app` would move `tool` too, and the one after it does not."""
    torch_wheel(tmp_path, "90", OLD)
    torch_wheel(tmp_path, "91", MIDDLE)
    wheel(tmp_path, "app", "1", CODE, ["torch==90"])
    wheel(tmp_path, "app", "2", CODE, ["torch==91", "tool>=2"])
    wheel(tmp_path, "app", "3", CODE, ["torch==91"])
    for version in ("1", "2"):
        wheel(tmp_path, "tool", version, CODE, ["torch"])
    assert suggest("app<2 tool==1", "12.0") == ("app==3 tool==1", ["app"])


@pytest.fixture
def frozen(tmp_path):
    torch_wheel(tmp_path, "90", OLD, requires=["nvidia-cudnn-cu12==90"])
    cudnn_wheel(tmp_path, "90", "maxwell_to_blackwell")
    return "torch==90 nvidia-cudnn-cu12==90"


def test_a_librarys_pin_moves_with_its_framework(suggest, frozen, tmp_path):
    """Held to that cuDNN, the framework would have to go further than the nearest release."""
    torch_wheel(tmp_path, "91", MIDDLE, requires=["nvidia-cudnn-cu12==91"])
    torch_wheel(tmp_path, "92", MIDDLE, requires=["nvidia-cudnn-cu12==90"])
    cudnn_wheel(tmp_path, "91", "maxwell_to_blackwell")
    assert suggest(frozen, "12.0")[0] == "torch==91 nvidia-cudnn-cu12==91"


def test_a_library_that_only_the_old_framework_needed_is_dropped(suggest, frozen, tmp_path):
    torch_wheel(tmp_path, "91", NEW, "13.0", ["nvidia-cudnn-cu13==91"])
    cudnn_wheel(tmp_path, "91", NEW, cuda=13)
    assert suggest(frozen, "12.0")[0] == "torch==91"
