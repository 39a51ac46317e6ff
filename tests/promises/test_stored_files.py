"""The catalog, cache, settings and hook that 35204cb left on its users' disks."""

import json
import shutil

from tests.support.hosts import Venv


def verdicts(done):
    return {(r["name"], r["version"]): (r["verdict"], r["evidence"]) for r in done.json["results"]}


def test_the_catalog_gives_every_build(cli, site_catalog):
    def verdict(requirement, gpu, code):
        done = cli("check", requirement, "--gpu", gpu, "--offline", "--json", code=code)
        return verdicts(done)["mylib", requirement.partition("==")[2]]

    assert verdict("mylib==1.0", "6.1", code=0) == ("runs", "measured")
    assert verdict("mylib==1.0", "12.0", code=1) == ("fails", "measured")
    assert verdict("mylib==2.0", "12.0", code=0) == ("jit", "measured")
    options = ["--source", "conda", "--platform", "linux_x86_64", "--json"]
    [row] = cli("matrix", "mylib", *options).json["rows"]
    assert (row["verdicts"]["6.1"], row["verdicts"]["12.0"]) == ("fails", "jit")


def test_the_catalog_is_merged_and_added_to_without_loss(cli, stored, tmp_path):
    merged = tmp_path / "merged.json"
    cli("catalog", "merge", stored / "site.json", "-o", merged)
    cli("catalog", "build", "--folder", stored / "wheels", "-o", stored / "site.json")
    for catalog in (merged, stored / "site.json"):
        env = {"GPU_ARCH_CATALOG": catalog}
        done = cli("check", "mylib==1.0", "--gpu", "6.1", "--offline", "--json", env=env)
        assert verdicts(done) == {("mylib", "1.0"): ("runs", "measured")}
        [patch] = cli("patch", "mylib", "--json", env=env).json["patches"]
        assert patch["spec"] == "__cuda_arch >=8.0"


def test_the_settings_name_the_gpus_and_the_catalog(cli, stored, monkeypatch):
    monkeypatch.delenv("GPU_ARCH_CONFIG")
    monkeypatch.delenv("GPU_ARCH_CACHE")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(stored))
    done = cli("check", "mylib==2.0", "--offline", "--json", code=1)
    machine = done.json["machine"]
    assert [gpu["capability"] for gpu in machine["gpus"]] == ["6.1", "7.0"]
    assert machine["driver"] == "12.4"
    assert "gpu-arch.conf" not in done.stderr


def test_the_hook_filters_plain_pip_until_it_is_disabled(stored, run, use_index, tmp_path):
    venv = Venv(tmp_path / "venv")
    shutil.copytree(stored / "hook", venv.site_packages, dirs_exist_ok=True)
    use_index(stored / "wheels")

    def taken(**variables):
        install = ["-m", "pip", "install", "--dry-run", "-q", "--report", "-", "mylib"]
        env = {"GPU_ARCH_CONFIG": stored / "gpu-arch.conf", **variables}
        done = run(venv.python, *install, env=env, cwd=tmp_path)
        [item] = json.loads(done.stdout)["install"]
        return item["metadata"]["version"], bool(done.said)

    assert taken() == ("1.0", True)
    assert taken(GPU_ARCH_MODE="warn") == ("2.0", True)
    assert taken(GPU_ARCH_MODE="off") == ("2.0", False)
    run(venv.python, "-m", "gpu_arch", "disable", cwd=tmp_path).check_returncode()
    assert not list(venv.site_packages.glob("_gpu_arch_pip_hook.*"))
