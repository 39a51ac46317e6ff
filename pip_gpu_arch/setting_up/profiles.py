"""The shells' profiles, and the block that `enable --user` keeps in one."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import shlex
import shutil
import struct
import subprocess

from gpu_arch.errors import InputError
from gpu_arch.files import read_bytes, save

SHELLS = ("bash", "zsh", "sh", "fish", "powershell")
_OTHER_NAMES = {"pwsh": "powershell", "dash": "sh", "ash": "sh", "ksh": "sh"}
#: Windows' two PowerShells, each with the folder of its profile.
_EDITIONS = {"pwsh": "PowerShell", "powershell": "WindowsPowerShell"}
_LONGEST_WAIT = 30
_START, _END = "# >>> gpu-arch >>>", "# <<< gpu-arch <<<"
_NEW_FILE = " (it made this file)"
_COMMENT = "# `gpu-arch disable --user` removes this."
#: Windows PowerShell saves files so.
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def shell_named(name: str | None) -> str:
    """With no name, the user's own."""
    name = name or os.environ.get("SHELL") or ("powershell" if os.name == "nt" else "bash")
    name = os.path.basename(name).lower().removesuffix(".exe")
    shell = _OTHER_NAMES.get(name, name)
    if shell not in SHELLS:
        raise InputError(f"the shell {name!r} is not known; name one of {', '.join(SHELLS)}")
    return shell


def profile_of(shell: str) -> str:
    home = os.path.expanduser("~")
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    if shell == "powershell" and os.name == "nt":
        return _windows_profile("pwsh" if shutil.which("pwsh") else "powershell")
    return {
        "bash": os.path.join(home, ".bashrc"),
        "zsh": os.path.join(os.environ.get("ZDOTDIR") or home, ".zshrc"),
        "sh": os.path.join(home, ".profile"),
        "fish": os.path.join(config, "fish", "config.fish"),
        "powershell": os.path.join(config, "powershell", "Microsoft.PowerShell_profile.ps1"),
    }[shell]


def _windows_profile(program: str) -> str:
    from platformdirs import user_documents_dir

    return os.path.join(user_documents_dir(), _EDITIONS[program], "profile.ps1")


def all_profiles() -> list[str]:
    paths = [profile_of(shell) for shell in SHELLS]
    if os.name == "nt":
        paths += map(_windows_profile, _EDITIONS)
    return list(dict.fromkeys(paths))


def profiles_in_use() -> list[tuple[str, str]]:
    """Each shell of this user's that loads a profile, with that file."""
    found = []
    with contextlib.suppress(InputError):  # a shell that we do not know
        shell = shell_named(None)
        if shell != "powershell" or os.name != "nt":
            found.append((shell, profile_of(shell)))
    if os.name == "nt":
        for program in filter(_runs_scripts, _EDITIONS):
            found.append(("powershell", _windows_profile(program)))
    return found


def _runs_scripts(program: str) -> bool:
    """Windows PowerShell, as it comes, would refuse a profile with an error at every start."""
    command = [program, "-NoProfile", "-NonInteractive", "-Command", "Get-ExecutionPolicy"]
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_LONGEST_WAIT)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.stdout.strip() in (b"RemoteSigned", b"Unrestricted", b"Bypass")


def fish_quoted(text: str) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", text) + "'"


def powershell_quoted(text: str) -> str:
    """An expression in ASCII, since Windows PowerShell reads a file with no BOM as ANSI."""
    spelled = ""
    for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le", "surrogatepass")):
        spelled += chr(unit).replace("'", "''") if unit < 128 else f"' + [char]{unit} + '"
    return f"'{spelled}'"


def script_for(shell: str, folder: str) -> str:
    """Puts a folder first on PYTHONPATH, once. It leaves no empty entry, which would mean `.`."""
    if shell == "fish":
        quoted = fish_quoted(folder)
        return (
            f"if not contains -- {quoted} $PYTHONPATH\n"
            f"    set --global --export --path PYTHONPATH {quoted} $PYTHONPATH\nend"
        )
    if shell == "powershell":
        quoted = powershell_quoted(folder)
        return (
            f"$env:PYTHONPATH = (@({quoted}) + (\"$env:PYTHONPATH\" -split '{os.pathsep}') | "
            f"Where-Object {{ $_ }} | Select-Object -Unique) -join '{os.pathsep}'"
        )
    quoted = shlex.quote(folder)
    return (
        'case ":${PYTHONPATH-}:" in\n'
        f"  *:{quoted}:*) ;;\n"
        f'  *) export PYTHONPATH={quoted}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;\n'
        "esac"
    )


