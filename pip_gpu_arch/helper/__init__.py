"""The process that decides for the hook. It runs in the Python that gpu-arch is installed in."""
