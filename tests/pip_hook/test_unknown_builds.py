"""Wheels that no catalog lists."""

import base64
import hashlib
import random
import time

import pytest

from gpu_arch.judge.filter import MAX_UNFIT_READS
from tests.support.packages import binary, cudnn_wheel, torch_wheel
from tests.support.server import delayed

CUDNN = "nvidia-cudnn-cu12"


def release(folder, version, kernels):
    core = binary(kernels) * 16 + random.Random(0).randbytes(3 << 20)
    return cudnn_wheel(folder, version, kernels, files={"nvidia/cudnn/lib/libcudnn_ops.so.9": core})


def test_only_what_pip_is_about_to_take_is_probed_and_only_once(venv, driver, use_index, tmp_path):
    older = release(tmp_path, "90.1", "maxwell_to_hopper")
    release(tmp_path, "90.2", "maxwell_to_hopper")
    unfit = release(tmp_path, "90.3", "with_strays")
    server = use_index(tmp_path)
    done = venv.install(CUDNN, "--dry-run", "-v", env=driver("6.1"))
    assert f"Would install {CUDNN}-90.2" in done.stdout.replace("_", "-")
    assert "read from the start of the file" in done.stderr
    assert 0 < server.sent[unfit.name] <= 0.12 * unfit.stat().st_size
    assert older.name not in server.sent
    server.sent.clear()
    assert venv.would_install(CUDNN, env=driver("6.1")) == {f"{CUDNN}==90.2"}
    assert unfit.name not in server.sent


@pytest.mark.parametrize("known_fit", [True, False])
def test_a_long_run_of_misfits_never_ends_on_an_unread_release(
    venv, driver, use_index, tmp_path, known_fit
):
    if known_fit:
        cudnn_wheel(tmp_path, "9.10.2.21", "maxwell_to_blackwell")
    for minor in range(MAX_UNFIT_READS + 2):
        cudnn_wheel(tmp_path, f"90.{minor}", "with_strays")
    server = use_index(tmp_path)
    done = venv.install(CUDNN, env=driver("6.1"))
    assert venv.installed() == ({f"{CUDNN}==9.10.2.21"} if known_fit else set())
    assert sum("-90." in name for name in server.sent) == MAX_UNFIT_READS
    assert known_fit or "it was not read" in done.stderr


def test_with_no_ranges_an_unknown_wheel_is_kept_with_a_note(venv, driver, use_index, tmp_path):
    cudnn_wheel(tmp_path, "90.1", "with_strays")
    use_index(tmp_path, ranges=False)
    note, once_installed = venv.install(CUDNN, env=driver("6.1")).said
    assert ("not known" in note, venv.installed()) == (True, {f"{CUDNN}==90.1"})
    assert "will not run" in once_installed


def test_a_cuda_major_that_has_dropped_the_gpu_needs_no_probe(venv, driver, use_index, tmp_path):
    cudnn_wheel(tmp_path, "90.1", "turing_to_blackwell", cuda=13)
    use_index(tmp_path)
    done = venv.install("nvidia-cudnn-cu13", env=driver("6.1"))
    assert (done.returncode, "needs a newer GPU" in done.stderr) == (1, True)
    assert f"{CUDNN}==9.10.2.21" in done.stderr


def answering(status, body=b""):
    return lambda handler: "Range" in handler.headers and (handler.reply(status, body) or True)


def resetting(handler):
    return "Range" in handler.headers and (handler.connection.close() or True)


@pytest.mark.parametrize("fault", [answering(429), answering(503), answering(403), resetting])
def test_a_failed_probe_is_one_warning_and_is_not_remembered(
    venv, driver, use_index, tmp_path, fault
):
    cudnn_wheel(tmp_path, "90.1", "with_strays")
    server = use_index(tmp_path, fault=fault)
    request = (
        CUDNN,
        "--dry-run",
        "-i",
        server.index_url.replace("//", "//me:hunter2@"),
    )
    done = venv.install(*request, env=driver("6.1"))
    assert done.returncode == 0
    assert sum("gpu-arch: warning" in line for line in done.said) == 1
    server.fault = None
    again = venv.install(*request, env={**driver("6.1"), "GPU_ARCH_CACHE": tmp_path / "cache"})
    assert (again.returncode, venv.install(*request, env=driver("6.1")).returncode) == (1, 1)
    stored = "".join(path.read_text() for path in (tmp_path / "cache").rglob("*.json"))
    assert "sm_75" in stored
    assert "hunter2" not in done.stderr + again.stderr + stored


