import re
import shlex
from importlib.metadata import entry_points

from tests.support.hosts import ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    broken, count = [], 0
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            count += 1
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert (broken, count > 50) == ([], True)


def test_every_option_is_in_the_manual(gpu_arch):
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    commands = [entry.name for entry in entry_points(group="gpu_arch.commands")]
    commands = [name for name in commands if name not in ("pip", "uv")]
    options = set()
    for command in [*commands, "catalog update", "catalog build"]:
        usage = gpu_arch(*command.split(), "--help").stdout.partition("\n\n")[0]
        options.update(re.findall(r"--[\w-]+", usage))
    assert ({option for option in options if option not in manual}, len(options) > 30) == (
        set(),
        True,
    )


def test_the_feedstock_examples_print_what_the_manual_shows(gpu_arch, tmp_path):
    page = (ROOT / "docs" / "feedstocks.md").read_text()
    examples = re.findall(r"```console\n\$ gpu-arch (.*?)\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 3
    for command, shown in examples:
        done = gpu_arch(*shlex.split(command), cwd=tmp_path)
        assert done.stderr + done.stdout == shown
