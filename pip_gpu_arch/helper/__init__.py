"""What decides for pip and uv. For pip it is a process of its own, in the Python of gpu-arch."""
