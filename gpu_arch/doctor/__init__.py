"""Examines an installed environment, and repairs it: `gpu-arch doctor`."""
