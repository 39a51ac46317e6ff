"""Makes the decisions for pip's hook, in a process of its own. uv shares `install` and `advice`."""
