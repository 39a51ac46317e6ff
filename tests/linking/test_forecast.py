"""Before any download, a rule tells which libraries a wheel needs, and every command says so."""

from pathlib import Path

import pytest

from tests.linking.compiled import opens
from tests.linking.test_cures import CUBLAS, LOADS, cublas_wheel
from tests.support.packages import LINUX, binary, cudnn_wheel, wheel
from tests.uv.projects import PROJECT

V100 = ("--gpu", "7.0", "--driver", "12.9")
ADDED = "nvidia-cublas-cu12==12.*"


@pytest.fixture
def ours(uv, gpu_arch, use_index, tmp_path, monkeypatch):
    """Runs gpu-arch on an index where `whisper` requires ctranslate2, whose 4.5 needs cuDNN too."""
    folder = tmp_path / "index"
    for version in ("4.5.9", "4.9.9"):
        files = {"ctranslate2/__init__.py": LOADS, "ctranslate2/_C.so": opens(CUBLAS)}
        files["ctranslate2/kernels.so"] = binary("maxwell_to_blackwell")
        wheel(folder, "ctranslate2", version, files, tag=LINUX)
    wheel(folder, "whisper", "1", {"whisper.py": ""}, ["ctranslate2"])
    cublas_wheel(folder)
    cudnn_wheel(folder, "9.10.2.21", "maxwell_to_blackwell")
    cudnn_wheel(folder, "9.11.0.98", "with_strays")
    gpu_arch("catalog", "build", "--folder", folder, "-o", "site.json").check_returncode()
    monkeypatch.setenv("GPU_ARCH_CATALOG", str(tmp_path / "site.json"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", use_index(folder, metadata=True).index_url)
    return lambda line, **options: gpu_arch(*line.split(), *V100, **options)


def test_suggest_names_the_libraries_that_fit_unless_the_system_has_them(ours):
    advice = ours("suggest whisper ctranslate2<4.6").stdout
    assert (ADDED in advice, "nvidia-cudnn-cu12==9.10.2.21" in advice) == (True, True), advice
    Path(CUBLAS).touch()
    assert "nvidia" not in ours("suggest whisper", env={"LD_LIBRARY_PATH": Path.cwd()}).stdout


def test_fix_adds_them_to_a_file_and_check_does_not_fail_it(ours):
    Path("r.txt").write_text("whisper\n")
    assert ours("check -r r.txt").returncode == 0
    ours("fix --write r.txt")
    assert Path("r.txt").read_text() == f"whisper\n{ADDED} ; sys_platform == 'linux'\n"
    assert "needs no change" in ours("fix r.txt").stdout


@pytest.mark.parametrize("line", ["uv lock", "fix --write"])
def test_a_lock_gets_them(ours, uv, line):
    Path("pyproject.toml").write_text(PROJECT % '"whisper"')
    if line.startswith("fix"):
        uv("lock")
    done = ours(line)
    assert "nvidia-cublas-cu12" in uv("export", "--locked").stdout, done.stdout + done.stderr


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_a_dry_run_tells_what_the_install_would_add(ours, uv, installer):
    uv("venv")
    (note,) = ours(f"{installer} install --dry-run whisper").said
    assert "ctranslate2 also needs nvidia-cublas-cu12, which the install would add" in note
