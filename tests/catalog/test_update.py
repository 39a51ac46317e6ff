import datetime
import errno
import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_arch.catalog.file import CatalogFile
from gpu_arch.catalog.rules import unknown_fields
from gpu_arch.catalog.store import SHIPPED, Catalog, update_hint, user_copy_path
from gpu_arch.cli import main
from gpu_arch.evidence.builder import Builder
from gpu_arch.packages.artifact import Artifact
from tests.support.hosts import Venv
from tests.support.packages import LINUX, binary, wheel

TODAY = datetime.date.today().isoformat()


@pytest.fixture(autouse=True)
def copy(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    return Path(user_copy_path())


@pytest.fixture
def cli(capfd):
    def run(*arguments):
        code = main(list(map(str, arguments)))
        return SimpleNamespace(code=code, said=capfd.readouterr().err)

    return run


def row(version, targets="sm_80"):
    return {
        "ecosystem": "pypi",
        "name": "mine",
        "version": version,
        "platform": "any",
        "groups": {targets: 1},
        "measured": f"{version}.whl",
        "files": {f"{version}.whl": version * 64},
    }


def write(path, date=None, rule=None, rows=()):
    head = {"schema": 2, "projects": {"mine": {"pypi": ["mine"], **rule}} if rule else {}}
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(head | ({"date": date} if date else {}) | {"builds": rows}))
    return path


@pytest.fixture
def release(monkeypatch, tmp_path):
    """Puts a small catalog in place of the shipped one."""

    def ship(date, rule, rows=()):
        write("shipped/projects.json", rule=rule)
        write("shipped/pypi/mine.json", rows=rows)
        Path("shipped/date.txt").write_text(date)
        for module in ("store", "document"):
            monkeypatch.setattr(f"gpu_arch.catalog.{module}.SHIPPED", str(tmp_path / "shipped"))

    return ship


def in_force(*site):
    catalog = Catalog(site, pytest.fail)
    targets = {b.version: str(b.code.targets[0]) for b in catalog.builds("pypi", "mine")}
    return catalog.date, catalog.rules.named("mine").core, targets


def test_pip_filters_a_package_that_it_never_saw_after_one_update(
    cli, serve, use_index, run, driver, tmp_path, monkeypatch
):
    for version, code in (("1", "maxwell_to_hopper"), ("2", "turing_to_blackwell")):
        wheel("index", "mine", version, {"libmine.so": binary(code)}, tag=LINUX)
    build = ("catalog", "build", "--folder=index", "--core=libmine.so", "-o", "www/catalog.json")
    assert cli(*build).code == 0
    monkeypatch.setenv("GPU_ARCH_CACHE", str(tmp_path / "another machine"))
    monkeypatch.setenv("GPU_ARCH_CATALOG_URL", f"{serve(tmp_path / 'www').url}/catalog.json")
    assert cli("catalog", "update").code == 0

    index = use_index(tmp_path / "index")
    pip = (Venv(tmp_path / "venv").python, "-m", "gpu_arch", "pip")
    done = run(*pip, "install", "--dry-run", "mine", env=driver("6.1", "12.8"))
    assert "Would install mine-1" in done.stdout
    assert not any("mine-2" in name for name in index.sent)


def test_an_update_lies_over_its_release_and_under_a_site_and_a_later_release(cli, release, copy):
    release("2020-01-01", {"core": ["a"]}, [row("1"), row("2")])
    published = write("new", "2020-02-01", {"core": ["b"]}, [row("1"), row("2", "sm_70"), row("3")])
    assert cli("catalog", "update", "--from", published).code == 0
    assert in_force() == ("2020-02-01", ("b",), {"1": "sm_80", "2": "sm_70", "3": "sm_80"})
    assert [kept["version"] for kept in json.loads(copy.read_text())["builds"]] == ["2", "3"]
    site = write("site", rule={"core": ["s"]}, rows=[row("2", "sm_60")])
    assert in_force(site)[1:] == (("s",), {"1": "sm_80", "2": "sm_60", "3": "sm_80"})

    release("2020-03-01", {"core": ["c"]}, [row("2", "sm_90")])
    assert in_force() == ("2020-03-01", ("c",), {"2": "sm_90", "3": "sm_80"})
    # Neither the next update's date nor an old file brings the old rule and row back.
    cli("catalog", "update", "--from", write("newer", "2020-04-01", rows=[row("4")]))
    assert "only what yours lacks" in cli("catalog", "update", "--from", published).said
    date, core, targets = in_force()
    assert (date, core, targets["2"], sorted(targets)) == ("2020-04-01", ("c",), "sm_90", [*"1234"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: text.rindex(",\n")], "is not JSON"),
        (lambda text: "", "is not JSON"),
        (lambda text: "<html>Sign in</html>", "is not JSON"),
        (lambda text: text.replace('"schema": 2', '"schema": 3'), "upgrade gpu-arch"),
        (lambda text: text.replace("3" * 64, "f00"), "row 2 of builds: each file needs its SHA"),
        (lambda text: text.replace('["mine"]', "1"), "the project 'mine'"),
        (lambda text: text.replace(TODAY, "last week"), "not a date"),
        (lambda text: text.replace(TODAY, "2999-01-01"), "in the future"),
    ],
)
def test_a_bad_update_changes_nothing_and_says_why(damage, cause, cli, copy, serve, tmp_path):
    cli("catalog", "update", "--from", write("first", rows=[row("1")]))
    before = copy.read_bytes()
    cli("catalog", "merge", write("new", TODAY, {"core": []}, [row("2"), row("3")]), "-o", "bad")
    Path("bad").write_text(damage(Path("bad").read_text()))
    url = serve(tmp_path).url.replace("//", "//me:hunter2@")
    done = cli("catalog", "update", "--from", f"{url}/bad")
    assert (done.code, cause in done.said, copy.read_bytes()) == (2, True, before), done.said
    assert "hunter2" not in done.said
    assert "download" not in done.said


