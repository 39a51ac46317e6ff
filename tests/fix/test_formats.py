"""Each kind of file is changed where it must be, and nowhere else."""

import codecs
from pathlib import Path

import pytest

OLD = "# model\ntorch == 2.1.2  # as in the paper\n\nTorchVision==0.16.2 ; os_name == 'posix'\njax"
NEW = OLD.replace(" == 2.1.2", "==2.8.0").replace("0.16.2", "0.23.0")
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'


def test_without_write_it_only_shows_the_change(fix, cli):
    Path("requirements.txt").write_text(OLD)
    said = cli("fix", "--gpu", "RTX 5090")
    assert (said.code, Path("requirements.txt").read_text()) == (1, OLD)
    assert "\n+torch==2.8.0  # as in the paper\n" in said.out


@pytest.mark.parametrize(
    ("mark", "encoding", "line_end"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
        (b"", "cp1252", "\r"),
    ],
)
def test_comments_order_encoding_and_line_ends_stay(fix, mark, encoding, line_end):
    def saved(text):
        text = text.replace("the paper", "the paper of Müller, §2")
        return mark + f"# José\n{text}".replace("\n", line_end).encode(encoding)

    assert fix("requirements.txt", saved(OLD), "12.0") == saved(NEW)
    text = "dependencies:\n- pip:\n  - torch==%s  # as in the paper\n"
    assert fix("environment.yml", saved(text % "2.1.2"), "12.0") == saved(text % "2.8.0")


def test_what_is_only_brought_gets_a_pin(fix):
    assert fix("requirements.txt", "detector", "6.1") == "detector\ntorch==2.7.1\n"


def test_a_line_for_another_platform_stays(fix):
    other = "torch==2.1.2 ; sys_platform == 'darwin'\n"
    text = other + "torch==%s ; sys_platform != 'darwin'\n"
    assert fix("r.txt", text % "2.1.2", "12.0") == text % "2.8.0"


def test_a_pin_is_moved_in_the_file_that_has_it(fix):
    Path("base.txt").write_text("torchvision==0.16.2\n")
    Path("caps.txt").write_text("torch==2.1.2\n")
    assert fix("r.txt", "-r base.txt\n-c caps.txt\n", "12.0") == "-r base.txt\n-c caps.txt\n"
    assert Path("base.txt").read_text() == "torchvision==0.23.0\n"
    assert Path("caps.txt").read_text() == "torch==2.8.0\n"


def test_a_package_takes_its_other_name(fix):
    assert fix("r.txt", "cupy-cuda13x\n", "6.1") == "cupy-cuda12x\n"


def test_a_file_that_fits_is_left_alone(fix):
    assert fix("r.txt", OLD, "8.6") == OLD


def test_where_nothing_fits_nothing_is_written(fix):
    assert fix("r.txt", "vllm\n", "6.1", code=1) == "vllm\n"
    assert "No edit makes it fit" in fix.said.out


def test_a_hashed_file_is_not_edited_and_gets_its_tools_command(fix):
    Path("r.in").write_text("torch\n")
    text = f"torch==2.1.2 --hash=sha256:{'0' * 64}\n"
    assert fix("r.txt", text, "12.0", code=1) == text
    assert "gpu-arch fix --write r.in" in fix.said.out
    renewal = "pip-compile r.in --output-file r.txt --generate-hashes --upgrade-package torch"
    assert renewal in fix.said.out


def test_a_file_that_is_not_understood_is_named(fix):
    fix("Dockerfile", "FROM python:3.12\n", "6.1", code=2)
    assert "is a Dockerfile" in fix.said.err


def test_a_pin_goes_to_the_extra_that_brings_the_package(fix):
    text = PROJECT + 'dependencies = ["unrelated"]\n[project.optional-dependencies]\nml = [%s]\n'
    fixed = fix("pyproject.toml", text % '"detector"', "6.1")
    assert fixed == text % '"detector", "torch==2.7.1"'


def test_uv_gets_a_constraint_which_a_later_fix_can_move(fix):
    text = PROJECT + 'dependencies = [\n  "torch>=2",  # any\n]\n\n[tool.uv]\npackage = false\n'
    fixed = text + 'constraint-dependencies = ["torch==%s"]\n\n[tool.gpu-arch]\ngpus = [%s]\n'
    assert fix("pyproject.toml", text, "7.0") == fixed % ("2.10.0", '"7.0"')
    assert fix("pyproject.toml", None, "6.1") == fixed % ("2.7.1", '"7.0", "6.1"')


def test_pdms_own_groups_are_edited(fix):
    text = PROJECT + "[tool.pdm.dev-dependencies]\ntrain = ['torch==%s']\n"
    assert fix("pyproject.toml", text % "2.1.2", "12.0") == text % "2.8.0"


def test_pixis_tables_are_edited(fix):
    text = (
        '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n\n'
        '[pypi-dependencies]\ntorch = "==%s"  # old\ntorchvision = { version = "==%s" }\n'
    )
    assert fix("pixi.toml", text % ("2.1.2", "0.16.2"), "12.0") == text % ("2.8.0", "0.23.0")


@pytest.mark.parametrize("indent", ["", "  ", "    "])
def test_the_pip_section_of_an_environment_is_edited(fix, indent):
    lines = ["- python=3.11  # ours", "# from PyPI", "- pip:", f"  {indent}- 'torch==%s'  # old"]
    text = "name: app\ndependencies:\n" + "".join(f"{indent}{line}\n" for line in lines)
    assert fix("environment.yml", text % "2.1.2", "12.0") == text % "2.8.0"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[{pip: [detector]}]  # é\n", "[{pip: [detector, torch==2.7.1]}]  # é\n"),
        ("\n- pip: ['torch==2.16.0', jax]", "\n- pip: ['torch==2.7.1', jax]"),
        ("\n- pip:\n  - detector\t# é", "\n- pip:\n  - detector\t# é\n  - torch==2.7.1"),
    ],
)
def test_a_pip_section_keeps_its_style_of_list(fix, old, new):
    head = "# 模型\ndependencies: "
    assert fix("environment.yml", head + old, "6.1") == head + new


def test_an_item_with_an_anchor_is_named_and_not_edited(fix):
    text = "dependencies:\n- pip:\n  - &ours torch==2.1.2\n  - *ours\n"
    assert fix("environment.yml", text, "12.0", code=2) == text
    assert "line 3, cannot be edited" in fix.said.err


def test_each_line_keeps_its_own_end(fix):
    text = b"# a\r\ntorch==%s\ntorchvision==%s\r\n"
    assert fix("r.txt", text % (b"2.1.2", b"0.16.2"), "12.0") == text % (b"2.8.0", b"0.23.0")


def test_a_read_only_file_is_not_replaced(cli, tmp_path):
    path = tmp_path / "requirements.txt"
    path.write_text("torch==2.1.2\n")
    path.chmod(0o444)
    done = cli("fix", path, "--gpu", "12.0", "--offline", "--write")
    assert (done.code, "read-only" in done.err, path.read_text()) == (2, True, "torch==2.1.2\n")
