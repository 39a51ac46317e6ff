"""Verdicts for requirements, files and URLs, before anything is installed."""
