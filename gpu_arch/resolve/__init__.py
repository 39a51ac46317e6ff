"""Resolves requirements to a set that works on the GPUs, or explains why there is none."""
