import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_arch.errors import GpuArchError, InputError
from gpu_arch.projects.manifests import read_listings
from gpu_arch.projects.manifests.listing import Unjudged, Wanted

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())
INDEX = "https://wheels.example.org/whl/cu118"
CLEAN = f"--extra-index-url {INDEX}\ntorch==2.4.1\n"


@pytest.fixture
def read(tmp_path):
    def read_one(content, name="requirements.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_listings([str(tmp_path / name)])[0]

    return read_one


def wanted(listing):
    return [(entry.name, str(entry.what.requirement.specifier)) for entry in listing.entries]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(" ", "\u00a0").replace("torch", "\u200btorch"),
        f"# a comment \\\n--extra-index-url={INDEX} # why\n\n\ttorch == 2.4.1\t# this",
        f"Torch[opt-einsum]==2.4.1\n--extra-index '{INDEX}'",
        f"--extra-index-url \\\n  {INDEX}\ntorch==2.4.1 \\\n  --hash=sha256:{'a' * 64} \\\n # x",
        CLEAN.replace("2.4.1", "2.4.1; python_version > '3'\ntorch==1; os_name == 'java'"),
        CLEAN.replace(INDEX, "${INDEX}"),
        f"--no-require-hashes\n--pypi-url {INDEX}/main\n{CLEAN}",
        "-r other/base.txt\n--requirement=other/base.txt",
    ],
)
def test_every_spelling_gives_the_clean_files_result(read, content, tmp_path, monkeypatch):
    monkeypatch.setenv("INDEX", INDEX)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "base.txt").write_text("-rclean.txt")
    (tmp_path / "other" / "clean.txt").write_text(CLEAN)
    listing = read(content)
    assert wanted(listing) == [("torch", "==2.4.1")]
    assert listing.options.extra_index_urls == (INDEX,)


@pytest.mark.parametrize(
    "line",
    [
        "torch=2.4.1",
        "-e .",
        "./vendor/torch",
        "torch @ git+https://example.org/torch",
        "--index-url",
        "--frobnicate",
        "-r https://example.org/more.txt",
    ],
)
def test_a_line_that_cannot_be_judged_is_kept_as_such(read, line):
    first, second = read(f"\n{line}\nnumpy").entries
    assert (first.origin[-6:], type(first.what), type(second.what)) == ("line 2", Unjudged, Wanted)


def test_a_cycle_a_missing_file_and_deep_nesting_are_errors(read, tmp_path):
    for depth in range(30):
        (tmp_path / f"{depth}.txt").write_text(f"-r {depth + 1}.txt")
    for content, words in (
        ("-r requirements.txt", "includes itself"),
        ("-c nowhere.txt", "line 1: .* is not a file"),
        ("-r 0.txt", "nested over 20 deep"),
    ):
        with pytest.raises(InputError, match=words):
            read(content)


@pytest.mark.parametrize(
    ("text", "version", "build"),
    [
        ("pytorch=2.5.1=cuda126*", "2.5.1", "cuda126*"),
        ("conda-forge::PyTorch 2.5.1 cuda126_h1_3", "2.5.1", "cuda126_h1_3"),
        ("pytorch==2.5.*", "2.5", ""),
        ("pytorch[version='2.5.1', build=cpu*]", "2.5.1", "cpu*"),
        ("pytorch=*=cuda130*", "", "cuda130*"),
        ("pytorch>=2.5,<3", "", ""),
        ("pytorch", "", ""),
    ],
)
def test_conda_specs(read, text, version, build):
    (entry,) = read(f"dependencies:\n- {text}", "environment.yml").entries
    assert (entry.name, entry.what.plain_version, entry.what.build) == ("pytorch", version, build)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("environment.yml", "dependencies: [python=3.8.5]"),
        ("pyproject.toml", "[project]\nrequires-python = '>=3.7,<3.9'"),
        ("pyproject.toml", "[tool.poetry.dependencies]\npython = '~3.8'"),
    ],
)
def test_a_file_says_which_python_it_is_for(read, name, content):
    assert read(content, name).interpreter.python == (3, 8)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("'^2.4'", "<3,>=2.4"), ("'~2.4.1'", "<2.5,>=2.4.1"), ("{version = '2.4.1'}", "==2.4.1")],
)
def test_poetrys_ranges(read, written, meant):
    listing = read(f"[tool.poetry.dependencies]\ntorch = {written}", "pyproject.toml")
    assert wanted(listing) == [("torch", meant)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("pyproject.toml", "[project]\ndependencies = 'torch'", "dependencies: expected a list"),
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pylock.toml", "lock-version = '2.0'", "upgrade gpu-arch"),
        ("poetry.lock", "[[package]]\nname = 'torch'", "in a format that is known"),
        ("Pipfile.lock", '{"default": {}}', "Pipenv's lock"),
        ("environment.yml", "dependencies:\n\t- torch", "line 2: this is not valid YAML"),
        ("environment.yml", "dependencies: " + "[" * 600, "not valid YAML"),
    ],
    ids=range(7),
)
def test_a_file_that_makes_no_sense_is_refused_with_the_cause(read, name, content, words):
    with pytest.raises(InputError, match=words):
        read(content, name)


PIECES = [*"[]{}=\"'\n\\#;@-: .*", "1", "true", "\\u0000", "-r ", "file://[", "~=", "extra"]


@settings(max_examples=200)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_damaged_file_raises_only_our_own_error(tmp_path_factory, sample, data):
    text = sample.read_text()
    for _ in range(data.draw(st.integers(1, 3))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = text[:at] + data.draw(st.sampled_from(PIECES)) + text[at + cut :]
    path = tmp_path_factory.getbasetemp() / f"damaged-{sample.name}"
    path.write_text(text)
    with contextlib.suppress(GpuArchError):
        assert all(entry.origin for entry in read_listings([str(path)])[0].entries)
