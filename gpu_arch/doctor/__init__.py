"""Checks of an installed environment, and of what is about to be installed."""
