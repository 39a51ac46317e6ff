"""Small uv projects, and what lies in their folders."""

import os
import re
import shutil
from pathlib import Path

from tests.support.packages import wheel

PROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [%s]\n'
)


def write_project(folder, dependencies="", more=""):
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "pyproject.toml"
    file.write_text(PROJECT.replace("app", folder.name) % dependencies + more)
    return file


def write_script(path, dependencies, more=""):
    """A script with inline metadata, which prints the version of its torch."""
    lines = ["/// script", f"dependencies = [{dependencies}]", *more.splitlines(), "///"]
    code = "import torch.version\nprint(torch.version.__version__)\n"
    path.write_text("".join(f"# {line}\n" for line in lines) + code)
    return path


def follow(done, typed, **options):
    """Run the one command of ours that a refusal names."""
    commands = re.findall(r": (gpu-arch .*)", done.stderr)
    assert len(commands) == 1, done.stderr
    return typed(commands[0], **options)


def files_in(folder):
    """The bytes of each file. An environment stands for its packages."""
    files = {}
    for path in sorted(folder.iterdir()):
        if path.name == ".venv":
            files[path.name] = sorted(one.name for one in path.glob("lib/*/*/*.dist-info"))
        elif path.is_file():
            files[path.name] = path.read_bytes()
        elif path.name not in ("uv-cache", "home"):
            files[path.name] = files_in(path)
    return files


def tool_wheel(folder, name, version, code, requires=()):
    """A wheel with a command of its name, which runs one line of `code`."""
    entry_points = f"[console_scripts]\n{name} = {name}:main\n"
    files = {f"{name}-{version}.dist-info/entry_points.txt": entry_points}
    files[f"{name}.py"] = f"def main():\n    {code}\n"
    return wheel(folder, name, version, files, requires)


def watch_uv(monkeypatch, before=":"):
    """Put a uv on the PATH that runs the shell line `before`. Return the log of its arguments."""
    folder = Path("../watched").absolute() / Path.cwd().name
    folder.mkdir(parents=True)
    for name in ("uv", "uvx"):
        script = f'#!/bin/sh\necho {name} "$*" >> {folder}/log\n{before}\n'
        (folder / name).write_text(f'{script}exec {shutil.which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder / "log"
