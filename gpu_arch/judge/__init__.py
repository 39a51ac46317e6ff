"""Finds the flaws of a set of releases, and decides what an installer does about them."""