def test_a_cache_that_cannot_be_written_does_not_change_the_answer(
    venv, driver, use_index, tmp_path
):
    cudnn_wheel(tmp_path, "90.1", "maxwell_to_hopper")
    blocked = cudnn_wheel(tmp_path, "90.2", "with_strays")
    use_index(tmp_path)
    done = venv.install(CUDNN, env={**driver("6.1"), "GPU_ARCH_CACHE": blocked / "cache"})
    assert (done.stderr.count("cannot write"), venv.installed()) == (1, {f"{CUDNN}==90.1"})


def test_a_silent_server_is_asked_once(venv, driver, use_index, tmp_path):
    asked = []

    def silent(handler):
        if "Range" in handler.headers:
            asked.append(handler)
            time.sleep(5)

    cudnn_wheel(tmp_path, "90.1", "with_strays")
    use_index(tmp_path, fault=silent)
    impatient = "import gpu_arch.net.http as http; http.TIMEOUT = 0.5\n"
    (venv.site_packages / "impatient.pth").write_text(impatient)
    done = venv.install(CUDNN, env=driver("6.1"))
    assert (len(asked), venv.installed()) == (1, {f"{CUDNN}==90.1"})
    assert "could not be read" in done.stderr


def test_a_probe_uses_pips_credentials(venv, driver, use_index, tmp_path):
    def guard(handler):
        wanted = "Basic " + base64.b64encode(b"me:hunter2").decode()
        return handler.headers.get("Authorization") != wanted and (handler.reply(401) or True)

    cudnn_wheel(tmp_path, "90.1", "maxwell_to_hopper")
    cudnn_wheel(tmp_path, "90.2", "with_strays")
    url = use_index(tmp_path, fault=guard).index_url.replace("//", "//me:hunter2@")
    assert venv.would_install(CUDNN, "-i", url, env=driver("6.1")) == {f"{CUDNN}==90.1"}


REBUILT = "torch-2.4.1-py3-none-manylinux1_x86_64.whl"


@pytest.mark.parametrize("sizes", [False, True])
def test_a_rebuild_with_a_catalogued_name_is_judged_by_its_own_bytes(
    sizes, site_catalog, any_venv, driver, use_index, tmp_path
):
    path = torch_wheel(tmp_path / "site", "2.4.1", "maxwell_to_blackwell")
    assert path.name == REBUILT
    use_index(path.parent, hashes=False, sizes=sizes)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    (tmp_path / "r.txt").write_text(f"torch==2.4.1 --hash=sha256:{digest}")
    env = driver("12.0") | {"GPU_ARCH_CATALOG": site_catalog}
    done = any_venv.install("--require-hashes", "-r", tmp_path / "r.txt", env=env)
    assert (any_venv.installed(), done.said) == ({"torch==2.4.1"}, [])


def test_a_file_with_no_hash_is_known_by_its_name_and_size(
    wheels, site_catalog, venv, driver, use_index
):
    server = use_index(wheels, hashes=False)
    done = venv.install("torch==2.4.1", env=driver("12.0") | {"GPU_ARCH_CATALOG": site_catalog})
    assert (done.returncode, server.sent[REBUILT]) == (1, 1)
    assert "[read from" not in done.stderr


def test_without_hashes_a_second_run_still_gets_further(venv, driver, use_index, tmp_path):
    torch_wheel(tmp_path, "90.0", "maxwell_to_hopper")
    for minor in range(MAX_UNFIT_READS + 1):
        torch_wheel(tmp_path, f"91.{minor}", "volta_to_blackwell")
    use_index(tmp_path, hashes=False)
    done = venv.install("torch", env=driver("6.1"))
    assert (done.returncode, "run the command again" in done.stderr) == (1, True)
    venv.install("torch", env=driver("6.1"))
    assert venv.installed() == {"torch==90.0"}


def test_slow_range_replies_end_at_the_deadline(venv, driver, use_index, tmp_path):
    cudnn_wheel(tmp_path, "90.1", "maxwell_to_hopper")
    use_index(tmp_path, fault=lambda handler: "Range" in handler.headers and delayed(30)(handler))
    done = venv.install(CUDNN, env=driver("6.1") | {"GPU_ARCH_PROBE_TIMEOUT": "2.2"}, timeout=25)
    assert venv.installed() == {f"{CUDNN}==90.1"}
    assert "waiting up to 2.2 s" in done.said[0]
    assert "is not known" in done.said[-1]
