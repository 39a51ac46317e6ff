"""Asks about tools and `uv run --with`, which have no dry run, through a scratch script.

The script lists their requirements (PEP 723), and `uv sync --script` has a dry run. A tool's is
run in the scratch folder, because tools ignore the working folder's settings and environment.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

from gpu_arch.base.files import read_text
from gpu_arch.base.names import normalize, required_name
from gpu_arch.base.workspace import is_script, load_toml, script_toml, table_at
from pip_gpu_arch.uv.arguments import CONNECTION, INSTALLATION, OUTPUT, Argument, parse
from pip_gpu_arch.uv.folders import content_of, records_in, site_folders
from pip_gpu_arch.uv.output import Answer, pins_in
from pip_gpu_arch.uv.project_question import ONLY_FOR_RUN
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import cuda_names

_RECEIPT = "uv-receipt.toml"
_CONSTRAINTS = "constraint-dependencies"
#: Each option that names files, with its variable and the script's key for their lines.
_RULES = (
    ("--constraints", "UV_CONSTRAINT", _CONSTRAINTS),
    ("--overrides", "UV_OVERRIDE", "override-dependencies"),
    ("--excludes", "UV_EXCLUDE", "exclude-dependencies"),
    ("--build-constraints", "UV_BUILD_CONSTRAINT", "build-constraint-dependencies"),
)
NOT_FOR_SYNC = OUTPUT.union(
    [option for option, _, _ in _RULES],
    ["--editable", "--env-file", "--force", "--from", "--isolated", "--lfs", "--no-env-file"],
    ["--no-lfs", "--project", "--torch-backend", "--with", "--with-editable"],
    ["--all", "--config-setting-package", "--with-executables-from", "--with-requirements"],
)
#: The options of `uv run` that concern only its project.
_NOT_FOR_OVERLAY = (INSTALLATION | ONLY_FOR_RUN | OUTPUT).union(
    ["--frozen", "--locked", "--no-project", "--no-sync", "--project"],
    ["--upgrade", "--upgrade-group", "--upgrade-package"],
) - {"--python-platform"}
#: These may name a path from the working folder.
_PATHS = "cache-dir config-file default-index extra-index-url find-links index index-url python"
#: A script obeys these, and a tool does not.
_NOT_FOR_TOOLS = ("UV_FROZEN", "UV_LOCKED", "UV_PROJECT", "VIRTUAL_ENV", "CONDA_PREFIX")
_PYTHON = r"(?i)(c?python|pypy|graalpy)w?(@.*|[\d.]+t?)?"
#: A name with extras, versions and markers. Anything else is a path or a URL.
_NAMED = r"[A-Za-z0-9][\w.-]*(?<!\.whl)(?<!\.gz)(?<!\.zip)\s*(\[.*\])?\s*([<>=!~;(].*)?"


def script_lines(dependencies: Sequence[str], settings: Mapping[str, str]) -> list[str]:
    """Return a script that has only its metadata. The values of `settings` are TOML."""
    lines = ["/// script", f"dependencies = {json.dumps(dependencies)}", "[tool.uv]"]
    lines += [f"{key} = {value}" for key, value in settings.items()]
    return [f"# {line}" for line in (*lines, "///")]


class ScratchQuestion(Question):
    """A command whose requirements go into an environment that uv manages."""

    configures_builds = False

    @property
    def requirements(self) -> list[str]:
        others = self.arguments.values("--with") + self.arguments.values("--with-executables-from")
        return [text for more in others for text in _split(more)]

    @property
    def files(self) -> list[str]:
        return self.arguments.values("--with-requirements")

    def _dry_run(
        self,
        rules: Mapping[str, list[str]],
        options: Sequence[str],
        variables: Mapping[str, str | None],
        limits: Limits,
        folder: str | None = None,
    ) -> Trial:
        """Write the script, with `rules` under `[tool.uv]`, and ask what syncing it would take."""
        settings = {key: json.dumps(lines) for key, lines in rules.items() if lines}
        named = [text for text in self.requirements if re.fullmatch(_NAMED, text)]
        scripts = list(filter(is_script, self.files))
        for path in scripts:
            named += load_toml(path, script_toml(read_text(path)) or "").get("dependencies", [])
        script = self.uv.write("scratch.py", script_lines(named, settings))

        # Only uv can give a path or a URL its name.
        others = [text for text in self.requirements if text not in named]
        for editables in self.arguments.values("--with-editable"):
            others += [
                text if "://" in text else os.path.abspath(text) for text in _split(editables)
            ]
        others += [f"--requirements={path}" for path in self.files if path not in scripts]
        if others:
            add = [
                "add",
                "--script",
                script,
                "--project",
                self.settings_folder,
                "--frozen",
                *others,
            ]
            add += self.arguments.without({"--project"}).only(CONNECTION)
            added = self.uv.ask(add, variables)
            if not added.succeeded:
                return Trial(added, {})

        words = ["sync", "--script", script, "--dry-run", *options, *self._source_options(limits)]
        answer = self.uv.ask(words, {**variables, **limits.variables}, folder=folder)
        return Trial(answer, pins_in(answer.errors) if answer.succeeded else {})

    def _source_options(self, limits: Limits) -> list[str]:
        return [f"--no-build-package={name}" for name in limits.wheels_only] + limits.link_options


class OverlayQuestion(ScratchQuestion):
    """`uv run --with`, which lays an environment over that of `base`, and prefers its releases."""

    def __init__(self, base: Question, environment: str, python: str) -> None:
        super().__init__(base.uv, base.arguments)
        self._base = base
        self._environment = environment
        self._python = python

    @property
    def settings_folder(self) -> str:
        return self._base.settings_folder

    @property
    def script(self) -> str:
        return self._base.script

    @property
    def takes_links(self) -> bool:
        return self._base.takes_links

    def ask(self, limits: Limits) -> Trial:
        options = [*self.arguments.without(_NOT_FOR_OVERLAY).options(), "--inexact"]
        options += ["--project", self.settings_folder]
        variables: dict[str, str | None] = dict.fromkeys(["UV_FROZEN", "UV_LOCKED"])
        if self.folders():
            options.append("--active")
            variables["VIRTUAL_ENV"] = os.path.abspath(self._environment)
        elif self._python and not self.arguments.has("--python"):
            options.append(f"--python={self._python}")
        # uv's `add` leaves out the constraints that a requirements file includes.
        constraints = [*limits.constraints, *_constraints_in(self.files, is_all=False)]
        return self._dry_run({_CONSTRAINTS: constraints}, options, variables, limits)

    def python(self, first: Answer) -> str:
        return self._python or first.python

    def options(self, limits: Limits) -> list[str]:
        """Return a requirements file that only includes constraints, since `-P` has no effect."""
        options = self._source_options(limits)
        if limits.constraints:
            path = self.uv.write_lasting("constraints.txt", limits.constraints)
            # A line cannot quote a path, and on Windows the two files are in one folder.
            line = f"-c {os.path.basename(path) if os.name == 'nt' else path}"
            options.append(f"--with-requirements={self.uv.write_lasting('with.txt', [line])}")
        return options

    def folders(self) -> list[str]:
        return site_folders(self._environment) if self._environment else []


class ToolQuestion(ScratchQuestion):
    """`uv tool install` and `uvx`, which give a tool an environment of its own."""

    @property
    def requirements(self) -> list[str]:
        is_python = re.fullmatch(_PYTHON, self._tool)
        own = [] if is_python or not self._tool else [_with_pin(self._tool)]
        return [*own, *super().requirements]

    @property
    def settings_folder(self) -> str:
        return self.uv.scratch()

    @property
    def _tool(self) -> str:
        return [*self.arguments.values("--from"), *self.arguments.operands, ""][0]

    def is_needed(self) -> bool:
        # uv refuses a script's name, so it must not be looked for on the index.
        if not self.arguments.operands or self._tool.lower().endswith((".py", ".pyw")):
            return False
        if not (self.requirements or self.files or self.arguments.has("--with-editable")):
            return False
        return not self._takes_installed_tool()

    def _takes_installed_tool(self) -> bool:
        """Tell whether uv will use the tool as it is installed, which may be from a local file."""
        name = normalize(required_name(self._tool))
        environment = os.path.join(_tools_folder(), name)
        receipt = content_of(os.path.join(environment, _RECEIPT))
        if not receipt or self.arguments.is_on("--isolated") or self._tool.endswith("@latest"):
            return False

        others = self.arguments.without((CONNECTION - {"--python"}) | OUTPUT | {"--from"})
        is_bare = normalize(self._tool) == name and not others.options()
        if not self.starts_program:
            return is_bare
        # `uvx` resolves anew if the tool was installed with other options than it has now.
        folders = site_folders(environment)
        if is_bare and (_has_usual_options(receipt) or not cuda_names(records_in(folders))):
            return True
        self.prepare(self._for_python("--offline"), Limits(), is_seen=False)
        return bool(set(map(os.path.realpath, self.program_path)).intersection(folders))

    def ask(self, limits: Limits) -> Trial:
        scratch = self.uv.scratch()
        # uv looks no further up than the first settings that it finds.
        backend = [os.getenv("UV_TORCH_BACKEND"), *self.arguments.values("--torch-backend")][-1]
        self.uv.write("uv.toml", [f"torch-backend = {json.dumps(backend)}"] if backend else [])

        rules = {}
        for option, variable, key in _RULES:
            paths = self.arguments.values(option) or os.getenv(variable, "").split()
            rules[key] = _constraints_in(paths)
        rules[_CONSTRAINTS] += limits.constraints
        return self._dry_run(rules, self._sync_options(), _variables(), limits, scratch)

    def _sync_options(self) -> list[str]:
        parts = self.arguments.without(NOT_FOR_SYNC).parts
        return [word for part in parts if part.name for word in _from_anywhere(part)]

    def python(self, first: Answer) -> str:
        options = self.arguments.without({"--project"}).only(CONNECTION - {"--python"})
        words = ["python", "find", "--system", "--no-project", "--show-version", *options]
        words += ["--project", self.uv.scratch(), *self.arguments.values("--python")[-1:]]
        return self.uv.ask(words).output.strip()

    def options(self, limits: Limits) -> list[str]:
        options = self._source_options(limits)
        if limits.constraints:
            path = self.uv.write_lasting("constraints.txt", limits.constraints)
            options += [f"--constraints={path}", *self.hidden_constraints()]
        return options

    def install(self, limits: Limits) -> int:
        if self.starts_program:
            return self.prepare(self._for_python(), limits)
        return super().install(limits)

    def _for_python(self, *more: str) -> list[str]:
        """Return the words that lead to the same environment, for another program than the tool."""
        options = self.arguments.without({"--from", *more}).options()
        return ["tool", "run", *self.uv.directory_option, *more, *options, f"--from={self._tool}"]

    def environment_folders(self) -> list[str]:
        return []

    def folders(self) -> list[str]:
        if self.starts_program:
            return self.program_path
        # A tool that is named by a path or a URL is the one that was installed last.
        tools = _tools_folder()
        receipts = [os.path.join(tools, name, _RECEIPT) for name in os.listdir(tools)]
        newest = max(filter(os.path.isfile, receipts), key=os.path.getmtime)
        return site_folders(os.path.dirname(newest))

    def new_names(self, start: float, expected: Collection[str] = ()) -> set[str]:
        # The scratch script cannot tell whether uv has kept this environment from an earlier run.
        if not self.starts_program:
            return super().new_names(start, expected)
        return super().new_names(start) if expected else set(records_in(self.folders()))


class UpgradeQuestion(ToolQuestion):
    """`uv tool upgrade`, which resolves each tool again by its receipt."""

    @property
    def _names(self) -> list[str]:
        tools = _tools_folder()
        names = [normalize(required_name(text)) for text in self.arguments.operands]
        if self.arguments.has("--all") and os.path.isdir(tools):
            names = sorted(os.listdir(tools))
        return [name for name in names if os.path.isfile(os.path.join(tools, name, _RECEIPT))]

    @property
    def _environment(self) -> str:
        return os.path.join(_tools_folder(), self._names[0])

    @property
    def _receipt(self) -> str:
        return content_of(os.path.join(self._environment, _RECEIPT))

    def _listed(self, key: str) -> list[str]:
        entries = table_at(load_toml(_RECEIPT, self._receipt), "tool").get(key, [])
        return list(map(_requirement_from, entries))

    @property
    def requirements(self) -> list[str]:
        return self._listed("requirements")

    def is_needed(self) -> bool:
        return bool(self._names)

    def parts(self) -> list[Question]:
        # One tool's constraints, or its refusal, must not stop the upgrade of another.
        names = self.arguments.operands or self._names
        if len(names) == 1 and not self.arguments.has("--all"):
            return []
        options = [*self.uv.directory_option, *self.arguments.without({"--all"}).options()]
        commands = [parse([*self.arguments.command, *options, name]) for name in names]
        return [UpgradeQuestion(self.uv, command.without({"--directory"})) for command in commands]

    def ask_first(self) -> Trial:
        trials = [part.ask(Limits()) for part in self.parts() or [self] if part.is_needed()]
        pins = {name: pin for trial in trials for name, pin in trial.pins.items()}
        failed = [trial.answer for trial in trials if not trial.answer.succeeded]
        return Trial(failed[0] if failed and not cuda_names(pins) else trials[0].answer, pins)

    def ask(self, limits: Limits) -> Trial:
        # The receipt's options have the keys of a `uv.toml`, and the same rank as one.
        options = re.search(r"(?ms)^\[+tool\.options.*", self._receipt)
        settings = options[0].replace("[tool.options]", "") if options else ""
        self.uv.write("uv.toml", [settings.replace("[tool.options.", "[")])

        rules = {key: self._listed(option[2:]) for option, _, key in _RULES}
        rules[_CONSTRAINTS] += [*self.arguments.operands, *limits.constraints]
        variables = _variables() | {"VIRTUAL_ENV": self._environment}
        words = [*self._sync_options(), "--active"]
        if not self.arguments.has("--upgrade", "--upgrade-package"):
            words.append("--upgrade")
        return self._dry_run(rules, words, variables, limits, self.uv.scratch())

    def python(self, first: Answer) -> str:
        return first.python

    def options(self, limits: Limits) -> list[str]:
        """Name every package too, since with `-P` uv upgrades only those that are named."""
        options = self._source_options(limits) + limits.upgrade_options
        if limits.constraints and not self.arguments.has("--upgrade-package"):
            options += [f"--upgrade-package={name}" for name in self.taken]
        return options

    def folders(self) -> list[str]:
        return site_folders(self._environment)

    def environment_folders(self) -> list[str]:
        return self.folders()


def _requirement_from(entry: str | dict[str, Any]) -> str:
    """Turn an entry of a receipt into a requirement."""
    if isinstance(entry, str):
        return entry
    extras = ",".join(entry.get("extras", ()))
    text = f"{entry['name']}[{extras}]" if extras else entry["name"]
    text += entry.get("specifier", "")
    for key in ("editable", "directory", "path", "url"):
        if key in entry:
            text += f" @ {entry[key]}"
    if "git" in entry:
        repository, _, query = entry["git"].partition("#")[0].partition("?")
        choices = dict(parse_qsl(query))
        revision = choices.get("rev") or choices.get("tag") or choices.get("branch")
        text += f" @ git+{repository}" + (f"@{revision}" if revision else "")
        entry = {**choices, **entry}
    if "subdirectory" in entry:
        text += f"#subdirectory={entry['subdirectory']}"
    return f"{text} ; {entry['marker']}" if "marker" in entry else text


def uv_data_folder() -> str:
    if os.name == "nt":
        data = os.environ.get("APPDATA", "")
    else:
        data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.join(data, "uv")


def _tools_folder() -> str:
    return os.environ.get("UV_TOOL_DIR") or os.path.join(uv_data_folder(), "tools")


def _has_usual_options(receipt: str) -> bool:
    """Tell whether a tool was installed with no options but the indexes that the variables name."""
    options = receipt.partition("[tool.options]")[2]
    indexes = f"{os.getenv('UV_INDEX')} {os.getenv('UV_DEFAULT_INDEX')}"
    has_others = re.search(r"(?m)^(?!index =)[\w[]", options)
    return not has_others and all(url in indexes for url in re.findall(r'url = "(.+?)"', options))


def _constraints_in(paths: Sequence[str], is_all: bool = True) -> list[str]:
    """Return the lines of some files. Without `is_all`, only those that they include by `-c`."""
    if not is_all:
        paths = [path for path in paths if re.search(r"(?m)^\s*--?[cr]", content_of(path))]
    if not paths:
        return []
    from gpu_arch.projects.manifests.listing import Listing
    from gpu_arch.projects.manifests.pip_file import PipReader

    listing = Listing()
    for path in paths:
        PipReader(listing).include(path, path, "", constraining=is_all)
    return list(map(str, listing.constraints))


def _from_anywhere(part: Argument) -> Sequence[str]:
    """Return an option's words, with any path in them made absolute."""
    if part.name[2:] in _PATHS.split() and os.path.exists(part.value):
        return [f"{part.name}={os.path.abspath(part.value)}"]
    return part.words


