"""Holds the conda plugin, and the commands for feedstock maintainers."""
