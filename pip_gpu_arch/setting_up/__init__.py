"""Writes and removes the files that hook pip, conda and uv."""
