"""Reading files as people save them, and writing them whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import os

from gpu_arch.errors import InputError

MAX_TEXT = 64 << 20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str) -> str:
    """A text file in any Unicode encoding or Windows-1252, with plain newlines."""
    try:
        with open(path, "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size or MAX_TEXT, MAX_TEXT) + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {cause}; check the path") from None
    if len(data) > MAX_TEXT:
        raise InputError(f"{path} has over {MAX_TEXT:,} bytes; check that it is the right file")
    text = decode(data)
    if "\0" in text:
        raise InputError(f"{path} is not a text file; check that it is the right file")
    return text


def decode(data: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
    if encoding == "utf-8-sig" and data[:2].count(0) == 1:  # UTF-16 without a BOM
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = text.lstrip("\ufeff").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: str, text: str) -> None:
    """Readers see the old file or the new one, even if this process is killed."""
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "x", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def save(path: str, text: str) -> None:
    """Write a file that the user asked for."""
    try:
        write_atomically(path, text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; check the folder") from None
