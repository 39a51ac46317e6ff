from tests.support.packages import wheel
from tests.uv.projects import PROJECT
from tests.windows.packages import CU126, NEW, OLD


def test_uv_pip_gets_a_fit(uv_venv):
    uv_venv("gpu-arch-uv pip install torch")  # what `uv` is an alias of in PowerShell
    assert uv_venv.torch == OLD


def test_add_is_tried_on_a_copy_that_reaches_the_projects_files(uv_venv, project):
    # A folder would be reached by a junction, which Wine 8 cannot make.
    local = wheel(project, "local", "1")
    file = project / "pyproject.toml"
    file.write_text(PROJECT % '"local"' + '[tool.uv]\nfind-links = ["."]\n')
    before = file.read_bytes()

    uv_venv(f"gpu-arch uv add torch=={NEW}", code=1)
    assert file.read_bytes() == before
    assert not (project / "uv.lock").exists()

    uv_venv("gpu-arch uv add torch")
    assert uv_venv.torch == OLD
    # Deleting the copy has not deleted what its links led to.
    assert local.exists()


def test_add_takes_cuda_builds_from_pytorchs_index(uv_venv, project, cpu_index_and_mirror):
    (project / "pyproject.toml").write_text(PROJECT % "")
    uv_venv("gpu-arch uv add torch", **cpu_index_and_mirror)
    assert uv_venv.torch == CU126
    uv_venv("gpu-arch uv add torchvision", **cpu_index_and_mirror)
    assert list(uv_venv.site_packages.glob("torchvision-0.29.1+cu126.dist-info"))


def test_run_gives_the_programs_arguments_and_exit_code(uv_venv, project):
    (project / "pyproject.toml").write_text(PROJECT % "")
    (project / "main.py").write_text("import sys; print(ascii(sys.argv[1:])); sys.exit(7)")
    done = uv_venv('gpu-arch uv run main.py "a \xe9" b', code=7)
    assert done.stdout == "['a \\xe9', 'b']\n"
