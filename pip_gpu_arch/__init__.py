"""The resolvelib provider, the wheel-variant provider and the pip hook."""
