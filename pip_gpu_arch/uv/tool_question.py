"""Asks about `uv tool install` and `uvx`, which have no dry run, through a scratch script.

The script lists the tool's requirements (PEP 723), and `uv sync --script` has a dry run. It is run
in the scratch folder, because tools ignore the working folder's settings and environment.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence

from gpu_arch.base.names import normalize, required_name
from pip_gpu_arch.uv.arguments import CONNECTION, OUTPUT, Argument
from pip_gpu_arch.uv.folders import content_of, records_in, site_folders
from pip_gpu_arch.uv.output import Answer, pins_in
from pip_gpu_arch.uv.question import Limits, Question, Trial
from pip_gpu_arch.uv.signs import cuda_names

#: Each option that names files, with its variable and the script's key for their lines.
_RULES = (
    ("--constraints", "UV_CONSTRAINT", "constraint-dependencies"),
    ("--overrides", "UV_OVERRIDE", "override-dependencies"),
    ("--excludes", "UV_EXCLUDE", "exclude-dependencies"),
    ("--build-constraints", "UV_BUILD_CONSTRAINT", "build-constraint-dependencies"),
)
NOT_FOR_SYNC = OUTPUT.union(
    [option for option, _, _ in _RULES],
    ["--editable", "--env-file", "--force", "--from", "--isolated", "--lfs", "--no-env-file"],
    ["--no-lfs", "--project", "--torch-backend", "--with", "--with-editable"],
    ["--with-executables-from", "--with-requirements"],
)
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


class ToolQuestion(Question):
    """`uv tool install` and `uvx`, which give a tool an environment of its own."""

    configures_builds = False

    @property
    def requirements(self) -> list[str]:
        others = self.arguments.values("--with") + self.arguments.values("--with-executables-from")
        texts = [text for more in others for text in _split(more)]
        is_python = re.fullmatch(_PYTHON, self._tool)
        return texts if is_python or not self._tool else [_with_pin(self._tool), *texts]

    @property
    def files(self) -> list[str]:
        return self.arguments.values("--with-requirements")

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
        receipt = content_of(os.path.join(environment, "uv-receipt.toml"))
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

        settings = {}
        for option, variable, key in _RULES:
            lines = _lines_of(self.arguments.values(option) or os.getenv(variable, "").split())
            lines += limits.constraints if option == "--constraints" else []
            if lines:
                settings[key] = json.dumps(lines)
        named = [text for text in self.requirements if re.fullmatch(_NAMED, text)]
        script = self.uv.write("tool.py", script_lines(named, settings))
        parts = self.arguments.without(NOT_FOR_SYNC).parts
        options = [word for part in parts if part.name for word in _from_anywhere(part)]

        # Only uv can give a path or a URL its name.
        others = [text for text in self.requirements if text not in named]
        others += self.arguments.values("--with-editable")
        others += [f"--requirements={path}" for path in self.files]
        variables = _variables()
        if others:
            add = ["add", "--script", script, "--project", scratch, "--frozen", *others]
            add += self.arguments.without({"--project"}).only(CONNECTION)
            added = self.uv.ask(add, variables)
            if not added.succeeded:
                return Trial(added, {})

        options += [f"--no-build-package={name}" for name in limits.wheels_only]
        words = ["sync", "--script", script, "--dry-run", *options, *limits.link_options]
        answer = self.uv.ask(words, variables | limits.variables, folder=scratch)
        return Trial(answer, pins_in(answer.errors) if answer.succeeded else {})

    def python(self, first: Answer) -> str:
        options = self.arguments.without({"--project"}).only(CONNECTION - {"--python"})
        words = ["python", "find", "--system", "--no-project", "--show-version", *options]
        words += ["--project", self.uv.scratch(), *self.arguments.values("--python")[-1:]]
        return self.uv.ask(words).output.strip()

    def options(self, limits: Limits) -> list[str]:
        options = [f"--no-build-package={name}" for name in limits.wheels_only]
        if limits.constraints:
            path = self.uv.write("constraints.txt", limits.constraints)
            if self.starts_program and os.name != "nt":
                # The scratch folder is gone by the time that uv takes our place.
                descriptor = os.open(path, os.O_RDONLY)
                os.set_inheritable(descriptor, True)
                path = f"/dev/fd/{descriptor}"
            options += [f"--constraints={path}", *self.hidden_constraints()]
        return [*options, *limits.link_options]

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
        receipts = [os.path.join(tools, name, "uv-receipt.toml") for name in os.listdir(tools)]
        newest = max(filter(os.path.isfile, receipts), key=os.path.getmtime)
        return site_folders(os.path.dirname(newest))


def _tools_folder() -> str:
    if os.name == "nt":
        data = os.environ.get("APPDATA", "")
    else:
        data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.environ.get("UV_TOOL_DIR") or os.path.join(data, "uv", "tools")


def _has_usual_options(receipt: str) -> bool:
    """Tell whether a tool was installed with no options but the indexes that the variables name."""
    options = receipt.partition("[tool.options]")[2]
    indexes = f"{os.getenv('UV_INDEX')} {os.getenv('UV_DEFAULT_INDEX')}"
    has_others = re.search(r"(?m)^(?!index =)[\w[]", options)
    return not has_others and all(url in indexes for url in re.findall(r'url = "(.+?)"', options))


def _lines_of(paths: Sequence[str]) -> list[str]:
    """Return the requirements in some files of constraints."""
    if not paths:
        return []
    from gpu_arch.projects.manifests.listing import Listing
    from gpu_arch.projects.manifests.pip_file import PipReader

    listing = Listing()
    for path in paths:
        PipReader(listing).include(path, path, "", constraining=True)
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
