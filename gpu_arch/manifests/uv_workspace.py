"""The root of a uv workspace, which is the only project whose constraints uv reads."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from gpu_arch.manifests.values import Table, read_toml


def root_of(path: str) -> Table | None:
    """The `pyproject.toml` above that has the one at `path` among its members."""
    folder = Path(path).resolve().parent
    for parent in folder.parents:
        file = parent / "pyproject.toml"
        if not file.is_file():
            continue
        root = read_toml(str(file) if os.path.isabs(path) else os.path.relpath(file))
        workspace = root.table("tool").table("uv").table("workspace")
        is_member = _is_among(folder, parent, workspace.texts("members"))
        is_excluded = _is_among(folder, parent, workspace.texts("exclude"))
        # uv looks no further than the first project above.
        return root if is_member and not is_excluded else None
    return None


def _is_among(folder: Path, root: Path, patterns: Sequence[str]) -> bool:
    for pattern in patterns:
        found = glob.glob(os.path.join(glob.escape(str(root)), pattern), recursive=True)
        if folder in (Path(match).resolve() for match in found):
            return True
    return False
