"""Reads text files in the encodings that editors save, and writes files atomically."""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
import re
import stat
import sys
from collections.abc import Callable

from gpu_arch.errors import InputError

MAX_TEXT = 64 << 20
LINE_ENDING = re.compile(r"\r\r\n|\r\n?")
#: UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BYTE_ORDER_MARK = "\ufeff"
#: DOS tools end a file with Ctrl-Z.
_END_OF_FILE = "\x1a"


def read_text(path: str, shown: str | None = None) -> str:
    """Return the text of a file, as `decode` gives it.

    Errors name the file as `shown`, if that is given.
    """
    shown = shown or path
    return _checked(decode(read_bytes(path, shown)), shown)


def read_stored(path: str) -> str:
    """Return the text of a settings file or a catalog.

    Their first formats also allow Windows-1252, and UTF-16 with no byte order mark.
    """
    data = read_bytes(path, path)
    if data[:2].count(0) == 1:
        return decode((codecs.BOM_UTF16_LE if data[0] else codecs.BOM_UTF16_BE) + data)
    text = _checked(decode(data), path)
    return decode(data.decode("cp1252", "replace").encode()) if "\ufffd" in text else text


def _checked(text: str, shown: str) -> str:
    if "\0" in text:
        raise InputError(
            f"{shown} is not a text file; check that it is the right file, and save it as UTF-8"
        )
    return text


def read_bytes(path: str, shown: str) -> bytes:
    try:
        with open(path, "rb") as file:
            # `read` allocates all that it is asked for. A pipe's size is given as 0.
            size = os.fstat(file.fileno()).st_size or MAX_TEXT
            data = file.read(min(size, MAX_TEXT) + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot read {shown}: {cause}; check the path") from None
    if len(data) > MAX_TEXT:
        raise InputError(f"{shown} has over {MAX_TEXT:,} bytes; check that it is the right file")
    return data


def decode(data: bytes) -> str:
    """Return the text in some bytes, with plain newlines.

    Invalid bytes become U+FFFD, so that a comment in another code page does no harm.
    """
    text = data.decode(encoding_of(data), errors="replace")
    return LINE_ENDING.sub("\n", text.lstrip(_BYTE_ORDER_MARK).rstrip(_END_OF_FILE))


def encoding_of(data: bytes) -> str:
    """Return the encoding that the byte order mark names, or UTF-8 if there is none."""
    for mark, encoding in _MARKED_ENCODINGS.items():
        if data.startswith(mark):
            return encoding
    return "utf-8"


def write_atomically(path: str, content: str | bytes, mode: int | None = None) -> None:
    """Write a file so that readers see the old one or the new one, even if this process is killed.

    The file gets `mode`, less the umask. With no `mode`, a file that is replaced keeps its
    permissions. A link to it stays a link.
    """
    data = content.encode() if isinstance(content, str) else content
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    keeps_permissions = mode is None and os.path.exists(path)
    # Whoever could open a private file's copy while it is empty could read it later.
    first_mode = 0o600 if keeps_permissions else mode or 0o666
    try:
        with open(partial, "xb", opener=functools.partial(os.open, mode=first_mode)) as file:
            if keeps_permissions:
                _copy_permissions(path, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _copy_permissions(source: str, target: str) -> None:
    with contextlib.suppress(OSError):  # some file systems have no permissions
        status = os.stat(source)
        os.chmod(target, stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            # Anyone may hand a file to a group of theirs, but only root to another user.
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)


def save(path: str, content: str | bytes, mode: int | None = None) -> None:
    """Write a file that the user asked for.

    The caller has made sure that nothing is lost: either `content` includes what the file held,
    or `check_replaceable` has passed.
    """
    _check_regular(path)
    try:
        write_atomically(path, content, mode)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; check the folder") from None


def check_replaceable(path: str, is_own_output: Callable[[str], bool], remedy: str) -> None:
    """Raise InputError, unless the file is absent, is empty, or holds what the caller wrote."""
    _check_regular(path)
    if not os.path.exists(path):
        return
    text = decode(read_bytes(path, path))
    if text.strip() and not is_own_output(text):
        raise InputError(f"{path} holds text that this command did not write; {remedy}")


def is_own(path: str) -> bool:
    """Return whether a path, or else the nearest folder above it, belongs to this user."""
    if sys.platform == "win32":
        return True
    path = os.path.abspath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_uid == os.geteuid()


def is_root_in_foreign(path: str) -> bool:
    """Return whether this process is root's and the path is another user's, as under `sudo -E`.

    That user could not replace or remove what root wrote there.
    """
    return sys.platform != "win32" and os.geteuid() == 0 and not is_own(path)


def bytecode_files() -> list[str]:
    """Return the paths where Python caches the modules that it has imported."""
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    return [spec.cached for spec in specs if spec and spec.cached]


def leave_no_foreign_bytecode() -> None:
    """Keep root's bytecode out of a gpu-arch that another user installed."""
    if not is_root_in_foreign(__file__):
        return
    sys.dont_write_bytecode = True
    # Python wrote these before any of our code could run.
    for path in bytecode_files():
        cache = os.path.dirname(path)
        if is_own(path) and not is_own(os.path.dirname(cache)):
            with contextlib.suppress(OSError):
                os.unlink(path)
                os.rmdir(cache)


def lock(descriptor: int) -> bool:
    """Lock an open file until it is closed. Return False if another process holds the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # a cluster's file system may be mounted without locks
    return True


def _check_regular(path: str) -> None:
    """Refuse a device or a pipe, which renaming a file over it would destroy."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"cannot write {path}: it is not a regular file; name a file")
