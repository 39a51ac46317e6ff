"""Finds what a repair that was killed has left in an environment."""

from __future__ import annotations

import os

from gpu_arch.doctor.findings import Action, Finding, Status
from gpu_arch.doctor.journal import Journal
from gpu_arch.doctor.python import Python

UNFINISHED = "repair.unfinished"


def journals_left(path: str, python: Python | None) -> list[Journal]:
    """`python` is None if the interpreter at `path` does not start, as after half of its update."""
    if python:
        parents = [python.prefix, python.site, python.user_site]
    else:
        parents = [os.path.dirname(path), os.path.dirname(os.path.dirname(path))]
    journals = [Journal(parent) for parent in parents if parent]
    return [journal for journal in journals if os.path.isdir(journal.folder)]


def check_unfinished(path: str, python: Python | None) -> list[Finding]:
    journals = journals_left(path, python)
    if not journals:
        return []
    evidence = tuple(journal.folder for journal in journals)
    if any(journal.is_half_done for journal in journals):
        summary = "a repair is half done, so packages may be missing or mixed"
        action = Action("Undo it, and repair again:")
        return [Finding(UNFINISHED, Status.FAIL, summary, evidence, action)]
    summary = "a repair has not ended, and its work folder is still there"
    action = Action("Unless it is still running, delete the folder and repair again:")
    return [Finding(UNFINISHED, Status.WARN, summary, evidence, action)]
