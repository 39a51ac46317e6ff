"""Holds `declare`, `verify` and `patch`, the commands for maintainers of conda packages."""
