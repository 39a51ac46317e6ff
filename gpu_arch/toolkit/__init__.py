"""Finds or fetches the CUDA compiler that a source build needs, and points the build at it."""
