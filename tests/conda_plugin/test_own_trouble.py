"""Trouble of ours never leaves the user worse off than plain conda."""

import shutil

import pytest

from tests.conda_plugin.channels import CHANNELS, HOSTS, chosen, plan, write_channel
from tests.support.server import delayed, dripping_headers

RELEASES = ["newest/libmamba", "24.11/libmamba"]
BAD_FILES = {
    "unreadable": b"mode = \xff\x00\xfe\x81",
    "mistyped key": b"overide = 6.1",
    "mistyped value": b"override = banana",
    "newer": b"schema = 2\noverride = 6.1",
}


@pytest.mark.parametrize("content", BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_configuration_file_is_one_warning(content, new_conda, machine, tmp_path):
    (tmp_path / "gpu-arch.conf").write_bytes(content)
    conda, env = new_conda(), machine("6.1") | {"GPU_ARCH_CONFIG": tmp_path / "gpu-arch.conf"}
    for command in ("info", "create -n x plain cudnn ranged", "remove -n x plain"):
        done = conda(*command.split(), env=env)
        assert done.returncode == 0, done.stderr
        assert len(done.said) == 1, done.stderr
        assert done.said[0].startswith("gpu-arch: warning: ")
        assert "gpu-arch.conf" in done.said[0]
    # The file may have named other GPUs than this machine's, so the result is conda's own.
    installed = conda.installed("x")
    assert (installed["cudnn"], installed["ranged"]) == ("9.11 h0", "2.0 0")
    assert "plain" not in installed


def test_a_bad_line_that_cannot_change_the_target_leaves_the_filter_on(
    new_conda, machine, tmp_path
):
    (tmp_path / "gpu-arch.conf").write_text("timeout = soon")
    env = machine("6.1") | {"GPU_ARCH_CONFIG": tmp_path / "gpu-arch.conf"}
    done = plan(new_conda(), "cudnn", env=env)
    assert chosen(done)["cudnn"] == "9.10"
    assert sum("warning" in line for line in done.said) == 1


@pytest.mark.parametrize("host", RELEASES)
@pytest.mark.parametrize("variable", ["GPU_ARCH_CONFIG", "GPU_ARCH_OVERRIDE", "GPU_ARCH_DRIVER"])
def test_off_works_whatever_else_is_wrong(host, variable, new_conda, machine):
    env = machine("6.1") | {variable: "banana", "GPU_ARCH_MODE": "off"}
    done = plan(new_conda(host), "cudnn", env=env)
    assert (chosen(done)["cudnn"], done.said) == ("9.11", [])


@pytest.mark.parametrize("host", RELEASES)
@pytest.mark.parametrize("variable", ["CONDA_OVERRIDE_CUDA_ARCH", "GPU_ARCH_OVERRIDE"])
def test_a_malformed_variable_stops_only_what_it_would_govern(host, variable, new_conda, machine):
    conda, env = new_conda(host), machine("6.1") | {variable: "banana"}
    mistake = f"{variable}: 'banana' is not a compute capability"
    for spec in ("app", "cupy", "needy"):
        done = conda("create", "-n", "x", spec, env=env)
        assert (done.returncode, conda.installed("x")) == (2, {}), spec
        assert done.stderr.strip().splitlines() == done.said
        assert mistake in done.said[0]

    conda("create", "-n", "x", "cudnn", env=machine(""))
    for command in ("info", "install -n x plain", "remove -n x cudnn"):
        done = conda(*command.split(), env=env)
        assert done.returncode == 0, done.stderr
        assert [mistake in line and "warning" in line for line in done.said] == [True], command


def test_a_malformed_variable_stops_a_lock_file_that_it_would_govern(new_conda, machine, channels):
    url = (channels["main"] / "linux-64" / "libcudnn-9.11-h0.conda").as_uri()
    done = new_conda()("create", "-n", "x", url, env=machine("6.1") | {"GPU_ARCH_MODE": "banana"})
    assert done.returncode == 2
    assert "'banana' is not a mode" in done.said[0]


@pytest.mark.parametrize("host", HOSTS[:3])
def test_after_a_fault_the_result_is_ours_or_wholly_conda_s(
    host, new_conda, machine, catalog, tmp_path
):
    conda, log = new_conda(host), tmp_path / "calls"
    env = machine("6.1") | {"GPU_ARCH_CATALOG": catalog, "TEST_CALL_LOG": log}

    def install(**variables):
        shutil.rmtree(tmp_path / "envs", ignore_errors=True)
        done = conda("create", "-n", "x", "app", "ranged", env=env | variables)
        assert done.returncode == 0, (variables, done.stderr)
        return conda.installed("x"), done.said

    ours, _ = install()
    calls = log.read_text().split()
    own, _ = install(FAKE_GPUS="")
    assert own["app"] != ours["app"]
    assert own["ranged"] != ours["ranged"]
    assert len(calls) > 8

    for call in calls:
        installed, said = install(TEST_FAILING_CALL=call)
        assert installed in (ours, own), call
        assert any("Installing" in line for line in said) == (installed == ours), (call, said)
        warnings = [line for line in said if "RuntimeError" in line]
        assert len(warnings) == 1 or (installed == ours and not warnings), (call, said)


@pytest.mark.parametrize("slowness", [delayed(30), dripping_headers])
def test_slow_range_replies_end_at_the_deadline(slowness, new_conda, machine, serve, tmp_path):
    requests = []

    def fault(handler):
        if "Range" not in handler.headers:
            return False
        requests.append(handler.path)
        return slowness(handler)

    builds = {"libtorch 2 cuda120_0": {"code": "with_strays"}}
    builds["libcudnn 2 0"] = {"code": "with_strays"}
    server = serve(write_channel(tmp_path / "far", builds), fault=fault)
    env = machine("6.1") | {"GPU_ARCH_PROBE_TIMEOUT": "2.2"}
    done = plan(new_conda(using=[server.url]), "libtorch", "libcudnn", env=env)
    assert chosen(done) == {"libtorch": "2", "libcudnn": "2"}
    assert "waiting up to 2.2 s" in done.said[0]
    assert "longer than the 2.2 s allowed" in done.said[1]
    assert len(requests) == 1


@pytest.mark.parametrize("host", HOSTS[:3])
@pytest.mark.parametrize("secret", ["me:hush'hush@{host}", "{host}/t/hush-hush"])
def test_no_secret_of_a_channel_is_printed(host, secret, new_conda, machine, serve, tmp_path):
    for folder in ("site/main", "site/t/hush-hush/main"):
        write_channel(tmp_path / folder, CHANNELS["main"])
    server = serve(tmp_path / "site")
    url = f"http://{secret.format(host=server.url.removeprefix('http://'))}/main"
    conda, pascal = new_conda(host, []), machine("6.1")

    def output(*arguments, **variables):
        done = conda("create", "-n", "x", "--dry-run", *arguments, env=pascal | variables)
        text = done.stderr + (done.json.get("message", "") if "--json" in arguments else "")
        assert "hush" not in text, text
        return text

    shown = f"'{server.url.replace('//', '//****@')}/main'" if "@" in url else f"{server.url}/main"
    assert f"-c {shown} app=1.0" in output("-c", url, "app=2.0")
    assert "It is needed by" in output("--json", "-c", url, f"{url}::app=2.0", f"{url}::plain")
    assert "For a CUDA build" in output("-c", url, "pytorch=2.8", f"{url}::plain")
    server.fault = lambda handler: "Range" in handler.headers and not handler.reply(403)
    assert "could not be read" in output("-c", url, "cudnn", GPU_ARCH_CACHE=tmp_path / "empty")
