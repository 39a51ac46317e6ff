"""Judges requirements, files and URLs before an install, and the environment after one."""
