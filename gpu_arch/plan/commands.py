"""The commands that we print. Every one that installs packages is put together here."""

from __future__ import annotations




