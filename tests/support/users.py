"""Runs commands as a user whom permissions bind, even when pytest runs as root.

    USER.give(tmp_path)
    run(*USER.command(sys.executable, "-m", "gpu_arch", "setup"))

Python, the checkout and pytest's folders may lie where only root can look. So these users keep one
of root's capabilities, to read any file. They can write only what an ordinary user can. To test
what others may read, look at the file's mode, or give up the capability with `may_read_all=False`.
"""

import os
from pathlib import Path
from typing import NamedTuple

import pytest

_IS_ROOT = os.geteuid() == 0
#: Without `no_setuid_fixup`, `access()` would ignore the capability.
_MAY_READ_ALL = (
    "--securebits=+no_setuid_fixup",
    "--inh-caps=-all,+dac_read_search",
    "--ambient-caps=+dac_read_search",
)

#: Marks a test that needs `OTHER_USER`, or files that belong to root.
needs_root = pytest.mark.skipif(not _IS_ROOT, reason="only root can act as two users")


class User(NamedTuple):
    uid: int
    gid: int

    def command(self, *words, may_read_all=True):
        """Return the command that runs `words` as this user, in the same process and variables."""
        if self.uid == os.geteuid():
            return list(words)
        identity = (f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups")
        capabilities = _MAY_READ_ALL if may_read_all else ("--inh-caps=-all",)
        return ["/usr/bin/setpriv", *identity, *capabilities, "--", *words]

    def give(self, *paths):
        """Make these paths, and all below them, this user's. Symbolic links are not followed."""
        if not _IS_ROOT:
            return
        for path in paths:
            os.lchown(path, self.uid, self.gid)
            for folder, folders, files in os.walk(path):
                for name in (*folders, *files):
                    os.lchown(Path(folder, name), self.uid, self.gid)


#: Whoever runs pytest, unless that is root.
USER = User(61001, 61000) if _IS_ROOT else User(os.geteuid(), os.getegid())
#: A second member of `USER`'s group.
OTHER_USER = User(61002, 61000)
