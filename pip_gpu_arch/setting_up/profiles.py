"""Finds, reads and edits the shells' profiles."""

from __future__ import annotations

import codecs
import os
import re
import struct

from gpu_arch.files import read_bytes, save
from gpu_arch.processes import output_of

SHELLS = ("bash", "zsh", "sh", "fish", "powershell")
_OTHER_NAMES = {"pwsh": "powershell", "dash": "sh", "ash": "sh", "ksh": "sh"}
#: Windows' two PowerShells, each with the folder of its profile.
_EDITIONS = {"pwsh": "PowerShell", "powershell": "WindowsPowerShell"}
_BASH_LOGIN_FILES = (".bash_profile", ".bash_login", ".profile")
_NEW_FILE = " (it made this file)"
#: The commands that `enable --user` wrote for fish, PowerShell and the other shells.
_BLOCK_SCRIPTS = (
    "if not contains -- FOLDER $PYTHONPATH\n"
    "    set --global --export --path PYTHONPATH FOLDER $PYTHONPATH\nend",
    f"$env:PYTHONPATH = (@(FOLDER) + (\"$env:PYTHONPATH\" -split '{os.pathsep}') | "
    f"Where-Object {{ $_ }} | Select-Object -Unique) -join '{os.pathsep}'",
    'case ":${PYTHONPATH-}:" in\n  *:FOLDER:*) ;;\n'
    '  *) export PYTHONPATH=FOLDER"${PYTHONPATH:+:$PYTHONPATH}" ;;\nesac',
)
#: Windows PowerShell saves files in UTF-16.
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def _profiles_of(shell: str) -> list[str]:
    """Return the last file that a shell reads when it is interactive, and when it logs in."""
    home = os.path.expanduser("~")
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    if shell == "bash":
        # It reads only the first of these. Debian's runs .bashrc, and then changes PATH.
        logins = [os.path.join(home, name) for name in _BASH_LOGIN_FILES]
        return [os.path.join(home, ".bashrc"), next(filter(os.path.exists, logins), logins[-1])]
    if shell == "zsh":
        folder = os.environ.get("ZDOTDIR") or home
        return [os.path.join(folder, ".zshrc"), os.path.join(folder, ".zlogin")]
    if shell == "sh":
        return [os.path.join(home, ".profile")]
    if shell == "fish":
        return [os.path.join(config, "fish", "config.fish")]
    if os.name == "nt":
        return [_windows_profile(program) for program in _EDITIONS]
    return [os.path.join(config, "powershell", "Microsoft.PowerShell_profile.ps1")]


def _windows_profile(program: str) -> str:
    from platformdirs import user_documents_dir

    return os.path.join(user_documents_dir(), _EDITIONS[program], "profile.ps1")


def all_profiles() -> list[str]:
    return list(dict.fromkeys(path for shell in SHELLS for path in _profiles_of(shell)))


def profiles_in_use(mark: str) -> dict[str, str]:
    """Return the shell that reads each profile: the user's own, and any with a marked line."""
    name = os.environ.get("SHELL") or ("" if os.name == "nt" else "bash")
    name = os.path.basename(name).lower().removesuffix(".exe")
    own = _OTHER_NAMES.get(name, name)
    found = {}
    for shell in SHELLS:
        paths = _profiles_of(shell)
        if shell == "powershell" and os.name == "nt":
            paths = [_windows_profile(program) for program in filter(_runs_scripts, _EDITIONS)]
        elif shell != own and mark not in read_exactly(paths[0])[0]:
            continue
        found.update(dict.fromkeys(paths, shell))
    return found


def _runs_scripts(program: str) -> bool:
    """Return whether a PowerShell may run a profile. By default, Windows PowerShell may not."""
    command = [program, "-NoProfile", "-NonInteractive", "-Command", "Get-ExecutionPolicy"]
    return output_of(*command).strip() in ("RemoteSigned", "Unrestricted", "Bypass")


def fish_quoted(text: str) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", text) + "'"


def powershell_quoted(text: str) -> str:
    """Quote text in ASCII, since Windows PowerShell reads a file with no BOM as ANSI."""
    spelled = ""
    for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le", "surrogatepass")):
        spelled += chr(unit).replace("'", "''") if unit < 128 else f"' + [char]{unit} + '"
    return f"'{spelled}'"


def remove_block(path: str) -> None:
    """Remove the block that `enable --user` wrote. Lines that the user put into it stay."""
    text, encoding = read_exactly(path)
    parts = _parts_we_wrote(text)
    if not parts:
        return
    for part in reversed(parts):
        text = text[: part.start()] + text[part.end() :]

    first = parts[0]
    we_made_the_file = _NEW_FILE in first[0]
    if we_made_the_file and not text and not os.path.islink(path):
        os.unlink(path)
        return
    before, after = text[: first.start()], text[first.start() :]
    if not we_made_the_file:
        # The line break before the block is ours too, unless it now keeps two lines apart.
        shorter = before.removesuffix("\r\n" if "\r" in first[0] else "\n")
        if not after or shorter.endswith("\n"):
            before = shorter
    save(path, (before + after).encode(encoding, "surrogateescape"))


def has_block(path: str) -> bool:
    return bool(_parts_we_wrote(read_exactly(path)[0]))


def _parts_we_wrote(text: str) -> list[re.Match[str]]:
    """Find the markers, the comment and the script, as far as they are still as we wrote them.

    The script counts only as a whole, since a part of it would not parse, and only once in a
    block, since the user may have pasted the same elsewhere.
    """
    scripts = []
    for script in _BLOCK_SCRIPTS:
        pattern = re.escape(script).replace("\\\n", r"\r?\n")
        scripts.append(pattern.replace("FOLDER", r"[^\r\n]+"))
    comment = re.escape("# `gpu-arch disable --user` removes this.")
    heading = f"# >>> gpu-arch >>>(?:{re.escape(_NEW_FILE)})?|{comment}"
    kinds = f"(?P<heading>{heading})|(?P<script>{'|'.join(scripts)})|# <<< gpu-arch <<<"

    parts = []
    awaits_script = False
    for part in re.finditer(rf"(?:^|(?<=\ufeff))(?:{kinds})(?:\r?\n|\Z)", text, re.MULTILINE):
        if awaits_script or not part["script"]:
            parts.append(part)
        awaits_script = bool(part["heading"])
    return parts


def read_exactly(path: str) -> tuple[str, str]:
    """Return a file's text, if any, and the encoding that turns it back into the same bytes."""
    data = read_bytes(path, path) if os.path.isfile(path) else b""
    encoding = _WIDE.get(data[:2], "utf-8")
    return data.decode(encoding, "surrogateescape"), encoding