def _variables() -> dict[str, str | None]:
    """Return the variables with which a script in the scratch folder is treated as a tool is."""
    variables: dict[str, str | None] = dict.fromkeys(_NOT_FOR_TOOLS)
    active = os.environ.get("VIRTUAL_ENV")
    if active:
        others = [path for path in os.get_exec_path() if os.path.dirname(path) != active]
        variables["PATH"] = os.pathsep.join(others)
    for option in _PATHS.split():
        name = f"UV_{option.upper().replace('-', '_')}"
        if os.path.exists(os.environ.get(name, "")):
            variables[name] = os.path.abspath(os.environ[name])
    return variables


def _with_pin(tool: str) -> str:
    """Turn uv's `name@1.2` and `name@latest` into requirements."""
    name, at_sign, version = tool.partition("@")
    if not at_sign or "/" in tool:
        return tool
    return name if version == "latest" else f"{name}=={version}"


def _split(requirements: str) -> list[str]:
    """Split the value of `--with` at its commas. One within a requirement has no name after it."""
    texts: list[str] = []
    for part in requirements.split(","):
        is_in_extras = bool(texts) and texts[-1].count("[") > texts[-1].count("]")
        if is_in_extras or (texts and part.strip().startswith(tuple("<>=!~"))):
            texts[-1] += f",{part}"
        else:
            texts.append(part.strip())
    return texts
