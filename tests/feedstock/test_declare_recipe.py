"""`declare RECIPE`. The scripts have the shapes of conda-forge's pytorch, faiss and llama.cpp."""

import pytest
import yaml

VARIANTS = [("linux-64", "12.9"), ("linux-64", "13.0"), ("linux-64", "None"), ("win-64", "13.0")]
OLD, NEW = "__cuda_arch >=5.0", "__cuda_arch >=7.5"
BAT = """
if not "%cuda_compiler_version%" == "None" (
    if %ERRORLEVEL% neq 0 exit 1
    if "%cuda_compiler_version:~0,2%"=="12" (
        set "ARCHS=50"
    ) else (
        set ARCHS=75-real;75-virtual
    )
    set ARGS=-DCMAKE_CUDA_ARCHITECTURES=!ARCHS!
)
"""
TOLD = {
    "case": {
        "build.sh": """
if [[ "$OSTYPE" == "darwin"* ]]; then
  export TORCH_CUDA_ARCH_LIST=""
elif [[ ! -z "${cuda_compiler_version+x}" && ${cuda_compiler_version} != "None" ]]; then
  case ${cuda_compiler_version} in
    12.[89]) export TORCH_CUDA_ARCH_LIST="5.0+PTX" ;;
    *)
      if [ -e x ]; then echo; fi
      export TORCH_CUDA_ARCH_LIST="7.5+PTX"  # not 8.0
      ;;
  esac
fi""",
        "bld.bat": BAT,
    },
    "a list that grows": {
        "build.sh": """
ARCHS="75"
if [[ ${cuda_compiler_version} == 12.* && $target_platform == linux-* ]]; then ARCHS+=";50"; fi
cmake \\
  -DCMAKE_CUDA_ARCHITECTURES="${ARCHS}" ..""",
        "bld.bat": BAT,
    },
    "selectors": {
        "meta.yaml": """
{% set archs = "7.5+PTX" %}
{% set is_rc = "False" %}
{% if (cuda_compiler_version or "None").startswith("12") %}
{% set archs = "5.0+PTX" %}
{% endif %}
build:
  skip: true  # [is_rc]
  script_env:
    - TORCH_CUDA_ARCH_LIST={{ archs }}  # [linux]
    - TORCH_CUDA_ARCH_LIST=8.0;8.6 7.5+PTX  # [win]"""
    },
    "exit": {
        "build.sh": "f() { :; }\n(cd x; ls)\nif [[ $cuda_compiler_version == 12* ]]; then\n"
        "export CUDAARCHS=50; make; exit 0\nfi\nexport CUDAARCHS=75",
        "bld.bat": BAT,
    },
    "rattler-build": {
        "recipe.yaml": """
build:
  script:
    - if: match(cuda_compiler_version, "<13")
      then:
        - export CUDAARCHS=50
      else: export CUDAARCHS=75
    - make"""
    },
}
UNTOLD = {
    "export CUDAARCHS=$THEIRS": "build.sh, line 1 takes the list from $THEIRS",
    "export CUDAARCHS=$(cat list)": "takes the list from $(cat",
    "export CUDAARCHS=75\nif [ -e x ]; then\nCUDAARCHS=80\nfi": "line 3 depends on",
    "export CUDAARCHS=75\n[ -e x ] && CUDAARCHS=80": "line 2 depends on",
    'for a in 75 80; do\nL="$L;$a"\ndone\nexport CUDAARCHS=$L': "takes the list from $L",
    "export CUDAARCHS=75 TORCH_CUDA_ARCH_LIST=8.0": "different lists",
    "export CUDAARCHS=all": "depends on the toolkit",
    "export CUDAARCHS=75\ndebug() { export CUDAARCHS=50; }": "line 2 depends on",
    "export CUDAARCHS=75\n( export CUDAARCHS=50; echo )": "line 2 depends on",
    "export CUDAARCHS=75\ncat <<EOF\nexport CUDAARCHS=50\nEOF": "line 3 depends on",
    "export CUDAARCHS=75\npip install .\nexport CUDAARCHS=90": "different lists",
    "export CUDAARCHS=75\nunset CUDAARCHS": "name no list",
    "touch ran": "name no list",
}


@pytest.fixture
def feedstock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for folder in (".ci_support", "recipe"):
            (tmp_path / folder).mkdir()
        for subdir, cuda in VARIANTS:
            variant = {"target_platform": [subdir], "cuda_compiler_version": [cuda]}
            (tmp_path / ".ci_support" / f"{subdir}_{cuda}.yaml").write_text(yaml.dump(variant))
        for name, text in {"meta.yaml": "", **files}.items():
            (tmp_path / "recipe" / name).write_text(text)
        return tmp_path

    return write


@pytest.mark.parametrize("files", TOLD.values(), ids=TOLD)
def test_each_cuda_and_platform_gets_its_line(cli, feedstock, files):
    done = cli("declare", feedstock(files), "--json")
    lines = [(one["subdir"], one["cuda"], one["spec"]) for one in done.json["variants"]]
    assert lines == [("linux-64", "12.9", OLD), ("linux-64", "13.0", NEW), ("win-64", "13.0", NEW)]
    assert done.returncode == 0


@pytest.mark.parametrize("script", UNTOLD)
def test_it_says_where_it_cannot_tell_and_runs_nothing(cli, feedstock, script):
    folder = feedstock({"build.sh": script, "bld.bat": BAT})
    done = cli("declare", "recipe/meta.yaml")
    assert (done.returncode, UNTOLD[script] in done.stderr) == (2, True), done.stderr
    assert done.stdout == f"win-64, CUDA 13.0 (bld.bat, line 9): {NEW}\n"
    assert not list(folder.rglob("ran"))


def test_the_snippets_select_their_variants(cli, feedstock):
    command = ("declare", feedstock(TOLD["case"]), "--platform", "win-64", "--format")
    condition = 'target_platform == "win-64" and cuda_compiler_version == "13.0"'
    assert cli(*command, "meta.yaml").stdout.endswith(f"    - {NEW}  # [{condition}]\n")
    snippet = yaml.safe_load(cli(*command, "recipe.yaml").stdout)
    assert snippet == {"requirements": {"run_constraints": [{"if": condition, "then": NEW}]}}


def test_a_recipe_that_is_not_rendered_has_its_own_variants(cli, tmp_path):
    (tmp_path / "meta.yaml").write_text("build:\n  skip: true  # [aarch64]\n")
    (tmp_path / "conda_build_config.yaml").write_text(
        "cuda_compiler_version:\n  - 12.9  # [linux]\n  - 13.0\n"
        "CUDAARCHS:\n  - 50  # [linux]\n  - 75\n"
        "zip_keys:\n  - [cuda_compiler_version, CUDAARCHS]\n"
    )
    variants = cli("declare", tmp_path, "--json").json["variants"]
    assert [one["spec"] for one in variants] == [OLD, NEW, NEW]