def add_block(path: str, script: str) -> bool:
    """False if the file had it already. A block that is there keeps what the user put into it."""
    exists = os.path.exists(path)
    text, encoding = read_exactly(path)
    parts = _parts_we_wrote(text)
    if parts:
        new = _with_script(text, parts, script)
    elif _START in text:
        raise InputError(f"{path} has a block of gpu-arch's that was changed; delete it first")
    else:
        block = f"{_START}{'' if exists else _NEW_FILE}\n{_COMMENT}\n{script}\n{_END}\n"
        new = f"{text}\n{block}" if text else block
    if new != text:
        _write(path, new, encoding)
    return new != text


def remove_block(path: str) -> bool:
    """False if the file has none. Only the lines that we wrote are removed."""
    text, encoding = read_exactly(path)
    parts = _parts_we_wrote(text)
    if not parts:
        return False
    for part in reversed(parts):
        text = text[: part.start()] + text[part.end() :]

    first = parts[0]
    we_made_the_file = _NEW_FILE in first[0]
    if we_made_the_file and not text and not os.path.islink(path):
        os.unlink(path)
        return True
    before, after = text[: first.start()], text[first.start() :]
    if not we_made_the_file:
        # The line break before the block is ours too, unless it now keeps two lines apart.
        shorter = before.removesuffix("\r\n" if "\r" in first[0] else "\n")
        if not after or shorter.endswith("\n"):
            before = shorter
    _write(path, before + after, encoding)
    return True


def has_block(path: str) -> bool:
    return mentions(path, _START)


def mentions(path: str, word: str) -> bool:
    return word in read_exactly(path)[0]


def _parts_we_wrote(text: str) -> list[re.Match[str]]:
    """The markers, the comment and the script, each as far as it is still as we wrote it.

    The script counts only as a whole, since a part of it would not parse, and only once in a
    block, since the user may have pasted the same from `shell-hook`.
    """
    scripts = []
    for shell in SHELLS:
        pattern = re.escape(script_for(shell, "FOLDER")).replace("\\\n", r"\r?\n")
        scripts.append(pattern.replace("FOLDER", r"[^\r\n]+"))
    heading = f"{_START}(?:{re.escape(_NEW_FILE)})?|{re.escape(_COMMENT)}"
    kinds = f"(?P<heading>{heading})|(?P<script>{'|'.join(scripts)})|(?P<end>{_END})"

    parts = []
    awaits_script = False
    for part in re.finditer(rf"(?:^|(?<=\ufeff))(?:{kinds})(?:\r?\n|\Z)", text, re.MULTILINE):
        if awaits_script or not part["script"]:
            parts.append(part)
        awaits_script = bool(part["heading"])
    return parts


def _with_script(text: str, parts: list[re.Match[str]], script: str) -> str:
    """The script takes the place of the earlier one, and a lost end marker is put back."""
    if not any(part["end"] for part in parts):
        script += f"\n{_END}"
    if "\r" in parts[0][0]:
        script = script.replace("\n", "\r\n")
    for part in parts:
        if part["script"]:
            return text[: part.start()] + script + text[part.end("script") :]
    headings = [part for part in parts if part["heading"]]
    if not headings:
        place = parts[0].start()
        return f"{text[:place]}{_START}\n{_COMMENT}\n{script}\n{text[place:]}"
    place = headings[-1].end("heading")
    return f"{text[:place]}\n{script}{text[place:]}"


def read_exactly(path: str) -> tuple[str, str]:
    """Its text, if any, and the encoding that gives its bytes back, whatever it is written in."""
    data = read_bytes(path, path) if os.path.isfile(path) else b""
    encoding = _WIDE.get(data[:2], "utf-8")
    return data.decode(encoding, "surrogateescape"), encoding


def _write(path: str, text: str, encoding: str) -> None:
    save(path, text.encode(encoding, "surrogateescape"))