def test_a_full_disk_or_a_signal_leaves_the_copy_and_a_second_run_changes_nothing(cli, copy):
    cli("catalog", "update", "--from", write("first", rows=[row("1")]))
    before, update = copy.read_bytes(), ("catalog", "update", "--from", write("b", rows=[row("2")]))

    def full_disk(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for fault, code in ((full_disk, 2), (lambda _: signal.raise_signal(signal.SIGINT), 130)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", fault)
            assert cli(*update).code == code
        assert [path.read_bytes() for path in copy.parent.iterdir()] == [before]
    cli(*update)
    after = copy.read_bytes()
    assert (cli(*update).code, copy.read_bytes()) == (0, after)
    assert after != before


def test_a_damaged_copy_is_passed_over_and_never_overwritten(cli, copy):
    copy.parent.mkdir(parents=True)
    copy.write_text("{")
    warnings = []
    assert Catalog(warn=warnings.append).rules.named("torch")
    done = cli("catalog", "update", "--from", write("new", rows=[row("1")]))
    assert (done.code, copy.read_text()) == (2, "{")
    assert ["or delete it" in text for text in (*warnings, done.said)] == [True, True]


def test_an_install_that_is_under_way_survives_an_update(cli):
    cli("catalog", "update", "--from", write("first", rows=[row("2")]))
    catalog = Catalog(warn=pytest.fail)
    assert catalog.has_rows("pypi", "mine")
    cli("catalog", "update", "--from", write("second", rule={"core": []}, rows=[row("1")]))
    assert [build.version for build in catalog.builds("pypi", "mine")] == ["1", "2"]


@pytest.mark.parametrize(
    ("later", "named"),
    [
        ({"except_on": "6.1"}, "except_on"),
        ({"action": "patch"}, "action patch"),
        ({"built_against": {"package": "torch", "unless": "x"}}, "unless"),
        ({"unsupported": [{"reason": "r", "source": "s", "until": "3"}]}, "until"),
    ],
)
def test_a_rule_that_is_not_understood_whole_does_not_filter(later, named, cli, copy):
    rules = {"mine": {"pypi": ["mine"], **later}, "torch": {"pypi": ["torch"], **later}}
    Path("new").write_text(json.dumps({"schema": 2, "date": TODAY, "projects": rules}))
    shipped_torch = Catalog().rules.named("torch")
    said = cli("catalog", "update", "--from", "new").said
    assert f"rule for mine will not filter, since this release does not know its {named};" in said
    assert Catalog().rules.of("pypi", "mine").action == "warn"
    assert Catalog().rules.of("pypi", "torch") == shipped_torch
    # An upgrade may understand it.
    assert json.loads(copy.read_text())["projects"] == rules


def test_this_release_understands_all_of_its_own_rules():
    file = CatalogFile(os.path.join(SHIPPED, "projects.json"))
    assert [unknown_fields(file.head["projects"][rule.name], rule) for rule in file.rules] == [
        []
    ] * len(file.rules)


def test_with_no_source_only_newer_releases_are_measured_and_it_resumes(
    cli, release, use_index, tmp_path, monkeypatch, capfd
):
    release("2020-01-01", {"core": []}, [row("2")])
    files = {"libmine.so": binary("maxwell_to_hopper")}
    for version in ("1", "3", "4", "5rc1"):
        wheel("index", "mine", version, files, tag=LINUX)
    wheel("index", "mine", "4", files, tag="py3-none-win_amd64")
    index = use_index(tmp_path / "index")

    add = Builder.add

    def interrupted_at_4(builder, group):
        if group[0].version == "4":
            signal.raise_signal(signal.SIGINT)
        return add(builder, group)

    with monkeypatch.context() as patch:
        patch.setattr(Builder, "add", interrupted_at_4)
        first = cli("catalog", "update")
    assert first.code == 130
    assert first.said.index("to measure: 2, with 0 MB") < first.said.index("1 of 2: mine-3")

    index.sent.clear()
    assert "1 of 1: mine-4" in cli("catalog", "update").said
    assert set(index.sent) == {f"mine-4-{LINUX}.whl"}
    assert [build.version for build in Catalog().builds("pypi", "mine")] == ["2", "3", "4"]
    with pytest.raises(SystemExit):
        main(["--version"])
    assert f"(catalog of 2020-01-01, with your index as of {TODAY})" in capfd.readouterr().out


def test_only_a_release_that_is_newer_than_the_catalog_gets_the_hint(release):
    release("2020-01-01", {"core": []}, [row("2")])
    names = (f"mine-3-{LINUX}.whl", f"mine-2+cu118-{LINUX}.whl", f"other-3-{LINUX}.whl")
    assert [update_hint(Catalog(), Artifact.named(name)) for name in names] == [
        "it is newer than the catalog of 2020-01-01; run `gpu-arch catalog update`",
        "",
        "",
    ]
