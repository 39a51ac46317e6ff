"""Cache scans on disk, one file each. An unusable entry counts as a miss.

Entries are replaced atomically and never edited, so processes need no lock to share them.
"""

from __future__ import annotations

import hashlib
import json
import os

from gpu_arch.base.files import is_root_in_foreign, write_atomically
from gpu_arch.base.terminal import Say
from gpu_arch.catalog.fields import MALFORMED
from gpu_arch.scan import Scan

SCHEMA = 2


class ScanCache:
    def __init__(self, folder: str | None = None, warn: Say | None = None) -> None:
        self._folder = folder
        self._warn = warn

    @property
    def folder(self) -> str:
        if not self._folder:
            import platformdirs

            self._folder = platformdirs.user_cache_dir("gpu-arch", appauthor=False)
        return self._folder

    def _path(self, key: str) -> str:
        # Hashing the key keeps an index's text out of the path. Each schema has its own folder,
        # so that releases which share a cache never overwrite each other.
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        return os.path.join(self.folder, f"scans-{SCHEMA}", f"{name}.json")

    def get(self, key: str) -> Scan | None:
        try:
            with open(self._path(key), "rb") as file:
                return parse_entry(file.read())
        except OSError:
            return None

    def put(self, key: str, scan: Scan) -> None:
        if is_root_in_foreign(self.folder):
            return
        body = scan.to_json()
        entry = {"schema": SCHEMA, "checksum": _checksum(body), "scan": body}
        try:
            write_atomically(self._path(key), json.dumps(entry))
        except OSError as error:
            if self._warn:
                self._warn(
                    f"cannot write to the cache {self.folder}: {error.strerror}; "
                    "set GPU_ARCH_CACHE to another folder"
                )
                self._warn = None


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()


def parse_entry(data: bytes) -> Scan | None:
    try:
        entry = json.loads(data)
        if entry["schema"] == SCHEMA and entry["checksum"] == _checksum(entry["scan"]):
            return Scan.from_json(entry["scan"])
    except MALFORMED:
        pass
    return None
