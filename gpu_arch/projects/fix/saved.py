"""Changes a text file, and leaves its encoding and every other line as they were."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import signal
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpu_arch.base.files import decode, encoding_of, read_bytes, save, write_atomically
from gpu_arch.errors import InputError

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_LINE = re.compile(r"[^\r\n]*(?:\r\r\n|\r\n?|\n)|[^\r\n]+")
#: A byte order mark, the text, and the Ctrl-Z with which DOS tools end a file.
_PARTS = re.compile("(\ufeff*)(.*?)(\x1a*)", re.DOTALL)
#: What `read_text` gives for invalid bytes, and what `surrogateescape` gives for the same bytes.
_REPLACED = re.compile("\ufffd+")
_ESCAPED = re.compile("[\ufffd\udc80-\udcff]+")


def with_text(data: bytes, text: str) -> bytes:
    """Return a file's bytes once its text, as `read_text` gives it, is `text`."""
    encoding = encoding_of(data)
    parts = _PARTS.fullmatch(data.decode(encoding, errors="surrogateescape"))
    assert parts
    mark, body, end = parts.groups()

    as_saved = _LINE.findall(body)
    old, new = _LINE.findall(decode(data)), _LINE.findall(text)
    lines = []
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    for kind, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if kind == "equal":
            lines += as_saved[old_start:old_stop]
            continue
        changed = []
        for offset, line in enumerate(new[new_start:new_stop]):
            changed.append(line.replace("\n", _line_end_near(as_saved, old_start + offset)))
        lines.append(_restore_bytes("".join(changed), "".join(as_saved[old_start:old_stop])))
    return "".join([mark, *lines, end]).encode(encoding, errors="surrogateescape")


def _restore_bytes(changed: str, as_saved: str) -> str:
    """Put the invalid bytes of some lines, such as a Latin-1 comment, into their changed form."""
    originals = iter(_ESCAPED.findall(as_saved))
    return _REPLACED.sub(lambda match: next(originals, match[0]), changed)


def _line_end_near(lines: list[str], number: int) -> str:
    for line in reversed(lines[: number + 1]):
        end = line[len(line.rstrip("\r\n")) :]
        if end:
            return end
    return "\n"


def save_text(path: str, text: str) -> None:
    """Replace the text of a file, in its own encoding and line endings. A new file is UTF-8."""
    try:
        data = with_text(read_bytes(path, path) if os.path.isfile(path) else b"", text)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not valid {error.args[0].upper()}; save it as UTF-8, and try again"
        ) from None
    save(path, data)


@contextlib.contextmanager
def all_or_nothing(paths: Iterable[str]) -> Iterator[None]:
    """Put some files back as they were if the block raises, or a signal ends it."""
    before = {path: _content(path) for path in paths}
    for path in filter(os.path.exists, before):
        # Renaming a new file over it would succeed.
        if not os.stat(path).st_mode & stat.S_IWUSR:
            raise InputError(f"{path} is read-only; make it writable, and try again")
    handlers = {}
    for name in _SIGNALS:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        yield
    except BaseException:
        for number in handlers:
            signal.signal(number, signal.SIG_IGN)
        for path, content in before.items():
            if _content(path) != content:
                _put_back(path, content)
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _content(path: str) -> bytes | None:
    return read_bytes(path, path) if os.path.isfile(path) else None


def _put_back(path: str, content: bytes | None) -> None:
    if content is None:
        os.unlink(path)
        return
    try:
        write_atomically(path, content)
    except OSError:
        Path(path).write_bytes(content)  # a full disk has no room for a second copy
