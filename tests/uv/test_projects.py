"""Where uv resolves for a project it takes a fit, and an existing lock is never changed by us."""

from pathlib import Path

import pytest

from tests.support.ecosystem import cuda_packages
from tests.support.packages import wheel
from tests.uv.projects import PROJECT, files_in, follow, write_project

FILE = Path("pyproject.toml")


def installed():
    return cuda_packages(Path(".venv"))


@pytest.mark.parametrize("request_", ["torch>=2", "viewer"])
def test_add_locks_a_fit_with_no_edit_of_ours(ours, uv, request_):
    FILE.write_text(PROJECT % "")
    done = ours(f"add {request_}")
    assert "torch==2.7.1" in installed().split(), done.stderr
    assert ("Installing torch 2.7.1" in done.said[0], "constraint" in FILE.read_text()) == (
        True,
        False,
    )
    assert uv("lock", "--check").returncode == 0


@pytest.mark.parametrize(
    "command", ["lock", "sync", "run true", "add charm", "export", "version --bump minor"]
)
def test_a_first_lock_fits_and_so_does_an_upgrade(ours, uv, command):
    FILE.write_text(PROJECT % '"viewer"')
    verb, _, rest = command.partition(" ")
    for line in (command, f"{verb} --upgrade {rest}"):
        done = ours(line)
        uv("sync", "--locked").check_returncode()
        assert "torch==2.7.1" in installed().split(), done.stderr


def test_a_projects_own_pin_is_locked_with_a_warning(ours):
    FILE.write_text(PROJECT % '"torch==2.16.0"')
    for line in ("lock", "add --no-sync charm"):
        Path("uv.lock").unlink(missing_ok=True)
        done = ours(line)
        assert (done.returncode, "torch 2.16.0 will not run" in done.said[0]) == (0, True), (
            done.stderr
        )


@pytest.mark.parametrize("request_", ["torch==2.1.2", "-r r.txt"])
def test_add_does_not_move_a_pin_that_was_just_given(ours, request_):
    FILE.write_text(PROJECT % "")
    Path("r.txt").write_text("torch==2.1.2\n")
    before = files_in(Path())
    done = ours(f"add {request_}", "12.0", "13.0")
    assert (done.returncode, files_in(Path()), "2.8.0" in done.stderr) == (1, before, True)


def test_add_leaves_the_teams_pin_to_fix(ours, uv):
    FILE.write_text(PROJECT % '"torch==2.16.0"')
    before = files_in(Path())
    for request in ("--dev unrelated", "torchvision"):
        done = ours(f"add {request}")
        assert (done.returncode, files_in(Path())) == (1, before)
        assert "gpu-arch fix --sync" in done.stderr

    # Once the misfit is installed it stops nothing, and only what is new is held back.
    uv("sync")
    done = ours("add --dev unrelated onnxruntime-gpu")
    assert installed() == "onnxruntime-gpu==1.26.0 torch==2.16.0 unrelated==2", done.stderr
    assert 'dependencies = ["torch==2.16.0"]' in FILE.read_text()


@pytest.mark.parametrize("options", ["--directory libs/member", "--package member"])
def test_add_in_a_member_changes_only_that_member(ours, options):
    FILE.write_text(PROJECT % "" + '[tool.uv.workspace]\nmembers = ["libs/*"]\n')
    write_project(Path("libs/other"))
    member = write_project(Path("libs/member"))
    done = ours(f"add {options} torch")
    assert (installed(), "torch" in FILE.read_text()) == ("torch==2.7.1", False), done.stderr
    after = files_in(Path())
    assert (ours(f"add {options} torch").said, files_in(Path())) == ([], after)
    assert "torch>=2.7.1" in member.read_text()


@pytest.mark.parametrize(("outer", "inner"), [("2.7.1", "torch"), ("2.16.0", "unrelated")])
def test_a_nested_project_is_judged_by_its_own_lock(ours, uv, outer, inner):
    FILE.write_text(PROJECT % f'"torch=={outer}"')
    uv("lock")
    lock = Path("uv.lock").read_bytes()
    write_project(Path("inner"))
    done = ours(f"add {inner}", cwd="inner")
    result = {"torch": ("torch==2.7.1", 1), "unrelated": ("unrelated==2", 0)}[inner]
    assert (cuda_packages(Path("inner/.venv")), len(done.said)) == result
    assert Path("uv.lock").read_bytes() == lock


def test_the_copy_reaches_what_lies_outside_the_project(ours):
    wheel(Path("wheels"), "inhouse", "1")
    settings = '[tool.uv]\nfind-links = ["../wheels"]\n'
    write_project(Path("app"), '"inhouse"', settings)
    done = ours("add --project app viewer")
    assert cuda_packages(Path("app/.venv")) == "inhouse==1 torch==2.7.1 viewer==1.0", done.stderr


def test_the_copy_passes_over_a_crowded_parent(ours):
    for number in range(300):
        Path(f"sample-{number}").touch()
    wheel(Path("wheels"), "inhouse", "1")
    write_project(Path("app"), '"inhouse"', '[tool.uv]\nfind-links = ["../wheels"]\n')
    done = ours("add viewer", cwd="app")
    assert cuda_packages(Path("app/.venv")) == "inhouse==1 torch==2.7.1 viewer==1.0", done.stderr


