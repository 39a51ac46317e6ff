"""Leads from conda's own solution to the one that is installed, starting in `solve.py`."""
