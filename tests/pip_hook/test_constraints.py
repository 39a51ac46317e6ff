import sys

import pytest
from uv import find_uv_bin


@pytest.mark.parametrize(
    ("gpu", "version"), [("6.1", "2.7.1"), ("7.0", "2.10.0"), ("12.0", "2.16.0")]
)
def test_uv_picks_the_torch_that_pip_picks(index, gpu_arch, run, venv, tmp_path, gpu, version):
    gpu_arch("constraints", "--gpu", gpu, "-o", tmp_path / "c.txt").check_returncode()
    (tmp_path / "in.txt").write_text("torchvision\n")
    uv = (find_uv_bin(), "--no-cache", "pip", "compile", "-p", sys.executable)
    done = run(*uv, "in.txt", "-c", "c.txt", "--index-url", index.index_url, cwd=tmp_path)
    assert f"torch=={version}\n" in done.stdout, done.stderr
    assert f"torch=={version}" in venv.would_install("torchvision", "--gpu", gpu)


def test_uv_lock_takes_them_from_pyproject(index, gpu_arch, run, tmp_path):
    table = gpu_arch("constraints", "--gpu", "6.1", "--format", "uv").stdout
    project = '[project]\nname = "x"\nversion = "1"\n'
    project += 'requires-python = ">=3.10"\ndependencies = ["torch"]\n'
    (tmp_path / "pyproject.toml").write_text(project + table)
    uv = (find_uv_bin(), "--no-cache", "lock", "-p", sys.executable)
    run(*uv, "--index-url", index.index_url, cwd=tmp_path).check_returncode()
    assert 'name = "torch"\nversion = "2.7.1"' in (tmp_path / "uv.lock").read_text()


def test_it_says_what_it_cannot_express(gpu_arch):
    text = gpu_arch("constraints", "--gpu", "12.0").stdout
    assert "!=2.7.0," in text
    assert "also excludes 2.7.0+cu128" in text
    for tag, excluded in (("cu118", True), ("cu128", False)):
        assert (
            "!=2.7.0" in gpu_arch("constraints", "--gpu", "12.0", "--index-tag", tag).stdout
        ) is excluded


def test_no_gpu_means_no_constraints_and_no_fit_is_a_finding(gpu_arch, driver):
    assert gpu_arch("constraints", "--json", env=driver("")).json["constraints"] == []
    assert gpu_arch("constraints", "--gpu", "6.1,12.0").returncode == 1


@pytest.mark.parametrize("style", ["requirements", "uv"])
def test_a_users_file_is_replaced_only_if_asked(gpu_arch, tmp_path, style):
    path, project = tmp_path / "pyproject.toml", '[project]\nname = "mine"\n'
    path.write_text(project)
    arguments = ("constraints", "--gpu", "6.1", "--format", style, "-o", path)
    done = gpu_arch(*arguments)
    assert (done.returncode, path.read_text()) == (2, project)
    assert "--force" in done.stderr
    assert gpu_arch(*arguments, "--force").returncode == 0
    assert "torch" in path.read_text()


@pytest.mark.parametrize(
    ("style", "added"),
    [("requirements", "numpy!=2.0\n"), ("uv", "[project]\n"), ("conda", "pytorch <2.5\n")],
)
def test_its_own_output_is_replaced_until_a_user_adds_to_it(gpu_arch, tmp_path, style, added):
    path = tmp_path / "out"
    path.touch()
    path.chmod(0o640)
    arguments = ("constraints", "--format", style, "-o", path, "--gpu")
    texts = set()
    for gpu in ("12.0", "6.1"):
        assert gpu_arch(*arguments, gpu).returncode == 0
        texts.add(path.read_text())
    assert len(texts) == 2
    assert path.stat().st_mode & 0o777 == 0o640

    edited = path.read_text() + added
    path.write_text(edited)
    assert (gpu_arch(*arguments, "12.0").returncode, path.read_text()) == (2, edited)