def test_on_request_add_takes_torch_from_its_publisher_index(ours, mirror):
    FILE.write_text(PROJECT % "")
    done = ours(f"add --torch-index {mirror.pattern} viewer")
    assert installed() == "torch==2.14.1+cu126 viewer==1.0", done.stderr
    assert "changed pyproject.toml" in done.stderr


@pytest.mark.parametrize("command", ["sync", "run viewer", "version 2", "add --locked viewer"])
def test_an_unfit_lock_stops_and_names_a_fix_that_works(ours, typed, uv, command):
    FILE.write_text(PROJECT % '"viewer>=1.0"')
    uv("lock")
    before = files_in(Path())
    done = ours(command)
    assert (done.returncode, files_in(Path())) == (1, before), done.stderr
    follow(done, typed).check_returncode()
    assert (installed(), "[tool.gpu-arch]" in FILE.read_text()) == (
        "torch==2.7.1 viewer==1.0",
        True,
    )
    assert ours("sync --locked").said == []


def test_what_is_installed_already_or_not_asked_for_stops_nothing(ours, uv):
    FILE.write_text(PROJECT % "" + '[project.optional-dependencies]\nml = ["viewer"]\n')
    uv("lock")
    assert ours("sync").returncode == 0
    assert ours("sync --extra ml").returncode == 1
    uv("sync", "--extra", "ml")
    assert ours("run --extra ml viewer").stdout == "2.16.0\n"


def test_a_script_with_its_own_dependencies_is_not_stopped_by_the_lock(ours):
    FILE.write_text(PROJECT % '"viewer"')
    Path("own.py").write_text("# /// script\n# dependencies = []\n# ///\nprint('ran')\n")
    assert ours("run own.py").stdout == "ran\n"


def test_a_script_from_standard_input_runs_in_a_project_that_fits(ours):
    FILE.write_text(PROJECT % '"torch"')
    assert (
        ours("run -", input="import torch.version as v; print(v.__version__)").stdout == "2.7.1\n"
    )


@pytest.mark.parametrize("command", ["sync", "run true"])
@pytest.mark.parametrize("is_locked", [False, True])
def test_an_extra_that_is_not_installed_is_locked_to_a_fit(ours, uv, command, is_locked):
    FILE.write_text(PROJECT % '"charm"')
    if is_locked:
        uv("lock")
    FILE.write_text(PROJECT % '"charm"' + '[project.optional-dependencies]\nml = ["torch"]\n')
    assert (ours(command).returncode, installed()) == (0, "charm==2")
    uv("sync", "--locked", "--extra", "ml")
    assert installed() == "charm==2 torch==2.7.1"


@pytest.mark.parametrize("option", ["-U", "-P torch"])
def test_an_upgrade_moves_an_unfit_lock_to_a_fit(ours, uv, option):
    FILE.write_text(PROJECT % '"viewer"')
    uv("lock")
    ours(f"lock {option}")
    assert (ours("sync --locked").returncode, installed()) == (0, "torch==2.7.1 viewer==1.0")


def test_an_upgrade_to_a_named_misfit_is_told_to_name_no_version(ours):
    FILE.write_text(PROJECT % '"viewer"')
    done = ours("sync -P torch==2.16.0")
    assert (done.returncode, Path("uv.lock").exists()) == (1, False)
    ours("lock " + done.stderr.partition("give no version: ")[2].splitlines()[0])
    assert (ours("sync --locked").returncode, installed()) == (0, "torch==2.7.1 viewer==1.0")


def test_a_member_behind_a_link_is_not_written_by_a_refusal(ours):
    write_project(Path("root"), more='[tool.uv.workspace]\nmembers = ["member"]\n')
    member = write_project(Path("member"))
    Path("root/member").symlink_to("../member")
    before = member.read_text()
    done = ours("add --package member --group train torch==2.16.0", cwd="root")
    assert (done.returncode, member.read_text()) == (1, before)
    ours(done.stderr.partition("This fits: gpu-arch uv ")[2].splitlines()[0], cwd="root")
    assert 'train = [\n    "torch==2.7.1",' in member.read_text()


def test_a_member_with_an_absolute_path_is_written_only_by_the_real_run(ours):
    member = write_project(Path("member").absolute())
    write_project(Path("root"), more=f'[tool.uv.workspace]\nmembers = ["{member.parent}"]\n')
    done = ours("add --package member torch", cwd="root")
    assert (done.returncode, "torch unchecked" in done.stderr) == (0, True), done.stderr


def test_add_does_not_put_the_locks_misfit_over_an_installed_fit(ours, uv):
    FILE.write_text(PROJECT % '"torch"')
    uv("lock")
    uv("pip", "install", "torch==2.7.1")
    assert (ours("add charm").returncode, installed()) == (1, "torch==2.7.1")


def test_one_command_mends_a_lock_with_companions(ours, typed, uv):
    FILE.write_text(PROJECT % '"torch", "torchaudio", "torchcodec"')
    uv("lock")
    follow(ours("sync"), typed)
    assert (ours("sync").returncode, installed()) == (
        0,
        "torch==2.7.1 torchaudio==2.7.1 torchcodec==0.5",
    )
