"""Finds, reads and edits the shells' profiles."""

from __future__ import annotations

import codecs
import os
import re
import struct
from itertools import compress

from gpu_arch.base.files import read_bytes, save
from gpu_arch.base.processes import output_of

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
        from platformdirs import user_documents_dir

        folder = user_documents_dir()
        return [os.path.join(folder, edition, "profile.ps1") for edition in _EDITIONS.values()]
    return [os.path.join(config, "powershell", "Microsoft.PowerShell_profile.ps1")]


def profiles_in_use(mark: str) -> dict[str, str]:
    """Return the shell that reads each profile: the user's own, and any with a marked line."""
    name = os.environ.get("SHELL") or ("" if os.name == "nt" else "bash")
    name = os.path.basename(name).lower().removesuffix(".exe")
    own = _OTHER_NAMES.get(name, name)
    found = {}
    for shell in SHELLS:
        paths = _profiles_of(shell)
        if shell == "powershell" and os.name == "nt":
            paths = list(compress(paths, map(_runs_scripts, _EDITIONS)))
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
    rest = _without_block(text)
    if _NEW_FILE in text and not rest and not os.path.islink(path):
        os.unlink(path)
    else:
        save(path, rest.encode(encoding, "surrogateescape"))


def profiles_with_block() -> list[str]:
    paths = dict.fromkeys(path for shell in SHELLS for path in _profiles_of(shell))
    texts = {path: read_exactly(path)[0] for path in paths}
    return [path for path, text in texts.items() if _without_block(text) != text]


def _without_block(text: str) -> str:
    """Drop the blank line, markers, comment and script, as far as they are as we wrote them.

    The script counts only as a whole, since a part of it would not parse, and only after the
    heading, since the user may have pasted the same elsewhere.
    """
    script = "|".join(map(re.escape, _BLOCK_SCRIPTS))
    script = script.replace("\\\n", r"\r?\n").replace("FOLDER", r"[^\r\n]+")
    comment = re.escape("# `gpu-arch disable --user` removes this.")
    heading = f"# >>> gpu-arch >>>({re.escape(_NEW_FILE)})?|{comment}"
    end = r"(\r?\n|\Z)"
    block = rf"(\r?\n)?(({heading}){end})+(({script}){end})?|# <<< gpu-arch <<<{end}"
    return re.sub(rf"(?:^|(?<=\ufeff))({block})", "", text, flags=re.MULTILINE)


def read_exactly(path: str) -> tuple[str, str]:
    """Return a file's text, if any, and the encoding that turns it back into the same bytes."""
    data = read_bytes(path, path) if os.path.isfile(path) else b""
    encoding = _WIDE.get(data[:2], "utf-8")
    return data.decode(encoding, "surrogateescape"), encoding
